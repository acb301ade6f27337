//! What HIP's functions do, and where their main arguments are. They are known by name, since numbers differ between
//! versions and interfaces.

use tachos_wire::record::{TransferKind, Value};

use self::Kind::*;
use super::WISHES;

/// Frameworks make several of these for each kernel, and they only read or set a thread's own state.
const TRIVIAL: [&str; 4] = ["hipGetDevice", "hipSetDevice", "hipGetLastError", "hipPeekAtLastError"];

/// Both interfaces hand over a structure with a member for each parameter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Sdk,
    /// A pointer to a type is followed by room for a copy of what it points to.
    Hook,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// It may give work to a device.
    Issues,
    /// It gives a kernel, unless a graph is being captured.
    Launches,
    Allocates {
        on_host: bool,
    },
    Frees,
    BeginsCapture,
    EndsCapture,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pointer,
    From,
    To,
    Size,
    Signed,
    Unsigned,
    Short,
    Byte,
    /// A `hipMemcpyKind`.
    Direction,
    Workgroups,
    Grid,
    Workgroup,
    /// A `void**`, shown as what the call has left there.
    NewPointer,
    /// The same for a `size_t*`.
    NewSize,
    /// A factor of the size of an allocation or a copy.
    Bytes,
}

pub struct Parameter {
    pub name: &'static [u8],
    pub kind: Kind,
    offset: usize,
}

pub struct Function {
    pub name: &'static [u8],
    pub role: Role,
    pub parameters: Box<[Parameter]>,
    /// It copies, and the runtime reports that in one piece and not always rightly.
    pub describes_copy: bool,
    /// Where its name says which way it copies.
    pub direction: Option<TransferKind>,
    /// The parameters are the members of a structure that the first argument points to.
    pub is_configured: bool,
}

impl Function {
    /// `None` for one that is left out.
    pub fn named(name: &'static str, layout: Layout) -> Option<Self> {
        let plain = name.trim_end_matches("_spt");
        if !plain.contains("hip") || TRIVIAL.contains(&plain) && !WISHES.every_call {
            return None;
        }
        let mut end = 0_usize;
        let parameters = signature(plain).iter().filter_map(|&(name, kind)| {
            let (size, alignment) = kind.size_and_alignment(layout);
            let offset = end.next_multiple_of(alignment);
            end = offset + size;
            (!name.is_empty()).then_some(Parameter { name: name.as_bytes(), kind, offset })
        });
        let directions = [("HtoD", TransferKind::HostToDevice), ("DtoH", TransferKind::DeviceToHost)];
        Some(Self {
            name: name.as_bytes(),
            role: role(plain),
            parameters: parameters.collect(),
            describes_copy: layout == Layout::Hook && role(plain) == Role::Issues && plain.contains("Memcpy"),
            direction: directions.into_iter().find_map(|(word, direction)| plain.contains(word).then_some(direction)),
            is_configured: ["hipLaunchKernelExC", "hipDrvLaunchKernelEx"].contains(&plain),
        })
    }

    /// One of another library's.
    pub fn bare(name: &'static str) -> Self {
        let (name, role, parameters) = (name.as_bytes(), Role::Plain, [].into());
        Self { name, role, parameters, describes_copy: false, direction: None, is_configured: false }
    }

    /// Then its name and times are all that there is to record.
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        self.role == Role::Plain && self.parameters.is_empty()
    }
}

impl Kind {
    fn size_and_alignment(self, layout: Layout) -> (usize, usize) {
        match self {
            NewPointer | NewSize if layout == Layout::Hook => (16, 8),
            Pointer | From | To | Size | Bytes | NewPointer | NewSize => (8, 8),
            Signed | Unsigned | Direction => (4, 4),
            Workgroups | Grid | Workgroup => (12, 4),
            Short => (2, 2),
            Byte => (1, 1),
        }
    }
}

impl Parameter {
    /// # Safety
    /// `arguments` is the structure of its function.
    #[inline(always)]
    pub unsafe fn read(&self, arguments: *const u8) -> Value {
        // SAFETY: the structure has a member of this kind there, and the runtime uses a pointer that is not null.
        unsafe {
            let member = arguments.add(self.offset);
            let pointee = || member.cast::<*const u64>().read().as_ref().copied().unwrap_or(0);
            match self.kind {
                Pointer => Value::Pointer(*member.cast()),
                From => Value::From(*member.cast()),
                To => Value::To(*member.cast()),
                Size | Bytes => Value::Size(*member.cast()),
                Signed | Direction => Value::Integer(member.cast::<i32>().read().into()),
                Unsigned => Value::Integer(member.cast::<u32>().read().into()),
                Short => Value::Integer(member.cast::<u16>().read().into()),
                Byte => Value::Integer(member.read().into()),
                Workgroups => Value::Workgroups(*member.cast()),
                Grid => Value::Grid(*member.cast()),
                Workgroup => Value::Workgroup(*member.cast()),
                NewPointer => Value::Pointer(pointee()),
                NewSize => Value::Size(pointee()),
            }
        }
    }
}

fn role(name: &str) -> Role {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match name {
        "hipMalloc"
        | "hipExtMallocWithFlags"
        | "hipMallocAsync"
        | "hipMallocFromPoolAsync"
        | "hipMallocPitch"
        | "hipMemAllocPitch" => Role::Allocates { on_host: false },
        "hipHostMalloc" | "hipHostAlloc" | "hipMallocHost" | "hipMemAllocHost" | "hipMallocManaged" => {
            Role::Allocates { on_host: true }
        }
        "hipFree" | "hipFreeAsync" | "hipFreeHost" | "hipHostFree" => Role::Frees,
        "hipStreamEndCapture" => Role::EndsCapture,
        _ if has(&["StreamBeginCapture"]) => Role::BeginsCapture,
        _ if has(&["Node", "HostFunc"]) => Role::Plain,
        _ if has(&["Memcpy", "Memset", "GraphLaunch"]) => Role::Issues,
        _ if has(&["Launch"]) => Role::Launches,
        _ => Role::Plain,
    }
}

/// The parameters up to the last that is recorded, under the names in `hip_prof_str.h`. One without a name is skipped,
/// and three sizes in a row are taken as one.
#[rustfmt::skip]
fn signature(name: &str) -> &'static [(&'static str, Kind)] {
    type Member = (&'static str, Kind);
    const DST: Member = ("dst", To);
    const DEST: Member = ("dest", To);
    const SRC: Member = ("src", From);
    const SIZE: Member = ("sizeBytes", Bytes);
    const COUNT: Member = ("count", Size);
    const KIND: Member = ("kind", Direction);
    const VALUE: Member = ("value", Signed);
    const STREAM: Member = ("stream", Pointer);
    const EVENT: Member = ("event", Pointer);
    const FLAGS: Member = ("flags", Unsigned);
    const PTR: Member = ("ptr", NewPointer);
    const DEV_PTR: Member = ("dev_ptr", NewPointer);
    const BYTES: Member = ("size", Bytes);
    const SYMBOL: Member = ("symbol", Pointer);
    const OFFSET: Member = ("offset", Size);
    const DPITCH: Member = ("dpitch", Size);
    const SPITCH: Member = ("spitch", Size);
    const WIDTH: Member = ("width", Bytes);
    const HEIGHT: Member = ("height", Bytes);
    const DST_DEVICE: Member = ("dstDeviceId", Signed);
    const F: Member = ("f", Pointer);
    const GRID: Member = ("gridDim", Workgroups);
    const BLOCK: Member = ("blockDim", Workgroup);
    const GLOBAL: Member = ("globalWorkSize", Grid);
    const SHARED: Member = ("sharedMemBytes", Size);
    const SHARED_32: Member = ("sharedMemBytes", Unsigned);
    const H_STREAM: Member = ("hStream", Pointer);
    const ARGUMENTS: Member = ("", NewPointer);
    match name {
        "hipLaunchKernel" | "hipExtLaunchKernel" => &[
            ("function_address", Pointer), ("numBlocks", Workgroups), ("dimBlocks", Workgroup), ARGUMENTS, SHARED, STREAM,
        ],
        "hipLaunchCooperativeKernel" => &[F, GRID, BLOCK, ARGUMENTS, SHARED_32, STREAM],
        "hipModuleLaunchKernel" | "hipModuleLaunchCooperativeKernel" => &[F, GRID, BLOCK, SHARED_32, STREAM],
        "hipExtModuleLaunchKernel" => &[F, GLOBAL, ("localWorkSize", Workgroup), SHARED, H_STREAM],
        "hipHccModuleLaunchKernel" => &[F, GLOBAL, BLOCK, SHARED, H_STREAM],
        "hipLaunchKernelExC" => &[GRID, BLOCK, ("dynamicSmemBytes", Size), STREAM],
        "hipDrvLaunchKernelEx" => &[GRID, BLOCK, SHARED_32, H_STREAM],
        "hipGraphLaunch" => &[("graphExec", Pointer), STREAM],

        "hipMemcpy" => &[DST, SRC, SIZE, KIND],
        "hipMemcpyAsync" | "hipMemcpyWithStream" => &[DST, SRC, SIZE, KIND, STREAM],
        "hipMemcpyHtoD" | "hipMemcpyDtoH" | "hipMemcpyDtoD" => &[DST, SRC, SIZE],
        "hipMemcpyHtoDAsync" | "hipMemcpyDtoHAsync" | "hipMemcpyDtoDAsync" => &[DST, SRC, SIZE, STREAM],
        "hipMemcpy2D" => &[DST, DPITCH, SRC, SPITCH, WIDTH, HEIGHT, KIND],
        "hipMemcpy2DAsync" => &[DST, DPITCH, SRC, SPITCH, WIDTH, HEIGHT, KIND, STREAM],
        "hipMemcpyPeer" => &[DST, DST_DEVICE, SRC, ("srcDeviceId", Signed), SIZE],
        "hipMemcpyPeerAsync" => &[DST, DST_DEVICE, SRC, ("srcDevice", Signed), SIZE, STREAM],
        "hipMemcpyToSymbol" => &[SYMBOL, SRC, SIZE, OFFSET, KIND],
        "hipMemcpyToSymbolAsync" => &[SYMBOL, SRC, SIZE, OFFSET, KIND, STREAM],
        "hipMemcpyFromSymbol" => &[DST, SYMBOL, SIZE, OFFSET, KIND],
        "hipMemcpyFromSymbolAsync" => &[DST, SYMBOL, SIZE, OFFSET, KIND, STREAM],
        "hipMemset" => &[DST, VALUE, SIZE],
        "hipMemsetAsync" => &[DST, VALUE, SIZE, STREAM],
        "hipMemsetD8" => &[DEST, ("value", Byte), COUNT],
        "hipMemsetD8Async" => &[DEST, ("value", Byte), COUNT, STREAM],
        "hipMemsetD16" => &[DEST, ("value", Short), COUNT],
        "hipMemsetD16Async" => &[DEST, ("value", Short), COUNT, STREAM],
        "hipMemsetD32" => &[DEST, VALUE, COUNT],
        "hipMemsetD32Async" => &[DST, VALUE, COUNT, STREAM],

        "hipMalloc" | "hipMallocHost" | "hipMemAllocHost" => &[PTR, BYTES],
        "hipHostMalloc" | "hipHostAlloc" => &[PTR, BYTES, FLAGS],
        "hipExtMallocWithFlags" => &[PTR, SIZE, FLAGS],
        "hipMallocManaged" => &[DEV_PTR, BYTES, FLAGS],
        "hipMallocAsync" => &[DEV_PTR, BYTES, STREAM],
        "hipMallocFromPoolAsync" => &[DEV_PTR, BYTES, ("mem_pool", Pointer), STREAM],
        "hipMallocPitch" => &[PTR, ("pitch", NewSize), ("width", Size), HEIGHT],
        "hipMemAllocPitch" => &[("dptr", NewPointer), ("pitch", NewSize), ("widthInBytes", Size), HEIGHT],
        "hipFree" | "hipFreeHost" | "hipHostFree" => &[("ptr", Pointer)],
        "hipFreeAsync" => &[("dev_ptr", Pointer), STREAM],
        "hipHostRegister" => &[("hostPtr", Pointer), SIZE, FLAGS],

        "hipSetDevice" => &[("deviceId", Signed)],
        "hipStreamSynchronize" | "hipStreamBeginCapture" | "hipStreamEndCapture" | "hipStreamDestroy" => &[STREAM],
        "hipStreamWaitEvent" => &[STREAM, EVENT, FLAGS],
        "hipEventRecord" => &[EVENT, STREAM],
        "hipEventRecordWithFlags" => &[EVENT, STREAM, FLAGS],
        "hipEventSynchronize" => &[EVENT],
        _ => &[],
    }
}
