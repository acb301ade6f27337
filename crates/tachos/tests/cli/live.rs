//! `record` in place of ROCTracer's tracer: its lines as the program runs, and its settings.

use rustix::process::Signal;

use crate::job::{Ended, Job};

const ROWS: &str = "SELECT name, pid, tid, start, end FROM regions_and_samples
    WHERE event_id NOT IN (SELECT event_id FROM rocpd_pmc_event)
    UNION ALL SELECT name, pid, tid, start, end FROM kernels UNION ALL SELECT name, pid, tid, start, end FROM memory_copies
    UNION ALL SELECT type, pid, tid, start, end FROM memory_allocations ORDER BY 4, 1";

const STEPS: &str = r#"int main(void) {
    roctxRangePushA("all");
    for (int step = 0; step < 30; step++) { roctxRangePushA("step"); roctxMarkA("mark"); usleep(10000); roctxRangePop(); }
    roctxRangePop();
}"#;

impl Job {
    /// The text has the records of `tachos.db`.
    #[track_caller]
    pub fn assert_imports_back(&self, text: &str) {
        assert!(!self.import(&format!("{text} -o again.db")).contains("skipped"));
        assert!(self.sql(ROWS) == self.sql_in("again.db", ROWS) && !self.sql(ROWS).is_empty());
    }
}

fn record(job: &Job, settings: &str) -> Ended {
    let (variables, flags): (Vec<_>, Vec<_>) = settings.split(' ').partition(|word| word.starts_with("ROC"));
    job.shell(&format!("{} $TACHOS record -q {} -- ./app", variables.join(" "), flags.join(" ")))
}

#[test]
fn lines_come_while_the_program_runs_and_a_killed_one_gets_its_last() {
    let job = Job::with_app(r#"int main(void) { roctxRangePushA("never popped"); roctxMarkA("first"); pause(); }"#);
    let mut running = job.start_recording("--live -- ./app");
    let (banner, mark) = (running.line(), running.line());
    assert!(banner.starts_with("ROCtracer (") && mark.ends_with(r#" 0:0:"first""#), "{banner} {mark}");
    running.signal(Signal::TERM);
    job.write("lines", format!("{mark}\n{}", running.finish().stdout));
    job.assert_imports_back("lines");
}

#[test]
fn a_folder_gets_a_file_for_each_process_and_kind() {
    let job = Job::with_app(STEPS);
    let ended = job
        .shell("mkdir out; ROCP_OUTPUT_DIR=out ROCP_FLUSH_RATE=5000 $TACHOS record -q -- sh -c './app & ./app; wait'")
        .succeeded();
    let expected = job.sql("SELECT DISTINCT pid || '_roctx_trace.txt' FROM regions ORDER BY 1");
    assert_eq!((job.files("out").join(" "), job.files("out").len(), &*ended.stdout), (expected, 2, ""));
    job.assert_imports_back("out");
}

#[test]
fn a_closed_pipe_ends_only_the_printing() {
    let job = Job::with_app(STEPS);
    assert_eq!(job.shell("$TACHOS record -q --live -- ./app | head -n 1").succeeded().stderr, "");
    assert_eq!(job.regions(), "all|1 step|30");
}

#[test]
fn variables_and_flags_choose_what_is_recorded() {
    let job = Job::with_app(STEPS);
    job.write(
        "markers.xml",
        "\u{feff}pmc : SQ_WAVES\r\n<trace name=\"HIP\"></trace>\r\n<trace name=rocTX><parameters/></trace>",
    );
    job.write("counters.xml", "<metric name=\"SQ_WAVES\"></metric>");
    for (settings, steps) in [
        ("ROCTRACER_DOMAIN=hip:roctx", 30..31),
        ("ROCTRACER_DOMAIN=hip ROCP_INPUT=markers.xml", 30..31),
        ("ROCTRACER_DOMAIN=hip --domain=roctx", 30..31),
        ("--input=counters.xml ROCTRACER_DOMAIN=", 30..31),
        ("ROCP_CTRL_RATE=-1:0:0", 0..1),
        ("ROCP_CTRL_RATE=100000000:1:1 --delay=0s", 30..31),
        ("--ctrl-rate=0:40000:100000", 1..30),
        ("ROCTRACER_DOMAIN=hip", 0..1),
    ] {
        record(&job, settings).succeeded();
        assert!(steps.contains(&job.number("SELECT count(*) FROM regions WHERE name = 'step'")), "{settings}");
    }
    assert!(
        job.losses().is_empty() && job.prose().contains("only those were recorded that ROCTRACER_DOMAIN=hip chose")
    );
}

#[test]
fn a_wrong_setting_is_refused_before_the_program_starts() {
    let job = Job::with_app(STEPS);
    job.write("kfd.xml", "\n<trace name=\"KFD\"/>");
    job.write("cut.xml", "<trace name=\"HIP\"><parameters api=\"hipFr");
    for (settings, message) in [
        ("ROCP_FLUSH_RATE=0", "ROCP_FLUSH_RATE=0: it must be microseconds"),
        ("--ctrl-rate=0:20:10", "--ctrl-rate=0:20:10: its length is over its period"),
        ("ROCP_CTRL_RATE=5", "DELAY:LENGTH:PERIOD"),
        ("ROCTRACER_DOMAIN=cuda", "it names none of hip"),
        ("ROCP_OUTPUT_DIR=missing", "ROCP_OUTPUT_DIR=missing: no file can be written there"),
        ("ROCP_INPUT=missing.xml", "cannot read missing.xml"),
        ("--input=kfd.xml", "line 2: the trace KFD is none of"),
        ("--input=cut.xml", "cut.xml: line 1"),
    ] {
        record(&job, settings).failed(2, message);
    }
    assert!(!job.path("tachos.db").exists());
}
