//! `stat`, `list` and `doctor`.

use rustix::process::Signal;
use serde_json::Value;

use crate::gpu_sources::put;
use crate::job::{Job, binary, wait_until};

pub fn with_pages(source: &str) -> Job {
    Job::with_app(&format!("{}\n{source}", include_str!("../programs/pages.h")))
}

fn with_toucher() -> Job {
    with_pages("int main(int count, char **words) { touch(atol(words[1])); }")
}

fn counts(job: &Job) -> Value {
    serde_json::from_slice(&std::fs::read(job.path("counts")).unwrap()).unwrap()
}

/// `variables` go before the command's name.
fn stat_with(job: &Job, variables: &str, words: &str) -> Value {
    job.shell(&format!("{variables} $TACHOS stat --format json -o counts {words}")).succeeded();
    counts(job)
}

fn stat(job: &Job, words: &str) -> Value {
    stat_with(job, "", words)
}

fn first(counts: &Value) -> f64 {
    counts["events"][0]["value"].as_f64().unwrap_or_else(|| panic!("{counts:#}"))
}

#[test]
fn touched_pages_are_faults_as_perf_counts_them() {
    let job = with_toucher();
    let [none, many] = [0, 5000].map(|pages| first(&stat(&job, &format!("-r 5 -e page-faults:u ./app {pages}"))));
    assert!((many - none - 5000.0).abs() < 5.0, "{none} {many}");
    let theirs = job.shell("perf stat -r 5 -x, -e page-faults:u ./app 5000").succeeded().stderr;
    let theirs: f64 = theirs.split(',').next().unwrap().parse().unwrap();
    assert!((many - theirs).abs() < 5.0, "{many} {theirs}");
}

#[test]
fn sources_mix_and_what_cannot_be_counted_is_no_zero() {
    let job = Job::new();
    let names = ["perf::TASK-CLOCK", "rapl:::PACKAGE_ENERGY:PACKAGE0", "io:::wchar", "context-switches", "cpu_time"];
    let work = "sh -c 'sleep 0.01; exec dd if=/dev/zero of=/dev/null bs=1M count=2000 status=none'";
    let counts = stat_with(&job, "TACHOS_SYSROOT=", &format!("-e {} {work}", names.join(",")));
    let events = counts["events"].as_array().unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["name"])), names.each_ref());
    assert!(events[1]["value"].is_null() != events[1]["error"].is_null());
    assert!(events[2]["value"] == 2000 << 20 && events[3]["value"].as_i64() > Some(0), "{counts:#}");
    assert!((0.5..1.5).contains(&(first(&counts) / events[4]["value"].as_f64().unwrap())), "{counts:#}");
    let text = job.shell("TACHOS_SYSROOT=. $TACHOS stat -e faults,cpu_energy true").succeeded().stderr;
    assert!(text.contains("not counted") && text.contains("faults"), "{text}");
}

#[test]
fn it_ends_as_the_command_did_and_refuses_wrong_names() {
    let job = Job::new();
    job.tachos(&["stat", "sh", "-c", "exit 7"]).failed(7, "task-clock");
    job.tachos(&["stat", "absent"]).failed(127, "command not found");
    job.tachos(&["stat", "-e", "page-fualts", "touch", "ran"]).failed(2, "nearest: page-faults");
    job.tachos(&["stat", "-e", "@cach", "touch", "ran"]).failed(2, "@cache");
    assert!(!job.path("ran").exists());
}

#[test]
fn repeats_have_students_interval() {
    let job = with_toucher();
    job.write("growing", "echo >> runs; exec ./app $((1000 * $(wc -l < runs)))");
    let counts = stat(&job, "-r 3 -e page-faults:u --no-inherit sh growing");
    let margin = counts["events"][0]["margin_95"].as_f64().unwrap();
    assert!((margin / (4.303 * 1000.0 / 3_f64.sqrt()) - 1.0).abs() < 0.02, "{counts:#}");
}

#[test]
fn intervals_and_threads_add_up_to_the_total() {
    let job = with_pages(
        "void *work(void *pages) { usleep(200000), touch((long)pages); return NULL; }
        int main() { in_thread(work, (void *)1000), in_thread(work, (void *)3000); }",
    );
    let counts = stat(&job, "-e page-faults:u -I 20 --per-thread ./app");
    let parts = |key: &str| Vec::from_iter(counts[key].as_array().unwrap().iter().map(first));
    let (intervals, mut threads) = (parts("intervals"), parts("threads"));
    assert!(
        intervals.len() > 1 && [&intervals, &threads].map(|parts| parts.iter().sum::<f64>()) == [first(&counts); 2]
    );
    threads.sort_by(f64::total_cmp);
    assert_eq!(Vec::from_iter(threads.iter().map(|faults| (faults / 1000.0).round())), [0.0, 1.0, 3.0]);
}

#[test]
fn a_running_process_is_counted_until_it_is_interrupted() {
    let job = with_pages("int main() { meet(), touch(2000), meet(); }");
    let mut app = job.start(&mut job.command("./app"));
    app.meet();
    let words = format!("stat --format json -o counts -e page-faults:u -I 10 -p {}", app.pid().as_raw_pid());
    let counting = job.start(job.command(binary()).args(words.split(' ')));
    wait_until("it counts", || job.path("counts").metadata().is_ok_and(|file| file.len() > 0));
    app.release();
    app.meet();
    counting.signal(Signal::INT);
    counting.finish().succeeded();
    assert!((2000.0..2020.0).contains(&first(&counts(&job))));
}

pub fn with_powercap(job: &Job) {
    let files = [("name", "package-0"), ("energy_uj", "1000000"), ("max_energy_range_uj", "262143328850")];
    for (name, text) in files.into_iter().chain([("constraint_0_power_limit_uw", "45000000")]) {
        put(job, &format!("root/sys/class/powercap/intel-rapl:0/{name}"), format!("{text}\n"));
    }
}

#[test]
fn a_cap_is_put_back_after_a_signal_and_energy_has_its_power() {
    let job = Job::new();
    with_powercap(&job);
    let script = "cd root/sys/class/powercap/*; cat con*; echo 7000000 1<> energy_uj; echo here; exec sleep 60";
    let mut command = job.command(binary());
    command.args("stat --format json -o counts -e @energy --set powercap:::POWER_LIMIT_A_UW:ZONE0=20000000".split(' '));
    let mut running = job.start(command.args(["sh", "-c", script]).env("TACHOS_SYSROOT", "root"));
    assert_eq!(running.line(), "20000000");
    running.meet();
    running.signal(Signal::TERM);
    running.finish();
    assert_eq!(job.shell("cat root/sys/class/powercap/*/con*").stdout, "45000000\n");
    let counts = counts(&job);
    assert!(counts["events"][0]["name"] == "cpu_energy" && first(&counts) == 6e6 && counts["signal"] == 15);
    assert!(counts["events"][1]["unit"] == "W" && counts["events"][1]["value"].as_f64() > Some(0.1));
}

#[test]
fn runs_that_overlap_leave_the_cap_as_the_first_found_it() {
    let job = Job::new();
    with_powercap(&job);
    let start = |cap| {
        let mut command = job.command(binary());
        command.args(["stat", "-e", "faults", "--set", &format!("powercap:::POWER_LIMIT_A_UW:ZONE0={cap}")]);
        let mut running =
            job.start(command.args(["sh", "-c", "echo here; exec sleep 60"]).env("TACHOS_SYSROOT", "root"));
        running.meet();
        running
    };
    for caps in [[20_000_000, 20_000_000], [20_000_000, 30_000_000]] {
        for running in caps.map(start) {
            running.signal(Signal::ALARM);
            running.finish();
        }
        assert_eq!(job.shell("cat root/sys/class/powercap/*/con*").stdout, "45000000\n");
    }
}

#[test]
fn an_event_of_an_absent_pmu_leaves_the_others_counting() {
    let counts = stat(&Job::new(), "-e faults,absent_imc/event=1,umask=2/ true");
    assert!(
        first(&counts) > 0.0 && counts["events"][1]["error"].as_str().unwrap().contains("no PMU called absent_imc")
    );
}

#[test]
fn a_users_formula_may_come_out_below_zero() {
    let job = Job::new();
    job.write("mine.csv", "CPU,perf\nEVENT,below,DERIVED_INFIX,N0-2*N0,page-faults:u\n");
    let counts = stat_with(&job, "PAPI_USER_EVENTS_FILE=mine.csv", "-e faults:u,below true");
    assert_eq!(counts["events"][1]["value"].as_f64(), Some(-first(&counts)));
}

#[test]
fn users_define_events_in_papis_form() {
    let job = with_toucher();
    let lines = "\u{feff}CPU,perf\r\nEVENT,twice,DERIVED_INFIX,2*N0,page-faults:u,LDESC,\"Two, for each\"\r\n\
                 PRESET,PAPI_TOT_INS,DERIVED_SUB,twice,page-faults:u\r\nEVENT,broken,DERIVED_ADD,fualts\r\n";
    job.write("mine.csv", lines);
    let variable = "PAPI_USER_EVENTS_FILE=mine.csv";
    let counts = stat_with(&job, variable, "-e faults:u,twice,PAPI_TOT_INS ./app 100");
    assert_eq!([1, 2].map(|index| counts["events"][index]["value"].as_f64().unwrap() / first(&counts)), [2.0, 1.0]);
    job.shell(&format!("{variable} $TACHOS stat -e broken true"))
        .failed(2, "mine.csv:4: broken: no event is called fualts");
    assert!(job.shell(&format!("{variable} $TACHOS list twice")).stdout.contains("Two, for each"));
    assert!(job.shell(&format!("{variable} $TACHOS doctor")).stdout.contains("mine.csv:4"));
}

#[test]
fn what_is_listed_as_available_can_be_counted() {
    let job = Job::new();
    let listed = job.tachos(&["list", "--format", "json", "fault"]).succeeded().stdout;
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    assert!(listed.iter().any(|event| event["name"] == "minor-faults" && event["available"] == 1));
    for event in listed.iter().filter(|event| event["source"] != "appio") {
        let counted = stat(&job, &format!("-e {} true", event["name"]));
        assert_eq!(counted["events"][0]["value"].is_null(), event["available"] == 0, "{event}");
    }
    let forced = job.shell("LIBPFM_FORCE_PMU=spr $TACHOS list @topdown").succeeded().stdout;
    assert!(forced.contains("Where the pipeline's slots went") && forced.contains("backend_bound"), "{forced}");
    job.tachos(&["list", "libmsr"]).failed(1, "rapl");
}

#[test]
fn doctor_tries_each_runtime() {
    let job = Job::new();
    job.write("broken.c", "int cuInit() { return *(volatile int *)0; }");
    job.shell("cc -shared -fPIC broken.c -o libcuda.so.1").succeeded();
    let script = format!("LD_LIBRARY_PATH=. ROCM_PATH={} $TACHOS doctor --format csv", crate::hip::runtime());
    let table = job.shell(&script).succeeded().stdout;
    for line in [
        "Runtimes,OpenCL,1,",
        "Runtimes,\"OpenMP, LLVM's\",1,",
        "Runtimes,\"OpenMP, GCC's\",1,",
        "Runtimes,CUDA,0,starting it ended the process",
        "Perf events,software events,1,",
        "Counter sources,vmware,0,",
    ] {
        assert!(table.contains(line), "{line} in {table}");
    }
    assert!(table.contains("Runtimes,HIP,1,") || table.contains("check that /dev/kfd exists"), "{table}");
}
