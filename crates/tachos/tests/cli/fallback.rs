//! Sampling under a seccomp filter that denies `perf_event_open`.

use crate::job::{Ended, Job, python, share};
use crate::stacks::{HALF_IN_READ, assert_split, spinning};

#[track_caller]
fn record_denied(job: &Job, words: &str) -> Ended {
    job.write("deny.c", include_str!("../programs/deny_perf.c"));
    job.shell(&format!("cc deny.c -o deny && ./deny $TACHOS record -q {words}")).succeeded()
}

#[test]
fn the_split_still_holds_and_the_report_says_how() {
    let job = Job::with_split("");
    record_denied(&job, "sh -c './split 30 10; true'");
    assert_split(&job);
    let prose = job.prose();
    assert!(
        prose.contains("so timers in the probe took the samples. Fix: allow perf_event_open")
            && prose.contains("see no waiting")
    );
    job.shell("./deny $TACHOS record -p $$").failed(1, "cannot sample process");
    job.shell("cc -DVERDICT=SECCOMP_RET_KILL_PROCESS deny.c -o deny && ./deny $TACHOS record ./split 5").succeeded();
    assert!(job.prose().contains("a seccomp filter kills its callers"));
}

#[test]
fn blocking_calls_are_not_interrupted() {
    let job = spinning(
        r#"#include <poll.h>
        #include <sys/epoll.h>
        static void *busy(void *unused) { for (;;) SPIN(10); return NULL; }
        int main(void) {
            pthread_t thread;
            struct epoll_event event;
            int events = epoll_create1(0);
            pthread_create(&thread, NULL, busy, NULL);
            for (int round = 0; round < 150; round++) {
                SPIN(1);
                assert(nanosleep(&(struct timespec){0, 500000}, NULL) == 0 && poll(NULL, 0, 1) == 0);
                SPIN(1);
                assert(epoll_wait(events, &event, 1, 1) == 0 && select(0, NULL, NULL, NULL, &(struct timeval){0, 500}) == 0);
            }
        }"#,
    );
    record_denied(&job, "./app");
    assert!(job.number("SELECT count(*) FROM stack_samples WHERE pid = tid") > 10);
}

#[test]
fn a_program_with_its_own_sigprof_still_works() {
    let job = spinning(
        r#"#include <sys/time.h>
        static volatile int ticks;
        static void count(int signal) { ticks++; }
        APART static void work(void) { SPIN(500); }
        int main(void) {
            signal(SIGPROF, count);
            setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
            work();
            printf("%d", ticks);
        }"#,
    );
    let ticks: u32 = record_denied(&job, "./app").stdout.parse().unwrap();
    assert!((35..=55).contains(&ticks) && share(&job.folded(&[]), "main;work") > 0.9, "{ticks}");
}

#[test]
fn masked_threads_forks_short_threads_and_regions_are_covered() {
    let job = spinning(
        r#"APART static void *masked(void *unused) { roctxRangePushA("region"); SPIN(200); roctxRangePop(); return NULL; }
        APART static void forked(void) { SPIN(200); }
        static void *brief(void *unused) { SPIN(1); return NULL; }
        int main(void) {
            if (fork() == 0) forked(), exit(0);
            wait(NULL);
            sigset_t all;
            sigfillset(&all);
            sigprocmask(SIG_BLOCK, &all, NULL);
            in_thread(masked, NULL);
            for (int round = 0; round < 200; round++) in_thread(brief, NULL);
        }"#,
    );
    record_denied(&job, "./app");
    let folded = job.folded(&["--unsampled"]);
    assert!(["masked", "main;forked", "unsampled"].iter().all(|part| share(&folded, part) > 0.2), "{folded}");
    assert_eq!(job.sql("SELECT DISTINCT region FROM stack_samples WHERE function = 'masked'"), "region");
}

#[test]
fn time_in_system_calls_counts_for_their_callers() {
    let job = spinning(HALF_IN_READ);
    record_denied(&job, "./app");
    let folded = job.folded(&[]);
    assert!((share(&folded, "own_code") - 0.5).abs() < 0.15 && share(&folded, "read") > 0.25, "{folded}");
}

#[test]
fn python_is_still_read() {
    let job = Job::new();
    record_denied(&job, &format!("{} -c 'import time\ndef rest(): time.sleep(1)\nrest()'", python()));
    assert!(share(&job.folded(&["--stacks", "python"]), "<module>;rest") > 0.8);
}

#[test]
fn a_program_that_blocks_every_signal_finds_none_waiting() {
    let job = spinning(
        r#"#include <poll.h>
        APART static void work(void) { SPIN(100); }
        int main(void) {
            sigset_t all, before;
            struct timespec moment = {0, 10000000};
            sigfillset(&all);
            sigprocmask(SIG_BLOCK, &all, &before);
            work();
            assert(ppoll(NULL, 0, &moment, &before) == 0);
            pthread_sigmask(SIG_SETMASK, &all, NULL);
            work();
            assert(sigtimedwait(&all, NULL, &moment) == -1 && errno == EAGAIN);
            signal(SIGURG, SIG_DFL);
        }"#,
    );
    record_denied(&job, "./app");
    assert!(
        share(&job.folded(&["--unsampled"]), "main;work") > 0.8 && job.prose().contains("app reset or took SIGURG")
    );
}

#[test]
fn a_fibre_with_a_tiny_stack_survives() {
    let job = spinning(
        r#"#include <sys/mman.h>
        #include <ucontext.h>
        APART static void fibre(void) { for (volatile int step = 0; step < 100000000; step++); }
        int main(void) {
            static ucontext_t outer, inner;
            char *pages = mmap(NULL, 1 << 17, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(pages + 65536, 65536, PROT_READ | PROT_WRITE);
            getcontext(&inner);
            inner.uc_stack = (stack_t){.ss_sp = pages + 65536, .ss_size = 512};
            inner.uc_link = &outer;
            makecontext(&inner, fibre, 0);
            return swapcontext(&outer, &inner);
        }"#,
    );
    record_denied(&job, "./app");
    assert!(share(&job.folded(&[]), "fibre") > 0.8);
}
