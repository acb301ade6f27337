//! Stack sampling beside `perf record --call-graph dwarf`, at equal rates and with equal copies of the stack.

use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{medians, show};

const ROUNDS: usize = 5;

/// Watching for BPF programs, which only root can, would add a second to perf's exit.
const PERF: &str = "perf record -q -N --no-bpf-event -o perf.data -e cpu-clock:u -F 999 --call-graph dwarf,32768";
const PERF_REPORT: &str = "perf report -i perf.data --stdio > /dev/null 2>&1";

#[derive(Clone, Copy, Default)]
struct Run {
    /// The percentage that interruptions added to the program's time.
    slowdown: f64,
    /// Milliseconds of CPU time, less the program's.
    cpu: f64,
    /// Milliseconds from the program's end.
    wait: f64,
    peak_megabytes: f64,
}

/// `script` runs the solver for this long.
fn measure(shell: &Shell, script: &str, milliseconds: f64) -> Result<Run> {
    let printed = cmd!(shell, "time -o usage -f '%U %S %M' sh -ec {script}").ignore_stderr().read()?;
    let now = UNIX_EPOCH.elapsed()?.as_secs_f64();
    let numbers = format!("{printed} {}", shell.read_file("usage")?)
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    let [taken, ended, user, system, peak] = numbers.try_into().ok().context("the solver printed something else")?;
    let cpu = (user + system) * 1e3 - milliseconds;
    Ok(Run { slowdown: taken * 100.0, cpu, wait: (now - ended) * 1e3, peak_megabytes: peak * 1024.0 / 1e6 })
}

pub fn run(shell: &Shell, tachos: &Path) -> Result<()> {
    const LENGTH: f64 = 5000.0;
    let tachos = tachos.display();
    let recorders =
        [String::new(), format!("{tachos} record -q"), PERF.into(), format!("{tachos} record -q --sample-rate 999")];
    // Many short turns, since the machine's own interruptions come in bursts.
    let slowdowns = |prefix: &str, rounds| {
        let slowdown = |recorder: usize| {
            let run = measure(shell, &format!("{prefix} {} ./solver 500", recorders[recorder]), 0.0)?;
            // Writing it back would disturb the next turn.
            shell.remove_path("perf.data").map(|()| run.slowdown).map_err(Into::into)
        };
        let [alone, default, perf, ours] =
            medians(rounds, [&|| slowdown(0), &|| slowdown(1), &|| slowdown(2), &|| slowdown(3)])?;
        anyhow::Ok([default, perf, ours].map(|slowdown| slowdown - alone))
    };
    let [default, perf, ours] = slowdowns("", 41)?;
    let [bound_default, bound_perf, bound] = slowdowns(&format!("taskset -c {}", rustix::thread::sched_getcpu()), 21)?;

    let scripts = [
        format!("{PERF} ./solver {LENGTH}; {PERF_REPORT}"),
        format!("{} ./solver {LENGTH}; {tachos} report > /dev/null", recorders[3]),
    ];
    let mut runs = Vec::new();
    for _ in 0..ROUNDS {
        runs.push(scripts.iter().map(|script| measure(shell, script, LENGTH)).collect::<Result<Vec<_>>>()?);
    }
    let median = |script: usize, figure: fn(&Run) -> f64| {
        super::median(runs.iter().map(|round| figure(&round[script])).collect())
    };
    let sql = |file: &str, sql: &str| super::printed(cmd!(shell, "sqlite3 {file} {sql}"));
    let whole = sql("tachos.db", "SELECT count(*) FROM stack_samples WHERE NOT is_cut")?;
    ensure!(whole > 0.95 * LENGTH, "only {whole} samples have whole stacks");

    show("Slowdown at 999 Hz", ours, "perf", perf, "%", Some(("ratio at most 1", ours <= perf)));
    show("Slowdown by default", default, "perf at 999 Hz", perf, "%", Some(("under 1%", default < 1.0)));
    show("At 999 Hz with no spare CPU", bound, "perf", bound_perf, "%", Some(("ratio at most 1", bound <= bound_perf)));
    show(
        "By default with no spare CPU",
        bound_default,
        "perf at 999 Hz",
        bound_perf,
        "%",
        Some(("under 1%", bound_default < 1.0)),
    );
    let estimate = sql("tachos.db", "SELECT overhead_ns * 100.0 / (end - start) FROM tachos_recording")?;
    show("The report's estimate at 999 Hz", estimate, "the measured slowdown", ours, "%", None);
    let (ours, perf) = (median(1, |run| run.cpu), median(0, |run| run.cpu));
    show("CPU to record and report", ours, "perf", perf, "ms", Some(("ratio at most 0.5", ours <= perf / 2.0)));
    let (ours, perf) = (median(1, |run| run.wait), median(0, |run| run.wait));
    show("From exit to a report", ours, "perf", perf, "ms", Some(("ratio at most 0.25", ours <= perf / 4.0)));
    let size = |file: &str| shell.current_dir().join(file).metadata().map(|file| file.len() as f64 / 1e6);
    let (ours, perf) = (size("tachos.db")?, size("perf.data")?);
    show("File size", ours, "perf", perf, "MB", Some(("ratio at most 0.05", ours <= perf / 20.0)));
    let long = measure(shell, &format!("{tachos} record -q --sample-rate 999 ./solver {}", 10.0 * LENGTH), 0.0)?
        .peak_megabytes;
    let short = median(1, |run| run.peak_megabytes);
    show(
        "Memory over 50 s of sampling",
        long,
        "over 5 s",
        short,
        "MB",
        Some(("ratio under 1.25", long < 1.25 * short)),
    );
    Ok(())
}
