//! What a job pays for being recorded, and how reading it grows with its ranks.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::cmd;

use super::{Bench, ROUNDS, medians, milliseconds, printed, show};
use crate::tools;

const RANKS: u32 = 1024;
const RECORDS: &str = "100000";

pub fn run(bench: &Bench<'_>, root: &Path) -> Result<()> {
    tools::install_packages(bench.shell, tools::MPI)?;
    overhead(bench, root)?;
    reading(bench)
}

fn overhead(Bench { shell, tachos }: &Bench<'_>, root: &Path) -> Result<()> {
    let (recorder, cores) =
        (format!("{} record -q -o job", tachos.display()), std::thread::available_parallelism()?.to_string());
    let launchers = [
        ("openmpi", "--allow-run-as-root --use-hwthread-cpus --bind-to hwthread --mca btl self,vader"),
        ("mpich", "-bind-to hwthread"),
    ];
    for (mpi, options) in launchers {
        cmd!(shell, "mpicc.{mpi} -O2 -I {root}/crates/tachos/tests/programs {root}/xtask/bench/pingpong.c -o pingpong")
            .quiet()
            .run()?;
        let run = |ranks: &str, words: &str| {
            shell.remove_path("job")?;
            printed(
                cmd!(shell, "mpirun.{mpi}")
                    .args(format!("{options} -n {ranks} {words}").split(' '))
                    .env("UCX_TLS", "self,sm")
                    .ignore_stderr(),
            )
        };
        let [bare, recorded] =
            medians(ROUNDS, [&|| run("2", "./pingpong"), &|| run("2", &format!("{recorder} ./pingpong"))])?;
        show(
            &format!("A ping-pong call, {mpi}"),
            recorded,
            "unrecorded",
            bare,
            "ns",
            Some(("at most 100 ns more", recorded - bare <= 100.0)),
        );
        let [bare, recorded] = medians(
            ROUNDS,
            [&|| run(&cores, "./pingpong compute"), &|| run(&cores, &format!("{recorder} ./pingpong compute"))],
        )?;
        show(
            &format!("A rank a core, {mpi}"),
            recorded,
            "unrecorded",
            bare,
            "s",
            Some(("ratio under 1.02", recorded < 1.02 * bare)),
        );
        // The shell's parent is the recorder.
        shell.write_file(
            "peak.sh",
            "./pingpong compute; awk '/VmHWM/ { print $2 / 1e3 > \"peak\" }' /proc/$PPID/status",
        )?;
        run(&cores, &format!("{recorder} sh peak.sh"))?;
        let peak: f64 = shell.read_file("peak")?.trim().parse()?;
        show("Its recorder's memory", peak, "the target", 40.0, "MB", Some(("under 40 MB", peak < 40.0)));
    }
    Ok(())
}

fn reading(Bench { shell, tachos }: &Bench<'_>) -> Result<()> {
    for rank in 0..RANKS {
        let variables = [("PMI_RANK", rank.to_string()), ("PMI_SIZE", RANKS.to_string())];
        milliseconds(cmd!(shell, "{tachos} record -q -o many -- ./regions markers {RECORDS}").envs(variables))?;
        shell.remove_path("kept.journal")?;
    }
    for (folder, ranks) in [("hundred", 100), ("thousand", 1000)] {
        shell.create_dir(folder)?;
        (0..ranks)
            .try_for_each(|rank| shell.hard_link(format!("many/rank-{rank}.db"), format!("{folder}/rank-{rank}.db")))?;
    }
    let timed = |words: &[&str]| {
        cmd!(shell, "sh -c 'rm -rf out out.old; sync'").quiet().run()?;
        let seconds = milliseconds(cmd!(shell, "time -f %M -o peak {tachos} {words...}"))? / 1e3;
        anyhow::Ok([seconds, shell.read_file("peak")?.trim().parse::<f64>()? * 1024.0 / 1e6])
    };
    let count = || {
        Ok(milliseconds(
            cmd!(shell, "sh -c")
                .arg("for file in many/*.db; do sqlite3 $file 'SELECT count(*) FROM rocpd_region'; done"),
        )? / 1e3)
    };
    let [report, floor] = medians(3, [&|| Ok(timed(&["report", "many"])?[0]), &count])?;
    ensure!(cmd!(shell, "{tachos} report many").quiet().read()?.contains("1,024 ranks"), "ranks are missing");
    show(
        "Report on 1,024 ranks",
        report,
        "sqlite3 counting their rows",
        floor,
        "s",
        Some(("under 10 s", report < 10.0)),
    );
    for (name, words) in [("Merging", &["merge"][..]), ("Parquet of", &["export", "--to", "parquet"])] {
        let [few, many] = [
            timed(&[words, &["hundred", "-o", "out"]].concat())?,
            timed(&[words, &["thousand", "-o", "out"]].concat())?,
        ];
        show(
            &format!("{name} 1,000 ranks"),
            many[0],
            "10 x that of 100",
            10.0 * few[0],
            "s",
            Some(("ratio under 1.25", many[0] < 12.5 * few[0])),
        );
        show("Memory for that", many[1], "for 100", few[1], "MB", Some(("ratio under 1.25", many[1] < 1.25 * few[1])));
    }
    Ok(cmd!(shell, "rm -rf out many hundred thousand").quiet().run()?)
}
