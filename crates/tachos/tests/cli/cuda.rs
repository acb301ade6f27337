//! CUDA programs over stand-ins for the driver and for what CUPTI needs a GPU for. Those are built against NVIDIA's
//! headers, and leave the names of functions and the walk over records to the real CUPTI.

use std::os::unix::process::ExitStatusExt;

use crate::cuda_scenes::{Fact, NO_LOSS, NO_NOTE, SCENES, TOUR};
use crate::job::{Ended, Job, binary, python, venv};

macro_rules! programs {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../programs/", $name)))),*] };
}

const KERNELS: &str = "SELECT count(*) FROM kernels";

pub fn wheels() -> String {
    let python = venv().join("lib").read_dir().unwrap().next().unwrap().unwrap().path();
    python.join("site-packages/nvidia").display().to_string()
}

/// A job with `./known`, the driver beside it, and CUPTI in `cupti/`.
pub fn with_cuda(version: u32) -> Job {
    let (job, wheels) = (Job::new(), wheels());
    let programs = programs!("prelude.h", "cuda_driver.h", "cuda_known.c");
    let mocks = programs!("mock_nvidia.h", "mock_driver.c", "mock_calls.h", "mock_cupti.c", "mock_ranges.c");
    programs.into_iter().chain(mocks).for_each(|(name, source)| job.write(name, source));
    let packages: &[_] = if version == 12 { &["cuda_cupti", "cuda_runtime", "cuda_nvcc"] } else { &["cu13"] };
    let headers: String = packages.iter().map(|package| format!(" -isystem {wheels}/{package}/include")).collect();
    let (library, cupti) = (format!("cc -shared -fPIC -O1 -Wall -Werror {headers}"), format!("libcupti.so.{version}"));
    let real = format!("{wheels}/{}/lib", packages[0]);
    job.shell(&format!(
        r#"mkdir cupti && {library} mock_driver.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 &&
        {library} mock_cupti.c mock_ranges.c libcuda.so.1 -Wl,-soname,{cupti},-rpath,$PWD -o cupti/{cupti} &&
        {library} -DEVALUATOR mock_ranges.c -Wl,--no-as-needed,-rpath,{real} {real}/libnvperf_host.so -o cupti/libnvperf_host.so &&
        ln -s {real}/{cupti} real-cupti &&
        cc -O1 -Wall -Werror -pthread cuda_known.c -Wl,-rpath,$PWD -ldl -o known"#
    ))
    .succeeded();
    job
}

/// `variables` are assignments for the shell. No toolkit of the machine's is named.
pub fn record(job: &Job, variables: &str, words: &str) -> Ended {
    let unset = "-u CUDA_HOME -u CUDA_PATH -u CUDA_ROOT -u CONDA_PREFIX -u LD_LIBRARY_PATH";
    job.shell(&format!("exec env {unset} {variables} $TACHOS record --quiet {words}"))
}

#[track_caller]
fn check(job: &Job, facts: &[Fact]) {
    facts.iter().for_each(|(query, expected)| assert_eq!(job.sql(query), *expected, "{query}"));
}

fn play_every_scene(version: u32) {
    let (job, cupti) = (with_cuda(version), format!("cupti/libcupti.so.{version}"));
    for scene in SCENES {
        let ended = record(&job, &format!("TACHOS_CUPTI={cupti}"), &scene.words.replace("CUPTI", &cupti));
        assert!(if scene.is_killed { ended.status.signal() == Some(9) } else { ended.status.success() }, "{ended:?}");
        assert_eq!(ended.stdout, "");
        println!("{}", scene.words);
        check(&job, scene.facts);
    }
}

#[test]
fn cupti_12_gives_every_scene() {
    play_every_scene(12);
}

#[test]
fn cupti_13_gives_every_scene() {
    play_every_scene(13);
}

/// From an H100, with driver 580 and CUPTI 13.0.
#[test]
fn a_real_gpus_journal_gives_the_tour() {
    let job = Job::new();
    job.write("h100.journal", include_bytes!("../fixtures/h100.journal"));
    job.tachos(&["recover", "h100.journal", "-o", "tachos.db"]).succeeded();
    check(&job, TOUR);
    let [stored, scanned] = [&[][..], &["--from", "0s"]].map(|options| job.report(options));
    for section in ["kernels", "copies", "allocations", "api_calls", "devices"] {
        assert!(stored[section][0].is_object() && stored[section] == scanned[section], "{section}");
    }
    assert!(job.prose().contains("NVIDIA H100 80GB HBM3"));
}

/// Runs a function of the stand-in driver, between two NVTX calls.
fn record_in_driver(version: u32, function: &str) -> Job {
    let job = with_cuda(version);
    let script = format!(
        "import ctypes, nvtx\ndriver = ctypes.CDLL('./libcuda.so.1')\ndriver.cuInit(0)\n\
         with nvtx.annotate('step'): driver.{function}()"
    );
    job.write("script.py", script);
    record(&job, &format!("TACHOS_CUPTI=cupti/libcupti.so.{version}"), &format!("{} script.py", python())).succeeded();
    job
}

#[test]
fn arguments_are_read_where_nvidias_headers_put_them() {
    for version in [12, 13] {
        let job = record_in_driver(version, "mock_each_signature");
        let values = "SELECT name, group_concat(DISTINCT value), count(*) FROM region_args GROUP BY 1";
        let expected =
            "address|0xa0|4 bytes|48|22 count|48|5 event|0xe0|8 from|0x50|12 graph|0x60|1 stream|21|23 to|0xd0|19";
        assert_eq!(job.sql(values), expected);
        assert_eq!(job.sql("SELECT count(DISTINCT id) FROM region_args"), "41");
    }
}

#[test]
fn only_the_outer_call_is_kept_and_work_needs_no_call() {
    let job = record_in_driver(13, "mock_rarities");
    check(
        &job,
        &[
            NO_LOSS,
            ("SELECT name FROM regions ORDER BY start", "step cudaLaunchKernel cudaMemcpyPeer"),
            ("SELECT name, stack_id > 0, scratch_size FROM kernels", "void scale<float>(float*)|1|24 from_device|0|0"),
            ("SELECT src_device, dst_device, size, dst_address FROM memory_copies", "Mock GPU 1|Mock GPU 0|640|208"),
        ],
    );
    let [stored, scanned] = [&[][..], &["--from", "0s"]].map(|options| job.report(options));
    assert_eq!(stored["kernels_by_region"], scanned["kernels_by_region"]);
    assert!(stored["kernels_by_region"].as_array().unwrap().iter().any(|row| row["path"] == "step"));
}

#[test]
fn cupti_is_found_in_wheels_and_toolkits() {
    let job = with_cuda(13);
    let driver =
        "import ctypes, nvtx; driver = ctypes.CDLL('./libcuda.so.1'); driver.cuInit(0); driver.mock_rarities()";
    job.write("script.py", driver);
    job.write("spawn.py", "import subprocess; subprocess.run(['own/bin/python', 'script.py'], env={})");
    job.shell(&format!(
        "{} -m venv --without-pip own && packages=$(echo own/lib/*/site-packages) && touch $packages/nvtx.py &&
        for folder in $packages/nvidia/cu13/lib toolkit/extras/CUPTI/lib64 conda/lib; do
            mkdir -p $folder && cp cupti/* $folder
        done && mkdir toolkit/bin && touch toolkit/bin/nvcc",
        python()
    ))
    .succeeded();
    for (variables, command, kernels) in [
        ("", "own/bin/python script.py", 2),
        ("", "own/bin/python spawn.py", 2),
        ("PYTHONPATH=$(echo own/lib/*/site-packages)", "./known tour", 19),
        ("CUDA_HOME=toolkit", "./known tour", 19),
        ("CONDA_PREFIX=conda", "./known tour", 19),
        ("LD_LIBRARY_PATH=cupti", "./known tour", 19),
        ("PATH=toolkit/bin", "./known tour", 19),
    ] {
        record(&job, variables, command).succeeded();
        assert_eq!(job.number(KERNELS), kernels, "{variables} {command}");
        check(&job, &[NO_NOTE]);
    }
}

#[test]
fn what_is_missing_or_broken_switches_off_only_cuda() {
    let job = with_cuda(13);
    job.write("broken.so", "not a library");
    job.shell("head -c 5000 cupti/libcupti.so.13 > cut.so").succeeded();
    let mock = |setting| format!("TACHOS_CUPTI=cupti/libcupti.so.13 MOCK_{setting}");
    for (variables, cause) in [
        ("".into(), "no CUPTI was found"),
        ("TACHOS_CUPTI=".into(), "TACHOS_CUPTI is empty"),
        ("TACHOS_CUPTI=./broken.so".into(), "./broken.so cannot be used"),
        ("TACHOS_CUPTI=./cut.so".into(), "is cut short"),
        ("TACHOS_CUPTI=libm.so.6".into(), "it has no cuptiGetVersion"),
        ("CUDA_INJECTION64_PATH=./other.so".into(), "names another tool, ./other.so"),
        // The real one, which finds no real driver.
        (format!("TACHOS_CUPTI={}/cuda_cupti/lib/libcupti.so.12", wheels()), "CUPTI_ERROR_NOT_INITIALIZED"),
        (mock("CUPTI_VERSION=140000"), "its version, 140000, is not that of CUDA 12 or 13"),
        (mock("CUPTI_VERSION=17"), "its version, 17, is not"),
        (mock("DRIVER_VERSION=12040"), "it is for CUDA 13, and the driver is older"),
        (mock("DRIVER_VERSION=11080"), "the driver is for CUDA 11"),
        (mock("CUPTI_ERROR=35"), "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
        (mock("CUPTI_ERROR=39"), "already using CUPTI"),
    ] {
        assert_eq!(record(&job, &variables, "./known tour").succeeded().stdout, "");
        let report = job.prose();
        assert!(report.contains("CUDA: not recorded, since") && report.contains(cause), "{variables}: {report}");
        assert_eq!(job.sql("SELECT count(*), (SELECT count(*) > 0 FROM processes) FROM regions"), "0|1");
    }
}

#[test]
fn records_that_cupti_drops_are_counted() {
    let job = with_cuda(13);
    record(&job, "TACHOS_CUPTI=cupti/libcupti.so.13 MOCK_CUPTI_DROPS=1", "./known tour").succeeded();
    assert_eq!(job.losses(), "unreported|5");
}

#[test]
fn the_real_runtime_without_a_driver_is_told_of() {
    let job = Job::new();
    let runtime = format!("{}/cu13/lib/libcudart.so.13", wheels());
    job.write("script.py", format!("import ctypes; print(ctypes.CDLL('{runtime}').cudaFree(None))"));
    let alone = job.shell(&format!("{} script.py", python())).succeeded().stdout;
    let recorded = job.start(job.command(binary()).args(["record", "--quiet", &python(), "script.py"])).finish();
    assert_eq!(recorded.succeeded().stdout, alone);
    // That is `cudaErrorInsufficientDriver`.
    assert_eq!(job.prose().contains("looked for NVIDIA's driver, and there is none here"), alone == "35\n");
}
