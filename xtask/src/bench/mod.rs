//! `cargo xtask bench`: each figure beside a peer's or a floor's, measured in turns in the same run.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

mod answers;
mod counting;
mod formats;
mod heap;
mod hip;
mod jobs;
mod openmp;
mod papi;
mod sampling;

use crate::{build, tools};

pub const PARTS: &[&str] = &["stacks", "formats", "hip", "openmp", "counting", "papi", "heap", "answers", "jobs"];
const ROUNDS: usize = 9;
const REGIONS: u64 = 5_000_000;
const KERNELS: u64 = 1_000_000;

struct Bench<'a> {
    shell: &'a Shell,
    tachos: PathBuf,
}

pub fn run(shell: &Shell, part: Option<&str>) -> Result<()> {
    tools::install_packages(shell, &[tools::PEERS, tools::OPENCL].concat())?;
    let built = build(shell, &["build", "--release", "--bin", "tachos", "--example", "read_cost"])?;
    let (bench, read_cost) = (Bench { shell, tachos: built("tachos")? }, built("read_cost")?);
    let (root, scratch) = (shell.current_dir(), tempfile::tempdir_in(tools::folder(shell)?)?);
    let _in_scratch = shell.push_dir(scratch.path());
    compile(shell, &root)?;
    println!("{:<31}{:>12}  {:<28}{:>12}{:>8}  Target", "", "tachos", "beside", "", "ratio");
    match part {
        Some("stacks") => return sampling::run(shell, &bench.tachos),
        Some("hip") => return hip::run(&bench, &root),
        Some("openmp") => return openmp::run(&bench, &root),
        Some("counting") => return counting::run(&bench, &root, &read_cost),
        Some("papi") => return papi::run(&bench, &root),
        Some("heap") => return heap::run(&bench, &root),
        Some("answers") => return answers::run(&bench, &root),
        Some("jobs") => return jobs::run(&bench, &root),
        Some(_) => return formats::run(shell, &bench.tachos),
        None => {}
    }
    bench.events()?;
    bench.building()?;
    bench.kernels()?;
    bench.memory()?;
    bench.start_up()?;
    hip::run(&bench, &root)?;
    openmp::run(&bench, &root)?;
    counting::run(&bench, &root, &read_cost)?;
    papi::run(&bench, &root)?;
    heap::run(&bench, &root)?;
    answers::run(&bench, &root)?;
    jobs::run(&bench, &root)?;
    sampling::run(shell, &bench.tachos)?;
    formats::run(shell, &bench.tachos)
}

fn compile(shell: &Shell, root: &Path) -> Result<()> {
    let (programs, sources) = (root.join("crates/tachos/tests/programs"), root.join("xtask/bench"));
    cmd!(shell, "cc -O2 -g -fomit-frame-pointer -I {programs} {sources}/solver.c -lm -o solver").quiet().run()?;
    cmd!(shell, "cc -O2 -shared -fPIC {programs}/roctx.c -o libroctx64.so").quiet().run()?;
    for (name, source, flag) in
        [("regions", "regions.c", "-g"), ("functions", "regions.c", "-pg"), ("opencl", "opencl.c", "-lOpenCL")]
    {
        cmd!(shell, "cc -O2 -I {programs} {sources}/{source} {flag} -L. -lroctx64 -Wl,-rpath,$ORIGIN -o {name}")
            .quiet()
            .run()?;
    }
    Ok(())
}

/// The median of each measurement, with their rounds interleaved so that all meet the same noise.
fn medians<const N: usize>(rounds: usize, measurements: [&dyn Fn() -> Result<f64>; N]) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (samples, measure) in samples.iter_mut().zip(measurements) {
            samples.push(measure()?);
        }
    }
    Ok(samples.map(median))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn printed(command: Cmd<'_>) -> Result<f64> {
    Ok(command.read()?.parse()?)
}

fn milliseconds(command: Cmd<'_>) -> Result<f64> {
    let began = Instant::now();
    command.quiet().ignore_stdout().ignore_stderr().run()?;
    Ok(began.elapsed().as_secs_f64() * 1e3)
}

/// `target` is its wording, and whether it is met.
fn show(what: &str, ours: f64, beside: &str, theirs: f64, unit: &str, target: Option<(&str, bool)>) {
    let verdict = target.map(|(wording, is_met)| format!("{wording}: {}", if is_met { "met" } else { "MISSED" }));
    let figure = |value: f64| format!("{value:.0$} {unit:<3}", if value < 10.0 { 2 } else { 1 });
    println!(
        "{what:<31}{:>12}  {beside:<28}{:>12}{:>8.3}  {}",
        figure(ours),
        figure(theirs),
        ours / theirs,
        verdict.unwrap_or_default()
    );
}

impl Bench<'_> {
    fn sql(&self, sql: &str) -> Result<f64> {
        printed(cmd!(self.shell, "sqlite3 tachos.db {sql}"))
    }

    fn size(&self, file: &str) -> Result<f64> {
        printed(cmd!(self.shell, "sh -c").arg(format!("du -sb {file} | cut -f 1")))
    }

    /// Gives what the program printed, and fails if anything was dropped.
    fn record(&self, program: &str, mode: &str, count: u64) -> Result<f64> {
        let (tachos, text) = (&self.tachos, count.to_string());
        self.shell.remove_path("kept.journal")?;
        let recorded = cmd!(self.shell, "{tachos} record --quiet -- {program} {mode} {text}").ignore_stderr();
        let result = printed(recorded)?;
        let is_whole = self.sql("SELECT count(*) FROM tachos_loss")? == 0.0
            && self.sql("SELECT count(*) FROM rocpd_region")? >= count as f64;
        ensure!(is_whole, "{program} {mode} lost events");
        Ok(result)
    }

    fn events(&self) -> Result<()> {
        let (shell, count) = (self.shell, REGIONS.to_string());
        let [floor, uftrace, bare_call, call, region, estimate] = medians(
            ROUNDS,
            [
                &|| printed(cmd!(shell, "./regions floor {count}")),
                &|| printed(cmd!(shell, "uftrace record --no-libcall --no-event ./functions calls {count}")),
                &|| printed(cmd!(shell, "./opencl arguments {count}")),
                &|| self.record("./opencl", "arguments", REGIONS),
                &|| self.record("./regions", "markers", REGIONS),
                &|| Ok(self.sql("SELECT overhead_ns FROM tachos_recording")? / REGIONS as f64),
            ],
        )?;
        show(
            "A region",
            region,
            "two clock reads and stores",
            floor,
            "ns",
            Some(("ratio at most 2", region <= 2.0 * floor)),
        );
        show(
            "A region",
            region,
            "uftrace's traced function",
            uftrace,
            "ns",
            Some(("ratio at most 0.5", region <= uftrace / 2.0)),
        );
        show("The report's estimate of that", estimate, "the measured cost", region, "ns", None);
        let added = call - bare_call;
        show(
            "Added to clSetKernelArg",
            added,
            "two clock reads and stores",
            floor,
            "ns",
            Some(("ratio at most 2", added <= 2.0 * floor)),
        );
        let (ours, theirs) = (self.size("tachos.db")? / REGIONS as f64, self.size("uftrace.data")? / REGIONS as f64);
        show("A region in the trace", ours, "uftrace's raw records", theirs, "B", Some(("at most 50 B", ours <= 50.0)));
        Ok(())
    }

    /// Uses the journal that [`Self::events`] left.
    fn building(&self) -> Result<()> {
        let (shell, tachos) = (self.shell, &self.tachos);
        let table = cmd!(shell, "sqlite3 tachos.db")
            .arg("SELECT sql FROM sqlite_schema WHERE name GLOB 'rocpd_region_*'")
            .read()?;
        let name = table.split_whitespace().nth(2).unwrap_or_default();
        let insert = format!(
            "PRAGMA journal_mode = OFF; {table}; INSERT INTO {name} (nid, pid, tid, start, end, name_id, event_id)
            SELECT 1, 1, 1, value + (1 << 40), value + (1 << 40), 2, 1 FROM generate_series(1, {REGIONS})"
        );
        let rate = |command| {
            shell.remove_path("built.db")?;
            Ok(REGIONS as f64 / milliseconds(command)? / 1e3)
        };
        let [ours, floor] = medians(
            ROUNDS,
            [&|| rate(cmd!(shell, "{tachos} recover kept.journal -o built.db")), &|| {
                rate(cmd!(shell, "sqlite3 built.db {insert}"))
            }],
        )?;
        show(
            "Regions built a second",
            ours,
            "sqlite3 inserting a series",
            floor,
            "M",
            Some(("at least 2 M", ours >= 2.0)),
        );
        Ok(())
    }

    fn kernels(&self) -> Result<()> {
        let (shell, tachos) = (self.shell, &self.tachos);
        self.record("./opencl", "kernels", KERNELS)?;
        ensure!(self.sql("SELECT count(*) FROM rocpd_kernel_dispatch")? == KERNELS as f64, "kernels are missing");
        // A call has a region and an event, and so has the kernel that it launches an event.
        let calls = self
            .sql("SELECT sum(pgsize * iif(name GLOB 'rocpd_event_*', 0.5, name GLOB 'rocpd_region_*')) FROM dbstat")?;
        let sampled = self.sql("SELECT sum(pgsize) FROM dbstat WHERE name IN ('tachos_sample', 'tachos_state')")?;
        let bytes = self.size("tachos.db")? - sampled;
        let (all, ours) = (bytes / KERNELS as f64, (bytes - calls) / KERNELS as f64);
        show("A kernel in the trace", ours, "the same with its call", all, "B", Some(("at most 130 B", ours <= 130.0)));
        let [report, filtered, view] = medians(
            3,
            [
                &|| milliseconds(cmd!(shell, "{tachos} report")),
                &|| milliseconds(cmd!(shell, "{tachos} report --name add")),
                &|| milliseconds(cmd!(shell, "sqlite3 tachos.db").arg("SELECT * FROM kernel_summary")),
            ],
        )?;
        let peer = "sqlite3 on kernel_summary";
        show(
            "Report on a million kernels",
            report,
            peer,
            view,
            "ms",
            Some(("ratio at most 0.1", report <= view / 10.0)),
        );
        show("The same with a filter", filtered, peer, view, "ms", None);
        Ok(())
    }

    fn memory(&self) -> Result<()> {
        let (shell, tachos) = (self.shell, &self.tachos);
        let peak = |count: &str| {
            milliseconds(cmd!(shell, "time -f %M -o peak {tachos} record -- ./regions markers {count}"))?;
            Ok(shell.read_file("peak")?.trim().parse::<f64>()? * 1024.0 / 1e6)
        };
        let [long, short] = medians(3, [&|| peak("10000000"), &|| peak("1000000")])?;
        let target = ("ratio under 1.25, and under 150 MB", long < 1.25 * short && long < 150.0);
        show("Memory for 10 million regions", long, "for 1 million", short, "MB", Some(target));
        Ok(())
    }

    fn start_up(&self) -> Result<()> {
        let (shell, tachos) = (self.shell, &self.tachos);
        let [ours, uftrace] = medians(
            21,
            [&|| milliseconds(cmd!(shell, "{tachos} record -- true")), &|| {
                milliseconds(cmd!(shell, "uftrace record --force /bin/true"))
            }],
        )?;
        show("record -- true", ours, "uftrace record", uftrace, "ms", Some(("under 100 ms", ours < 100.0)));
        Ok(())
    }
}
