//! Tests that use the command as its users do, on programs whose right answers are known.
//!
//! `cargo xtask test` installs what they need. They carry their sources, so that another user can run a copy.

mod calibrate;
mod checks;
mod choosing;
mod cuda;
mod cuda_scenes;
mod damaged_imports;
mod errors;
mod exports;
mod fallback;
mod formats;
mod gpu_catalogue;
mod gpu_counts;
mod gpu_sources;
mod heap;
mod hip;
mod hip_sdk;
mod imports;
mod installing;
mod job;
mod live;
mod markers;
mod memprof;
mod nouveau;
mod opencl;
mod openmp;
mod papi;
mod papi_regions;
mod peers;
mod processes;
mod public_data;
mod python;
mod region_counts;
mod reports;
mod sensors;
mod stacks;
mod stat;
mod survival;
mod symbols;
mod transparency;
