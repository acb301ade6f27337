//! `diff`, on traces whose differences are known.

use serde_json::{Value, json};

use crate::job::Job;
use crate::public_data::data;

/// A run of 20 calls each of two kernels. The first takes `micros`, and both have the run's own noise.
fn write_run(job: &Job, file: &str, kernel: &str, micros: f64, run: u32) {
    let noise = 1.0 + 0.01 * f64::from(run * 5 % 7) - 0.03;
    let launch = |call: u32| {
        let (name, time) = if call.is_multiple_of(2) { (kernel, micros) } else { ("steady", 300.0) };
        json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": call * 1000, "dur": time * noise, "args": {"device": 0, "stream": 7}})
    };
    job.write(file, json!({"traceEvents": Vec::from_iter((0..40).map(launch))}).to_string());
}

fn with_runs(sides: &[(&str, &str, f64)]) -> Job {
    let job = Job::new();
    for (offset, (folder, kernel, micros)) in (0..).zip(sides) {
        std::fs::create_dir(job.path(folder)).unwrap();
        (0..8).for_each(|run| write_run(&job, &format!("{folder}/{run}.json"), kernel, *micros, run + offset));
    }
    job
}

pub fn diff(job: &Job, words: &str) -> Value {
    serde_json::from_str(&job.shell(&format!("$TACHOS diff --format json {words}")).stdout).unwrap()
}

#[test]
fn the_gate_names_a_slower_kernel_across_builds_and_passes_the_rest() {
    let job = with_runs(&[
        ("main", "triton_poi_add_3", 500.0),
        ("same", "triton_poi_add_4", 500.0),
        ("slow", "triton_poi_add_7", 560.0),
    ]);
    assert!(job.tachos(&["diff", "main", "same", "--fail-above", "5"]).succeeded().stdout.contains("The gate passes"));
    job.tachos(&["diff", "slow", "main", "--fail-above", "5"]).succeeded();
    job.tachos(&["diff", "main", "slow", "--fail-above", "20%"]).succeeded();
    let markdown = job
        .tachos(&["diff", "main", "slow", "--fail-above", "5", "--format", "markdown"])
        .failed(65, "kernel triton_poi_add")
        .stdout;
    assert!(
        markdown.contains("**The gate fails") && markdown.contains("<details>") && markdown.len() < 3000,
        "{markdown}"
    );
    let culprit = &diff(&job, "main slow --fail-above 5")["gate"]["culprit"];
    let [low, high] = ["change_low", "change_high"].map(|key| culprit[key].as_i64().unwrap());
    assert!(0 < low && low < 1_200_000 && 1_200_000 < high, "{culprit}");
    job.shell("$TACHOS diff main slow --fail-above 5 >/dev/full").failed(65, "has grown");
}

#[test]
fn what_cannot_be_known_or_compared_is_said_plainly() {
    let job = with_runs(&[("main", "k", 500.0), ("slow", "k", 900.0)]);
    let said = |words: &str| job.shell(&format!("$TACHOS diff {words} | tr -s ' \\n' ' '")).stdout;
    assert!(said("main/0.json slow/0.json --fail-above 5").contains("it cannot be known how much of this is noise"));
    job.tachos(&["diff", "main/0.json", "slow/0.json", "--fail-above", "5"]).succeeded();
    job.compile("app", "int main(void) { regions(\"alone\", 3); }", &[]);
    job.record("--sample-rate 0 ./app");
    job.record("--sample-rate 0 -o empty.db true");
    assert!(said("main/0.json tachos.db").contains("nothing in common"));
    assert!(said("empty.db empty.db").contains("Neither side has anything else to compare"));
    job.shell("mkdir none && $TACHOS diff none main").failed(1, "none has no trace");
    job.tachos(&["diff", "main", "slow", "--fail-above", "much"]).failed(2, "--fail-above");
}

#[test]
fn regions_functions_counters_and_the_heap_are_compared() {
    let job = Job::with_app(
        r#"__attribute__((noinline)) void fill(long bytes) { volatile char *block = malloc(bytes); for (long at = 0; at < bytes; at++) block[at] = 1; }
        int main(int count, char **) { roctxRangePushA("step"); fill(count * 30000000L); roctxRangePop(); }"#,
    );
    job.record("-o before.db --heap=exact -e page-faults --sample-rate 2000 ./app");
    job.record("-o after.db --heap=exact -e page-faults --sample-rate 2000 ./app twice");
    let changes = diff(&job, "before.db after.db")["changes"].clone();
    let find = |kind: &str, name: &str| {
        changes.as_array().unwrap().iter().find(|it| it["kind"] == kind && it["name"] == name).expect(name)
    };
    assert_eq!(find("heap", "allocated in fill")["change"], 30_000_000);
    for (kind, name) in [("region", "step"), ("function", "fill"), ("counter", "page-faults in step")] {
        assert!(find(kind, name)["before"].as_f64() > Some(0.0) && find(kind, name)["after"].as_f64() > Some(0.0));
    }
}

#[test]
fn the_two_nsight_files_are_explained() {
    let Some(folder) = data("traces/nsys") else { return };
    let compared =
        diff(&Job::new(), &format!("{0}/mfu_2gpu_before.sqlite {0}/mfu_2gpu_after.sqlite", folder.display()));
    assert!(compared["summary"][1].as_str().unwrap().contains("For the same work, the wall time has changed by +1"));
    assert!(
        compared["summary"]
            .as_array()
            .unwrap()
            .iter()
            .any(|sentence| sentence.as_str().unwrap().starts_with("The kernel ")),
        "{}",
        compared["summary"]
    );
}

#[test]
fn the_gate_passes_neither_crashed_runs_nor_a_name_that_matches_nothing() {
    let job = with_runs(&[("main", "k", 500.0), ("slow", "k", 900.0)]);
    job.tachos(&["diff", "main", "slow", "--fail-above", "5", "--name", "kk"]).failed(1, "nothing matches --name kk");
    job.tachos(&["diff", "main", "slow", "--fail-above", "5", "--name", "k"]).failed(65, "kernel k");
    job.shell("mkdir good bad; for run in 1 2; do $TACHOS record -o good/$run.db sleep 0.2; $TACHOS record -o bad/$run.db false; done");
    let ended = job.tachos(&["diff", "good", "bad", "--fail-above", "5"]).failed(1, "runs in bad did not succeed");
    assert!(ended.stdout.contains("The gate cannot judge"));
    job.tachos(&["diff", "good", "bad"]).succeeded();
}
