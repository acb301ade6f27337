//! The sensors of NVIDIA's GPUs, through the driver's management library.

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
pub use nvml_wrapper::error::NvmlError as Error;
use nvml_wrapper::{Device, Nvml};

pub struct Sensor {
    /// As rocprof-sys calls it, where that has it.
    pub name: &'static str,
    pub unit: &'static str,
    read: fn(&Device<'_>) -> Result<f64, Error>,
}

pub const SENSORS: [Sensor; 7] = [
    Sensor { name: "device_busy_gfx", unit: "%", read: |gpu| Ok(gpu.utilization_rates()?.gpu.into()) },
    Sensor { name: "device_busy_umc", unit: "%", read: |gpu| Ok(gpu.utilization_rates()?.memory.into()) },
    Sensor { name: "device_busy_mm", unit: "%", read: |gpu| Ok(gpu.decoder_utilization()?.utilization.into()) },
    Sensor { name: "device_temp", unit: "°C", read: |gpu| Ok(gpu.temperature(TemperatureSensor::Gpu)?.into()) },
    Sensor { name: "device_power", unit: "W", read: |gpu| Ok(f64::from(gpu.power_usage()?) / 1e3) },
    Sensor {
        name: "device_memory_usage",
        unit: "MiB",
        read: |gpu| Ok(gpu.memory_info()?.used as f64 / f64::from(1 << 20)),
    },
    Sensor { name: "device_energy", unit: "J", read: |gpu| Ok(gpu.total_energy_consumption()? as f64 / 1e3) },
];

pub struct Library(Nvml);

pub struct Gpu<'a> {
    pub name: String,
    /// As CUDA gives it too. A card that is split by MIG has another than its parts.
    pub uuid: Option<[u8; 16]>,
    device: Device<'a>,
}

impl Library {
    /// `None` on a machine without NVIDIA's driver. It can take seconds, if that has to wake the GPUs.
    pub fn load() -> Result<Option<Self>, Error> {
        match Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init() {
            Err(Error::LibloadingError(_) | Error::DriverNotLoaded) => Ok(None),
            loaded => loaded.map(|nvml| Some(Self(nvml))),
        }
    }

    /// A job may be denied some of a node's GPUs, and those are left out.
    pub fn gpus(&self) -> Result<Vec<Gpu<'_>>, Error> {
        let open = |index| {
            let device = self.0.device_by_index(index)?;
            let digits = device.uuid()?.trim_start_matches("GPU-").replace('-', "");
            Ok(Gpu {
                name: device.name()?,
                uuid: u128::from_str_radix(&digits, 16).ok().map(u128::to_be_bytes),
                device,
            })
        };
        (0..self.0.device_count()?).map(open).filter(|gpu| !matches!(gpu, Err(Error::NoPermission))).collect()
    }
}

impl Gpu<'_> {
    /// `None` if this GPU or its driver has no such sensor.
    pub fn read(&self, sensor: &Sensor) -> Result<Option<f64>, Error> {
        match (sensor.read)(&self.device) {
            Err(Error::NotSupported | Error::FailedToLoadSymbol(_)) => Ok(None),
            value => value.map(Some),
        }
    }
}
