//! Real files of other tools, with their right answers. They are not ours to ship, so `TACHOS_SHARED` names them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::job::Job;

pub fn data(name: &str) -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("TACHOS_SHARED")?).join("data").join(name))
}

fn json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn csv_rows(path: &Path) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn every_trace_gives_its_figures() {
    let Some(folder) = data("traces") else { return };
    for case in json(&folder.join("expected.json")).as_array().unwrap() {
        let (job, file) = (Job::new(), folder.join(case["file"].as_str().unwrap()));
        let imported = job.tachos(&["import", text(&file)]);
        if text(&file).ends_with("stats.csv") {
            imported.failed(1, "holds only statistics");
            continue;
        }
        assert!(!imported.succeeded().stderr.contains("skipped"), "{file:?}");
        for (key, expected) in case["expected"].as_object().unwrap() {
            let top = "FROM kernel_summary ORDER BY \"DURATION (nsec)\" DESC LIMIT 1";
            let sql = match key.as_str() {
                "kernels" | "kernels_view" => "SELECT count(*) FROM kernels".into(),
                "kernel_ns" => "SELECT coalesce(sum(duration), 0) FROM kernels".into(),
                "distinct" => "SELECT count(*) FROM top_kernels".into(),
                "top" => format!("SELECT name {top}"),
                "top_calls" => format!("SELECT calls {top}"),
                "top_ns" => format!("SELECT \"DURATION (nsec)\" {top}"),
                "gpu" if !expected.is_null() => {
                    "SELECT DISTINCT product_name FROM rocpd_info_agent WHERE type = 'GPU'".into()
                }
                "regions" => "SELECT count(*) FROM regions".into(),
                "copies" => "SELECT count(*) FROM memory_copies".into(),
                "allocations" => "SELECT count(*) FROM memory_allocations".into(),
                "pmc_values" => "SELECT count(*) FROM rocpd_pmc_event".into(),
                "nvtx" => "SELECT count(*) FROM regions WHERE category = 'nvtx_marker_api'".into(),
                "api_calls" => "SELECT count(*) FROM regions WHERE category NOT IN ('nvtx_marker_api', 'overhead')
                    AND category NOT GLOB 'device_*'"
                    .into(),
                "rows" => "SELECT (SELECT count(*) FROM regions_and_samples) + (SELECT count(*) FROM memory_copies)
                    + (SELECT count(*) FROM memory_allocations) + (SELECT count(*) FROM counters_collection)"
                    .into(),
                "op_types" => {
                    let found = job.sql(
                        "SELECT name, count(*) FROM memory_copies GROUP BY 1
                        UNION ALL SELECT name, count(*) FROM regions WHERE category = 'device_fill'",
                    );
                    let [back, there, fills] =
                        ["CopyDeviceToHost", "CopyHostToDevice", "FillBuffer"].map(|key| &expected[key]);
                    assert_eq!(
                        found,
                        format!(
                            "MEMORY_COPY_DEVICE_TO_HOST|{back} MEMORY_COPY_HOST_TO_DEVICE|{there} FillBuffer|{fills}"
                        )
                    );
                    continue;
                }
                _ => continue,
            };
            assert_eq!(
                job.sql(&sql),
                expected.as_str().map_or(expected.to_string(), String::from),
                "{key} of {file:?}"
            );
        }
        let sections = |options: &[&str]| {
            ["kernels", "copies", "api_calls", "regions", "marks"].map(|key| job.report(options)[key].clone())
        };
        if case["expected"]["kernels"].as_u64() < Some(1100) {
            assert_eq!(sections(&[text(&file)]), sections(&[]), "{file:?}");
        }
        job.assert_round_trips();
    }
}

#[test]
fn every_golden_trace_gives_its_figures() {
    let Some(folder) = data("roctracer") else { return };
    for (file, expected) in json(&folder.join("expected.json")).as_object().unwrap() {
        let job = Job::new();
        let imported = job.tachos(&["import", text(&folder.join(file))]).succeeded();
        assert!(!imported.stderr.contains("skipped"), "{file}: {}", imported.stderr);
        let sql = "SELECT name, count(*) AS count, sum(duration) AS ns FROM (
            SELECT iif(category GLOB 'device_*', 'op ', 'api ') || name AS name, duration FROM regions WHERE category NOT GLOB '*marker*'
            UNION ALL SELECT 'kernels', duration FROM kernels UNION ALL SELECT 'op ' || name, duration FROM memory_copies
            UNION ALL SELECT iif(category = 'rocm_marker_api', 'roctx 0', 'api MARK'), category != 'rocm_marker_api' FROM samples
            UNION ALL SELECT 'roctx ' || (value + 2 * coalesce(extdata ->> 'range', 0)), 0 FROM regions, (SELECT 1 AS value UNION SELECT 2)
                WHERE category GLOB '*marker*') GROUP BY 1";
        let rows: Value =
            serde_json::from_str(&job.tachos(&["query", "tachos.db", sql, "--format", "json"]).succeeded().stdout)
                .unwrap();
        let figures = |row: &Value| (row["count"].clone(), row["ns"].clone());
        let found: BTreeMap<_, _> =
            rows.as_array().unwrap().iter().map(|row| (row["name"].as_str().unwrap(), figures(row))).collect();
        let ours = |name| match name {
            "op CopyHostToDevice" => "op MEMORY_COPY_HOST_TO_DEVICE",
            "op CopyDeviceToHost" => "op MEMORY_COPY_DEVICE_TO_HOST",
            "op hcCommandKernel" | "op KernelExecution" | "op matrixTranspose(float*, float*, int)" => "kernels",
            other => other,
        };
        let expected: BTreeMap<_, _> =
            expected.as_object().unwrap().iter().map(|(name, row)| (ours(name.as_str()), figures(row))).collect();
        assert_eq!(found, expected, "{file}");
        job.assert_round_trips();
        job.tachos(&["check", "tachos.db", "--golden", text(&folder.join(file)), "--check-order"]).succeeded();
    }
}

#[test]
fn a_pasted_page_says_what_it_lacks() {
    let Some(page) = data("roctracer/scraped/MatrixTranspose_hip_flush_trace.page.txt") else { return };
    let report = Job::new().report(&[text(&page)]);
    assert_eq!([&report["kernels"][0]["calls"], &report["kernels"][0]["total_ns"]], [100, 107_546_373]);
    assert!(report["trust"]["warnings"].to_string().contains("no kernel has a name or a launch"));
}

#[test]
fn rule_files_get_the_validators_statuses() {
    let (Some(folder), Some(traces), job) = (data("rules"), data("traces/rocpd"), Job::new()) else { return };
    for database in traces.read_dir().unwrap().map(Result::unwrap) {
        job.tachos(&["import", text(&database.path()), "-o", database.file_name().to_str().unwrap()]).succeeded();
    }
    for row in csv_rows(&folder.join("expected-exit-codes.csv")) {
        let status =
            |file: &Path| job.tachos(&["check", text(file), "--rules", text(&folder.join(&row[0]))]).status.code();
        assert_eq!(status(&traces.join(&row[1])), row[2].parse().ok(), "{row:?}");
        // An import adds views, so it may pass more.
        assert!(row[2] != "0" || status(&job.path(&row[1])) == Some(0), "{row:?}");
    }
}

#[test]
fn golden_traces_get_the_old_checkers_verdicts() {
    let (Some(folder), job) = (data("roctracer"), Job::new()) else { return };
    let levels = folder.join("2024-10/tests_trace_cmp_levels.txt");
    for row in csv_rows(&folder.join("expected-verdicts.csv")) {
        let [golden, candidate] = [&row[0], &row[1]].map(|name| folder.join(name));
        let ended = job.tachos(&[
            "check",
            text(&candidate),
            "--golden",
            text(&golden),
            "--levels",
            text(&levels),
            "--roctracer-compat",
        ]);
        assert_eq!(ended.status.code(), Some(if row[2] == "pass" { 0 } else { 65 }), "{row:?}: {ended:?}");
    }
}

#[test]
fn amds_files_merge_into_one_partition() {
    let (Some(folder), job) = (data("traces/rocpd"), Job::new()) else { return };
    job.tachos(&["import", text(&folder)]).succeeded();
    let sql = "SELECT count(*), count(DISTINCT dispatch_id), count(DISTINCT k.stack_id), sum(k.duration)
        FROM kernels k JOIN regions r USING (stack_id, pid) ";
    let of_each = ["rocpd-484153.db", "rocpd-490524.db"]
        .map(|file| job.shell(&format!("sqlite3 -readonly {:?} \"{sql}\"", folder.join(file))).stdout);
    let numbers = |row: &str| row.trim().split('|').map(|number| number.parse::<u64>().unwrap()).collect::<Vec<_>>();
    let sums: Vec<_> =
        numbers(&of_each[0]).into_iter().zip(numbers(&of_each[1])).map(|(first, second)| first + second).collect();
    assert_eq!((numbers(&job.sql(sql)), sums[0]), (sums, 2008));
    assert_eq!(job.sql("SELECT count(*), (SELECT count(*) FROM rocpd_arg) FROM regions"), "9466|26491");
}

#[test]
fn readings_that_share_an_event_are_exported_once() {
    let (Some(file), job) = (data("traces/rocpd/rocpd-484153.db"), Job::new()) else { return };
    let table = job.tachos(&["export", text(&file), "--to", "csv"]).succeeded().stdout;
    assert_eq!(table.lines().filter(|row| row.starts_with("counter,")).count(), 2684);
}
