//! The time that a tiny kernel takes alone, under tachos and under its peers, in rounds that take turns.

use anyhow::{Context, Result};

use crate::cuda_scenes::{NO_LOSS, NO_NOTE};
use crate::frameworks::Named;
use crate::stage::Stage;

const ROUNDS: usize = 3;
/// Each tool as it comes, and with nothing but CUDA and markers.
const TOOLS: [(&str, &str); 4] = [
    ("tachos", "./tachos record -q"),
    ("tachos, no stacks", "./tachos record -q --sample-rate 0"),
    ("Nsight Systems", "nsys profile -f true -o nsight"),
    ("Nsight Systems, no stacks", "nsys profile -f true -o nsight --trace cuda,nvtx --sample none --cpuctxsw none"),
];

pub const CHECKS: [Named; 3] = [
    ("overhead: driver", |stage| {
        let cupti = stage.cupti(13).or_else(|_| stage.cupti(12))?;
        compare(stage, &format!("TACHOS_CUPTI={cupti}"), "./known tiny", None)
    }),
    ("overhead: runtime", |stage| stage.compile_runtime().and_then(|()| compare(stage, "", "./runtime tiny", None))),
    ("overhead: PyTorch", |stage| {
        stage.need("python3")?;
        compare(stage, "", "python3 frameworks.py tiny", Some("python3 frameworks.py tiny_profiled"))
    }),
];

fn compare(stage: &Stage, variables: &str, command: &str, with_torch_profiler: Option<&str>) -> Result<String> {
    let has_nsight = stage.need("nsys").is_ok();
    let tools = TOOLS.into_iter().filter(|(_, tool)| has_nsight || !tool.starts_with("nsys"));
    let mut ways = vec![("alone", command.into())];
    ways.extend(tools.map(|(name, tool)| (name, format!("{variables} {tool} {command}"))));
    ways.extend(with_torch_profiler.map(|command| ("torch.profiler", command.into())));
    let mut times = vec![Vec::<u64>::new(); ways.len()];
    for _ in 0..ROUNDS {
        for ((_, command), times) in ways.iter().zip(&mut times) {
            let printed = stage.run(command)?;
            let time = printed.lines().find_map(|line| line.strip_suffix(" ns a kernel"));
            times.push(time.with_context(|| format!("`{command}` printed {printed}"))?.parse()?);
        }
        stage.expect(&[NO_LOSS, NO_NOTE, ("SELECT count(*) >= 100000 FROM rocpd_kernel_dispatch", "1")])?;
    }
    times.iter_mut().for_each(|times| times.sort_unstable());
    let line = |((name, _), sorted): (&(&str, String), &Vec<u64>)| {
        let (median, ratio) = (sorted[ROUNDS / 2], sorted[ROUNDS / 2] as f64 / times[0][ROUNDS / 2] as f64);
        format!("\n    {name:<26}{median:>7} ns a kernel ({} to {})  {ratio:.2}", sorted[0], sorted[ROUNDS - 1])
    };
    Ok(ways.iter().zip(&times).map(line).collect())
}
