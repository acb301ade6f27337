//! OpenGL programs on Debian's Mesa, over a stand-in for Nouveau's kernel driver.

use serde_json::Value;

use crate::job::{Ended, Job};

const CHIPS: [(&str, &str); 5] = [("84", "sm11"), ("c0", "sm20"), ("c1", "sm21"), ("e4", "sm30"), ("f0", "sm35")];

fn with_mesa() -> Job {
    let job = Job::new();
    job.compile("app", include_str!("../programs/opengl_known.c"), &["-lEGL"]);
    job.write("mock_nouveau.c", include_str!("../programs/mock_nouveau.c"));
    job.shell("cc -shared -fPIC -I/usr/include/libdrm mock_nouveau.c -o mock.so").succeeded();
    job
}

fn on(job: &Job, chip: &str, words: &str) -> Ended {
    job.shell(&format!("MESA_LOADER_DRIVER_OVERRIDE=nouveau MOCK_CHIP={chip} LD_PRELOAD=$PWD/mock.so $TACHOS {words}"))
}

fn stat(job: &Job, chip: &str, events: &str, scene: &str) -> (Ended, Value) {
    let ended = on(job, chip, &format!("stat --format json -o counts -e {events} ./app {scene}"));
    (ended, serde_json::from_slice(&std::fs::read(job.path("counts")).unwrap()).unwrap())
}

fn values(counts: &Value) -> Vec<Option<f64>> {
    counts["events"].as_array().unwrap().iter().map(|event| event["value"].as_f64()).collect()
}

#[test]
fn every_generation_counts_all_that_mesa_offers_over_repeated_runs() {
    let job = with_mesa();
    for (chip, generation) in CHIPS {
        let listed =
            job.shell(&format!("$TACHOS list --gpu {generation} --available --format csv | cut -d, -f1 | tail -n +2"));
        let names: Vec<_> = listed.stdout.lines().map(|name| format!("gpu:::{name}")).collect();
        let (ended, counts) = stat(&job, chip, &names.join(","), "");
        let lacking: Vec<_> =
            names.iter().zip(values(&counts)).filter(|(_, value)| value.is_none()).map(|it| it.0).collect();
        assert_eq!(lacking.len(), if generation == "sm35" { 4 } else { 0 }, "{generation}: {counts}");
        assert!(lacking.iter().all(|name| name.contains("thread_inst_executed_")));
        // Mesa would say so if it were given more than fits.
        assert!(ended.stderr.lines().all(|line| line.starts_with("tachos: ")), "{ended:?}");
        let runs = ended.stdout.lines().count();
        assert!(runs > 2 && ended.stderr.contains(&format!("took {runs} runs")), "{ended:?}");
        assert_eq!(ended.stderr.contains("can corrupt the counts"), generation == "sm20");
        assert_eq!(ended.stderr.contains("is wip on"), ["sm11", "sm30", "sm35"].contains(&generation));
    }
}

#[test]
fn counts_and_metrics_are_what_the_slots_hold() {
    let job = with_mesa();
    // Kepler counts instructions in each of four schedulers. Fermi weighs its slots by powers of two.
    for (chip, events, expected) in [
        ("84", "branch,branch_efficiency", &[200.0, 50.0][..]),
        ("c0", "active_warps,achieved_occupancy", &[12_600.0, 131.25]),
        ("c1", "inst_executed,ipc,inst_issued", &[1400.0, 7.0, 1200.0]),
        ("e4", "inst_executed,active_cycles,ipc,shared_replay_overhead", &[800.0, 200.0, 4.0, 0.5]),
        ("f0", "warp_execution_efficiency", &[3.125]),
    ] {
        let counts = stat(&job, chip, events, "").1;
        assert_eq!(values(&counts), Vec::from_iter(expected.iter().copied().map(Some)), "{counts}");
    }
}

#[test]
fn the_run_is_counted_however_it_gets_its_context_and_ends() {
    let job = with_mesa();
    for scene in ["dlsym", "exit", "_exit"] {
        let (ended, counts) = stat(&job, "e4", "inst_executed,task-clock", scene);
        assert_eq!((ended.succeeded().stdout.as_str(), values(&counts)[0]), ("drawn\n", Some(800.0)), "{scene}");
    }
    let (ended, counts) = stat(&job, "e4", "inst_executed", "killed");
    assert!(values(&counts) == [None] && ended.stderr.contains("its last part is left out"), "{ended:?}");
}

#[test]
fn regions_and_the_whole_run_are_recorded() {
    let job = with_mesa();
    on(&job, "e4", "record -q -e inst_executed,ipc,page-faults ./app regions").succeeded();
    let report = job.report(&[]);
    let value = |region: &str, name: &str| {
        let mut rows = report["region_counts"].as_array().unwrap().iter();
        rows.find(|row| row["path"] == region && row["name"] == name).map(|row| row["value"].as_f64().unwrap())
    };
    let counts =
        ["draw", "all", "(all OpenGL work)"].map(|region| (value(region, "inst_executed"), value(region, "ipc")));
    assert_eq!(counts, [640.0, 640.0, 800.0].map(|count| (Some(count), Some(4.0))));
    assert!(value("draw", "page-faults").is_some() && value("draw", "active_cycles").is_none());

    on(&job, "c0", "record -q -e active_warps,threads_launched ./app regions").succeeded();
    assert!(job.prose().contains("record again with -e threads_launched"));
}

#[test]
fn mesas_crashes_are_avoided() {
    let job = with_mesa();
    let (ended, counts) = stat(&job, "e4", "warp_execution_efficiency,warps_launched", "");
    assert!(ended.status.success() && values(&counts) == [None, Some(800.0)]);
    assert!(counts["events"][0]["error"].as_str().unwrap().contains("SM30 does not have it"));

    job.shell("mkdir -p root/sys/module/nouveau").succeeded();
    let ended =
        job.shell("TACHOS_SYSROOT=root LIBGL_ALWAYS_SOFTWARE=1 $TACHOS stat -e warps_launched ./app").succeeded();
    assert!(ended.stderr.contains("GL_AMD_performance_monitor"), "{ended:?}");
    assert!(on(&job, "117", "stat -e warps_launched ./app").succeeded().stderr.contains("NV117"));
}
