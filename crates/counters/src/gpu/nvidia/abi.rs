//! The calls that are used, from CUDA 12.6 to 13.5. Each takes one structure, which begins with its own size.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;

use crate::gpu::dynamic::Library;

pub type Handle = usize;

/// `NVPW_MetricEvalRequest`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Request {
    index: usize,
    kind: u8,
    rollup: u8,
    submetric: u16,
}

/// Without its padding.
pub const REQUEST_BYTES: usize = 12;

/// `NVPA_RawMetricRequest`.
#[repr(C)]
pub struct RawRequest {
    size: usize,
    private: usize,
    name: *const c_char,
    is_isolated: bool,
    keeps_instances: bool,
}

impl RawRequest {
    pub fn new(name: *const c_char) -> Self {
        Self { size: offset_of!(Self, keeps_instances) + 1, private: 0, name, is_isolated: true, keeps_instances: true }
    }
}

pub struct Failure {
    pub function: &'static CStr,
    /// `None` if the library lacks the function.
    pub status: Option<u32>,
}

pub trait Call: Sized {
    const FUNCTION: &'static CStr;

    /// # Safety
    /// The fields are as the function's header asks.
    unsafe fn on(mut self, library: Library) -> Result<Self, Failure> {
        // SAFETY: each function takes its structure and gives a status.
        let status = library.symbol(Self::FUNCTION).map(|function| unsafe {
            std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn(&mut Self) -> u32>(function)(&mut self)
        });
        if status == Some(0) { Ok(self) } else { Err(Failure { function: Self::FUNCTION, status }) }
    }
}

macro_rules! calls {
    ($($name:ident = $function:literal { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        pub struct $name {
            pub size: usize,
            pub private: usize,
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                let size = [16, $(offset_of!(Self, $field) + size_of::<$type>()),*].into_iter().max().unwrap_or(0);
                // SAFETY: all its fields are numbers and pointers.
                Self { size, private: 0, $($field: unsafe { std::mem::zeroed() },)* }
            }
        }

        impl Call for $name {
            const FUNCTION: &'static CStr = $function;
        }
    )*};
}

calls! {
    InitializeHost = c"NVPW_InitializeHost" {}
    ChipNames = c"NVPW_GetSupportedChipNames" { names: *const *const c_char, count: usize }
    ScratchSize = c"NVPW_CUDA_MetricsEvaluator_CalculateScratchBufferSize" {
        chip: *const c_char, availability: *const u8, bytes: usize
    }
    NewEvaluator = c"NVPW_CUDA_MetricsEvaluator_Initialize" {
        scratch: *mut u64, bytes: usize, chip: *const c_char, availability: *const u8, data: *const u8,
        data_bytes: usize, evaluator: Handle
    }
    DestroyEvaluator = c"NVPW_MetricsEvaluator_Destroy" { evaluator: Handle }
    MetricNames = c"NVPW_MetricsEvaluator_GetMetricNames" {
        evaluator: Handle, kind: u8, text: *const c_char, starts: *const usize, count: usize
    }
    FindMetric = c"NVPW_MetricsEvaluator_GetMetricTypeAndIndex" {
        evaluator: Handle, name: *const c_char, kind: u8, index: usize
    }
    MakeRequest = c"NVPW_MetricsEvaluator_ConvertMetricNameToMetricEvalRequest" {
        evaluator: Handle, name: *const c_char, request: *mut Request, request_bytes: usize
    }
    DescribeCounter = c"NVPW_MetricsEvaluator_GetCounterProperties" {
        evaluator: Handle, index: usize, description: *const c_char, unit: u32
    }
    DescribeRatio = c"NVPW_MetricsEvaluator_GetRatioMetricProperties" {
        evaluator: Handle, index: usize, description: *const c_char, unit: u64
    }
    DescribeThroughput = c"NVPW_MetricsEvaluator_GetThroughputMetricProperties" {
        evaluator: Handle, index: usize, description: *const c_char, unit: u32, parts: [usize; 4]
    }
    Dependencies = c"NVPW_MetricsEvaluator_GetMetricRawDependencies" {
        evaluator: Handle, requests: *const Request, count: usize, request_bytes: usize, stride: usize,
        needed: *mut *const c_char, needed_count: usize, optional: *mut *const c_char, optional_count: usize
    }
    SetDevice = c"NVPW_MetricsEvaluator_SetDeviceAttributes" { evaluator: Handle, data: *const u8, data_bytes: usize }
    Evaluate = c"NVPW_MetricsEvaluator_EvaluateToGpuValues" {
        evaluator: Handle, requests: *const Request, count: usize, request_bytes: usize, stride: usize,
        data: *const u8, data_bytes: usize, range: usize, is_isolated: bool, values: *mut f64
    }
    NewConfig = c"NVPW_CUDA_RawMetricsConfig_Create_V2" {
        activity: u32, chip: *const c_char, availability: *const u8, config: Handle
    }
    DestroyConfig = c"NVPW_RawMetricsConfig_Destroy" { config: Handle }
    BeginGroup = c"NVPW_RawMetricsConfig_BeginPassGroup" { config: Handle, most_passes: usize }
    AddCounters = c"NVPW_RawMetricsConfig_AddMetrics" { config: Handle, requests: *const RawRequest, count: usize }
    EndGroup = c"NVPW_RawMetricsConfig_EndPassGroup" { config: Handle }
    MakeImage = c"NVPW_RawMetricsConfig_GenerateConfigImage" { config: Handle, merges_groups: bool }
    CopyImage = c"NVPW_RawMetricsConfig_GetConfigImage" { config: Handle, room: usize, image: *mut u8, bytes: usize }
    Passes = c"NVPW_RawMetricsConfig_GetNumPasses_V2" { config: Handle, passes: usize }

    InitializeProfiler = c"cuptiProfilerInitialize" {}
    ChipName = c"cuptiDeviceGetChipName" { device: usize, chip: *const c_char }
    Availability = c"cuptiProfilerGetCounterAvailability" { context: Handle, bytes: usize, image: *mut u8 }
    Enable = c"cuptiRangeProfilerEnable" { context: Handle, profiler: Handle }
    Disable = c"cuptiRangeProfilerDisable" { profiler: Handle }
    DataSize = c"cuptiRangeProfilerGetCounterDataSize" {
        profiler: Handle, names: *const *const c_char, count: usize, ranges: usize, nodes: u32, bytes: usize
    }
    ClearData = c"cuptiRangeProfilerCounterDataImageInitialize" { profiler: Handle, data_bytes: usize, data: *mut u8 }
    Configure = c"cuptiRangeProfilerSetConfig" {
        profiler: Handle, image_bytes: usize, image: *const u8, data_bytes: usize, data: *mut u8, range: u32,
        replay: u32, ranges: usize, levels: u16, first_level: u16, pass: usize, level: u16
    }
    Start = c"cuptiRangeProfilerStart" { profiler: Handle }
    Push = c"cuptiRangeProfilerPushRange" { profiler: Handle, name: *const c_char }
    Pop = c"cuptiRangeProfilerPopRange" { profiler: Handle }
    Stop = c"cuptiRangeProfilerStop" { profiler: Handle, pass: usize, level: usize, is_complete: u8 }
    Decode = c"cuptiRangeProfilerDecodeData" { profiler: Handle, dropped: usize }
    CountRanges = c"cuptiRangeProfilerGetCounterDataInfo" { data: *const u8, data_bytes: usize, ranges: usize }
}

/// Makes a call, with zeros for the fields that are not named.
macro_rules! call {
    ($library:expr, $name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $crate::gpu::nvidia::abi::Call::on($crate::gpu::nvidia::abi::$name { $($field $(: $value)?,)* ..Default::default() }, $library)
    };
}

pub(super) use call;
