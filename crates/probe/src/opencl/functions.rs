//! The loader's dispatch table: each function's slot, and a wrapper for it.
//!
//! Every argument and result in OpenCL is an integer or a pointer. On x86-64 and aarch64 each takes one register or one
//! 8-byte stack slot, so wrappers pass them on as words and need to know only how many there are. The upper half of a
//! 32-bit argument is undefined: narrow it before use.

#![allow(non_upper_case_globals, reason = "slots are named as their functions are")]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The table's length in OpenCL 3.0. The gaps below are Direct3D's.
pub const SLOTS: usize = 149;

/// The next layer's functions, or the loader's.
pub static NEXT: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

macro_rules! arities {
    (@word $argument:ident) => { usize };
    ($($wrapper:ident($($argument:ident)*))*) => {
        $(unsafe extern "C-unwind" fn $wrapper<const SLOT: usize>($($argument: usize),*) -> usize {
            // SAFETY: these are the program's own arguments to the function in this slot.
            unsafe { super::intercept(SLOT, &mut [$($argument),*]) }
        })*

        /// Calls the next layer's function, unrecorded.
        ///
        /// # Safety
        /// The arguments are right for the function in `slot`.
        #[inline(always)]
        pub unsafe fn next(slot: usize, arguments: &[usize]) -> usize {
            let function = NEXT.get(slot).map_or(0, |function| function.load(Relaxed));
            match *arguments {
                // SAFETY: by the contract.
                $([$($argument),*] if function != 0 => unsafe {
                    type Function = unsafe extern "C-unwind" fn($(arities!(@word $argument)),*) -> usize;
                    std::mem::transmute::<usize, Function>(function)($($argument),*)
                },)*
                _ => super::abi::INVALID_VALUE as usize,
            }
        }
    };
}

arities! {
    with0() with1(a) with2(a b) with3(a b c) with4(a b c d) with5(a b c d e) with6(a b c d e f)
    with7(a b c d e f g) with8(a b c d e f g h) with9(a b c d e f g h i) with10(a b c d e f g h i j)
    with11(a b c d e f g h i j k) with12(a b c d e f g h i j k l) with13(a b c d e f g h i j k l m)
    with14(a b c d e f g h i j k l m n)
}

macro_rules! functions {
    ($($slot:literal $name:ident $wrapper:ident,)*) => {
        $(pub const $name: usize = $slot;)*

        #[inline(always)]
        pub fn name(slot: usize) -> &'static str {
            match slot {
                $($name => stringify!($name),)*
                _ => "",
            }
        }

        /// The address of a slot's wrapper, or 0.
        pub fn wrapper(slot: usize) -> usize {
            match slot {
                $($name => $wrapper::<$slot> as *const () as usize,)*
                _ => 0,
            }
        }
    };
}

functions! {
    0 clGetPlatformIDs with3, 1 clGetPlatformInfo with5, 2 clGetDeviceIDs with5, 3 clGetDeviceInfo with5,
    4 clCreateContext with6, 5 clCreateContextFromType with5, 6 clRetainContext with1, 7 clReleaseContext with1,
    8 clGetContextInfo with5, 9 clCreateCommandQueue with4, 10 clRetainCommandQueue with1,
    11 clReleaseCommandQueue with1, 12 clGetCommandQueueInfo with5, 13 clSetCommandQueueProperty with4,
    14 clCreateBuffer with5, 15 clCreateImage2D with8, 16 clCreateImage3D with10, 17 clRetainMemObject with1,
    18 clReleaseMemObject with1, 19 clGetSupportedImageFormats with6, 20 clGetMemObjectInfo with5,
    21 clGetImageInfo with5, 22 clCreateSampler with5, 23 clRetainSampler with1, 24 clReleaseSampler with1,
    25 clGetSamplerInfo with5, 26 clCreateProgramWithSource with5, 27 clCreateProgramWithBinary with7,
    28 clRetainProgram with1, 29 clReleaseProgram with1, 30 clBuildProgram with6, 31 clUnloadCompiler with0,
    32 clGetProgramInfo with5, 33 clGetProgramBuildInfo with6, 34 clCreateKernel with3,
    35 clCreateKernelsInProgram with4, 36 clRetainKernel with1, 37 clReleaseKernel with1, 38 clSetKernelArg with4,
    39 clGetKernelInfo with5, 40 clGetKernelWorkGroupInfo with6, 41 clWaitForEvents with2, 42 clGetEventInfo with5,
    43 clRetainEvent with1, 44 clReleaseEvent with1, 45 clGetEventProfilingInfo with5, 46 clFlush with1,
    47 clFinish with1, 48 clEnqueueReadBuffer with9, 49 clEnqueueWriteBuffer with9, 50 clEnqueueCopyBuffer with9,
    51 clEnqueueReadImage with11, 52 clEnqueueWriteImage with11, 53 clEnqueueCopyImage with9,
    54 clEnqueueCopyImageToBuffer with9, 55 clEnqueueCopyBufferToImage with9, 56 clEnqueueMapBuffer with10,
    57 clEnqueueMapImage with12, 58 clEnqueueUnmapMemObject with6, 59 clEnqueueNDRangeKernel with9,
    60 clEnqueueTask with5, 61 clEnqueueNativeKernel with10, 62 clEnqueueMarker with2,
    63 clEnqueueWaitForEvents with3, 64 clEnqueueBarrier with1, 65 clGetExtensionFunctionAddress with1,
    66 clCreateFromGLBuffer with4, 67 clCreateFromGLTexture2D with6, 68 clCreateFromGLTexture3D with6,
    69 clCreateFromGLRenderbuffer with4, 70 clGetGLObjectInfo with3, 71 clGetGLTextureInfo with5,
    72 clEnqueueAcquireGLObjects with6, 73 clEnqueueReleaseGLObjects with6, 74 clGetGLContextInfoKHR with5,
    81 clSetEventCallback with4, 82 clCreateSubBuffer with5, 83 clSetMemObjectDestructorCallback with3,
    84 clCreateUserEvent with2, 85 clSetUserEventStatus with2, 86 clEnqueueReadBufferRect with14,
    87 clEnqueueWriteBufferRect with14, 88 clEnqueueCopyBufferRect with13, 89 clCreateSubDevicesEXT with5,
    90 clRetainDeviceEXT with1, 91 clReleaseDeviceEXT with1, 92 clCreateEventFromGLsyncKHR with3,
    93 clCreateSubDevices with5, 94 clRetainDevice with1, 95 clReleaseDevice with1, 96 clCreateImage with6,
    97 clCreateProgramWithBuiltInKernels with5, 98 clCompileProgram with9, 99 clLinkProgram with9,
    100 clUnloadPlatformCompiler with1, 101 clGetKernelArgInfo with6, 102 clEnqueueFillBuffer with9,
    103 clEnqueueFillImage with8, 104 clEnqueueMigrateMemObjects with7, 105 clEnqueueMarkerWithWaitList with4,
    106 clEnqueueBarrierWithWaitList with4, 107 clGetExtensionFunctionAddressForPlatform with2,
    108 clCreateFromGLTexture with6, 119 clCreateFromEGLImageKHR with6, 120 clEnqueueAcquireEGLObjectsKHR with6,
    121 clEnqueueReleaseEGLObjectsKHR with6, 122 clCreateEventFromEGLSyncKHR with4,
    123 clCreateCommandQueueWithProperties with4, 124 clCreatePipe with6, 125 clGetPipeInfo with5,
    126 clSVMAlloc with4, 127 clSVMFree with2, 128 clEnqueueSVMFree with8, 129 clEnqueueSVMMemcpy with8,
    130 clEnqueueSVMMemFill with8, 131 clEnqueueSVMMap with8, 132 clEnqueueSVMUnmap with5,
    133 clCreateSamplerWithProperties with3, 134 clSetKernelArgSVMPointer with3, 135 clSetKernelExecInfo with4,
    136 clGetKernelSubGroupInfoKHR with8, 137 clCloneKernel with2, 138 clCreateProgramWithIL with4,
    139 clEnqueueSVMMigrateMem with8, 140 clGetDeviceAndHostTimer with3, 141 clGetHostTimer with2,
    142 clGetKernelSubGroupInfo with8, 143 clSetDefaultDeviceCommandQueue with3,
    144 clSetProgramReleaseCallback with3, 145 clSetProgramSpecializationConstant with4,
    146 clCreateBufferWithProperties with6, 147 clCreateImageWithProperties with7,
    148 clSetContextDestructorCallback with3,
}
