//! What reading counters costs, and `stat`, and the default timeline.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::cmd;

use super::{Bench, medians, milliseconds, printed, show};

const TIMELINE_SECONDS: f64 = 20.0;
/// Prints the nanoseconds that the recorder's threads compute while eight processes idle.
const IDLE_JOB: &str = r#"used() { cat /proc/$PPID/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
    for worker in 1 2 3 4 5 6; do sleep $(($1 + 1)) & done
    sleep 1; before=$(used); sleep $1; echo $(($(used) - before)); wait"#;

pub fn run(bench: &Bench<'_>, root: &Path, read_cost: &Path) -> Result<()> {
    let Bench { shell, tachos } = bench;
    for (what, events, floor, limit) in [
        ("Reading two perf events", ["task-clock", "page-faults"], "a bare read", 1.03),
        ("Reading io", ["io:::rchar", "io:::wchar"], "a bare pread", 1.2),
    ] {
        let figures = cmd!(shell, "{read_cost} {events...}").read()?;
        let (ours, bare) = figures.split_once(' ').context("two figures")?;
        let (ours, bare): (f64, f64) = (ours.parse()?, bare.parse()?);
        show(what, ours, floor, bare, "ns", Some((&format!("ratio at most {limit}"), ours <= limit * bare)));
    }
    let [ours, perf] = medians(
        41,
        [&|| milliseconds(cmd!(shell, "{tachos} stat -- true")), &|| milliseconds(cmd!(shell, "perf stat true"))],
    )?;
    show("stat -- true", ours, "perf stat true", perf, "ms", Some(("ratio at most 1", ours <= perf)));

    let [listing, bare] = medians(
        41,
        [&|| milliseconds(cmd!(shell, "{tachos} list --gpu sm30")), &|| {
            milliseconds(cmd!(shell, "{tachos} --version"))
        }],
    )?;
    show("list --gpu sm30", listing, "--version", bare, "ms", Some(("under 20 ms", listing < 20.0)));
    let ten = "page-faults,minor-faults,major-faults,task-clock,cpu-clock,cs,migrations,alignment-faults,emulation-faults,cgroup-switches";
    let calibrate = |kernels: &str| Ok(milliseconds(cmd!(shell, "{tachos} calibrate -e {ten} {kernels}"))? / 1e3);
    let [branches, all] = medians(3, [&|| calibrate("--branches"), &|| calibrate("--all")])?;
    show("calibrate on ten events", branches, "with --all", all, "s", Some(("under 10 s", all < 10.0)));

    cmd!(shell, "cc -O2 -shared -fPIC {root}/crates/tachos/tests/programs/nvml.c -o nvml.so").quiet().run()?;
    for (name, text) in [("name", "package-0"), ("energy_uj", "1"), ("max_energy_range_uj", "262143328850")] {
        shell.write_file(format!("root/sys/class/powercap/intel-rapl:0/{name}"), text)?;
    }
    let share = |flags: &[&str]| {
        let record =
            cmd!(shell, "{tachos} record --quiet {flags...} sh -c {IDLE_JOB} job").arg(TIMELINE_SECONDS.to_string());
        Ok(printed(record.envs([("TACHOS_SYSROOT", "root"), ("PAPI_NVML_LIBNAME", "./nvml.so")]))?
            / TIMELINE_SECONDS
            / 1e7)
    };
    let [with, without] = medians(1, [&|| share(&[]), &|| share(&["--no-timeline"])])?;
    let target = ("under 0.2%", with - without < 0.2);
    show("The timeline, of a core", with - without, "the recorder without it", without, "%", Some(target));
    Ok(())
}
