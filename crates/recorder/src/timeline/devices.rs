//! The sensors of CPUs and GPUs, under rocprof-sys's names where that has them.

use tachos_counters::{Error, Event, EventSet, Gpu, Options, gpus, try_find};
use tachos_journal::{Frame, Note, Readings};
use tachos_wire::record::Device;

use super::trace_time;

const ENERGY: &str = "J";
const MIB: f64 = 1.0 / (1 << 20) as f64;

/// The timeline's name and unit, and the events that can give it, each with its factor. The first that opens is read.
type Sensor = (&'static str, &'static str, &'static [(&'static str, f64)]);

#[rustfmt::skip]
const GPU_SENSORS: &[Sensor] = &[
    ("device_energy", ENERGY, &[("total_energy_consumption", 1e-3), ("energy_count", 1e-6)]),
    ("device_power", "W", &[("power", 1e-3), ("current_socket_power", 1e-6), ("power_average:sensor=0", 1e-6)]),
    ("device_busy_gfx", "%", &[("gpu_utilization", 1.0), ("busy_percent", 1.0)]),
    ("device_busy_umc", "%", &[("memory_utilization", 1.0), ("memory_busy_percent", 1.0)]),
    ("device_temp", "°C", &[("temperature", 1.0), ("temp_current:sensor=1", 1e-3), ("temp_current:sensor=0", 1e-3)]),
    ("device_memory_usage", "MiB", &[("allocated_memory", MIB), ("mem_usage_VRAM", MIB)]),
    ("device_busy_mm", "%", &[("decoder_utilization", 1.0), ("mm_busy_percent", 1.0)]),
];

/// AMD's events with these beginnings keep their names and units.
const AS_THEY_ARE: [&str; 4] = ["vcn_activity", "jpeg_activity", "pcie_", "xgmi_"];

#[derive(Default)]
pub struct Devices(Vec<Watched>);

struct Watched {
    /// With no values.
    blank: Readings,
    label: String,
    set: EventSet,
    /// One for each of the set's events, until it fails.
    channels: Vec<Option<Channel>>,
}

struct Channel {
    name: String,
    unit: String,
    factor: f64,
    /// The name of its rate in watts, where no sensor gives that, and the last time and value.
    power: Option<(String, Option<(u64, f64)>)>,
}

impl Watched {
    fn new(key: u64, name: &str, vendor: &str, label: String) -> Self {
        let blank = Readings { at: 0, key, name: name.into(), vendor: vendor.into(), values: vec![] };
        Self { blank, label, set: EventSet::new(Options::default()), channels: vec![] }
    }

    fn add(&mut self, event: &Event, channel: Channel) -> bool {
        self.set.add(event).map(|_| self.channels.push(Some(channel))).is_ok()
    }

    fn look(&mut self, send: &mut impl FnMut(Frame<'static>)) {
        let (before, read) = (trace_time(), self.set.read());
        let (at, mut values) = (before.midpoint(trace_time()), Vec::new());
        for (slot, reading) in self.channels.iter_mut().zip(self.set.readings()) {
            let Some(Channel { name, unit, factor, power }) = slot else { continue };
            match read.clone().and(reading) {
                Ok(reading) => {
                    let value = reading.value.real() * *factor;
                    values.push((name.clone(), unit.clone(), value));
                    if let Some((name, last)) = power
                        && let Some((then, joules)) = last.replace((at, value))
                    {
                        values.push((name.clone(), "W".into(), (value - joules) * 1e9 / (at - then).max(1) as f64));
                    }
                }
                Err(error) => {
                    send(note(format!("{name} of {} stops: {error}", self.label), String::new()));
                    *slot = None;
                }
            }
        }
        send(Frame::Readings(Readings { at, values, ..self.blank.clone() }));
    }
}

impl Devices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn push(&mut self, mut watched: Watched) {
        if !watched.channels.is_empty() && watched.set.start().is_ok() {
            self.0.push(watched);
        }
    }

    /// Most systems let only root read these, which `tachos doctor` says and no report repeats.
    pub fn add_cpus(&mut self) {
        let mut host = Watched::new(Readings::HOST, "", "", "the host".into());
        for user in ["cpu", "memory", "platform"] {
            let (name, power) = (format!("{user}_energy"), Some((format!("{user}_power"), None)));
            if let Ok(Some(event)) = try_find(&name) {
                host.add(&event, Channel { name, unit: ENERGY.into(), factor: 1e-6, power });
            }
        }
        self.push(host);
    }

    pub fn look(&mut self, send: &mut impl FnMut(Frame<'static>)) {
        self.0.iter_mut().for_each(|watched| watched.look(send));
    }
}

pub fn add_gpus(energy: &mut Devices, sensors: &mut Devices, send: &mut impl FnMut(Frame<'static>)) {
    for gpu in gpus() {
        match gpu {
            Ok(gpu) => {
                energy.push(open(gpu, true));
                sensors.push(open(gpu, false));
            }
            Err(Error::Unavailable { cause, fix }) => send(note(format!("a GPU's are not recorded: {cause}"), fix)),
            Err(error) => send(note(format!("a GPU's are not recorded: {error}"), String::new())),
        }
    }
}

fn open(gpu: &Gpu, is_for_energy: bool) -> Watched {
    let key = gpu.driver_node.map_or_else(|| Device::key_of(gpu.uuid.ok_or(gpu.index)), u64::from);
    let mut watched = Watched::new(key, &gpu.name, gpu.vendor, format!("GPU {}", gpu.index));
    for &(name, unit, choices) in GPU_SENSORS.iter().filter(|sensor| (sensor.1 == ENERGY) == is_for_energy) {
        let _ = choices.iter().any(|&(wanted, factor)| {
            let mut events = gpu.events.iter().filter(|(own, _)| own == wanted);
            events.any(|(_, event)| {
                watched.add(event, Channel { name: name.into(), unit: unit.into(), factor, power: None })
            })
        });
    }
    let is_kept = |name: &str| !is_for_energy && AS_THEY_ARE.iter().any(|start| name.starts_with(start));
    for (name, event) in gpu.events.iter().filter(|(name, _)| is_kept(name)) {
        let name = format!("device_{}", name.replace(":engine=", "_").replace(":link=", "_"));
        watched.add(event, Channel { name, unit: event.info.unit.clone(), factor: 1.0, power: None });
    }
    watched
}

fn note(cause: String, fix: String) -> Frame<'static> {
    Frame::Note(Note { source: "sensors".into(), cause, fix })
}
