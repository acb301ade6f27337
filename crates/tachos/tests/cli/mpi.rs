//! Real jobs on this machine, under Open MPI's and MPICH's launchers and under torchrun.

use serde_json::Value;

use crate::job::{Ended, Job, python, venv};

pub const MPIS: [&str; 2] = ["openmpi", "mpich"];

/// Ranks talk through shared memory alone, and give way while they wait, since they are more than the CPUs. hwloc would call OpenCL.
pub fn launcher(mpi: &str) -> &'static str {
    match mpi {
        "openmpi" => {
            "env HWLOC_COMPONENTS=-opencl mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 --mca mpi_yield_when_idle 1 --mca plm isolated"
        }
        _ => "env UCX_TLS=self,sm HWLOC_COMPONENTS=-opencl mpirun.mpich -launcher fork -hosts localhost",
    }
}

pub fn with_ring(mpi: &str) -> Job {
    let job = Job::with_app("int main(void) {}");
    job.write("ring.c", include_str!("../programs/ring.c"));
    job.shell(&format!("mpicc.{mpi} -O1 ring.c libroctx64.so.4 -Wl,-rpath,$PWD -o ring")).succeeded();
    job
}

pub fn launch(job: &Job, mpi: &str, ranks: u32, words: &str) -> Ended {
    job.shell(&format!("{} -n {ranks} $TACHOS record -o job {words}", launcher(mpi)))
}

/// As `name|figure|figure name|figure|figure`, by name.
pub fn rows(report: &Value, section: &str, keys: &[&str]) -> String {
    let row = |row: &Value| {
        keys.iter().fold(row["name"].as_str().unwrap().to_owned(), |line, key| format!("{line}|{}", row[key]))
    };
    let mut rows: Vec<_> = report[section].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows.join(" ")
}

#[track_caller]
fn assert_ring_of_two(report: &Value, what: &str) {
    assert_eq!(
        rows(report, "messages", &["messages", "bytes"]),
        "rank 0 → rank 1|100|100000 rank 1 → rank 0|100|100000",
        "{what}"
    );
    let moved = rows(report, "mpi_bytes", &["calls", "bytes"]);
    assert!(
        moved.starts_with("MPI_Allreduce|200|800 ") && moved.ends_with(" MPI_Recv|200|200000 MPI_Send|200|200000"),
        "{what}: {moved}"
    );
    assert!(rows(report, "api_calls", &["calls"]).contains("MPI_Finalize|2 MPI_Init"), "{what}");
}

#[test]
fn a_rings_calls_bytes_and_peers_are_exact() {
    for mpi in MPIS {
        let job = with_ring(mpi);
        let ended = launch(&job, mpi, 2, "./ring tour").succeeded();
        assert_eq!(
            (ended.stderr.matches("For more: tachos report job").count(), ended.stderr.matches("Trust").count()),
            (1, 1),
            "{ended:?}"
        );
        assert_eq!(job.files("job"), ["rank-0.db", "rank-1.db"]);
        let report = job.report(&["job"]);
        assert_eq!(
            rows(&report, "api_calls", &["calls"]),
            "MPI_Allreduce|200 MPI_Alltoall|2 MPI_Bcast|2 MPI_Comm_free|2 MPI_Comm_split|2 MPI_File_close|2 MPI_File_open|2 \
             MPI_File_read_at|2 MPI_File_write_at_all|2 MPI_Finalize|2 MPI_Gather|2 MPI_Init|2 MPI_Irecv|2 MPI_Isend|2 \
             MPI_Mprobe|1 MPI_Mrecv|1 MPI_Recv|201 MPI_Sendrecv|2 MPI_Send|203 MPI_Ssend|1 MPI_Waitall|2"
        );
        assert_eq!(
            rows(&report, "mpi_bytes", &["bytes"]),
            "MPI_Allreduce|800 MPI_Alltoall|16 MPI_Bcast|20 MPI_File_read_at|32 MPI_File_write_at_all|128 MPI_Gather|16 \
             MPI_Irecv|40 MPI_Isend|40 MPI_Mrecv|12 MPI_Recv|200024 MPI_Sendrecv|8 MPI_Send|200024 MPI_Ssend|12"
        );
        assert_eq!(
            rows(&report, "messages", &["bytes"]),
            "rank 0 → rank 0|20 rank 0 → rank 1|100044 rank 1 → rank 0|100000 rank 1 → rank 1|20"
        );
        let last = "SELECT a.name, a.value FROM rocpd_arg a WHERE event_id = (SELECT event_id FROM regions WHERE name = 'MPI_Recv' ORDER BY start DESC)";
        assert_eq!(job.sql_in("job/rank-1.db", last), "bytes|24 peer|0 tag|7", "{mpi}");
        assert_eq!(
            job.sql_in("job/rank-1.db", &last.replace("MPI_Recv", "MPI_Mrecv")),
            "bytes|12 peer|0 tag|3",
            "{mpi}"
        );
    }
}

#[test]
fn every_fortran_binding_and_mpi4py_is_heard() {
    for mpi in MPIS {
        let job = Job::new();
        job.write("ring.F90", include_str!("../programs/ring.F90"));
        for binding in [77, 90, 2008] {
            job.shell(&format!("mpifort.{mpi} -DBINDING={binding} ring.F90 -o ring")).succeeded();
            launch(&job, mpi, 2, "-q ./ring").succeeded();
            assert_ring_of_two(&job.report(&["job"]), &format!("{mpi}, Fortran {binding}"));
        }
        job.write("ring.py", include_str!("../programs/ring.py"));
        // mpi4py's wheel knows MPICH's library by the name that its makers give it.
        job.shell("ln -s /usr/lib/*/libmpich.so.12 libmpi.so.12").succeeded();
        launch(&job, mpi, 2, &format!("-q env LD_LIBRARY_PATH=. MPI4PY_MPIABI={mpi} {} ring.py", python())).succeeded();
        let report = job.report(&["job"]);
        assert_ring_of_two(&report, &format!("{mpi}, mpi4py"));
        assert!(rows(&report, "mpi_bytes", &["bytes"]).contains("MPI_Alltoallv|48"), "{mpi}");
    }
}

#[test]
fn tachos_around_the_launcher_tells_the_ranks_apart() {
    for mpi in MPIS {
        let job = with_ring(mpi);
        job.shell(&format!("$TACHOS record -q -- {} -n 2 ./ring", launcher(mpi))).succeeded();
        let report = job.report(&[]);
        assert_ring_of_two(&report, mpi);
        assert!(rows(&report, "rank_spreads", &["ranks"]).contains("compute|2"));
    }
}

/// Other tests share the CPUs, and can slow another rank down.
#[track_caller]
fn assert_straggler(job: &Job, run: impl Fn() -> Ended, rank: u32, doing: &str) {
    let mut seen = Vec::new();
    for _ in 0..4 {
        let cost: f64 = run().succeeded().stdout.trim().parse().unwrap();
        let findings = job.report(&["job"])["findings"].clone();
        let is_right = |finding: &Value| {
            finding["text"].as_str().unwrap().starts_with(&format!("The straggler is rank {rank}:"))
                && finding["evidence"].as_str().unwrap().contains(doing)
                && (finding["saving_ns"].as_f64().unwrap() / cost - 1.0).abs() < 0.1
        };
        if findings.as_array().unwrap().iter().any(is_right) {
            return;
        }
        seen.push(format!("{cost} ns: {findings}"));
    }
    panic!("{}", seen.join("\n"))
}

#[test]
fn a_slow_rank_is_named_with_its_cost() {
    for mpi in MPIS {
        let job = with_ring(mpi);
        assert_straggler(&job, || launch(&job, mpi, 4, "-q ./ring slow"), 2, "the region compute");
        assert!(rows(&job.report(&["job"]), "rank_spreads", &["ranks", "slowest_rank"]).contains("compute|4|2"));
    }
}

#[test]
fn a_slow_rank_of_torchrun_is_named_with_its_cost() {
    let (job, torch) = (Job::new(), venv().with_file_name("torch").join("bin"));
    job.write("training.py", include_str!("../programs/training.py"));
    let torchrun = format!(
        "GLOO_SOCKET_IFNAME=lo {}/torchrun --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 --nproc-per-node 2",
        torch.display()
    );
    let command = format!("{torchrun} --no-python $TACHOS record -q -o job {}/python training.py", torch.display());
    assert_straggler(&job, || job.shell(&command), 1, "Python's load_batch");
}

#[test]
fn ranks_that_are_not_chosen_run_unrecorded() {
    let job = with_ring("openmpi");
    assert_eq!(launch(&job, "openmpi", 4, "--ranks 1-2 ./ring").succeeded().stderr.matches("Trust").count(), 1);
    assert_eq!(job.files("job"), ["rank-1.db", "rank-2.db"]);
    let report = job.report(&["job"]);
    assert_eq!(rows(&report, "messages", &["bytes"]), "rank 1 → rank 2|100000 rank 2 → rank 3|100000");
    assert!(!report["trust"].to_string().contains("there is no trace"));
}

#[test]
fn a_killed_rank_keeps_its_calls_and_so_do_those_that_the_launcher_ends() {
    for mpi in MPIS {
        let job = with_ring(mpi);
        assert!(!launch(&job, mpi, 2, "-q ./ring killed").status.success());
        let report = job.report(&["job"]);
        assert!(
            rows(&report, "mpi_bytes", &["calls"]) == "MPI_Allreduce|200 MPI_Recv|200 MPI_Send|200",
            "{mpi}: {report}"
        );
        assert!(report["trust"]["warnings"].to_string().contains("ended by signal 9"), "{mpi}: {}", report["trust"]);
    }
}

#[test]
fn an_earlier_jobs_ranks_are_left_out_and_named() {
    for mpi in MPIS {
        let job = with_ring(mpi);
        launch(&job, mpi, 2, "-q ./ring").succeeded();
        launch(&job, mpi, 2, "-q --ranks 0 ./ring").succeeded();
        let report = job.report(&["job"]);
        assert_eq!(rows(&report, "messages", &["bytes"]), "rank 0 → rank 1|100000");
        assert!(report["trust"]["warnings"].to_string().contains("rank 1 of another, earlier job"), "{mpi}");
    }
}

#[test]
fn shifted_clocks_are_recovered_and_no_message_arrives_before_it_is_sent() {
    let job = with_ring("openmpi");
    launch(&job, "openmpi", 4, "-q --sample-rate 0 --no-timeline ./ring slow").succeeded();
    job.tachos(&["merge", "job", "-o", "true.db"]).succeeded();
    for (rank, offset, drift) in [(1, 3_600_000_000_000_i64, 0.0), (2, -5_000_000, 3e-4), (3, 40_000_000_000, -2e-4)] {
        let file = format!("job/rank-{rank}.db");
        let (guid, start) = (
            job.sql_in(&file, "SELECT guid FROM rocpd_info_node"),
            job.sql_in(&file, "SELECT start FROM tachos_recording"),
        );
        let shifted = ["start", "end"]
            .map(|time| format!("{time} = {time} + {offset} + CAST(({time} - {start}) * {drift} AS INT)"))
            .join(", ");
        let times = [&format!("rocpd_region_{guid}"), "tachos_order", "tachos_recording"]
            .map(|table| format!("UPDATE {table} SET {shifted};"))
            .concat();
        let others = format!(
            "UPDATE tachos_recording SET start_unix_ns = start_unix_ns + {rank} * 7000000000; UPDATE rocpd_info_node_{guid} SET hostname = 'node{rank}'"
        );
        job.start(job.command("sqlite3").args([&file, &times, &others])).finish().succeeded();
    }
    job.tachos(&["merge", "job"]).succeeded();
    let astray = "ATTACH 'true.db' AS truth; SELECT count(*), count(*) FILTER (WHERE abs(a.start - b.start) > error_ns + 20000), max(error_ns) < 2000000
        FROM rocpd_region a JOIN truth.rocpd_region b USING (id) JOIN tachos_placement l ON l.pid = a.pid JOIN tachos_clock USING (rank)
        WHERE a.name_id = (SELECT id FROM rocpd_string WHERE string = 'MPI_Allreduce') AND method = 'collectives'";
    assert_eq!(job.sql(astray), "300|0|1", "{}", job.report(&[])["clocks"]);
    let early = "WITH calls AS (SELECT rank, string AS name, start, end, row_number() OVER (PARTITION BY rank, string ORDER BY start) AS number
            FROM rocpd_region r JOIN rocpd_string s ON s.id = name_id JOIN tachos_placement USING (pid))
        SELECT count(*), sum(r.end < s.start) FROM calls s JOIN calls r ON r.rank = (s.rank + 1) % 4 AND r.number = s.number
        WHERE s.name = 'MPI_Send' AND r.name = 'MPI_Recv'";
    assert_eq!(job.sql(early), "400|0");
    assert!(job.prose().contains("3 ranks are aligned by collectives and messages, to within"));
}

#[test]
fn a_slow_rank_is_named_where_the_others_wait_at_a_file() {
    let job = with_ring("openmpi");
    let source = r#"#include <mpi.h>
        #include <unistd.h>
        int main(void) {
            int rank;
            MPI_File file;
            MPI_Init(0, 0);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            usleep(rank ? 1000000 : 0);
            MPI_File_open(MPI_COMM_WORLD, "file", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
            MPI_File_close(&file);
            MPI_Finalize();
        }"#;
    job.write("file.c", source);
    job.shell("mpicc.openmpi file.c -o files").succeeded();
    launch(&job, "openmpi", 2, "-q ./files").succeeded();
    let findings = job.report(&["job"])["findings"].to_string();
    assert!(findings.contains("The straggler is rank 1"), "{findings}");
}
