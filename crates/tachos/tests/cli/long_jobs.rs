//! `--summary-only` and `--keep-last`.

use rustix::process::Signal;

use crate::job::{Job, wait_until};
use crate::mpi::rows;

/// Each round takes 10 ms or more. A second argument has it wait at the end.
const SOURCE: &str = r#"__attribute__((noinline)) void spin(void) { for (volatile int i = 0; i < 1000000; i++); }
int main(int count, char **words) {
    roctxRangePushA("run");
    for (int round = atoi(words[1]); round > 0; round--) regions("step", 1000), roctxMarkA("round"), spin(), usleep(10000);
    if (count > 2) meet();
    roctxRangePop();
}"#;

#[test]
fn a_summary_has_every_sum_and_does_not_grow() {
    let job = Job::with_app(SOURCE);
    let sizes = [30, 300].map(|rounds| {
        job.record(&format!("--summary-only --heap --sample-rate 1000 ./app {rounds}"));
        job.path("tachos.db").metadata().unwrap().len()
    });
    assert!(sizes[1] < sizes[0] * 5 / 4, "{sizes:?}");
    let report = job.report(&[]);
    assert_eq!(
        (rows(&report, "regions", &["calls"]), rows(&report, "marks", &["calls"])),
        ("run|1 step|300000".into(), "round|300".into())
    );
    assert!(
        rows(&report, "functions_by_region", &["path"]).contains("spin|\"run\"")
            && report["sampling"]["samples"].as_u64() > Some(20)
    );
    assert!(report["sensors"][0].is_object() && report["thread_times"][0]["asleep_ns"].as_u64() > Some(2_900_000_000));
    assert_eq!(job.sql("SELECT count(*) FROM regions UNION ALL SELECT count(*) FROM stack_samples UNION ALL SELECT count(*) FROM thread_states"), "0 0 0");
    assert!(job.prose().contains("--summary-only has kept no timeline") && !job.path("tachos.db.journal").exists());
    assert!(!job.files("").iter().any(|name| name.ends_with("partial")));
}

#[test]
fn the_latest_timeline_is_kept_beside_the_whole_runs_sums() {
    let job = Job::with_app(SOURCE);
    job.record("--keep-last 500ms -e page-faults ./app 150");
    let report = job.report(&[]);
    assert_eq!(
        (rows(&report, "regions", &["calls"]), report["region_counts"][1]["calls"].as_u64()),
        ("run|1 step|150000".into(), Some(150_000))
    );
    let age = job.number("SELECT (SELECT end FROM tachos_recording) - min(end) FROM regions");
    assert!((300_000_000..=500_000_000).contains(&age), "{age}");
    assert_eq!(
        job.sql("SELECT count(*) = (SELECT count(*) FROM region_counts), sum(name = 'run') FROM regions"),
        "1|1"
    );
}

#[test]
fn a_devices_sums_outlive_its_timeline() {
    let job = crate::findings::with_device();
    job.record("--summary-only ./app copies");
    let report = job.report(&[]);
    assert_eq!(
        (&report["kernels"][0]["calls"], &report["copies"][0]["calls"], &report["devices"][0]["operations"]),
        (&101.into(), &100.into(), &201.into())
    );
    assert_eq!(job.sql("SELECT count(*) FROM kernels"), "0");
}

#[test]
fn a_killed_recorder_leaves_its_checkpoint() {
    let job = Job::with_app(SOURCE);
    let mut running = job.start_recording("--summary-only ./app 50 wait");
    running.meet();
    wait_until("a checkpoint has it all", || job.tachos(&["report"]).stdout.contains("50,000"));
    assert!(job.prose().contains("still running") && job.path("tachos.db.journal").metadata().unwrap().len() < 1000);
    running.signal_group(Signal::KILL);
    running.status();
    job.tachos(&["recover"]).succeeded();
    assert_eq!(rows(&job.report(&[]), "regions", &["calls", "open"]), "run|1|1 step|50000|0");
    assert!(job.prose().contains("The recorder died") && !job.path("tachos.db.journal.partial").exists());
}

#[test]
fn a_devices_findings_are_of_the_timeline_that_was_kept() {
    let job = crate::findings::with_device();
    job.record("--keep-last 1h ./app idle");
    assert!(job.prose().contains("of the timeline that was kept"), "{}", job.prose());
    // The probe keeps one thread of its own, however often the device runs dry.
    assert!(job.number("SELECT count(*) FROM threads WHERE name = 'tachos'") <= 1);
    assert!(
        job.shell("$TACHOS diff tachos.db tachos.db --format csv")
            .succeeded()
            .stdout
            .lines()
            .all(|line| !line.starts_with("idle"))
    );
}
