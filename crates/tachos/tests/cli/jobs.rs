//! A job's folder, and what reads it. Ranks are started with the variables that Slurm sets.

use rustix::process::Signal;
use serde_json::Value;

use crate::diffs::diff;
use crate::job::{Job, python, wait_until};
use crate::mpi::rows;

const SOURCE: &str = r#"int main(int count, char **words) {
    roctxRangePushA("run");
    regions("step", atol(words[1]) * (1 + atol(getenv("SLURM_PROCID"))));
    roctxRangePop();
    if (count > 2) signal(SIGTERM, SIG_IGN), meet();
}"#;

fn task(step: u32, rank: u32, ranks: u32) -> String {
    format!("SLURM_JOB_ID=7 SLURM_STEP_ID={step} SLURM_NTASKS={ranks} SLURM_PROCID={rank}")
}

fn srun(job: &Job, step: u32, ranks: u32, words: &str) -> String {
    let tasks: String = (0..ranks).map(|rank| format!("{} $TACHOS {words} & ", task(step, rank, ranks))).collect();
    job.shell(&format!("{tasks} wait")).succeeded().stderr
}

fn with_job() -> Job {
    let job = Job::with_app(SOURCE);
    srun(&job, 0, 3, "record -q -o job ./app 100");
    job
}

fn warnings(report: &Value) -> String {
    report["trust"]["warnings"].to_string()
}

#[test]
fn the_folder_and_its_merged_file_give_the_same_sums_stored_or_scanned() {
    let job = with_job();
    job.tachos(&["merge", "job"]).succeeded();
    let report = job.report(&["job"]);
    assert_eq!(rows(&report, "regions", &["calls"]), "run|3 step|600");
    assert_eq!(rows(&report, "ranks", &["rank"]), "rank 0|0 rank 1|1 rank 2|2");
    assert!(warnings(&report).contains("ranks 0-2 share CPUs"));
    for options in [&[][..], &["--from", "0s"], &["job", "--from", "0s"]] {
        let other = job.report(options);
        assert!(["regions", "ranks", "rank_spreads"].iter().all(|key| other[key] == report[key]), "{options:?}");
    }
    assert!(job.tachos(&["query", "job", "SELECT count(*) FROM regions"]).succeeded().stdout.contains("603"));
    job.tachos(&["view", "job"]).succeeded();
}

#[test]
fn a_missing_or_damaged_rank_is_named_and_the_others_are_read() {
    for (damage, said) in [
        ("rm job/rank-1.db", "there is no trace of rank 1, of 3"),
        ("truncate -s 9000 job/rank-1.db", "rank 1 is damaged"),
        (": > job/rank-1.db", "rank 1 is damaged"),
        ("echo TACHOSJ > job/rank-1.db.journal", "rank 1 is damaged"),
        (
            "dd if=/dev/zero of=job/rank-1.db bs=4096 count=1 conv=notrunc seek=$(sqlite3 job/rank-1.db \"SELECT rootpage - 1 FROM sqlite_schema WHERE name GLOB 'rocpd_region_*'\")",
            "rank 1 is damaged",
        ),
    ] {
        let job = with_job();
        job.shell(damage).succeeded();
        let report = job.report(&["job"]);
        assert!(
            warnings(&report).contains(said) && rows(&report, "regions", &["calls"]) == "run|2 step|400",
            "{damage}: {}",
            report["trust"]
        );
        for words in [&["merge", "job"][..], &["export", "job", "--to", "parquet", "-o", "out"]] {
            assert!(job.tachos(words).succeeded().stderr.contains(said), "{damage}: {words:?}");
        }
    }
}

#[test]
fn two_jobs_are_never_mixed_in_silence() {
    let job = with_job();
    job.shell("cp -r job first").succeeded();
    srun(&job, 1, 2, "record -q -o job ./app 1");
    let report = job.report(&["job"]);
    assert!(
        warnings(&report).contains("rank 2 of another, earlier job")
            && rows(&report, "regions", &["calls"]) == "run|2 step|3"
    );
    assert!(job.tachos(&["merge", "job", "first"]).succeeded().stderr.contains("the inputs are of 2 jobs"));
}

#[test]
fn a_job_ended_by_term_and_then_kill_is_read_from_its_journals() {
    let job = Job::with_app(SOURCE);
    let start = |rank| {
        job.start(
            job.command("sh").args(["-c", &format!("{} exec $TACHOS record -o job ./app 100 wait", task(0, rank, 2))]),
        )
    };
    let mut ranks = [0, 1].map(start);
    ranks.iter_mut().for_each(|rank| rank.meet());
    job.tachos(&["control", "job", "pause"]).succeeded();
    wait_until("the regions are flushed", || rows(&job.report(&["job"]), "regions", &["calls"]) == "run|2 step|300");
    for signal in [Signal::TERM, Signal::KILL] {
        ranks.iter().for_each(|rank| rank.signal_group(signal));
    }
    ranks.iter_mut().for_each(|rank| _ = rank.status());
    let report = job.report(&["job"]);
    assert!(warnings(&report).contains("ranks 0-1 lost the recorder"));
    job.tachos(&["recover", "job"]).succeeded();
    assert_eq!(
        (job.files("job"), &job.report(&["job"])["regions"]),
        (vec!["rank-0.db".into(), "rank-1.db".into()], &report["regions"])
    );
}

#[test]
fn a_long_build_is_left_to_a_reader() {
    let job =
        Job::with_app(r#"int main(void) { for (int i = 0; i < 400; i++) regions("step", 100000), usleep(3000); }"#);
    let said = job.shell(&format!("{} $TACHOS record -o job --sample-rate 0 ./app", task(0, 0, 2))).succeeded().stderr;
    assert!(said.contains("`tachos recover job` builds") && job.files("job") == ["rank-0.db.journal"], "{said}");
}

#[test]
fn a_large_job_is_reported_from_its_ranks_sums() {
    let job = Job::with_app(SOURCE);
    srun(&job, 0, 3, "record -q -o job --timeline-interval 5ms ./app 300000");
    job.tachos(&["recover", "job"]).succeeded();
    let report = job.report(&["job"]);
    assert!(report["trust"]["notes"].to_string().contains("the job is large"));
    job.tachos(&["merge", "job"]).succeeded();
    let whole = job.report(&[]);
    for key in ["regions", "rank_spreads", "functions", "thread_times", "sensors"] {
        assert!(report[key][0].is_object() && report[key] == whole[key], "{key}: {} and {}", report[key], whole[key]);
    }
}

#[test]
fn to_diff_a_job_is_one_run() {
    let job = with_job();
    (1..4).for_each(|step| _ = srun(&job, step, 3, &format!("record -q -o runs/{step} ./app 100")));
    let compared = diff(&job, "job runs");
    assert_eq!(compared["runs"].to_string(), r#"{"before":1,"after":3}"#);
    assert!(compared["changes"].as_array().unwrap().iter().any(|change| change["kind"] == "rank"));
}

#[test]
fn a_name_that_has_the_rank_stays_a_file() {
    let job = Job::with_app(SOURCE);
    job.shell(&format!("{} $TACHOS record -q -o rank-1.db ./app 1", task(0, 1, 2))).succeeded();
    assert!(job.path("rank-1.db").is_file());
    job.shell(&format!("{} $TACHOS record -o app ./app 1", task(0, 1, 2))).failed(1, "cannot make app the folder");
}

#[test]
fn duckdb_gives_reports_totals_from_parquet() {
    let job = crate::findings::with_device();
    srun(&job, 0, 3, "record -q -o job ./app idle");
    let totals = |folder: &str, table: &str| {
        let sql = format!(
            "SELECT name, count(*), sum(duration), count(DISTINCT rank) FROM read_parquet('{folder}/{table}/*/*.parquet', hive_partitioning = true) GROUP BY 1 ORDER BY 1"
        );
        job.write(
            "query.py",
            format!(
                "import duckdb\nprint(*['|'.join(map(str, row)) for row in duckdb.sql({sql:?}).fetchall()], end='')"
            ),
        );
        job.shell(&format!("{} query.py", python())).succeeded().stdout
    };
    job.shell("$TACHOS export job --to parquet -o whole && $TACHOS merge job && $TACHOS export --to parquet -o merged")
        .succeeded();
    job.shell("for rank in 0 1 2; do $TACHOS export job/rank-$rank.db --to parquet -o alone; done").succeeded();
    srun(&job, 1, 2, "export job --to parquet -o spread");
    let report = job.report(&["job"]);
    let expected = |section| rows(&report, section, &["calls", "total_ns"]).replace(' ', "|3 ") + "|3";
    for folder in ["whole", "merged", "alone", "spread"] {
        assert_eq!(totals(folder, "kernels"), expected("kernels"), "{folder}");
        assert_eq!(totals(folder, "regions"), format!("{} {}", expected("api_calls"), expected("regions")), "{folder}");
    }
    job.tachos(&["export", "job", "--to", "parquet", "-o", "one", "--ranks", "1"]).succeeded();
    assert_eq!(job.files("one/kernels"), ["rank=1"]);
    job.tachos(&["export", "job", "--to", "parquet", "-o", "one", "--ranks", "9"]).failed(1, "none of those ranks");
}
