//! Readings of devices' sensors. They go on the command's main thread, since rocpd wants one for each.

use foldhash::HashMap;
use tachos_journal::Readings;
use tachos_trace::{CounterId, Result, StringId};

use crate::inventory::Device;
use crate::output::Output;
use crate::process::Process;

#[derive(Default)]
pub struct Sensors(HashMap<(u64, StringId), CounterId>);

impl Sensors {
    pub fn write(&mut self, output: &mut Output, command: &mut Process, readings: Readings) -> Result<()> {
        let Readings { at, key, name, vendor, values } = readings;
        let device = Device { key, is_cpu: false, name: name.into(), vendor: vendor.into() };
        for (name, unit, value) in values {
            if !output.has_room(name.len())? {
                break;
            }
            let (process, thread) = command.main_thread(output, at as i64)?;
            let (string, category) = (output.writer.string(&name)?, output.writer.string("device_sensor")?);
            let counter = match self.0.get(&(key, string)) {
                Some(counter) => *counter,
                None => {
                    let agent = device.agents(output, process)?.1;
                    *self.0.entry((key, string)).or_insert(output.writer.counter(process, agent, true, &name, &unit)?)
                }
            };
            output.writer.timed_reading(thread, at as i64, [string, category], counter, value)?;
        }
        Ok(())
    }
}
