//! Copies another rocpd file, partition by partition and inside SQLite. The schema's own references say what to renumber.

use std::path::Path;

use foldhash::HashMap;
use rusqlite::Connection;

use super::Importer;
use crate::provenance::all;
use crate::ranks::Clock;
use crate::rows::{Node, NodeId};
use crate::{Error, Result, Trace, reader};

/// These are merged with rows that the trace has, and so need a map of ids. The other tables' ids are only shifted.
const MAPPED: [&str; 4] = ["rocpd_string", "rocpd_info_node", "rocpd_info_process", "rocpd_info_agent"];
const DESCRIPTIVE: [&str; 10] = [
    "info_thread",
    "info_queue",
    "info_stream",
    "info_pmc",
    "info_code_object",
    "info_kernel_symbol",
    "track",
    "event",
    "arg",
    "pmc_event",
];
const TIMED: [&str; 5] = ["region", "sample", "kernel_dispatch", "memory_copy", "memory_allocate"];
const TIMES: [&str; 5] = ["start", "end", "timestamp", "init", "fini"];
const NOT_IN_OUTLINE: [&str; 7] =
    ["region", "kernel_dispatch", "memory_copy", "memory_allocate", "arg", "tachos_state", "tachos_order"];
const NEWER: [&str; 2] = ["graph_launch", "hip_event"];

struct Partition<'a> {
    connection: &'a Connection,
    /// Ours and theirs.
    suffixes: [String; 2],
    /// What is added to the ids of each table, and to the numbers of each kind.
    shifts: HashMap<String, i64>,
    merging: Merging<'a>,
}

#[derive(Clone, Copy, Default)]
pub struct Merging<'a> {
    pub clock: Option<&'a Clock>,
    /// Of the timeline, only sensors' readings and stack samples are copied.
    pub is_outline: bool,
}

impl Importer {
    /// `name` is what errors call the file.
    pub fn merge(&mut self, path: &Path, name: &Path, merging: Merging<'_>) -> Result<()> {
        let source = Trace::open_as(path, name)?;
        let version = "SELECT value FROM rocpd_metadata WHERE tag = 'schema_version' AND CAST(value AS INTEGER) > 3";
        if let Some(version) = source.value::<String>(version, [])? {
            return Err(Error::Damaged(name.into(), format!("it is of rocpd {version}, and tachos reads rocpd 3")));
        }
        self.has_foreign_input |= source.provenance()?.recording.is_none();
        merging.clock.map(|clock| self.writer.clock(clock)).transpose()?;
        self.writer.flush()?;
        self.writer.execute("ATTACH ? AS source", [reader::uri(path, reader::reading_mode(path))?])?;
        for suffix in source.partitions()? {
            self.tally.repeated_runs += u64::from(!suffix.is_empty() && !self.suffixes.insert(suffix.clone()));
            self.merge_partition(&source, &suffix, merging).map_err(|error| match error {
                Error::Sqlite(cause) if !cause.contains("disk is full") => Error::Damaged(name.into(), cause),
                other => other,
            })?;
        }
        Ok(self.writer.inserter.connection().execute_batch("COMMIT; DETACH source; BEGIN")?)
    }

    fn merge_partition(&mut self, source: &Trace, suffix: &str, merging: Merging<'_>) -> Result<()> {
        for table in MAPPED {
            let sql = format!(
                "DROP TABLE IF EXISTS map_{table}; CREATE TEMP TABLE map_{table} (old INTEGER PRIMARY KEY, new)"
            );
            self.writer.inserter.connection().execute_batch(&sql)?;
        }
        self.merge_processes(&source.connection, suffix, merging.clock)?;
        let writer = &mut self.writer;
        let connection = writer.inserter.connection();
        let numbers = [("stack_id", writer.last_link), ("dispatch_id", writer.last_dispatch)];
        let mut partition = Partition {
            connection: &connection,
            suffixes: [format!("_{}", writer.guid), suffix.into()],
            shifts: numbers.into_iter().map(|(kind, last)| (kind.into(), last)).collect(),
            merging,
        };
        partition.merge_strings_and_agents()?;

        let mut tables: Vec<_> = DESCRIPTIVE.iter().chain(&TIMED).map(|table| format!("rocpd_{table}")).collect();
        let own = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name GLOB 'tachos_*' AND name != 'tachos_summary'";
        // AMD's merge may leave one file's own tables among many partitions.
        if source.is_ours && source.partitions()?.len() == 1 {
            tables.extend(all(&connection, own, |row| row.get::<_, String>(0))?);
        }
        tables.retain(|table| !(merging.is_outline && NOT_IN_OUTLINE.contains(&table.trim_start_matches("rocpd_"))));
        tables.iter().try_for_each(|table| partition.choose_shift(table))?;
        for table in &tables {
            let (found, copied) = partition.copy(table)?;
            self.tally.unfit_rows += found - copied;
            match table.trim_start_matches("rocpd_") {
                "kernel_dispatch" => self.tally.kernels += copied,
                "memory_copy" => self.tally.copies += copied,
                _ => {}
            }
            let is_timed = TIMED.contains(&table.trim_start_matches("rocpd_"))
                || ["tachos_sample", "tachos_heap"].contains(&table.as_str());
            self.tally.records += if is_timed { copied } else { 0 };
        }
        for table in NEWER {
            self.tally.newer_rows += partition.count(&format!("rocpd_{table}"))?;
        }
        if merging.is_outline {
            return Ok(());
        }
        let last = |sql| connection.query_row(&format!("SELECT coalesce(({sql}), 0)"), [], |row| row.get::<_, i64>(0));
        let (event, dispatch) = (partition.theirs("rocpd_event"), partition.theirs("rocpd_kernel_dispatch"));
        let link = last(format!("SELECT max(max(stack_id), max(coalesce(parent_stack_id, 0)), 0) FROM {event}"))?;
        let dispatch = last(format!("SELECT max(max(dispatch_id), 0) FROM {dispatch}"))?;
        let event = last("SELECT max(id) FROM main.rocpd_event".into())?;
        let room =
            |sum: Option<i64>| sum.filter(|sum| *sum < 1 << 62).ok_or(Error::Sqlite("its ids are too large".into()));
        writer.last_link = room(writer.last_link.checked_add(link))?;
        writer.last_dispatch = room(writer.last_dispatch.checked_add(dispatch))?;
        writer.last_event = room(Some(event))?;
        Ok(())
    }

    /// The environment and the tool's settings stay behind.
    fn merge_processes(&mut self, source: &Connection, suffix: &str, clock: Option<&Clock>) -> Result<()> {
        let table = |name| quoted(&format!("rocpd_{name}{suffix}"));
        let columns = r#"id, machine_id, system_name, hostname, "release", version, hardware_name, domain_name"#;
        let mut statement = source.prepare(&format!("SELECT {columns} FROM {}", table("info_node")))?;
        let (mut rows, mut nodes) = (statement.raw_query(), HashMap::<i64, NodeId>::default());
        while let Some(row) = rows.next()? {
            let [machine_id, system_name, hostname, release, version, hardware_name, domain_name] =
                std::array::from_fn(|index| row.get_ref_unwrap(index + 1).as_str().unwrap_or_default());
            let node = Node { machine_id, system_name, hostname, release, version, hardware_name, domain_name };
            let (old, new) = (row.get(0)?, self.node(&node)?);
            self.writer.execute("INSERT INTO map_rocpd_info_node VALUES (?, ?)", (old, new.0))?;
            nodes.insert(old, new);
        }
        let real_pid = "coalesce(iif(json_valid(extdata) AND pid > 4194304, extdata ->> 'pid', NULL), pid)";
        let times = ["init", "fini", "start", r#""end""#]
            .map(|time| clock.map_or(time.into(), |clock| clock.sql(time)))
            .join(", ");
        let columns = format!("id, nid, {real_pid}, ppid, {times}, command");
        let mut statement = source.prepare(&format!("SELECT {columns} FROM {}", table("info_process")))?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let Some(node) = nodes.get(&row.get(1)?) else { continue };
            let process = self.writer.process(*node, row.get::<_, i64>(2)?, 0, 0, "")?;
            let sql = r#"UPDATE rocpd_info_process_$ SET (ppid, init, fini, start, "end", command) = (?, ?, ?, ?, ?, ?)
                WHERE id = ?"#;
            let values = (3..9).map(|index| row.get(index)).chain([Ok(process.id.into())]);
            let values = values.collect::<rusqlite::Result<Vec<rusqlite::types::Value>>>()?;
            self.writer.execute(sql, rusqlite::params_from_iter(values))?;
            self.writer
                .execute("INSERT INTO map_rocpd_info_process VALUES (?, ?)", (row.get::<_, i64>(0)?, process.id))?;
        }
        Ok(())
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Partition<'_> {
    fn name(&self, table: &str, side: usize) -> String {
        table.to_owned() + if table.starts_with("rocpd_") { &self.suffixes[side] } else { "" }
    }

    fn theirs(&self, table: &str) -> String {
        format!("source.{}", quoted(&self.name(table, 1)))
    }

    fn columns(&self, table: &str, side: usize) -> rusqlite::Result<Vec<String>> {
        let mut statement = self.connection.prepare_cached("SELECT name FROM pragma_table_info(?, ?)")?;
        statement.query_map((self.name(table, side), ["main", "source"][side]), |row| row.get(0))?.collect()
    }

    fn count(&self, table: &str) -> rusqlite::Result<u64> {
        if self.columns(table, 1)?.is_empty() {
            return Ok(0);
        }
        let sql = format!("SELECT count(*) FROM {} t {}", self.theirs(table), self.condition(table));
        self.connection.query_row(&sql, [], |row| row.get::<_, i64>(0)).map(i64::cast_unsigned)
    }

    fn condition(&self, table: &str) -> String {
        let readings = format!("IN (SELECT event_id FROM {})", self.theirs("rocpd_pmc_event"));
        match table {
            "rocpd_event" if self.merging.is_outline => format!("WHERE t.id {readings}"),
            "rocpd_sample" if self.merging.is_outline => format!("WHERE t.event_id {readings}"),
            _ => String::new(),
        }
    }

    fn merge_strings_and_agents(&self) -> rusqlite::Result<()> {
        let (strings, agents) = (self.theirs("rocpd_string"), self.theirs("rocpd_info_agent"));
        let same_agent =
            "FROM main.rocpd_info_agent a WHERE a.nid = (SELECT new FROM map_rocpd_info_node WHERE old = t.nid)
            AND a.absolute_index IS t.absolute_index AND a.name IS t.name";
        self.connection.execute_batch(&format!(
            "INSERT OR IGNORE INTO main.{} (string) SELECT string FROM {strings};
            INSERT INTO map_rocpd_string SELECT t.id, s.id FROM {strings} t JOIN main.rocpd_string s USING (string);
            {} WHERE NOT EXISTS (SELECT 1 {same_agent});
            INSERT INTO map_rocpd_info_agent SELECT t.id, (SELECT a.id {same_agent}) FROM {agents} t",
            self.name("rocpd_string", 0),
            self.insertion("rocpd_info_agent")?,
        ))
    }

    fn choose_shift(&mut self, table: &str) -> rusqlite::Result<()> {
        if self.columns(table, 1)?.iter().any(|column| column == "id") {
            let (ours, theirs) = (self.name(table, 0), self.theirs(table));
            let sql = format!(
                "SELECT 1 + coalesce((SELECT max(id) FROM main.{ours}), 0) - coalesce((SELECT min(id) FROM {theirs}), 1)"
            );
            self.shifts.insert(table.into(), self.connection.query_row(&sql, [], |row| row.get(0))?);
        }
        Ok(())
    }

    /// How many rows there were, and how many fitted.
    fn copy(&self, table: &str) -> rusqlite::Result<(u64, u64)> {
        match self.count(table)? {
            0 => Ok((0, 0)),
            found => Ok((found, self.connection.execute(&self.insertion(table)?, [])? as u64)),
        }
    }

    fn insertion(&self, table: &str) -> rusqlite::Result<String> {
        let (ours, theirs) = (self.columns(table, 0)?, self.columns(table, 1)?);
        let is_kept = |column: &&String| match column.as_str() {
            "guid" => false,
            "id" => !MAPPED.contains(&table),
            _ => theirs.contains(column),
        };
        let kept: Vec<_> = ours.iter().filter(is_kept).collect();
        // The columns of later versions go into extdata.
        let added = theirs.iter().filter(|column| !ours.contains(column));
        let added: Vec<_> =
            added.map(|column| format!("'{}', nullif(t.{}, 0)", column.replace('\'', "''"), quoted(column))).collect();
        let value = |column: &&String| match column.as_str() {
            "extdata" if !added.is_empty() => Ok(format!(
                "json_patch(iif(json_valid(t.extdata), t.extdata, '{{}}'), json_object({}))",
                added.join(", ")
            )),
            column => self.value(table, column),
        };
        let values = kept.iter().map(value).collect::<rusqlite::Result<Vec<_>>>()?.join(", ");
        let columns = kept.iter().map(|column| quoted(column)).collect::<Vec<_>>().join(", ");
        Ok(format!(
            "INSERT OR IGNORE INTO main.{} ({columns}) SELECT {values} FROM {} t {}",
            self.name(table, 0),
            self.theirs(table),
            self.condition(table)
        ))
    }

    fn value(&self, table: &str, column: &str) -> rusqlite::Result<String> {
        let (old, is_own) = (format!("t.{}", quoted(column)), table.starts_with("tachos_"));
        if let Some(clock) = self.merging.clock.filter(|_| TIMES.contains(&column)) {
            return Ok(clock.sql(&old));
        }
        let sql = r#"SELECT "table" FROM pragma_foreign_key_list(?, 'main') WHERE "from" = ?"#;
        let mut statement = self.connection.prepare_cached(sql)?;
        let declared =
            statement.query_map((self.name(table, 0), column), |row| row.get::<_, String>(0))?.next().transpose()?;
        let target = match (column, &declared) {
            (_, Some(target)) => target.trim_end_matches(&self.suffixes[0]).into(),
            ("id" | "parent_id", _) => table.into(),
            ("tid", _) if is_own => "rocpd_info_thread".into(),
            ("file_id" | "call_id", _) if is_own => "rocpd_string".into(),
            (_, _) if is_own && column.ends_with("_id") && column != "build_id" => {
                format!("tachos_{}", column.trim_end_matches("_id"))
            }
            ("stack_id" | "parent_stack_id", _) => {
                return Ok(format!("iif({old} > 0, {old} + {}, {old})", self.shifts["stack_id"]));
            }
            ("dispatch_id", _) => column.into(),
            ("type" | "target_arch", _) if table.starts_with("rocpd_info_") => {
                return Ok(format!("nullif({old}, 'NIC')"));
            }
            _ => return Ok(old),
        };
        let new = match self.shifts.get(&target) {
            _ if MAPPED.contains(&target.as_str()) => format!("(SELECT new FROM map_{target} WHERE old = {old})"),
            // A reference to nothing must not come to mean another partition's row.
            Some(shift) if declared.is_some() => {
                format!("(SELECT id + {shift} FROM {} WHERE id = {old})", self.theirs(&target))
            }
            None if declared.is_some() => "NULL".into(),
            shift => format!("{old} + {}", shift.unwrap_or(&0)),
        };
        Ok(if is_own && declared.is_none() { format!("iif({old} = 0, 0, {new})") } else { new })
    }
}
