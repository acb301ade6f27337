//! Programs with one planted problem each, which print what it cost.

use serde_json::Value;

use crate::job::{Job, python};
use crate::public_data::data;
use crate::stacks::spinning;

/// Other tests share the CPUs, as do other machines on a host, and can plant problems of their own.
const TRIES: usize = 12;

pub fn with_device() -> Job {
    let job = Job::new();
    job.compile("app", include_str!("../programs/planted_device.c"), &["-lOpenCL"]);
    job
}

fn with_host() -> Job {
    let job = Job::new();
    job.compile("app", include_str!("../programs/planted_host.c"), &["-fopenmp", "-g"]);
    job
}

/// Gives the report in which `kind` came first with its cost within 10%, or for no kind nothing came.
#[track_caller]
fn finds(job: &Job, command: &str, kind: Option<&str>) -> Value {
    let mut seen = Vec::new();
    for _ in 0..TRIES {
        let recorded =
            job.shell(&format!("POCL_MAX_PTHREAD_COUNT=1 OMP_WAIT_POLICY=passive $TACHOS record -q {command}"));
        let (cost, report) = (recorded.succeeded().stdout.trim().parse::<f64>().unwrap(), job.report(&[]));
        let first = &report["findings"][0];
        if first["kind"].as_str() == kind
            && first["saving_ns"].as_f64().is_none_or(|saving| (saving / cost - 1.0).abs() < 0.1)
        {
            return report;
        }
        seen.push(format!("{cost} ns: {}", report["findings"]));
    }
    panic!("{command} should give {kind:?}:\n{}", seen.join("\n"))
}

fn assert_adds_up(report: &Value) {
    for device in report["device_times"].as_array().unwrap() {
        let causes = report["idle_causes"].as_array().unwrap().iter().filter(|cause| cause["path"] == device["name"]);
        assert_eq!(device["idle_ns"], causes.map(|cause| cause["total_ns"].as_u64().unwrap()).sum::<u64>());
    }
}

#[test]
fn an_idle_device_is_blamed_on_the_region_and_the_parts_add_up() {
    let job = with_device();
    let report = finds(&job, "./app idle", Some("idle_device"));
    assert!(report["findings"][0]["evidence"].as_str().unwrap().contains("the region prepare"));
    assert_adds_up(&report);
    assert_eq!(report["idle_causes"], job.report(&["--from", "0s"])["idle_causes"]);
    let (times, device) = (&report["device_times"][0], &report["devices"][0]);
    let parts = ["compute_ns", "exposed_communication_ns", "exposed_memory_ns", "idle_ns"];
    assert_eq!(device["active_ns"], parts.iter().map(|part| times[part].as_u64().unwrap()).sum::<u64>());
    let text = job.prose();
    assert!(text.find("Findings").unwrap() < text.find("Regions").unwrap() && text.contains("It could save up to"));
    for format in ["csv", "markdown"] {
        assert!(job.tachos(&["report", "--format", format]).stdout.contains("waits for the host"), "{format}");
    }
}

#[test]
fn each_problem_of_a_device_comes_first_with_its_cost() {
    let job = with_device();
    for (scene, kind) in [
        ("tiny", "tiny_kernels"),
        ("synchronising", "needless_synchronisation"),
        ("copies", "exposed_copies"),
        ("communication", "exposed_communication"),
        ("allocating", "allocation_churn"),
        ("shift", "kernel_shift"),
    ] {
        assert_adds_up(&finds(&job, &format!("./app {scene}"), Some(kind)));
    }
    finds(&job, "./app healthy", None);
}

#[test]
fn each_problem_of_the_host_comes_first_with_its_cost() {
    let job = with_host();
    finds(&job, "./app imbalance", Some("thread_imbalance"));
    let cpu = rustix::thread::sched_getcpu();
    finds(&job, &format!("taskset -c {cpu} ./app oversubscribed"), Some("oversubscription"));
    assert_eq!(
        finds(&job, "--sample-rate 2000 ./app churn", Some("allocation_churn"))["findings"][0]["subject"],
        "churn"
    );
    finds(&job, "./app healthy", None);
}

#[test]
fn threads_that_take_turns_are_not_too_many_though_another_program_takes_their_cpu() {
    let job = spinning(
        r#"static void *work(void *unused) { SPIN(200); return NULL; }
        int main(void) { pthread_t other; work(NULL); pthread_create(&other, NULL, work, NULL); pthread_join(other, NULL); }"#,
    );
    let bound = format!("taskset -c {}", rustix::thread::sched_getcpu());
    job.shell(&format!("{bound} sh -c 'while :; do :; done' & {bound} $TACHOS record ./app; kill $!")).succeeded();
    let report = job.report(&[]);
    assert!(report["thread_times"][0]["preempted_ns"].as_u64().unwrap() > 100_000_000, "{}", report["thread_times"]);
    assert_eq!(report["findings"], Value::Array(Vec::new()));
}

#[test]
fn idle_time_in_no_region_goes_to_the_python_function() {
    let job = Job::new();
    job.record_python(
        "import time, pyopencl as cl\ncontext = cl.Context(cl.get_platforms()[0].get_devices()[:1])\nqueue = cl.CommandQueue(context)\n\
         kernel = cl.Program(context, 'kernel void k() {}').build().k\ndef load(): time.sleep(0.2)\n\
         for _ in range(6): kernel(queue, (1,), None).wait(); load()",
    );
    let report = job.report(&[]);
    let cause = &report["idle_causes"][0];
    assert!(
        cause["name"] == "load" && cause["kind"] == "python" && cause["share"].as_f64() > Some(0.7),
        "{}",
        report["idle_causes"]
    );
}

#[test]
fn the_pasted_traces_kernels_are_seen_to_drop() {
    let Some(folder) = data("roctracer/scraped") else { return };
    let findings = Job::new().report(&[folder.to_str().unwrap()])["findings"].clone();
    let shift = findings.as_array().unwrap().iter().find(|finding| finding["kind"] == "kernel_shift");
    assert!(shift.is_some_and(|it| it["text"].as_str().unwrap().contains("drops from 1.")), "{findings}");
}

#[test]
fn device_times_agree_with_holistic_trace_analysis() {
    let Some(folder) = data("traces/kineto") else { return };
    let job = Job::new();
    job.write("holistic.py", include_str!("../programs/holistic.py"));
    for name in [
        "alexnet",
        "event_sync_multi_stream",
        "h100_bert_small",
        "h100_qwen",
        "mi250_minitoy",
        "mi300_bert_small",
        "mi300_qwen",
    ] {
        let file = folder.join(format!("{name}.json.gz")).display().to_string();
        let printed = job.shell(&format!("{} holistic.py {file}", python())).succeeded().stdout;
        let report = job.report(&[&file]);
        assert_adds_up(&report);
        let ours = |key: &str| report["device_times"][0][key].as_f64().unwrap() / 1e3;
        let ours = [ours("idle_ns"), ours("compute_ns"), ours("exposed_communication_ns") + ours("exposed_memory_ns")];
        for (theirs, ours) in printed.split(' ').map(|figure| figure.trim().parse::<f64>().unwrap()).zip(ours) {
            assert!((theirs - ours).abs() < 0.01, "{name}: {ours} beside {printed}");
        }
    }
}
