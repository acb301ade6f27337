//! OpenCL's constants, and the probe's own, unrecorded queries.

use super::functions::next;

/// Any OpenCL object.
pub type Handle = usize;

pub const SUCCESS: i32 = 0;
pub const PROFILING_INFO_NOT_AVAILABLE: i32 = -7;
pub const INVALID_VALUE: i32 = -30;
/// An event's status falls to this, or below it on failure.
pub const COMPLETE: i32 = 0;

pub const DEVICE_TYPE_CPU: u64 = 1 << 1;
pub const DEVICE_TYPE_ALL: usize = 0xffff_ffff;
pub const QUEUE_OUT_OF_ORDER: u64 = 1 << 0;
pub const QUEUE_PROFILING: u64 = 1 << 1;
pub const QUEUE_ON_DEVICE: u64 = 1 << 2;

pub const PLATFORM_NAME: u32 = 0x0902;
pub const DEVICE_TYPE: u32 = 0x1000;
pub const DEVICE_NAME: u32 = 0x102b;
pub const DEVICE_VENDOR: u32 = 0x102c;
pub const DEVICE_EXTENSIONS: u32 = 0x1030;
pub const DEVICE_PLATFORM: u32 = 0x1031;
pub const DEVICE_PARENT: u32 = 0x1042;
pub const DEVICE_UUID: u32 = 0x106a;
pub const CONTEXT_DEVICES: u32 = 0x1081;
pub const QUEUE_DEVICE: u32 = 0x1091;
pub const QUEUE_PROPERTIES: u32 = 0x1093;
pub const QUEUE_PROPERTIES_ARRAY: u32 = 0x1098;
pub const MEM_SIZE: u32 = 0x1102;
pub const IMAGE_ELEMENT_SIZE: u32 = 0x1111;
pub const KERNEL_FUNCTION_NAME: u32 = 0x1190;
pub const EVENT_QUEUE: u32 = 0x11d0;
pub const EVENT_REFERENCE_COUNT: u32 = 0x11d2;
pub const EVENT_STATUS: u32 = 0x11d3;
pub const PROFILING_QUEUED: u32 = 0x1280;
pub const PROFILING_START: u32 = 0x1282;
pub const PROFILING_END: u32 = 0x1283;
pub const LAYER_API_VERSION: u32 = 0x4240;
pub const LAYER_NAME: u32 = 0x4241;

pub fn succeeded(status: usize) -> bool {
    status as i32 == SUCCESS
}

/// Asks a `clGet…Info` function for a number or a handle.
///
/// # Safety
/// `object` is live and of the function's type.
pub unsafe fn info<T: Copy + Default>(getter: usize, object: Handle, parameter: u32) -> Option<T> {
    let mut value = T::default();
    // SAFETY: by the contract, and the size is the value's.
    let status = unsafe { next(getter, &[object, parameter as usize, size_of::<T>(), &raw mut value as usize, 0]) };
    succeeded(status).then_some(value)
}

/// Asks for an array, which is empty on failure.
///
/// # Safety
/// As for [`info`].
pub unsafe fn info_array<T: Copy + Default>(getter: usize, object: Handle, parameter: u32) -> Vec<T> {
    let mut bytes = 0usize;
    // SAFETY: by the contract, and the size is the array's.
    unsafe {
        next(getter, &[object, parameter as usize, 0, 0, &raw mut bytes as usize]);
        let mut array = vec![T::default(); bytes / size_of::<T>()];
        let ask = [object, parameter as usize, size_of_val(array.as_slice()), array.as_mut_ptr() as usize, 0];
        if array.is_empty() || succeeded(next(getter, &ask)) { array } else { Vec::new() }
    }
}

/// Asks for a string.
///
/// # Safety
/// As for [`info`].
pub unsafe fn info_text(getter: usize, object: Handle, parameter: u32) -> Vec<u8> {
    // SAFETY: by the contract.
    let mut text: Vec<u8> = unsafe { info_array(getter, object, parameter) };
    text.truncate(text.iter().position(|byte| *byte == 0).unwrap_or(text.len()));
    text
}

/// Answers a query as the `clGet…Info` functions do.
///
/// # Safety
/// `value` is null or has `room` bytes, and `size` is null or writable.
pub unsafe fn answer<T>(answer: &[T], room: usize, value: *mut u8, size: *mut usize) -> i32 {
    let bytes = size_of_val(answer);
    if !value.is_null() && room < bytes {
        return INVALID_VALUE;
    }
    // SAFETY: by the contract.
    unsafe {
        if !value.is_null() {
            value.copy_from_nonoverlapping(answer.as_ptr().cast(), bytes);
        }
        if !size.is_null() {
            size.write(bytes);
        }
    }
    SUCCESS
}
