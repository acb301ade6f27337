//! The CSV and JSON output of AMD's `rocprofv3`. Its categories stay as they are.

mod csv;
mod json;
mod table;

pub use csv::{Agents, read as read_csv};
pub use json::read as read_json;
pub use table::is_header;
use tachos_trace::Span;
use tachos_trace::record::{Kind, Level, Marking, Memory, is_marker};

/// A marker without length is a mark.
fn host_kind(category: &str, span: Span, range: bool) -> Kind<'static> {
    let marking = Marking { range, ..Marking::default() };
    if is_marker(category) && span.duration() == 0 && !range { Kind::Mark(marking) } else { Kind::Region(marking) }
}

/// The action and kind, for an operation such as `MEMORY_ALLOCATION_VMEM_FREE` or `SCRATCH_MEMORY_ALLOC`.
fn allocation(category: &str, operation: &str, memory: Memory) -> (&'static str, Kind<'static>) {
    let action =
        ["FREE", "RECLAIM", "REALLOC"].into_iter().find(|action| operation.ends_with(action)).unwrap_or("ALLOC");
    let level = match operation {
        _ if operation.contains("SCRATCH") || category.contains("SCRATCH") => Level::Scratch,
        _ if operation.contains("VMEM") => Level::Virtual,
        _ => Level::Real,
    };
    (action, Kind::Memory(Memory { level, ..memory }))
}
