//! ROCTracer's text, from March 2020 to October 2024. It has no version marker, so each line is known by its shape.

mod arguments;
mod events;
mod line;
mod live;
mod read;
mod write;

pub use events::{Scheme, events, events_of};
pub(crate) use line::is_own_line;
pub use live::Live;
pub(crate) use read::read;
pub use write::write;

/// Starts a line with a whole record as JSON, for what the format has no shape for. Other readers pass over it.
const WHOLE: &str = "# tachos ";
/// The category of the old `MARK(name(…))` lines.
const HIP_MARKER: &str = "rocm_hip_marker_api";
