//! Which rank of which job a process is, by what its launcher has put in its environment.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

/// A rank's variable, its job size's, and one that must be set too. Launchers that run within others come first.
const LAUNCHERS: [[&str; 3]; 7] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    ["PMI_RANK", "PMI_SIZE", "PMI_RANK"],
    ["PALS_RANKID", "PMI_SIZE", "PALS_RANKID"],
    ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_RANK"],
    ["PMIX_RANK", "SLURM_NTASKS", "PMIX_RANK"],
    // A batch script is task 0 too, but of no step.
    ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_ID"],
];
/// All ranks of a job have the same values.
const JOB_VARIABLES: [&str; 8] = [
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PALS_APID",
    "FLUX_JOB_ID",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
];
/// How far above a rank its launcher is looked for.
const ANCESTORS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub number: u32,
    /// The job's number of ranks, or 0 if the launcher does not say.
    pub size: u32,
    /// Equal for all ranks of a job. Some launchers give every job the same.
    pub job: u64,
    /// Equal for a job's ranks on one node, where the launcher can be told. Else it is 0.
    pub launch: u64,
    /// The ranks that are recorded, as in `0,2-5`, or nothing for all.
    pub chosen: String,
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Rank {
    pub fn of_this_process() -> Option<Self> {
        Self::find(std::process::id(), |name| std::env::var(name).ok())
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let environment = String::from_utf8_lossy(&environment);
        Self::find(pid, |name| {
            environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
        })
    }

    fn find(pid: u32, variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let integer = |name| variable(name)?.trim().parse::<u32>().ok();
        let (name, number, size) = LAUNCHERS
            .iter()
            .find_map(|[rank, size, proof]| variable(proof).and(Some((*rank, integer(rank)?, integer(size)))))?;
        // Slurm's interactive shells are steps, with the highest numbers or a single task.
        if name == "SLURM_PROCID" && (size == Some(1) || integer("SLURM_STEP_ID") > Some(0xffff_fff0)) {
            return None;
        }
        // Each torchrun has a folder of its own, with one below it for each rank.
        let torchrun = variable("TORCHELASTIC_ERROR_FILE").and_then(|file| file.rsplitn(3, '/').nth(2).map(hash));
        let launch = torchrun.or_else(|| hydra_above(pid).filter(|_| name == "PMI_RANK")).unwrap_or(0);
        let job = hash((JOB_VARIABLES.map(&variable), size));
        Some(Self { number, size: size.unwrap_or(0), job, launch, chosen: String::new() })
    }
}

/// MPICH's launcher gives a job no name, so its process has to do.
fn hydra_above(mut pid: u32) -> Option<u64> {
    for _ in 0..ANCESTORS {
        let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, fields) = status.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        if name.contains("(hydra_") {
            // It has the launcher's port. The start time would differ from one time namespace to another.
            return Some(hash((pid, std::fs::read(format!("/proc/{pid}/cmdline")).ok())));
        }
        pid = fields.get(1)?.parse().ok()?;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(environment: &str) -> Option<Rank> {
        let entries = || environment.split(' ').filter_map(|entry| entry.split_once('='));
        Rank::find(0, |name| entries().find(|entry| entry.0 == name).map(|entry| entry.1.into()))
    }

    #[test]
    fn each_launcher_is_told_and_a_batch_script_is_no_rank() {
        for (environment, expected) in [
            ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_ID=0", Some((3, 8))),
            ("SLURM_PROCID=0 SLURM_NTASKS=8", None),
            ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_ID=4294967290", None),
            ("SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_ID=0", None),
            ("SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_ID=0 RANK=5 LOCAL_RANK=1 WORLD_SIZE=8", Some((5, 8))),
            ("RANK=1 WORLD_SIZE=2", None),
            ("PMI_RANK=2", Some((2, 0))),
            ("PMI_RANK=two", None),
        ] {
            assert_eq!(rank(environment).map(|rank| (rank.number, rank.size)), expected, "{environment}");
        }
    }

    #[test]
    fn steps_are_different_jobs() {
        let job = |task, step| rank(&format!("SLURM_PROCID={task} SLURM_NTASKS=2 SLURM_STEP_ID={step}")).unwrap().job;
        assert!(job(0, 0) == job(1, 0) && job(0, 0) != job(0, 1));
    }
}
