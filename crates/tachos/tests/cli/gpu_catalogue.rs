//! `list --gpu`, with NVIDIA's real library and no GPU.

use serde_json::Value;

use crate::cuda::wheels;
use crate::job::{Job, venv};
use crate::public_data::data;

fn rows(job: &Job, variables: &str, words: &str) -> Vec<Value> {
    serde_json::from_str(&job.shell(&format!("{variables} $TACHOS list --format json --gpu {words}")).stdout).unwrap()
}

fn newest_cupti() -> String {
    format!("TACHOS_CUPTI={}/nvidia/cu13/lib/libcupti.so.13", venv().with_file_name("cupti").display())
}

#[test]
fn each_generation_has_its_events_and_metrics() {
    let job = Job::new();
    for (names, done, wip) in [
        ("sm11 G84", 11, 2),
        ("SM20 gf110", 26, 0),
        ("sm_21 nvc1", 31, 0),
        ("sm30 GK104", 43, 2),
        ("sm35 gk208", 0, 49),
    ] {
        for name in names.split(' ') {
            let rows = rows(&job, "", name);
            let count = |status: &str| rows[..58].iter().filter(|row| row["status"] == status).count();
            assert_eq!((count("done"), count("wip"), rows.len()), (done, wip, 70), "{name}");
            assert!(rows[58..].iter().all(|row| row["name"].as_str().unwrap().starts_with("metric-")));
        }
    }
    let ipc = &rows(&job, "", "sm30 metric-issued_ipc")[0];
    assert_eq!(ipc["formula"], "(inst_issued1 + 2 * inst_issued2) / active_cycles");
    assert_eq!(ipc["modern"], "sm__inst_issued.avg.per_cycle_active");
    let markdown = job.tachos(&["list", "--gpu", "all", "--format", "markdown"]).succeeded().stdout;
    assert!(markdown.contains("| branch | done | done | done | done | na |"), "{markdown}");
    job.tachos(&["list", "--gpu", "sm50"]).failed(2, "no GPU with counters is called sm50");
}

#[test]
fn the_matrix_equals_the_wikis() {
    let Some(path) = data("../formats/nvidia-sm-counters.csv") else { return };
    let ours = Job::new().tachos(&["list", "--gpu", "all", "--format", "csv"]).succeeded().stdout;
    assert_eq!(ours.replacen("name", "counter", 1), std::fs::read_to_string(path).unwrap().replace('\r', ""));
}

#[test]
fn every_modern_name_validates_and_takes_no_more_passes_than_nvidias_own() {
    let job = Job::new();
    let catalogue = rows(&job, "", "hopper --available");
    let names = |key: &str| {
        let words = catalogue.iter().flat_map(|row| row[key].as_str().unwrap().split([' ', '(', ')']));
        words.filter(|word| word.len() > 1).collect::<Vec<_>>().join(",")
    };
    for chip in ["TU102", "GA100", "AD102", "GH100", "GB100"] {
        let [ours, theirs] = ["name", "modern"].map(|key| {
            let rows = rows(&job, &newest_cupti(), &format!("{chip} -e {}", names(key)));
            assert!(rows.len() > 60 && rows.iter().all(|row| row["available"] == 1), "{rows:?}");
            rows.last().unwrap()["passes"].as_u64().unwrap()
        });
        assert!((2..=theirs).contains(&ours), "{chip}: {ours} and {theirs}");
    }
}

#[test]
fn nvidias_library_lists_and_refuses_names() {
    let job = Job::new();
    for library in ["cuda_cupti/lib/libcupti.so.12", "cu13/lib/libcupti.so.13"] {
        let cupti = format!("TACHOS_CUPTI={}/{library}", wheels());
        let all = rows(&job, &cupti, "ampere --native");
        assert!(all.len() > 1500 && all.iter().any(|row| row["name"] == "dram__bytes_read.sum"));
        let ended =
            job.shell(&format!("{cupti} $TACHOS list --gpu a100 -e ipc,dram__bytes,dram__bites.sum,inst_issued2"));
        let table = ended.failed(1, "cannot count dram__bytes, dram__bites.sum, inst_issued2").stdout;
        assert!(table.contains("try dram__bytes.sum") && table.contains("GA100 has no dram__bites"), "{table}");
    }
    let in_venv = format!("VIRTUAL_ENV={} $TACHOS list --gpu", venv().display());
    job.shell(&format!("{in_venv} GH199 --native")).failed(1, "does not know GH199");
    job.shell("TACHOS_CUPTI=./none $TACHOS list --gpu GH100 --native").failed(1, "install pip's nvidia-cuda-cupti");
}

#[test]
fn a_set_is_split_by_the_slots_that_it_takes() {
    let rows = rows(&Job::new(), "", "sm20 -e achieved_occupancy,threads_launched,ipc,warps_launched");
    assert_eq!(rows.last().unwrap()["passes"], 3);
}
