//! Through `/dev/cpu/N/msr`, or the msr-safe module's `msr_safe`. A register's number is its offset in the file.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::io::Errno;

use super::{COMPONENT, Cpu, Domain, Maker, VIRTUAL_FIX};
use crate::sources::file::{KernelFile, refusal};
use crate::sources::odometer::{Odometer, Wrap};
use crate::sources::table::{Gauge, Table};
use crate::{Error, Info, Kind, Result, Value, root};

const INTEL_UNITS: u64 = 0x606;
const INTEL_POWER_INFO: u64 = 0x614;
const AMD_UNITS: u64 = 0xC001_0299;

/// Xeons from Haswell to Ice Lake, and Xeon Phi, count memory in 2⁻¹⁶ J whatever their units say.
const FIXED_MEMORY_UNIT: [u16; 8] = [0x3F, 0x4F, 0x55, 0x56, 0x57, 0x6A, 0x6C, 0x85];
/// Sapphire and Emerald Rapids count the platform in whole joules.
const FIXED_PLATFORM_UNIT: [u16; 2] = [0x8F, 0xCF];
/// Silvermont and Airmont state their units in another way.
const OLD_ATOMS: [u16; 4] = [0x37, 0x4A, 0x4C, 0x5A];

/// The name, first bit, unit and description of each field of the package's power information.
const POWER_INFO: [(&str, u32, &str, &str); 4] = [
    ("THERMAL_SPEC", 0, "W", "Thermal design power"),
    ("MINIMUM_POWER", 16, "W", "Lowest power cap"),
    ("MAXIMUM_POWER", 32, "W", "Highest power cap"),
    ("MAXIMUM_TIME_WINDOW", 48, "s", "Longest time over which a cap holds"),
];

fn open(cpu: i32) -> Result<KernelFile> {
    let path = root::path(&format!("/dev/cpu/{cpu}/msr"));
    let explain = |errno| match errno {
        Errno::NOENT => {
            Error::unavailable(format!("the kernel has neither a power PMU nor {}", path.display()), VIRTUAL_FIX)
        }
        Errno::ACCESS | Errno::PERM => Error::unavailable(
            format!("the kernel has no power PMU, and this user may not read {}", path.display()),
            "as root, run: modprobe rapl; sysctl kernel.perf_event_paranoid=0",
        ),
        _ => refusal(&path, errno, 'r'),
    };
    KernelFile::open(&path.with_file_name("msr_safe")).or_else(|_| KernelFile::open_or(&path, explain))
}

fn read(file: &KernelFile, register: u64) -> Result<u64> {
    file.bytes_at(register).map(u64::from_le_bytes)
}

fn energy_register(maker: Maker, domain: Domain) -> Option<u64> {
    match (maker, domain) {
        (Maker::Intel { .. }, Domain::Package) => Some(0x611),
        (Maker::Intel { .. }, Domain::Memory) => Some(0x619),
        (Maker::Intel { .. }, Domain::Cores) => Some(0x639),
        (Maker::Intel { .. }, Domain::Graphics) => Some(0x641),
        (Maker::Intel { .. }, Domain::Platform) => Some(0x64D),
        (Maker::Amd, Domain::Cores) => Some(0xC001_029A),
        (Maker::Amd, Domain::Package) => Some(0xC001_029B),
        (Maker::Amd, _) => None,
    }
}

pub fn add_events(table: &mut Table, maker: Maker) -> Result<()> {
    if matches!(maker, Maker::Intel { model } if OLD_ATOMS.contains(&model)) {
        return Err(Error::unavailable("this Atom's registers are not supported", "use powercap"));
    }
    let online = root::text(&root::path("/sys/devices/system/cpu/online"))?;
    let online = root::ranges(&online).unwrap_or_default();
    let first = open(online.first().copied().unwrap_or(0))?;
    let units =
        read(&first, if maker == Maker::Amd { AMD_UNITS } else { INTEL_UNITS }).ok().filter(|units| *units != 0);
    let units = units.ok_or_else(|| Error::unavailable("the CPU does not show its energy registers", VIRTUAL_FIX))?;
    let cpus = Cpu::locate(&online);
    if maker != Maker::Amd && read(&first, INTEL_POWER_INFO).is_ok_and(|value| value != 0) {
        add_power_info(table, &maker.readers(Domain::Package, &cpus), units);
    }
    for domain in Domain::ALL {
        // A domain that the CPU lacks is refused, or never leaves 0.
        let is_alive = |register: &u64| read(&first, *register).is_ok_and(|value| value as u32 != 0);
        let Some(register) = energy_register(maker, domain).filter(is_alive) else { continue };
        let fraction_bits = match (maker, domain) {
            (Maker::Intel { model }, Domain::Memory) if FIXED_MEMORY_UNIT.contains(&model) => 16,
            (Maker::Intel { model }, Domain::Platform) if FIXED_PLATFORM_UNIT.contains(&model) => 0,
            _ => (units >> 8 & 0x1F) as i32,
        };
        for (package, readers) in maker.readers(domain, &cpus) {
            for suffix in ["", "_CNT"] {
                let readers = readers.clone();
                table.add(domain.info(package, suffix), move || {
                    let odometer = Odometer::wrapping(Wrap::of_energy(1 << 32, 0.5_f64.powi(fraction_bits)));
                    let counters = readers.iter().map(|&cpu| Ok((open(cpu)?, odometer))).collect::<Result<_>>()?;
                    Ok(Energy { register, counters, fraction_bits: suffix.is_empty().then_some(fraction_bits) })
                });
            }
        }
    }
    // PAPI lists all the raw ones first.
    table.sort_by_key(|info| !info.name.contains("_CNT"));
    Ok(())
}

fn add_power_info(table: &mut Table, packages: &BTreeMap<u16, Vec<i32>>, units: u64) {
    for (name, first_bit, unit, description) in POWER_INFO {
        let step = 0.5_f64.powi((if unit == "s" { units >> 16 } else { units } & 0xF) as i32);
        for (suffix, unit, how) in [("", unit, ""), ("_CNT", "", ", in the register's steps")] {
            for (package, readers) in packages {
                let (name, description) =
                    (format!("{name}{suffix}:PACKAGE{package}"), format!("{description} of package {package}{how}"));
                let info = Info::new(COMPONENT.name, name, Kind::Level, description).in_unit(unit);
                let (cpu, is_real) = (readers[0], suffix.is_empty());
                table.add(Info { is_real, ..info }, move || {
                    let file = open(cpu)?;
                    Ok(move || {
                        let steps = (read(&file, INTEL_POWER_INFO)? >> first_bit & 0x7FFF) as i64;
                        Ok(if is_real { Value::Real(steps as f64 * step) } else { Value::Integer(steps) })
                    })
                });
            }
        }
    }
}

/// The sum of a package's counters: one for each die, or on AMD's for each core.
struct Energy {
    register: u64,
    counters: Vec<(KernelFile, Odometer)>,
    /// A step is 2 to the minus this many joules. Without it, the value is in steps.
    fraction_bits: Option<i32>,
}

impl Gauge for Energy {
    fn read(&mut self) -> Result<Value> {
        let mut steps = 0;
        for (file, odometer) in &mut self.counters {
            let raw = read(file, self.register)? & u64::from(u32::MAX);
            steps += u128::from(odometer.advance(raw).map_err(|loss| file.fault(loss))?);
        }
        Ok(Value::Integer(self.fraction_bits.map_or(steps, |bits| (steps * 1_000_000_000) >> bits) as i64))
    }

    fn restart(&mut self) {
        self.counters.iter_mut().for_each(|(_, odometer)| odometer.restart());
    }

    fn longest_rest(&self) -> Option<Duration> {
        self.counters.first()?.1.longest_rest()
    }
}
