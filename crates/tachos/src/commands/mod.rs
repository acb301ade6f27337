//! One module a command.

mod calibrate;
mod check;
mod control;
mod diff;
mod doctor;
mod export;
mod import;
mod install;
mod list;
mod list_gpu;
mod memprof;
mod query;
mod record;
mod recover;
mod report;
mod stat;
mod view;

pub use calibrate::calibrate;
pub use check::{CheckFailure, check};
pub use control::control;
pub use diff::diff;
pub use doctor::doctor;
pub use export::export;
pub use import::import;
pub use install::install;
pub use list::list;
pub use memprof::memprof;
pub use query::query;
pub use record::record;
pub use recover::recover;
pub use report::report;
pub use stat::stat;
pub use view::view;
