//! Idle blame beside Holistic Trace Analysis, the page's size and speed, and the gate on real runs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::formats::{write_kineto, write_roctracer};
use super::{Bench, medians, milliseconds, printed, show};
use crate::tools;

const KINETO_BYTES: u64 = 50_000_000;
const GATE_TRIALS: usize = 40;
const QUIET_TRIALS: usize = 8;
const NOISE: f64 = 0.03;

pub fn run(bench: &Bench<'_>, root: &Path) -> Result<()> {
    let (Bench { shell, tachos }, programs) = (bench, root.join("crates/tachos/tests/programs"));
    let (venv, node) = {
        let _in_root = shell.push_dir(root);
        tools::install_packages(shell, tools::BROWSER)?;
        (tools::install_venv(shell)?, tools::install_node(shell)?)
    };
    write_kineto(&shell.current_dir().join("kineto.json"), KINETO_BYTES)?;
    let holistic = || {
        let printed = cmd!(shell, "{venv}/bin/python {programs}/holistic.py kineto.json --blame")
            .quiet()
            .ignore_stderr()
            .read()?;
        Ok(printed.rsplit(' ').next().context("it prints its time last")?.parse()?)
    };
    let seconds = |words: &[&str]| Ok(milliseconds(cmd!(shell, "{tachos} {words...}"))? / 1e3);
    let [ours, theirs] = medians(3, [&|| seconds(&["report", "kineto.json"]), &holistic])?;
    show(
        "Findings on 50 MB of Kineto",
        ours,
        "Holistic Trace Analysis",
        theirs,
        "s",
        Some(("ratio at most 0.1", ours <= theirs / 10.0)),
    );

    let mut figures = Vec::new();
    for (name, records) in [("a million", 1_000_000), ("10 million", 10_000_000)] {
        write_roctracer(&shell.current_dir().join("lines.txt"), records)?;
        seconds(&["import", "lines.txt", "-o", "lines.db"])?;
        figures.push(seconds(&["report", "lines.db"])?);
        seconds(&["view", "lines.db"])?;
        let size = bench.size("tachos.html")? / 1e6;
        show(
            &format!("The page for {name}"),
            size,
            "its trace",
            bench.size("lines.db")? / 1e6,
            "MB",
            Some(("under 15 MB", size < 15.0)),
        );
        let driven = cmd!(shell, "{node}/node {programs}/drive_page.cjs tachos.html speed")
            .env("NODE_PATH", node.join("node_modules"))
            .ignore_stderr()
            .read()?;
        let (drawn, frames) = driven.split_once(' ').context("it prints two figures")?;
        let (drawn, frames) = (drawn.parse::<f64>()? / 1e3, frames.parse()?);
        show("Until it is drawn", drawn, "the target", 2.0, "s", Some(("at most 2 s", drawn <= 2.0)));
        show("Frames a second, zooming", frames, "the screen's", 60.0, "", Some(("at least 30", frames >= 30.0)));
    }
    show(
        "Findings on 10 million records",
        figures[1],
        "10 x that of 1 million",
        10.0 * figures[0],
        "s",
        Some(("ratio under 1.25", figures[1] < 12.5 * figures[0])),
    );
    cmd!(shell, "rm lines.txt lines.db lines.db.old").quiet().run()?;
    gate(bench, root)
}

/// Sides take turns, as the docs advise.
fn gate(Bench { shell, tachos }: &Bench<'_>, root: &Path) -> Result<()> {
    cmd!(shell, "cc -O2 -g -I {root}/crates/tachos/tests/programs {root}/xtask/bench/noisy.c -L. -lroctx64 -Wl,-rpath,$ORIGIN -o noisy").quiet().run()?;
    // Gives the variance between main's runs.
    let record = |trial: usize, planted: f64| {
        cmd!(shell, "sh -c 'rm -rf main same slow; mkdir main same slow'").quiet().run()?;
        for (run, (side, percent)) in (0..24).zip([("main", "100"), ("same", "100"), ("slow", "110")].iter().cycle()) {
            let (seed, planted) = ((24 * trial + run).to_string(), planted.to_string());
            milliseconds(cmd!(shell, "{tachos} record -q -o {side}/{seed}.db ./noisy {percent} {seed} {planted}"))?;
        }
        let solving = |file: std::path::PathBuf| {
            printed(cmd!(shell, "sqlite3 {file}").arg("SELECT ln(duration) FROM regions WHERE name = 'solve'"))
        };
        let logs = shell.read_dir("main")?.into_iter().map(solving).collect::<Result<Vec<_>>>()?;
        let mean = logs.iter().sum::<f64>() / 8.0;
        anyhow::Ok(logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / 7.0)
    };
    // Only what the machine's own noise leaves of the target's is planted.
    let own = (0..QUIET_TRIALS).map(|trial| record(trial, 0.0)).sum::<Result<f64>>()? / QUIET_TRIALS as f64;
    let planted = (NOISE.powi(2) - own).max(0.0).sqrt();
    let (mut failed, mut noises) = ([0.0; 2], Vec::new());
    for trial in 0..GATE_TRIALS {
        noises.push(record(trial, planted)?);
        for (count, side) in failed.iter_mut().zip(["same", "slow"]) {
            let status =
                cmd!(shell, "{tachos} diff main {side} --fail-above 5").quiet().ignore_status().output()?.status.code();
            ensure!(matches!(status, Some(0 | 65)), "diff ended with {status:?}");
            *count += f64::from(status == Some(65));
        }
    }
    let trials = GATE_TRIALS as f64;
    show(
        "Noise, with the machine's own",
        100.0 * (noises.iter().sum::<f64>() / trials).sqrt(),
        "planted",
        100.0 * planted,
        "%",
        None,
    );
    show(
        "The gate's false alarms",
        failed[0],
        "trials",
        trials,
        "",
        Some(("ratio under 0.05", failed[0] < 0.05 * trials)),
    );
    show(
        "Slowdowns of 10% caught",
        failed[1],
        "trials",
        trials,
        "",
        Some(("ratio at least 0.9", failed[1] >= 0.9 * trials)),
    );
    Ok(())
}
