//! PAPI's high-level API, `report` on its output, and `record --papi`.

use serde_json::Value;

use crate::job::Job;
use crate::papi::{DEBIAN, conda, installed};

const FAULTS: &str = "PAPI_EVENTS=perf::TASK-CLOCK,perf::PAGE-FAULTS";
const ALWAYS: &str = "1000|1|10 300|2|6";

fn with_app() -> Job {
    let job = installed();
    job.build_for(DEBIAN, "papi_regions.c");
    job
}

/// Each region's name, calls and hundreds of faults.
#[track_caller]
fn regions(job: &Job, folder: &str) -> String {
    let row = |region: &Value| {
        let faults = region["events"]["perf::PAGE-FAULTS"]["total"].as_f64().unwrap();
        format!("{}|{}|{}", region["name"].as_str().unwrap(), region["calls"], (faults / 100.0).round())
    };
    let mut rows: Vec<_> = job.report(&[folder])["regions"].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows.join(" ")
}

fn only_file(job: &Job, folder: &str) -> Value {
    let [name] = &job.files(folder)[..] else { panic!("{:?}", job.files(folder)) };
    serde_json::from_slice(&std::fs::read(job.path(folder).join(name)).unwrap()).unwrap()
}

#[test]
fn no_finished_region_is_lost() {
    let job = with_app();
    for (scene, expected) in [
        ("quotes", "1000|1|10 300|2|6 a\"b\\\n|1|1"),
        ("unclosed", ALWAYS),
        ("overlapping", "1000|1|10 200|1|2 300|2|6 500|1|5"),
        ("signal 15", ALWAYS),
        ("signal 9", ALWAYS),
        ("fork", "1000|1|10 300|2|6 5000|1|50"),
        ("threads", "1000|1|10 300|22|66"),
    ] {
        let ended = job.on_ours(&format!("rm -rf papi_hl_output*; {FAULTS} ./app {scene}; echo $?"));
        let signal = scene.strip_prefix("signal ").map(|number| 128 + number.parse::<i32>().unwrap());
        assert_eq!(ended.stdout.trim(), signal.unwrap_or(0).to_string(), "{ended:#?}");
        assert_eq!(ended.stderr.contains("never ended"), scene == "unclosed");
        assert_eq!(regions(&job, "papi_hl_output"), expected, "{scene}");
    }
    job.on_ours("PAPI_OUTPUT_DIRECTORY=deep ./app deep").succeeded();
    assert_eq!(job.report(&["deep/papi_hl_output", "--name", "deep"])["regions"][0]["calls"], 100);
}

#[test]
fn the_file_has_the_shape_of_papis_own() {
    fn shape(value: &Value) -> Value {
        match value {
            Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), shape(value))).collect(),
            other => other.is_string().into(),
        }
    }
    let (job, conda) = (installed(), conda());
    job.build_for(&conda, "papi_regions.c");
    job.shell(&format!("{FAULTS} PAPI_OUTPUT_DIRECTORY=real LD_LIBRARY_PATH={conda}/lib ./app")).succeeded();
    job.on_ours(&format!("{FAULTS} ./app")).succeeded();
    assert_eq!(shape(&only_file(&job, "papi_hl_output")), shape(&only_file(&job, "real/papi_hl_output")));
    assert_eq!(regions(&job, "real/papi_hl_output"), ALWAYS);
}

#[test]
fn a_misspelt_event_is_named_and_the_others_count() {
    let job = with_app();
    let warning = job.on_ours("PAPI_EVENTS=perf::TASK-CLOK,perf::PAGE-FAULTS ./app").succeeded().stderr;
    assert!(warning.contains("perf::TASK-CLOK is not counted") && warning.contains("nearest: task-clock"), "{warning}");
    assert_eq!(regions(&job, "papi_hl_output"), ALWAYS);
}

#[test]
fn ranks_are_summed_as_papis_script_sums_them() {
    let job = with_app();
    let events = "PAPI_EVENTS=perf::TASK-CLOCK,PAPI_TOT_INS,PAPI_TOT_CYC,PAPI_FP_OPS";
    job.on_ours(&format!("for rank in 0 1 2; do {events} PMI_RANK=$rank ./app long & done; wait")).succeeded();
    assert_eq!(job.files("papi_hl_output"), ["rank_000000.json", "rank_000001.json", "rank_000002.json"]);
    let script = format!("/usr/bin/python3 {}/bin/papi_hl_output_writer.py --source_dir papi_hl_output", conda());
    let printed = job.shell(&format!("{script} --format json --type summary --notation derived >&2 && cat papi*.json"));
    let theirs = &serde_json::from_str::<Value>(&printed.succeeded().stdout).unwrap()["20000"];
    let ours = &job.report(&["papi_hl_output", "--name", "20000"])["regions"][0];
    assert_eq!((&ours["calls"], &ours["ranks"]), (&theirs["Region count"], &theirs["Number of ranks"]));
    // The script rounds to hundredths, and that before it divides by the time.
    let seconds = ours["events"]["real_time_nsec"]["total"].as_f64().unwrap() / 1e9;
    let rounding = seconds / (seconds * 100.0).round() * 100.0;
    for (metric, factor) in [("Real time in s", 1.0), ("CPU time in s", 1.0), ("IPC", 1.0), ("MFLOPS/s", rounding)] {
        let (ours, theirs) = (ours["metrics"][metric].as_f64().unwrap() * factor, theirs[metric].as_f64().unwrap());
        assert!((ours - theirs).abs() < 0.011, "{metric}: {ours} and {theirs}");
    }
}

#[test]
fn files_of_papi_6_are_read_and_a_cut_one_gives_what_is_whole() {
    let (job, sample) = (Job::new(), include_str!("../samples/papi-6.0.json"));
    job.shell("mkdir old").succeeded();
    job.write("old/rank_0000", sample);
    job.write("old/rank_0001", format!("\u{feff}{}", sample.replace('\n', "\r\n")));
    assert_eq!(regions(&job, "old"), "read|2|2 solve|12|24");
    let solve = &job.report(&["old", "--name", "solve"])["regions"][0];
    assert_eq!((&solve["ranks"], &solve["metrics"]["Real time in s"]), (&2.into(), &2.0.into()));
    job.write("old/rank_0001", &sample[..sample.find("\"read\"").unwrap() + 20]);
    assert_eq!(regions(&job, "old"), "read|1|1 solve|10|22");
    assert!(job.report(&["old"])["warnings"][0].as_str().unwrap().contains("rank_0001"));
}

#[test]
fn record_swaps_the_library_past_an_rpath_and_keeps_regions_with_their_counts() {
    let (job, conda) = (installed(), conda());
    let rpath = format!("papi_regions.c -Wl,--disable-new-dtags,-rpath,{conda}/lib");
    job.build_for(&conda, &format!("{rpath} -shared -fPIC"));
    job.shell("mv app plugin.so").succeeded();
    job.build_for(&conda, &rpath);
    let loading = "import ctypes as c; c.CDLL(\"./plugin.so\").main(2, (c.c_char_p * 2)(b\"\", b\"overlapping\"))";
    // PAPI itself refuses regions that overlap.
    for command in ["./app overlapping", &format!("/usr/bin/python3 -c '{loading}'")] {
        job.shell(&format!("$TACHOS record --papi -- env -i {FAULTS} {command}")).succeeded();
        assert_eq!(job.regions(), "1000|1 200|1 300|2 500|1");
        let report = job.report(&[]);
        let counts = report["region_counts"].as_array().unwrap().iter().filter(|it| it["name"] == "perf::PAGE-FAULTS");
        let mut hundreds: Vec<_> = counts.map(|it| (it["value"].as_f64().unwrap() / 100.0).round() as i64).collect();
        hundreds.sort();
        assert_eq!(hundreds, [2, 5, 6, 10]);
    }
}

#[test]
fn a_run_right_after_another_is_not_added_to_it() {
    let job = with_app();
    for (folder, rank) in [("alone", ""), ("ranked", "PMI_RANK=0")] {
        job.on_ours(&format!("for run in 1 2 3; do {FAULTS} {rank} PAPI_OUTPUT_DIRECTORY={folder} ./app; done"))
            .succeeded();
        assert_eq!(regions(&job, &format!("{folder}/papi_hl_output")), ALWAYS);
        assert_eq!(job.files(folder).len(), 3);
    }
}
