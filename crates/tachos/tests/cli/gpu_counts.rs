//! Kernels' counters, over the stand-ins for CUPTI's range profiler and for rocprofiler-sdk. NVIDIA's real library checks
//! the names and plans the passes.

use serde_json::Value;

use crate::cuda::{record, with_cuda};
use crate::hip_sdk::{install_sdk, with_register};
use crate::job::Job;

const CUPTI: &str = "TACHOS_CUPTI=$PWD/cupti/libcupti.so.13";
const COUNTS: &str = "SELECT kernel_name, counter_name, count(*), sum(value) FROM counters_collection GROUP BY 1, 2";

/// As `kernel name=value`.
fn reported(job: &Job, options: &[&str]) -> String {
    let text =
        |row: &Value| format!("{} {}={}", row["path"].as_str().unwrap(), row["name"].as_str().unwrap(), row["value"]);
    job.report(options)["kernel_counts"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(", ")
}

fn stat(job: &Job, variables: &str, words: &str) -> Vec<Value> {
    job.shell(&format!("{variables} $TACHOS stat --format json -o counts {words}")).succeeded();
    let counts: Value = serde_json::from_slice(&std::fs::read(job.path("counts")).unwrap()).unwrap();
    counts["events"].as_array().unwrap().iter().map(|event| event["value"].clone()).collect()
}

#[test]
fn ratios_are_of_the_sums_and_a_zero_divisor_gives_no_value() {
    let job = with_cuda(13);
    record(&job, CUPTI, "-e warp_execution_efficiency,branch_efficiency,gld_request ./known tour").succeeded();
    let expected = "count warp_execution_efficiency=100, count branch_efficiency=null, count gld_request=0";
    assert_eq!(reported(&job, &["--name", "count"]), expected);
    let prose = job.prose();
    assert!(
        prose.contains(
            "gld_request is counted as l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum, which is only a close"
        )
    );
    assert!(
        prose.contains("kernels in CUDA graphs were not counted") && prose.contains("each counted kernel ran alone")
    );
    // The three that spin have one thread in a warp.
    let whole = stat(&job, CUPTI, "-e ipc,warp_execution_efficiency,task-clock,sm__ctas_launched.sum ./known tour");
    assert_eq!(whole[..2], [0.5, 100.0 * (6.0 * 15_363.0) / (32.0 * (6.0 * 483.0))]);
    assert!(whole[2].as_i64() > Some(0) && whole[3] == 243);
}

#[test]
fn what_cannot_be_counted_is_explained_and_the_rest_is_recorded() {
    let job = with_cuda(13);
    for (variables, words, cause, fix) in [
        ("MOCK_COUNTERS_ERROR=35", "-e ipc,branch", "ipc, branch not counted: this user may not", "NVreg_Restrict"),
        ("MOCK_COUNTERS_ERROR=26", "-e branch", "another process holds", "dcgmi"),
        ("", "-e inst_issued2", "a GPU under CUDA does not have it", "list --gpu"),
        ("", "-e cuda:::dram__bites.sum", "GH100 has no dram__bites", "--native"),
        ("", "-e branch --kernels nothing", "no kernel ran whose name matches nothing", "--kernels"),
    ] {
        record(&job, &format!("{CUPTI} {variables}"), &format!("{words} ./known tour")).succeeded();
        let prose = job.prose();
        assert!(prose.contains(cause) && prose.contains(fix), "{prose}");
        assert_eq!((job.number("SELECT count(*) FROM kernels"), job.sql(COUNTS)), (19, String::new()));
    }
    record(&job, "TACHOS_SYSROOT=tmp", "-e achieved_occupancy true").succeeded();
    assert!(job.prose().contains("achieved_occupancy not counted: this machine has no GPU"));
    job.tachos(&["record", "-e", "achieved_ocupancy", "true"]).failed(2, "the nearest: achieved_occupancy");
    job.tachos(&["stat", "-e", "faults", "--kernels", "a", "true"]).failed(2, "--kernels needs a GPU's event");
}

#[test]
fn papis_cuda_component_counts_while_a_set_runs() {
    let job = with_cuda(13);
    job.write("papi_gpu.c", include_str!("../programs/papi_gpu.c"));
    let build = "$TACHOS install --prefix ours > /dev/null && cc papi_gpu.c -Lours/lib -lpapi -ldl -o app";
    let ended = job.shell(&format!("{build} && {CUPTI} LD_LIBRARY_PATH=.:ours/lib ./app")).succeeded();
    assert_eq!(ended.stdout, "24 48 72 144 24 48 72 144 ");
    let listed = job.shell(&format!("{CUPTI} LD_LIBRARY_PATH=. $TACHOS list cuda:::dram__bytes_read.sum")).succeeded();
    assert!(listed.stdout.contains("yes  cuda:::dram__bytes_read.sum"), "{listed:?}");
}

#[test]
fn amds_dispatches_are_counted_in_both_layouts() {
    let job = with_register();
    for major in [0, 1] {
        install_sdk(&job, major);
        job.record("-e warps_launched,inst_per_warp,rocm:::occupancypercent,rocm:::NONE,branch --kernels scale(float* ./transpose");
        let expected = "warps_launched=600, inst_per_warp=2, rocm:::occupancypercent=12.5";
        assert_eq!(reported(&job, &[]).replace("scale(float*, int) ", ""), expected);
        assert_eq!(
            job.sql("SELECT count(DISTINCT dispatch_id), min(duration), min(stack_id) > 0 FROM counters_collection"),
            "2|7000|1"
        );
        let prose = job.prose();
        assert!(prose.contains("this GPU has no NONE") && prose.contains("record again with -e branch"), "{prose}");
        assert!(prose.contains("warps_launched is counted as SQ_WAVES, which is only a close match"));
    }
    assert_eq!(
        stat(&job, "", "-e warps_launched,inst_executed,gld_request,branch ./transpose"),
        [600, 1200, 2400, 1800]
    );
    job.record("-e branch --kernels other ./transpose");
    assert_eq!((job.number("SELECT count(*) FROM kernels"), job.sql(COUNTS)), (2, String::new()));
    job.record("-e branch env TACHOS_HIP=hook ./transpose");
    assert!(job.prose().contains("HIP's own tracer hook has no counters"));
}

#[test]
fn papis_rocm_component_counts_while_a_set_runs() {
    let job = crate::papi::installed();
    install_sdk(&job, 1);
    job.write(
        "app.c",
        r#"#include "papi_prelude.h"
        int main(void) {
            long long values[2];
            set_up();
            int set = set_of("rocm:::SQ_WAVES:device=1");
            OK(PAPI_add_named_event(set, "rocm:::inst_executed:device=1"));
            int (*play)(const char *) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
            play("hip");
            OK(PAPI_start(set));
            play("hip"), play("hip");
            OK(PAPI_stop(set, values));
            printf("%lld %lld", values[0], values[1]);
        }"#,
    );
    job.build_for(crate::papi::OURS, "app.c");
    assert_eq!(job.on_ours("LD_LIBRARY_PATH=ours/lib:. ./app").succeeded().stdout, "1200 2400");
}
