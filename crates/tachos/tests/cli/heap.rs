//! `record --heap`, and what is made of it.

use rustix::process::Signal;
use serde_json::Value;

use crate::job::{Job, python, venv, wait_until};

const ALLOCATORS: [&str; 3] = ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"];

fn known(flags: &[&str]) -> Job {
    let job = Job::new();
    job.compile(
        "app",
        include_str!("../programs/heap_known.c"),
        &[&["-g", "-O2", "-fomit-frame-pointer", "-Wno-dangling-pointer"], flags].concat(),
    );
    job
}

/// Of the stacks that pass through a function: allocations, bytes, and bytes never freed.
#[track_caller]
fn totals(job: &Job, function: &str) -> [u64; 3] {
    let heap = &job.report(&["--name", function])["heap"];
    ["allocations", "bytes", "leaked_bytes"].map(|key| heap[key].as_u64().unwrap_or(0))
}

fn folded(job: &Job, options: &[&str]) -> String {
    job.tachos(&[&["export", "--to", "heap-folded"], options].concat()).succeeded().stdout
}

#[test]
fn every_entry_point_is_exact_with_each_allocator() {
    let job = known(&[]);
    for (allocator, access) in
        ALLOCATORS.into_iter().flat_map(|allocator| [(allocator, ""), (allocator, "--heap-access")])
    {
        job.shell(&format!("LD_PRELOAD={allocator} $TACHOS record --heap=exact {access} ./app entries")).succeeded();
        assert_eq!(totals(&job, "every_entry_point"), [10, 715_239, 400_000], "{allocator}");
    }
}

#[test]
fn operators_are_counted_once_and_still_throw_in_programs_and_plugins() {
    let job = Job::new();
    job.write("app.cpp", include_str!("../programs/heap_operators.cpp"));
    job.shell("c++ -O2 -g app.cpp -o app && c++ -O2 -g -shared -fPIC app.cpp -o plugin.so").succeeded();
    let loading = "/usr/bin/python3 -c 'import ctypes; exit(ctypes.CDLL(\"./plugin.so\").main())'";
    for (allocator, command) in ALLOCATORS.map(|allocator| (allocator, "./app")).into_iter().chain([("", loading)]) {
        for mode in ["--heap", "--heap=exact --heap-access"] {
            job.shell(&format!("LD_PRELOAD={allocator} $TACHOS record {mode} {command}")).succeeded();
        }
        // The C++ library's constructor runs before ours, and sets a pool aside.
        assert!(folded(&job, &[]).contains(" 72704\n"), "{allocator} {command}");
        let lines = job.report(&["--name", "operators"])["heap_counts"].clone();
        let own = lines.as_array().unwrap().iter().filter(|line| line["name"] == "operators" && line["line"] != 0);
        let sizes: Vec<_> =
            own.map(|line| (line["allocations"].as_u64().unwrap(), line["most_bytes"].as_u64().unwrap())).collect();
        assert_eq!(sizes, [8, 100, 40, 512, 512, 1000].map(|size| (1, size)), "{allocator} {command}");
    }
}

#[test]
fn peak_leaks_lifetimes_and_regions_survive_a_free_on_another_thread_and_a_merge() {
    let job = known(&[]);
    let summary = job.tachos(&["record", "--heap=exact", "--sample-rate", "0", "./app", "lives"]).succeeded().stderr;
    assert!(summary.contains("Heap, never freed") && summary.contains("source.c:"));
    let report = job.report(&[]);
    let first = |section: &str, key: &str| format!("{} {}", report[section][0]["name"], report[section][0][key]);
    assert_eq!(first("heap_bytes", "bytes"), "\"fill\" 2000000");
    assert_eq!(first("heap_peak", "peak_bytes"), "\"fill\" 2000000");
    assert_eq!(first("heap_leaks", "leaked_bytes"), "\"after_the_peak\" 500000");
    assert_eq!(first("heap_counts", "allocations"), "\"churn\" 5000");
    assert!(report["heap_churn"][0]["short_lived"].as_u64().unwrap() > 4900);
    assert!(!folded(&job, &["--measure", "peak"]).contains("after_the_peak"));
    assert!(
        (2e8..report["window"]["end_ns"].as_f64().unwrap())
            .contains(&report["heap_bytes"][0]["mean_life_ns"].as_f64().unwrap())
    );
    let regions = report["heap_by_region"].as_array().unwrap().iter().filter(|row| row["name"] != "");
    let regions: Vec<_> = regions.map(|row| format!("{} {}", row["name"], row["bytes"])).collect();
    assert_eq!(regions, ["\"set up\" 2000000", "\"set up > loop\" 500000"]);
    let size = report["sensors"].as_array().unwrap().iter().find(|row| row["name"] == "process_heap").unwrap();
    assert!((1.85..2.5).contains(&size["most"].as_f64().unwrap()), "{size}");

    job.shell(
        "cp tachos.db one.db && $TACHOS record -q --heap=exact -o two.db ./app lives && $TACHOS merge one.db two.db",
    )
    .succeeded();
    assert_eq!(totals(&job, "loop"), [10_000, 1_000_000, 0]);
    assert_eq!(job.sql("SELECT region, sum(count) FROM heap_stacks WHERE function = 'fill'"), "set up|2000");
    job.tachos(&["export", "--to", "heap-folded", "--from", "1ms"]).failed(1, "whole processes");
    job.record("true");
    job.tachos(&["export", "--to", "memprof", "-o", "out"]).failed(1, "record it with --heap");
}

#[test]
fn stacks_pass_signal_frames_and_realigned_ones_in_any_layout_of_segments() {
    for flags in [
        &[][..],
        &["-no-pie", "-Wl,-z,noseparate-code,-z,max-page-size=0x200000"],
        &["-fuse-ld=lld", "-B/usr/lib/llvm-22/bin"],
    ] {
        let job = known(flags);
        job.record("--heap=exact ./app frames");
        let stack = folded(&job, &["--name", "in_handler"]);
        assert!(
            stack.starts_with("_start;") && stack.contains(";main;realigned;") && stack.ends_with(";in_handler 10\n"),
            "{stack}"
        );
    }
}

#[test]
fn many_threads_with_deep_stacks_are_exact_and_the_trace_does_not_grow_with_their_allocations() {
    let job = known(&[]);
    let sizes = [100, 10_000].map(|rounds| {
        job.record(&format!("--heap=exact --sample-rate 0 --no-timeline ./app threads {rounds}"));
        assert_eq!(totals(&job, "churn"), [16 * rounds, 1600 * rounds, 0]);
        assert_eq!(folded(&job, &["--name", "churn"]).matches("descend").count(), 201);
        job.path("tachos.db").metadata().unwrap().len()
    });
    assert!(sizes[1] < sizes[0] + 20_000, "{sizes:?}");
}

#[test]
fn a_forked_child_has_only_its_own_blocks_before_and_after_an_exec() {
    let job = known(&[]);
    job.record("--heap=exact env -i ./app fork");
    let sites = "SELECT function, sum(count), sum(leaked_count) FROM heap_stacks
        WHERE function IN ('fill', 'churn', 'every_entry_point') GROUP BY pid, 1 ORDER BY 1";
    assert_eq!(job.sql(sites), "churn|7|0 every_entry_point|9|1 fill|1000|1000");
}

#[test]
fn a_stopped_recorder_stalls_nothing_and_a_killed_program_or_recorder_loses_no_sums() {
    let job = known(&[]);
    let mut running = job.start_recording("--heap=exact ./app meet");
    running.meet();
    wait_until("it is journalled", || totals(&job, "fill") == [1000, 10_000, 10_000]);
    std::fs::copy(job.path("tachos.db.journal"), job.path("killed.journal")).unwrap();
    running.signal(Signal::STOP);
    running.release();
    running.meet();
    running.release();
    running.signal(Signal::CONT);
    running.finish();
    assert_eq!(totals(&job, "churn"), [3_000_000, 300_000_000, 0]);
    job.tachos(&["recover", "killed.journal", "-o", "tachos.db"]).succeeded();
    assert_eq!(totals(&job, "fill"), [1000, 10_000, 10_000]);
}

#[test]
fn samples_estimate_a_gigabyte_and_each_of_its_sites() {
    let job = known(&[]);
    job.record("--heap ./app gigabyte");
    for (function, count, size) in [("small", 1e7, 24.0), ("medium", 2e5, 3000.0), ("large", 200.0, 1e6)] {
        let [found, bytes, leaked] = totals(&job, function).map(|number| number as f64);
        assert!(
            (found / count - 1.0).abs() < 0.07 && (bytes / size / count - 1.0).abs() < 0.07 && leaked == 0.0,
            "{function}: {found}"
        );
    }
    assert!((totals(&job, "main")[1] as f64 / 1.04e9 - 1.0).abs() < 0.01);
    assert!(job.prose().contains("estimated from a sample every"));
}

#[test]
fn real_programs_agree_with_heaptrack() {
    let job = Job::new();
    job.write(
        "work.py",
        "import json\nfor _ in range(20): json.loads(json.dumps([[str(it)] * 200 for it in range(300)]))",
    );
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 20000) SELECT length(group_concat(hex(i))) FROM n";
    for command in ["/usr/bin/python3 work.py".into(), format!("sqlite3 :memory: '{rows}'")] {
        let peer = format!(
            "heaptrack -o peer {command} >&2 && heaptrack_print -p 0 -a 0 -T 0 -H sizes peer.* >&2 && cat sizes"
        );
        let sizes = job
            .shell(&format!("export PYTHONHASHSEED=0; $TACHOS record -q --heap=exact {command} >&2; {peer}"))
            .succeeded();
        let pairs =
            sizes.stdout.lines().map(|line| Vec::from_iter(line.split('\t').map(|it| it.parse::<f64>().unwrap())));
        // heaptrack brings in libstdc++, which makes one allocation of 71 KiB.
        let theirs = pairs
            .filter(|pair| pair[0] != 72_704.0)
            .fold([0.0; 2], |sum, pair| [sum[0] + pair[1], sum[1] + pair[0] * pair[1]]);
        let ours = &job.report(&[])["heap"];
        for (key, theirs) in ["allocations", "bytes"].into_iter().zip(theirs) {
            assert!(
                (ours[key].as_f64().unwrap() / theirs - 1.0).abs() < 0.002,
                "{command}: {theirs} {key}, and {ours}"
            );
        }
    }
}

#[test]
fn fortran_rust_python_and_musl_programs_have_their_own_sites() {
    let job = Job::new();
    let top = |job: &Job| -> Value { job.report(&[])["heap_bytes"][0].clone() };
    job.write(
        "grid.f90",
        "program grid\nreal, allocatable, volatile :: cells(:)\nallocate(cells(1000000))\ncells = 1\nend program\n",
    );
    job.shell("gfortran -g -O2 grid.f90 -o grid && $TACHOS record --heap ./grid").succeeded();
    assert_eq!([&top(&job)["line"], &top(&job)["bytes"]], [3, 4_000_000]);

    job.shell("$TACHOS record --heap=exact $TACHOS list").succeeded();
    assert!(
        folded(&job, &[]).contains(";tachos::main;") && !top(&job)["name"].as_str().unwrap().starts_with("alloc::")
    );

    job.shell(&format!("$TACHOS record --heap {} -c 'import numpy; numpy.ones(10_000_000)'", python())).succeeded();
    assert!(
        top(&job)["module"].as_str().unwrap().starts_with("_multiarray")
            && top(&job)["bytes"].as_u64() >= Some(80_000_000)
    );

    job.write("musl.c", "#include <stdlib.h>\nvoid *volatile kept;\nint main() { kept = malloc(123456); return 0; }");
    job.shell("musl-gcc -g musl.c -o musl && $TACHOS record --heap ./musl").succeeded();
    assert_eq!(totals(&job, "main"), [1, 123_456, 123_456]);
}

#[test]
fn an_allocator_that_is_built_in_is_left_alone_and_named() {
    // Ruff is Rust, with jemalloc under other names.
    let job = Job::new();
    assert!(job.record(&format!("--heap=exact {}/bin/ruff --version", venv().display())).stdout.starts_with("ruff"));
    let job = Job::with_app(
        "void *__libc_malloc(size_t); void *malloc(size_t size) { return __libc_malloc(size); } int main() { puts(\"\"); }",
    );
    job.record("--heap=exact ./app");
    assert!(job.prose().contains("has an allocator built in"));
    job.shell("$TACHOS record -q --heap sh -c 'ulimit -f 100; exec ls'").succeeded();
    assert!(job.prose().contains("raise ulimit -f"));
}

#[test]
fn a_library_that_replaces_another_keeps_its_own_frames() {
    let job = Job::with_app(
        r#"int main() { for (int round = 0; round < 6; round++) {
            void *library = dlopen(round % 2 ? "./one.so" : "./two.so", RTLD_NOW);
            ((void (*)(void))dlsym(library, "run"))(), dlclose(library);
        } }"#,
    );
    job.write("plugin.c", "#include <stdlib.h>\nvoid *kept; void NAME(void) { volatile char room[ROOM]; kept = malloc(sizeof room); } void run(void) { NAME(); }");
    job.shell("cc -shared -fPIC -DNAME=one -DROOM=1000 plugin.c -o one.so; cc -shared -fPIC -DNAME=two -DROOM=5000 plugin.c -o two.so").succeeded();
    job.record("--heap=exact ./app");
    let stacks = folded(&job, &["--name", "run"]);
    assert!(stacks.contains(";main;run;one 3000\n") && stacks.contains(";main;run;two 15000\n"), "{stacks}");
}

#[test]
fn the_watching_thread_keeps_no_process_alive() {
    let job = known(&[]);
    job.record("--heap=exact --heap-access ./app last");
    assert_eq!(totals(&job, "fill")[0], 1000);
}

#[test]
fn pprof_has_each_measure() {
    let job = known(&[]);
    job.record("--heap=exact ./app lives");
    let schema =
        "-I /usr/share/gocode/src/github.com/google/pprof/proto profile.proto --decode perftools.profiles.Profile";
    let text = job
        .shell(&format!("$TACHOS export --to pprof --stacks heap --name fill | gunzip | protoc {schema}"))
        .succeeded()
        .stdout;
    let values: Vec<_> = text.lines().filter_map(|line| line.trim().strip_prefix("value: ")).collect();
    assert_eq!(values, ["1000", "2000000", "0", "0", "0", "2000000"]);
    assert!(["alloc_space", "peak_space", "set up"].iter().all(|name| text.contains(name)));
}

#[test]
fn plugins_keep_their_own_operators_and_jemalloc_and_can_be_unloaded() {
    let job = Job::with_app(
        r#"#include <dlfcn.h>
        __attribute__((weak)) void *mallocx(size_t, int);
        int main(int count, char **words) {
            printf("%d", mallocx != NULL);
            for (int index = 1; index < count; index++) {
                void *plugin = dlopen(words[index], RTLD_NOW);
                printf(" %ld", ((long (*)(void))dlsym(plugin, "plugged"))());
                dlclose(plugin);
            }
        }"#,
    );
    let run = r#"extern "C" long plugged() { int *volatile block = new int; long seen = ++calls; delete block; return seen; }"#;
    job.write("plain.cpp", format!("static long calls; {run}"));
    let own = "#include <cstdlib>
        static long calls;
        void *operator new(size_t size) { return calls += 10, (char *)malloc(size + 16) + 16; }
        void operator delete(void *block, size_t) noexcept { free((char *)block - 16); }";
    job.write("own.cpp", format!("{own} {run}"));
    job.write(
        "jemalloc.cpp",
        r#"extern "C" { void *mallocx(long, int); long sallocx(void *, int); void dallocx(void *, int);
        long plugged() { void *block = mallocx(1000, 0); long size = sallocx(block, 0); return dallocx(block, 0), size; } }"#,
    );
    let build = "c++ -shared -fPIC plain.cpp -o plain.so && c++ -shared -fPIC own.cpp -o own.so";
    job.shell(&format!("{build} && c++ -shared -fPIC jemalloc.cpp -l:libjemalloc.so.2 -o jemalloc.so")).succeeded();
    let room = "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=8192";
    for recorder in ["", "$TACHOS record --heap=exact"] {
        let ended = job.shell(&format!("{room} {recorder} ./app ./plain.so ./plain.so ./own.so ./jemalloc.so"));
        assert_eq!(ended.succeeded().stdout, "0 1 1 11 1024");
    }
    assert_eq!(totals(&job, "plugged"), [3, 28, 0]);
}

#[test]
fn a_forked_child_that_changes_its_root_is_recorded() {
    let job = Job::with_app(
        r#"int main(void) {
            static void *volatile block;
            if (fork() == 0) {
                assert(chroot(".") == 0);
                block = malloc(5000000);
                _exit(!block);
            }
            wait(NULL);
        }"#,
    );
    job.shell("unshare -Ur $TACHOS record --heap=exact ./app").succeeded();
    assert_eq!(job.report(&[])["heap"]["bytes"], 5_000_000);
}

#[test]
fn loading_the_probe_is_not_the_programs_allocation() {
    let job = Job::with_app(r#"int main(void) { regions("step", 1); return !strdup("four"); }"#);
    job.record("--heap=exact ./app");
    assert!(!folded(&job, &[]).contains("dlopen"), "{}", folded(&job, &[]));
}

#[test]
fn the_watching_thread_leaves_for_a_new_namespace_and_comes_back() {
    let job = Job::with_app(
        r#"#include <sched.h>
        int main(void) {
            char *volatile block = memset(malloc(100000), 1, 100000);
            assert(!dlopen("absent.so", RTLD_NOW) && unshare(CLONE_NEWUSER) == 0 && dlerror());
            usleep(1500000);
            free(block);
        }"#,
    );
    job.record("--heap=exact --heap-access ./app");
    assert!(job.report(&[])["heap"]["measured_bytes"].as_u64() >= Some(100_000));
}
