//! Tests that use the command as its users do, on programs whose right answers are known.
//!
//! `cargo xtask test` installs what they need. They carry their sources, so that another user can run a copy.

mod choosing;
mod errors;
mod formats;
mod job;
mod markers;
mod opencl;
mod processes;
mod reports;
mod survival;
mod transparency;
