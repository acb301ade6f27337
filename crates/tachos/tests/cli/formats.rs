//! Files of earlier releases and of AMD's tools.

use std::path::{Path, PathBuf};

use crate::job::Job;

/// One run on PoCL that used every kind of record. Never make these again: add a pair for each new version.
const VERSION_1: [(&str, &[u8]); 2] =
    [("v1.db", include_bytes!("../fixtures/v1.db")), ("v1.journal", include_bytes!("../fixtures/v1.journal"))];

#[test]
fn version_1_opens_whole() {
    let job = Job::new();
    VERSION_1.iter().for_each(|(name, contents)| job.write(name, contents));
    job.tachos(&["recover", "v1.journal", "-o", "tachos.db"]).succeeded();
    for view in ["regions_and_samples", "kernels", "memory_copies", "memory_allocations"] {
        let rows = |file| {
            job.sql_in(file, &format!("SELECT category, pid, tid, start, end, stack_id FROM {view} ORDER BY start"))
        };
        assert!(!rows("v1.db").is_empty() && rows("v1.db") == rows("tachos.db"), "{view}");
    }
    let samples = |file| {
        job.sql_in(file, "SELECT count(*), sum(weight), (SELECT sum(duration) FROM thread_states) FROM stack_samples")
    };
    assert_eq!(samples("v1.db"), samples("tachos.db"));
    for options in [&["v1.db"][..], &["v1.db", "--from", "0s"], &["v1.journal"]] {
        let report = job.report(options);
        let facts = [
            ("/regions/0/open", "1"),
            ("/regions/1/path", r#""main > compute""#),
            ("/ranges/0/name", r#""range""#),
            ("/marks/0/calls", "3"),
            ("/kernels_by_region/0/calls", "3"),
            ("/copies/0/bytes", "4"),
            ("/allocations/0/bytes", "4096"),
            ("/functions_by_region/0/path", r#""main > compute""#),
            ("/python_functions/0/name", r#""rest""#),
            ("/recording/status", "7"),
            ("/trust/losses/0/kind", r#""unbalanced""#),
            ("/trust/pauses/0/cause", r#""--start-paused, except where the program resumed itself""#),
        ];
        assert!(report["processes"].as_array().unwrap().iter().any(|process| process["command"] == "./app again"));
        for (pointer, expected) in facts {
            assert_eq!(report.pointer(pointer).unwrap().to_string(), expected, "{pointer} with {options:?}");
        }
    }
}

/// A rank of MPICH with OpenMP, a heap profile, counts and a timeline.
#[test]
fn version_1_of_a_rank_opens_whole() {
    let job = Job::new();
    job.write("v1.db", include_bytes!("../fixtures/v1-rank.db"));
    job.write("v1.journal", include_bytes!("../fixtures/v1-rank.journal"));
    for options in [["v1.db"], ["v1.journal"]] {
        let report = job.report(&options);
        for (pointer, expected) in [
            ("/heap/bytes", 4_097_152),
            ("/heap/measured_bytes", 1_048_576),
            ("/heap_by_region/1/leaked_bytes", 2_000_000),
            ("/region_counts/0/value", 497),
            ("/event_functions/0/self_events", 1200),
            ("/mpi_bytes/0/bytes", 4),
            ("/messages/0/messages", 1),
            ("/parallel_regions/0/total_ns", 600_466_153),
            ("/ranks/0/communication_ns", 4_395_209),
        ] {
            assert_eq!(report.pointer(pointer), Some(&expected.into()), "{pointer} with {options:?}");
        }
        assert_eq!(report["sensors"].as_array().unwrap().len(), 12);
    }
}

/// Real traces of rocprofv3 and rocprof-sys, which are not ours to ship.
fn amds_traces() -> Vec<PathBuf> {
    let Some(shared) = std::env::var_os("TACHOS_SHARED") else { return Vec::new() };
    let entries = Path::new(&shared).join("data/traces/rocpd").read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_schema_is_rocpds() {
    let job = Job::new();
    job.record("true");
    let standard = "FROM sqlite_schema WHERE name NOT LIKE 'tachos%' AND name NOT LIKE 'sqlite%'
        AND name NOT IN ('stack_frames', 'stack_samples', 'thread_states', 'region_counts', 'heap_stacks')";
    assert_eq!(job.sql(&format!("SELECT type, count(*) {standard} GROUP BY 1")), "table|20 view|42");
    let views = job.sql(&format!("SELECT name {standard} AND type = 'view'"));
    let Some(theirs) = amds_traces().into_iter().find(|path| path.ends_with("1423019_results.db")) else { return };
    let theirs = theirs.to_str().unwrap();
    for view in views.split(' ').filter(|view| *view != "kernel_summary") {
        let columns = format!("SELECT name FROM pragma_table_info('{view}')");
        let their_columns = job.sql_in(theirs, &columns);
        // This file is older than the three counts of registers.
        let added = if view == "kernels" { "vgpr_count accum_vgpr_count sgpr_count " } else { "" };
        assert_eq!(job.sql(&columns).replace(added, ""), their_columns, "{view}");
        let their_columns = their_columns.replace(' ', ",");
        let definition =
            job.sql(&format!("SELECT substr(sql, instr(sql, ' AS') + 3) FROM sqlite_schema WHERE name = '{view}'"));
        if !view.starts_with("rocpd_") {
            let differing = format!(
                "SELECT count(*), (SELECT count(*) FROM (SELECT * FROM {view} EXCEPT SELECT {their_columns} FROM ours)) FROM ours"
            );
            let found = job.sql_in(theirs, &format!("WITH ours AS ({definition}) {differing}"));
            assert_eq!(found, job.sql_in(theirs, &format!("SELECT count(*), 0 FROM {view}")), "{view} over AMD's rows");
        }
    }
}

#[test]
fn a_report_without_tachos_tables_agrees_with_sql() {
    let job = Job::new();
    job.write("foreign.db", VERSION_1[0].1);
    let metadata = job.sql_in("foreign.db", "SELECT 'rocpd_metadata' || value FROM rocpd_metadata WHERE tag = 'uuid'");
    job.shell(&format!(r#"sqlite3 foreign.db "DELETE FROM {metadata} WHERE tag = 'tachos_format'""#)).succeeded();
    for path in amds_traces().into_iter().chain([job.path("foreign.db")]) {
        let path = path.to_str().unwrap();
        let report = job.report(&[path]);
        let sum = |section: &str, key| {
            report[section].as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum::<u64>()
        };
        for (section, table) in [("kernels", "rocpd_kernel_dispatch"), ("copies", "rocpd_memory_copy")] {
            let by_sql = job.shell(&format!(
                "sqlite3 -readonly '{path}' 'SELECT count(*), coalesce(sum(end - start), 0) FROM {table}'"
            ));
            assert_eq!(format!("{}|{}\n", sum(section, "calls"), sum(section, "total_ns")), by_sql.stdout, "{path}");
        }
        assert!(report["trust"]["warnings"][0].as_str().unwrap().starts_with("Another tool wrote this trace"));
    }
}
