//! The sensors that each POWER9 chip's on-chip controller (OCC) copies into memory, laid out as skiboot reads them.
//!
//! A controller's block has a header, the sensors' descriptions, and two buffers of readings that it fills in turn.
//! Numbers are big-endian.

use std::path::Path;

use super::file::{KernelFile, require};
use super::odometer::Odometer;
use super::table::{Gauge, Table};
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, Value, root};

pub static COMPONENT: Component = Component::new("sensors_ppc", "The on-chip sensors of IBM's POWER9", load);

const MOST_CONTROLLERS: u64 = 8;
const BLOCK_SIZE: u64 = 0x25800;
const HEADER_SIZE: usize = 24;
const DESCRIPTION_SIZE: usize = 48;
/// As far as the end of a full record's accumulator.
const RECORD_SIZE: usize = 36;
/// Where a record's values start, after its id and time.
const VALUES: usize = 10;
const FULL_RECORD: u8 = 1;
const COUNTER_RECORD: u8 = 2;

/// A full record's samples, in its order.
const SAMPLES: [(&str, &str); 9] = [
    ("", "Latest"),
    (":min", "Since the controller's reset, least"),
    (":max", "Since the controller's reset, greatest"),
    (":csm_min", "Since the cluster manager's reset, least"),
    (":csm_max", "Since the cluster manager's reset, greatest"),
    (":profiler_min", "Since a profiler's reset, least"),
    (":profiler_max", "Since a profiler's reset, greatest"),
    (":job_scheduler_min", "Since the job scheduler's reset, least"),
    (":job_scheduler_max", "Since the job scheduler's reset, greatest"),
];

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// From three bytes of mantissa and one of decimal exponent, as a numerator and a denominator.
fn fraction(bytes: &[u8]) -> (f64, f64) {
    let exponent = i32::from(bytes[3].cast_signed());
    (number(&bytes[..3]) as f64 * 10_f64.powi(exponent.max(0)), 10_f64.powi((-exponent).max(0)))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().into()
}

fn load() -> Result<Box<dyn Source>> {
    let (path, mut table) = (root::path("/sys/firmware/opal/exports/occ_inband_sensors"), Table::new());
    require(&path, "only POWER9 servers with OPAL have it; elsewhere, use coretemp")?;
    let file = KernelFile::open(&path)?;
    for controller in 0..MOST_CONTROLLERS {
        let block = controller * BLOCK_SIZE;
        let Ok(header @ [1, ..]) = file.bytes_at::<HEADER_SIZE>(block) else { continue };
        // The versions of the header, the records and the descriptions.
        if [header[1], header[4], header[12], header[13]] != [1, 1, 1, DESCRIPTION_SIZE as u8] {
            return Err(file.fault(format!("the block at {block:#x} is not of version 1")));
        }
        let [descriptions, ping, pong] = [8, 16, 20].map(|at| block + number(&header[at..at + 4]));
        for index in 0..number(&header[2..4]) {
            let description = file.bytes_at(descriptions + index * DESCRIPTION_SIZE as u64)?;
            add_sensor(&mut table, &path, controller, [ping, pong], &description);
        }
    }
    table.unless_empty(|| {
        let cause = format!("no controller has valid sensors in {}", path.display());
        Error::unavailable(cause, "as root, run: opal-prd occ reset")
    })
}

fn add_sensor(table: &mut Table, path: &Path, controller: u64, buffers: [u64; 2], about: &[u8; DESCRIPTION_SIZE]) {
    let (name, unit, record) = (text(&about[..16]), text(&about[16..20]), number(&about[35..39]));
    let (hertz, scale) = (fraction(&about[22..26]), fraction(&about[26..30]));
    let mut add = |suffix: &str, what: &str, unit: &str, kind, start: usize, factor| {
        let (name, description) =
            (format!("{name}:occ={controller}{suffix}"), format!("{what} {name}, on chip {controller}"));
        let (path, odometer) = (path.to_owned(), (kind == Kind::Count).then(Odometer::default));
        table.add(Info::new(COMPONENT.name, name, kind, description).in_unit(unit), move || {
            Ok(Sensor { file: KernelFile::open(&path)?, buffers, record, start, factor, odometer })
        });
    };
    match about[34] {
        FULL_RECORD => {
            for (index, (suffix, what)) in SAMPLES.into_iter().enumerate() {
                add(suffix, what, &unit, Kind::Level, VALUES + 2 * index, scale);
            }
            if hertz.0 > 0.0 {
                let (unit, start) = (if unit == "W" { "J".into() } else { format!("{unit}·s") }, RECORD_SIZE - 8);
                let factor = (scale.0 * hertz.1, scale.1 * hertz.0);
                add(":accumulator", "Integral over time of", &unit, Kind::Count, start, factor);
            }
        }
        COUNTER_RECORD => add(":accumulator", "Count of", &unit, Kind::Count, VALUES, scale),
        _ => {}
    }
}

struct Sensor {
    file: KernelFile,
    buffers: [u64; 2],
    /// From a buffer's start.
    record: u64,
    /// Of the value, from the record's start.
    start: usize,
    factor: (f64, f64),
    /// For an accumulator, which has 8 bytes. A sample has 2.
    odometer: Option<Odometer>,
}

impl Sensor {
    /// The time and the value, unless the controller is writing this buffer.
    fn read_from(&self, buffer: u64) -> Result<Option<(u64, u64)>> {
        let is_valid = || self.file.bytes_at(buffer).map(|[flag]| flag != 0);
        if !is_valid()? {
            return Ok(None);
        }
        let record: [u8; RECORD_SIZE] = self.file.bytes_at(buffer + self.record)?;
        let value = &record[self.start..][..if self.odometer.is_some() { 8 } else { 2 }];
        Ok(is_valid()?.then(|| (number(&record[2..VALUES]), number(value))))
    }
}

impl Gauge for Sensor {
    fn read(&mut self) -> Result<Value> {
        let latest = self.read_from(self.buffers[0])?.max(self.read_from(self.buffers[1])?);
        let (_, raw) = latest.ok_or_else(|| self.file.fault("the controller has no valid reading"))?;
        let steps = self.odometer.as_mut().map_or(Ok(raw), |odometer| odometer.advance(raw));
        let steps = steps.map_err(|loss| self.file.fault(loss))?;
        Ok(Value::Integer((steps as f64 * self.factor.0 / self.factor.1) as i64))
    }

    fn restart(&mut self) {
        self.odometer.iter_mut().for_each(Odometer::restart);
    }
}
