//! What the trace of each scene of `cuda_known.c` must say. The tests check it over a mock, and the GPU bundle on a GPU.

/// A query, and its rows between spaces, with columns between bars.
pub type Fact = (&'static str, &'static str);

pub struct Scene {
    /// tachos's options and the command. `CUPTI` stands for the library's path.
    pub words: &'static str,
    pub is_killed: bool,
    pub facts: &'static [Fact],
}

const LOSSES: &str = "SELECT kind, count FROM tachos_loss WHERE kind NOT LIKE '%samples%' AND kind != 'switches_lost'";
pub const NO_LOSS: Fact = (LOSSES, "");
pub const NO_NOTE: Fact = ("SELECT cause FROM tachos_note WHERE source = 'CUDA'", "");
const KERNELS: &str = "SELECT name, count(*) FROM kernels GROUP BY 1";
/// Each has a call on its own thread, and starts after that does.
pub const ALL_LINKED: Fact = (
    "WITH calls AS MATERIALIZED (SELECT stack_id, pid, tid, start FROM regions WHERE stack_id > 0),
    work AS (SELECT stack_id, pid, tid, start FROM kernels UNION ALL SELECT stack_id, pid, tid, start FROM memory_copies)
    SELECT count(*) > 0, count(*) - count(c.start), count(*) FILTER (WHERE w.start < c.start)
    FROM work w LEFT JOIN calls c USING (stack_id, pid, tid)",
    "1|0|0",
);

pub const TOUR: &[Fact] = &[
    NO_LOSS,
    NO_NOTE,
    ALL_LINKED,
    (
        "SELECT k.name, r.name AS call, count(*), count(DISTINCT stack_id) FROM kernels k JOIN regions r USING (stack_id)
        GROUP BY 1, 2",
        "count|cuLaunchKernel|10|10 empty|cuGraphLaunch|6|2 spin|cuLaunchKernel|3|3",
    ),
    (
        "SELECT DISTINCT grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, lds_size, vgpr_count > 0, category
        FROM kernels WHERE name = 'count'",
        "128|6|2|32|2|1|256|1|cuda_kernel_dispatch",
    ),
    // Each spins for 5 ms, and is waited for by the next call.
    (
        "SELECT count(*) FROM kernels k WHERE name = 'spin' AND duration BETWEEN 4990000 AND 5020000
        AND end < (SELECT min(end) FROM regions WHERE name = 'cuCtxSynchronize'
            AND start > (SELECT start FROM regions WHERE stack_id = k.stack_id))",
        "3",
    ),
    (
        "SELECT c.name, size, src_agent_type, dst_agent_type, r.name AS call
        FROM memory_copies c JOIN regions r USING (stack_id) ORDER BY c.start",
        "MEMORY_FILL|3000|GPU|GPU|cuMemsetD8 MEMORY_COPY_HOST_TO_DEVICE|4096|CPU|GPU|cuMemcpyHtoD \
         MEMORY_COPY_DEVICE_TO_DEVICE|2048|GPU|GPU|cuMemcpyDtoDAsync MEMORY_COPY_DEVICE_TO_HOST|1024|GPU|CPU|cuMemcpyDtoH",
    ),
    (
        "SELECT type, size, agent_type, r.name FROM memory_allocations a JOIN regions r USING (stack_id) ORDER BY a.start",
        "ALLOC|1048576|GPU|cuMemAlloc ALLOC|8192|CPU|cuMemAllocHost FREE|8192|CPU|cuMemFreeHost FREE|1048576|GPU|cuMemFree",
    ),
    (
        "SELECT src_address - address, dst_address - address FROM memory_copies c, memory_allocations a
        WHERE c.size = 2048 AND a.size = 1048576 AND type = 'ALLOC'",
        "0|8192",
    ),
    (
        "SELECT count(*) FROM region_args a JOIN regions r USING (id)
        WHERE r.name = 'cuStreamSynchronize' AND a.name || ' ' || value = (SELECT lower(min(stream)) FROM kernels)",
        "1",
    ),
    ("SELECT r.name, value FROM region_args a JOIN regions r USING (id) WHERE a.name = 'error'", "cuLaunchKernel|1"),
    ("SELECT count(*), min(category) FROM regions WHERE name = 'cuLaunchKernel'", "17|cuda_api"),
];

/// `count` has 24 blocks of 64 threads, and each thread adds to a number in global memory. Its events take several passes.
const COUNTED_TOUR: &[Fact] = &[
    NO_LOSS,
    ALL_LINKED,
    (KERNELS, "count|10 empty|6 spin|3"),
    ("SELECT count(*), (SELECT count(*) FROM memory_allocations) FROM memory_copies", "4|4"),
    (
        "SELECT counter_name, count(*), CAST(min(value) AS INT), CAST(max(value) AS INT) FROM counters_collection
        WHERE kernel_name = 'count' AND (counter_name LIKE '%launched' OR counter_name = 'gred_count') GROUP BY 1",
        "gred_count|10|48|48 sm_cta_launched|10|24|24 threads_launched|10|1536|1536 warps_launched|10|48|48",
    ),
    // One thread of a warp's 32.
    (
        "SELECT DISTINCT value FROM counters_collection WHERE kernel_name = 'spin' AND counter_name LIKE 'warp_exec%'",
        "3.125",
    ),
];

const fn scene(words: &'static str, facts: &'static [Fact]) -> Scene {
    Scene { words, is_killed: false, facts }
}

pub const SCENES: [Scene; 12] = [
    scene("./known tour", TOUR),
    scene(
        "-e threads_launched,warps_launched,sm_cta_launched,gred_count,warp_execution_efficiency,branch_efficiency ./known tour",
        COUNTED_TOUR,
    ),
    scene(
        "-e sm__ctas_launched.sum --kernels sp?n ./known tour",
        &[
            NO_LOSS,
            (KERNELS, "count|10 empty|6 spin|3"),
            ("SELECT kernel_name, count(*) FROM counters_collection GROUP BY 1", "spin|3"),
        ],
    ),
    scene(
        "-e warps_launched --start-paused ./known window",
        &[("SELECT kernel_name, count(*), CAST(sum(value) AS INT) FROM counters_collection GROUP BY 1", "spin|5|5")],
    ),
    scene("./known window", &[NO_LOSS, (KERNELS, "empty|2 spin|5")]),
    scene("--start-paused ./known window", &[NO_LOSS, ALL_LINKED, (KERNELS, "spin|5")]),
    Scene { words: "./known killed", is_killed: true, facts: &[(KERNELS, "spin|20"), (LOSSES, "unfinished|1")] },
    scene("./known hasty", &[(KERNELS, "empty|2"), (LOSSES, "unfinished|1")]),
    scene(
        "./known workers",
        &[NO_LOSS, ("SELECT count(*), max(agent_abs_index) FROM kernels GROUP BY pid ORDER BY 1", "1|1 2|1")],
    ),
    scene(
        "./known threads",
        &[NO_LOSS, ALL_LINKED, ("SELECT count(*) FROM kernels GROUP BY tid", "25000 25000 25000 25000")],
    ),
    scene(
        "./known late-client CUPTI",
        &[NO_LOSS, (KERNELS, "empty|3"), ("SELECT count(*) FROM tachos_note WHERE cause LIKE '%stepped aside%'", "1")],
    ),
    scene(
        "./known early-client CUPTI",
        &[(KERNELS, ""), ("SELECT count(*) FROM tachos_note WHERE cause LIKE '%already using CUPTI%'", "1")],
    ),
];
