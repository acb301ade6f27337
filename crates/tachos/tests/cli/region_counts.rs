//! `record -e` and `--sample-on`.

use crate::job::{Job, share};
use crate::stat::with_pages;

const COUNTED: &str = "#define COUNTED(name, work) (roctxRangePushA(name), (work), roctxRangePop())";

/// Each region's calls, and its total of a counter in hundreds, since a thread's first calls fault in a little code.
fn hundreds(job: &Job, counter: &str, options: &[&str]) -> String {
    let report = job.report(options);
    let rows = report["region_counts"].as_array().unwrap().iter().filter(|row| row["name"] == counter);
    let text = |row: &serde_json::Value| {
        format!(
            "{}|{}|{}",
            row["path"].as_str().unwrap(),
            row["calls"],
            (row["value"].as_f64().unwrap() / 100.0).round()
        )
    };
    let mut rows: Vec<_> = rows.map(text).collect();
    rows.sort();
    rows.join(" ")
}

#[test]
fn each_call_has_its_own_faults_and_a_name_counts_them_once() {
    let job = with_pages(&format!(
        r#"{COUNTED}
        void *work(void *_) {{ COUNTED("thread", touch(700)); return NULL; }}
        void descend(int depth) {{ COUNTED("recursive", (touch(100), depth ? descend(depth - 1) : (void)0)); }}
        int main() {{
            roctxRangePushA("outer");
            for (int call = 0; call < 10; call++) COUNTED("inner", touch(200));
            touch(1000), in_thread(work, NULL), roctxRangePop();
            descend(3);
            if (!fork()) return COUNTED("child", touch(500)), 0;
            wait(NULL);
            syscall(SYS_close_range, 3, ~0U, 0);
            COUNTED("after closing", touch(300));
        }}"#
    ));
    job.record("-e page-faults:u,io:::rchar ./app");
    let all = hundreds(&job, "page-faults:u", &[]);
    assert_eq!(all, "child|1|5 inner|10|20 outer|1|30 recursive|1|4 thread|1|7");
    assert!(job.prose().contains("closing descriptors") && job.regions().starts_with("after closing|1"));
    assert_eq!(hundreds(&job, "page-faults:u", &["--from", "0s"]), all);
    assert_eq!(hundreds(&job, "page-faults:u", &["--name", "outer"]), "inner|10|20 outer|1|30");
    let exact = "SELECT count(*) FROM region_counts WHERE region = 'inner' AND counter LIKE 'page%' AND value = 200";
    assert!(job.number(exact) >= 8);

    job.shell("cp tachos.db one.db && $TACHOS record -q -e page-faults:u -o two.db ./app && $TACHOS merge one.db two.db -o tachos.db")
        .succeeded();
    assert!(hundreds(&job, "page-faults:u", &["--name", "inner"]) == "inner|20|40");
}

#[test]
fn a_ratio_is_of_the_totals_and_what_cannot_be_counted_is_said() {
    let job = with_pages(&format!(
        r#"{COUNTED}
        int main() {{ COUNTED("step", touch(1000)), COUNTED("step", touch(3000)); }}"#
    ));
    job.write("mine.csv", "EVENT,slowness,DERIVED_INFIX,N0/N1,task-clock,page-faults:u");
    job.shell("TACHOS_SYSROOT=. PAPI_USER_EVENTS_FILE=mine.csv $TACHOS record -q -e slowness,cpu_energy ./app")
        .succeeded();
    let sum =
        |counter| job.number(&format!("SELECT CAST(sum(value) AS INT) FROM region_counts WHERE counter = '{counter}'"));
    let rows = &job.report(&[])["region_counts"];
    assert_eq!(rows.as_array().unwrap().len(), 1);
    assert_eq!(rows[0]["value"].as_f64().unwrap(), sum("task-clock") as f64 / sum("page-faults:u") as f64);
    assert!(job.prose().contains("cpu_energy is not counted"));

    job.record("-e page-faults true");
    assert!(job.prose().contains("-e counted nothing"));
}

#[test]
fn samples_on_an_event_weigh_as_much_as_it() {
    let job = with_pages(
        "__attribute__((noinline)) void few() { touch(5000), getpid(); }
        __attribute__((noinline)) void many() { touch(15000), getpid(); }
        int main() { few(), many(); }",
    );
    job.record("--sample-on page-faults --sample-every 50 ./app");
    let folded = job.folded(&["--stacks", "event"]);
    assert!((share(&folded, ";many;touch") - 0.75).abs() < 0.03, "{folded}");
    let report = job.report(&[]);
    let top = &report["event_functions"][0];
    assert!(top["name"] == "touch" && (19_500..20_100).contains(&top["self_events"].as_u64().unwrap()), "{top}");
    assert_eq!(report["sampling"]["event"], "page-faults");
}
