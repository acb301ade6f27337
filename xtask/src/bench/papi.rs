//! One program, on Debian's PAPI and on ours.

use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use super::{Bench, ROUNDS, medians, printed, show};
use crate::tools;

pub fn run(bench: &Bench<'_>, root: &Path) -> Result<()> {
    let Bench { shell, tachos } = bench;
    tools::install_packages(shell, &["libpapi-dev"])?;
    // Debian's libpfm knows no recent CPU, and PAPI then counts nothing.
    shell.copy_file(tools::install_papi(shell)?.join("lib/libpfm.so.4"), shell.create_dir("theirs")?)?;
    cmd!(shell, "{tachos} install --prefix ours").quiet().ignore_stdout().run()?;
    let programs = root.join("crates/tachos/tests/programs");
    cmd!(shell, "cc -O2 -I {programs} {root}/xtask/bench/papi.c -lpapi -o papi").quiet().run()?;
    let both = |rounds, mode: &str| {
        let on = |libraries| {
            let variables = [("LD_LIBRARY_PATH", libraries), ("PAPI_EVENTS", "perf::TASK-CLOCK,perf::PAGE-FAULTS")];
            let figure = printed(cmd!(shell, "./papi {mode}").envs(variables));
            shell.remove_path("papi_hl_output")?;
            figure
        };
        medians(rounds, [&|| on("ours/lib"), &|| on("theirs")])
    };
    for (what, mode, limit) in [
        ("PAPI_read", "read", 1.0),
        ("PAPI_start and PAPI_stop", "start", 0.7),
        ("A high-level region", "region", 0.7),
        ("PAPI_accum", "accum", 0.5),
        ("PAPI_library_init", "init", 0.25),
        ("PAPI_get_real_nsec", "time", 0.25),
    ] {
        let [ours, theirs] = both(ROUNDS, mode)?;
        show(what, ours, "PAPI", theirs, "ns", Some((&format!("ratio at most {limit}"), ours <= limit * theirs)));
    }
    let [ours, theirs] = both(1, "memory")?;
    show("Memory for a million regions", ours, "PAPI", theirs, "MB", Some(("under 8 MB", ours < 8.0)));
    Ok(())
}
