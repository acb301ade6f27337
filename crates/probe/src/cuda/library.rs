//! Loads the driver's and CUPTI's functions.

use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};

use tachos_counters::gpu::nvidia::search::{self, VARIABLE};

use super::Off;
use super::abi::{self, BufferRequest, BufferReturn, Callback, Handle, Status};
use crate::c_bytes;
use crate::{Library, functions};

functions!(Driver {
    version = c"cuDriverGetVersion" (&mut u32);
    device_count = c"cuDeviceGetCount" (&mut u32);
    device = c"cuDeviceGet" (&mut c_int, u32);
    device_name = c"cuDeviceGetName" (*mut u8, c_int, c_int);
    device_uuid = c"cuDeviceGetUuid_v2" (&mut [u8; 16], c_int);
});

functions!(Cupti {
    version = c"cuptiGetVersion" (&mut u32);
    status_name = c"cuptiGetResultString" (Status, &mut *const c_char);
    subscribe = c"cuptiSubscribe" (&mut Handle, Callback, *const c_void);
    unsubscribe = c"cuptiUnsubscribe" (Handle);
    callback_name = c"cuptiGetCallbackName" (u32, u32, &mut *const c_char);
    enable_callback = c"cuptiEnableCallback" (u32, Handle, u32, u32);
    stream_number = c"cuptiGetStreamIdEx" (Handle, Handle, u8, &mut u32);
    register_buffers = c"cuptiActivityRegisterCallbacks" (BufferRequest, BufferReturn);
    enable = c"cuptiActivityEnable" (u32);
    disable = c"cuptiActivityDisable" (u32);
    flush = c"cuptiActivityFlushAll" (u32);
    next_record = c"cuptiActivityGetNextRecord" (*mut u8, usize, &mut *const u32);
    dropped_records = c"cuptiActivityGetNumDroppedRecords" (Handle, u32, &mut usize);
});

impl Driver {
    /// It is the driver that has loaded the probe.
    pub fn load() -> Result<Self, Off> {
        let driver = Library::open("libcuda.so.1".as_ref(), libc::RTLD_NOLOAD).and_then(Self::of);
        driver
            .map_err(|error| Off::new(format!("the driver cannot be used: {error}"), "use a driver for CUDA 12 or 13"))
    }
}

impl Cupti {
    pub fn load(driver: &Driver) -> Result<(Self, Library), Off> {
        let mut supported = 0;
        // SAFETY: it only answers.
        unsafe { (driver.version)(&mut supported) };
        let supported = supported / 1000;
        let versions: Vec<_> = search::VERSIONS.into_iter().filter(|version| *version <= supported).collect();
        let Some(newest) = versions.first() else {
            return Err(Off::new(format!("the driver is for CUDA {supported}"), "use a driver for CUDA 12 or 13"));
        };
        let wheel = if *newest == 12 { "nvidia-cuda-cupti-cu12" } else { "nvidia-cuda-cupti" };
        let fix = format!("set {VARIABLE} to a {}, from a toolkit or from pip's {wheel}", search::file_name(*newest));
        let try_file = |path: &Path| {
            let loaded = Library::open(path, 0).and_then(|library| Ok((Self::checked(library, &versions)?, library)));
            loaded.map_err(|error| Off::new(format!("{} cannot be used: {error}", path.display()), &fix))
        };
        match (std::env::var_os(VARIABLE), search::loaded()) {
            (Some(path), _) if path.is_empty() => Err(Off::new(format!("{VARIABLE} is empty"), "")),
            // A second copy would not notice the program using the first.
            (_, Some(path)) => try_file(&path),
            (Some(path), None) => try_file(&PathBuf::from(path)),
            (None, None) => {
                let mut first_failure = None;
                for path in search::candidates(&versions) {
                    match try_file(&path) {
                        Ok(loaded) => return Ok(loaded),
                        Err(off) if path.components().count() > 1 => _ = first_failure.get_or_insert(off),
                        Err(_) => {}
                    }
                }
                Err(first_failure.unwrap_or_else(|| Off::new("no CUPTI was found that suits the driver".into(), &fix)))
            }
        }
    }

    fn checked(library: Library, versions: &[u32]) -> Result<Self, String> {
        let (cupti, mut number) = (Self::of(library)?, 0);
        // SAFETY: it only answers.
        cupti.check(unsafe { (cupti.version)(&mut number) })?;
        // 12.0 has the same number and layouts as 11.8.
        let version = if (18..100).contains(&number) { 12 } else { number / 10_000 };
        match (versions.contains(&version), search::VERSIONS.contains(&version)) {
            (true, _) => Ok(cupti),
            (false, true) => Err(format!("it is for CUDA {version}, and the driver is older")),
            (false, false) => Err(format!("its version, {number}, is not that of CUDA 12 or 13")),
        }
    }

    pub fn check(&self, status: Status) -> Result<(), String> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: it gives a static C string, or leaves the null.
        let name = unsafe {
            (self.status_name)(status, &mut name);
            String::from_utf8_lossy(c_bytes(name))
        };
        Err(format!("CUPTI gave error {status} {name}").trim_end().into())
    }
}
