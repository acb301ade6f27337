//! RAPL's zones as the kernel's power capping framework shows them, on Intel's CPUs and AMD's.

use std::path::Path;

use super::file::KernelFile;
use super::odometer::{Odometer, Wrap};
use super::table::{Counter, Table};
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, Value, root};

pub static COMPONENT: Component =
    Component::new("powercap", "Energy and power caps of CPUs and memory, by sysfs", load);

/// The name, file, unit and description.
const LEVELS: [(&str, &str, &str, &str); 8] = [
    ("MAX_ENERGY_RANGE_UJ", "max_energy_range_uj", "uJ", "Where the energy counter wraps"),
    ("MAX_POWER_A_UW", "constraint_0_max_power_uw", "uW", "Highest long-term power cap"),
    ("POWER_LIMIT_A_UW", "constraint_0_power_limit_uw", "uW", "Long-term power cap"),
    ("TIME_WINDOW_A_US", "constraint_0_time_window_us", "us", "Time over which the long-term cap holds"),
    ("MAX_POWER_B_UW", "constraint_1_max_power_uw", "uW", "Highest short-term power cap"),
    ("POWER_LIMIT_B_UW", "constraint_1_power_limit_uw", "uW", "Short-term power cap"),
    ("TIME_WINDOW_B", "constraint_1_time_window_us", "us", "Time over which the short-term cap holds"),
    ("ENABLED", "enabled", "", "Whether the caps are in force"),
];

fn load() -> Result<Box<dyn Source>> {
    let (class, mut table) = (root::path("/sys/class/powercap"), Table::new());
    let folders = root::names_in(&class);
    let numbered = |prefix: String| {
        let number = |folder: &String| Some((folder.strip_prefix(&prefix)?.parse::<u16>().ok()?, folder.clone()));
        let mut found: Vec<_> = folders.iter().filter_map(number).collect();
        found.sort();
        found
    };
    let name_of = |folder: &str| root::text(&class.join(folder).join("name")).unwrap_or_default();
    let zone_in = |(_, folder): (u16, String)| zone_called(&name_of(&folder)).map(|zone| (zone, folder));
    let mut zones: Vec<_> = numbered("intel-rapl:".into()).into_iter().filter_map(zone_in).collect();
    zones.sort_by_key(|((zone, number), _)| (zone == "PSYS", *number));
    for ((zone, number), folder) in zones {
        let name = name_of(&folder);
        add_zone(&mut table, &class.join(&folder), &zone, &name, number);
        for (number, folder) in numbered(format!("{folder}:")) {
            add_zone(&mut table, &class.join(&folder), &format!("{zone}_SUBZONE{number}"), &name_of(&folder), number);
        }
    }
    table.unless_empty(|| {
        let fix = "on an x86 machine that is not virtual, run as root: modprobe intel_rapl_msr";
        Error::unavailable(format!("{} has no RAPL zone", class.display()), fix)
    })
}

/// PAPI numbers a zone by its package, which its folder need not.
fn zone_called(name: &str) -> Option<(String, u16)> {
    if name == "psys" {
        return Some(("PSYS".into(), 0));
    }
    let place = name.strip_prefix("package-")?;
    let (package, die) = place.split_once("-die-").unwrap_or((place, "0"));
    Some((if die == "0" { format!("ZONE{package}") } else { format!("ZONE{package}_DIE{die}") }, package.parse().ok()?))
}

fn add_zone(table: &mut Table, folder: &Path, zone: &str, name: &str, number: u16) {
    let info =
        |event, kind, description: String| Info::new(COMPONENT.name, format!("{event}:{zone}"), kind, description);
    let (energy, range) = (folder.join("energy_uj"), folder.join("max_energy_range_uj"));
    if energy.exists() {
        table.add(info("ENERGY_UJ", Kind::Count, format!("Energy used, in {name}")).in_unit("uJ"), move || {
            let (file, highest) = (KernelFile::open(&energy)?, KernelFile::open(&range)?.number::<u64>()?);
            Ok(Counter { file, odometer: Odometer::wrapping(Wrap::of_energy(highest.saturating_add(1), 1e-6)) })
        });
    }
    for (event, file, unit, description) in LEVELS.into_iter().filter(|level| folder.join(level.1).exists()) {
        let info = info(event, Kind::Level, format!("{description}, in {name}")).in_unit(unit);
        table.add_level(Info { is_writable: event.starts_with("POWER_LIMIT"), ..info }, folder.join(file));
    }
    // PAPI's clients learn from this one's description which subzone is the memory.
    table.add(info("NAME", Kind::Level, name.into()), move || Ok(move || Ok(Value::Integer(number.into()))));
}
