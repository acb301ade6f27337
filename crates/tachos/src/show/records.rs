//! A trace's records as one CSV table.

use std::io::Write;

use tachos_formats::ExportError;
use tachos_trace::record::{Kind, Record, is_call};
use tachos_trace::{Cell, Links, Records};

use super::grid::Csv;

const HEADINGS: &str = "kind name category pid tid start_ns end_ns duration_ns link device queue stream bytes value \
    grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z domain arguments";

/// A kernel's counters follow it, each on a row of the kind `kernel_counter`.
pub fn csv(out: &mut dyn Write, records: &Records<'_>) -> Result<(), ExportError> {
    let mut table = Csv::new(out, &HEADINGS.split_whitespace().collect::<Vec<_>>())?;
    records.each(Links::OfWork, |record| {
        table.row(&row(record, None))?;
        if let Kind::Kernel(_, dispatch) = &record.kind {
            dispatch.counters.iter().try_for_each(|counter| table.row(&row(record, Some(counter))))?;
        }
        Ok::<_, ExportError>(())
    })?;
    Ok(table.finish()?)
}

fn row(record: &Record<'_>, counter: Option<&(String, f64)>) -> Vec<Cell> {
    let (lane, mut sizes, mut domain) = (record.kind.lane(), [0; 6], None);
    let (mut device, mut bytes, mut value) = (lane.map(|lane| lane.device), None, counter.map(|(_, value)| *value));
    let kind = match &record.kind {
        _ if counter.is_some() => "kernel_counter",
        Kind::Region(_) | Kind::Mark(_) if is_call(&record.category) => "call",
        Kind::Region(marking) => {
            domain = marking.domain.as_deref();
            if marking.range { "range" } else { "region" }
        }
        Kind::Mark(marking) => {
            domain = marking.domain.as_deref();
            "mark"
        }
        Kind::Kernel(_, dispatch) => {
            sizes = std::array::from_fn(|index| [dispatch.grid, dispatch.workgroup][index / 3][index % 3]);
            "kernel"
        }
        Kind::Transfer(_, movement) => {
            bytes = Some(movement.bytes);
            "copy"
        }
        Kind::DeviceSpan(_) => "device_span",
        Kind::Memory(memory) => {
            (device, bytes) = (memory.device, Some(memory.bytes));
            "allocation"
        }
        Kind::Reading(reading) => {
            (device, value) = (reading.device, Some(reading.value));
            "counter"
        }
    };
    let (text, number) =
        (|text: &str| Cell::Text(text.into()), |number: Option<i64>| number.map_or(Cell::Null, Cell::Integer));
    let known = |count: u64| Some(count.cast_signed()).filter(|count| *count != 0);
    let mut cells = Vec::from([kind, counter.map_or(&record.name, |(name, _)| name), &record.category].map(text));
    let times = [record.span.start, record.span.end, record.span.duration().cast_signed()].map(Some);
    let place =
        [known(record.link), device, lane.map(|lane| lane.queue), lane.map(|lane| lane.stream), bytes.and_then(known)];
    cells.extend([record.pid, record.tid].into_iter().chain(times).chain(place).map(number));
    cells.push(value.map_or(Cell::Null, Cell::Real));
    cells.extend(sizes.map(known).map(number));
    cells.extend([domain.unwrap_or_default(), &record.arguments].map(text));
    cells
}
