//! Chrome's trace event format, and what PyTorch's Kineto means by it.

mod converted;
mod kineto;
mod read;
mod write;

use std::borrow::Cow;

pub(crate) use read::{read, read_devices, starts_with_event};
use serde::{Deserialize, Serialize};
use tachos_trace::record::Kind;
pub use write::write;

/// What an exported event cannot say in Chrome's own keys. Viewers ignore it.
#[derive(Serialize, Deserialize)]
struct Exact<'a> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Cow<'a, str>>,
    category: Cow<'a, str>,
    tid: Option<i64>,
    link: u64,
    /// False if its `args` only show what `kind` has.
    has_arguments: bool,
    kind: Kind<'a>,
}
