//! Following a whole tree of processes and threads.

use std::time::Duration;

use crate::job::{Job, python};

const NAMED: &str = r#"int main(int count, char **words) { regions(words[1], 1); }"#;

#[test]
fn a_fork_without_exec_records_on_its_own() {
    let job = Job::with_app(
        r#"int main(void) {
            roctxRangePushA("parent");
            uint64_t range = roctxRangeStartA("parent");
            for (int raw = 0; raw < 2; raw++) {
                if ((raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork()) == 0) {
                    regions("child", 5);
                    roctxRangeStop(range);
                    _exit(roctxRangePop());
                }
                int status;
                assert(wait(&status) > 0 && status == 0);
            }
            roctxRangeStop(range);
            roctxRangePop();
        }"#,
    );
    job.record("./app");
    assert_eq!(
        job.sql("SELECT name, count(*), count(DISTINCT pid), min(pid = tid) FROM regions GROUP BY 1"),
        "child|10|2|1 parent|2|1|1"
    );
    assert_eq!(job.sql("SELECT count(*) FROM processes c JOIN processes p ON c.ppid = p.pid"), "2");
    assert_eq!((job.open_regions(), job.losses()), Default::default());
}

#[test]
fn every_way_of_starting_a_child_is_followed() {
    let job = Job::with_app(
        r#"#define CHILD(start) if (vfork() == 0) { start; _exit(1); } assert(wait(&status) > 0 && status == 0)
        #define WORDS(name) (char *[]){"named", name, NULL}
        int main(void) {
            char *empty[] = {NULL};
            int status, program = open("named", O_RDONLY);
            pid_t pid;
            roctxRangePushA("parent");
            CHILD(execve("./named", WORDS("execve"), empty));
            CHILD(execle("./named", "named", "execle", NULL, empty));
            CHILD(fexecve(program, WORDS("fexecve"), empty));
            assert(posix_spawn(&pid, "./named", NULL, NULL, WORDS("posix_spawn"), empty) == 0 && wait(NULL) == pid);
            assert(system("./named system; env -i ./named env") == 0);
            clearenv();
            assert(system("./named 'cleared system'") == 0 && pclose(popen("./named popen", "r")) == 0);
            CHILD(execlp("./named", "named", "clearenv", NULL));
            roctxRangePop();
        }"#,
    );
    job.compile("named", NAMED, &[]);
    job.record("./app");
    assert_eq!(
        job.regions(),
        "cleared system|1 clearenv|1 env|1 execle|1 execve|1 fexecve|1 parent|1 popen|1 posix_spawn|1 system|1"
    );
}

#[test]
fn an_exec_stays_one_process() {
    let job =
        Job::with_app(r#"int main(void) { roctxRangePushA("before"); execl("./named", "named", "after it", NULL); }"#);
    job.compile("named", NAMED, &[]);
    job.write("run.sh", "./app; true");
    job.record("sh run.sh");
    assert_eq!(job.sql("SELECT command FROM processes"), "sh run.sh named 'after it'");
    assert_eq!(job.sql("SELECT count(DISTINCT pid), min(end) <= max(start) FROM regions"), "1|1");
    assert_eq!(job.open_regions(), "before");
}

#[test]
fn a_child_can_opt_out() {
    let job = Job::with_app(NAMED);
    job.write("run.sh", "TACHOS_RECORDING= ./app unheard; ./app heard");
    job.record("sh run.sh");
    assert_eq!(job.regions(), "heard|1");
}

#[test]
fn a_thousand_short_processes_are_all_there() {
    let job = Job::with_app(NAMED);
    job.write("run.sh", "seq 1000 | xargs -n 1 -P 8 ./app");
    job.record("sh run.sh");
    assert_eq!(job.sql("SELECT count(*), count(DISTINCT pid), sum(name) FROM regions"), "1000|1000|500500");
    assert_eq!(job.losses(), "");
}

#[test]
fn a_thousand_threads_at_once_are_all_there() {
    let job = Job::with_app(
        r#"static pthread_barrier_t all;
        static void *work(void *unused) {
            roctxRangePushA("thread");
            pthread_barrier_wait(&all);
            regions("inner", 10);
            roctxRangePop();
            return NULL;
        }
        int main(void) {
            static pthread_t threads[1000];
            for (int round = 0; round < 3; round++) {
                pthread_barrier_init(&all, NULL, 1000);
                for (int index = 0; index < 1000; index++) assert(pthread_create(threads + index, NULL, work, NULL) == 0);
                for (int index = 0; index < 1000; index++) pthread_join(threads[index], NULL);
                meet();
            }
        }"#,
    );
    let mut running = job.start_recording("./app");
    for round in 1..=3 {
        running.meet();
        // Only chunks that were handed back leave room for the third round.
        crate::job::wait_until("the round is journalled", || job.report(&[])["regions"][0]["calls"] == 1000 * round);
        running.release();
    }
    running.finish().succeeded();
    assert_eq!(job.regions(), "inner|30000 thread|3000");
    assert_eq!((job.number("SELECT count(*) FROM threads"), job.losses()), (3001, "".into()));
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let job = Job::with_app(NAMED);
    // The recorder's threads take numbers too as it starts, so the first program's is not known beforehand.
    job.write(
        "run.sh",
        "./app first & wait; echo $! > pid; sleep 0.2; echo $(($! - 1)) > /proc/sys/kernel/ns_last_pid; ./app second; :",
    );
    job.shell("unshare -Urpf --mount-proc $TACHOS record sh run.sh").succeeded();
    let sql = "SELECT name, r.pid > 4e6, coalesce(json_extract(p.extdata, '$.pid'), p.pid)
        FROM regions r JOIN rocpd_info_process p ON p.pid = r.pid ORDER BY r.start";
    let pid = std::fs::read_to_string(job.path("pid")).unwrap();
    assert_eq!(job.sql(sql), format!("first|0|{pid} second|1|{pid}", pid = pid.trim()));
}

#[test]
fn static_and_musl_programs_run_unharmed() {
    let job = Job::with_app(NAMED);
    job.write(
        "hello.c",
        "#include <stdlib.h>\nint main(void) { return system(\"echo hello; ./app grandchild\") != 0; }",
    );
    job.shell("cc -static hello.c -o static && musl-gcc hello.c -o musl").succeeded();
    job.write("run.sh", "./static && ./musl");
    let ended = job.record("sh run.sh");
    assert_eq!((&*ended.stdout, &*ended.stderr), ("hello\nhello\n", ""));
    assert_eq!(job.regions(), "grandchild|2");
    job.record("./static");
    assert!(
        job.prose().contains("./static is linked statically, so the probe cannot enter it. Fix: link it dynamically.")
    );
}

#[test]
fn a_musl_program_with_markers_is_named_as_unrecorded() {
    let job = Job::with_app(NAMED);
    job.shell("musl-gcc -include prelude.h source.c -o app $PWD/musl.so $(musl-gcc -shared -fPIC roctx.c -o musl.so)")
        .succeeded();
    assert_eq!(job.record("./app name").stderr, "");
    assert!(job.prose().contains("app does not use glibc, so its markers are not recorded"));
}

#[test]
fn two_recordings_at_once_stay_apart() {
    let job =
        Job::with_app(r#"int main(int count, char **words) { regions(words[1], 5); meet(); regions(words[1], 5); }"#);
    let mut both = ["-o a.db ./app a", "-o b.db ./app b"].map(|words| job.start_recording(words));
    both.iter_mut().for_each(|running| running.meet());
    job.tachos(&["record", "-o", "a.db", "touch", "ran"]).failed(1, "another tachos is recording into a.db.journal");
    assert!(!job.path("ran").exists());
    both.into_iter().for_each(|running| _ = running.finish().succeeded());
    let contents = ["a.db", "b.db"].map(|file| job.sql_in(file, "SELECT name, count(*) FROM regions GROUP BY 1"));
    assert_eq!(contents, ["a|10", "b|10"]);
}

#[test]
fn a_recording_within_a_recording_takes_its_own_command() {
    let job = Job::with_app(NAMED);
    job.write("run.sh", "./app outer; $TACHOS record -o inner.db env -i ./app inner");
    job.record("sh run.sh");
    assert_eq!((job.regions(), job.sql_in("inner.db", "SELECT name FROM regions")), ("outer|1".into(), "inner".into()));
}

#[test]
fn a_daemon_does_not_hold_the_recorder_up() {
    let job = Job::with_app(
        r#"int main(void) {
            int ready[2];
            char byte;
            assert(pipe(ready) == 0);
            if (fork()) return read(ready[0], &byte, 1) != 1;
            roctxRangePushA("serving");
            assert(write(ready[1], "", 1) == 1);
            getchar();
            regions("late", 100000);
            assert(system("true") == 0);
            meet();
        }"#,
    );
    let mut running = job.start_recording("./app");
    assert!(running.status().success());
    assert_eq!(job.open_regions(), "serving");
    assert!(job.prose().contains(") outlived the command"));
    running.release();
    running.meet();
    assert_eq!(running.finish().stderr, "");
}

#[test]
fn as_pid_one_it_reaps_orphans() {
    let job = Job::new();
    job.write(
        "run.sh",
        "orphan=$(sleep 0.1 >&- & echo $!); while [ -e /proc/$orphan ]; do sleep 0.02; done; echo $PPID; kill -9 $$",
    );
    let ended = job.shell("unshare -Urpf --mount-proc $TACHOS record -q sh run.sh");
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(137), "1\n"));
}

#[test]
fn threads_that_outlive_main_are_heard() {
    let job = Job::with_app(
        r#"static void *late(void *unused) { usleep(50000); regions("late", 1); return NULL; }
        static void *endless(void *unused) { for (;;) { regions("endless", 1); usleep(100); } return NULL; }
        static void at_exit(void) { regions("exit", 1); }
        int main(int count, char **words) {
            pthread_t thread;
            atexit(at_exit);
            regions("main", 1);
            pthread_create(&thread, NULL, count > 1 ? endless : late, NULL);
            if (count == 1) pthread_exit(NULL);
            usleep(20000);
        }"#,
    );
    job.record("./app");
    assert_eq!(job.regions(), "exit|1 late|1 main|1");
    job.record("./app endless");
    assert_eq!(job.number("SELECT count(*) FROM regions WHERE name IN ('main', 'exit')"), 2);
}

/// Data loaders and inference servers fork or spawn their workers, and end them with SIGTERM.
#[test]
fn python_workers_that_are_terminated_keep_their_events() {
    let job = Job::new();
    job.write(
        "pool.py",
        r#"
import multiprocessing, sys, time, nvtx

def work(ready):
    for _ in range(10):
        with nvtx.annotate("batch"):
            pass
    with nvtx.annotate("idle"):
        ready.send(None)
        time.sleep(1000)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with nvtx.annotate("main"):
        for _ in range(3):
            ours, theirs = context.Pipe()
            worker = context.Process(target=work, args=(theirs,))
            worker.start()
            ours.recv()
            worker.terminate()
            worker.join()
            assert worker.exitcode == -15
"#,
    );
    for method in ["fork", "spawn", "forkserver"] {
        job.record(&format!("{} pool.py {method}", python()));
        assert_eq!(
            (job.regions(), job.open_regions()),
            ("batch|30 idle|3 main|1".into(), "idle idle idle".into()),
            "{method}"
        );
    }
}

#[test]
fn processes_that_end_while_the_recorder_is_stopped_are_kept() {
    let job = Job::with_app(NAMED);
    job.write("run.sh", "echo here; read go; for name in $(seq 100); do ./app $name; done; echo here");
    let mut running = job.start_recording("sh run.sh");
    running.meet();
    running.signal(rustix::process::Signal::STOP);
    running.release();
    running.meet();
    std::thread::sleep(Duration::from_millis(20));
    running.signal(rustix::process::Signal::CONT);
    running.finish().succeeded();
    assert_eq!(job.sql("SELECT count(DISTINCT pid), sum(name) FROM regions"), "100|5050");
}
