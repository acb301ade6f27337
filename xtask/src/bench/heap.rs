//! The heap profiler beside heaptrack, and `memprof merge` beside `llvm-profdata`.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use super::{Bench, medians, show};
use crate::tools;

const CHURN: &str = "import json
rows = [{'id': row, 'name': f'n{row}', 'tags': [str(tag) for tag in range(8)]} for row in range(20000)]
for _ in range(12):
    rows = sorted(json.loads(json.dumps(rows)), key=lambda row: row['name'])";
const QUERY: &str =
    "CREATE TABLE t AS SELECT value, hex(value * 7919 % 100003) AS name FROM generate_series(1, 1000000);
    CREATE INDEX i ON t (name); SELECT count(*) FROM (SELECT group_concat(value) FROM t GROUP BY name)";
const PROFILE_BYTES: usize = 60_000_000;

pub fn run(bench: &Bench<'_>, root: &Path) -> Result<()> {
    let Bench { shell, tachos } = bench;
    tools::install_packages(shell, &["g++", "heaptrack", "llvm-22"])?;
    cmd!(shell, "c++ -O2 -g -pthread {root}/xtask/bench/allocations.cpp -o allocations").quiet().run()?;
    // Seconds of wall clock and of CPU, and megabytes, of a command and all that it starts.
    let cost = |command: &[&str]| -> Result<[f64; 3]> {
        let timed: Cmd<'_> = cmd!(shell, "time -o cost -f '%e %U %S %M' {command...}");
        timed.quiet().ignore_stdout().ignore_stderr().run()?;
        let figures = shell.read_file("cost")?.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        Ok([figures[0], figures[1] + figures[2], figures[3] * 1024.0 / 1e6])
    };
    let tachos = &*tachos.to_string_lossy();
    let recording = |mode| [tachos, "record", "--quiet", "--sample-rate=0", mode];
    let python = ["/usr/bin/python3", "-c", CHURN];
    for (what, command) in [
        ("Exact, 1 thread: CPU added", &["./allocations", "1", "3000000"][..]),
        ("Exact, 4 threads: CPU added", &["./allocations", "4", "750000"]),
        ("Exact, Python: CPU added", &python),
    ] {
        // Set outside the tool, since heaptrack does not follow an exec.
        let cpu = |tool: &[&str]| Ok(cost(&[&["env", "PYTHONMALLOC=malloc"], tool, command].concat())?[1]);
        let [bare, ours, theirs] =
            medians(3, [&|| cpu(&[]), &|| cpu(&recording("--heap=exact")), &|| cpu(&["heaptrack", "-o", "peer"])])?;
        let (ours, theirs) = (ours - bare, theirs - bare);
        show(what, ours, "heaptrack", theirs, "s", Some(("ratio at most 0.25", ours <= theirs / 4.0)));
    }
    for (what, command, limit) in [
        ("Sampled, only allocating", &["./allocations", "1", "40000000"][..], 1.25),
        ("Sampled, Python", &python, 1.03),
        ("Sampled, sqlite3", &["sqlite3", ":memory:", QUERY], 1.03),
    ] {
        // The program's own time: a trace is built after it has ended.
        let script = r#"began=$(date +%s%N); "$@" >/dev/null; echo $(($(date +%s%N) - began))"#;
        let seconds =
            |tool: &[&str]| Ok(super::printed(cmd!(shell, "env {tool...} sh -c {script} timed {command...}"))? / 1e9);
        let [ours, bare] = medians(15, [&|| seconds(&recording("--heap")), &|| seconds(&[])])?;
        show(what, ours, "alone", bare, "s", Some((&format!("ratio at most {limit}"), ours <= limit * bare)));
    }
    shell.write_file("profile.yaml", profile())?;
    let merge = |tool: &[&str], output, figure: usize| {
        Ok(cost(&[tool, &["merge", "profile.yaml", "-o", output]].concat())?[figure])
    };
    for (what, figure, unit, limit) in
        [("Merging 60 MB of YAML", 0, "s", 0.5), ("Peak memory for that", 2, "MB", 0.125)]
    {
        let [ours, theirs] = medians(
            3,
            [&|| merge(&[tachos, "memprof"], "ours", figure), &|| merge(&["llvm-profdata-22"], "theirs", figure)],
        )?;
        show(
            what,
            ours,
            "llvm-profdata",
            theirs,
            unit,
            Some((&format!("ratio at most {limit}"), ours <= limit * theirs)),
        );
    }
    ensure!(shell.read_binary_file("ours")? == shell.read_binary_file("theirs")?, "the merged profiles differ");
    Ok(())
}

/// Each record has four allocation sites, whose stacks are walks of 10 to 23 calls through a graph.
fn profile() -> String {
    let hash = |seed: u64| (seed ^ seed >> 29).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31);
    let (mut text, mut random) = ("---\nHeapProfileRecords:\n".to_owned(), 0);
    for record in 0.. {
        let _ = writeln!(text, "  - GUID:            {:#x}\n    AllocSites:", hash(hash(record)));
        for _ in 0..4 {
            random = hash(random);
            let (mut function, mut frames) = (1, Vec::new());
            for level in 0..10 + random % 14 {
                random = hash(random);
                let call = hash(function + random % 4);
                let position = format!("LineOffset: {}, Column: {}", call % 200, call % 79);
                frames.push(format!("          - {{ Function: {function:#x}, {position}, IsInlineFrame: false }}\n"));
                function = hash(hash(level * 1000 + call % 400));
            }
            text.extend(["      - Callstack:\n".into()].into_iter().chain(frames.into_iter().rev()));
            text += "        MemInfoBlock:\n";
            for field in ["AllocCount", "TotalSize", "TotalLifetime", "TotalLifetimeAccessDensity"] {
                random = hash(random);
                let _ = writeln!(text, "          {field}: {}", 1 + random % 1_000_000);
            }
        }
        if text.len() > PROFILE_BYTES {
            break;
        }
    }
    text + "...\n"
}
