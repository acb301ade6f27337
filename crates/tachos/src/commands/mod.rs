//! One module a command.

mod control;
mod export;
mod query;
mod record;
mod recover;
mod report;

pub use control::control;
pub use export::export;
pub use query::query;
pub use record::record;
pub use recover::recover;
pub use report::report;
