//! One module a command.

mod check;
mod control;
mod export;
mod import;
mod query;
mod record;
mod recover;
mod report;

pub use check::{CheckFailure, check};
pub use control::control;
pub use export::export;
pub use import::import;
pub use query::query;
pub use record::record;
pub use recover::recover;
pub use report::report;
