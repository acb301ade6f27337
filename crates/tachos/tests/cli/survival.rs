//! A killed job keeps its data, and nothing is lost in silence.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::job::{Job, Running, wait_until};

const STEPS: &str =
    r#"int main(void) { roctxRangePushA("main"); regions("step", 1000); meet(); regions("late", 1000); meet(); }"#;

fn start_and_flush(job: &Job, words: &str) -> Running {
    let mut running = job.start_recording(words);
    running.meet();
    wait_until("the steps are journalled", || job.report(&[])["regions"][1]["calls"] == 1000);
    running
}

fn kill_everything(mut running: Running) {
    running.signal_group(Signal::KILL);
    running.status();
}

#[test]
fn a_program_that_is_killed_or_crashes_loses_nothing() {
    let job = Job::with_app(
        r#"int main(int count, char **words) { roctxRangePushA("main"); regions("step", 100000); raise(atoi(words[1])); }"#,
    );
    for signal in [Signal::KILL, Signal::SEGV, Signal::ABORT].map(Signal::as_raw) {
        let ended = job.start_recording(&format!("--flush-interval 1s ./app {signal}")).finish();
        assert_eq!((ended.status.signal(), ended.status.core_dumped()), (Some(signal), false));
        assert_eq!((job.regions(), job.open_regions()), ("main|1 step|100000".into(), "main".into()));
        assert!(job.prose().contains(&format!("killed by signal {signal}")));
    }
}

#[test]
fn children_killed_at_any_moment_keep_every_finished_region() {
    let job = Job::with_app(
        r#"#include <sys/mman.h>
        int main(void) {
            volatile long *done = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
            for (int round = 0; round < 30; round++) {
                *done = 0;
                pid_t child = fork();
                while (!child) { regions("step", 1); ++*done; for (volatile int idle = 0; idle < 200; idle++); }
                while (*done <= 300 * round) usleep(50);
                kill(child, SIGKILL);
                wait(NULL);
                printf("%s(%d, %ld)", round ? "," : "", child, *done);
            }
        }"#,
    );
    let done = job.record("./app").stdout;
    let sql = format!(
        "WITH done (pid, steps) AS (VALUES {done}) SELECT count(*) FROM done
        JOIN (SELECT pid, count(*) AS kept FROM regions GROUP BY 1) USING (pid) WHERE kept - steps IN (0, 1)"
    );
    assert_eq!((job.number(&sql), job.losses()), (30, "".into()));
}

#[test]
fn a_killed_recorder_is_recovered_and_the_program_runs_on() {
    let job = Job::with_app(STEPS);
    let mut running = start_and_flush(&job, "./app");
    running.signal(Signal::KILL);
    running.status();
    running.release();
    running.meet();
    assert!(job.prose().contains("The recorder died"));
    job.tachos(&["control", "tachos.db", "pause"]).failed(1, "no recording is running");
    job.write("tachos.db.abc123.partial", "of a build that was killed");
    job.tachos(&["recover", "tachos.db"]).succeeded();
    assert_eq!((job.regions(), job.open_regions()), ("main|1 step|1000".into(), "main".into()));
    assert_eq!(job.sql("SELECT state FROM tachos_recording"), "unfinished");
    assert!(job.files("").iter().all(|name| !name.starts_with("tachos.db.")) && job.files("tmp").is_empty());
    assert!(job.tachos(&["recover"]).succeeded().stderr.contains("is whole"));
}

#[test]
fn a_running_job_can_be_read_but_not_taken_over() {
    let job = Job::with_app(STEPS);
    job.record("true");
    let running = start_and_flush(&job, "./app");
    assert!(job.prose().contains("The job is still running"));
    let counted =
        job.tachos(&["query", "tachos.db", "SELECT count(*) AS n FROM regions", "--format", "csv"]).succeeded();
    assert_eq!(counted.stdout, "n\n1001\n");
    assert!(counted.stderr.contains("of a later run"));
    job.tachos(&["recover"]).failed(1, "seems to be running");
    job.tachos(&["recover", "-o", "so-far.db"]).succeeded();
    assert_eq!(
        job.sql_in("so-far.db", "SELECT state, (SELECT count(*) FROM regions) FROM tachos_recording"),
        "running|1001"
    );
    assert_eq!(
        job.sql("SELECT command FROM tachos_recording"),
        "true",
        "the earlier trace stays until the new one is whole"
    );
    running.finish().succeeded();
    assert_eq!(job.regions(), "late|1000 main|1 step|1000");
    assert_eq!(job.sql_in("tachos.db.old", "SELECT command FROM tachos_recording"), "true");
}

#[test]
fn a_new_recording_keeps_a_dead_ones_journal() {
    let job = Job::with_app(STEPS);
    kill_everything(start_and_flush(&job, "./app"));
    assert!(job.record("true").stderr.contains("tachos.db.journal.1"));
    job.tachos(&["recover", "tachos.db.journal.1"]).succeeded();
    assert_eq!(job.sql_in("tachos.db.journal.1.db", "SELECT count(*) FROM regions"), "1001");
}

#[test]
fn a_journal_in_scratch_is_found_and_cleared() {
    let job = Job::with_app(STEPS);
    std::fs::create_dir(job.path("scratch")).unwrap();
    kill_everything(start_and_flush(&job, "--scratch scratch ./app"));
    assert!(job.path("tachos.db.journal").is_symlink() && job.files("scratch").len() == 1);
    job.tachos(&["recover"]).succeeded();
    assert_eq!(job.regions(), "main|1 step|1000");
    job.record("--scratch scratch ./app");
    assert!(!job.path("tachos.db.journal").is_symlink() && job.files("scratch").is_empty());
}

#[test]
fn a_cut_or_damaged_journal_gives_what_is_whole_and_says_so() {
    let job = Job::with_app(STEPS);
    let mut running = start_and_flush(&job, "./app");
    let first_part = std::fs::metadata(job.path("tachos.db.journal")).unwrap().len() as usize;
    running.release();
    wait_until("the rest is journalled", || job.report(&[])["regions"][2]["calls"] == 1000);
    kill_everything(running);
    let mut journal = std::fs::read(job.path("tachos.db.journal")).unwrap();

    job.write("tachos.db.journal", &journal[..first_part + 3]);
    job.tachos(&["recover"]).succeeded();
    assert_eq!((job.regions(), job.losses()), ("main|1 step|1000".into(), "journal_cut|3".into()));

    journal[first_part + 10] ^= 1;
    job.write("tachos.db.journal", &journal);
    assert!(job.tachos(&["recover"]).succeeded().stderr.contains(&format!("damaged at byte {first_part}")));
    assert_eq!(job.regions(), "main|1 step|1000");
    assert!(job.path("tachos.db.journal").exists());
}

#[test]
fn a_stopped_recorder_never_blocks_the_program_and_counts_what_it_dropped() {
    let job = Job::with_app(
        r#"int main(void) {
            char name[1000];
            roctxRangePushA("main");
            meet();
            for (int index = 0; index < 100000; index++) {
                sprintf(name, "%0999d", index % 5000);
                regions(name, 1);
            }
            roctxRangePop();
            meet();
        }"#,
    );
    let mut running = job.start_recording("./app");
    running.meet();
    running.signal(Signal::STOP);
    running.release();
    running.meet();
    running.signal(Signal::CONT);
    running.finish().succeeded();
    let dropped = job.number("SELECT count FROM tachos_loss WHERE kind = 'buffer_full'");
    assert!(dropped > 0);
    assert_eq!(job.number("SELECT count(*) FROM regions") + dropped, 100_001);
    assert_eq!(job.open_regions(), "", "an end is never dropped");
    assert!(job.prose().contains("the recorder fell behind"));
}

#[test]
fn a_recorder_that_shares_one_cpu_keeps_count() {
    let job = Job::with_app(
        r#"int main(void) {
            assert(setpriority(PRIO_PROCESS, getppid(), 19) == 0);
            regions("step", 1000000);
        }"#,
    );
    let cpu = rustix::thread::sched_getcpu();
    job.shell(&format!("taskset -c {cpu} $TACHOS record -q ./app")).succeeded();
    assert_eq!(job.number("SELECT count(*) FROM rocpd_region") + job.dropped(), 1_000_000);
}

#[test]
fn a_full_disk_loses_nothing_while_there_is_room_elsewhere() {
    let job = Job::with_app(r#"int main(void) { regions("step", 300000); usleep(150000); puts("done"); }"#);
    job.write(
        "run.sh",
        "mkdir disk; mount -t tmpfs -o size=512k none disk
        $TACHOS record -q -o disk/a.db ./app; echo status $?; ls -A disk
        $TACHOS recover disk/a.db -o tachos.db",
    );
    let ended = job.shell("unshare -Urm sh run.sh").succeeded();
    assert_eq!(ended.stdout, "done\nstatus 1\na.db.journal\n");
    assert!(
        ended.stderr.contains("disk is full") && ended.stderr.contains("tachos recover disk/a.db.journal"),
        "{ended:?}"
    );
    assert_eq!((job.regions(), job.losses()), ("step|300000".into(), "".into()));
    assert!(job.prose().contains("No space left on device"));
}

#[test]
fn a_disk_that_stays_full_bounds_the_recorders_memory_and_is_counted() {
    let job = Job::with_app(
        r#"int main(void) {
            char name[1000];
            for (int index = 0; index < 60000; index++) {
                sprintf(name, "%0999d", index % 5000);
                regions(name, 1);
                if (index % 500 == 0) usleep(5000);
            }
        }"#,
    );
    let script =
        "mkdir disk; mount -t tmpfs -o size=64k none disk; $TACHOS record -q --scratch disk --flush-interval 1ms ./app";
    job.shell(&format!("unshare -Urm sh -ec '{script}'")).succeeded();
    let dropped = job.number("SELECT count FROM tachos_loss WHERE kind = 'disk_full'");
    assert_eq!(job.number("SELECT count(*) FROM regions") + dropped, 60_000);
}

#[test]
fn a_limit_on_file_size_kills_nothing() {
    let job = Job::with_app(r#"int main(void) { regions("step", 100000); return 3; }"#);
    job.record("true");
    job.shell("ulimit -Sf 4096; $TACHOS record -q ./app").failed(3, "the recording is kept");
    assert_eq!(job.sql("SELECT command FROM tachos_recording"), "true");
    job.tachos(&["recover"]).succeeded();
    assert_eq!(job.regions(), "step|100000");
}

#[test]
fn an_interrupted_build_leaves_the_journal_and_no_trace() {
    let job = Job::with_app(
        r#"int main(void) { for (int part = 0; part < 50; part++) { regions("step", 100000); usleep(2000); } }"#,
    );
    let running = job.start_recording("./app");
    wait_until("the build starts", || {
        job.files("")
            .iter()
            .any(|name| name.ends_with(".partial") && job.path(name).metadata().is_ok_and(|file| file.len() > 0))
    });
    running.signal(Signal::TERM);
    let ended = running.finish().failed(1, "the recording is kept");
    assert!(ended.stderr.contains("building the trace"), "a long build says so");
    assert_eq!(
        job.files("").iter().filter(|name| name.starts_with("tachos")).collect::<Vec<_>>(),
        ["tachos.db.journal"]
    );
    assert_eq!(job.report(&[])["regions"][0]["calls"], 5_000_000);
}

#[test]
fn a_program_that_writes_over_its_buffer_harms_only_that_chunk() {
    let job = Job::with_app(
        r#"int main(void) {
            regions("spoiled", 100);
            char line[256], *base = NULL;
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
                if (strstr(line, "memfd:tachos")) base = (char *)strtoul(line, NULL, 16);
            memset(memmem(base, 1 << 20, "spoiled", 7), 0xff, 64);
            regions("filler", 20000);
            regions("later", 100);
        }"#,
    );
    job.record("--flush-interval 1s ./app");
    assert_eq!(job.number("SELECT count(*) FROM regions WHERE name = 'later'"), 100);
    assert!(job.losses().starts_with("unreadable|"));
}

#[test]
fn a_job_that_removes_the_journal_or_the_recorders_folder_is_still_accounted_for() {
    let job = Job::with_app(r#"int main(void) { regions("step", 5); }"#);
    job.write("run.sh", "./app; sleep 0.1; rm -r tachos.db.journal tmp/*; ./app");
    job.record("sh run.sh");
    assert_eq!(job.regions(), "step|5");
    assert!(job.prose().contains("was removed during the run") && job.prose().contains("app ran without it"));
}
