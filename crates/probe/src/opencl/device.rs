//! Describes a device so that every process of a node describes it alike.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tachos_wire::record::{Device, NameIndex, SHORT_NAME_LIMIT};

use super::abi::{self, Handle, info, info_text};
use super::functions::{clGetDeviceIDs, clGetDeviceInfo, clGetPlatformInfo, next};
use super::state;
use crate::{cut, lock};

pub struct DeviceInfo {
    key: u64,
    is_cpu: bool,
    pub name: Vec<u8>,
    pub vendor: Vec<u8>,
}

impl DeviceInfo {
    /// A sub-device counts as the device that it is part of.
    ///
    /// # Safety
    /// `device` is live.
    pub unsafe fn of(mut device: Handle) -> Arc<Self> {
        // SAFETY: a device keeps its parent alive.
        while let Some(parent @ 1..) = unsafe { info(clGetDeviceInfo, device, abi::DEVICE_PARENT) } {
            device = parent;
        }
        let devices = &state::get().devices;
        if let Some(known) = lock(devices).get(&device) {
            return known.clone();
        }
        // SAFETY: as above.
        let described = Arc::new(unsafe { Self::query(device) });
        lock(devices).insert(device, described.clone());
        described
    }

    unsafe fn query(device: Handle) -> Self {
        // SAFETY: the device is live, and so is its platform.
        unsafe {
            let text = |parameter| info_text(clGetDeviceInfo, device, parameter);
            let platform = info(clGetDeviceInfo, device, abi::DEVICE_PLATFORM).unwrap_or(0);
            let mut key = DefaultHasher::new();
            info_text(clGetPlatformInfo, platform, abi::PLATFORM_NAME).hash(&mut key);
            // Positions differ between processes that are shown different devices, so a UUID is better.
            let has_uuid =
                text(abi::DEVICE_EXTENSIONS).split(|byte| *byte == b' ').any(|name| name == b"cl_khr_device_uuid");
            let uuid = has_uuid.then(|| info::<[u8; 16]>(clGetDeviceInfo, device, abi::DEVICE_UUID)).flatten();
            uuid.filter(|uuid| *uuid != [0; 16]).ok_or_else(|| position(platform, device)).hash(&mut key);
            let short = |parameter| cut(text(parameter).trim_ascii(), SHORT_NAME_LIMIT).to_vec();
            let kind: u64 = info(clGetDeviceInfo, device, abi::DEVICE_TYPE).unwrap_or(0);
            let is_cpu = kind & abi::DEVICE_TYPE_CPU != 0;
            Self { key: key.finish(), is_cpu, name: short(abi::DEVICE_NAME), vendor: short(abi::DEVICE_VENDOR) }
        }
    }

    pub fn record(&self, name: NameIndex, vendor: NameIndex) -> Device {
        Device { key: self.key, name, vendor, is_cpu: self.is_cpu }
    }
}

unsafe fn position(platform: Handle, device: Handle) -> Option<usize> {
    let mut all: [Handle; 256] = [0; 256];
    // SAFETY: the platform is live, and the length is the array's.
    unsafe { next(clGetDeviceIDs, &[platform, abi::DEVICE_TYPE_ALL, all.len(), all.as_mut_ptr() as usize, 0]) };
    all.iter().position(|other| *other == device)
}
