//! PAPI's queries of CPUs and GPUs.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use super::{CPUS, NODES, field, hardware, numbered, text};
use crate::Result;
use crate::constants::*;

/// `PAPI_DEV_ATTR__…`, in the order of their values. After `=` is CUDA's number for it, or the kernel's name for AMD's.
const ATTRIBUTES: &str = "CPU_CHAR_NAME \
    CPU_UINT_L1I_CACHE_SIZE CPU_UINT_L1D_CACHE_SIZE CPU_UINT_L2U_CACHE_SIZE CPU_UINT_L3U_CACHE_SIZE \
    CPU_UINT_L1I_CACHE_LINE_SIZE CPU_UINT_L1D_CACHE_LINE_SIZE CPU_UINT_L2U_CACHE_LINE_SIZE CPU_UINT_L3U_CACHE_LINE_SIZE \
    CPU_UINT_L1I_CACHE_LINE_COUNT CPU_UINT_L1D_CACHE_LINE_COUNT CPU_UINT_L2U_CACHE_LINE_COUNT CPU_UINT_L3U_CACHE_LINE_COUNT \
    CPU_UINT_L1I_CACHE_ASSOC CPU_UINT_L1D_CACHE_ASSOC CPU_UINT_L2U_CACHE_ASSOC CPU_UINT_L3U_CACHE_ASSOC \
    CPU_UINT_SOCKET_COUNT CPU_UINT_NUMA_COUNT CPU_UINT_CORE_COUNT CPU_UINT_THREAD_COUNT CPU_UINT_FAMILY CPU_UINT_MODEL \
    CPU_UINT_STEPPING CPU_UINT_NUMA_MEM_SIZE CPU_UINT_THR_NUMA_AFFINITY CPU_UINT_THR_PER_NUMA \
    CUDA_ULONG_UID CUDA_CHAR_DEVICE_NAME CUDA_UINT_WARP_SIZE=10 CUDA_UINT_SHM_PER_BLK=8 CUDA_UINT_SHM_PER_SM=81 \
    CUDA_UINT_BLK_DIM_X=2 CUDA_UINT_BLK_DIM_Y=3 CUDA_UINT_BLK_DIM_Z=4 CUDA_UINT_GRD_DIM_X=5 CUDA_UINT_GRD_DIM_Y=6 \
    CUDA_UINT_GRD_DIM_Z=7 CUDA_UINT_THR_PER_BLK=1 CUDA_UINT_SM_COUNT=16 CUDA_UINT_MULTI_KERNEL=31 \
    CUDA_UINT_MAP_HOST_MEM=19 CUDA_UINT_MEMCPY_OVERLAP=15 CUDA_UINT_UNIFIED_ADDR=41 CUDA_UINT_MANAGED_MEM=83 \
    CUDA_UINT_COMP_CAP_MAJOR=75 CUDA_UINT_COMP_CAP_MINOR=76 CUDA_UINT_BLK_PER_SM=106 \
    ROCM_ULONG_UID=unique_id ROCM_CHAR_DEVICE_NAME ROCM_UINT_WAVEFRONT_SIZE=wave_front_size ROCM_UINT_WORKGROUP_SIZE \
    ROCM_UINT_WAVE_PER_CU ROCM_UINT_SHM_PER_WG ROCM_UINT_WG_DIM_X ROCM_UINT_WG_DIM_Y ROCM_UINT_WG_DIM_Z ROCM_UINT_GRD_DIM_X \
    ROCM_UINT_GRD_DIM_Y ROCM_UINT_GRD_DIM_Z ROCM_UINT_CU_COUNT ROCM_UINT_SIMD_PER_CU=simd_per_cu \
    ROCM_UINT_COMP_CAP_MAJOR ROCM_UINT_COMP_CAP_MINOR";

/// Each name, with what follows its `=`.
pub fn attributes() -> impl Iterator<Item = (&'static str, &'static str)> {
    ATTRIBUTES.split(' ').map(|word| word.split_once('=').unwrap_or((word, "")))
}

#[derive(Clone, Copy)]
pub enum Answer {
    Number(i32),
    Long(u64),
    Text(&'static CStr),
}

struct Kind {
    vendor: CString,
    status: CString,
    devices: Vec<Device>,
}

struct Device {
    name: CString,
    numbers: HashMap<&'static str, i64>,
}

fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

fn kind(id: usize) -> Result<&'static Kind> {
    static KINDS: [OnceLock<Kind>; 3] = [const { OnceLock::new() }; 3];
    Ok(KINDS.get(id).ok_or(EINVAL)?.get_or_init(|| {
        let cpu = || vec![Device { name: c_string(hardware().model_name.text()), numbers: HashMap::new() }];
        let (vendor, found) = match id as i32 {
            DEV_TYPE_ID__CPU => (hardware().vendor_name.text(), Ok(cpu())),
            DEV_TYPE_ID__CUDA => ("NVIDIA", nvidias().map_err(|error| error.to_string())),
            _ => ("AMD/ATI", Ok(amds())),
        };
        let status = found.as_ref().map_or_else(Clone::clone, |all| {
            if all.is_empty() { "None was found" } else { "Device Initialized" }.into()
        });
        Kind { vendor: c_string(vendor), status: c_string(status), devices: found.unwrap_or_default() }
    }))
}

fn nvidias() -> std::result::Result<Vec<Device>, libloading::Error> {
    // SAFETY: these are the functions' signatures in `cuda.h`, and the driver is never unloaded.
    unsafe {
        let driver = Box::leak(Box::new(libloading::Library::new("libcuda.so.1")?));
        let name_of = driver.get::<extern "C" fn(*mut u8, i32, i32) -> i32>(b"cuDeviceGetName")?;
        let ask = driver.get::<extern "C" fn(&mut i32, i32, i32) -> i32>(b"cuDeviceGetAttribute")?;
        let mut count = 0;
        driver.get::<extern "C" fn(u32) -> i32>(b"cuInit")?(0);
        driver.get::<extern "C" fn(&mut i32) -> i32>(b"cuDeviceGetCount")?(&mut count);
        let describe = |device| {
            let (mut name, mut value) = ([0; 257], 0);
            name_of(name.as_mut_ptr(), 256, device);
            let own = attributes().filter_map(|(key, number)| {
                (ask(&mut value, number.parse().ok()?, device) == 0).then_some((key, value.into()))
            });
            let numbers = own.chain([("CUDA_ULONG_UID", device.into())]).collect();
            Device { name: CStr::from_bytes_until_nul(&name).unwrap_or_default().into(), numbers }
        };
        Ok((0..count).map(describe).collect())
    }
}

/// The limits of a workgroup and a grid are those that HSA gives for every one of them.
fn amds() -> Vec<Device> {
    const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";
    let describe = |node| {
        let properties = text(&format!("{TOPOLOGY}/{node}/properties"))?;
        let of = |key| field(&properties, key);
        let (simds, simds_a_unit, target) =
            (of("simd_count").filter(|count| *count > 0)?, of("simd_per_cu")?, of("gfx_target_version")?);
        let value = |(key, property): (&'static str, &'static str)| {
            let value = match key.strip_prefix("ROCM_")?.split_once('_')?.1 {
                "WORKGROUP_SIZE" | "WG_DIM_X" | "WG_DIM_Y" | "WG_DIM_Z" => 1024,
                "GRD_DIM_X" | "GRD_DIM_Y" | "GRD_DIM_Z" => u32::MAX.into(),
                "WAVE_PER_CU" => of("max_waves_per_simd")? * simds_a_unit,
                "SHM_PER_WG" => of("lds_size_in_kb")? << 10,
                "CU_COUNT" => simds / simds_a_unit.max(1),
                "COMP_CAP_MAJOR" => target / 10_000,
                "COMP_CAP_MINOR" => target / 100 % 100,
                _ => of(property).unwrap_or(0),
            };
            Some((key, value))
        };
        let name = c_string(format!("gfx{}{:x}{:x}", target / 10_000, target / 100 % 100, target % 100));
        Some(Device { name, numbers: attributes().filter_map(value).collect() })
    };
    numbered(TOPOLOGY, "").into_iter().filter_map(describe).collect()
}

/// Each thread walks the kinds on its own. It starts again after the last.
pub(crate) fn next_kind(modifier: i32) -> Result<usize> {
    thread_local!(static NEXT: Cell<usize> = const { Cell::new(0) });
    if modifier == DEV_TYPE_ENUM__FIRST {
        NEXT.set(0);
        return Ok(0);
    }
    let id = (NEXT.get()..DEV_TYPE_ID__MAX_NUM as usize).find(|id| modifier & 1 << id != 0);
    NEXT.set(id.map_or(0, |id| id + 1));
    id.ok_or(EINVAL)
}

pub(crate) fn of_kind(id: usize, attribute: i32) -> Result<Answer> {
    let kind = kind(id)?;
    Ok(match attribute {
        DEV_TYPE_ATTR__INT_PAPI_ID => Answer::Number(id as i32),
        DEV_TYPE_ATTR__INT_VENDOR_ID => Answer::Number([hardware().vendor, 0, VENDOR_AMD][id]),
        DEV_TYPE_ATTR__CHAR_NAME => Answer::Text(&kind.vendor),
        DEV_TYPE_ATTR__INT_COUNT => Answer::Number(kind.devices.len() as i32),
        DEV_TYPE_ATTR__CHAR_STATUS => Answer::Text(&kind.status),
        _ => return Err(ENOSUPP),
    })
}

/// For some of the CPU's attributes, `index` is that of a NUMA node or a hardware thread.
pub(crate) fn of_device(id: usize, index: i32, attribute: i32) -> Result<Answer> {
    let (kind, (key, _)) = (kind(id)?, attributes().nth(attribute as usize).ok_or(ENOSUPP)?);
    if !key.starts_with(["CPU", "CUDA", "ROCM"][id]) {
        return Err(ENOSUPP);
    }
    if let Some(key) = key.strip_prefix("CPU_UINT_") {
        return of_cpu(key, index).map(Answer::Number).ok_or(EINVAL);
    }
    let device = kind.devices.get(if id == 0 { 0 } else { index as usize }).ok_or(EINVAL)?;
    match device.numbers.get(key) {
        _ if key.contains("_CHAR_") => Ok(Answer::Text(&device.name)),
        Some(number) if key.contains("_ULONG_") => Ok(Answer::Long(number.cast_unsigned())),
        number => number.map(|number| Answer::Number(*number as i32)).ok_or(ENOSUPP),
    }
}

fn of_cpu(key: &str, index: i32) -> Option<i32> {
    let info = hardware();
    if let Some((cache, fact)) = key.split_once("_CACHE_") {
        let (level, kind) =
            (usize::from(cache.as_bytes()[1] - b'1'), if cache == "L1I" { MH_TYPE_INST } else { MH_TYPE_DATA });
        let Some(cache) = info.levels[level].caches.iter().find(|cache| cache.kind & kind != 0) else { return Some(0) };
        let facts = [
            ("SIZE", cache.size),
            ("LINE_SIZE", cache.line_size),
            ("LINE_COUNT", cache.lines),
            ("ASSOC", cache.associativity),
        ];
        return facts.iter().find(|own| own.0 == fact).map(|own| own.1);
    }
    Some(match key {
        "SOCKET_COUNT" => info.sockets,
        "NUMA_COUNT" => info.nodes,
        "CORE_COUNT" => info.cores_a_socket,
        "THREAD_COUNT" => info.cpus,
        "FAMILY" => info.cpuid[0],
        "MODEL" => info.cpuid[1],
        "STEPPING" => info.cpuid[2],
        _ if !(0..info.cpus).contains(&index) => return None,
        // In MiB.
        "NUMA_MEM_SIZE" => {
            (field(&text(&format!("{NODES}/node{index}/meminfo")).or(text("/proc/meminfo"))?, "MemTotal")? >> 10) as i32
        }
        "THR_NUMA_AFFINITY" => numbered(&format!("{CPUS}/cpu{index}"), "node").first().map_or(0, |node| *node as i32),
        _ if info.nodes == 1 => info.cpus,
        _ => numbered(&format!("{NODES}/node{index}"), "cpu").len() as i32,
    })
}
