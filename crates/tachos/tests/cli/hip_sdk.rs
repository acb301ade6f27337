//! HIP through stand-ins for rocprofiler-sdk and librocprofiler-register, built against AMD's headers.
//!
//! The program is the transpose, on the real runtime. That one offers the SDK nothing, so its kernels are in the trace
//! only if the hook was used, and the stand-in's script only if the SDK was.

use crate::hip::{KERNELS, LINKED, NOTES, TRANSPOSED};
use crate::job::Job;

const CALLS: &str = "SELECT category, name, count(*) FROM regions WHERE category != 'rocm_hip_api' GROUP BY 1, 2";
const MARKERS: &str = "rocm_marker_api|copy out|100 rocm_marker_api|on the device|100 rocm_marker_api|transpose|100";

pub fn with_register() -> Job {
    let job = Job::new();
    job.compile_mock("mock_register.c -o librocprofiler-register.so");
    job.compile_mock("mock_register.c -DOFFERS -L. -lrocprofiler-register -o liboffers.so");
    job.compile_hip("transpose", include_str!("../programs/transpose.hip"), "-L. -loffers");
    job
}

pub fn install_sdk(job: &Job, major: u32) {
    job.compile_mock(&format!("mock_rocprofiler.c -DMAJOR={major} -o librocprofiler-sdk.so"));
}

#[test]
fn both_layouts_give_linked_work_and_every_librarys_calls() {
    let job = with_register();
    let decoders = " rocm_rocdecode_api|rocDecDecodeFrame|1 rocm_rocjpeg_api|rocJpegDecode|1";
    for (major, decoders) in [(0, ""), (1, decoders)] {
        install_sdk(&job, major);
        assert_eq!(job.record("./transpose").stdout, TRANSPOSED);
        let expected = "|MEMORY_COPY_HOST_TO_DEVICE|1 hipLaunchKernel|scale(float*, int)|2 \
            hipMemcpy|MEMORY_COPY_HOST_TO_DEVICE|1 hipMemcpyDtoH|MEMORY_COPY_DEVICE_TO_HOST|1 \
            hipMemcpyPeer|MEMORY_COPY_DEVICE_TO_DEVICE|1";
        assert_eq!(job.sql(LINKED), expected);
        assert_eq!(job.sql(CALLS), format!("{MARKERS} rocm_rccl_api|ncclAllReduce|1{decoders}"));
        assert_eq!(
            job.sql("SELECT DISTINCT name FROM regions WHERE category = 'rocm_hip_api' ORDER BY 1"),
            "__hipPushCallConfiguration hipLaunchKernel hipMalloc hipMemcpy hipMemcpyDtoH hipMemcpyPeer"
        );
        let kernels = "SELECT DISTINCT duration, grid_x, grid_z, workgroup_y, lds_size, scratch_size, vgpr_count,
            agent_abs_index FROM kernels";
        assert_eq!(job.sql(kernels), "7000|10|28|6|96|16|24|2");
        assert_eq!(job.sql("SELECT kernel_name FROM rocpd_info_kernel_symbol"), "_Z5scalePfi.kd");
        let copies =
            "SELECT duration, size, src_agent_abs_index, dst_agent_abs_index FROM memory_copies ORDER BY start";
        assert_eq!(job.sql(copies), "3000|48|0|1 3000|48|1|2 3000|48|2|0 3000|48|0|1");
        assert_eq!(job.sql("SELECT name FROM rocpd_info_agent ORDER BY absolute_index"), "Host Mock GPU 1 gfx942");
        assert_eq!(job.sql("SELECT value FROM region_args WHERE name = 'error'"), "2");
        let arguments = "SELECT a.name, value FROM region_args a JOIN regions r USING (id)
            WHERE r.name = 'ncclAllReduce' ORDER BY 1";
        assert_eq!(job.sql(arguments), "buffer|0x50 count|-3 signal|0xff");
        assert_eq!((job.losses(), job.sql(NOTES)), Default::default());

        job.record("env MOCK_EACH_CALL=1 ./transpose");
        job.has_each_argument();
    }
    job.record("--domain sys ./transpose");
    let of_hsa = "SELECT name, count(*) FROM regions WHERE category = 'rocm_hsa_api' GROUP BY 1";
    assert_eq!(job.sql(of_hsa), "hsa_amd_memory_async_copy|1 hsa_signal_store_screlease|2");
    assert!(job.sql(LINKED).contains("hipLaunchKernel|scale(float*, int)|2"));
    job.record("--start-paused ./transpose");
    assert_eq!(job.sql(LINKED), "");
}

#[test]
fn without_a_usable_sdk_the_hook_is_used() {
    let job = with_register();
    let falls_back = |variables: &str, cause: &str| {
        assert_eq!(job.record(&format!("env {variables} ./transpose")).stdout, TRANSPOSED);
        assert_eq!(job.number(KERNELS), 100, "{variables}");
        let notes = job.sql(NOTES);
        assert!(notes.contains(cause) && notes.is_empty() == cause.is_empty(), "{notes}");
    };
    falls_back("A=1", "");
    job.write("librocprofiler-sdk.so", "damaged");
    falls_back("A=1", "librocprofiler-sdk.so: file too short");
    install_sdk(&job, 2);
    falls_back("A=1", "its version, 2.2, is not known");
    install_sdk(&job, 1);
    falls_back("MOCK_FAILS=1", "rocprofiler_create_context gave error 1");
    falls_back("TACHOS_HIP=hook", "");
}

#[test]
fn a_program_with_a_tracer_of_its_own_keeps_the_sdk() {
    let job = with_register();
    install_sdk(&job, 1);
    job.write("empty.c", "");
    job.compile_mock("empty.c -o libroctracer64.so");
    let own = "#include <stdlib.h>
        int rocprofiler_force_configure(void *); static void *configure(void) { return NULL; }
        __attribute__((destructor)) static void start(void) { if (rocprofiler_force_configure(configure)) abort(); }";
    job.write("own.c", own);
    job.compile_mock("own.c -L. -lrocprofiler-sdk -o libown.so");
    for library in ["own", "roctracer64"] {
        job.compile_hip("transpose", include_str!("../programs/transpose.hip"), &format!("-L. -loffers -l{library}"));
        assert_eq!(job.record("./transpose").stdout, TRANSPOSED);
        assert_eq!(job.number(KERNELS), 100);
    }
}
