//! What tracing adds to HIP's calls, on AMD's real runtime over the tests' stand-in for HSA.

use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use super::{Bench, ROUNDS, medians, printed, show};
use crate::tools;

const CALLS: u64 = 500_000;
const LAUNCHES: u64 = 100_000;
const STARTS: u64 = 300;
const FLOOR: &str = "two clock reads and stores";

pub fn run(bench: &Bench<'_>, root: &Path) -> Result<()> {
    let shell = bench.shell;
    let runtime = {
        let _in_root = shell.push_dir(root);
        tools::install_packages(shell, tools::HIP)?;
        tools::install_hip(shell)?
    };
    cmd!(shell, "sh {root}/crates/tachos/tests/programs/hip_build.sh {runtime} {root}/xtask/bench/calls.hip hip")
        .env("KERNEL_NS", "0")
        .quiet()
        .run()?;
    let alone = |mode: &str, count: u64| printed(cmd!(shell, "./hip {mode}").arg(count.to_string()));
    for (what, mode) in [("hipGetDeviceCount", "bare"), ("hipEventSynchronize", "wait"), ("hipMemcpyAsync", "copy")] {
        let [floor, bare, traced] = medians(
            ROUNDS,
            [&|| printed(cmd!(shell, "./regions floor 5000000")), &|| alone(mode, CALLS), &|| {
                bench.record("./hip", mode, CALLS)
            }],
        )?;
        let target = ("ratio at most 3", traced - bare <= 3.0 * floor);
        show(&format!("Added to {what}"), traced - bare, FLOOR, floor, "ns", Some(target));
    }
    let [bare, traced] = medians(5, [&|| alone("launch", LAUNCHES), &|| bench.record("./hip", "launch", LAUNCHES)])?;
    show("A HIP launch, over the mock", traced, "alone", bare, "ns", None);

    // Nothing of HIP's runs in such a process, so this bounds its share by all that the preloaded library costs.
    let script = format!(
        "began=$(date +%s%N); for _ in $(seq {STARTS}); do /bin/true; done; echo $((($(date +%s%N) - began) / {STARTS}000))"
    );
    let tachos = &bench.tachos;
    let [bare, traced] = medians(
        ROUNDS,
        [&|| printed(cmd!(shell, "sh -c {script}")), &|| {
            printed(cmd!(shell, "{tachos} record --quiet --sample-rate 0 -- sh -c {script}"))
        }],
    )?;
    show("A process that uses no GPU", traced, "alone", bare, "µs", Some(("under 1 ms more", traced - bare < 1e3)));
    Ok(())
}
