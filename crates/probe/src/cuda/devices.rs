//! Describes the devices so that every process of a node describes them alike, whichever of them it is shown.

use std::sync::OnceLock;

use tachos_wire::record::{Device, SHORT_NAME_LIMIT};

use super::abi::SUCCESS;
use super::library::Driver;

#[derive(Default)]
pub struct Devices(OnceLock<Vec<(u64, Vec<u8>)>>);

impl Devices {
    /// The driver cannot answer yet when it loads the probe, and may hold its locks when CUPTI hands over records. So
    /// this is for the start of a call.
    #[inline]
    pub fn describe_once(&self, driver: &Driver) {
        let mut count = 0;
        // SAFETY: it only answers.
        if self.0.get().is_none() && unsafe { (driver.device_count)(&mut count) } == SUCCESS {
            let _ = self.0.set(crate::keeping_errno(|| (0..count).map(|ordinal| describe(driver, ordinal)).collect()));
        }
    }

    /// Its key and name.
    pub fn get(&self, ordinal: u32) -> (u64, &[u8]) {
        let described = self.0.get().and_then(|devices| devices.get(ordinal as usize));
        described.map_or((ordinal.into(), b"CUDA device"), |(key, name)| (*key, name))
    }
}

#[cold]
fn describe(driver: &Driver, ordinal: u32) -> (u64, Vec<u8>) {
    let (mut device, mut name, mut uuid) = (0, [0; SHORT_NAME_LIMIT], [0; 16]);
    // SAFETY: they only answer, and the length is the array's.
    let has_uuid = unsafe {
        (driver.device)(&mut device, ordinal);
        (driver.device_name)(name.as_mut_ptr(), name.len() as _, device);
        (driver.device_uuid)(&mut uuid, device) == SUCCESS
    };
    (Device::key_of(has_uuid.then_some(uuid).ok_or(ordinal)), name.into_iter().take_while(|byte| *byte != 0).collect())
}
