//! The GPU bundle's `check [WORD…]`: checks tachos on this machine's GPU and measures its overhead, or with words only
//! does what has one of them in its name. What the machine lacks is skipped, with the reason.

#![forbid(unsafe_code)]

mod counters;
#[path = "../../../../crates/tachos/tests/cli/cuda_scenes.rs"]
mod cuda_scenes;
mod frameworks;
mod overhead;
mod stage;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::cuda_scenes::{ALL_LINKED, NO_LOSS, NO_NOTE, SCENES, TOUR};
use crate::stage::{Lacks, Stage};

/// It gives what is worth printing.
type Check = Box<dyn Fn(&Stage) -> Result<String>>;

fn main() -> Result<ExitCode> {
    let (words, mut stage) = (Vec::from_iter(std::env::args().skip(1)), Stage::new()?);
    stage.driver = match stage.run("./known version") {
        Ok(version) => version.parse()?,
        Err(error) => {
            println!("skipped everything: {}", error.downcast::<Lacks>()?);
            return Ok(ExitCode::SUCCESS);
        }
    };
    let mut status = ExitCode::SUCCESS;
    for (name, check) in checks() {
        if !words.is_empty() && !words.iter().any(|word| name.contains(word)) {
            continue;
        }
        match check(&stage).map_err(anyhow::Error::downcast) {
            Ok(remark) => println!("{}", format!("ok       {name}  {remark}").trim_end()),
            Err(Ok(Lacks(reason))) => println!("skipped  {name}: {reason}"),
            Err(Err(error)) => {
                println!("FAILED   {name}: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn checks() -> Vec<(String, Check)> {
    let mut checks: Vec<(String, Check)> = Vec::new();
    for version in [13, 12] {
        for scene in SCENES {
            let name = format!("CUPTI {version}: {}", scene.words.replace("./known ", "").replace(" CUPTI", ""));
            let play = move |stage: &Stage| {
                let cupti = if scene.words.starts_with("-e") {
                    stage.counting_cupti(version)?
                } else {
                    stage.cupti(version)?
                };
                let command =
                    format!("TACHOS_CUPTI={cupti} ./tachos record -q {}", scene.words.replace("CUPTI", &cupti));
                stage.run(&if scene.is_killed { format!("{command}; test $? = 137") } else { command })?;
                stage.expect(scene.facts)
            };
            checks.push((name, Box::new(play)));
        }
    }
    let others =
        [("the machine's own CUPTI", own_cupti as fn(&Stage) -> _), ("nvcc's runtime", runtime), ("sensors", sensors)];
    let others = others.into_iter().chain(counters::CHECKS).chain(frameworks::CHECKS).chain(overhead::CHECKS);
    checks.extend(others.map(|(name, check)| (name.into(), Box::new(check) as Check)));
    checks
}

fn own_cupti(stage: &Stage) -> Result<String> {
    stage.run("./tachos record -q ./known tour")?;
    ensure!(!stage.query(NO_NOTE.0)?.contains("no CUPTI was found"), Lacks("none is installed".into()));
    stage.expect(TOUR)?;
    stage.query("SELECT DISTINCT agent_name FROM memory_allocations WHERE agent_type = 'GPU'")
}

/// A kernel that spins must show in its own GPU's sensors, and they must agree with `nvidia-smi` and with each other.
fn sensors(stage: &Stage) -> Result<String> {
    stage.need("nvidia-smi")?;
    let ask = "nvidia-smi -i 0 --query-gpu=power.draw,temperature.gpu,memory.used --format=csv,noheader,nounits";
    let program = format!("./known busy & sleep 6; {ask}; wait");
    let cupti = stage.cupti(12)?;
    let answer = stage
        .run(&format!("CUDA_DEVICE_ORDER=PCI_BUS_ID TACHOS_CUPTI={cupti} ./tachos record -q -- sh -c '{program}'"))?;
    let of = |sensor: &str, figure: &str| -> Result<f64> {
        let sql = format!(
            "SELECT {figure} FROM samples s JOIN rocpd_pmc_event USING (event_id) JOIN rocpd_info_pmc i ON i.id = pmc_id
            WHERE i.name = 'device_{sensor}' AND i.agent_id IN (SELECT agent_id FROM rocpd_kernel_dispatch)
            AND timestamp - (SELECT start FROM tachos_recording) BETWEEN 2.5e9 AND 8e9"
        );
        Ok(stage.query(&sql)?.parse()?)
    };
    let watts = of("energy", "1e9 * (max(value) - min(value)) / (max(timestamp) - min(timestamp))")?;
    let ours = [of("power", "avg(value)")?, of("temp", "avg(value)")?, of("memory_usage", "max(value)")?];
    let theirs = answer.split(',').map(|figure| figure.trim().parse()).collect::<Result<Vec<f64>, _>>()?;
    let remark = format!(
        "W, °C and MiB are {ours:.1?} beside {theirs:?}, with {watts:.1} W by energy and {} readings",
        of("power", "count(*)")?
    );
    let is_near = |(ours, theirs): (&f64, &f64)| (ours / theirs - 1.0).abs() < 0.1;
    ensure!(
        of("busy_gfx", "max(value)")? > 90.0 && ours.iter().zip(&theirs).chain([(&watts, &ours[0])]).all(is_near),
        remark
    );
    Ok(remark)
}

fn runtime(stage: &Stage) -> Result<String> {
    stage.compile_runtime()?;
    stage.run("./tachos record -q ./runtime")?;
    stage.expect(&[
        NO_LOSS,
        NO_NOTE,
        ALL_LINKED,
        (
            "SELECT substr(k.name, 1, 17), r.name, grid_x, count(*) FROM kernels k JOIN regions r USING (stack_id)
            GROUP BY 1, 2, 3",
            "void scale<float>|cudaGraphLaunch|32|2 void scale<float>|cudaLaunchKernel|64|4",
        ),
        (
            "SELECT r.name, size, count(*) FROM memory_copies JOIN regions r USING (stack_id) GROUP BY 1, 2",
            "cudaGraphLaunch|12|2 cudaGraphLaunch|20|2 cudaMemcpy|256|2",
        ),
        (
            "SELECT type, size, r.name FROM memory_allocations a JOIN regions r USING (stack_id) ORDER BY a.start",
            "ALLOC|256|cudaMalloc FREE|256|cudaFree",
        ),
        ("SELECT count(*) FROM regions WHERE name IN ('cuLaunchKernel', 'cuMemAlloc')", "0"),
    ])
}
