//! The timeline of GPUs' sensors.

use crate::job::{Job, wait_until};

const READINGS: &str = "FROM samples s JOIN rocpd_pmc_event v USING (event_id) JOIN rocpd_info_pmc i ON i.id = v.pmc_id
    JOIN rocpd_info_agent a ON a.id = i.agent_id";

fn with_nvml() -> Job {
    let job = Job::new();
    job.write("nvml.c", include_str!("../programs/nvml.c"));
    job.shell("cc -shared -fPIC nvml.c -o libnvidia-ml.so.1").succeeded();
    job
}

#[test]
fn each_gpu_gives_what_it_has_and_a_failure_is_no_value() {
    let job = with_nvml();
    let running = job.start(job.command("sh").args(["-c", "LD_LIBRARY_PATH=. exec $TACHOS record -q -- cat"]));
    wait_until("a sensor has failed", || job.tachos(&["report"]).stdout.contains("device_temp"));
    running.finish().succeeded();
    assert_eq!(
        job.sql(&format!(
            "SELECT DISTINCT a.name, i.name, value, units {READINGS} WHERE i.name NOT GLOB '*[ey]' ORDER BY 1, 2"
        )),
        "Card 0|device_busy_gfx|90.0|% Card 0|device_busy_umc|40.0|% \
         Card 0|device_power|250.5|W Card 0|device_temp|60.0|°C Card 2|device_busy_gfx|92.0|% Card 2|device_busy_umc|40.0|% \
         Card 2|device_temp|60.0|°C"
    );
    assert_eq!(
        job.number(&format!("SELECT count(*) {READINGS} WHERE a.name = 'Card 2' AND i.name = 'device_temp'")),
        4
    );
    assert!(job.prose().contains("GPU sensors: device_temp of GPU 1 stops, since NVML failed"));
    let report = job.report(&["--from", "0s"]);
    assert!(report["marks"] == serde_json::json!([]) && report["threads"] == 1);
}

#[test]
fn only_a_driver_that_is_there_and_fails_is_mentioned() {
    let job = with_nvml();
    for (status, is_mentioned) in [(9, false), (18, true)] {
        job.shell(&format!("NVML_STATUS={status} LD_LIBRARY_PATH=. $TACHOS record -q -- sleep 1")).succeeded();
        assert_eq!(job.prose().contains("GPU sensors: not recorded"), is_mentioned);
    }
}
