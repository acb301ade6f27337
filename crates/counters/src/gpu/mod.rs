//! GPUs' hardware counters: one vocabulary, and what each kind of GPU counts for it.
//!
//! They are counted inside the program that uses the GPU. A program does that for itself through the components `cuda`
//! and `rocm`; `tachos record` and `tachos stat` do it through the probe.

#[doc(hidden)]
pub mod amd;
mod catalogue;
#[doc(hidden)]
pub mod dynamic;
mod family;
mod metrics;
#[doc(hidden)]
pub mod nouveau;
#[doc(hidden)]
pub mod nvidia;
#[doc(hidden)]
pub mod selection;

pub use catalogue::{Entry, Fit, Status, catalogue, is_named};
pub(crate) use catalogue::{names, recipe};
pub use family::{Family, Generation, Model, has_driver, has_nouveau};
