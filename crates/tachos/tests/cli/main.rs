//! Tests that use the command as its users do, on programs whose right answers are known.
//!
//! `cargo xtask test` installs what they need. They carry their sources, so that another user can run a copy.

mod choosing;
mod cuda;
mod cuda_scenes;
mod errors;
mod fallback;
mod formats;
mod job;
mod markers;
mod opencl;
mod peers;
mod processes;
mod python;
mod reports;
mod stacks;
mod survival;
mod symbols;
mod transparency;
