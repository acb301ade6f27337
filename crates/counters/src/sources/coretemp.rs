//! The sensors of the kernel's hardware monitoring drivers, in the kernel's units.

use std::path::Path;

use super::file::KernelFile;
use super::odometer::Odometer;
use super::table::{Counter, Table};
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, root};

pub static COMPONENT: Component = Component::new("coretemp", "Temperatures, voltages, fans and power, by hwmon", load);

pub const NO_SENSORS_FIX: &str =
    "on a machine that is not virtual, run as root: modprobe coretemp (Intel) or modprobe k10temp (AMD)";

/// The start of a file's name, its unit and what it is. PAPI has the first three.
const SENSORS: [(&str, &str, &str); 6] = [
    ("in", "mV", "Voltage"),
    ("temp", "m°C", "Temperature"),
    ("fan", "RPM", "Fan speed"),
    ("curr", "mA", "Current"),
    ("power", "uW", "Power"),
    ("energy", "uJ", "Energy used"),
];

fn load() -> Result<Box<dyn Source>> {
    let (class, mut table) = (root::path("/sys/class/hwmon"), Table::new());
    let mut chips = root::names_in(&class);
    chips.sort_by_key(String::len);
    for chip in chips {
        // Old drivers keep their files with the device.
        let folders = [class.join(&chip), class.join(&chip).join("device")];
        add_chip(&mut table, &chip, folders.iter().find(|folder| folder.join("name").exists()).unwrap_or(&folders[0]));
    }
    table.unless_empty(|| Error::unavailable(format!("{} has no sensor", class.display()), NO_SENSORS_FIX))
}

fn add_chip(table: &mut Table, chip: &str, folder: &Path) {
    let driver = root::text(&folder.join("name")).unwrap_or(chip.into());
    let mut files = root::names_in(folder);
    files.sort_by_key(String::len);
    for (start, unit, quantity) in SENSORS {
        for file in &files {
            let Some((sensor, "input" | "average")) = file.split_once('_') else { continue };
            if sensor.strip_prefix(start).is_none_or(|number| number.parse::<u16>().is_err()) {
                continue;
            }
            let label = root::text(&folder.join(format!("{sensor}_label"))).unwrap_or(sensor.into());
            let (name, description) = (format!("{chip}:{file}"), format!("{quantity} of {label}, from {driver}"));
            let (info, path) =
                (Info::new(COMPONENT.name, name, Kind::Level, description).in_unit(unit), folder.join(file));
            if start == "energy" {
                let open = move || Ok(Counter { file: KernelFile::open(&path)?, odometer: Odometer::default() });
                table.add(Info { kind: Kind::Count, ..info }, open);
            } else {
                table.add_level(info, path);
            }
        }
    }
}
