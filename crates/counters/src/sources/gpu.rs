//! The GPUs of both vendors, for those who want every sensor of each.

use super::{nvml, rocm_smi};
use crate::{Event, Result, root};

/// A GPU whose sensors a source reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    /// Its number in the source's event names.
    pub index: u32,
    /// `NVIDIA` or `AMD`.
    pub vendor: &'static str,
    /// Its model.
    pub name: String,
    /// As CUDA gives it too. A card that is split by MIG has another than its parts.
    pub uuid: Option<[u8; 16]>,
    /// AMD's number for it in the kernel's compute driver, which HSA gives too.
    pub driver_node: Option<u32>,
    /// Each event that it may have, under its name without the part that says which GPU. Adding one that it lacks to
    /// a set gives [`Error::Unavailable`](crate::Error::Unavailable).
    pub events: Vec<(String, Event)>,
}

/// Those that this process may read, and an error for each vendor whose kernel driver is there and whose source is off.
pub fn gpus() -> Vec<Result<&'static Gpu>> {
    let mut found = vec![];
    for (component, driver) in [(&nvml::COMPONENT, "/proc/driver/nvidia"), (&rocm_smi::COMPONENT, "/dev/kfd")] {
        match component.source() {
            Ok(source) => found.extend(source.gpus().iter().map(Ok)),
            Err(error) => found.extend(root::path(driver).exists().then_some(Err(error))),
        }
    }
    found
}
