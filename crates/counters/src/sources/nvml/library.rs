//! Calls into NVIDIA's management library. All its functions may be called from any thread.

#![allow(unsafe_code, reason = "a library that is loaded at run time")]

use std::ffi::{CStr, c_char};

use crate::sources::library;
use crate::{Error, Result};

/// An `nvmlReturn_t` other than success.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(i32);

impl Status {
    pub const INVALID_ARGUMENT: Self = Self(2);
    pub const NOT_SUPPORTED: Self = Self(3);
    pub const NO_PERMISSION: Self = Self(4);
    pub const DRIVER_NOT_LOADED: Self = Self(9);
    pub const FUNCTION_NOT_FOUND: Self = Self(13);
    pub const VERSION_MISMATCH: Self = Self(18);
    pub const DEPRECATED: Self = Self(26);
}

pub type Answer<T> = std::result::Result<T, Status>;

fn check(status: i32) -> Answer<()> {
    if status == 0 { Ok(()) } else { Err(Status(status)) }
}

/// What to ask of a GPU. The variant says what the named function takes after the device.
#[derive(Clone, Copy)]
pub enum Query {
    /// `unsigned *`
    Number(&'static CStr),
    /// This constant, and `unsigned *`
    NumberOf(&'static CStr, u32),
    /// Two of `unsigned *`, of which this one is wanted
    OneOfTwo(&'static CStr, usize),
    /// This member of `nvmlUtilization_t`
    Utilization(usize),
    /// This one of total, free and used
    Memory(usize),
    Energy,
    /// Errors of this type, since the driver was loaded
    Errors(u32),
    /// Likewise, in this member of `nvmlEccErrorCounts_t`
    ErrorsIn(u32, usize),
    /// A field's id and scope
    Field(u32, u32),
}

/// An `nvmlDevice_t`. It is good until the library is shut down, which it never is.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

#[derive(Default)]
#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[derive(Default)]
#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    timestamp: i64,
    latency: i64,
    value_type: u32,
    status: i32,
    value: u64,
}

const VOLATILE_ERRORS: u32 = 0;
const VALUE_IS_UNSIGNED_INT: u32 = 1;
/// `NVML_DEVICE_NAME_V2_BUFFER_SIZE`, and the same for a UUID.
const TEXT_SIZE: usize = 96;

pub struct Library(library::Library);

/// Calls a function by name, with arguments of the types given.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $type:ty)*) => {
        $library.function::<unsafe extern "C" fn($($type),*) -> i32>($name).and_then(|call| check(call($($argument),*)))
    };
}

impl Library {
    pub fn open() -> Result<Self> {
        // The name without a version is often the toolkit's stub, which prints and fails.
        let package = "NVIDIA's driver (a container needs `--gpus all` or `--nv`)";
        library::Library::load("nvml", &["libnvidia-ml.so.1"], package).map(Self)
    }

    /// # Safety
    ///
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &CStr) -> Answer<F> {
        // With its NUL, the name is not copied.
        let name = str::from_utf8(name.to_bytes_with_nul()).unwrap_or_default();
        // SAFETY: the caller vouches for the type.
        unsafe { self.0.function(name) }.map_err(|_| Status::FUNCTION_NOT_FOUND)
    }

    pub fn explain(&self, status: Status) -> String {
        // SAFETY: this is the function's type, and it gives a constant string for any number.
        let text = unsafe {
            let explain = self.function::<unsafe extern "C" fn(i32) -> *const c_char>(c"nvmlErrorString");
            explain.map(|explain| CStr::from_ptr(explain(status.0)).to_string_lossy())
        };
        text.map_or_else(|_| format!("NVML error {}", status.0), |text| format!("{text} (NVML error {})", status.0))
    }

    pub fn failure(&self, what: &str, status: Status) -> Error {
        Error::failed(what, self.explain(status))
    }

    /// Gives the number of GPUs. It can take seconds, if it has to wake them.
    pub fn start(&self) -> Answer<u32> {
        let mut count = 0;
        // SAFETY: the types are those of nvml.h.
        unsafe {
            call!(self, c"nvmlInit_v2")?;
            call!(self, c"nvmlDeviceGetCount_v2", &mut count => *mut u32)?;
        }
        Ok(count)
    }

    pub fn handle(&self, index: u32) -> Answer<Handle> {
        let mut handle = Handle(0);
        // SAFETY: the types are those of nvml.h.
        unsafe { call!(self, c"nvmlDeviceGetHandleByIndex_v2", index => u32, &mut handle => *mut Handle)? };
        Ok(handle)
    }

    /// Its name and its UUID.
    pub fn identity(&self, gpu: Handle) -> [Result<String>; 2] {
        [c"nvmlDeviceGetName", c"nvmlDeviceGetUUID"].map(|function| {
            let mut text = [0; TEXT_SIZE];
            // SAFETY: both take a buffer and its size.
            let answer =
                unsafe { call!(self, function, gpu => Handle, text.as_mut_ptr() => *mut u8, TEXT_SIZE as u32 => u32) };
            answer.map_err(|status| self.failure(&function.to_string_lossy(), status))?;
            Ok(String::from_utf8_lossy(text.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned())
        })
    }

    pub fn ask(&self, gpu: Handle, query: Query) -> Answer<u64> {
        let ([mut one, mut other], mut pair, mut wide) = ([0_u32; 2], [0_u32; 2], [0_u64; 4]);
        // SAFETY: the types are those of nvml.h, and each pointer has room for all that its function writes.
        unsafe {
            match query {
                Query::Number(function) => {
                    call!(self, function, gpu => Handle, &mut one => *mut u32).map(|()| one.into())
                }
                Query::NumberOf(function, which) => {
                    call!(self, function, gpu => Handle, which => u32, &mut one => *mut u32).map(|()| one.into())
                }
                Query::OneOfTwo(function, which) => {
                    call!(self, function, gpu => Handle, &mut one => *mut u32, &mut other => *mut u32)?;
                    Ok([one, other][which].into())
                }
                Query::Utilization(member) => {
                    call!(self, c"nvmlDeviceGetUtilizationRates", gpu => Handle, &mut pair => *mut [u32; 2])?;
                    Ok(pair[member].into())
                }
                // Only the second version leaves the driver's reserve out of what is used, as nvidia-smi does.
                Query::Memory(which) => {
                    let mut memory = MemoryV2 { version: size_of::<MemoryV2>() as u32 | 2 << 24, ..Default::default() };
                    call!(self, c"nvmlDeviceGetMemoryInfo_v2", gpu => Handle, &mut memory => *mut MemoryV2)?;
                    Ok([memory.total, memory.free, memory.used][which])
                }
                Query::Energy => {
                    call!(self, c"nvmlDeviceGetTotalEnergyConsumption", gpu => Handle, &mut wide[0] => *mut u64)?;
                    Ok(wide[0])
                }
                Query::Errors(kind) => {
                    let (function, count) = (c"nvmlDeviceGetTotalEccErrors", &mut wide[0]);
                    call!(self, function, gpu => Handle, kind => u32, VOLATILE_ERRORS => u32, count => *mut u64)?;
                    Ok(wide[0])
                }
                Query::ErrorsIn(kind, member) => {
                    let (function, counts) = (c"nvmlDeviceGetDetailedEccErrors", &mut wide);
                    call!(self, function, gpu => Handle, kind => u32, VOLATILE_ERRORS => u32, counts => *mut [u64; 4])?;
                    Ok(wide[member])
                }
                Query::Field(id, scope) => {
                    let mut field = FieldValue { id, scope, ..Default::default() };
                    call!(self, c"nvmlDeviceGetFieldValues", gpu => Handle, 1 => i32, &mut field => *mut FieldValue)?;
                    check(field.status)?;
                    // The fields of power are of this type.
                    let is_known = field.value_type == VALUE_IS_UNSIGNED_INT;
                    is_known.then_some((field.value as u32).into()).ok_or(Status::NOT_SUPPORTED)
                }
            }
        }
    }

    pub fn set_power_limit(&self, gpu: Handle, milliwatts: u32) -> Answer<()> {
        // SAFETY: the types are those of nvml.h.
        unsafe { call!(self, c"nvmlDeviceSetPowerManagementLimit", gpu => Handle, milliwatts => u32) }
    }
}
