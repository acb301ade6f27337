//! `check`, by rule files and against golden traces.

use serde_json::{Value, json};

use crate::job::{Ended, Job, python};

fn check_rule(job: &Job, rule: Value, options: &[&str]) -> Ended {
    job.write("rules.json", json!({ "required_tables": [rule] }).to_string());
    job.tachos(&[&["check", "plain.db", "--rules", "rules.json"], options].concat())
}

fn rule(query: &str, comparison: &str, expected: Value) -> Value {
    let check = json!({ "query": query, "comparison": comparison, "expected_result": expected, "description": "Is <so>", "error_message": "Is not so" });
    json!({ "name": "t_1", "required_columns": [], "validation_queries": [check] })
}

fn with_tables() -> Job {
    let job = Job::new();
    job.shell(
        "sqlite3 plain.db 'CREATE TABLE t_1 (a, b); INSERT INTO t_1 VALUES (1, 2), (3, 4); CREATE TABLE t_2 (a)'",
    )
    .succeeded();
    job
}

#[test]
fn values_compare_as_in_the_validator() {
    let job = with_tables();
    for (query, comparison, expected, status) in [
        ("SELECT count(*) FROM {table_name};", "equals", json!(2), 0),
        ("SELECT 7, a AS count FROM {table_name}", "equals", json!(1), 0),
        ("SELECT 1.0", "equals", json!(true), 0),
        ("SELECT 9007199254740993", "equals", json!(9007199254740992u64), 65),
        ("SELECT '1'", "equals", json!(1), 65),
        ("SELECT '1'", "not_equals", json!(1), 0),
        ("SELECT 'b'", "greater_than", json!("a"), 0),
        ("SELECT 1 WHERE 0", "equals", json!(null), 0),
        ("SELECT NULL", "equals", json!(0), 65),
        ("SELECT 2", "greater_than", json!(2), 65),
        ("SELECT 2", "greater_than_or_equal", json!(2), 0),
        ("SELECT 2", "less_than", json!(2.5), 0),
        ("SELECT 3", "less_than_or_equal", json!(2), 65),
        ("SELECT NULL", "greater_than", json!(0), 1),
        ("SELECT '1'", "less_than", json!(2), 1),
        ("SELECT 1", "about", json!(1), 1),
        ("SELECT nothing FROM t_1", "about", json!(1), 65),
        ("SELECT 1; SELECT 1", "equals", json!(1), 65),
        ("DELETE FROM t_1 RETURNING a", "equals", json!(1), 65),
        ("ATTACH 'made.db' AS made", "equals", json!(null), 65),
    ] {
        let ended = check_rule(&job, rule(query, comparison, expected), &[]);
        assert_eq!(ended.status.code(), Some(status), "{query} {comparison}: {ended:?}");
    }
    assert_eq!((job.sql_in("plain.db", "SELECT count(*) FROM t_1"), job.files("").len()), ("2".into(), 3));
}

#[test]
fn tables_need_their_columns_and_rows() {
    let job = with_tables();
    for (rule, status, message) in [
        (
            json!({ "name_prefix": "t_", "required_columns": ["a"], "min_rows": 0, "commit": "any" }),
            0,
            "2 passed, 0 failed",
        ),
        (json!({ "name_prefix": "t_", "required_columns": ["a"] }), 65, "t_2: It has the required columns and rows"),
        (json!({ "name": "t_1", "required_columns": ["A", "b"] }), 65, "These columns are missing: A"),
        (json!({ "name": "T_1", "required_columns": [] }), 65, "no such table"),
        (json!({ "name": "t_1" }), 1, "rules.json is no rule file: missing field `required_columns` at line 1"),
        (json!({ "name": "t_1", "name_prefix": "t", "required_columns": [] }), 1, "exactly one of"),
        (
            json!({ "name": "t_1", "required_columns": [], "validation_queries": [{ "query": "", "description": "", "error_message": "" }] }),
            1,
            "`expected_result`",
        ),
    ] {
        let ended = check_rule(&job, rule, &[]);
        assert!(
            ended.status.code() == Some(status) && (ended.stdout.clone() + &ended.stderr).contains(message),
            "{ended:?}"
        );
    }
}

#[test]
fn the_command_line_is_the_validators() {
    let job = with_tables();
    job.tachos(&["check", "plain.db"]).failed(2, "give --rules or --golden");
    job.write(
        "default-rules.json",
        format!("\u{feff}{}\r\n", json!({ "required_tables": [rule("SELECT 1", "equals", json!(1))] })),
    );
    job.write("none.json", r#"{"required_tables": []}"#);
    job.tachos(&["check", "-db", "plain.db"]).succeeded();
    job.tachos(&["check", "--database", "plain.db", "-r", "none.json", "default-rules.json"]).succeeded();
    job.tachos(&["check", "--validation-rules", "default-rules.json"]).failed(64, "no trace was named");
    job.tachos(&["check", "plain.db", "--rules", "none.json"]).failed(1, "no rules");
    job.tachos(&["check", "plain.db", "--rules", "missing.json"]).failed(1, "cannot read missing.json");
    job.tachos(&["check", "missing.db"]).failed(1, "missing.db");
    job.tachos(&["check", "none.json"]).failed(1, "none.json is not a trace");
    job.tachos(&["check", "plain.db", "--fast"]).failed(2, "--fast");
    let mut for_others = rule("SELECT 1", "equals", json!(2));
    for_others["validation_queries"][0]["gpu_category_to_skip"] = json!(["apu"]);
    assert!(check_rule(&job, for_others, &["--gpu-category-to-skip", "apu"]).succeeded().stdout.contains("1 skipped"));
}

#[test]
fn a_failure_shows_the_query_and_both_values_in_each_format() {
    let job = with_tables();
    let failure = |format| {
        check_rule(
            &job,
            rule("SELECT max(a) FROM {table_name} WHERE a < 9", "less_than", json!(2)),
            &["--format", format],
        )
        .failed(65, "1 of 2 checks failed")
        .stdout
    };
    let details = "Is not so\nquery:    SELECT max(a) FROM t_1 WHERE a < 9\nexpected: less_than 2\nactual:   3";
    assert!(failure("text").replace("\n    ", "\n").contains(details));
    assert!(failure("csv").contains("failed,t_1,Is <so>,Is not so,SELECT max(a) FROM t_1 WHERE a < 9,less_than,2,3"));
    let document: Value = serde_json::from_str(&failure("json")).unwrap();
    assert_eq!([&document["passed"], &document["checks"][1]["actual"]], [&json!(false), &json!(3)]);
    job.write("junit.xml", failure("junit"));
    let script = "import xml.etree.ElementTree as t; r = t.parse('junit.xml').getroot(); print(r[0].get('failures'), r[0][1].get('name'), r[0][1][0].text)";
    assert_eq!(job.shell(&format!("{} -c \"{script}\"", python())).stdout, format!("1 Is <so> {details}\n"));
}

#[test]
fn an_endless_query_fails_at_the_time_limit_and_the_rest_still_runs() {
    let job = with_tables();
    let endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n";
    let rules = [
        rule(endless, "equals", json!(1)),
        rule(&endless.replace("FROM n) ", "FROM n LIMIT 500) "), "equals", json!(500)),
    ];
    job.write("rules.json", json!({ "required_tables": rules }).to_string());
    let ended = job.tachos(&["check", "plain.db", "--timeout", "1s", "--rules", "rules.json"]).failed(65, "1 of 4");
    assert!(ended.stdout.contains("stopped at the time limit of 1s"));
}

/// The status, and what was printed, for a copy of the golden trace that `sed` has changed.
fn compare(job: &Job, change: &str, options: &str) -> (i32, String) {
    let ended = job.shell(&format!(
        "sed '{change}' roctracer.txt > run.txt; $TACHOS check run.txt --golden roctracer.txt {options}"
    ));
    (ended.status.code().unwrap(), ended.stdout.split_whitespace().collect::<Vec<_>>().join(" ") + &ended.stderr)
}

#[test]
fn golden_modes_have_their_intended_meanings_or_the_old_ones() {
    let job = Job::with_samples();
    let (dropped, doubled, swapped) = ("/hipMalloc/d", "/hipMalloc/p", "/hipMalloc/{h;d};/hipMemcpy/G");
    for (change, options, intended, old) in [
        ("s/^5/6/; s/:5000/:6000/; s/:70\\([01]\\) /:90\\1 /; s/4096/1/", "--check-order", 0, 0),
        (dropped, "", 65, 65),
        (dropped, "--ignore-event Mall", 0, 0),
        (dropped, "--check-count '^hsa(?!_x)'", 0, 0),
        (dropped, "--ignore-count Mall", 65, 0),
        (doubled, "--ignore-count Mall", 0, 0),
        (dropped, "--check-events '.*'", 65, 0),
        (doubled, "--check-events '.*'", 0, 0),
        (swapped, "--check-count '.*'", 0, 0),
        (swapped, "--check-order '.*'", 65, 65),
        (doubled, "--check-order", 65, 65),
        (doubled, "--check-order --ignore-count Mall", 0, 0),
        ("/ async-copy/d", "", 65, 0),
        ("s/ns::scale/ns::shift/", "", 65, 0),
        ("s/void ns::scale<int>(.*):5/ns::scale<int>:5/", "", 0, 65),
        ("s/stream=0) :4/after=0) :4/", "", 0, 65),
        ("s/done/over/", "--check-diff", 65, 65),
        ("", "--check-diff", 0, 0),
        ("d", "--check-none", 0, 0),
        ("d", "", 65, 65),
        ("", "--check-count '('", 1, 1),
        (dropped, "--check-count misspelt", 1, 0),
    ] {
        let statuses = ["", "--roctracer-compat"].map(|compat| compare(&job, change, &format!("{options} {compat}")).0);
        assert_eq!(statuses, [intended, old], "{change} with {options}");
    }
    for (change, options, difference) in [
        (doubled, "", "the count of hipMalloc expected: 1 actual: 2"),
        (
            swapped,
            "--check-order",
            "event 1 of thread 700, which is the golden trace's thread 700 expected: hipMalloc (line 8) actual: hipMemcpy (line 8)",
        ),
        ("s/done/over/", "--check-diff", r#"line 20 expected: "done\n" actual: "over\n""#),
    ] {
        let printed = compare(&job, change, options).1;
        assert!(printed.contains(difference), "{printed}");
    }
}

#[test]
fn a_levels_file_gives_the_mode() {
    let job = Job::with_samples();
    for (levels, status, message) in [
        ("# dummy\r\n\r\nroctracer --check-count .*  --ignore-event hipMalloc|hipFree\r\n", 0, "by levels.txt"),
        ("# dummy\nroctracer --check-count .*\n", 65, "hipMalloc"),
        ("roctracer 0\n", 0, "Nothing is compared"),
        ("roctracer 2\n", 65, "same order"),
        ("other --check-none\n", 65, "levels.txt has no line for roctracer"),
        ("\nroctracer --check-count\n", 1, "levels.txt is no levels file: line 2: --check-count needs a pattern"),
    ] {
        job.write("levels.txt", levels);
        let found = compare(&job, "/hipMalloc/d", "--levels levels.txt");
        assert!(found.0 == status && found.1.contains(message), "{levels}: {found:?}");
    }
    job.write("tests_trace_cmp_levels.txt", "roctracer --check-none");
    assert_eq!([compare(&job, "d", "").0, compare(&job, "d", "--check-count").0], [0, 65]);
}

#[test]
fn any_trace_can_be_compared() {
    let job = Job::with_samples();
    job.import("roctracer.txt");
    job.shell("$TACHOS check tachos.db --golden roctracer.txt --check-order && gzip < roctracer.txt | $TACHOS check - --golden tachos.db").succeeded();
    job.tachos(&["check", "kineto.json", "--golden", "tachos.db"]).failed(65, "1 of 1");
    let renamed =
        job.shell("sed s/aten::mm/aten::add/ kineto.json | $TACHOS check - --golden kineto.json --check-count ^aten");
    assert!(renamed.failed(65, "1 of 1").stdout.contains("the count of aten::mm"));
    job.tachos(&["check", "roctracer.txt", "--golden", "nsys.sql"]).failed(1, "nsys.sql has no events");
}
