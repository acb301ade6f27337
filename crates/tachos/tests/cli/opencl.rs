//! OpenCL programs on PoCL.

use crate::job::{Job, python};

/// Kernels that have a call of their own, begin after it does, and do not overlap on their in-order queue.
const SOUND_KERNELS: &str = "SELECT count(DISTINCT r.id) FROM
    (SELECT *, lag(end, 1, 0) OVER (PARTITION BY queue_id ORDER BY start) AS previous FROM kernels) k
    JOIN (SELECT * FROM regions WHERE name = 'clEnqueueNDRangeKernel' LIMIT -1 OFFSET 0) r USING (stack_id, pid, tid)
    WHERE r.start < k.start AND k.start <= k.end AND k.start > k.previous - 2000";

fn with_opencl_app(source: &str) -> Job {
    let job = Job::new();
    job.compile("app", &format!("#include \"opencl.h\"\n{source}"), &["-lOpenCL"]);
    job
}

#[test]
fn clpeak_gives_every_kernel_with_its_call() {
    let job = Job::new();
    job.record("clpeak --kernel-latency");
    assert_eq!((job.number("SELECT count(*) FROM kernels"), job.number(SOUND_KERNELS)), (20_002, 20_002));
    assert_eq!(job.losses(), "");
    for view in job.sql("SELECT name FROM sqlite_schema WHERE type = 'view'").split(' ') {
        let by_shell = job.number(&format!("SELECT count(*) FROM (SELECT * FROM {view} LIMIT 3)"));
        let ours = job.tachos(&["query", "tachos.db", &format!("SELECT * FROM {view} LIMIT 3"), "--format", "json"]);
        assert_eq!(ours.succeeded().stdout.lines().count() as i64, by_shell + 2, "{view}");
    }
    let row = &job.report(&[])["kernels"][0];
    let ours = format!("{}|{}|{}|{}", row["calls"], row["total_ns"], row["min_ns"], row["max_ns"]);
    assert_eq!(job.sql(r#"SELECT calls, "DURATION (nsec)", "MIN (nsec)", "MAX (nsec)" FROM kernel_summary"#), ours);
}

#[test]
fn clblast_works() {
    let job = Job::new();
    let source = r#"#include "opencl.h"
        #include <clblast_c.h>
        int main(void) {
            float ones[ITEMS], sum;
            for (int index = 0; index < ITEMS; index++) ones[index] = 1;
            set_up(0);
            cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof ones, ones, NULL);
            for (int round = 0; round < 3; round++) OK(CLBlastSaxpy(ITEMS, 2, x, 0, 1, buffer, 0, 1, &queue, NULL));
            OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof sum, &sum, 0, NULL, NULL));
            assert(sum == 6);
        }"#;
    job.compile("app", source, &["-lclblast", "-lOpenCL"]);
    job.record("./app");
    assert_eq!(
        (job.sql("SELECT substr(name, 1, 5), count(*) FROM kernels"), job.number(SOUND_KERNELS)),
        ("Xaxpy|3".into(), 3)
    );
}

const SAXPY: &str = r#"
import multiprocessing, sys, nvtx

def work(launches):
    import numpy as np, pyopencl as cl
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    grow = cl.Program(context, "kernel void grow(global float *y) { y[get_global_id(0)] += 2; }").build().grow
    y = np.zeros(1024, np.float32)
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=y)
    with nvtx.annotate("rank"):
        for _ in range(launches):
            grow(queue, y.shape, None, buffer)
    cl.enqueue_copy(queue, y, buffer)
    assert (y == 2 * launches).all()

if __name__ == "__main__" and len(sys.argv) == 1:
    work(10)
elif __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(3, maxtasksperchild=1) as pool:
        pool.map(work, [1, 2, 3], chunksize=1)
"#;

#[test]
fn pyopencl_works_through_its_bundled_loader() {
    let job = Job::new();
    job.record_python(SAXPY);
    assert_eq!(
        (job.sql("SELECT name, count(*), grid_x FROM kernels"), job.number(SOUND_KERNELS)),
        ("grow|10|1024".into(), 10)
    );
    assert_eq!(job.report(&[])["kernels_by_region"][0]["path"], "rank");
}

#[test]
fn every_worker_appears_when_only_workers_use_the_device() {
    let job = Job::new();
    job.write("pool.py", SAXPY);
    for method in ["fork", "spawn"] {
        job.record(&format!("{} pool.py {method}", python()));
        assert_eq!(job.sql("SELECT count(*) FROM kernels GROUP BY pid ORDER BY 1"), "1 2 3", "{method}");
        assert_eq!(job.sql("SELECT count(DISTINCT agent_abs_index), count(DISTINCT dispatch_id) FROM kernels"), "1|6");
    }
}

#[test]
fn times_are_the_devices_own_placed_on_the_hosts_clock() {
    let job = with_opencl_app(
        r#"int main(void) {
            set_up(CL_QUEUE_PROFILING_ENABLE);
            for (int round = 1; round <= 5; round++) {
                cl_event event;
                cl_ulong start, end;
                long long before = now();
                launch(spin, &event);
                OK(clWaitForEvents(1, &event));
                OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
                OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
                printf("%s(%d, %lu, %lld, %lld)", round > 1 ? "," : "", round, end - start, before, now());
            }
        }"#,
    );
    let seen = job.record("./app").stdout;
    let sql = format!(
        "WITH seen (dispatch_id, duration, before, after) AS (VALUES {seen})
        SELECT count(*) FROM kernels JOIN seen USING (dispatch_id, duration) WHERE before < start AND end < after"
    );
    assert_eq!(job.number(&sql), 5);
}

#[test]
fn the_program_sees_its_queues_and_events_as_it_made_them() {
    let job = with_opencl_app(
        r#"static void show(void) {
            cl_command_queue_properties bits;
            cl_queue_properties list[8] = {0};
            cl_event event;
            cl_uint references;
            cl_ulong time;
            size_t size;
            OK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof bits, &bits, NULL));
            OK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
            cl_event gate = clCreateUserEvent(context, NULL);
            OK(clEnqueueTask(queue, add, 1, &gate, &event));
            OK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof references, &references, NULL));
            OK(clSetUserEventStatus(gate, CL_COMPLETE));
            OK(clFinish(queue));
            int timed = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
            int refused = clEnqueueNDRangeKernel(queue, add, 0, NULL, NULL, NULL, 0, NULL, NULL);
            printf("%lu %zu %lu %u %d %d\n", bits, size, list[1], references, timed, refused);
        }
        int main(void) {
            set_up(0);
            show();
            queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
            show();
            for (cl_queue_properties bits = 0; bits < 4; bits++) {
                queue = clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){CL_QUEUE_PROPERTIES, bits, 0}, NULL);
                show();
            }
        }"#,
    );
    assert_eq!(job.record("./app").stdout, job.shell("./app").succeeded().stdout);
    assert_eq!(
        (job.sql("SELECT count(*), count(DISTINCT queue) FROM kernels"), job.losses()),
        ("6|6".into(), "".into())
    );
}

#[test]
fn copies_and_allocations_have_their_sizes_ends_and_calls() {
    let job = with_opencl_app(
        r#"int main(void) {
            static char host[4096];
            set_up(0);
            cl_mem other = clCreateBuffer(context, 0, 2000, NULL, NULL);
            OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 100, host, 0, NULL, NULL));
            OK(clEnqueueCopyBuffer(queue, buffer, other, 0, 0, 200, 0, NULL, NULL));
            OK(clEnqueueFillBuffer(queue, other, host, 4, 0, 300, 0, NULL, NULL));
            size_t origin[3] = {0}, region[3] = {10, 20, 2};
            OK(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, origin, origin, region, 0, 0, 0, 0, host, 0, NULL, NULL));
            void *mapped = clEnqueueMapBuffer(queue, other, CL_TRUE, CL_MAP_READ, 0, 500, 0, NULL, NULL, NULL);
            OK(clEnqueueUnmapMemObject(queue, other, mapped, 0, NULL, NULL));
            void *shared = clSVMAlloc(context, 0, 3000, 0);
            OK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, host, 600, 0, NULL, NULL));
            clSVMFree(context, shared);
            OK(clRetainMemObject(other));
            OK(clReleaseMemObject(other));
            OK(clReleaseMemObject(other));
        }"#,
    );
    job.record("./app");
    let copies = "SELECT r.name, c.size, src_device = 'Host', dst_device = 'Host' FROM memory_copies c JOIN regions r USING (stack_id) ORDER BY c.start";
    assert_eq!(
        job.sql(copies),
        "clEnqueueWriteBuffer|100|1|0 clEnqueueCopyBuffer|200|0|0 clEnqueueFillBuffer|300|0|0 clEnqueueReadBufferRect|400|0|1 \
         clEnqueueMapBuffer|500|0|0 clEnqueueUnmapMemObject|500|0|0 clEnqueueSVMMemcpy|600|1|0"
    );
    assert_eq!(
        job.sql("SELECT r.name, type, size FROM memory_allocations a JOIN regions r USING (stack_id) ORDER BY a.start"),
        "clCreateBuffer|ALLOC|4096 clCreateBuffer|ALLOC|2000 clSVMAlloc|ALLOC|3000 clSVMFree|FREE|3000 clReleaseMemObject|FREE|2000"
    );
    let report = job.report(&[]);
    assert_eq!((report["devices"].as_array().unwrap().len(), &report["devices"][0]["operations"]), (1, &7.into()));
}

#[test]
fn kernels_that_nobody_waits_for_survive_a_kill_and_unfinished_ones_are_counted() {
    let job = with_opencl_app(
        r#"int main(void) {
            set_up(0);
            for (int round = 0; round < 20; round++) launch(add, NULL);
            OK(clFlush(queue));
            cl_event never = clCreateUserEvent(context, NULL);
            OK(clEnqueueTask(queue, add, 1, &never, NULL));
            meet();
            raise(SIGKILL);
        }"#,
    );
    let mut running = job.start_recording("./app");
    running.meet();
    crate::job::wait_until("the kernels are journalled", || job.report(&[])["kernels"][0]["calls"] == 20);
    running.finish();
    assert_eq!((job.number(SOUND_KERNELS), job.losses()), (20, "unfinished|1".into()));
}

#[test]
fn a_kill_just_after_a_wait_loses_no_kernel() {
    let job = with_opencl_app(
        r#"static void *work(void *unused) { for (int round = 0; round < 2000; round++) launch(add, NULL); return NULL; }
        int main(void) {
            pthread_t threads[4];
            set_up(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
            for (int index = 0; index < 4; index++) pthread_create(threads + index, NULL, work, NULL);
            for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
            OK(clFinish(queue));
            raise(SIGKILL);
        }"#,
    );
    job.start_recording("./app").finish();
    assert_eq!(job.sql("SELECT count(*), count(DISTINCT stack_id), count(DISTINCT tid) FROM kernels"), "8000|8000|4");
}

#[test]
fn kernels_are_grouped_by_the_region_that_launched_them() {
    let job = with_opencl_app(
        r#"int main(void) {
            set_up(0);
            cl_kernel scale = kernel_on_buffer("_Z5scaleIfEvPT_");
            roctxRangePushA("solve");
            launch(spin, NULL);
            for (int round = 0; round < 3; round++) {
                roctxRangePushA("step");
                launch(add, NULL);
                roctxRangePop();
            }
            roctxRangePop();
            launch(scale, NULL);
            roctxProfilerPause(0);
            launch(add, NULL);
            roctxProfilerResume(0);
            roctxRangePushA("wait");
            OK(clFinish(queue));
            roctxRangePop();
        }"#,
    );
    job.record("./app");
    let groups = |options: &[&str]| {
        let report = job.report(options);
        let rows = report["kernels_by_region"].as_array().unwrap().iter();
        let mut rows: Vec<_> =
            rows.map(|row| format!("{} {} {}", row["path"], row["name"], row["calls"]).replace('"', "")).collect();
        rows.sort();
        rows
    };
    assert_eq!(groups(&[]), [" void scale<float>(float*) 1", "solve > step add 3", "solve spin 1"]);
    assert_eq!(groups(&["--name", "step"]), ["solve > step add 3"]);
    assert_eq!(groups(&["--name", "spin"]), ["solve spin 1"]);
    assert!(job.sql("SELECT DISTINCT region, call FROM thread_states").contains("wait|clFinish"));
    assert_eq!(job.report(&["--from", "0s"]), job.report(&[]), "a scan agrees with the stored summary");
    let after_launches =
        job.number("SELECT min(k.start) - r.start FROM kernels k, tachos_recording r WHERE name = 'add'");
    assert_eq!(groups(&["--from", &format!("{after_launches}ns"), "--name", "add"]), ["solve > step add 3"]);
    assert_eq!(job.sql("SELECT kernel_name FROM kernel_symbols WHERE display_name LIKE 'void%'"), "_Z5scaleIfEvPT_");
}

#[test]
fn a_loader_without_layers_is_named() {
    let job = Job::new();
    job.compile("libOpenCL.so.1", "int clGetPlatformIDs(void) { return 0; }", &["-shared", "-fPIC"]);
    job.compile(
        "app",
        "int clGetPlatformIDs(void); int main(void) { return clGetPlatformIDs(); }",
        &["./libOpenCL.so.1"],
    );
    job.record("./app");
    assert!(job.prose().contains("a loader without layers. Fix: put ocl-icd 2.3"));
}
