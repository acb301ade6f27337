//! Small files in each foreign format, written by hand from its description.

use crate::job::Job;

const SAMPLES: [(&str, &str); 7] = [
    ("roctracer.txt", include_str!("../samples/roctracer.txt")),
    ("roctracer-2020.txt", include_str!("../samples/roctracer-2020.txt")),
    ("kineto.json", include_str!("../samples/kineto.json")),
    ("rocprofv3.json", include_str!("../samples/rocprofv3.json")),
    ("kernel_trace.csv", include_str!("../samples/kernel_trace.csv")),
    ("nsys.sql", include_str!("../samples/nsys.sql")),
    ("rpd.sql", include_str!("../samples/rpd.sql")),
];
const LAUNCHES: &str = "SELECT k.name, k.pid, k.tid, k.agent_abs_index, k.grid_x, k.duration, r.name
    FROM kernels k LEFT JOIN regions r ON r.stack_id = k.stack_id AND k.stack_id > 0 ORDER BY k.start";

impl Job {
    /// With the files of `samples/`, and `nsys.sqlite` and `trace.rpd` made of them.
    pub fn with_samples() -> Self {
        let job = Self::new();
        SAMPLES.iter().for_each(|(name, contents)| job.write(name, contents));
        job.shell("sqlite3 nsys.sqlite < nsys.sql && sqlite3 trace.rpd < rpd.sql").succeeded();
        job
    }

    /// Gives what it said.
    #[track_caller]
    pub fn import(&self, files: &str) -> String {
        self.shell(&format!("$TACHOS import {files}")).succeeded().stderr
    }
}

#[test]
fn roctracer_work_is_tied_to_calls_that_come_later() {
    let job = Job::with_samples();
    assert!(job.import("roctracer.txt").contains("lines of other output (3)"));
    assert_eq!(
        job.sql(LAUNCHES),
        "step(float*, int)|700|701|1|128|1000|hipLaunchKernel void ns::scale<int>(int*, std::pair<int, int>)|700|700|1|0|200|hipGraphLaunch"
    );
    let copies = "SELECT c.name, c.size, c.src_agent_type, r.name FROM memory_copies c JOIN regions r USING (stack_id) ORDER BY 1";
    assert_eq!(
        job.sql(copies),
        "MEMORY_COPY_HOST_TO_DEVICE|4096|CPU|hipMemcpy async-copy|0|GPU|hsa_amd_memory_async_copy"
    );
    let markers = "SELECT name, duration FROM regions_and_samples WHERE category = 'rocm_marker_api' ORDER BY start";
    assert_eq!(job.sql(markers), r#"solve "fast"|360 transfer|2450 launched|0"#);
    assert_eq!(
        job.sql("SELECT extdata ->> '$.args.numBlocks' FROM rocpd_region WHERE extdata GLOB '*kernel*'"),
        "{z=1, y=2, x=8}"
    );
    let report = job.report(&[]);
    assert_eq!(report["kernels_by_region"][0]["path"], r#"solve "fast""#);
    // The fill counts as busy, and is no copy.
    assert_eq!(
        [&report["device_spans"][0]["total_ns"], &report["devices"][1]["busy_ns"], &report["threads"]],
        [100, 1600, 2]
    );
    job.assert_round_trips();
}

#[test]
fn roctracer_of_2020_is_read_and_nothing_is_guessed() {
    let job = Job::with_samples();
    let told = job.import("roctracer-2020.txt");
    assert!(told.contains("no kernel has a name or a launch") && !told.contains("skipped"), "{told}");
    assert_eq!(job.sql(LAUNCHES), "hcCommandKernel|800|16777216|0|0|1000|");
    assert_eq!(
        job.sql("SELECT name, category FROM regions_and_samples ORDER BY start"),
        "hipMemcpy|rocm_hip_api before launch|rocm_hip_marker_api round|rocm_marker_api hipModuleLaunchKernel|rocm_hip_api \
         hsa_executable_create_alt|rocm_hsa_api hsaKmtGetClockCounters|rocm_kfd_api hcCommandMarker|device_wait hipFree|rocm_hip_api"
    );
    assert_eq!(job.sql("SELECT size, stack_id > 0 FROM memory_copies ORDER BY start"), "0|0 1024|1");
    job.assert_round_trips();
}

#[test]
fn a_roctracer_folder_is_one_run_a_process() {
    let job = Job::with_samples();
    job.shell(
        r#"mkdir out; for pid in 700 710; do sed "s/:700$/:$pid/; s/ 700:/ $pid:/" roctracer.txt > all
            grep -E ' 1:[03] ' all | gzip > out/${pid}_hcc_ops_trace.txt.gz; grep ' hip' all > out/${pid}_hip_api_trace.txt
            echo 5000000000000 > out/${pid}_begin_ts_file.txt; done; cp /bin/true out/app"#,
    )
    .succeeded();
    let told = job.import("out -o out/all.db");
    assert!(told.contains("out/app is of no known format") && !told.contains("begin_ts"), "{told}");
    // The second time, the folder has the output in it.
    job.import("out -o out/all.db");
    let sql = "SELECT k.pid, k.name, count(DISTINCT k.nid), (SELECT count(*) FROM rocpd_info_agent) FROM kernels k
        JOIN regions r USING (stack_id, pid) WHERE grid_x GROUP BY 1";
    assert_eq!(job.sql_in("out/all.db", sql), "700|step(float*, int)|1|2 710|step(float*, int)|1|2");
}

#[test]
fn kineto_times_are_exact() {
    let job = Job::with_samples();
    job.import("kineto.json");
    assert_eq!(job.sql(LAUNCHES), "gemm|900|900|1|1024|123456|cudaLaunchKernel");
    assert_eq!(
        job.sql("SELECT start, lds_size, vgpr_count, stream FROM kernels"),
        "1712867402348700001|512|32|Stream 7"
    );
    let copies = "SELECT name, size, tid, src_device, dst_device, stream_name FROM memory_copies";
    assert_eq!(job.sql(copies), "MEMORY_COPY_DEVICE_TO_HOST|64|901|Second GPU|Host|Stream 9");
    assert_eq!(job.sql("SELECT type, size, address FROM memory_allocations"), "FREE|256|4096");
    let readings = "SELECT s.name, value FROM samples s JOIN rocpd_pmc_event USING (event_id) ORDER BY 1";
    assert_eq!(job.sql(readings), "memory free|2.0 memory used|1.5");
    let report = job.report(&[]);
    assert_eq!(
        [&report["processes"][0]["command"], &report["kernels_by_region"][0]["path"]],
        ["train.py", "step > aten::mm"]
    );
    job.assert_round_trips();
}

#[test]
fn chromes_other_phases_are_paired() {
    let job = Job::new();
    let events = r#"{"ph":"B","name":"outer","pid":"App","tid":"main","ts":1,"args":{"a":1}},
        {"ph":"B","name":"inner","pid":"App","tid":"main","ts":"2"}, {"ph":"E","pid":"App","tid":"main","ts":3},
        {"ph":"b","cat":"io","name":"fetch","id":"0x1","pid":"App","tid":"main","ts":4},
        {"ph":"E","pid":"App","tid":"main","ts":5,"args":{"b":2}}, {"ph":"E","pid":"App","tid":"main","ts":6},
        {"ph":"e","cat":"io","name":"fetch","id":"0x1","pid":"App","tid":"pool","ts":7e0},
        {"ph":"B","name":"late","pid":"App","tid":"main","ts":8}, {"ph":"I","name":"tick","pid":"App","tid":"main","ts":9},
        {"ph":"N","name":"object","id":1,"pid":"App","ts":9}"#;
    for document in
        [format!("[{events}]"), format!("[{events},\n"), format!(r#"{{"traceEvents":[{events}]}}"#), events.into()]
    {
        job.write("trace", document);
        let told = job.import("trace");
        assert!(
            told.contains("1 end events had nothing to end") && told.contains("snapshots (1)") && !told.contains("cut"),
            "{told}"
        );
        let rows = job.sql("SELECT name, start, duration FROM regions_and_samples ORDER BY start");
        assert_eq!(rows, "outer|1000|4000 inner|2000|1000 fetch|4000|3000 late|8000|1000 tick|9000|0");
    }
    assert_eq!((job.open_regions(), job.sql("SELECT command FROM processes")), ("late".into(), "App".into()));
    assert_eq!(job.sql("SELECT extdata FROM rocpd_region WHERE start = 1000"), r#"{"args":{"a":1,"b":2}}"#);
    job.assert_round_trips();
}

#[test]
fn the_json_of_amds_converters_has_device_work() {
    let job = Job::new();
    let rocprof = r#"{"traceEvents":[{},{"ph":"M","pid":7,"name":"process_name","args":{"name":"GPU1"}},
        {"ph":"M","pid":1,"name":"process_name","args":{"name":"COPY"}},
        {"ph":"X","name":"hipMemcpy","pid":2,"tid":90,"ts":"1","dur":"1","args":{"BeginNs":"1001","EndNs":"2500"}},
        {"ph":"X","name":"CopyHostToDevice","pid":1,"tid":0,"ts":"2","dur":"0","args":{"BeginNs":"2000","EndNs":"2400","dev-id":"1"}},
        {"ph":"X","name":"step(int):3","pid":7,"tid":0,"ts":"3","dur":"1","args":{"BeginNs":"3007","EndNs":"4500"}}]}"#;
    let rpd = r#"[{},{"ph":"M","pid":"1","name":"process_name","args":{"name":"GPU1"}},
        {"ph":"X","name":"hipMemcpy","pid":"90","tid":"90","ts":"1.001","dur":"1.499","args":{"desc":""}},
        {"ph":"X","name":"CopyHostToDevice","pid":"1","tid":"0","ts":"2","dur":"0.4","args":{"desc":"CopyHostToDevice"}},
        {"ph":"X","name":"step(int)","pid":"1","tid":"0","ts":"3.007","dur":"1.493","args":{"desc":"KernelExecution"}},
        {"ph":"X","name":"epoch","pid":"1","tid":"0","ts":"2","dur":"3","args":{"desc":"UserMarker frame: 2 ops"}}]"#;
    for document in [rocprof, rpd] {
        job.write("results.json", document);
        job.import("results.json");
        let sql = "SELECT name, start, end, agent_abs_index FROM kernels
            UNION ALL SELECT name, start, end, dst_agent_abs_index FROM memory_copies
            UNION ALL SELECT name, start, end, category FROM regions WHERE category != 'device_annotation'";
        assert_eq!(
            job.sql(sql),
            "step(int)|3007|4500|1 MEMORY_COPY_HOST_TO_DEVICE|2000|2400|1 hipMemcpy|1001|2500|rocm_hip_api"
        );
    }
}

#[test]
fn slices_that_never_nest_stop_deepening() {
    let job = Job::new();
    let slice = |start| format!(r#"{{"ph":"X","name":"slice","pid":1,"tid":1,"ts":{start},"dur":5000}}"#);
    job.write("stairs.json", format!("[{}]", (0..3000).map(slice).collect::<Vec<_>>().join(",")));
    let report = job.report(&["stairs.json"]);
    assert!(report["regions"].as_array().unwrap().len() == 1024 && report["ranges"][0]["calls"] == 3000 - 1024);
}

#[test]
fn a_run_is_not_counted_twice_unawares() {
    let job = Job::with_samples();
    job.shell("mkdir run; cp kineto.json run; cd run; $TACHOS import .").succeeded();
    assert!(job.import("run").contains("run/tachos.db was imported, perhaps from the files beside it"));
    assert_eq!(job.number("SELECT count(*) FROM kernels"), 1);
    job.shell("cp run/tachos.db run/kineto.json").succeeded();
    assert!(job.import("run").contains("the same run is among the inputs more than once"));
    assert_eq!(job.number("SELECT count(*) FROM kernels"), 2);
}

#[test]
fn rocprofv3_json_has_every_kind_in_any_order_of_keys() {
    let job = Job::with_samples();
    let mut sorted: serde_json::Value = serde_json::from_str(SAMPLES[3].1).unwrap();
    sorted.sort_all_objects();
    job.write("sorted.json", sorted.to_string());
    for file in ["rocprofv3.json", "sorted.json"] {
        job.import(file);
        assert_eq!(job.sql(LAUNCHES), "step()|600|600|1|1024|100|hipLaunchKernel");
        assert_eq!(job.sql("SELECT counter_name, value, vgpr_count FROM counters_collection"), "SQ_WAVES|16.0|8");
        assert_eq!(job.sql("SELECT size, src_device, dst_device FROM memory_copies"), "64|A CPU|A GPU");
        assert_eq!(job.sql("SELECT type, level, size, address FROM memory_allocations"), "ALLOC|VIRTUAL|128|4096");
        assert_eq!(job.report(&[])["kernels_by_region"][0]["path"], "solve");
    }
    job.assert_round_trips();
}

#[test]
fn the_csv_files_of_a_run_are_joined() {
    let job = Job::with_samples();
    job.shell("mkdir -p out/host; cp kernel_trace.csv out/host/500_kernel_trace.csv").succeeded();
    job.write(
        "out/host/500_agent_info.csv",
        "Node_Id,Logical_Node_Id,Agent_Type,Name,Product_Name\n0,0,CPU,A CPU,\n1,1,GPU,gfx90a,A GPU\n",
    );
    job.write(
        "out/host/500_hip_api_trace.csv",
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n\
         HIP_RUNTIME_API,hipLaunchKernel,500,500,2,1550151853060000,1550151853061000\n",
    );
    job.write(
        "out/host/500_counter_collection.csv",
        "Dispatch_Id,Agent_Id,Thread_Id,Kernel_Name,Counter_Name,Counter_Value\n2,1,500,reduce,A,1.5\n2,1,500,reduce,B,2\n",
    );
    job.write("out/host/500_kernel_stats.csv", "Name,Calls,TotalDurationNs\nreduce,1,11201\n");
    for files in ["out", "out/host/*"] {
        assert!(job.import(files).contains("500_kernel_stats.csv holds only statistics"));
        assert_eq!(
            job.sql(LAUNCHES),
            "step(float*, int)|500|500|1|1024|12800| reduce|500|500|1|64|11201|hipLaunchKernel"
        );
        assert_eq!(
            job.sql("SELECT kernel_name, counter_name, value FROM counters_collection"),
            "reduce|A|1.5 reduce|B|2.0"
        );
        assert_eq!(job.report(&[])["devices"][0]["name"], "1: A GPU");
    }
    job.assert_round_trips();
    job.tachos(&["report", "out/host/500_kernel_stats.csv"])
        .failed(1, "holds only statistics, with no start or end times");
    // The same run in a fuller format takes their place.
    job.shell("cp rocprofv3.json out/host/500_results.json").succeeded();
    assert_eq!(job.report(&["out"])["kernels"].as_array().unwrap().len(), 1);
}

#[test]
fn nsight_processes_keep_their_own_links_and_devices() {
    let job = Job::with_samples();
    assert!(job.import("nsys.sqlite").contains("rows of SCHED_EVENTS (1)"));
    assert_eq!(
        job.sql(LAUNCHES),
        "step(float *)|10|11|0|128|50|cudaLaunchKernel step(float *)|20|21|1|128|100|cudaLaunchKernel"
    );
    assert_eq!(job.sql("SELECT DISTINCT kernel_name FROM kernel_symbols"), "_Z4stepPf");
    assert_eq!(
        job.sql("SELECT src_device, size FROM memory_copies UNION ALL SELECT agent_name, size FROM memory_allocations"),
        "First|64 First|128"
    );
    assert_eq!(
        job.sql("SELECT name, agent_abs_index, value FROM pmc_info i JOIN rocpd_pmc_event ON pmc_id = i.id"),
        "SMs Active|1|80.0"
    );
    let report = job.report(&[]);
    assert_eq!(report["regions"][0]["name"], tachos_analysis::qualified(Some("lib"), "solve").as_ref());
    assert_eq!(
        [&report["ranges"][0]["open"], &report["ranges"][0]["total_ns"], &report["marks"][0]["calls"]],
        [1, 160, 1]
    );
    assert_eq!(job.sql("SELECT name FROM regions WHERE category = 'osrt_api'"), "read");
}

#[test]
fn rpd_of_version_3_is_no_rocpd() {
    let job = Job::with_samples();
    job.import("trace.rpd");
    assert_eq!(job.sql(LAUNCHES), "step()|30|31|2|256|100|hipLaunchKernel");
    assert_eq!(job.sql("SELECT size, dst_address, tid FROM memory_copies"), "64|4096|30");
    assert_eq!(
        job.sql("SELECT name, value FROM rocpd_info_pmc i JOIN rocpd_pmc_event ON pmc_id = i.id ORDER BY 1"),
        "SQ_WAVES|4.0 sclk|1700.0"
    );
    assert_eq!(job.report(&[])["kernels_by_region"][0]["path"], "solve");
    job.assert_round_trips();
}

#[test]
fn every_format_is_taken_packed_piped_and_by_every_command() {
    let job = Job::with_samples();
    job.write("v1.db", include_bytes!("../fixtures/v1.db"));
    for file in
        ["roctracer.txt", "kineto.json", "rocprofv3.json", "kernel_trace.csv", "nsys.sqlite", "trace.rpd", "v1.db"]
    {
        let before = std::fs::read(job.path(file)).unwrap();
        job.shell(&format!("gzip < {file} > packed; chmod a-w {file}")).succeeded();
        let kernels = |command: &str| {
            job.shell(&format!("{command} 'SELECT name, start, end FROM kernels' --format csv")).succeeded().stdout
        };
        let expected = kernels(&format!("$TACHOS import {file} && $TACHOS query tachos.db"));
        for command in [
            format!("$TACHOS query {file}"),
            "$TACHOS query packed".into(),
            format!("cat {file} | $TACHOS query -"),
            "$TACHOS query /dev/stdin < packed".into(),
        ] {
            assert!(expected.lines().count() > 1 && kernels(&command) == expected, "{command}");
        }
        assert_eq!(job.report(&["packed"])["kernels"], job.report(&[])["kernels"]);
        assert!(std::fs::read(job.path(file)).unwrap() == before && job.files("tmp").is_empty());
    }
}

#[test]
fn recorded_traces_merge_with_their_stacks() {
    let job = Job::with_samples();
    job.write("a.db", include_bytes!("../fixtures/v1.db"));
    job.write("b.journal", include_bytes!("../fixtures/v1.journal"));
    job.shell("$TACHOS merge a.db a.db -o once.db && cp a.db b.db && $TACHOS merge a.db b.db").succeeded();
    let sql = "SELECT count(*), count(DISTINCT dispatch_id), count(DISTINCT stack_id), count(DISTINCT pid),
        (SELECT count(*) FROM stack_samples), (SELECT count(*) FROM tachos_frame) FROM kernels JOIN regions USING (stack_id, pid)";
    let doubled = job
        .sql_in("a.db", sql)
        .split('|')
        .map(|count| (2 * count.parse::<u64>().unwrap()).to_string())
        .collect::<Vec<_>>();
    assert_eq!((job.sql(sql), job.sql_in("once.db", sql)), (doubled.join("|"), job.sql_in("a.db", sql)));
    let agents = "SELECT count(*), (SELECT count(*) FROM rocpd_info_node) FROM rocpd_info_agent";
    assert_eq!(job.sql(agents), job.sql_in("a.db", agents));
    let (one, both) = (job.report(&["a.db"]), job.report(&[]));
    for pointer in
        ["/functions/0/self_ns", "/python_functions/0/self_ns", "/kernels/0/total_ns", "/trust/losses/0/count"]
    {
        assert_eq!(both.pointer(pointer).unwrap(), 2 * one.pointer(pointer).unwrap().as_u64().unwrap(), "{pointer}");
    }
    assert_eq!(both["functions_by_region"][0]["path"], one["functions_by_region"][0]["path"]);
    job.import("kineto.json b.journal trace.rpd a.db roctracer.txt");
    assert_eq!(
        job.sql("SELECT count(*), count(DISTINCT dispatch_id) FROM kernels JOIN regions USING (stack_id, pid)"),
        "10|10"
    );
    assert!(job.folded(&[]).contains("main") && job.prose().contains("Another tool wrote"));
}

#[test]
fn a_file_of_several_partitions_is_renumbered() {
    let job = Job::with_samples();
    job.shell("$TACHOS import kineto.json -o a.db && $TACHOS import roctracer.txt -o b.db").succeeded();
    // As AMD's merge does it, with a column and a table of rocpd 3.0.2.
    let suffix = job.sql_in("b.db", "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'");
    job.shell(&format!(
        r#"sqlite3 b.db '.dump rocpd_%{suffix}' | sqlite3 a.db
        sqlite3 a.db 'ALTER TABLE rocpd_kernel_dispatch{suffix} ADD graph_exec_id DEFAULT 5; CREATE TABLE rocpd_graph_launch{suffix} AS SELECT 1'"#
    ))
    .succeeded();
    assert!(job.import("a.db").contains("1 graph launches and HIP events were skipped"));
    assert_eq!(
        job.sql("SELECT k.pid, r.name FROM kernels k JOIN regions r USING (stack_id) ORDER BY 1, 2"),
        "700|hipGraphLaunch 700|hipLaunchKernel 900|cudaLaunchKernel"
    );
    assert_eq!(job.sql("SELECT sum(extdata ->> 'graph_exec_id') FROM rocpd_kernel_dispatch"), "10");
    assert_eq!(job.report(&["a.db"])["kernels"], job.report(&[])["kernels"]);
}
