//! The timeline, and the energy of regions.

use serde_json::Value;

use crate::gpu_sources::{MOCKED, put, with_amdgpu, with_nvml};
use crate::job::{Job, wait_until};
use crate::stat::{with_pages, with_powercap};

const READINGS: &str = "FROM samples s JOIN rocpd_pmc_event v USING (event_id) JOIN rocpd_info_pmc i ON i.id = v.pmc_id
    JOIN rocpd_info_agent a ON a.id = i.agent_id";

fn energy(report: &Value, region: &str, user: &str, key: &str) -> f64 {
    let mut rows = report["energy"].as_array().unwrap().iter();
    let row = rows.find(|row| row["path"] == region && row["name"] == user);
    row.and_then(|row| row[key].as_f64()).unwrap_or_else(|| panic!("{:#}", report["energy"]))
}

/// Records `command` until its standard input ends, which is once the report has `text`.
fn record_until(job: &Job, command: &str, text: &str) {
    let running = job.start(job.command("sh").args(["-c", &format!("exec env {MOCKED} record -q {command}")]));
    wait_until(text, || job.tachos(&["report", "--top", "0"]).stdout.contains(text));
    running.finish().succeeded();
}

#[test]
fn each_gpu_gives_what_it_has_and_a_failure_is_no_value() {
    let job = with_nvml();
    record_until(&job, "cat", "stops");
    assert_eq!(
        job.sql(&format!(
            "SELECT DISTINCT a.name, i.name, value, units {READINGS} WHERE i.name GLOB 'device*[^ey]' ORDER BY 1, 2"
        )),
        "Card 0|device_busy_gfx|90.0|% Card 0|device_busy_umc|40.0|% \
         Card 0|device_power|250.5|W Card 0|device_temp|60.0|°C Card 2|device_busy_gfx|92.0|% Card 2|device_busy_umc|40.0|% \
         Card 2|device_temp|60.0|°C"
    );
    assert!(job.prose().contains("Sensors: device_temp of GPU 2 stops"));
    let report = job.report(&["--from", "0s"]);
    assert!(report["marks"] == serde_json::json!([]) && report["threads"] == 1);
    let watts = ["GPU 0", "GPU 1"].map(|gpu| energy(&report, "(the whole run)", gpu, "watts"));
    assert!((watts[0] / 250.0 - 1.0).abs() < 0.05 && (watts[1] / 100.0 - 1.0).abs() < 0.05, "{watts:?}");
}

#[test]
fn only_a_driver_that_is_there_and_fails_is_mentioned() {
    let job = with_nvml();
    job.shell(&format!("NVML_STATUS=9 {MOCKED} record -q -- sleep 0.5")).succeeded();
    assert!(!job.prose().contains("Sensors:"));
    put(&job, "root/proc/driver/nvidia/version", "");
    job.shell(&format!("NVML_STATUS=18 {MOCKED} record -q -- sleep 1")).succeeded();
    assert!(job.prose().contains("Sensors: a GPU's are not recorded: NVML and NVIDIA's kernel module"));
}

#[test]
fn amds_gpus_have_the_names_of_its_rule_files() {
    let job = with_amdgpu();
    job.shell(&format!("{MOCKED} record -q --timeline-interval 4ms sleep 2")).succeeded();
    let names = "'device_busy_mm', 'device_temp', 'device_power', 'device_memory_usage', 'device_vcn_activity_1',
        'device_xgmi_read_data_1', 'device_pcie_link_width'";
    assert_eq!(
        job.sql(&format!("SELECT DISTINCT symbol, value {READINGS} WHERE i.name IN ({names}) ORDER BY 1")),
        "Pcie_link_width|16.0 VcnAct_1|70.0 Xgmi_read_data_1|0.0 device_busy_mm|70.0 device_memory_usage|3072.0 \
         device_power|400.0 device_temp|58.0"
    );
    let Ok(shared) = std::env::var("TACHOS_SHARED") else { return };
    for rules in
        ["roctx/amd-smi", "gpu-connect/amd-smi", "video-decode/amd-smi", "transpose/amd-smi", "transpose/cpu-metrics"]
    {
        job.tachos(&["check", "tachos.db", "--rules", &format!("{shared}/data/rules/2026-01/{rules}-rules.json")])
            .succeeded();
    }
}

#[test]
fn each_process_has_its_own_memory_and_traffic() {
    let job = with_pages(
        r#"int main() {
            if (fork()) return wait(NULL), 0;
            static char block[1 << 20];
            int sink = open("/dev/null", O_WRONLY);
            for (int count = 0; count < 300; count++) assert(write(sink, block, sizeof block) > 0);
            touch((100 << 20) / getpagesize()), getchar();
        }"#,
    );
    let running = job.start_recording("./app");
    let peak =
        "SELECT max(value) > 99 FROM rocpd_pmc_event JOIN rocpd_info_pmc i ON i.id = pmc_id WHERE name GLOB '*hwm'";
    wait_until("the peak is seen", || {
        job.tachos(&["query", "tachos.db", peak, "--format", "csv"]).stdout.ends_with("\n1\n")
    });
    running.finish().succeeded();
    let most = |name| {
        job.sql(&format!(
            "SELECT CAST(max(value) / 50 AS INT) * 50 {READINGS} WHERE i.name = '{name}' GROUP BY s.pid ORDER BY 1"
        ))
    };
    assert_eq!(["process_memory_hwm", "process_io_write"].map(most), ["0 100", "0 300"]);
    assert_eq!(job.number("SELECT count(DISTINCT name) FROM rocpd_info_pmc WHERE name GLOB 'process_*'"), 11);

    job.record("--no-timeline sleep 0.3");
    assert_eq!(job.number("SELECT count(*) FROM rocpd_pmc_event"), 0);
}

#[test]
fn a_region_has_the_joules_that_were_used_while_it_was_open() {
    let job = Job::with_app(
        r#"void use(const char *name, const char *microjoules) {
            roctxRangePushA(name), usleep(400000);
            assert(pwrite(open("root/sys/class/powercap/intel-rapl:0/energy_uj", O_WRONLY), microjoules, 7, 0) == 7);
            usleep(400000), roctxRangePop();
        }
        int main() { roctxRangePushA("all"), fork(), use("light", "3000000"), use("heavy", "9000000"), wait(NULL); }"#,
    );
    with_powercap(&job);
    let summary = job.shell(&format!("{MOCKED} record --timeline-interval 20ms ./app")).succeeded().stderr;
    assert!(summary.contains("Energy by region"), "{summary}");
    let joules = |options, region| (energy(&job.report(options), region, "CPUs", "joules") * 2.0).round() / 2.0;
    assert_eq!(["(the whole run)", "all", "light", "heavy"].map(|region| joules(&[], region)), [8.0, 8.0, 2.0, 6.0]);
    assert_eq!(job.report(&["--name", "heavy"])["energy"].as_array().unwrap().len(), 2);
}
