//! ROCTx, NVTX and the Rust API.

use crate::job::{Job, binary, venv};

#[test]
fn roctx_regions_nest_and_return_their_levels() {
    let job = Job::with_app(
        r#"int main(void) {
            assert(roctxNameOsThread("driver") == 0);
            assert(roctxRangePushA("outer") == 0 && roctxRangePushA("inner") == 1);
            roctxMarkA("here");
            assert(roctxRangePop() == 1 && roctxRangePop() == 0 && roctxRangePop() < 0);
        }"#,
    );
    job.shell("./app").succeeded();
    job.record("./app");
    let nested = "SELECT o.name, i.name, m.name, o.category FROM regions o, regions i, samples m
        WHERE o.start < i.start AND i.start < m.timestamp AND m.timestamp < i.end AND i.end < o.end";
    assert_eq!(job.sql(nested), "outer|inner|here|rocm_marker_api");
    assert_eq!(job.sql("SELECT name, pid = tid FROM threads"), "driver|1");
    assert_eq!(job.losses(), "unbalanced|1");
}

#[test]
fn times_are_the_hosts_monotonic_clock() {
    let job = Job::with_app(
        r#"int main(void) {
            for (int round = 0; round < 12; round++) {
                long long before = now();
                roctxRangePushA("timed");
                long long began = now();
                usleep(25000);
                long long ending = now();
                roctxRangePop();
                printf("(%d, %lld, %lld, %lld, %lld),", round + 1, before, began, ending, now());
            }
        }"#,
    );
    for (options, slack) in [("./app", 2000), ("--monotonic-clock ./app", 0)] {
        let bounds = job.record(options).stdout;
        let sql = format!(
            "WITH bounds (id, a, b, c, d) AS (VALUES {}) SELECT count(*) FROM regions JOIN bounds USING (id)
            WHERE start BETWEEN a - {slack} AND b + {slack} AND end BETWEEN c - {slack} AND d + {slack}",
            bounds.trim_end_matches(',')
        );
        assert_eq!(job.sql(&sql), "12", "{options}");
    }
}

#[test]
fn a_time_namespace_does_not_shift_a_process() {
    let job = Job::with_app(r#"int main(int count, char **words) { regions(words[1], 1); }"#);
    job.write("run.sh", "./app first; unshare -Ur -T --monotonic 100000 -f ./app second; ./app third");
    for options in ["sh run.sh", "--monotonic-clock sh run.sh"] {
        job.record(options);
        assert_eq!(job.sql("SELECT name FROM regions ORDER BY start"), "first second third");
        assert_eq!(job.sql("SELECT max(p.start) < r.end FROM processes p, tachos_recording r"), "1");
    }
}

#[test]
fn a_range_may_stop_on_another_thread() {
    let job = Job::with_app(
        r#"static void *start(void *range) { *(uint64_t *)range = roctxRangeStartA("handed back"); return NULL; }
        static void *stop(void *range) { usleep(20000); roctxRangeStop(*(uint64_t *)range); return NULL; }
        int main(void) {
            uint64_t range = roctxRangeStartA("handed on");
            in_thread(stop, &range);
            in_thread(start, &range);
            stop(&range);
        }"#,
    );
    job.record("./app");
    let sql = "SELECT name, pid = tid, duration >= 20e6, json_extract(extdata, '$.range') FROM regions ORDER BY start";
    assert_eq!(job.sql(sql), "handed on|1|1|1 handed back|0|1|1");
    assert_eq!((job.open_regions(), job.losses()), Default::default());
}

#[test]
fn names_built_in_one_buffer_stay_apart() {
    let job = Job::with_app(
        r#"int main(void) {
            char name[64];
            for (int index = 0; index < 150000; index++) {
                sprintf(name, "same start %06d but also the same middle and end", index % 120000);
                regions(name, 1);
            }
        }"#,
    );
    job.record("./app");
    let sql = "SELECT count(*), count(DISTINCT name), sum(substr(name, 12, 6) + 0 = (id - 1) % 120000) FROM regions";
    assert_eq!(job.sql(sql), "150000|120000|150000");
    assert!(job.prose().contains("too many names"));
    assert_eq!(job.report(&["--name", "119999"])["regions"][0]["calls"], 1);
}

#[test]
fn what_never_ends_is_kept_and_flagged() {
    let job = Job::with_app(
        r#"static void *leave_open(void *unused) { roctxRangePushA("thread"); return NULL; }
        int main(void) {
            regions("closed", 1);
            roctxRangePushA("process");
            roctxRangeStartA("range");
            in_thread(leave_open, NULL);
            usleep(30000);
        }"#,
    );
    job.record("./app");
    assert_eq!(job.open_regions(), "process range thread");
    assert_eq!(job.sql("SELECT max(end) - min(end) >= 30e6 FROM regions WHERE name IN ('thread', 'process')"), "1");
    assert!(job.prose().contains("3 regions, ranges or calls never ended"));
}

#[test]
fn limits_on_depth_and_length_are_counted() {
    let job = Job::with_app(
        r#"int main(void) {
            static char name[20001];
            regions(memset(name, 'x', 20000), 1);
            for (int level = 0; level < 1100; level++) assert(roctxRangePushA("deep") == level);
            for (int level = 1100; level-- > 0;) assert(roctxRangePop() == level);
            regions(NULL, 1);
        }"#,
    );
    job.record("./app");
    assert_eq!(job.sql("SELECT length(name), count(*) FROM regions GROUP BY name"), "9|1 4|1024 16000|1");
    assert_eq!((job.losses(), job.open_regions()), ("too_deep|76 name_cut|1".into(), "".into()));
    assert!(job.tachos(&["report", "--top", "0"]).succeeded().stdout.lines().all(|line| line.chars().count() <= 80));
}

#[test]
fn both_roctx_libraries_are_heard_linked_or_loaded() {
    let job = Job::new();
    job.roctx_library("librocprofiler-sdk-roctx.so.1", "");
    job.compile("linked", r#"int main(void) { regions("linked", 1); }"#, &["librocprofiler-sdk-roctx.so.1"]);
    job.record("./linked");
    assert_eq!(job.regions(), "linked|1");
    job.record_python(
        r#"
import ctypes
for path in ["./libroctx64.so.4", "./librocprofiler-sdk-roctx.so.1", "libroctx64.so"]:
    roctx = ctypes.CDLL(path)
    assert roctx.roctxRangePushA(b"loaded") == 0 and roctx.roctxRangePop() == 0
"#,
    );
    assert_eq!(job.regions(), "loaded|3");
}

#[test]
fn amds_python_binding_works() {
    let job = Job::new();
    job.record_python(
        r#"
from rocm.bindings import roctx
roctx.roctxRangePushA("outer")
roctx.roctxRangeStop(*roctx.roctxRangeStartA("range"))
roctx.roctxRangePop()
"#,
    );
    assert_eq!(job.regions(), "outer|1 range|1");
}

#[test]
fn nvtx_from_c_has_domains_and_registered_strings() {
    let job = Job::new();
    let headers = job.shell(&format!("echo -I {}/lib/*/site-packages/nvidia/cu13/include", venv().display())).stdout;
    job.compile(
        "app",
        r#"#include <nvtx3/nvToolsExt.h>
        int main(void) {
            nvtxNameOsThreadA(gettid(), "driver");
            nvtxDomainHandle_t io = nvtxDomainCreateA("io");
            nvtxEventAttributes_t read = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
            char name[] = "read";
            read.message.registered = nvtxDomainRegisterStringA(io, name);
            name[0] = 'X';
            assert(nvtxRangePushA("first") == 0 && nvtxDomainRangePushEx(io, &read) == 0);
            nvtxRangePop();
            nvtxMarkW(L"wide \u00e9");
            nvtxDomainRangePop(io);
            nvtxRangeEnd(nvtxRangeStartW(L"range"));
            nvtxDomainRangeEnd(io, nvtxDomainRangeStartEx(io, &read));
        }"#,
        &headers.split_whitespace().collect::<Vec<_>>(),
    );
    job.record("./app");
    let sql = "SELECT name, json_extract(extdata, '$.domain') FROM regions_and_samples WHERE category = 'nvtx_marker_api' ORDER BY end";
    assert_eq!(job.sql(sql), "first| wide é| read|io range| read|io");
    assert_eq!(job.sql("SELECT name FROM threads"), "driver");
    assert_eq!(job.report(&[])["regions"][1]["path"], "first > io:read");
    job.record("--capture-region io:read ./app");
    assert_eq!(job.regions(), "read|2");
}

#[test]
fn nvtx_from_python_works() {
    let job = Job::new();
    job.record_python(
        r#"
import nvtx

@nvtx.annotate()
def work():
    nvtx.mark("here")

with nvtx.annotate("outer", domain="demo"):
    for _ in range(3):
        work()
nvtx.end_range(nvtx.start_range("async"))
"#,
    );
    assert_eq!(job.regions(), "async|1 outer|1 work|3");
    let report = job.report(&[]);
    assert_eq!((&report["regions"][1]["path"], &report["marks"][0]["calls"]), (&"demo:outer > work".into(), &3.into()));
}

/// Records a copy of itself. The first calls are made with no recording, and must do nothing.
#[test]
fn the_rust_api_works() {
    use tachos_markers::{mark, name_thread, pause, range, region, resume};
    name_thread("tester");
    let (outer, moved) = (region("outer"), range("moved"));
    drop(region("with\0nul"));
    pause();
    mark("unheard");
    resume();
    mark("heard");
    std::thread::spawn(|| drop(moved)).join().unwrap();
    drop(outer);
    if std::env::var_os("TACHOS_RECORDING").is_some() {
        return;
    }
    let job = Job::new();
    let mut record = job.command(binary());
    record.arg("record").arg(std::env::current_exe().unwrap()).args(["--exact", "markers::the_rust_api_works"]);
    job.start(&mut record).finish().succeeded();
    let sql = "SELECT substr(hex(name), 1, 10), category FROM regions_and_samples WHERE category != 'process_usage' ORDER BY start";
    assert_eq!(job.sql(sql), "6F75746572|user 6D6F766564|user 7769746800|user 6865617264|user");
    assert_eq!(
        (job.sql("SELECT DISTINCT t.name FROM threads t JOIN regions USING (tid)"), job.open_regions()),
        ("tester".into(), "".into())
    );
}

#[test]
fn a_signal_handler_may_use_markers() {
    let job = Job::with_app(
        r#"#include <sys/time.h>
        static volatile long handled;
        static void handle(int signal) { roctxMarkA("handler"); handled++; }
        int main(void) {
            long made = 1;
            regions("main", 1);
            signal(SIGALRM, handle);
            setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
            for (; handled < 200; made++) regions("main", 1);
            signal(SIGALRM, SIG_IGN);
            printf("%ld|%ld", made, handled);
        }"#,
    );
    let expected = job.record("./app").stdout;
    let (regions, marks) =
        (job.number("SELECT count(*) FROM regions"), job.number("SELECT count(*) FROM samples WHERE name = 'handler'"));
    assert_eq!(format!("{regions}|{}", marks + job.dropped()), expected);
}

#[test]
fn a_counter_in_one_name_costs_no_other_its_place() {
    let job = Job::with_app(
        r#"int main(void) {
            char name[64];
            for (int step = 0; step < 30000; step++) {
                sprintf(name, "step %d", step);
                roctxRangePushA(name);
                regions("forward", 1);
                roctxRangePop();
            }
            regions("evaluate", 1);
        }"#,
    );
    job.record("./app");
    let report = job.report(&[]);
    let calls = |name: &str| {
        report["regions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["name"] == name)
            .map(|row| row["calls"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(["forward", "evaluate", "step #"].map(calls), [30_000, 1, 25_000]);
}
