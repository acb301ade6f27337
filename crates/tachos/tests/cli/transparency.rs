//! The measured program behaves as it would alone.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::job::Job;

#[test]
fn streams_arguments_and_status_are_the_programs() {
    let job = Job::new();
    let ended =
        job.shell(r#"echo in | $TACHOS record -q sh -c 'cat; echo "$@"; echo err >&2; exit 42' sh -o '' --help"#);
    assert_eq!((ended.status.code(), &*ended.stdout, &*ended.stderr), (Some(42), "in\n-o  --help\n", "err\n"));
    assert_eq!(job.sql("SELECT state, status FROM tachos_recording"), "exited|42");
    assert_eq!((job.files(""), job.files("tmp")), (vec!["tachos.db".into(), "tmp".into()], vec![]));
}

#[test]
fn the_summary_goes_to_standard_error() {
    let job = Job::with_app(r#"int main(void) { regions("work", 3); puts("out"); }"#);
    let ended = job.tachos(&["record", "--", "./app"]).succeeded();
    assert_eq!(ended.stdout, "out\n");
    assert!(
        ["\nwork ", "No events were dropped", "Wrote tachos.db"].iter().all(|text| ended.stderr.contains(text)),
        "{ended:?}"
    );
}

#[test]
fn signal_state_limits_and_descriptors_are_inherited_unchanged() {
    let job = Job::with_app(
        r#"int main(void) {
            regions("work", 1);
            struct rlimit files;
            getrlimit(RLIMIT_NOFILE, &files);
            printf("%lu", files.rlim_cur);
            sigset_t blocked;
            sigprocmask(0, NULL, &blocked);
            for (int number = 1; number < 32; number++) {
                struct sigaction action;
                sigaction(number, NULL, &action);
                printf(" %d%d%d", action.sa_handler == SIG_IGN, sigismember(&blocked, number), fcntl(number - 1, F_GETFD) >= 0);
            }
        }"#,
    );
    let changed = "ulimit -Sn 200; exec <&- 7<app; env --ignore-signal=PIPE,CHLD,HUP --block-signal=USR1";
    let states = ["", changed].map(|setting| {
        let alone = job.shell(&format!("{setting} ./app")).succeeded().stdout;
        assert_eq!(job.shell(&format!("{setting} $TACHOS record -q ./app")).succeeded().stdout, alone);
        alone
    });
    assert_ne!(states[0], states[1]);
}

#[test]
fn the_terminal_stays_the_programs() {
    let job = Job::with_app(r#"int main(void) { return !(isatty(0) && isatty(1) && tcgetpgrp(0) == getpgrp()); }"#);
    job.shell(r#"script -qec "$TACHOS record ./app" /dev/null"#).succeeded();
}

#[test]
fn errno_and_dlerror_are_left_alone() {
    let job = Job::with_app(
        r#"#define KEEPS(call) errno = 1234; call; assert(errno == 1234 && !dlerror())
        static void *work(void *unused) { KEEPS(regions("thread", 20000)); return NULL; }
        int main(void) {
            KEEPS(roctxRangePushA("first"));
            KEEPS(roctxRangeStop(roctxRangeStartA("range")));
            in_thread(work, NULL);
            KEEPS(roctxRangePop());
        }"#,
    );
    job.record("./app");
    assert_eq!(job.regions(), "first|1 range|1 thread|20000");
}

#[test]
fn closing_every_descriptor_loses_nothing() {
    let job = Job::with_app(
        r#"static void close_all(void) { for (int file = 0; file < 1024; file++) close(file); }
        int main(void) { close_all(); regions("work", 10); assert(open("app", O_RDONLY) == 0); close_all(); regions("work", 100000); }"#,
    );
    job.record("./app");
    assert_eq!(job.regions(), "work|100010");
}

#[test]
fn a_process_that_cannot_attach_runs_on_and_is_counted() {
    let job = Job::with_app(
        r#"int main(void) {
            regions("parent", 1);
            if (fork()) return wait(NULL) < 0;
            setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
            regions("child", 7);
        }"#,
    );
    job.record("./app");
    assert_eq!((job.regions(), job.losses()), ("parent|1".into(), "unattached|7".into()));
}

#[test]
fn dlopen_still_searches_the_callers_runpath() {
    let job = Job::new();
    std::fs::create_dir(job.path("plugins")).unwrap();
    job.compile(
        "plugins/libplugin.so",
        r#"void work(void) { regions("plugin", 1); }"#,
        &["-shared", "-fPIC", "-Wl,-rpath,$ORIGIN/.."],
    );
    let host = r#"int main(void) {
        for (int round = 0; round < 3; round++) {
            void *plugin = dlopen("libplugin.so", RTLD_NOW);
            ((void (*)(void))dlsym(plugin, "work"))();
            dlclose(plugin);
        }
        assert(!dlopen("libmissing.so", RTLD_NOW) && strstr(dlerror(), "libmissing.so"));
    }"#;
    job.compile("app", host, &["-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins"]);
    job.record("./app");
    assert_eq!(job.regions(), "plugin|3");
}

#[test]
fn other_preloads_and_sanitizers_still_work() {
    let job = Job::new();
    job.compile("libother.so", "pid_t getppid(void) { return 4242; }", &["-shared", "-fPIC"]);
    job.compile("app", r#"int main(void) { regions("work", 1); printf("%d", getppid()); }"#, &["-fsanitize=address"]);
    assert_eq!(job.shell("LD_PRELOAD=$PWD/libother.so $TACHOS record -q ./app").succeeded().stdout, "4242");
    assert_eq!(job.regions(), "work|1");
}

#[test]
fn signals_to_tachos_alone_are_forwarded() {
    let job = Job::with_app(
        r#"int main(void) {
            sigset_t all;
            sigfillset(&all);
            sigprocmask(SIG_BLOCK, &all, NULL);
            puts("here");
            for (int number = 0; number != SIGTERM;) {
                fflush(stdout);
                sigwait(&all, &number);
                printf("%d\n", number);
            }
        }"#,
    );
    let mut running = job.start_recording("./app");
    running.meet();
    for signal in [Signal::USR1, Signal::USR2, Signal::HUP, Signal::INT, Signal::ALARM, Signal::XCPU, Signal::TERM] {
        running.signal(signal);
        assert_eq!(running.line(), signal.as_raw().to_string());
    }
    running.finish().succeeded();
}

#[test]
fn ctrl_c_is_the_programs_to_handle() {
    let job = Job::with_app(
        r#"static void handle(int number) { roctxMarkA("handled"); signal(number, SIG_DFL); raise(number); }
        int main(void) {
            signal(SIGINT, SIG_IGN);
            if (fork() == 0) { close(1); pause(); }
            roctxRangePushA("serving");
            signal(SIGINT, handle);
            meet();
        }"#,
    );
    let mut running = job.start_recording("./app");
    running.meet();
    running.signal_group(Signal::INT);
    assert_eq!(running.status().signal(), Some(Signal::INT.as_raw()), "though a child ignores it");
    assert_eq!(job.sql("SELECT name FROM regions_and_samples WHERE category != 'process_usage'"), "serving handled");
}

#[test]
fn a_trace_holds_no_environment() {
    let job = Job::with_app(r#"int main(void) { regions("work", 1); meet(); }"#);
    let mut record = job.command(crate::job::binary());
    let mut running = job.start(record.args(["record", "./app"]).env("API_TOKEN", "hunter2hunter2"));
    running.meet();
    crate::job::wait_until("the region is journalled", || job.report(&[])["regions"][0]["calls"] == 1);
    job.shell("cp tachos.db.journal copy; stat -c %a tmp/tachos.* | grep -x 700").succeeded();
    running.finish().succeeded();
    assert_eq!(job.shell("grep -c hunter2 copy tachos.db").stdout, "copy:0\ntachos.db:0\n");
}

#[test]
fn an_unusable_cache_folder_is_passed_over() {
    let job = Job::with_app(r#"int main(void) { regions("work", 1); puts(getenv("LD_PRELOAD")); }"#);
    job.shell("mkdir -p 'a b' noexec shared/tachos; chmod 777 shared/tachos").succeeded();
    for cache in ["a b", "noexec", "shared", "app"] {
        let script =
            format!(r#"mount -t tmpfs -o noexec none noexec; XDG_CACHE_HOME="$PWD/{cache}" $TACHOS record -q ./app"#);
        let preload = job.shell(&format!("unshare -Urm sh -ec '{script}'")).succeeded().stdout;
        assert!(preload.starts_with(job.path("tmp").to_str().unwrap()), "{cache}: {preload}");
        assert_eq!(job.regions(), "work|1");
    }
    job.shell("for library in tmp/tachos-*/*/*; do echo spoiled > $library; done").succeeded();
    job.shell("XDG_CACHE_HOME=$PWD/app unshare -Ur $TACHOS record ./app").succeeded();
    assert_eq!(job.regions(), "work|1");
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() {
    let job = Job::with_app(
        r#"static volatile int count;
        static void handle(int signal) { count++; }
        int main(void) { signal(SIGUSR1, handle); signal(SIGTERM, handle); signal(SIGINT, handle); meet(); printf("%d", count); }"#,
    );
    let mut running = job.start_recording("./app");
    running.meet();
    for signal in [Signal::USR1, Signal::TERM, Signal::INT] {
        running.signal_group(signal);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    assert_eq!(running.finish().succeeded().stdout, "3");
}

#[test]
fn a_static_program_with_nvtx_runs_unharmed() {
    let job = Job::new();
    job.write(
        "app.c",
        "#include <nvtx3/nvToolsExt.h>\nint main(void) { nvtxRangePushA(\"range\"); nvtxRangePop(); return 7; }",
    );
    job.shell(&format!(
        "cc -static -w -I {}/lib/*/site-packages/nvidia/cu13/include app.c -o app",
        crate::job::venv().display()
    ))
    .succeeded();
    job.start_recording("./app").finish().failed(7, "");
}
