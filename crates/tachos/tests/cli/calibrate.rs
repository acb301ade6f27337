//! `tachos calibrate`, on events that every machine has.

use serde_json::Value;

use crate::job::Job;
use crate::papi::conda;

fn rows(job: &Job, script: &str) -> Vec<Value> {
    serde_json::from_str(&job.shell(&format!("{script} --format json")).succeeded().stdout).unwrap()
}

#[test]
fn page_faults_are_identified_and_time_is_not() {
    let job = Job::new();
    for kernels in ["", "--all", "-dcr -dcw -ic"] {
        let rows = rows(&job, &format!("$TACHOS calibrate -e page-faults,major-faults,task-clock {kernels}"));
        let counts: Vec<_> = rows.iter().map(|row| row["counts"].as_str().unwrap()).collect();
        assert_eq!(counts, ["1 for each page fault", "nothing in these kernels", "unknown"], "{kernels}");
        assert_eq!(rows[0]["verdict"], "right");
    }
    let readings = rows(&job, "$TACHOS calibrate -e page-faults --page-faults --readings");
    let counts: Vec<_> = readings.iter().map(|row| row["per_turn"].as_f64().unwrap().round()).collect();
    assert_eq!(counts, [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 2.0]);
}

#[test]
fn a_preset_with_the_wrong_event_is_caught() {
    let job = Job::new();
    job.write("presets.csv", "CPU,perf\nPRESET,PAPI_BR_INS,NOT_DERIVED,perf::PAGE-FAULTS\n");
    let text = job.shell("PAPI_CSV_EVENT_FILE=presets.csv $TACHOS calibrate").succeeded().stdout;
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains("wrong PAPI_BR_INS 1 for each page fault; it read 0 in a turn of \"calls\", not 17"),
        "{text}"
    );
    assert!(text.contains("right page-faults 1 for each page fault"), "{text}");
}

#[test]
fn the_toolkits_lists_are_read_as_people_save_them() {
    let job = Job::new();
    for list in
        ["page-faults 0\nNO_SUCH 1\n", "\u{feff}Event,Qualifiers\r\n\r\n# both\r\npage-faults,0\r\nNO_SUCH\t1 # old"]
    {
        job.write("list.txt", list);
        let rows = rows(&job, "$TACHOS calibrate -in list.txt -branch");
        assert!(rows.len() == 2 && rows[0]["verdict"] == "right" && rows[1]["error"].is_string(), "{rows:?}");
    }
    for (line, cause) in
        [("faults", "faults lacks its number"), ("faults -1", "-1 is no number"), ("a b 1", "\"a b 1\" is more")]
    {
        job.write("list.txt", format!("page-faults 0\n\n{line}\n"));
        job.tachos(&["calibrate", "--list", "list.txt"]).failed(1, &format!("list.txt:3: {cause}"));
    }
    job.tachos(&["calibrate", "--list", "/dev/zero"]).failed(1, "larger than 4 MiB");
    job.tachos(&["calibrate", "-e", "page-fualts"]).failed(2, "the nearest: page-faults");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn qualifiers_are_expanded() {
    let job = Job::new();
    let calibrate = format!("PAPI_LIBPFM_ROOT={} LIBPFM_FORCE_PMU=skl $TACHOS calibrate", conda());
    let [singles, pairs] = [1, 2].map(|count| rows(&job, &format!("{calibrate} -e faults,BR_INST_RETIRED -k {count}")));
    assert!(singles.iter().any(|row| row["name"] == "BR_INST_RETIRED:NEAR_CALL"), "{singles:?}");
    let masks = singles.len() - 1;
    assert_eq!(pairs.len() - 1, masks * (masks - 1) / 2);
}
