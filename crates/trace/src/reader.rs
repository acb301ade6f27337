//! Opens a trace for reading, and says plainly what is wrong with a file that is none.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::functions::FunctionFlags;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde::Serialize;

use crate::provenance::all;
use crate::record::Lane;
use crate::{AgentId, Error, FORMAT, Provenance, Result, Span, ThreadKey};

pub struct Trace {
    pub(crate) connection: Connection,
    path: PathBuf,
    pub(crate) is_ours: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ProcessInfo {
    pub pid: i64,
    pub command: String,
    pub hostname: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadInfo {
    pub key: ThreadKey,
    pub pid: i64,
    pub tid: i64,
    pub name: String,
    /// It is no thread, but stands for this lane of this device.
    pub lane: Option<Lane>,
    pub agent: Option<AgentId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentInfo {
    pub id: AgentId,
    pub index: i64,
    pub name: String,
}

/// Files are opened by URI, so that no file name is taken for one.
pub(crate) fn uri(path: &Path, options: &str) -> Result<String> {
    let absolute = std::path::absolute(path).map_err(|error| Error::Read(path.into(), error))?;
    let escaped: String = absolute.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    Ok(format!("file:{escaped}?{options}"))
}

pub(crate) fn connect(path: &Path, options: &str) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(uri(path, options)?, flags)?)
}

/// A trace is only ever replaced, never changed, so it needs no locks. Some cluster file systems have none.
pub(crate) fn reading_mode(path: &Path) -> &'static str {
    let has_log = path.as_os_str().to_str().is_some_and(|name| Path::new(&format!("{name}-wal")).exists());
    if has_log { "mode=ro" } else { "mode=ro&immutable=1" }
}

/// Any SQLite file that is whole, read-only. `name` is what errors call it.
pub fn open_sqlite(path: &Path, name: &Path) -> Result<Connection> {
    check_header(path, name)?;
    let connection = connect(path, reading_mode(path))?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    // The bundled SQLite is built without these.
    let pure = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    let functions = [f64::sqrt, f64::floor, f64::ceil, f64::ln, f64::exp];
    for (name, function) in ["sqrt", "floor", "ceil", "ln", "exp"].into_iter().zip(functions) {
        connection.create_scalar_function(name, 1, pure, move |call| Ok(call.get::<Option<f64>>(0)?.map(function)))?;
    }
    connection.create_scalar_function("pow", 2, pure, |call| {
        Ok(call.get::<Option<f64>>(0)?.zip(call.get::<Option<f64>>(1)?).map(|(base, power)| base.powf(power)))
    })?;
    Ok(connection)
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, path)
    }

    /// Any SQLite file, for [`Self::query`] alone.
    pub fn open_any(path: &Path) -> Result<Self> {
        let trace = Self { connection: open_sqlite(path, path)?, path: path.into(), is_ours: false };
        trace.value::<u32>("SELECT count(*) FROM sqlite_schema", []).map(|_| trace)
    }

    pub(crate) fn unsaved(connection: Connection) -> Self {
        Self { connection, path: "the temporary trace".into(), is_ours: true }
    }

    pub(crate) fn open_as(file: &Path, path: &Path) -> Result<Self> {
        let mut trace = Self { connection: open_sqlite(file, path)?, path: path.into(), is_ours: false };
        let sql = "SELECT count(*) FROM sqlite_schema WHERE name IN ('rocpd_metadata', 'rocpd_region', 'rocpd_event')";
        if trace.value::<u32>(sql, [])? != Some(3) {
            return Err(Error::Foreign(path.into(), "it is an SQLite file without rocpd's tables"));
        }
        let sql = "SELECT value FROM rocpd_metadata WHERE tag = 'tachos_format'";
        if let Some(format) = trace.value::<String>(sql, [])? {
            if !format.parse().is_ok_and(|format: u32| format <= FORMAT) {
                return Err(Error::Newer(path.into(), format));
            }
            trace.is_ours = true;
        }
        Ok(trace)
    }

    pub(crate) fn checked<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| self.explain(&error))
    }

    pub(crate) fn damaged(&self, cause: &str) -> Error {
        Error::Damaged(self.path.clone(), cause.into())
    }

    pub(crate) fn explain(&self, error: &rusqlite::Error) -> Error {
        use rusqlite::ErrorCode::{DiskFull, SystemIoFailure};
        match error.sqlite_error_code() {
            Some(DiskFull | SystemIoFailure) => {
                Error::Read(self.path.clone(), io::Error::other(format!("{error} (large sorts use TMPDIR)")))
            }
            _ => Error::Damaged(self.path.clone(), error.to_string()),
        }
    }

    pub(crate) fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
    ) -> Result<Option<T>> {
        self.checked(self.connection.query_row(sql, parameters, |row| row.get(0)).optional())
    }

    /// Ids mean one thing only in a file of one partition, which all but [`Self::query`] rely on.
    pub fn require_one_partition(&self) -> Result<()> {
        match self.partitions()?.len() {
            partitions @ 2.. => Err(Error::Partitions(self.path.clone(), partitions as u32)),
            _ => Ok(()),
        }
    }

    /// Their tables' suffixes. The metadata of some real files does not give them.
    pub(crate) fn partitions(&self) -> Result<Vec<String>> {
        let sql = "SELECT substr(name, 13) FROM sqlite_schema WHERE type = 'table' AND name GLOB 'rocpd_region*'
            AND 'rocpd_event' || substr(name, 13) IN (SELECT name FROM sqlite_schema)";
        self.checked(all(&self.connection, sql, |row| row.get(0)))
    }

    pub fn provenance(&self) -> Result<Provenance> {
        if self.is_ours { self.checked(Provenance::read(&self.connection)) } else { Ok(Provenance::default()) }
    }

    /// tachos wrote it, but of other tools' files.
    pub fn is_imported(&self) -> Result<bool> {
        Ok(self.is_ours && self.provenance()?.recording.is_none())
    }

    pub fn stored_summary(&self, kind: &str) -> Result<Option<String>> {
        if self.is_ours { self.value("SELECT json FROM tachos_summary WHERE kind = ?", [kind]) } else { Ok(None) }
    }

    /// From the first timed row to the last. It takes a scan.
    pub fn extent(&self) -> Result<Span> {
        let samples = if self.is_ours { "UNION ALL SELECT timestamp, timestamp + 1 FROM tachos_sample" } else { "" };
        let sql = format!(
            r#"SELECT coalesce(min(start), 0), coalesce(max("end"), 0) FROM (
            SELECT start, "end" FROM rocpd_region UNION ALL SELECT start, "end" FROM rocpd_kernel_dispatch
            UNION ALL SELECT start, "end" FROM rocpd_memory_copy UNION ALL SELECT start, "end" FROM rocpd_memory_allocate
            UNION ALL SELECT timestamp, timestamp FROM rocpd_sample {samples})"#
        );
        self.checked(self.connection.query_row(&sql, [], |row| Ok(Span { start: row.get(0)?, end: row.get(1)? })))
    }

    pub fn processes(&self) -> Result<Vec<ProcessInfo>> {
        let sql = "SELECT p.pid, coalesce(p.command, ''), coalesce(n.hostname, '')
            FROM rocpd_info_process p LEFT JOIN rocpd_info_node n ON n.id = p.nid ORDER BY p.id";
        self.checked(all(&self.connection, sql, |row| {
            Ok(ProcessInfo { pid: row.get(0)?, command: row.get(1)?, hostname: row.get(2)? })
        }))
    }

    pub fn threads(&self) -> Result<Vec<ThreadInfo>> {
        let sql = r#"SELECT t.id, p.pid, t.tid, coalesce(t.name, ''), t.lane,
                (SELECT id FROM rocpd_info_agent WHERE t.lane NOT NULL AND nid = t.nid AND absolute_index = t.lane ->> 'device')
            FROM (SELECT *, iif(extdata GLOB '{"lane":*', extdata -> 'lane', NULL) AS lane FROM rocpd_info_thread) t
            JOIN rocpd_info_process p ON p.id = t.pid ORDER BY t.id"#;
        self.checked(all(&self.connection, sql, |row| {
            Ok(ThreadInfo {
                key: ThreadKey(row.get(0)?),
                pid: row.get(1)?,
                tid: row.get(2)?,
                name: row.get(3)?,
                lane: row.get::<_, Option<String>>(4)?.and_then(|lane| serde_json::from_str(&lane).ok()),
                agent: row.get::<_, Option<i64>>(5)?.map(AgentId),
            })
        }))
    }

    pub fn agents(&self) -> Result<Vec<AgentInfo>> {
        self.checked(agents(&self.connection))
    }
}

pub(crate) fn agents(connection: &Connection) -> rusqlite::Result<Vec<AgentInfo>> {
    let sql = "SELECT id, coalesce(absolute_index, id), coalesce(nullif(product_name, ''), name, '')
        FROM rocpd_info_agent ORDER BY nid, 2";
    all(connection, sql, |row| Ok(AgentInfo { id: AgentId(row.get(0)?), index: row.get(1)?, name: row.get(2)? }))
}

/// SQLite itself takes an empty file for a database, and calls a cut one malformed.
fn check_header(file: &Path, path: &Path) -> Result<()> {
    const MAGIC: &[u8] = b"SQLite format 3\0";
    const HEADER_BYTES: u64 = 100;
    let unreadable = |error| Error::Read(path.into(), error);
    let metadata = file.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Error::Foreign(
            path.into(),
            if metadata.is_dir() { "it is a folder" } else { "it is no plain file" },
        ));
    }
    let mut header = Vec::new();
    File::open(file).and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header)).map_err(unreadable)?;
    if header.is_empty() {
        return Err(Error::Empty(path.into()));
    }
    if header.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
        return Err(Error::Foreign(path.into(), "it is neither an SQLite file nor a tachos journal"));
    }
    let number = |at: usize, len: usize| header[at..at + len].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    let expected = if header.len() as u64 == HEADER_BYTES {
        let page_bytes = if number(16, 2) == 1 { 65536 } else { number(16, 2) };
        // The count of pages only holds if the two change counters agree.
        if number(24, 4) == number(92, 4) { page_bytes * number(28, 4) } else { page_bytes }
    } else {
        HEADER_BYTES
    };
    match metadata.len() {
        found if found < expected => Err(Error::CutShort { path: path.into(), found, expected }),
        _ => Ok(()),
    }
}
