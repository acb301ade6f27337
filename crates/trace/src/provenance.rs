//! How a trace came about, and what it lacks: the `tachos_*` tables.

use std::time::Duration;

use rusqlite::{Connection, Row, params};
use serde::Serialize;

use crate::NodeId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Provenance {
    /// `None` for a file of another tool.
    pub recording: Option<Recording>,
    /// `None` if no stacks were sampled.
    pub sampling: Option<Sampling>,
    pub sources: Vec<SourceCount>,
    pub losses: Vec<Loss>,
    pub notes: Vec<Note>,
    pub pauses: Vec<Pause>,
}

const NONE_KEPT: &str = "--summary-only has kept no timeline";
const LAST_KEPT: &str = "--keep-last has kept the timeline of only the last ";

impl Provenance {
    /// The cause of the note by which [`Self::kept`] knows.
    pub fn keeping(kept: Duration) -> String {
        let needs = "filters, idle time, kernels' counts and regions' energy";
        match kept {
            Duration::ZERO => format!("{NONE_KEPT}. Sums are of the whole run, but {needs} need one"),
            _ => format!("{LAST_KEPT}{} s. Sums are of the whole run, but {needs} see only that", kept.as_secs_f64()),
        }
    }

    /// How much of its timeline's end was kept, if not all.
    pub fn kept(&self) -> Option<Duration> {
        let last = |cause: &str| {
            Duration::try_from_secs_f64(cause.split_once(LAST_KEPT)?.1.split(' ').next()?.parse().ok()?).ok()
        };
        self.notes
            .iter()
            .find_map(|note| note.cause.contains(NONE_KEPT).then_some(Duration::ZERO).or(last(&note.cause)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Recording {
    pub command: String,
    pub start_ns: i64,
    pub end_ns: i64,
    pub start_unix_ns: i64,
    #[serde(flatten)]
    pub state: State,
    /// An estimate of the time that the program's threads spent in tachos, summed.
    pub overhead_ns: i64,
    pub tachos_version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "status", rename_all = "lowercase")]
pub enum State {
    Exited(i32),
    Signalled(i32),
    /// tachos did not start the process, and stopped watching it.
    Detached,
    /// The trace is a snapshot.
    Running,
    /// The recorder died.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Sampling {
    /// `perf_event` or `timer`.
    pub method: String,
    pub period_ns: i64,
    pub stack_bytes: u32,
    /// 0 if Python was not sampled.
    pub python_period_ns: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceCount {
    pub name: String,
    pub events: i64,
}

/// `kind` is for scripts, and `cause` completes a sentence that starts with the count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    pub kind: String,
    pub count: i64,
    pub cause: String,
    pub fix: String,
}

/// A source that was off, wholly or in part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    pub source: String,
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pause {
    pub start_ns: i64,
    pub end_ns: i64,
    pub cause: String,
}

impl Recording {
    /// Of two recordings in one trace. The one that went worse gives the state.
    fn merged(self, other: Self) -> Self {
        let badness = |state| match state {
            State::Exited(0) | State::Detached => 0,
            State::Exited(_) | State::Signalled(_) => 1,
            State::Running | State::Unfinished => 2,
        };
        Self {
            start_ns: self.start_ns.min(other.start_ns),
            end_ns: self.end_ns.max(other.end_ns),
            start_unix_ns: self.start_unix_ns.min(other.start_unix_ns),
            state: if badness(other.state) > badness(self.state) { other.state } else { self.state },
            overhead_ns: self.overhead_ns.saturating_add(other.overhead_ns),
            ..self
        }
    }
}

impl Provenance {
    pub(crate) fn write(&self, connection: &Connection, node: NodeId) -> rusqlite::Result<()> {
        if let Some(recording) = &self.recording {
            let Recording { command, start_ns, end_ns, start_unix_ns, state, overhead_ns, tachos_version } = recording;
            let (state, status) = match *state {
                State::Exited(status) => ("exited", Some(status)),
                State::Signalled(signal) => ("signalled", Some(signal)),
                State::Detached => ("detached", None),
                State::Running => ("running", None),
                State::Unfinished => ("unfinished", None),
            };
            let row = (node.0, command, start_ns, end_ns, start_unix_ns, state, status, overhead_ns, tachos_version);
            connection.execute("INSERT INTO tachos_recording VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        }
        let insert = |sql, row: &[&dyn rusqlite::ToSql]| connection.prepare_cached(sql)?.execute(row);
        if let Some(Sampling { method, period_ns, stack_bytes, python_period_ns }) = &self.sampling {
            insert(
                "INSERT INTO tachos_sampling VALUES (?, ?, ?, ?)",
                params![method, period_ns, stack_bytes, python_period_ns],
            )?;
        }
        for SourceCount { name, events } in &self.sources {
            insert("INSERT INTO tachos_source VALUES (?, ?)", params![name, events])?;
        }
        for Loss { kind, count, cause, fix } in &self.losses {
            insert("INSERT INTO tachos_loss VALUES (?, ?, ?, ?)", params![kind, count, cause, fix])?;
        }
        for Note { source, cause, fix } in &self.notes {
            insert("INSERT INTO tachos_note VALUES (?, ?, ?)", params![source, cause, fix])?;
        }
        for Pause { start_ns, end_ns, cause } in &self.pauses {
            insert("INSERT INTO tachos_pause VALUES (?, ?, ?)", params![start_ns, end_ns, cause])?;
        }
        Ok(())
    }

    pub(crate) fn read(connection: &Connection) -> rusqlite::Result<Self> {
        let recordings = all(connection, "SELECT * FROM tachos_recording", |row| {
            let state = match (row.get_ref("state")?.as_str()?, row.get("status")?) {
                ("exited", Some(status)) => State::Exited(status),
                ("signalled", Some(signal)) => State::Signalled(signal),
                ("detached", _) => State::Detached,
                ("running", _) => State::Running,
                _ => State::Unfinished,
            };
            Ok(Recording {
                command: row.get("command")?,
                start_ns: row.get("start")?,
                end_ns: row.get("end")?,
                start_unix_ns: row.get("start_unix_ns")?,
                state,
                overhead_ns: row.get("overhead_ns")?,
                tachos_version: row.get("tachos_version")?,
            })
        })?;
        let mut samplings =
            all(connection, "SELECT method, period_ns, stack_bytes, python_period_ns FROM tachos_sampling", |row| {
                Ok(Sampling {
                    method: row.get(0)?,
                    period_ns: row.get(1)?,
                    stack_bytes: row.get(2)?,
                    python_period_ns: row.get(3)?,
                })
            })?;
        Ok(Self {
            sampling: samplings.pop(),
            recording: recordings.into_iter().reduce(Recording::merged),
            sources: all(
                connection,
                "SELECT name, sum(events) FROM tachos_source GROUP BY 1 ORDER BY min(rowid)",
                |row| Ok(SourceCount { name: row.get(0)?, events: row.get(1)? }),
            )?,
            losses: all(
                connection,
                "SELECT kind, sum(count), cause, fix FROM tachos_loss GROUP BY 1, 3, 4 ORDER BY min(rowid)",
                |row| Ok(Loss { kind: row.get(0)?, count: row.get(1)?, cause: row.get(2)?, fix: row.get(3)? }),
            )?,
            notes: all(connection, "SELECT DISTINCT source, cause, fix FROM tachos_note", |row| {
                Ok(Note { source: row.get(0)?, cause: row.get(1)?, fix: row.get(2)? })
            })?,
            pauses: all(connection, r#"SELECT start, "end", cause FROM tachos_pause"#, |row| {
                Ok(Pause { start_ns: row.get(0)?, end_ns: row.get(1)?, cause: row.get(2)? })
            })?,
        })
    }
}

pub(crate) fn all<T>(
    connection: &Connection,
    sql: &str,
    convert: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare(sql)?.query_map([], convert)?.collect()
}
