//! The sensors of AMD's GPUs, from the files that ROCm's own library reads, so no ROCm is needed.

mod cards;
mod metrics;

use std::io::{ErrorKind, Write};
use std::time::Duration;

use cards::{Reader, Sensor};
use metrics::{Metric, SIZE_LIMIT};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Component, Gpu, Meter, Source, metered};
use crate::{Error, Event, Info, Kind, Result, Target, Value, root};

pub static COMPONENT: Component = Component::new("rocm_smi", "AMD GPUs' power, energy, clocks and load", load);

const CAP: &str = "power_cap";
/// Some firmware counts energy in 32 bits, which last 65 s at 1,000 W.
const NARROW_RANGE: u64 = 1 << 32;
const NARROW_REST: Duration = Duration::from_secs(20);

struct RocmSmi {
    gpus: Vec<Gpu>,
    channels: Vec<Channel>,
}

struct Channel {
    sensor: Sensor,
    /// Without the source's.
    name: String,
    event: Event,
}

fn load() -> Result<Box<dyn Source>> {
    let cards = cards::cards();
    if cards.is_empty() {
        let cause = format!("{} has no GPU with the amdgpu driver", root::path("/sys/class/drm").display());
        return Err(Error::unavailable(cause, "if there is one, run `sudo modprobe amdgpu`"));
    }
    let (mut gpus, mut channels) = (vec![], vec![]);
    for (index, card) in (0..).zip(&cards) {
        let own = card.sensors().into_iter().map(|sensor| Channel::new(sensor, &format!(":device={index}")));
        let first = channels.len();
        channels.extend(own);
        let short = |Channel { sensor, event, .. }: &Channel| (sensor.stem.clone() + &sensor.qualifiers, event.clone());
        gpus.push(Gpu {
            index,
            vendor: "AMD",
            name: card.name(),
            uuid: None,
            driver_node: card.driver_node(),
            events: channels[first..].iter().map(short).collect(),
        });
    }
    let count = Reader::Constant(cards.len() as i64);
    channels.push(Channel::new(Sensor::new("NUMDevices", "", ["", "The number of GPUs"], &cards[0].folder, count), ""));
    Ok(Box::new(RocmSmi { gpus, channels }))
}

impl Channel {
    fn new(sensor: Sensor, device: &str) -> Self {
        let name = format!("{}{device}{}", sensor.stem, sensor.qualifiers);
        let is_count = matches!(&*sensor.stem, "energy_count" | "xgmi_read_data" | "xgmi_write_data");
        let info =
            Info::new(COMPONENT.name, &name, if is_count { Kind::Count } else { Kind::Level }, sensor.description);
        Self { event: metered(Info { is_writable: sensor.stem == CAP, ..info.in_unit(sensor.unit) }), sensor, name }
    }

    fn is_energy(&self) -> bool {
        matches!(&self.sensor.reader, Reader::Table(fields) if fields[0].metric == Metric::Energy)
    }
}

impl RocmSmi {
    fn channel(&self, name: &str) -> Option<&Channel> {
        self.channels.iter().find(|channel| channel.name.eq_ignore_ascii_case(name))
    }
}

impl Source for RocmSmi {
    fn events(&self) -> Result<Vec<Event>> {
        let is_there = |sensor: &Sensor| !matches!(sensor.reader, Reader::Missing(_)) && sensor.path().exists();
        Ok(self.channels.iter().filter(|own| is_there(&own.sensor)).map(|own| own.event.clone()).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        Ok(self.channel(name).map(|channel| channel.event.clone()))
    }

    fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    fn meter(&'static self, _: Target) -> Result<Box<dyn Meter>> {
        Ok(Box::new(Chosen { source: self, open: vec![], contents: Contents::default() }))
    }
}

/// The file that was read last. One reading of a GPU's table serves all the events that follow each other in it.
struct Contents {
    of: Option<&'static Sensor>,
    bytes: [u8; SIZE_LIMIT],
    length: usize,
}

impl Default for Contents {
    fn default() -> Self {
        Self { of: None, bytes: [0; _], length: 0 }
    }
}

impl Contents {
    /// No descriptor is kept, since a GPU has dozens of files and the program may close them.
    fn of(&mut self, sensor: &'static Sensor) -> Result<&[u8]> {
        if self.of.take().is_none_or(|last| last.file != sensor.file) {
            let file = rustix::fs::open(&*sensor.file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
            self.length =
                file.and_then(|file| rustix::io::read(file, &mut self.bytes)).map_err(|errno| match errno {
                    Errno::NOENT | Errno::OPNOTSUPP => {
                        Error::unavailable("this GPU or its driver has no such sensor", "")
                    }
                    Errno::ACCESS => Error::unavailable(
                        format!("this user may not read {}", sensor.path().display()),
                        format!("run `sudo chmod a+r {}`", sensor.path().display()),
                    ),
                    _ => Error::failed(sensor.path().display(), errno),
                })?;
        }
        self.of = Some(sensor);
        Ok(&self.bytes[..self.length])
    }

    fn number(&mut self, sensor: &'static Sensor) -> Result<i64> {
        let bytes = match &sensor.reader {
            Reader::Constant(value) => return Ok(*value),
            Reader::Missing(cause) => return Err(Error::unavailable(cause, "")),
            _ => self.of(sensor)?,
        };
        let text = || str::from_utf8(bytes).unwrap_or_default().trim();
        let number = match &sensor.reader {
            Reader::Table(fields) => fields.iter().filter_map(|field| field.value(bytes)).max().map(u64::cast_signed),
            Reader::Hexadecimal => u64::from_str_radix(text().trim_start_matches("0x"), 16).ok().map(u64::cast_signed),
            Reader::Word(words) => words.iter().position(|word| *word == text()).map(|place| place as i64),
            Reader::Line(key) => text().lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()),
            Reader::Frequency => text().lines().find(|line| line.ends_with('*')).and_then(hertz),
            _ => text().parse().ok(),
        };
        number.ok_or_else(|| Error::failed(sensor.path().display(), format!("it has no value for {}", sensor.stem)))
    }
}

/// From a line such as `1: 1800Mhz *`.
fn hertz(line: &str) -> Option<i64> {
    let (megahertz, _) = line.split_once(':')?.1.split_once('M')?;
    Some(i64::from(megahertz.trim().parse::<u32>().ok()?) * 1_000_000)
}

struct Chosen {
    source: &'static RocmSmi,
    open: Vec<Open>,
    contents: Contents,
}

struct Open {
    channel: &'static Channel,
    /// For energy: the counter when last read, and how far it has gone since it was added.
    last: u64,
    total: u64,
}

impl Open {
    /// The counter's step is 2⁻¹⁶ J.
    fn microjoules(&mut self, counter: u64) -> Result<i64> {
        let last = std::mem::replace(&mut self.last, counter);
        self.total = self.total.wrapping_add(match counter.checked_sub(last) {
            Some(growth) => growth,
            None if last < NARROW_RANGE => counter + NARROW_RANGE - last,
            None => return Err(Error::failed(&self.channel.name, "it fell, as when the GPU is reset")),
        });
        Ok(((u128::from(self.total) * 1_000_000) >> 16) as i64)
    }
}

impl Meter for Chosen {
    fn add(&mut self, name: &str) -> Result<()> {
        let channel = self.source.channel(name).ok_or_else(|| Error::Unknown { name: name.into(), nearest: vec![] })?;
        self.contents.of = None;
        let last = self.contents.number(&channel.sensor)?.cast_unsigned();
        self.open.push(Open { channel, last, total: 0 });
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        self.contents.of = None;
        for (value, open) in values.iter_mut().zip(&mut self.open) {
            *value = match self.contents.number(&open.channel.sensor) {
                Ok(counter) if open.channel.is_energy() => open.microjoules(counter.cast_unsigned()),
                number => number,
            }
            .map(Value::Integer);
        }
    }

    fn write(&mut self, index: usize, value: Value) -> Result<()> {
        let Channel { sensor, name, .. } = self.open[index].channel;
        if sensor.stem != CAP {
            return Err(Error::ReadOnly);
        }
        let (path, microwatts) = (sensor.path(), value.integer());
        let bound = |file| root::text(&path.with_file_name(file)).ok()?.parse::<i64>().ok();
        if let (Some(least), Some(most)) = (bound("power1_cap_min"), bound("power1_cap_max"))
            && !(least..=most).contains(&microwatts)
        {
            return Err(Error::failed(name, format!("{microwatts} is not from {least} to {most} µW")));
        }
        let file = std::fs::OpenOptions::new().write(true).truncate(true).open(path);
        file.and_then(|mut file| file.write_all(format!("{microwatts}\n").as_bytes())).map_err(|error| {
            match error.kind() {
                ErrorKind::PermissionDenied => Error::unavailable(
                    format!("this user may not write {}", path.display()),
                    format!("use sudo, or run `sudo chmod a+w {}`", path.display()),
                ),
                _ => Error::failed(path.display(), error),
            }
        })
    }

    fn longest_rest(&self) -> Option<Duration> {
        self.open.iter().any(|open| open.channel.is_energy() && open.last < NARROW_RANGE).then_some(NARROW_REST)
    }
}
