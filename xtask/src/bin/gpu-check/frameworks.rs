//! Python's frameworks, with the CUPTI of their own wheels.

use anyhow::{Context, Result, ensure};

use crate::cuda_scenes::{ALL_LINKED, Fact, NO_LOSS, NO_NOTE};
use crate::stage::Stage;

pub type Named = (&'static str, fn(&Stage) -> Result<String>);

const SEVEN_KNOWN: Fact = ("SELECT count(*), min(grid_x / workgroup_x) FROM kernels WHERE name = 'known'", "7|8");
const SEVEN_FUSED: Fact = ("SELECT count(*) FROM kernels WHERE name LIKE '%add%fusion%'", "7");
const STEPPED_ASIDE: Fact = ("SELECT count(*) FROM tachos_note WHERE cause LIKE '%stepped aside%'", "1");

pub const CHECKS: [Named; 7] = [
    ("PyTorch: training, beside torch.profiler", training),
    ("PyTorch: spawned and forked workers", |stage| {
        let sleeps = "SELECT count(*) FROM kernels WHERE name LIKE '%spin_kernel%' GROUP BY pid ORDER BY 1";
        traced(stage, "workers", (sleeps, "1 1 2 2"))
    }),
    ("PyTorch: a graph", |stage| {
        let replayed = "SELECT count(*) FROM kernels JOIN regions r USING (stack_id) WHERE r.name = 'cudaGraphLaunch'";
        traced(stage, "torch_graph", (replayed, "20"))
    }),
    ("Triton", |stage| traced(stage, "triton_kernel", SEVEN_KNOWN)),
    ("CuPy", |stage| traced(stage, "cupy_kernel", SEVEN_KNOWN)),
    ("JAX", |stage| traced(stage, "jax_steps", SEVEN_FUSED)),
    ("JAX: its own profiler", |stage| {
        record(stage, "jax_profiled")?;
        stage.expect(&[SEVEN_FUSED, STEPPED_ASIDE])
    }),
];

fn record(stage: &Stage, function: &str) -> Result<String> {
    stage.need("python3")?;
    stage.run(&format!("./tachos record -q python3 frameworks.py {function}"))
}

fn traced(stage: &Stage, function: &str, fact: Fact) -> Result<String> {
    record(stage, function)?;
    stage.expect(&[NO_LOSS, NO_NOTE, ALL_LINKED, fact])
}

/// How often each kernel ran, in rising order, and the nanoseconds of them all.
fn totals(mut kernels: Vec<[u64; 2]>) -> (Vec<u64>, f64) {
    kernels.sort_unstable();
    (kernels.iter().map(|[count, _]| *count).collect(), kernels.iter().map(|[_, time]| *time as f64).sum())
}

/// tachos and torch.profiler must agree, and torch.profiler must see the same under tachos as it does alone.
fn training(stage: &Stage) -> Result<String> {
    let forward = "SELECT count(*) FROM regions f WHERE name = 'forward' AND EXISTS (SELECT 1 FROM regions c
        WHERE c.name LIKE 'cu%Launch%' AND c.tid = f.tid AND c.start > f.start AND c.end < f.end)";
    traced(stage, "train", (forward, "40"))?;
    let rows = stage.query(
        "SELECT count(*), sum(k.duration) FROM kernels k, (SELECT start, end FROM regions WHERE name = 'steps') s
        WHERE k.start > s.start AND k.end < s.end GROUP BY k.name",
    )?;
    let ours = totals(serde_json::from_str(&format!("[[{}]]", rows.replace('|', ",").replace(' ', "],[")))?);
    let theirs = |printed: String| -> Result<_> {
        Ok(totals(serde_json::from_str(printed.lines().last().context("it printed nothing")?)?))
    };
    let alone = theirs(stage.run("python3 frameworks.py train_profiled")?)?;
    let under = theirs(record(stage, "train_profiled")?)?;
    stage.expect(&[STEPPED_ASIDE, NO_LOSS, ALL_LINKED])?;
    for (who, (counts, time)) in [("tachos", &ours), ("torch.profiler under tachos", &under)] {
        ensure!(*counts == alone.0, "{who} counts {counts:?}, and torch.profiler {:?}", alone.0);
        ensure!((time / alone.1 - 1.0).abs() < 0.03, "{who} has {time} ns, and torch.profiler {}", alone.1);
    }
    let [count, names] = [ours.0.iter().sum(), ours.0.len() as u64];
    let [ours, alone, under] = [ours.1, alone.1, under.1].map(|time| time / 1e6);
    Ok(format!("{count} kernels of {names} names in {ours:.2} ms; it has {alone:.2} ms, and {under:.2} under tachos"))
}
