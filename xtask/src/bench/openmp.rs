//! What tracing adds to OpenMP's constructs, and to a process that has a runtime and never uses it.

use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use super::{Bench, ROUNDS, medians, printed, show};
use crate::tools;

const CONSTRUCTS: u64 = 500_000;
const STARTS: &str = "200";

pub fn run(bench: &Bench<'_>, root: &Path) -> Result<()> {
    let Bench { shell, tachos } = bench;
    tools::install_packages(shell, tools::OPENMP)?;
    let offload = format!("-fopenmp-targets={}-pc-linux-gnu", std::env::consts::ARCH);
    for (name, compiler, flag) in [("ompt", "clang-22", "-g"), ("offload", "clang-22", &offload), ("gomp", "gcc", "-g")]
    {
        let source = root.join("xtask/bench/openmp.c");
        let compile = cmd!(shell, "{compiler} -O2 -fopenmp {flag} -I {root}/crates/tachos/tests/programs {source}");
        compile.args(["-o", name]).quiet().run()?;
    }
    let count = CONSTRUCTS.to_string();
    for (runtime, program, modes) in [
        ("OMPT", "./ompt", &["parallel", "loop", "barrier", "task", "critical"][..]),
        ("OMPT", "./offload", &["target"]),
        ("libgomp", "./gomp", &["parallel", "barrier", "task", "critical"]),
    ] {
        for mode in modes {
            let [traced, bare, floor] = medians(
                ROUNDS,
                [
                    &|| bench.record(program, mode, CONSTRUCTS),
                    &|| printed(cmd!(shell, "{program} {mode} {count}")),
                    &|| printed(cmd!(shell, "./regions floor 5000000")),
                ],
            )?;
            // A parallel region is also its thread's part in it, and a target region its kernel's submission.
            let events = (bench.sql("SELECT count(*) FROM rocpd_region")? / CONSTRUCTS as f64).round();
            let (what, added) = (format!("{runtime} {mode}, each of {events}"), (traced - bare) / events);
            show(
                &what,
                added,
                "two clock reads and stores",
                floor,
                "ns",
                Some(("ratio at most 3", added <= 3.0 * floor)),
            );
        }
    }
    for (what, program) in [("A start with libomp unused", "./ompt"), ("A start with libgomp unused", "./gomp")] {
        let recorded = || printed(cmd!(shell, "{tachos} record --quiet --sample-rate 0 -- {program} start {STARTS}"));
        let [ours, alone] = medians(ROUNDS, [&recorded, &|| printed(cmd!(shell, "{program} start {STARTS}"))])?;
        show(what, ours, "alone", alone, "µs", Some(("under 1 ms more", ours < alone + 1e3)));
    }
    Ok(())
}
