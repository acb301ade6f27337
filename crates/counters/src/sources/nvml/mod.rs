//! The sensors of NVIDIA's GPUs, through the driver's management library.

mod library;

use library::Query::{self, *};
use library::{Handle, Library, Status};

use super::{Component, Gpu, Meter, Source, metered};
use crate::{Error, Event, Info, Kind, Result, Target, Value};

pub static COMPONENT: Component = Component::new("nvml", "NVIDIA GPUs' power, energy, clocks and load", load);

/// A name, a unit, a query and a description.
type Sensor = (&'static str, &'static str, Query, &'static str);

const CAP: &str = "power_management_limit";
const LEAST_CAP: Query = OneOfTwo(c"nvmlDeviceGetPowerManagementLimitConstraints", 0);
const MOST_CAP: Query = OneOfTwo(c"nvmlDeviceGetPowerManagementLimitConstraints", 1);

#[rustfmt::skip]
static SENSORS: &[Sensor] = &[
    ("power", "mW", Number(c"nvmlDeviceGetPowerUsage"), "Power that the board draws; newer GPUs average it over a second"),
    ("total_energy_consumption", "mJ", Energy, "Energy that the board has used"),
    ("gpu_inst_power", "mW", Field(186, 0), "Power that the GPU draws at this instant"),
    ("gpu_memory_avg_power", "mW", Field(185, 2), "Mean power that its memory draws"),
    (CAP, "mW", Number(c"nvmlDeviceGetPowerManagementLimit"), "The power cap"),
    ("power_management_limit_constraint_min", "mW", LEAST_CAP, "The lowest power cap that can be set"),
    ("power_management_limit_constraint_max", "mW", MOST_CAP, "The highest power cap that can be set"),
    ("temperature", "°C", NumberOf(c"nvmlDeviceGetTemperature", 0), "Temperature of the die"),
    ("fan_speed", "%", Number(c"nvmlDeviceGetFanSpeed"), "Speed that the fan is told to run at"),
    ("gpu_utilization", "%", Utilization(0), "Recent time in which a kernel ran"),
    ("memory_utilization", "%", Utilization(1), "Recent time in which device memory was read or written"),
    ("decoder_utilization", "%", OneOfTwo(c"nvmlDeviceGetDecoderUtilization", 0), "Load of the video decoders"),
    ("encoder_utilization", "%", OneOfTwo(c"nvmlDeviceGetEncoderUtilization", 0), "Load of the video encoders"),
    ("total_memory", "B", Memory(0), "Device memory in all"),
    ("unallocated_memory", "B", Memory(1), "Device memory that is free"),
    ("allocated_memory", "B", Memory(2), "Device memory in use, without the driver's reserve"),
    ("graphics_clock", "MHz", NumberOf(c"nvmlDeviceGetClockInfo", 0), "The graphics clock"),
    ("sm_clock", "MHz", NumberOf(c"nvmlDeviceGetClockInfo", 1), "The multiprocessors' clock"),
    ("memory_clock", "MHz", NumberOf(c"nvmlDeviceGetClockInfo", 2), "The memory's clock"),
    ("graphics_max_clock", "MHz", NumberOf(c"nvmlDeviceGetMaxClockInfo", 0), "The graphics clock at its fastest"),
    ("sm_max_clock", "MHz", NumberOf(c"nvmlDeviceGetMaxClockInfo", 1), "The multiprocessors' clock at its fastest"),
    ("memory_max_clock", "MHz", NumberOf(c"nvmlDeviceGetMaxClockInfo", 2), "The memory's clock at its fastest"),
    ("pstate", "", Number(c"nvmlDeviceGetPerformanceState"), "Performance state, from 0, the fastest, to 15"),
    ("total_ecc_errors", "", Errors(0), "Corrected memory errors since the driver was loaded"),
    ("total_double_ecc_errors", "", Errors(1), "Uncorrected memory errors since the driver was loaded"),
    ("l1_single_ecc_errors", "", ErrorsIn(0, 0), "Corrected errors in the L1 caches"),
    ("l2_single_ecc_errors", "", ErrorsIn(0, 1), "Corrected errors in the L2 cache"),
    ("memory_single_ecc_errors", "", ErrorsIn(0, 2), "Corrected errors in device memory"),
    ("regfile_single_ecc_errors", "", ErrorsIn(0, 3), "Corrected errors in the registers"),
    ("l1_double_ecc_errors", "", ErrorsIn(1, 0), "Uncorrected errors in the L1 caches"),
    ("l2_double_ecc_errors", "", ErrorsIn(1, 1), "Uncorrected errors in the L2 cache"),
    ("memory_double_ecc_errors", "", ErrorsIn(1, 2), "Uncorrected errors in device memory"),
    ("regfile_double_ecc_errors", "", ErrorsIn(1, 3), "Uncorrected errors in the registers"),
];

/// `NVML_PSTATE_UNKNOWN`
const UNKNOWN_STATE: u64 = 32;

struct Nvml {
    library: Library,
    gpus: Vec<Gpu>,
    /// Those of every GPU, whether or not it has them: asking takes a driver milliseconds.
    channels: Vec<Channel>,
}

struct Channel {
    gpu: Handle,
    sensor: &'static Sensor,
    /// Without the source's.
    name: String,
    event: Event,
}

fn load() -> Result<Box<dyn Source>> {
    let library = Library::open()?;
    let count = library.start().map_err(|status| match status {
        Status::DRIVER_NOT_LOADED => Error::unavailable("NVIDIA's driver is not loaded", "run `sudo modprobe nvidia`"),
        Status::VERSION_MISMATCH => Error::unavailable(
            "NVML and NVIDIA's kernel module are of different versions",
            "reboot, or set PAPI_NVML_LIBNAME to the library of the version in /proc/driver/nvidia/version",
        ),
        _ => Error::unavailable(
            format!("NVML does not start: {}", library.explain(status)),
            "see whether `nvidia-smi` works for this user",
        ),
    })?;
    let mut nvml = Nvml { library, gpus: vec![], channels: vec![] };
    // A job may be denied some of a node's GPUs, and one may have fallen off its bus.
    let failures: Vec<_> = (0..count).filter_map(|index| nvml.open(index).err()).collect();
    if nvml.gpus.is_empty() {
        let cause = failures.first().map_or("NVML finds no GPU".into(), Error::to_string);
        return Err(Error::unavailable(cause, "ask the scheduler for one, as with `srun --gpus=1`"));
    }
    Ok(Box::new(nvml))
}

impl Nvml {
    fn open(&mut self, index: u32) -> Result<()> {
        let gpu = self.library.handle(index).map_err(|status| self.library.failure(&format!("GPU {index}"), status))?;
        let [model, uuid] = self.library.identity(gpu);
        let (model, first) = (model?, self.channels.len());
        self.channels.extend(SENSORS.iter().map(|sensor @ &(name, unit, query, description)| {
            let full_name = format!("{}:device_{index}:{name}", model.replace(' ', "_"));
            let kind = if matches!(query, Energy) { Kind::Count } else { Kind::Level };
            let info = Info::new(COMPONENT.name, &full_name, kind, description).in_unit(unit);
            Channel { gpu, sensor, name: full_name, event: metered(Info { is_writable: name == CAP, ..info }) }
        }));
        let digits = uuid.unwrap_or_default().trim_start_matches("GPU-").replace('-', "");
        let events = self.channels[first..].iter().map(|own| (own.sensor.0.into(), own.event.clone())).collect();
        let uuid = u128::from_str_radix(&digits, 16).ok().map(u128::to_be_bytes);
        self.gpus.push(Gpu { index, vendor: "NVIDIA", name: model, uuid, driver_node: None, events });
        Ok(())
    }

    /// The model may be left out, so that a script works on any node.
    fn channel(&self, name: &str) -> Option<&Channel> {
        // PAPI spells one name so.
        let name = name.replace(":1l_", ":l1_");
        self.channels.iter().find(|channel| {
            let short = channel.name.rfind(":device_").map(|colon| &channel.name[colon + 1..]);
            channel.name.eq_ignore_ascii_case(&name) || short.is_some_and(|short| short.eq_ignore_ascii_case(&name))
        })
    }

    fn read(&self, channel: &Channel) -> Result<Value> {
        match self.library.ask(channel.gpu, channel.sensor.2) {
            Ok(UNKNOWN_STATE) if channel.sensor.0 == "pstate" => Err(Error::failed(&channel.name, "it is unknown")),
            Ok(value) => Ok(Value::Integer(value as i64)),
            // An older driver takes a field that it does not know for a wrong argument.
            Err(Status::NOT_SUPPORTED | Status::FUNCTION_NOT_FOUND | Status::INVALID_ARGUMENT | Status::DEPRECATED) => {
                Err(Error::unavailable("this GPU or its driver has no such sensor", ""))
            }
            Err(Status::NO_PERMISSION) => Err(Error::unavailable(
                "the driver does not let this user read it",
                "run as root, outside any MIG slice",
            )),
            Err(status) => Err(self.library.failure(&channel.name, status)),
        }
    }
}

impl Source for Nvml {
    fn events(&self) -> Result<Vec<Event>> {
        let is_there = |channel: &&Channel| !matches!(self.read(channel), Err(Error::Unavailable { .. }));
        Ok(self.channels.iter().filter(is_there).map(|channel| channel.event.clone()).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        Ok(self.channel(name).map(|channel| channel.event.clone()))
    }

    fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    fn meter(&'static self, _: Target) -> Result<Box<dyn Meter>> {
        Ok(Box::new(Chosen { nvml: self, channels: vec![] }))
    }
}

struct Chosen {
    nvml: &'static Nvml,
    channels: Vec<&'static Channel>,
}

impl Meter for Chosen {
    fn add(&mut self, name: &str) -> Result<()> {
        let channel = self.nvml.channel(name).ok_or_else(|| Error::Unknown { name: name.into(), nearest: vec![] })?;
        self.nvml.read(channel)?;
        self.channels.push(channel);
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        values.iter_mut().zip(&self.channels).for_each(|(value, channel)| *value = self.nvml.read(channel));
    }

    fn write(&mut self, index: usize, value: Value) -> Result<()> {
        let (library, Channel { gpu, sensor, name, .. }) = (&self.nvml.library, self.channels[index]);
        if sensor.0 != CAP {
            return Err(Error::ReadOnly);
        }
        let milliwatts = u32::try_from(value.integer()).map_err(|_| Status::INVALID_ARGUMENT);
        milliwatts.and_then(|milliwatts| library.set_power_limit(*gpu, milliwatts)).map_err(|status| {
            match (status, library.ask(*gpu, LEAST_CAP), library.ask(*gpu, MOST_CAP)) {
                (Status::NO_PERMISSION, ..) => Error::unavailable("only root may set a GPU's power cap", "use sudo"),
                (Status::INVALID_ARGUMENT, Ok(least), Ok(most)) => {
                    Error::failed(name, format!("{value} is not from {least} to {most} mW"))
                }
                _ => library.failure(name, status),
            }
        })
    }
}
