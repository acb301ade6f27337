//! OpenMP programs on the real runtimes: LLVM's libomp and liboffload, and GCC's libgomp.

use std::os::unix::process::ExitStatusExt;

use serde_json::Value;

use crate::job::Job;
use crate::public_data::data;

const CLANG: &str = "clang-22";
const GCC: &str = "gcc";
const NOTES: &str = "SELECT count(*) FROM tachos_note WHERE source = 'OpenMP'";
const LINKED_KERNELS: &str = "SELECT count(*), count(DISTINCT k.name) FROM kernels k JOIN regions r USING (stack_id)
    WHERE r.name = 'omp target submit' AND k.name GLOB '__omp_offloading_*_l[0-9]*'";

/// A job with `./known`.
fn with_known(compiler: &str) -> Job {
    let job = Job::new();
    job.write("prelude.h", include_str!("../programs/prelude.h"));
    job.write("known.c", include_str!("../programs/omp_known.c"));
    job.shell(&format!("{compiler} -O1 -g -fopenmp known.c -o known")).succeeded();
    job
}

fn with_offload(source: impl AsRef<[u8]>, flags: &str) -> Job {
    let job = Job::new();
    job.write("offload.cpp", source);
    let device = format!("-fopenmp-targets={}-pc-linux-gnu", std::env::consts::ARCH);
    job.shell(&format!("clang++-22 -O1 -g -fopenmp {device} offload.cpp {flags}")).succeeded();
    job
}

/// Records a shell's command, which must print what it does alone, and lose nothing.
#[track_caller]
fn record(job: &Job, command: &str) -> String {
    let alone = job.shell(&format!("env {command}")).succeeded();
    let recorded = job.shell(&format!("$TACHOS record --quiet -- env {command}")).succeeded();
    assert_eq!((&recorded.stdout, &recorded.stderr), (&alone.stdout, &alone.stderr));
    assert_eq!(job.losses(), "");
    recorded.stdout
}

/// How often a construct was recorded in a function.
#[track_caller]
fn count(job: &Job, construct: &str, function: &str) -> i64 {
    job.number(&format!("SELECT count(*) FROM regions WHERE name GLOB 'omp {construct} @ {function} *'"))
}

#[track_caller]
fn region<'a>(report: &'a Value, function: &str) -> &'a Value {
    let mut regions = report["parallel_regions"].as_array().unwrap().iter();
    regions.find(|row| row["name"].as_str().unwrap().starts_with(function)).unwrap_or_else(|| panic!("{report:#}"))
}

#[track_caller]
fn assert_nested(job: &Job) {
    let crossings = "SELECT count(*) FROM regions a JOIN regions b USING (pid, tid)
        WHERE a.start < b.start AND b.start < a.end AND a.end < b.end";
    assert_eq!((job.number(crossings), job.open_regions()), (0, String::new()));
}

fn tour(compiler: &str) -> Job {
    let job = with_known(compiler);
    record(&job, "./known tour");
    assert_nested(&job);
    for (construct, function, expected) in [
        ("parallel", "loops", 5),
        ("implicit task", "loops", 15),
        ("task", "fan_out", 62),
        ("critical", "locks", 3),
        ("ordered", "locks", 6),
        ("parallel", "inner", 10),
        ("implicit task", "inner", 30),
        ("barrier", "inner", 30),
    ] {
        assert_eq!(count(&job, construct, function), expected, "{construct} in {function}: {}", job.regions());
    }
    // Each of the 62 tasks may split a wait in two.
    assert!((63..=125).contains(&count(&job, "taskwait", "tasks")), "{}", job.regions());
    let within_waits = "SELECT count(*) FROM regions a JOIN regions b USING (pid, tid)
        WHERE (a.name GLOB 'omp taskwait *' OR a.name GLOB 'omp barrier *') AND a.start < b.start AND b.start < a.end";
    assert_eq!(job.number(within_waits), 0);
    let [stored, scanned] = [&[][..], &["--from", "0s"]].map(|options| job.report(options));
    assert_eq!(stored["parallel_regions"], scanned["parallel_regions"]);
    let inner = region(&stored, "inner known.c:");
    assert!(inner["calls"] == 10 && inner["threads"] == 3 && job.number(NOTES) == 0, "{inner}");
    job
}

#[test]
fn ompt_gives_every_construct_once() {
    let job = tour(CLANG);
    for (construct, function, expected) in
        [("loop", "loops", 9), ("sections", "loops", 3), ("single", "tasks", 1), ("lock", "locks", 9)]
    {
        assert_eq!(count(&job, construct, function), expected, "{construct} in {function}: {}", job.regions());
    }
    record(&job, "./known untied");
    assert_nested(&job);
}

#[test]
fn libgomp_gives_regions_tasks_and_waits() {
    let job = tour(GCC);
    record(&job, "./known untied");
    assert_eq!(count(&job, "task", "untied"), 80);
}

#[test]
fn gccs_code_on_llvms_runtime_is_recorded_once() {
    let job = with_known(GCC);
    job.shell("gcc -O1 -g -fopenmp -c known.c && gcc known.o -l:libomp.so.5 -o known").succeeded();
    record(&job, "./known inner");
    assert_eq!([count(&job, "parallel", "inner"), count(&job, "implicit task", "inner")], [1, 3]);
}

#[test]
fn imbalance_is_the_time_that_threads_wait() {
    for compiler in [CLANG, GCC] {
        let job = with_known(compiler);
        job.shell("OMP_WAIT_POLICY=passive $TACHOS record --quiet ./known balance").succeeded();
        let report = job.report(&[]);
        for (function, expected) in [
            ("lopsided", [300, 100, 0]),
            ("alternating", [300, 100, 0]),
            ("shared_out", [300, 0, 0]),
            ("contended", [300, 75, 75]),
            ("depending", [300, 150, 0]),
            ("broadcasting", [300, 150, 0]),
            ("task_looping", [300, 150, 0]),
        ] {
            let row = region(&report, function);
            let found = ["total_ns", "imbalance_ns", "locks_ns"].map(|key| row[key].as_i64().unwrap() / 1_000_000);
            let is_near = found.iter().zip(expected).all(|(found, expected)| (-35..70).contains(&(found - expected)));
            assert!(is_near && row["threads"] == 2, "{compiler}: {row}");
        }
        assert!(job.prose().contains("Parallel regions Calls Threads Total Imbalance"));
    }
}

#[test]
fn imbalance_is_not_added_up_over_ranks() {
    let job = with_known(GCC);
    let rank = "OMP_WAIT_POLICY=passive PMI_RANK=$rank PMI_SIZE=4 $TACHOS record -q -o job ./known lopsided";
    job.shell(&format!("for rank in 0 1 2 3; do {rank} & done; wait")).succeeded();
    let finding = &job.report(&["job"])["findings"][0];
    let saving = finding["saving_ns"].as_u64().unwrap();
    assert!(finding["kind"] == "thread_imbalance" && (60_000_000..170_000_000).contains(&saving), "{finding}");
}

#[test]
fn a_killed_job_ends_waits_with_their_team() {
    for compiler in [CLANG, GCC] {
        let job = with_known(compiler);
        assert_eq!(job.start_recording("./known killed").finish().status.signal(), Some(9));
        let late = "SELECT max(end) - (SELECT end FROM regions WHERE name GLOB 'omp parallel *') FROM regions";
        assert_eq!((job.number(late), count(&job, "barrier", "lopsided")), (0, 2), "{compiler}");
        assert_nested(&job);
        assert_eq!(job.start_recording("./known hung").finish().status.signal(), Some(9));
        let report = job.report(&[]);
        let hung = region(&report, "hung");
        assert!(hung["open"] == 1 && hung["imbalance_share"].as_f64().unwrap() > 0.3, "{compiler}: {hung}");
    }
}

#[test]
fn forked_and_spawned_workers_are_recorded() {
    for (compiler, expected) in [(CLANG, "3 6"), (GCC, "3 3")] {
        let job = with_known(compiler);
        let by_process = "SELECT count(*) FROM regions WHERE name GLOB 'omp implicit task @ inner *' GROUP BY pid";
        record(&job, "./known forked");
        assert_eq!(job.sql(&format!("{by_process} ORDER BY 1")), expected);
        record(&job, "sh -c 'env -i ./known inner; env -i ./known inner'");
        assert_eq!(job.sql(by_process), "3 3");
    }
}

/// As with Python's wheels, each library has its own runtime, which is not global.
#[test]
fn runtimes_that_are_loaded_late_stay_apart() {
    let job = Job::new();
    let source = "#include <omp.h>
        int NAME(void) {
            int sum = 0;
            #pragma omp parallel num_threads(3) reduction(+ : sum)
            {
                #pragma omp barrier
                sum += omp_get_thread_num();
            }
            return sum;
        }
        __attribute__((constructor)) static void early(void) { NAME(); }";
    job.write("plugin.c", source);
    job.shell(
        "build() { $1 -g -shared -fPIC -fopenmp -DNAME=$2 plugin.c -o $2.so; }
        build gcc first && build gcc again && build clang-22 llvm",
    )
    .succeeded();
    let script = "import ctypes, _ctypes
runtime = ctypes.CDLL('libgomp.so.1')
for name in ['first', 'again', 'llvm', 'first']:
    library = ctypes.CDLL(f'./{name}.so')
    print(library[name]())
    if name != 'llvm': _ctypes.dlclose(library._handle)";
    job.write("script.py", script);
    assert_eq!(record(&job, &format!("{} script.py", crate::job::python())), "3\n".repeat(4));
    assert_eq!(["first", "again", "llvm"].map(|name| count(&job, "implicit task", name)), [12, 6, 6]);
}

#[test]
fn another_tool_keeps_its_place() {
    let job = with_known(CLANG);
    let tool = r#"#include <omp-tools.h>
        #include <stdio.h>
        static void begin(void) { puts("a region"); }
        static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
            return ((ompt_set_callback_t)lookup("ompt_set_callback"))(ompt_callback_parallel_begin, begin);
        }
        static void finalize(ompt_data_t *data) {}
        ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
            static ompt_start_tool_result_t tool = {initialize, finalize};
            return &tool;
        }"#;
    job.write("tool.c", tool);
    job.shell(
        "clang-22 -shared -fPIC tool.c -o tool.so && clang-22 -fopenmp known.c tool.c -o within &&
        clang-22 -fopenmp known.c -l:libomp.so.5 $PWD/tool.so -o linked",
    )
    .succeeded();
    for (command, cause) in [
        ("./within inner", "has an OMPT tool of its own"),
        ("./linked inner", "has an OMPT tool of its own"),
        ("OMP_TOOL_LIBRARIES=./tool.so ./known inner", "another tool in OMP_TOOL_LIBRARIES"),
        ("sh -c 'OMP_TOOL_LIBRARIES=$OMP_TOOL_LIBRARIES:./tool.so ./known inner'", "another tool in"),
        ("OMP_TOOL=disabled ./known inner", "OMP_TOOL=disabled"),
    ] {
        assert_eq!(record(&job, command).contains("a region"), !command.contains("disabled"), "{command}");
        assert!(job.prose().contains(cause) && job.regions().is_empty(), "{command}: {}", job.prose());
    }
    let outside = job.shell("OMP_TOOL_LIBRARIES=./tool.so $TACHOS record ./known inner").succeeded();
    assert!(outside.stdout.contains("a region") && job.prose().contains("another tool in"), "{outside:?}");
}

#[test]
fn a_pause_leaves_out_whole_regions() {
    for compiler in [CLANG, GCC] {
        let job = with_known(compiler);
        job.record("--start-paused ./known tour");
        assert_eq!((job.regions(), job.losses()), (String::new(), String::new()));
    }
}

#[track_caller]
fn assert_twelve_launches(job: &Job) {
    assert_eq!(job.sql(LINKED_KERNELS), "12|3");
    assert_eq!(job.sql("SELECT DISTINCT total_calls FROM top_kernels"), "4");
    let copies = "SELECT c.name, r.name, count(*) FROM memory_copies c JOIN regions r USING (stack_id) GROUP BY 1, 2";
    assert_eq!(
        job.sql(copies),
        "MEMORY_COPY_DEVICE_TO_HOST|omp target copy from|12 MEMORY_COPY_HOST_TO_DEVICE|omp target copy to|24"
    );
    assert_eq!(job.sql("SELECT type, count(*) FROM memory_allocations GROUP BY 1"), "ALLOC|36 FREE|36");
}

#[test]
fn target_kernels_have_the_names_that_the_runtime_logs() {
    let job = with_offload(include_str!("../programs/omp_offload.cpp"), "-o offload");
    assert_eq!(record(&job, "OMP_TARGET_OFFLOAD=MANDATORY ./offload"), "126\n");
    assert_twelve_launches(&job);
    assert_eq!(job.number("SELECT sum(size) FROM memory_copies"), 4 * 3 * 1000 * (4 + 4 + 8));
    let log = job.shell("LIBOMPTARGET_INFO=16 ./offload").succeeded().stderr;
    let logged: Vec<_> =
        log.lines().filter_map(|line| line.split("Launching kernel ").nth(1)?.split(' ').next()).collect();
    assert_eq!(job.sql("SELECT name FROM kernels ORDER BY start"), logged.join(" "));
    let [stored, scanned] = [&[][..], &["--from", "0s"]].map(|options| job.report(options));
    for section in ["kernels", "copies", "allocations", "api_calls", "devices", "parallel_regions"] {
        assert!(stored[section][0].is_object() && stored[section] == scanned[section], "{section}");
    }
    assert_eq!(record(&job, "OMP_TARGET_OFFLOAD=DISABLED ./offload"), "126\n");
    assert_eq!(job.sql(LINKED_KERNELS), "0|0");
}

#[test]
fn target_kernels_are_named_in_a_forked_worker_that_loads_them() {
    let job = with_offload(include_str!("../programs/omp_offload.cpp"), "-shared -fPIC -o offload.so");
    let script = "import ctypes, _ctypes, os
if os.fork(): print(os.wait()[1])
else:
    library = ctypes.CDLL('./offload.so')
    print(library.launch())
    _ctypes.dlclose(library._handle)";
    job.write("script.py", script);
    assert_eq!(record(&job, &format!("{} script.py", crate::job::python())), "126\n0\n");
    assert_twelve_launches(&job);
}

#[test]
fn vmul_passes_amds_rules_of_both_ages() {
    let Some(source) = data("../workloads/vmul.cpp") else { return };
    let job = with_offload(std::fs::read(source).unwrap(), "-O2 -o vmul");
    record(&job, "OMP_TARGET_OFFLOAD=MANDATORY ./vmul");
    assert_twelve_launches(&job);
    for age in ["2025-10", "2026-01"] {
        let rules = data(&format!("rules/{age}/openmp-target/kernel-rules.json")).unwrap();
        let rules = std::fs::read_to_string(rules).unwrap();
        // Only AMD's devices add that to a name.
        for (rules, status) in [(rules.replace(".kd", ""), 0), (rules, 65)] {
            job.write("rules.json", rules);
            assert_eq!(job.tachos(&["check", "tachos.db", "--rules", "rules.json"]).status.code(), Some(status));
        }
    }
}

#[test]
fn the_runtimes_helper_threads_are_no_parallel_region() {
    let source =
        "int main() { int x = 0;\n#pragma omp target nowait map(x)\nx++;\n#pragma omp taskwait\nreturn x - 1; }";
    let job = with_offload(source, "");
    record(&job, "./a.out");
    assert_eq!(
        job.sql("SELECT count(*), (SELECT count(*) FROM regions WHERE name GLOB 'omp parallel*') FROM kernels"),
        "1|0"
    );
}

#[test]
fn threadsanitizer_finds_no_race_with_libgomp() {
    let job = Job::new();
    job.write("app.c", "#include <unistd.h>\nint main(void) {\n#pragma omp parallel num_threads(2)\nusleep(1000);\n}");
    job.shell("gcc -fsanitize=thread -fopenmp app.c -o app").succeeded();
    // It cannot run under the address randomisation of some kernels.
    record(&job, "setarch -R ./app");
    assert!(job.prose().contains("would upset ThreadSanitizer"));
}
