//! Writes counters and their readings.

use crate::rows::*;
use crate::{Result, Writer};

#[derive(Clone, Copy)]
pub struct Sensor<'a> {
    pub name: &'a str,
    pub symbol: &'a str,
    pub unit: &'a str,
    pub description: &'a str,
}

impl Writer {
    pub fn sensor(
        &mut self,
        process: ProcessId,
        agent: AgentId,
        is_of_device: bool,
        sensor: Sensor<'_>,
    ) -> Result<CounterId> {
        let sql = "INSERT INTO rocpd_info_pmc_$ (nid, pid, agent_id, target_arch, name, symbol, units, description,
            value_type, is_constant, is_derived) VALUES (?, ?, ?, iif(?, 'GPU', 'CPU'), ?, ?, ?, ?, 'ABS', 0, 0)";
        let Sensor { name, symbol, unit, description } = sensor;
        self.execute(sql, (process.node.0, process.id, agent.0, is_of_device, name, symbol, unit, description))
            .map(CounterId)
    }

    /// It has the time of the kernel or sample whose event this is.
    pub fn reading(&mut self, event: EventId, counter: CounterId, value: f64) -> Result<()> {
        self.readings.push(&mut self.inserter, [event.0, counter.0, value.to_bits().cast_signed()])
    }

    pub fn timed_reading(
        &mut self,
        thread: ThreadId,
        at: i64,
        [name, category]: [StringId; 2],
        counter: CounterId,
        value: f64,
    ) -> Result<()> {
        let event = self.own_event(category, [0; 3])?;
        self.reading(event, counter, value)?;
        self.mark(thread, at, name, event)
    }
}
