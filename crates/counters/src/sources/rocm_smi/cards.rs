//! AMD's GPUs in sysfs, and what each may have.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::metrics::{self, Field, Metric};
use crate::root;

pub struct Card {
    pub folder: PathBuf,
    /// The PCI domain from bit 32, the bus from bit 8, the slot from bit 3, and the function.
    address: u64,
}

pub struct Sensor {
    pub stem: String,
    /// What follows the device's number in its name.
    pub qualifiers: String,
    pub unit: &'static str,
    pub description: &'static str,
    /// Ready for the system call, so that a read does not allocate.
    pub file: CString,
    pub reader: Reader,
}

#[derive(Clone)]
pub enum Reader {
    Constant(i64),
    Decimal,
    Hexadecimal,
    /// The place of the file's word among these.
    Word(&'static [&'static str]),
    /// The number on the line that starts so.
    Line(&'static str),
    /// Of the clock's levels, the one with a star.
    Frequency,
    /// The highest of these fields.
    Table(Vec<Field>),
    Missing(String),
}

/// In the order of `rsmi_dev_perf_level_t`.
const LEVELS: &[&str] = &[
    "auto",
    "low",
    "high",
    "manual",
    "profile_standard",
    "profile_peak",
    "profile_min_mclk",
    "profile_min_sclk",
    "perf_determinism",
];

/// A name, a unit, a file, how to read it, and a description.
type Row = (&'static str, &'static str, &'static str, Reader, &'static str);

#[rustfmt::skip]
const OF_DEVICE: &[Row] = &[
    ("busy_percent", "%", "gpu_busy_percent", Reader::Decimal, "Recent time in which the GPU was busy"),
    ("memory_busy_percent", "%", "mem_busy_percent", Reader::Decimal, "Recent time in which its memory was busy"),
    ("mem_usage_VRAM", "B", "mem_info_vram_used", Reader::Decimal, "Device memory in use"),
    ("mem_total_VRAM", "B", "mem_info_vram_total", Reader::Decimal, "Device memory in all"),
    ("mem_usage_VIS_VRAM", "B", "mem_info_vis_vram_used", Reader::Decimal, "Device memory in use that the CPU can see"),
    ("mem_total_VIS_VRAM", "B", "mem_info_vis_vram_total", Reader::Decimal, "Device memory that the CPU can see"),
    ("mem_usage_GTT", "B", "mem_info_gtt_used", Reader::Decimal, "Host memory that the GPU has mapped"),
    ("mem_total_GTT", "B", "mem_info_gtt_total", Reader::Decimal, "Host memory that the GPU may map"),
    ("pci_replay_counter", "", "pcie_replay_count", Reader::Decimal, "PCIe NAKs sent and received so far"),
    ("overdrive_level", "%", "pp_sclk_od", Reader::Decimal, "How far the GPU is overclocked"),
    ("perf_level", "", "power_dpm_force_performance_level", Reader::Word(LEVELS), "0 auto, 1 low, 2 high, 3 manual, and so on"),
    ("vendor_id", "", "vendor", Reader::Hexadecimal, "PCI id of the vendor"),
    ("device_id", "", "device", Reader::Hexadecimal, "PCI id of the model"),
    ("subsystem_vendor_id", "", "subsystem_vendor", Reader::Hexadecimal, "PCI id of the board's vendor"),
    ("subsystem_id", "", "subsystem_device", Reader::Hexadecimal, "PCI id of the board"),
    ("unique_id", "", "unique_id", Reader::Hexadecimal, "The chip's serial number"),
];

/// A name, its qualifier, a unit, a file of hwmon, and a description.
#[rustfmt::skip]
const OF_MONITOR: &[[&str; 5]] = &[
    ["power_average", ":sensor=0", "µW", "power1_average", "Mean power that the GPU draws; an APU's includes the CPU"],
    ["current_socket_power", "", "µW", "power1_input", "Power that the GPU draws now; an APU's includes the CPU"],
    ["power_cap", ":sensor=0", "µW", "power1_cap", "The power cap"],
    ["power_cap_range_min", ":sensor=0", "µW", "power1_cap_min", "The lowest power cap that can be set"],
    ["power_cap_range_max", ":sensor=0", "µW", "power1_cap_max", "The highest power cap that can be set"],
    ["fan_rpms", ":sensor=0", "rpm", "fan1_input", "Speed of the fan"],
    ["fan_speed", ":sensor=0", "", "pwm1", "Drive of the fan, up to fan_speed_max"],
    ["fan_speed_max", ":sensor=0", "", "pwm1_max", "Full drive of the fan"],
];

/// A name, the end of a file's name, and a description. The sensors are the edge, the hot spot and the memory.
const TEMPERATURES: [[&str; 3]; 4] = [
    ["temp_current", "input", "Temperature of the edge (0), the hot spot (1) or the memory (2)"],
    ["temp_critical", "crit", "Temperature that is critical"],
    ["temp_critical_hyst", "crit_hyst", "Temperature below which it is critical no more"],
    ["temp_emergency", "emergency", "Temperature at which the GPU shuts down"],
];

const CLOCKS: [[&str; 2]; 5] =
    [["System", "sclk"], ["Memory", "mclk"], ["DataFabric", "fclk"], ["SOC", "socclk"], ["DisplayEngine", "dcefclk"]];

const ERROR_BLOCKS: [&str; 7] = ["UMC", "SDMA", "GFX", "MMHUB", "PCIE_BIF", "HDP", "XGMI_WAFL"];

/// A name, the qualifier that numbers its instances, a unit and a description.
fn describe(metric: Metric) -> [&'static str; 4] {
    match metric {
        Metric::Energy => ["energy_count", "", "µJ", "Energy that the GPU has used"],
        Metric::Multimedia => ["mm_busy_percent", "", "%", "Load of the busiest video engine"],
        Metric::Vcn => ["vcn_activity", "engine", "%", "Load of a video engine"],
        Metric::Jpeg => ["jpeg_activity", "engine", "%", "Load of a JPEG engine"],
        Metric::PcieWidth => ["pcie_link_width", "", "lanes", "Width of the PCIe link"],
        Metric::PcieSpeed => ["pcie_link_speed", "", "0.1 GT/s", "Speed of the PCIe link"],
        Metric::PcieBandwidth => ["pcie_bandwidth_inst", "", "", "PCIe traffic now, in the firmware's unit"],
        Metric::PcieBandwidthSum => ["pcie_bandwidth_acc", "", "", "The firmware's running sum of PCIe traffic"],
        Metric::XgmiWidth => ["xgmi_link_width", "", "lanes", "Width of the XGMI links"],
        Metric::XgmiSpeed => ["xgmi_link_speed", "", "Gb/s", "Speed of an XGMI lane"],
        Metric::XgmiRead => ["xgmi_read_data", "link", "kB", "Data read over an XGMI link"],
        Metric::XgmiWritten => ["xgmi_write_data", "link", "kB", "Data written over an XGMI link"],
    }
}

/// In the order of their PCI addresses, as ROCm's tools number them.
pub fn cards() -> Vec<Card> {
    let class = root::path("/sys/class/drm");
    let card = |name: String| {
        name.strip_prefix("card")?.parse::<u32>().ok()?;
        let folder = class.join(name).join("device");
        let uevent = root::text(&folder.join("uevent")).ok()?;
        uevent.lines().find(|line| *line == "DRIVER=amdgpu")?;
        let slot = uevent.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME="))?;
        let part = |(digits, shift): (&str, u32)| Some(u64::from(u32::from_str_radix(digits, 16).ok()?) << shift);
        let address = slot.split([':', '.']).zip([32, 8, 3, 0]).map(part).try_fold(0, |all, part| Some(all | part?))?;
        Some(Card { folder, address })
    };
    let mut cards: Vec<_> = root::names_in(&class).into_iter().filter_map(card).collect();
    cards.sort_by_key(|card| card.address);
    cards
}

impl Sensor {
    pub fn new(
        stem: &str,
        qualifiers: &str,
        [unit, description]: [&'static str; 2],
        file: &Path,
        reader: Reader,
    ) -> Self {
        let file = CString::new(file.as_os_str().as_bytes()).unwrap_or_default();
        Self { stem: stem.into(), qualifiers: qualifiers.into(), unit, description, file, reader }
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.file.as_bytes()).as_ref()
    }
}

impl Card {
    /// Only server cards know their own.
    pub fn name(&self) -> String {
        let text = |file| root::text(&self.folder.join(file)).ok().filter(|text| !text.is_empty());
        text("product_name").unwrap_or_else(|| format!("AMD GPU {}", text("device").unwrap_or_default()))
    }

    fn render_minor(&self) -> Option<i64> {
        root::names_in(&self.folder.join("drm")).iter().find_map(|name| name.strip_prefix("renderD")?.parse().ok())
    }

    /// Of a card that is split into partitions, the first one's.
    pub fn driver_node(&self) -> Option<u32> {
        let nodes = root::path("/sys/class/kfd/kfd/topology/nodes");
        let own = format!("drm_render_minor {}", self.render_minor()?);
        let is_own = |node: &String| {
            root::text(&nodes.join(node).join("properties")).is_ok_and(|text| text.lines().any(|line| line == own))
        };
        root::names_in(&nodes).into_iter().find(is_own)?.parse().ok()
    }

    /// Whether or not their files exist.
    pub fn sensors(&self) -> Vec<Sensor> {
        let (monitors, file) = (self.folder.join("hwmon"), |name: &str| self.folder.join(name));
        let monitor = monitors.join(root::names_in(&monitors).first().map_or("hwmon0", String::as_str));
        let mut sensors = self.table_sensors();
        for &[stem, qualifier, unit, name, text] in OF_MONITOR {
            sensors.push(Sensor::new(stem, qualifier, [unit, text], &monitor.join(name), Reader::Decimal));
        }
        for (stem, unit, name, reader, text) in OF_DEVICE {
            sensors.push(Sensor::new(stem, "", [unit, text], &file(name), reader.clone()));
        }
        for ([stem, ending, text], index) in TEMPERATURES.into_iter().flat_map(|row| [0, 1, 2].map(|at| (row, at))) {
            let file = monitor.join(format!("temp{}_{ending}", index + 1));
            sensors.push(Sensor::new(stem, &format!(":sensor={index}"), ["m°C", text], &file, Reader::Decimal));
        }
        for [clock, ending] in CLOCKS {
            let (stem, file) = (format!("gpu_clk_freq_{clock}"), file(&format!("pp_dpm_{ending}")));
            sensors.push(Sensor::new(&stem, ":current", ["Hz", "Frequency of this clock"], &file, Reader::Frequency));
        }
        for block in ERROR_BLOCKS {
            let (qualifier, file) =
                (format!(":block={block}"), file(&format!("ras/{}_err_count", block.to_lowercase())));
            let errors = |stem, key, text| Sensor::new(stem, &qualifier, ["", text], &file, Reader::Line(key));
            sensors.push(errors("ecc_count_correctable", "ce:", "Corrected errors in this block so far"));
            sensors.push(errors("ecc_count_uncorrectable", "ue:", "Uncorrected errors in this block so far"));
        }
        let constant = |stem, text, value| Sensor::new(stem, "", ["", text], &self.folder, Reader::Constant(value));
        sensors.push(constant("pci_id", "The PCI address, as one number", self.address as i64));
        sensors
            .extend(self.render_minor().map(|minor| constant("drm_render_minor", "The N of /dev/dri/renderDN", minor)));
        sensors
    }

    fn table_sensors(&self) -> Vec<Sensor> {
        let file = self.folder.join("gpu_metrics");
        let sensor = |metric, instance, reader| {
            let [stem, key, unit, text] = describe(metric);
            let qualifier = if key.is_empty() { String::new() } else { format!(":{key}={instance}") };
            Sensor::new(stem, &qualifier, [unit, text], &file, reader)
        };
        let table = std::fs::read(&file).map_err(|error| format!("{}: {error}", file.display()));
        let (mut fields, table) = match table.and_then(|table| Ok((metrics::fields(&table)?, table))) {
            Ok(found) => found,
            Err(cause) => return vec![sensor(Metric::Energy, 0, Reader::Missing(cause))],
        };
        // The second die of an MI250 gives 0, and the first has the energy of both.
        fields.retain(|field| field.metric != Metric::Energy || field.value(&table) != Some(0));
        let all = |metric| Vec::from_iter(fields.iter().copied().filter(|field| field.metric == metric));
        let mut sensors: Vec<_> =
            fields.iter().map(|field| sensor(field.metric, field.instance, Reader::Table(vec![*field]))).collect();
        if all(Metric::Multimedia).is_empty() && !all(Metric::Vcn).is_empty() {
            sensors.push(sensor(Metric::Multimedia, 0, Reader::Table(all(Metric::Vcn))));
        }
        if all(Metric::Energy).is_empty() {
            sensors.push(sensor(Metric::Energy, 0, Reader::Missing("this GPU has no energy counter".into())));
        }
        sensors
    }
}
