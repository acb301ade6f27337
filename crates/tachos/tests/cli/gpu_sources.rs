//! The `nvml` source over a stand-in for NVIDIA's library, and `rocm_smi` over a tree like amdgpu's.

use std::fs;

use serde_json::Value;

use crate::job::Job;

/// What starts a command that is to see the stand-ins.
pub const MOCKED: &str = "PAPI_NVML_ROOT=nvidia TACHOS_SYSROOT=root $TACHOS";
/// The first by PCI address, though not by name.
pub const CARD: &str = "root/sys/class/drm/card3/device";

pub fn put(job: &Job, path: &str, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(job.path(path).parent().unwrap()).unwrap();
    job.write(path, contents);
}

pub fn with_nvml() -> Job {
    let job = Job::new();
    job.write("nvml.c", include_str!("../programs/nvml.c"));
    job.shell("mkdir -p nvidia/lib && cc -shared -fPIC nvml.c -o nvidia/lib/libnvidia-ml.so.1").succeeded();
    job
}

/// An MI300's `struct gpu_metrics_v1_5`, with two engines of each kind and two links. A step of energy is 2⁻¹⁶ J.
fn metrics(energy: u64) -> Vec<u8> {
    let mut table = vec![0xff; 360];
    let shorts = [(0, 360), (2, 0x0501), (16, 30), (18, 70), (24, 11), (26, 12)];
    for (offset, value) in shorts.into_iter().chain([(112, 16), (114, 320), (116, 16), (118, 32)]) {
        table[offset..][..2].copy_from_slice(&u16::to_le_bytes(value));
    }
    for (offset, value) in [(88, energy), (128, 9000), (136, 18), (176, 1), (184, 2), (240, 3), (248, 4)] {
        table[offset..][..8].copy_from_slice(&value.to_le_bytes());
    }
    table
}

pub fn with_amdgpu() -> Job {
    let job = Job::new();
    for (card, driver, bus) in [(0, "ast", "02"), (1, "amdgpu", "c5"), (3, "amdgpu", "1b")] {
        let uevent = format!("DRIVER={driver}\nPCI_SLOT_NAME=0000:{bus}:00.0\n");
        put(&job, &format!("root/sys/class/drm/card{card}/device/uevent"), uevent);
    }
    put(&job, "root/sys/class/drm/card1/device/gpu_busy_percent", "garbled\n");
    put(&job, &format!("{CARD}/gpu_metrics"), metrics(u64::from(u32::MAX) - 65535));
    for (file, text) in [
        ("product_name", "AMD Instinct MI300X"),
        ("device", "0x74a1"),
        ("gpu_busy_percent", "97"),
        ("mem_busy_percent", "45"),
        ("mem_info_vram_used", "3221225472"),
        ("pp_dpm_sclk", "0: 500Mhz \n1: 1800Mhz *\n2: 2100Mhz "),
        ("power_dpm_force_performance_level", "manual"),
        ("ras/umc_err_count", "ue: 1\nce: 8"),
        ("hwmon/hwmon7/power1_input", "400000000"),
        ("hwmon/hwmon7/power1_cap", "750000000"),
        ("hwmon/hwmon7/power1_cap_min", "0"),
        ("hwmon/hwmon7/power1_cap_max", "750000000"),
        ("hwmon/hwmon7/temp2_input", "58000"),
    ] {
        put(&job, &format!("{CARD}/{file}"), format!("{text}\n"));
    }
    job
}

/// Each event's value or error, and the nanoseconds that passed.
fn count(job: &Job, source: &str, events: &[&str], command: &str) -> (Vec<Value>, f64) {
    let events = Vec::from_iter(events.iter().map(|event| format!("{source}:::{event}"))).join(",");
    job.shell(&format!("{MOCKED} stat --format json -o counts -e {events} -- {command}")).succeeded();
    let counts: Value = serde_json::from_slice(&fs::read(job.path("counts")).unwrap()).unwrap();
    let shown = |event: &Value| event[if event["value"].is_null() { "error" } else { "value" }].clone();
    (counts["events"].as_array().unwrap().iter().map(shown).collect(), counts["elapsed"]["value"].as_f64().unwrap())
}

fn doctors_word(job: &Job, variables: &str, source: &str) -> String {
    let table = job.shell(&format!("{variables} {MOCKED} doctor --format csv")).succeeded().stdout;
    table.lines().find(|line| line.starts_with(&format!("Counter sources,{source},"))).unwrap().into()
}

#[test]
fn nvml_gives_what_each_gpu_has() {
    let job = with_nvml();
    let events =
        ["Card_0:device_0:power", "device_2:gpu_utilization", "DEVICE_0:allocated_memory", "device_0:sm_clock"];
    assert_eq!(count(&job, "nvml", &events, "true").0, [250_500_i64, 92, 6 << 30, 1001]);

    let (values, elapsed) = count(&job, "nvml", &["device_2:power", "device_2:total_energy_consumption"], "sleep 0.3");
    assert!(values[0].as_str().unwrap().contains("no such sensor"));
    assert!((30_000.0..elapsed / 1e4 * 3.0).contains(&values[1].as_f64().unwrap()), "{values:?}");

    let listed = job.shell(&format!("{MOCKED} list nvml::: --format csv")).succeeded().stdout;
    assert!(listed.contains("nvml:::Card_0:device_0:power,") && listed.contains("nvml:::Card_2:device_2:sm_clock,"));
    assert!(!listed.contains("device_1") && !listed.contains("device_2:power,") && !listed.contains("fan_speed"));
    job.shell(&format!("{MOCKED} stat -e nvml:::Card_0:device_0:powr true")).failed(2, "nvml:::Card_0:device_0:power");
}

#[test]
fn a_gpu_that_is_lost_gives_no_value() {
    let job = with_nvml();
    let script = format!("{MOCKED} stat -r 5 --format json -o counts -e nvml:::device_2:temperature true; cat counts");
    let counts: Value = serde_json::from_str(&job.shell(&script).stdout).unwrap();
    let runs = &counts["events"][0]["runs"];
    assert!(runs[0] == 60 && runs[4].is_null(), "{counts}");
}

#[test]
fn a_gpus_cap_changes_only_when_asked_and_is_put_back() {
    let set =
        |job: &Job, cap: &str, file: &str| job.shell(&format!("{MOCKED} stat -e cpu_time --set {cap} cat {file}"));
    let job = with_nvml();
    assert_eq!(count(&job, "nvml", &["device_0:power_management_limit"], "true").0, [700_000]);
    assert!(!job.path("cap").exists());
    assert_eq!(set(&job, "nvml:::device_0:power_management_limit=300000", "cap").succeeded().stdout, "300000\n");
    assert_eq!(fs::read_to_string(job.path("cap")).unwrap(), "700000\n");
    set(&job, "nvml:::device_0:power_management_limit=300", "cap").failed(1, "300 is not from 200000 to 700000 mW");
    set(&job, "nvml:::device_2:power_management_limit=300000", "cap").failed(1, "only root");
    set(&job, "nvml:::device_0:power=300000", "cap").failed(2, "only a power cap");

    let (job, file) = (with_amdgpu(), format!("{CARD}/hwmon/hwmon7/power1_cap"));
    assert_eq!(set(&job, "rocm_smi:::power_cap:device=0:sensor=0=5000000", &file).succeeded().stdout, "5000000\n");
    set(&job, "rocm_smi:::power_cap:device=0:sensor=0=750000001", &file).failed(1, "is not from 0 to 750000000");
    assert_eq!(fs::read_to_string(job.path(&file)).unwrap(), "750000000\n");
}

#[test]
fn doctor_says_why_a_gpu_source_is_off() {
    let job = with_nvml();
    for (variables, source, words) in [
        ("", "nvml", ",1,"),
        ("NVML_STATUS=9", "nvml", "modprobe nvidia"),
        ("NVML_STATUS=18", "nvml", "different versions"),
        ("PAPI_NVML_LIBNAME=./absent.so", "nvml", "--gpus all"),
        ("", "rocm_smi", "modprobe amdgpu"),
    ] {
        let line = doctors_word(&job, variables, source);
        assert!(line.contains(words), "{line}");
    }
    assert!(doctors_word(&with_amdgpu(), "", "rocm_smi").contains(",1,"));
}

#[test]
fn rocm_smi_reads_the_drivers_files_and_follows_a_wrap() {
    let job = with_amdgpu();
    job.write("later", metrics(2 << 16));
    let expected: [(_, i64); 11] = [
        ("NUMDevices", 2),
        ("energy_count:device=0", 3_000_000),
        ("busy_percent:device=0", 97),
        ("current_socket_power:device=0", 400_000_000),
        ("temp_current:device=0:sensor=1", 58_000),
        ("gpu_clk_freq_System:device=0:current", 1_800_000_000),
        ("perf_level:device=0", 3),
        ("device_id:device=0", 0x74a1),
        ("ecc_count_correctable:device=0:block=UMC", 8),
        ("mm_busy_percent:device=0", 70),
        ("pci_id:device=1", 0xc500),
    ];
    let values = count(&job, "rocm_smi", &expected.map(|row| row.0), &format!("cp later {CARD}/gpu_metrics")).0;
    assert_eq!(values, expected.map(|row| row.1));

    let events = ["busy_percent:device=1", "power_average:device=0:sensor=0", "energy_count:device=1"];
    let errors = count(&job, "rocm_smi", &events, "true").0;
    for (error, words) in errors.iter().zip(["gpu_busy_percent: it has no value", "no such sensor", "gpu_metrics"]) {
        assert!(error.as_str().unwrap().contains(words), "{error}");
    }
}
