//! Real programs beside perf and py-spy, and exports in the tools that read them.

use crate::job::{Job, python, share, venv};

/// Self time by function, or with `dso` by library, as shares of the samples in user code.
fn by_perf(job: &Job, command: &str, key: &str) -> Vec<(String, f64)> {
    let script = format!(
        "perf record -q -N -e cpu-clock:u -F 999 {command} > /dev/null && perf report -i perf.data --stdio -q --sort {key}"
    );
    let text = job.shell(&script).succeeded().stdout;
    let row = |line: &str| {
        let (percent, rest) = line.trim().split_once('%')?;
        Some((rest.trim().trim_start_matches("[.] ").split("  ").next()?.into(), percent.parse::<f64>().ok()? / 100.0))
    };
    text.lines().filter_map(row).collect()
}

/// The hottest few have about the same share in both.
#[track_caller]
fn assert_agrees(job: &Job, command: &str, key: &str, rename: impl Fn(&str) -> &str) {
    let theirs = by_perf(job, command, key);
    job.record(&format!("--sample-rate 999 {command}"));
    for (name, expected) in &theirs[..theirs.len().clamp(1, 2)] {
        let matches =
            if key == "dso" { format!("module LIKE '%/{name}'") } else { format!("function = '{}'", rename(name)) };
        let ours: f64 =
            job.sql(&format!("SELECT avg({matches}) FROM stack_samples WHERE kind = 'native'")).parse().unwrap();
        assert!((ours - expected).abs() < 0.12, "{name} has {ours}, and in perf {theirs:?}");
    }
}

#[test]
fn sqlite_agrees_with_perf() {
    let job = Job::new();
    job.write("work.sql", "CREATE TABLE t AS SELECT value * 7919 % 1000003 AS x FROM generate_series(1, 1500000); SELECT sum(x * x % 7) FROM t a, generate_series(1, 4);");
    job.write("run.sh", "sqlite3 :memory: < work.sql");
    assert_agrees(&job, "sh run.sh", "sym", |name| name);
    assert_eq!(job.report(&[])["functions"][0]["name"], "sqlite3VdbeExec");
}

#[test]
fn xz_on_two_threads_agrees_with_perf() {
    let job = Job::new();
    job.shell("seq 600000 > numbers").succeeded();
    assert_agrees(&job, "xz -T2 --block-size=1MiB -kf numbers", "dso", |name| name);
    assert_eq!(job.sql("SELECT count(DISTINCT tid), avg(is_cut) < 0.01 FROM stack_samples WHERE pid != tid"), "2|1");
}

#[test]
fn fortran_agrees_with_perf() {
    let job = Job::new();
    job.write("a.f90", include_str!("../programs/relax.f90"));
    job.shell("gfortran -O2 -g -fno-inline a.f90 -o plate").succeeded();
    assert_agrees(&job, "./plate", "sym", |name| {
        if name == "__solver_MOD_relax" { "solver::relax" } else { name.trim_end_matches('_') }
    });
}

#[test]
fn numpy_agrees_with_perf_and_py_spy() {
    let job = Job::new();
    job.write(
        "work.py",
        r#"
import numpy as np

def sort(values):
    for _ in range(8):
        values.argsort(kind="stable")

def transform(values):
    for _ in range(40):
        np.sin(values, out=values)

values = np.random.default_rng(1).random(1_000_000)
sort(values)
transform(values)
"#,
    );
    let command = format!("env OPENBLAS_NUM_THREADS=1 {} work.py", python());
    assert_agrees(&job, &command, "dso", |name| name);
    // Both watch one run, since the split in wall-clock time depends on what else runs.
    let spy = format!("{}/bin/py-spy record --nonblocking --idle --nolineno -r 50 -f raw -o spied", venv().display());
    let sorting = |folded: &str| share(folded, ";sort") / (share(folded, ";sort") + share(folded, ";transform"));
    let watch = || {
        job.start_recording(&format!("{spy} -- {} work.py", python())).finish();
        let (ours, theirs) = (job.folded(&["--stacks", "python"]), std::fs::read_to_string(job.path("spied")).unwrap());
        (sorting(&ours) - sorting(&theirs)).abs()
    };
    // On a busy machine py-spy falls behind, and drops samples.
    assert!((0..4).any(|_| watch() < 0.08));
}

#[test]
fn inferno_and_pprofs_schema_read_the_exports() {
    let job = Job::with_split("");
    job.record("./split 30");
    let samples = job.number("SELECT count(*) FROM stack_samples");
    job.tachos(&["export", "--to", "folded", "-o", "stacks.folded"]).succeeded();
    let mut graph = Vec::new();
    inferno::flamegraph::from_files(&mut Default::default(), &[job.path("stacks.folded")], &mut graph).unwrap();
    let graph = String::from_utf8(graph).unwrap();
    assert!(graph.contains(&format!("all ({samples} samples, 100%)")) && graph.contains("<title>heavy ("));

    job.tachos(&["export", "tachos.db", "--to", "pprof", "-o", "cpu.pb.gz"]).succeeded();
    let schema = "/usr/share/gocode/src/github.com/google/pprof/proto";
    let text = job
        .shell(&format!("zcat cpu.pb.gz | protoc -I {schema} --decode perftools.profiles.Profile profile.proto"))
        .succeeded()
        .stdout;
    let values =
        |key: &str| text.lines().filter_map(|line| line.strip_prefix(key)).map(str::to_owned).collect::<Vec<_>>();
    assert!(
        !text.lines().any(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit())),
        "an unknown field in {text}"
    );
    assert_eq!(values("  value: ").iter().step_by(2).map(|count| count.parse::<i64>().unwrap()).sum::<i64>(), samples);
    let (strings, ids) = (values("string_table: "), values("  id: "));
    let names: Vec<_> =
        values("  name: ").iter().map(|index| strings[index.parse::<usize>().unwrap()].clone()).collect();
    assert!(
        strings[0] == r#""""#
            && names.contains(&r#""churn""#.into())
            && values("  location_id: ").iter().all(|id| ids.contains(id))
    );
    assert_eq!(values("period: "), ["5025125"]);
    job.tachos(&["export", "--to", "pprof", "-o", "tachos.db"]).failed(1, "is the trace itself");
}
