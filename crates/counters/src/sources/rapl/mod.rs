//! The energy counters of Intel's and AMD's CPUs: from their registers where those can be read, or else through perf.

mod pmu;
mod registers;

use std::collections::BTreeMap;

use super::table::Table;
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, root};

pub static COMPONENT: Component = Component::new("rapl", "Energy used by CPUs and memory", load);

const VIRTUAL_FIX: &str = "on a machine that is not virtual, run as root: modprobe rapl";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Domain {
    Package,
    Graphics,
    Memory,
    Platform,
    Cores,
}

impl Domain {
    const ALL: [Self; 5] = [Self::Package, Self::Graphics, Self::Memory, Self::Platform, Self::Cores];

    /// In nanojoules, or with `_CNT` in the counter's own steps.
    fn info(self, package: u16, suffix: &str) -> Info {
        let (name, user) = match self {
            Self::Package => ("PACKAGE", "package"),
            Self::Graphics => ("PP1", "the graphics of package"),
            Self::Memory => ("DRAM", "the memory of package"),
            Self::Platform => ("PSYS", "the whole platform, as seen by package"),
            Self::Cores => ("PP0", "all cores of package"),
        };
        let (unit, how) = if suffix.is_empty() { ("nJ", "") } else { ("", ", in the counter's steps") };
        let name = format!("{name}_ENERGY{suffix}:PACKAGE{package}");
        Info::new(COMPONENT.name, name, Kind::Count, format!("Energy used by {user} {package}{how}")).in_unit(unit)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Maker {
    Intel { model: u16 },
    Amd,
}

impl Maker {
    /// From a text such as `cpu:type:x86,ven0000fam0006mod008F:feature:…`.
    fn here() -> Option<Self> {
        let alias = root::text(&root::path("/sys/devices/system/cpu/modalias")).ok()?;
        let field = |key: &str| u16::from_str_radix(alias.split_once(key)?.1.get(..4)?, 16).ok();
        match (field("x86,ven")?, field("fam")?) {
            (0, 6) => Some(Self::Intel { model: field("mod")? }),
            // A later family shares no model's quirks.
            (0, 0x10..) => Some(Self::Intel { model: 0 }),
            // Hygon's are the second.
            (2 | 9, 0x17..) => Some(Self::Amd),
            _ => None,
        }
    }

    /// For each package, one of `cpus` for each counter that it has of this domain.
    fn readers(self, domain: Domain, cpus: &[Cpu]) -> BTreeMap<u16, Vec<i32>> {
        let mut firsts = BTreeMap::new();
        for cpu in cpus {
            let counter = match (self, domain) {
                (_, Domain::Platform) => (0, 0, 0),
                (Self::Intel { .. }, _) => (cpu.package, cpu.die, 0),
                (Self::Amd, Domain::Cores) => (cpu.package, cpu.die, cpu.core),
                (Self::Amd, _) => (cpu.package, 0, 0),
            };
            firsts.entry(counter).or_insert(cpu);
        }
        let mut readers = BTreeMap::<_, Vec<_>>::new();
        firsts.values().for_each(|cpu| readers.entry(cpu.package).or_default().push(cpu.number));
        readers
    }
}

struct Cpu {
    number: i32,
    package: u16,
    die: u16,
    core: u16,
}

impl Cpu {
    fn locate(numbers: &[i32]) -> Vec<Self> {
        let locate = |&number| {
            let folder = root::path(&format!("/sys/devices/system/cpu/cpu{number}/topology"));
            let id = |name| root::text(&folder.join(name)).ok()?.parse().ok();
            let [die, core] = ["die_id", "core_id"].map(|name| id(name).unwrap_or(0));
            Some(Self { number, package: id("physical_package_id")?, die, core })
        };
        numbers.iter().filter_map(locate).collect()
    }
}

fn load() -> Result<Box<dyn Source>> {
    let maker = Maker::here().ok_or_else(|| {
        Error::unavailable("only Intel's CPUs and AMD's from Zen on have it", "look for power sensors in coretemp")
    })?;
    let mut table = Table::new();
    let refusal = registers::add_events(&mut table, maker).err();
    if refusal.is_some() {
        pmu::add_events(&mut table, maker);
    }
    table.unless_empty(|| {
        refusal.unwrap_or_else(|| Error::unavailable("the CPU's energy counters stand at 0", VIRTUAL_FIX))
    })
}
