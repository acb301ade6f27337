//! What viewers show of a record that has no arguments of its own.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tachos_trace::record::{Kind, Record};

/// Under Kineto's keys, where it has them.
pub fn facts(record: &Record<'_>) -> Vec<(String, Value)> {
    let mut facts = Vec::new();
    let mut add = |key: &str, value: Value| facts.extend((!value.is_null()).then(|| (key.to_owned(), value)));
    if let Some(lane) = record.kind.lane() {
        add("device", json!(lane.device));
        add("stream", json!(lane.stream));
    }
    add("correlation", json!((record.link != 0).then_some(record.link)));
    match &record.kind {
        Kind::Kernel(_, dispatch) => {
            if !dispatch.workgroup.contains(&0) {
                add("grid", (0..3).map(|axis| dispatch.grid[axis].div_ceil(dispatch.workgroup[axis])).collect());
                add("block", json!(dispatch.workgroup));
            }
            add("shared memory", json!(dispatch.shared_bytes));
            add("registers per thread", json!(Some(dispatch.registers[0]).filter(|count| *count > 0)));
            summed(&dispatch.counters).into_iter().for_each(|(name, value)| add(name, json!(value)));
        }
        Kind::Transfer(_, movement) => add("bytes", json!(movement.bytes)),
        Kind::Memory(memory) => {
            add("bytes", json!(memory.bytes));
            add("address", format!("{:#x}", memory.address).into());
        }
        Kind::Reading(reading) => add("value", json!(reading.value)),
        Kind::Region(_) | Kind::Mark(_) | Kind::DeviceSpan(_) => {}
    }
    facts
}

/// A counter may have a value for each of a device's units.
pub fn summed(counters: &[(String, f64)]) -> BTreeMap<&str, f64> {
    let mut sums = BTreeMap::new();
    counters.iter().for_each(|(name, value)| *sums.entry(name.as_str()).or_default() += value);
    sums
}
