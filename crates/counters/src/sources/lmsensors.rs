//! The sensors as libsensors names them, with the labels and corrections of the site's `sensors.conf`.

#![allow(unsafe_code, reason = "libsensors' interface")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use super::coretemp::NO_SENSORS_FIX;
use super::library::Library;
use super::table::Table;
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, Value, root};

pub static COMPONENT: Component =
    Component::new("lmsensors", "The sensors as lm-sensors shows them, in thousandths", load);

/// By the type of feature.
const UNITS: [&str; 7] = ["mV", "mRPM", "m°C", "mW", "mJ", "mA", "m%"];
/// Set in the type of a subfeature that is an alarm or a setting, and not in its feature's unit.
const NOT_A_QUANTITY: c_int = 0x80;
const READABLE: c_uint = 1;

/// Only libsensors looks inside.
#[repr(C)]
struct Chip([u8; 0]);

/// The start of `sensors_feature`.
#[repr(C)]
struct Feature {
    name: *const c_char,
    number: c_int,
    kind: c_int,
}

#[repr(C)]
struct Subfeature {
    name: *const c_char,
    number: c_int,
    kind: c_int,
    mapping: c_int,
    flags: c_uint,
}

#[derive(Clone, Copy)]
struct Api {
    init: unsafe extern "C" fn(*mut c_void) -> c_int,
    chips: unsafe extern "C" fn(*const Chip, &mut c_int) -> Option<&'static Chip>,
    chip_name: unsafe extern "C" fn(*mut u8, usize, &Chip) -> c_int,
    features: unsafe extern "C" fn(&Chip, &mut c_int) -> Option<&'static Feature>,
    label: unsafe extern "C" fn(&Chip, &Feature) -> *mut c_char,
    subfeatures: unsafe extern "C" fn(&Chip, &Feature, &mut c_int) -> Option<&'static Subfeature>,
    value: unsafe extern "C" fn(&Chip, c_int, &mut f64) -> c_int,
    explain: unsafe extern "C" fn(c_int) -> *const c_char,
}

fn load() -> Result<Box<dyn Source>> {
    let class = root::path("/sys/class/hwmon");
    if root::names_in(&class).is_empty() {
        return Err(Error::unavailable(format!("{} has no sensor", class.display()), NO_SENSORS_FIX));
    }
    let (api, mut table) = (Api::load()?, Table::new());
    // SAFETY: what the library hands out lives until `sensors_cleanup`, which is never called.
    unsafe {
        // The program may use the library too, which must not be started twice.
        if (api.chips)(null(), &mut 0).is_none() {
            let status = (api.init)(null_mut());
            if status != 0 {
                let cause = format!("libsensors does not start: {}", api.message(status));
                return Err(Error::unavailable(cause, "mend what `sensors` complains of, or use coretemp"));
            }
        }
        each(|cursor| (api.chips)(null(), cursor)).for_each(|chip| api.add_chip(&mut table, chip));
    }
    table.unless_empty(|| {
        Error::unavailable("libsensors finds no sensor", "use coretemp, or as root run: sensors-detect")
    })
}

fn each<Item>(mut next: impl FnMut(&mut c_int) -> Option<Item>) -> impl Iterator<Item = Item> {
    let mut cursor = 0;
    std::iter::from_fn(move || next(&mut cursor))
}

impl Api {
    fn load() -> Result<Self> {
        let sonames = ["libsensors.so.5", "libsensors.so.4", "libsensors.so"];
        let library = Library::load(COMPONENT.name, &sonames, "lm-sensors")?;
        // SAFETY: the signatures are those of `sensors.h` and `error.h`, the same in both versions.
        unsafe {
            Ok(Self {
                init: library.function("sensors_init")?,
                chips: library.function("sensors_get_detected_chips")?,
                chip_name: library.function("sensors_snprintf_chip_name")?,
                features: library.function("sensors_get_features")?,
                label: library.function("sensors_get_label")?,
                subfeatures: library.function("sensors_get_all_subfeatures")?,
                value: library.function("sensors_get_value")?,
                explain: library.function("sensors_strerror")?,
            })
        }
    }

    fn message(self, status: c_int) -> String {
        // SAFETY: it gives a static string for any number.
        unsafe { CStr::from_ptr((self.explain)(status)) }.to_string_lossy().into()
    }

    fn add_chip(self, table: &mut Table, chip: &'static Chip) {
        let mut buffer = [0; 256];
        // SAFETY: the chip is the library's, and its strings end in a zero. A label is ours to free.
        unsafe {
            (self.chip_name)(buffer.as_mut_ptr(), buffer.len(), chip);
            let chip_name = CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy();
            for feature in each(|cursor| (self.features)(chip, cursor)) {
                let given = (self.label)(chip, feature);
                let label = CStr::from_ptr(if given.is_null() { feature.name } else { given });
                let label = label.to_string_lossy().into_owned();
                libc::free(given.cast());
                for part in each(|cursor| (self.subfeatures)(chip, feature, cursor)) {
                    let part_name = CStr::from_ptr(part.name).to_string_lossy();
                    let name = format!("{chip_name}.{}.{part_name}", label.replace(' ', "_"));
                    let unit = UNITS.get(feature.kind as usize).filter(|_| part.kind & NOT_A_QUANTITY == 0);
                    let info =
                        Info::new(COMPONENT.name, &name, Kind::Level, format!("{part_name} of {label}, times 1000"));
                    let number = part.number;
                    if part.flags & READABLE != 0 {
                        table.add(info.in_unit(*unit.unwrap_or(&"")), move || {
                            let name = name.clone();
                            Ok(move || {
                                self.read(chip, number).map_err(|status| Error::failed(&name, self.message(status)))
                            })
                        });
                    }
                }
            }
        }
    }

    fn read(self, chip: &Chip, number: c_int) -> Result<Value, c_int> {
        let mut value = 0.0;
        // SAFETY: the chip and the number are the library's own.
        match unsafe { (self.value)(chip, number, &mut value) } {
            0.. => Ok(Value::Integer((value * 1000.0).round() as i64)),
            status => Err(status),
        }
    }
}
