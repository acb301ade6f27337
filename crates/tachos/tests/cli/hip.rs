//! HIP programs on AMD's real runtime, over a stand-in for HSA, and so through the runtime's tracer hook.

use crate::job::{Job, python, venv};

pub const LINKED: &str = "SELECT r.name, w.name, count(*) FROM (SELECT name, stack_id FROM kernels UNION ALL
    SELECT name, stack_id FROM memory_copies UNION ALL SELECT type, stack_id FROM memory_allocations) w
    LEFT JOIN regions r ON r.stack_id = w.stack_id AND w.stack_id != 0 GROUP BY 1, 2";
pub const NOTES: &str = "SELECT source, cause FROM tachos_note WHERE source IN ('HIP', 'HSA')";
pub const KERNELS: &str = "SELECT count(*) FROM kernels";
pub const TRANSPOSED: &str = "100 rounds on Mock GPU 1\n";

/// Where the runtime and AMD's headers are installed.
pub fn runtime() -> String {
    venv().with_file_name("hip").display().to_string()
}

impl Job {
    /// A job with `./transpose`: 100 rounds of a copy in, a kernel and a copy out, with ROCTx markers.
    pub fn with_transpose() -> Self {
        let job = Self::new();
        job.compile_hip("transpose", include_str!("../programs/transpose.hip"), "");
        job
    }

    /// Builds a stand-in against AMD's headers. `words` are its source, its output and any flags.
    pub fn compile_mock(&self, words: &str) {
        self.write("mock_hip_calls.h", include_str!("../programs/mock_hip_calls.h"));
        self.write("mock_counters.h", include_str!("../programs/mock_counters.h"));
        self.write("mock_hip.c", include_str!("../programs/mock_hip.c"));
        self.write("mock_register.c", include_str!("../programs/mock_register.c"));
        self.write("mock_rocprofiler.c", include_str!("../programs/mock_rocprofiler.c"));
        let flags = format!("-shared -fPIC -pthread -D_GNU_SOURCE -isystem {}/include", runtime());
        self.shell(&format!("cc {flags} -Wl,--no-as-needed,-rpath,$PWD {words}")).succeeded();
    }

    /// After the calls in `mock_hip_calls.h`.
    #[track_caller]
    pub fn has_each_argument(&self) {
        let values = self.sql("SELECT name || '=' || group_concat(DISTINCT value) FROM region_args GROUP BY name");
        let expected = "blockDim={z=7, y=6, x=5} count=48 dest=0xd0 dev_ptr=0xa0 dimBlocks={z=7, y=6, x=5} dpitch=11 \
            dst=0xd0 dstDeviceId=21 dynamicSmemBytes=96 event=0xe0 f=0xf0 flags=2 function_address=0xf0 \
            globalWorkSize={z=4, y=3, x=2} graphExec=0x60 gridDim={z=4, y=3, x=2} hStream=0x57 height=14 hostPtr=0xa0 \
            kind=3 localWorkSize={z=7, y=6, x=5} mem_pool=0x90 numBlocks={z=4, y=3, x=2} offset=8 pitch=64 ptr=0xa0 \
            sharedMemBytes=96 size=48 sizeBytes=48 spitch=12 src=0x50 srcDevice=22 srcDeviceId=22 stream=0x57 \
            symbol=0x5b value=9 width=13";
        assert_eq!(values, expected);
        assert_eq!(self.sql("SELECT count(DISTINCT id) FROM region_args"), "38");
        assert_eq!(
            self.sql("SELECT type, size, count(*) FROM memory_allocations GROUP BY 1, 2"),
            "ALLOC|48|6 ALLOC|896|1 FREE|48|1 FREE|896|1"
        );
    }

    /// Links it to HIP, the stand-in for HSA and ROCTx. `flags` are the linker's.
    pub fn compile_hip(&self, name: &str, source: &str, flags: &str) {
        self.roctx_library("libroctx64.so.4", "ROCTX_4.1");
        self.write("mock_hsa.c", include_str!("../programs/mock_hsa.c"));
        self.write("hip_prelude.h", include_str!("../programs/hip_prelude.h"));
        self.write("hip_build.sh", include_str!("../programs/hip_build.sh"));
        self.write("source.hip", source);
        self.shell(&format!("sh hip_build.sh {} source.hip {name} libroctx64.so.4 {flags}", runtime())).succeeded();
    }
}

#[test]
fn the_transpose_gives_linked_kernels_and_copies() {
    let job = Job::with_transpose();
    assert_eq!(job.record("./transpose").stdout, TRANSPOSED);
    let expected = "hipFree|FREE|2 hipLaunchKernel|matrixTranspose(float*, float*, int)|100 hipMalloc|ALLOC|2 \
        hipMemcpy|MEMORY_COPY_DEVICE_TO_HOST|100 hipMemcpy|MEMORY_COPY_HOST_TO_DEVICE|100";
    assert_eq!(job.sql(LINKED), expected);
    let kernels = "SELECT DISTINCT category, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, duration FROM kernels";
    assert_eq!(job.sql(kernels), "rocm_kernel_dispatch|256|256|1|4|4|1|20000");
    assert_eq!(job.sql("SELECT DISTINCT category, size FROM memory_copies"), "rocm_memory_copy|262144");
    let into_allocations = "SELECT count(*) FROM memory_copies c JOIN memory_allocations a
        ON a.address IN (c.src_address, c.dst_address) AND a.type = 'ALLOC' AND a.size = c.size";
    assert_eq!(job.number(into_allocations), 200);
    // The stand-in runs a kernel within its launch, so this shows that the clocks agree.
    let within = "SELECT count(*) FROM kernels k JOIN regions r USING (stack_id)
        WHERE k.start > r.start - 2000 AND k.end < r.end + 2000";
    assert_eq!(job.number(within), 100);
    assert_eq!(job.sql("SELECT count(*) FROM regions WHERE category = 'rocm_marker_api'"), "300");
    assert_eq!((job.losses(), job.sql(NOTES)), Default::default());
    assert!(job.prose().contains("Mock GPU 1"));
}

/// AMD's program marks its rounds as ours does. Its first trace has no markers, and the second has HSA's calls too.
#[test]
fn the_transpose_agrees_with_amds_golden_traces() {
    let Some(shared) = std::env::var_os("TACHOS_SHARED") else { return };
    let golden = |name| format!("{}/data/roctracer/2024-10/MatrixTranspose_{name}_trace.txt", shared.display());
    let job = Job::with_transpose();
    job.record("--domain hip ./transpose");
    job.tachos(&["check", "tachos.db", "--golden", &golden("hip_flush")]).succeeded();
    for mode in ["--check-count", "--check-order"] {
        job.tachos(&["check", "tachos.db", "--golden", &golden("hip_flush"), mode, ".*"]).succeeded();
    }
    job.record("./transpose");
    let all = ["check", "tachos.db", "--golden", &golden("sys"), "--check-count", ".*"];
    job.tachos(&all).failed(65, "");
    job.tachos(&[&all[..], &["--ignore-event", "^hsa_"]].concat()).succeeded();
}

#[test]
fn the_transposes_lines_import_back_and_roctracers_settings_filter_it() {
    let job = Job::with_transpose();
    job.write("lines", job.record("--live --flush-rate 2000 ./transpose").stdout);
    job.assert_imports_back("lines");
    assert_eq!(job.sql_in("again.db", LINKED), job.sql(LINKED));
    job.shell("mkdir out; ROCP_OUTPUT_DIR=out $TACHOS record -q -- ./transpose").succeeded();
    let pid = job.sql("SELECT DISTINCT pid FROM kernels");
    assert_eq!(job.files("out"), ["hcc_ops", "hip_api", "roctx"].map(|kind| format!("{pid}_{kind}_trace.txt")));
    job.assert_imports_back("out");
    assert_eq!(job.sql_in("again.db", LINKED), job.sql(LINKED));

    job.write(
        "input.xml",
        ["hipFree, hipMalloc", "hipMemcpy"]
            .map(|calls| format!(r#"<trace name="HIP"><parameters api="{calls}"/></trace>"#))
            .concat(),
    );
    let counts = "SELECT (SELECT count(*) FROM regions WHERE category = 'rocm_hip_api'),
        (SELECT count(*) FROM regions WHERE category = 'rocm_marker_api'), (SELECT count(*) FROM kernels),
        (SELECT count(*) FROM memory_copies), (SELECT count(*) FROM memory_allocations)";
    for (variable, flag, expected) in [
        ("ROCTRACER_DOMAIN=hip:roctx", "", "505|300|100|200|4"),
        ("ROCTRACER_DOMAIN=roctx", "--domain hip", "505|0|100|200|4"),
        ("ROCTRACER_DOMAIN=roctx", "", "0|300|0|0|0"),
        ("", "--domain hsa", "0|0|0|200|0"),
        ("ROCP_INPUT=input.xml", "", "204|0|0|200|4"),
        ("", "--input input.xml --domain roctx", "204|300|0|200|4"),
        ("ROCP_CTRL_RATE=-1:0:0", "", "0|0|0|0|0"),
    ] {
        job.shell(&format!("{variable} $TACHOS record -q {flag} -- ./transpose")).succeeded();
        assert_eq!((job.sql(counts), job.losses()), (expected.into(), String::new()), "{variable} {flag}");
    }
}

fn with_scenes() -> Job {
    let job = Job::new();
    job.compile_hip("scenes", include_str!("../programs/hip_scenes.hip"), "");
    job
}

#[test]
fn memory_has_its_device_direction_and_size() {
    let job = with_scenes();
    job.record("./scenes memory");
    let copies = "SELECT r.name, c.name, size, src_agent_abs_index, dst_agent_abs_index
        FROM memory_copies c JOIN regions r USING (stack_id) ORDER BY r.start";
    let expected = "hipMemcpyAsync|MEMORY_COPY_HOST_TO_DEVICE|524288|0|1 hipMemcpyDtoH|MEMORY_COPY_DEVICE_TO_HOST|262144|1|0 \
        hipMemset|MEMORY_FILL|131072|2|2 hipMemcpy|MEMORY_COPY_DEVICE_TO_DEVICE|65536|2|2";
    assert_eq!(job.sql(copies), expected);
    assert_eq!(
        job.sql("SELECT type, size, agent_abs_index FROM memory_allocations ORDER BY start"),
        "ALLOC|1048576|1 ALLOC|524288|0 ALLOC|2097152|2 FREE|2097152|2 FREE|524288|0"
    );
    assert_eq!(job.sql("SELECT agent_abs_index, grid_x, grid_y, grid_z FROM kernels"), "2|16|6|4");
    assert_eq!(job.sql("SELECT count(*) FROM regions WHERE name = 'hipSetDevice'"), "0");
    job.record("--domain hip ./scenes memory");
    assert_eq!(job.sql("SELECT value FROM region_args WHERE name = 'deviceId'"), "1");
}

#[test]
fn graphs_threads_pauses_and_a_kill_keep_their_kernels() {
    let job = with_scenes();
    for (scene, expected) in [
        ("graph", "hipGraphLaunch|first(int)|3 hipGraphLaunch|second(int)|3"),
        ("pause", "hipLaunchKernel|first(int)|3"),
        ("killed", "hipLaunchKernel|first(int)|7"),
        ("threads", "hipLaunchKernel|first(int)|200"),
    ] {
        let ended = job.start_recording(&format!("./scenes {scene}")).finish();
        assert_eq!(ended.status.success(), scene != "killed", "{ended:?}");
        assert_eq!((job.sql(LINKED), job.losses()), (expected.into(), String::new()), "{scene}");
    }
    let of_own_thread = "SELECT count(*) FROM kernels k JOIN regions r USING (stack_id, tid) GROUP BY tid, k.queue_id";
    assert_eq!(job.sql(of_own_thread), "50 50 50 50");
}

#[test]
fn a_program_that_traces_itself_gets_the_hook() {
    let job = with_scenes();
    for (scene, recorded) in [("first", ""), ("between", "hipLaunchKernel|first(int)|3")] {
        assert_eq!(job.record(&format!("./scenes traces-itself-{scene}")).stdout, "5\n");
        assert_eq!(job.sql(LINKED), recorded);
        assert!(job.prose().contains("a process traced HIP itself"));
    }
}

#[test]
fn the_hook_is_found_after_dlopen_and_in_workers() {
    let job = Job::new();
    job.compile_hip("plugin.so", include_str!("../programs/transpose.hip"), "-shared");
    let script = "import ctypes, multiprocessing
def work(): ctypes.CDLL('./plugin.so').transpose()
def start(method):
    worker = multiprocessing.get_context(method).Process(target=work)
    worker.start(), worker.join()
if __name__ == '__main__':
    start('fork'), start('spawn')
    ctypes.CDLL('./plugin.so')
    start('fork'), work()";
    job.write("script.py", script);
    assert_eq!(job.record(&format!("{} script.py", python())).stdout, TRANSPOSED.repeat(4));
    let linked = "SELECT count(*) FROM kernels k JOIN regions r USING (stack_id, pid) GROUP BY pid";
    assert_eq!(job.sql(linked), "100 100 100 100");
    assert_eq!(job.sql("SELECT count(*), count(DISTINCT agent_abs_index) FROM kernels"), "400|1");
    assert_eq!((job.losses(), job.sql(NOTES)), Default::default());
}

#[test]
fn with_no_gpu_or_when_switched_off_the_rest_is_recorded() {
    let job = with_scenes();
    let alone = job.shell("MOCK_GPUS=0 ./scenes count").succeeded().stdout;
    assert_eq!(job.record("env MOCK_GPUS=0 ./scenes count").stdout, alone);
    assert!(job.prose().contains("the HSA runtime could not start (error 0x1008)"));
    job.compile_hip("transpose", include_str!("../programs/transpose.hip"), "");
    assert_eq!(job.record("env TACHOS_HIP=off ./transpose").stdout, TRANSPOSED);
    assert_eq!(job.regions(), "copy out|100 on the device|100 transpose|100");
    assert_eq!(job.sql(NOTES), "HIP|not recorded, since TACHOS_HIP is off");
    job.record("--domain sys ./transpose");
    assert_eq!(job.sql(NOTES), "HSA|calls are not recorded, since they need rocprofiler-sdk");
}

/// `./app` is nothing but the stand-in for a runtime.
fn with_mock_runtime(flags: &str) -> Job {
    let job = Job::new();
    job.write("hsa.c", "int hsa_init(void) { return 0; }");
    job.compile_mock("hsa.c -o libhsa-runtime64.so");
    job.compile_mock(&format!("mock_hip.c {flags} -L. -lhsa-runtime64 -o libamdhip64.so"));
    job.shell("cc -L. -lamdhip64 -Wl,-rpath,$PWD -o app").succeeded();
    job
}

#[test]
fn arguments_are_read_where_the_headers_of_hip_7_put_them() {
    let job = with_mock_runtime("");
    assert_eq!(job.record("./app").stdout, "38\n");
    job.has_each_argument();
}

/// The stand-in aborts if anything is written for a call that is not traced.
#[test]
fn an_unknown_or_broken_runtime_is_left_alone() {
    let job = with_mock_runtime("");
    for (number, version) in [("50731921", "5.7"), ("70200000", "7.2")] {
        assert_eq!(job.record(&format!("env MOCK_VERSION={number} ./app")).stdout, "0\n");
        assert!(job.prose().contains(&format!("is HIP {version}, and its tracer hook has an unknown layout")));
    }
    let job = with_mock_runtime("-DhipRegisterTracerCallback=missing");
    assert_eq!(job.record("./app").stdout, "0\n");
    assert!(job.prose().contains("cannot be used: it has no hipRegisterTracerCallback"));
}
