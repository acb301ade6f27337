//! The text form. It is read as a stream, so memory goes with the profile and not with the file.

mod events;
mod lines;
mod read;
mod write;

pub(crate) use read::read;
pub use write::write;
