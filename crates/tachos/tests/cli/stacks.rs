//! Native stacks: unwinding, and what the samples add up to.

use rustix::process::Signal;

use crate::job::{Job, share, wait_until};

const SPIN: &str = r#"static inline long long cpu_time(void) {
        struct timespec time;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        return time.tv_sec * 1000000000LL + time.tv_nsec;
    }
    #define SPIN(ms) for (long long until = cpu_time() + (ms) * 1000000LL; cpu_time() < until;) for (volatile int i = 0; i < 100000; i++)
    #define APART __attribute__((noinline, noipa))
"#;

pub fn compile_spinning(job: &Job, name: &str, source: &str, flags: &[&str]) {
    let optimised = ["-O2", "-g", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"];
    job.compile(name, &format!("{SPIN}{source}"), &[&optimised, flags].concat());
}

pub fn spinning(source: &str) -> Job {
    let job = Job::new();
    compile_spinning(&job, "app", source, &[]);
    job
}

#[track_caller]
pub fn assert_split(job: &Job) {
    let folded = job.folded(&[]);
    let (heavy, light) = (share(&folded, "main;round_of;heavy"), share(&folded, "main;round_of;light"));
    assert!((heavy - 0.8).abs() < 0.03 && (light - 0.2).abs() < 0.03 && share(&folded, ";main") >= 0.99, "{folded}");
}

#[test]
fn an_optimised_program_without_frame_pointers_reads_80_to_20() {
    let job = Job::with_split("");
    job.record("./split 30 10");
    assert_split(&job);
    let report = job.report(&[]);
    assert_eq!(
        (&report["functions"][0]["name"], &report["sampling"]["method"]),
        (&"heavy".into(), &"perf_event".into())
    );
    assert!(
        report["lines"][0]["name"].as_str().unwrap().starts_with("split.c:")
            && report["lines"][0]["function"] == "churn"
    );
    assert_eq!(
        (&report["call_tree"][2]["path"], &report["callers"][2]["path"]),
        (&"main > round_of > heavy".into(), &"heavy > round_of > main".into())
    );
    let rate = report["sampling"]["samples"].as_f64().unwrap()
        / report["thread_times"][0]["running_ns"].as_f64().unwrap()
        * 1e9;
    assert!((180.0..=200.0).contains(&rate), "{rate} Hz");
    assert!(job.tachos(&["report"]).stdout.lines().all(|line| line.chars().count() <= 80));
}

#[test]
fn a_rate_of_0_turns_stacks_off() {
    let job = Job::with_split("");
    job.record("--sample-rate 0 ./split 5");
    assert_eq!(
        (job.sql("SELECT count(*) FROM stack_samples"), job.sql("SELECT count(*) FROM thread_states")),
        ("0".into(), "0".into())
    );
    job.tachos(&["export", "--to", "folded"]).failed(1, "has no stack samples");
}

#[test]
fn every_thread_and_child_is_sampled() {
    let job = spinning(
        r#"APART static void *in_a_thread(void *unused) { pthread_setname_np(pthread_self(), "worker"); SPIN(200); return NULL; }
        APART static void in_a_fork(void) { SPIN(200); }
        int main(void) {
            in_thread(in_a_thread, NULL);
            if (fork() == 0) in_a_fork(), _exit(0);
            wait(NULL);
            return system("./static 20");
        }"#,
    );
    job.write("split.c", include_str!("../programs/split.c"));
    job.write("run.sh", "./app");
    job.shell("cc -O2 -static split.c -o static").succeeded();
    job.record("sh run.sh");
    let folded = job.folded(&[]);
    assert!(
        ["in_a_thread", "main;in_a_fork", "main;round_of;heavy"].iter().all(|part| share(&folded, part) > 0.1),
        "{folded}"
    );
    assert_eq!(
        job.sql("SELECT DISTINCT name FROM stack_samples JOIN threads USING (pid, tid) WHERE function = 'in_a_thread'"),
        "worker"
    );
    assert!(job.prose().contains("Probe: static ran without it"));
}

#[test]
fn stacks_pass_through_signal_frames_the_vdso_libc_and_realigned_frames() {
    let job = spinning(
        r#"APART static void handler(int signal) { SPIN(150); }
        APART static void interrupted(void) { signal(SIGUSR1, handler); raise(SIGUSR1); }
        APART static void tell_time(void) { for (long long until = cpu_time() + 150000000; cpu_time() < until;) for (int i = 0; i < 10000; i++) now(); }
        APART static int compare(const void *first, const void *second) { SPIN(150); return 0; }
        APART static void realigned(int size) {
            _Alignas(256) volatile char aligned[256];
            volatile char sized[size];
            aligned[0] = sized[0] = 0;
            SPIN(150) aligned[0] += sized[0];
        }
        int main(void) { interrupted(); tell_time(); qsort((int[]){1, 2}, 2, sizeof(int), compare); realigned(100); }"#,
    );
    job.record("--sample-rate 999 ./app");
    let folded = job.folded(&[]);
    for ends in [
        ["main;interrupted;", ";handler"],
        ["main;tell_time;", "clock_gettime"],
        ["main;", ";compare"],
        ["main;", "realigned"],
    ] {
        let lines: String =
            folded.lines().filter(|line| line.contains(ends[1])).map(|line| format!("{line}\n")).collect();
        assert!(share(&folded, ends[1]) > 0.1 && share(&lines, ends[0]) > 0.9, "{ends:?} in {folded}");
    }
    assert!(share(&folded, ";main;") > 0.98, "{folded}");
    assert!(job.number("SELECT count(*) FROM stack_samples WHERE module = '[vdso]' AND NOT is_cut") > 20);
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names() {
    let job = spinning(
        r#"int main(void) {
            for (int round = 0; round < 2; round++) {
                void *library = dlopen(round ? "./second.so" : "./first.so", RTLD_NOW);
                void (*work)(void) = dlsym(library, round ? "second" : "first");
                printf("%p\n", work);
                work();
                dlclose(library);
            }
        }"#,
    );
    for name in ["first", "second"] {
        compile_spinning(
            &job,
            &format!("{name}.so"),
            &format!("void {name}(void) {{ SPIN(200); }}"),
            &["-shared", "-fPIC"],
        );
    }
    let addresses = job.record("./app").stdout;
    assert_eq!(addresses.lines().next(), addresses.lines().last(), "the test needs them in one place");
    let folded = job.folded(&[]);
    assert!(share(&folded, "main;first") > 0.35 && share(&folded, "main;second") > 0.35, "{folded}");
}

#[test]
fn deep_recursion_is_whole_or_flagged_as_cut() {
    let job = spinning(
        r#"APART static void descend(int depth) { volatile char pad[16]; pad[0] = 0; if (depth) descend(depth - 1); else SPIN(150); pad[1] = pad[0]; }
        int main(int count, char **words) { descend(atoi(words[1])); }"#,
    );
    for (words, is_cut) in
        [("./app 200", false), ("./app 750", true), ("--stack-size 64KiB ./app 750", false), ("./app 50000", true)]
    {
        job.record(words);
        let (folded, report) = (job.folded(&[]), job.report(&[]));
        assert!(share(&folded, if is_cut { "[cut stack];descend;" } else { "main;descend;" }) > 0.9, "{words}");
        assert!(report["functions"][0]["name"] == "descend" && report["functions"][0]["share"].as_f64() <= Some(1.0));
        assert!(!is_cut || job.prose().contains("stacks are cut"));
    }
}

pub const HALF_IN_READ: &str = r#"APART static void own_code(void) { SPIN(10); }
    int main(void) {
        static char bytes[1 << 20];
        int zeros = open("/dev/urandom", O_RDONLY);
        for (int round = 0; round < 50; round++) {
            own_code();
            for (long long until = cpu_time() + 10000000; cpu_time() < until;) assert(read(zeros, bytes, 65536) > 0);
        }
    }"#;

#[test]
fn time_in_system_calls_is_shown_as_unsampled() {
    let job = spinning(HALF_IN_READ);
    job.record("--sample-rate 999 ./app");
    for name in ["own_code", "[kernel or unsampled]"] {
        let (reported, exported) = (job.self_share("functions", name), share(&job.folded(&["--unsampled"]), name));
        assert!((reported - 0.5).abs() < 0.08 && (reported - exported).abs() < 0.02, "{name}: {reported}, {exported}");
    }
    assert!(!job.folded(&[]).contains("unsampled"));
}

#[test]
fn threads_too_short_for_a_sample_still_count() {
    let job = spinning(
        r#"static void *work(void *unused) { SPIN(1); return NULL; }
        int main(void) { for (int round = 0; round < 300; round++) in_thread(work, NULL); }"#,
    );
    job.record("./app");
    let report = job.report(&[]);
    assert!(report["sampling"]["cpu_ns"].as_u64() > Some(290_000_000), "{}", report["sampling"]);
    assert_eq!(report["thread_times"].as_array().unwrap().len(), 301);
}

#[test]
fn lost_samples_are_counted() {
    let job = spinning(r#"int main(void) { meet(); SPIN(1000); meet(); }"#);
    let mut running = job.start_recording("--sample-rate 999 ./app");
    running.meet();
    running.signal(Signal::STOP);
    running.release();
    running.meet();
    running.signal(Signal::CONT);
    running.finish().succeeded();
    let lost = job.number("SELECT sum(count) FROM tachos_loss WHERE kind = 'samples_lost'");
    let all = lost + job.number("SELECT count(*) FROM stack_samples");
    assert!(lost > 500 && (900..1300).contains(&all), "{lost} of {all}");
    assert!(job.prose().contains("stack samples lost"));
}

#[test]
fn samples_and_waits_know_their_region_and_call() {
    let job = spinning(
        r#"APART static void shared(int ms) { SPIN(ms); }
        int main(void) {
            roctxRangePushA("solve");
            shared(300);
            roctxRangePushA("exchange");
            usleep(1300000);
            roctxRangePop();
            roctxRangePop();
            roctxRangePushA("output");
            shared(100);
            roctxRangePop();
        }"#,
    );
    job.record("--sample-rate 999 ./app");
    let report = job.report(&[]);
    let rows = &report["functions_by_region"];
    assert_eq!((&rows[0]["path"], &rows[0]["name"]), (&"solve".into(), &"shared".into()));
    assert!((rows[0]["self_share"].as_f64().unwrap() - 0.75).abs() < 0.1, "{rows}");
    let within = job.report(&["--name", "output"])["functions"][0]["self_ns"].as_f64().unwrap();
    assert!((0.08..0.15).contains(&(within / 1e9)), "{within}");

    let (wait, exchange) = (&report["waits"][0], job.number("SELECT duration FROM regions WHERE name = 'exchange'"));
    assert_eq!(wait["name"], "solve > exchange");
    assert!((1_290_000_000..=exchange).contains(&wait["asleep_ns"].as_i64().unwrap()), "{wait}");
    let gaps = "SELECT max(end) - min(start) - sum(duration) FROM thread_states";
    assert_eq!(job.number(gaps), 0, "the states cover the thread's life");
    assert_eq!(job.report(&["--from", "0s"]), report, "stored totals agree with the rows");
}

#[test]
fn threads_that_share_a_cpu_are_preempted_not_asleep() {
    let job = spinning(
        r#"static void *work(void *unused) { SPIN(300); return NULL; }
        int main(void) { pthread_t other; pthread_create(&other, NULL, work, NULL); work(NULL); pthread_join(other, NULL); }"#,
    );
    job.record(&format!("taskset -c {} ./app", rustix::thread::sched_getcpu()));
    for thread in job.report(&[])["thread_times"].as_array().unwrap() {
        let ms = |key: &str| thread[key].as_u64().unwrap() / 1_000_000;
        assert!(
            (295..450).contains(&ms("running_ns")) && ms("preempted_ns") > 150 && ms("asleep_ns") < ms("preempted_ns"),
            "{thread}"
        );
    }
}

#[test]
fn pauses_and_capture_regions_hold_samples_back_too() {
    let job = spinning(
        r#"APART static void before(void) { SPIN(150); }
        APART static void during(void) { SPIN(150); }
        APART static void after(void) { SPIN(150); }
        int main(int count, char **words) {
            uint64_t tid = 0;
            if (count > 2) roctxGetThreadId(&tid);
            if (count > 1) roctxProfilerPause(tid);
            before();
            roctxProfilerResume(tid);
            roctxRangePushA("wanted");
            during();
            roctxRangePop();
            roctxProfilerPause(tid);
            after();
        }"#,
    );
    for words in ["--start-paused ./app", "--capture-region wanted ./app", "./app process", "./app one thread"] {
        job.record(words);
        let (folded, cpu) = (job.folded(&[]), job.report(&[])["sampling"]["cpu_ns"].as_u64().unwrap());
        assert!(
            share(&folded, "during") > 0.9 && (140_000_000..280_000_000).contains(&cpu),
            "{words}: {cpu} ns, {folded}"
        );
    }
    job.record("--delay 100ms --duration 100ms ./app");
    let span = job.sql("SELECT count(*) > 0, min(timestamp) - r.start >= 100e6 FROM stack_samples, tachos_recording r");
    let outside = job.number("SELECT count(*) FROM stack_samples, tachos_pause WHERE timestamp BETWEEN start AND end");
    assert_eq!((span.as_str(), outside), ("1|1", 0));
}

#[test]
fn a_killed_job_keeps_its_stacks_and_no_stack_memory() {
    let job = spinning(
        r#"APART static void work(void) { volatile char secret[] = "hunter2hunter2"; secret[0]++; for (;;) SPIN(10); }
        int main(void) { work(); }"#,
    );
    let mut running = job.start_recording("./app");
    wait_until("samples are journalled", || {
        job.path("tachos.db.journal").exists() && job.tachos(&["report"]).stdout.contains("\nwork ")
    });
    running.signal_group(Signal::KILL);
    running.status();
    assert_eq!(job.shell("grep -c iunter2 tachos.db.journal").stdout, "0\n");
    job.tachos(&["recover"]).succeeded();
    assert!(share(&job.folded(&[]), "main;work") > 0.8);
}

#[test]
fn max_size_holds_with_many_samples() {
    let job = spinning(r#"int main(void) { SPIN(100); for (int round = 0; round < 30000; round++) usleep(1); }"#);
    job.record("--max-size 1MB --sample-rate 5000 ./app");
    assert!(job.path("tachos.db").metadata().unwrap().len() <= 1_000_000);
    assert!(job.prose().contains("reached --max-size") && share(&job.folded(&[]), "main") > 0.5);
}

#[test]
fn a_running_process_is_sampled_until_ctrl_c_a_duration_or_its_end() {
    let job = spinning(
        r#"APART static void *old(void *unused) { for (;;) SPIN(10); return NULL; }
        APART static void *young(void *unused) { SPIN(200); return NULL; }
        int main(void) { pthread_t thread; pthread_create(&thread, NULL, old, NULL); meet(); in_thread(young, NULL); meet(); }"#,
    );
    let mut app = job.start(&mut job.command(job.path("app")));
    app.meet();
    let pid = app.pid().as_raw_pid();
    job.record(&format!("-p {pid} --duration 400ms"));
    assert!(share(&job.folded(&[]), ";old") > 0.9);
    assert_eq!(job.sql("SELECT state, end - start >= 400e6 FROM tachos_recording"), "detached|1");
    assert_eq!(
        job.sql(&format!("SELECT state FROM thread_states WHERE tid = {pid} ORDER BY duration DESC LIMIT 1")),
        "asleep"
    );

    let has_samples = || {
        job.path("tachos.db.journal").exists()
            && job.tachos(&["report"]).stdout.contains("still running")
            && job.tachos(&["export", "--to", "folded"]).stdout.contains(";old")
    };
    let recorder = job.start_recording(&format!("-p {pid}"));
    wait_until("it has attached", has_samples);
    app.release();
    app.meet();
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
    assert!(share(&job.folded(&[]), ";young") > 0.05);

    let recorder = job.start_recording(&format!("-p {pid}"));
    wait_until("it has attached", has_samples);
    app.release();
    recorder.finish().succeeded();
    app.finish().succeeded();
    job.tachos(&["record", "-p", &pid.to_string()]).failed(1, &format!("there is no process {pid}"));
    job.tachos(&["record", "-p", "1", "true"]).failed(2, "cannot be used with");
}

#[test]
fn cpu_time_that_the_sampler_could_not_see_is_warned_of() {
    let job = Job::with_split("");
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let (own, other) = (cpus[0], cpus[cpus.len() - 1]);
    for cpu in [own, other] {
        job.shell(&format!("PMI_RANK=0 taskset -c {own} $TACHOS record taskset -c {cpu} ./split 30")).succeeded();
        assert_eq!(job.prose().contains("of CPU time and only"), cpu != own);
    }
}
