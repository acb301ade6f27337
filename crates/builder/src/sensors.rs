//! The timeline's readings. They go on a process's main thread, since rocpd wants one for each.

use foldhash::HashMap;
use tachos_journal::{Readings, Sensed};
use tachos_trace::{CounterId, Result, Sensor, StringId};

use crate::inventory::{Device, host_agent};
use crate::output::Output;
use crate::process::Process;

/// The beginning of a name, the symbol that AMD's rule files know it by, and a description.
const KNOWN: &[(&str, &str, &str)] = &[
    ("process_page_fault", "", "Page faults so far"),
    ("process_heap", "", "Bytes that are allocated and not freed"),
    ("process_page", "", "Resident memory"),
    ("process_memory_hwm", "", "The most resident memory so far"),
    ("process_virtual_memory", "", "Address space in use"),
    ("process_user_cpu_time", "", "CPU time in the program's own code so far"),
    ("process_kernel_cpu_time", "", "CPU time in the kernel so far"),
    ("process_context_switch", "", "Context switches so far"),
    ("process_io_read", "", "Data that system calls have read so far"),
    ("process_io_write", "", "Data that system calls have written so far"),
    ("process_disk_read", "", "Data fetched from storage so far"),
    ("process_disk_write", "", "Data sent to storage so far"),
    ("cpu_energy", "", "Energy that the CPUs' packages have used so far"),
    ("cpu_power", "", "Mean power of the CPUs' packages since the last reading"),
    ("memory_energy", "", "Energy that main memory has used so far"),
    ("memory_power", "", "Mean power of main memory since the last reading"),
    ("platform_energy", "", "Energy that the whole platform has used so far"),
    ("platform_power", "", "Mean power of the whole platform since the last reading"),
    ("device_energy", "", "Energy that the GPU has used so far"),
    ("device_power", "", "Power that the GPU draws"),
    ("device_busy_gfx", "", "Recent time in which a kernel ran"),
    ("device_busy_umc", "", "Recent time in which device memory was busy"),
    ("device_busy_mm", "", "Load of the video engines"),
    ("device_temp", "", "Temperature of the GPU"),
    ("device_memory_usage", "", "Device memory in use"),
    ("device_vcn_activity", "VcnAct", "Load of a video engine"),
    ("device_jpeg_activity", "JpegAct", "Load of a JPEG engine"),
    ("device_pcie", "Pcie", "The PCIe link's width, speed or traffic"),
    ("device_xgmi", "Xgmi", "An XGMI link's width, speed or traffic"),
];

/// One process's counters, by device and name.
#[derive(Clone, Default)]
pub struct Sensors(HashMap<(u64, StringId), CounterId>);

/// They go to the command's process.
pub fn write_readings(output: &mut Output, command: &mut Process, readings: Readings) -> Result<()> {
    let Readings { at, key, name, vendor, values } = readings;
    let device =
        (key != Readings::HOST).then(|| Device { key, is_cpu: false, name: name.into(), vendor: vendor.into() });
    write(output, command, ("device_sensor", device.as_ref()), at, values)
}

pub fn write_usage(output: &mut Output, process: &mut Process, at: u64, values: Vec<Sensed>) -> Result<()> {
    write(output, process, ("process_usage", None), at, values)
}

fn write(
    output: &mut Output,
    owner: &mut Process,
    (category, device): (&str, Option<&Device>),
    at: u64,
    values: Vec<Sensed>,
) -> Result<()> {
    for (name, unit, value) in values {
        if !output.has_room(name.len())? {
            break;
        }
        let (process, thread) = owner.main_thread(output, at as i64)?;
        let (string, category) = (output.writer.string(&name)?, output.writer.string(category)?);
        let key = (device.map_or(Readings::HOST, |device| device.key), string);
        let counter = match owner.sensors.0.get(&key) {
            Some(counter) => *counter,
            None => {
                let agent = match device {
                    Some(device) => device.agents(output, process)?.1,
                    None => host_agent(output, process)?,
                };
                let (start, symbol, description) =
                    KNOWN.iter().find(|known| name.starts_with(known.0)).copied().unwrap_or(("", "", &name));
                let symbol = if symbol.is_empty() { name.clone() } else { name.replacen(start, symbol, 1) };
                let sensor = Sensor { name: &name, symbol: &symbol, unit: &unit, description };
                *owner.sensors.0.entry(key).or_insert(output.writer.sensor(process, agent, device.is_some(), sensor)?)
            }
        };
        output.writer.timed_reading(thread, at as i64, [string, category], counter, value)?;
    }
    Ok(())
}
