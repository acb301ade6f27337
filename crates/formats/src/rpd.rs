//! The `.rpd` files of AMD's rocmProfileData, versions 1 to 3.

use serde_json::Value;
use tachos_trace::Span;
use tachos_trace::import::Run;
use tachos_trace::record::{Kind, Lane, Marking, Reading, Record};

use crate::amd;
use crate::import::{Damage, Stop};
use crate::sqlite::Source;

pub fn is_one(source: &Source) -> rusqlite::Result<bool> {
    Ok(source.has("rocpd_api")? && source.has("rocpd_op")? && source.has("rocpd_string")?)
}

fn string(column: &str) -> String {
    format!("(SELECT string FROM rocpd_string WHERE id = {column})")
}

pub fn read(source: &Source, run: &mut Run<'_>, damage: &mut Damage) -> Result<(), Stop> {
    calls(source, run)?;
    operations(source, run)?;
    let monitor = source.table("rocpd_monitor", "start end deviceType deviceId monitorType value")?;
    source.each(&format!("SELECT * FROM {monitor}"), |row| {
        let Some(value) = row.real(5) else {
            damage.leave_out("monitor readings that are no numbers", 1);
            return Ok(());
        };
        let device = row.optional(3).filter(|_| row.text(2).eq_ignore_ascii_case("gpu"));
        let (span, kind) = (
            Span { start: row.number(0), end: row.number(0) },
            Kind::Reading(Reading { device, value, unit: "".into() }),
        );
        Ok(run.record(&Record { span, name: row.text(4), category: "monitor".into(), kind, ..Record::default() })?)
    })?;
    damage.leave_out("stack frames", source.count("rocpd_stackframe")?);
    Ok(())
}

fn calls(source: &Source, run: &mut Run<'_>) -> Result<(), Stop> {
    let api = source.table("rocpd_api", "id start end pid tid apiName_id args_id domain_id")?;
    let texts = if source.has("rocpd_ustring")? { "rocpd_ustring" } else { "rocpd_string" };
    let (name, domain, links) = (string("apiName_id"), string("domain_id"), source.table("rocpd_api_ops", "api_id")?);
    let sql = format!(
        r#"SELECT start, "end", pid, tid, {name}, (SELECT string FROM {texts} WHERE id = args_id), {domain},
            iif(id IN {links}, id, 0) FROM {api}"#
    );
    source.each(&sql, |row| {
        let (span, name, text) = (row.span(), row.text(4), row.text(5));
        let mut record =
            Record { pid: row.optional(2), tid: row.optional(3), span, link: row.unsigned(7), ..Record::default() };
        if name == "UserMarker" {
            (record.name, record.category) = (text, amd::MARKER.into());
            // The tracer makes a mark one nanosecond long.
            if span.duration() <= 1 {
                (record.span.end, record.kind) = (span.start, Kind::Mark(Marking::default()));
            }
        } else {
            record.category = amd::call_category(&name).map_or_else(|| row.text(6), Into::into);
            (record.name, record.arguments) = (name, arguments(&text).into());
        }
        Ok(run.record(&record)?)
    })
}

/// Of `key=value | key=value`, or any other text.
fn arguments(text: &str) -> String {
    let members = text.split(" | ").enumerate().map(|(position, part)| match part.split_once('=') {
        Some((key, value)) => (key.to_owned(), value),
        None => (position.to_string(), part),
    });
    if text.is_empty() { String::new() } else { Value::from_iter(members).to_string() }
}

fn operations(source: &Source, run: &mut Run<'_>) -> Result<(), Stop> {
    let sizes = "gridX gridY gridZ workgroupX workgroupY workgroupZ groupSegmentSize privateSegmentSize";
    let sql = format!(
        r#"WITH links AS MATERIALIZED (SELECT op_id, min(api_id) AS api_id FROM {} GROUP BY 1),
            counters AS MATERIALIZED (SELECT op_id, json_group_array(json_array({}, CAST(value AS REAL))) AS list FROM {} GROUP BY 1)
        SELECT o.start, o."end", gpuId, queueId, {}, {}, {}, api_id, {}, size, src, dst, list,
            (SELECT {} FROM rocpd_api WHERE id = api_id)
        FROM {} o LEFT JOIN links ON links.op_id = o.id LEFT JOIN counters ON counters.op_id = o.id
        LEFT JOIN {} k ON k.api_ptr_id = api_id LEFT JOIN {} c ON c.api_ptr_id = api_id"#,
        source.table("rocpd_api_ops", "api_id op_id")?,
        string("name_id"),
        source.table("rocpd_counter", "op_id name_id value")?,
        string("opType_id"),
        string("description_id"),
        string("kernelName_id"),
        sizes.replace(' ', ", "),
        string("apiName_id"),
        source.table("rocpd_op", "id start end gpuId queueId opType_id description_id")?,
        source.table("rocpd_kernelapi", &format!("api_ptr_id kernelName_id {sizes}"))?,
        source.table("rocpd_copyapi", "api_ptr_id size src dst")?,
    );
    source.each(&sql, |row| {
        let (type_name, lane) = (row.text(4), Lane::new(row.number(2), row.number(3)));
        let (mut name, mut category, mut kind) = amd::activity(&type_name, lane, row.unsigned(16));
        let given = [row.text(5), row.text(6)];
        match (&mut kind, given.iter().find(|name| !name.is_empty())) {
            // On NVIDIA's devices copies and fills have only these names.
            (Kind::Kernel(..), _) if type_name == "Memcpy" => {
                (name, category, kind) = amd::activity(amd::ASYNC_COPY, lane, row.unsigned(16))
            }
            (Kind::Kernel(..), _) if type_name == "Memset" => {
                (_, category, kind) = amd::activity("FillBuffer", lane, 0)
            }
            (Kind::Kernel(_, dispatch), given) => {
                name = given.map_or(name, |given| given);
                dispatch.workgroup = [11, 12, 13].map(|index| row.unsigned(index));
                // These two take their grid in work-items, and the others in workgroups.
                let is_in_items = ["hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"].contains(&&*row.text(20));
                let items = |axis: usize| if is_in_items { 1 } else { dispatch.workgroup[axis] };
                dispatch.grid = std::array::from_fn(|axis| row.unsigned(8 + axis).saturating_mul(items(axis)));
                [dispatch.shared_bytes, dispatch.scratch_bytes] =
                    [14, 15].map(|index| row.optional(index).map(|bytes| bytes as u32));
                dispatch.counters = serde_json::from_str(&row.text(19)).unwrap_or_default();
            }
            (Kind::Transfer(_, movement), _) => {
                (movement.from_address, movement.to_address) = (row.unsigned(17), row.unsigned(18))
            }
            _ => {}
        }
        let (name, category) = (name.into(), category.into());
        Ok(run.record(&Record {
            span: row.span(),
            name,
            category,
            link: row.unsigned(7),
            kind,
            ..Record::default()
        })?)
    })
}
