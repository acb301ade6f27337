//! Python's stacks.

use crate::job::{Job, python, share, venv, wait_until};

const SPLIT: &str = r#"
import threading, time

def spin(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        sum(range(200))

def computing():
    spin(0.7)

def waiting():
    time.sleep(0.3)

def in_a_thread():
    time.sleep(1)

def main():
    threading.Thread(target=in_a_thread).start()
    time.sleep(0.5)
    for _ in range(3):
        computing()
        waiting()

main()
"#;

#[test]
fn a_known_split_reads_right_on_every_version() {
    let job = Job::new();
    job.write("split.py", SPLIT);
    let environments = ["3.10", "3.12", "3.13"]
        .map(|version| venv().with_file_name(format!("python{version}/bin/python")).display().to_string());
    for interpreter in environments.into_iter().chain([python()]) {
        job.record(&format!("{interpreter} split.py"));
        let folded = job.folded(&["--stacks", "python"]);
        let (computing, waiting) =
            (share(&folded, "<module>;main;computing;spin"), share(&folded, "<module>;main;waiting"));
        assert!((computing / (computing + waiting) - 0.7).abs() < 0.05, "{interpreter}: {folded}");
        let threads = "SELECT DISTINCT function, pid = tid FROM stack_samples WHERE function IN ('in_a_thread', 'waiting') ORDER BY 1";
        assert_eq!(job.sql(threads), "in_a_thread|0 waiting|1", "{interpreter}");
        let report = job.report(&[]);
        assert!(
            report["python_lines"]
                .as_array()
                .unwrap()
                .iter()
                .any(|line| line["name"] == "split.py:13" && line["function"] == "waiting")
        );
        assert!(report["sampling"]["samples"].as_u64() > Some(100), "the native profile is beside it");
    }
}

#[test]
fn pool_workers_are_read_within_their_regions() {
    let job = Job::new();
    job.write(
        "pool.py",
        r#"
import multiprocessing, sys, time, nvtx

def work(_):
    with nvtx.annotate("task"):
        time.sleep(1.5)

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.map(work, range(2), chunksize=1)
"#,
    );
    for method in ["fork", "spawn"] {
        job.record(&format!("{} pool.py {method}", python()));
        let sql = "SELECT count(DISTINCT pid), min(pid = tid), avg(region IS 'task') > 0.9 FROM stack_samples WHERE kind = 'python' AND function = 'work'";
        assert_eq!(job.sql(sql), "2|1|1", "{method}");
    }
}

#[test]
fn a_running_interpreter_can_be_joined_and_python_can_be_left_out() {
    let job = Job::new();
    let script = "import sys\ndef serve():\n print('here', flush=True); sys.stdin.read()\nserve()";
    let mut running = job.start(job.command(python()).args(["-c", script]));
    running.meet();
    let pid = running.pid().as_raw_pid();
    wait_until("Python's stacks are read", || {
        job.record(&format!("-p {pid} --duration 500ms"));
        job.folded(&["--stacks", "python"]).starts_with("<module>;serve ")
    });
    job.record(&format!("-p {pid} --duration 500ms --python-rate 0"));
    assert_eq!(job.folded(&["--stacks", "python"]), "");
}

#[test]
fn a_stack_too_deep_to_read_is_counted() {
    let job = Job::new();
    job.record_python(
        r#"
import sys, time

def descend(depth):
    descend(depth - 1) if depth else time.sleep(1)

sys.setrecursionlimit(10000)
descend(5000)
time.sleep(2)
"#,
    );
    assert!(job.number("SELECT sum(count) FROM tachos_loss WHERE kind = 'python_samples_lost'") > 0);
}
