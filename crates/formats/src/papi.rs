//! The JSON of PAPI's high-level API. Version 7 has a record for each call, and 6.0 one for each name and thread.

use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};
use tachos_analysis::papi::{Entry, REAL_TIME, Sums};

use crate::import::{Damage, Outcome, Stop};
use crate::json::Json;
use crate::text::Text;

const FIRST_KEYS: [&str; 3] = ["\"papi_version\"", "\"cpu in mhz\"", "\"event_definitions\""];
const HEAD_BYTES: usize = 2048;

/// Whether it is such a file.
pub fn is_output(source: impl Read) -> bool {
    Text::new(source).head(HEAD_BYTES).is_ok_and(|head| FIRST_KEYS.iter().any(|key| head.contains(key)))
}

/// Adds one process's file. What is damaged is skipped, and told in `outcome`.
pub fn read(source: impl Read, name: &Path, sums: &mut Sums, outcome: &mut Outcome) -> io::Result<()> {
    let (mut text, mut damage, mut megahertz) = (Text::new(source), Damage::default(), None);
    let title = text.head(HEAD_BYTES)?.find('{').unwrap_or(0);
    text.advance(title);
    sums.next_rank();
    let read = Json { text: &mut text, damage: &mut damage }.members(|json, key| match key {
        "cpu in mhz" => {
            megahertz = json.value()?.as_ref().and_then(number).filter(|megahertz| *megahertz > 0);
            Ok(())
        }
        "event_definitions" => {
            let definitions = json.value::<Map<String, Value>>()?.unwrap_or_default();
            sums.instants.extend(definitions.into_iter().filter(|(_, it)| it["type"] != "delta").map(|it| it.0));
            Ok(())
        }
        "threads" => each(json, |json| {
            sums.next_thread();
            json.members(|json, key| match key {
                "regions" => each(json, |json| region(json, megahertz, sums)),
                _ => Ok(json.skip()?),
            })
        }),
        _ => Ok(json.skip()?),
    });
    damage.report(name, outcome);
    if let Err(Stop::Read(error)) = read { Err(error) } else { Ok(()) }
}

/// Of an array in 6.0, and of an object in 7.
fn each(json: &mut Json<'_, '_>, mut visit: impl FnMut(&mut Json<'_, '_>) -> Result<(), Stop>) -> Result<(), Stop> {
    if json.peek()? == Some(b'[') { json.elements(visit) } else { json.members(|json, _| visit(json)) }
}

fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())
}

fn region(json: &mut Json<'_, '_>, megahertz: Option<i64>, sums: &mut Sums) -> Result<(), Stop> {
    let Some(record) = json.value::<Map<String, Value>>()? else { return Ok(()) };
    let named = match (record.get("name"), record.iter().next()) {
        (Some(Value::String(name)), _) => Some((name, &record)),
        (_, Some((name, Value::Object(fields)))) => Some((name, fields)),
        _ => None,
    };
    let Some((name, fields)) = named else {
        json.damage.lose("unreadable_region", "regions have no name");
        return Ok(());
    };
    let mut values = Vec::with_capacity(fields.len());
    for (key, field) in
        fields.iter().filter(|(key, _)| !["name", "parent_region_id", "region_count"].contains(&key.as_str()))
    {
        if field.get("avg").is_some() {
            sums.instants.insert(key.clone());
        }
        match number(["region_value", "total", "avg"].iter().find_map(|part| field.get(part)).unwrap_or(field)) {
            Some(value) => values.push((key.as_str(), value)),
            None => json.damage.lose("unreadable_value", "values are no whole numbers"),
        }
    }
    if !fields.contains_key(REAL_TIME) {
        let cycles = values.iter().find(|value| value.0 == "cycles").map(|value| value.1 as f64);
        values.extend(
            cycles.zip(megahertz).map(|(cycles, megahertz)| (REAL_TIME, (cycles * 1e3 / megahertz as f64) as i64)),
        );
    }
    let calls = fields.get("region_count").and_then(number).map_or(1, |calls| calls.max(0) as u64);
    sums.add(&Entry { name, calls, values: &values });
    Ok(())
}
