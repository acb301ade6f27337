//! What `report` and `query` print.

use serde_json::Value;

use crate::job::Job;

const TREE: &str = r#"static void *work(void *name) {
    roctxNameOsThread(name);
    for (int step = 0; step < 4; step++) {
        roctxRangePushA("step");
        regions(name, 3);
        usleep(2000);
        roctxRangePop();
    }
    return NULL;
}
int main(int count, char **words) { in_thread(work, words[1]); in_thread(work, "io"); }"#;

fn tree(report: &Value) -> Vec<String> {
    let rows = report["regions"].as_array().unwrap().iter();
    let mut rows: Vec<_> = rows.map(|row| format!("{} {}", row["path"].as_str().unwrap(), row["calls"])).collect();
    rows.sort();
    rows
}

#[test]
fn the_trees_figures_are_those_of_sql() {
    let job = Job::with_app(TREE);
    job.record("./app cpu");
    let step = &job.report(&[])["regions"][0];
    let ours =
        ["calls", "total_ns", "mean_ns", "min_ns", "max_ns", "self_ns", "share"].map(|key| step[key].to_string());
    let sql = "SELECT count(*), sum(duration), sum(duration) / count(*), min(duration), max(duration),
        sum(duration) - (SELECT sum(duration) FROM regions WHERE name != 'step'), 1.0 FROM regions WHERE name = 'step'";
    assert_eq!(ours.join("|"), job.sql(sql));
}

#[test]
fn filters_choose_processes_threads_names_and_times() {
    let job = Job::with_app(TREE);
    job.write("run.sh", "./app left; ./app right");
    job.record("--timeline-interval 10ms sh run.sh");
    let pid = job.sql("SELECT pid FROM threads WHERE name = 'left'");
    let tid = job.sql("SELECT tid FROM threads WHERE name = 'right'");
    assert_eq!(tree(&job.report(&["--process", &pid])), ["step 8", "step > io 12", "step > left 12"]);
    assert_eq!(tree(&job.report(&["--process", "app r", "--thread", "io"])), ["step 4", "step > io 12"]);
    assert_eq!(
        tree(&job.report(&["--thread", &tid, "--thread", "l*t"])),
        ["step 8", "step > left 12", "step > right 12"]
    );
    assert_eq!(tree(&job.report(&["--name", "io"])), ["step > io 24"]);
    assert_eq!(tree(&job.report(&["--name", "step"])), tree(&job.report(&[])));

    let last = job.number("SELECT max(g.end) - r.start FROM regions g, tachos_recording r");
    let cut = job.report(&["--from", &format!("{}ns", last - 1500), "--to", &format!("{}ns", last - 500)]);
    assert_eq!((tree(&cut), &cut["regions"][0]["self_ns"]), (vec!["step 1".into()], &1000.into()));

    job.tachos(&["report", "--thread", "gpu"]).failed(1, "no thread matches `gpu`; the trace has");
    job.tachos(&["report", "--from", "1h"]).failed(1, "the time window is empty");
    assert!(job.tachos(&["report", "--name", "gpu"]).succeeded().stdout.contains("Only name gpu: nothing matches"));
}

#[test]
fn odd_names_stay_text_in_every_format() {
    let job = Job::with_app(
        r#"int main(void) {
            const char *names[] = {"it's \"quoted\"'); DROP TABLE t;--", "two\nlines", "bad \xff\xfe bytes", "\x1b[2J\xc2\x9b",
                "=1+1", "a|b,<c>`d`", "界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界界"};
            for (int index = 0; index < 7; index++) regions(names[index], 1);
        }"#,
    );
    job.record("./app");
    let names = [
        "it's \"quoted\"'); DROP TABLE t;--",
        "two\nlines",
        "bad \u{fffd}\u{fffd} bytes",
        "\x1b[2J\u{9b}",
        "=1+1",
        "a|b,<c>`d`",
    ];
    let print = |command: &[&str], format| job.tachos(&[command, &["--format", format]].concat()).succeeded().stdout;
    let (report, query) = (["report"], ["query", "tachos.db", "SELECT name FROM regions"]);

    let queried: Value = serde_json::from_str(&print(&query, "json")).unwrap();
    assert_eq!((0..6).map(|index| queried[index]["name"].as_str().unwrap()).collect::<Vec<_>>(), names);
    assert!(names.iter().all(|name| tree(&job.report(&[])).contains(&format!("{name} 1"))));
    for command in [&report[..], &query] {
        for format in ["text", "json", "csv", "markdown"] {
            assert!(!print(command, format).contains(|c: char| c.is_control() && c != '\n'), "{command:?} as {format}");
        }
        let rows = csv::Reader::from_reader(print(command, "csv").as_bytes())
            .into_records()
            .collect::<Result<Vec<_>, _>>()
            .unwrap();
        assert!([names[0], names[1], "'=1+1"].iter().all(|name| rows.iter().flatten().any(|field| field == *name)));
        assert!(print(command, "markdown").contains(r"| a\|b,\<c\>\`d\` |"));
        assert!(print(command, "text").contains(r"two\nlines"));
    }
    assert!(print(&report, "text").lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80));
}

#[test]
fn long_cpp_names_are_shortened_and_stay_distinct() {
    let job = Job::with_app(
        r#"int main(void) {
            regions("void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::MeanOps<float, float>, unsigned int, float, 4> >(at::native::ReduceOp<float>)", 1);
            regions("void solver::relax(float*, float const*, unsigned long)", 1);
            regions("void solver::relax(double*, double const*, unsigned long)", 1);
        }"#,
    );
    job.record("./app");
    let text = job.tachos(&["report"]).succeeded().stdout;
    for form in [
        "\nreduce_kernel<512, 1, ReduceOp<float, MeanOps<…>, unsigned int, float, 4>>\n",
        "\nsolver::relax  ",
        "\nsolver::relax #2  ",
    ] {
        assert!(text.contains(form), "{form} in {text}");
    }
    assert!(job.tachos(&["report", "--full-names"]).stdout.contains("relax(double*, double const*, unsigned long)"));
    assert!(job.tachos(&["report", "--top", "1"]).stdout.contains("… and 1 more"));
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_is_no_error() {
    let job = Job::new();
    job.record("true");
    let on_terminal = |setting| {
        job.shell(&format!(r#"TERM=xterm {setting} script -qec "$TACHOS report" /dev/null"#)).succeeded().stdout
    };
    assert!(on_terminal("").contains('\x1b') && !on_terminal("NO_COLOR=1").contains('\x1b'));
    let endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n";
    for format in ["text", "json", "csv", "markdown"] {
        let ended = job.shell(&format!(
            r#"{{ $TACHOS query tachos.db "{endless}" --format {format}; echo $? >&2; }} | head -n 1"#
        ));
        assert_eq!(ended.stderr, "0\n", "{format}");
    }
}

#[test]
fn query_keeps_integers_exact() {
    let job = Job::new();
    job.record("true");
    let print = |format| {
        job.tachos(&[
            "query",
            "tachos.db",
            "SELECT 9007199254740993 AS n, -0.5 AS n, NULL AS z, x'ff' AS b",
            "--format",
            format,
        ])
        .stdout
    };
    assert_eq!(print("json"), "[\n{\"n\":9007199254740993,\"n:1\":-0.5,\"z\":null,\"b\":\"ff\"}\n]\n");
    assert_eq!(print("csv"), "n,n,z,b\n9007199254740993,-0.5,,ff\n");
    assert_eq!(
        print("markdown"),
        "| n | n | z | b |\n| --: | --: | --: | --- |\n| 9007199254740993 | -0.5 |  | ff |\n"
    );
}
