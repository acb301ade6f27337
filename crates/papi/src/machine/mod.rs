//! What PAPI tells of the hardware and the process.

pub mod devices;
mod hierarchy;
pub(crate) mod objects;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use bytemuck::Zeroable;

use crate::Result;
use crate::abi::HardwareInfo;
use crate::constants::*;

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

fn text(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}

/// The digits that it starts with, in decimal or after `0x`.
fn number(text: &str) -> Option<i64> {
    let (digits, radix) = text.trim().strip_prefix("0x").map_or((text.trim(), 10), |digits| (digits, 16));
    i64::from_str_radix(digits.split(|c: char| !c.is_digit(radix)).next()?, radix).ok()
}

/// The numbers of the entries such as `cpu12` in a folder.
fn numbered(folder: &str, stem: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers: Vec<_> =
        entries.filter_map(|it| it.file_name().to_str()?.strip_prefix(stem)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// From a file of `KEY: VALUE` or `KEY VALUE` lines.
fn field(lines: &str, key: &str) -> Option<i64> {
    lines.lines().find_map(|line| number(line.split_once(key)?.1.strip_prefix([':', ' '])?))
}

pub fn hardware() -> &'static HardwareInfo {
    static INFO: LazyLock<HardwareInfo> = LazyLock::new(|| {
        let mut info = identity();
        let cpus = numbered(CPUS, "cpu");
        let distinct = |file| {
            cpus.iter().filter_map(|cpu| text(&format!("{CPUS}/cpu{cpu}/topology/{file}"))).collect::<HashSet<_>>()
        };
        let [cores, sockets] =
            ["thread_siblings", "physical_package_id"].map(|file| distinct(file).len().max(1) as i32);
        let siblings = text(&format!("{CPUS}/cpu0/topology/thread_siblings")).unwrap_or_default();
        info.threads_a_core =
            siblings.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum::<u32>().max(1) as i32;
        (info.cpus, info.nodes) = (cpus.len().max(1) as i32, numbered(NODES, "node").len().max(1) as i32);
        (info.sockets, info.cores_a_socket, info.cpus_a_node) =
            (sockets, cores / sockets, (info.cpus / info.nodes).max(1));
        hierarchy::fill(&mut info);
        info
    });
    &INFO
}

/// Of the first CPU alone, since the kernel takes long to describe hundreds.
fn identity() -> HardwareInfo {
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines()).into_iter().flatten();
    let lines: Vec<_> = lines.map_while(std::result::Result::ok).take_while(|line| !line.is_empty()).collect();
    let word = |key| {
        lines.iter().filter_map(|line| line.split_once(':')).find(|pair| pair.0.trim() == key).map(|pair| pair.1.trim())
    };
    let either = |keys: [&'static str; 2]| keys.into_iter().find_map(|key| number(word(key)?)).unwrap_or(0) as i32;
    let (vendor, vendor_name) = match (word("vendor_id"), word("CPU implementer").and_then(number)) {
        (Some(name @ "GenuineIntel"), _) => (VENDOR_INTEL, name),
        (Some(name @ ("AuthenticAMD" | "HygonGenuine")), _) => (VENDOR_AMD, name),
        (_, Some(implementer)) => {
            let mut known =
                ALL.iter().flat_map(|group| group.1).filter(|constant| i64::from(constant.1) == implementer);
            (implementer as i32, known.find_map(|constant| constant.0.strip_prefix("VENDOR_")).unwrap_or("ARM_UNKNOWN"))
        }
        (name, None) => (VENDOR_UNKNOWN, name.unwrap_or_default()),
    };
    let cpuid = [["cpu family", "CPU architecture"], ["model", "CPU part"], ["stepping", "CPU variant"]].map(either);
    let frequency =
        |file| number(&text(&format!("{CPUS}/cpu0/cpufreq/{file}"))?).map(|kilohertz| (kilohertz / 1000) as i32);
    // Cycles of real time are then nanoseconds.
    let present = word("cpu MHz").and_then(number).unwrap_or(1000) as i32;
    let [most_mhz, least_mhz] = ["cpuinfo_max_freq", "cpuinfo_min_freq"].map(|file| frequency(file).unwrap_or(present));
    let hypervisor = hierarchy::hypervisor();
    HardwareInfo {
        vendor,
        vendor_name: vendor_name.into(),
        model: cpuid[1],
        model_name: word("model name").or(tachos_counters::model().map(|model| model.name)).unwrap_or("Unknown").into(),
        revision: either(["stepping", "CPU revision"]) as f32,
        cpuid,
        most_mhz,
        least_mhz,
        is_virtual: hypervisor.is_some().into(),
        hypervisor: hypervisor.as_deref().unwrap_or_default().into(),
        mhz: most_mhz as f32,
        clock_mhz: most_mhz,
        ..Zeroable::zeroed()
    }
}

/// `PAPI_dmem_info_t`: all in KiB, but for the size of a page.
pub(crate) fn memory_use() -> Result<[i64; 12]> {
    let status = std::fs::read("/proc/self/status").map_err(|_| ESYS)?;
    let of = |key| field(&String::from_utf8_lossy(&status), key).unwrap_or(0);
    let keys =
        ["VmPeak", "VmSize", "VmRSS", "VmHWM", "RssFile", "VmExe", "VmLib", "VmData", "VmLck", "VmStk", "", "VmPTE"];
    Ok(keys.map(|key| match key {
        "" => rustix::param::page_size() as i64,
        "RssFile" => of(key) + of("RssShmem"),
        _ => of(key),
    }))
}
