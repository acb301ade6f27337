//! Reads a trace's timed rows in order. SQLite does the sorting, on disk when it must.

use std::borrow::Cow;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::Deserialize;

use crate::batch::{Batch, Inserter};
use crate::record::{DEVICE_FILL, DEVICE_GRAPH, is_call};
use crate::{AgentId, Result, Span, ThreadKey, Trace};

pub(crate) const CACHE_ENTRIES: usize = 20_000;

#[derive(Clone, Copy, Debug)]
pub struct Activity<'a> {
    pub thread: ThreadKey,
    /// The start, or for a device's work that of the call that issued it. `None` if that call is not in the trace.
    pub issued: Option<i64>,
    pub span: Span,
    pub name: &'a str,
    pub domain: Option<&'a str>,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    Region {
        open: bool,
    },
    Range {
        open: bool,
    },
    Call {
        open: bool,
    },
    Mark,
    Kernel {
        agent: AgentId,
    },
    Transfer {
        agent: AgentId,
        bytes: u64,
    },
    Allocation {
        bytes: u64,
    },
    /// Other time on a device, which keeps it busy or not.
    DeviceSpan {
        busy: Option<AgentId>,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Extdata<'a> {
    #[serde(borrow)]
    pub message: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub domain: Option<Cow<'a, str>>,
    pub range: bool,
    pub open: bool,
}

/// A copy keeps busy the end that is not the host.
pub(crate) const COPY_AGENT: &str =
    "coalesce(iif(c.name_id IN (SELECT id FROM rocpd_string WHERE string GLOB 'MEMORY_COPY_*_TO_HOST'),
    c.src_agent_id, c.dst_agent_id), 0)";

/// Copies and kernels, in the order of their start.
pub(crate) fn device_spans(connection: &Connection, visit: impl FnMut(AgentId, Span)) -> rusqlite::Result<()> {
    let sql = format!(
        r#"SELECT agent_id, start, "end" FROM rocpd_kernel_dispatch
        UNION ALL SELECT {COPY_AGENT}, start, "end" FROM rocpd_memory_copy c ORDER BY 2"#
    );
    visit_spans(connection, &sql, visit)
}

pub(crate) fn visit_spans(
    connection: &Connection,
    sql: &str,
    mut visit: impl FnMut(AgentId, Span),
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        visit(AgentId(row.get(0)?), Span { start: row.get(1)?, end: row.get(2)? });
    }
    Ok(())
}

/// Sorts any number of devices' spans, in a temporary database.
pub struct SpanSorter {
    inserter: Inserter,
    batch: Batch<3>,
    pushed: Result<()>,
}

impl SpanSorter {
    pub fn new() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch("CREATE TABLE spans (agent, start, stop); BEGIN")?;
        Ok(Self {
            inserter: Inserter::new(connection)?,
            batch: Batch::new("spans", "agent, start, stop"),
            pushed: Ok(()),
        })
    }

    pub fn push(&mut self, agent: AgentId, span: Span) {
        if self.pushed.is_ok() {
            self.pushed = self.batch.push(&mut self.inserter, [agent.0, span.start, span.end]);
        }
    }

    pub fn by_start(mut self, visit: impl FnMut(AgentId, Span)) -> Result<()> {
        self.pushed?;
        self.batch.send(&mut self.inserter)?;
        self.inserter.catch_up(0)?;
        Ok(visit_spans(&self.inserter.connection(), "SELECT * FROM spans ORDER BY start", visit)?)
    }
}

impl Trace {
    /// Everything that some threads did, or all: thread by thread, by [`Activity::issued`], and outer before inner.
    pub fn activities(&self, threads: Option<&[ThreadKey]>, visit: impl FnMut(Activity<'_>)) -> Result<()> {
        let chosen = condition(threads);
        let join = "LEFT JOIN rocpd_event e ON e.id = c.event_id LEFT JOIN calls ON calls.link = e.stack_id";
        let sql = format!(
            r#"WITH calls AS MATERIALIZED (
                SELECT e.stack_id AS link, min(r.start) AS start FROM rocpd_region r JOIN rocpd_event e ON e.id = r.event_id
                WHERE e.stack_id > 0 GROUP BY 1)
            SELECT * FROM (
                SELECT 0, c.tid, c.start, c.start, c."end", c.name_id, e.category_id, nullif(e.extdata, '{{}}')
                FROM rocpd_region c LEFT JOIN rocpd_event e ON e.id = c.event_id WHERE {chosen}
                UNION ALL
                SELECT 1, c.tid, s.timestamp, s.timestamp, s.timestamp, c.name_id, e.category_id, nullif(e.extdata, '{{}}')
                FROM rocpd_sample s JOIN rocpd_track c ON c.id = s.track_id LEFT JOIN rocpd_event e ON e.id = s.event_id
                WHERE {chosen} AND coalesce(s.event_id, -1) NOT IN (SELECT event_id FROM rocpd_pmc_event WHERE event_id NOT NULL)
                UNION ALL
                SELECT 2, c.tid, calls.start, c.start, c."end", c.kernel_id, c.agent_id, NULL
                FROM rocpd_kernel_dispatch c {join} WHERE {chosen}
                UNION ALL
                SELECT 3, c.tid, calls.start, c.start, c."end", c.name_id, {COPY_AGENT}, c.size
                FROM rocpd_memory_copy c {join} WHERE {chosen}
                UNION ALL
                SELECT 4, c.tid, c.start, c.start, c."end", 0, c.size, c.type FROM rocpd_memory_allocate c WHERE {chosen})
            ORDER BY 2, 3, 1, 5 DESC"#
        );
        let lanes = self.threads()?.into_iter().filter_map(|thread| Some((thread.key.0, thread.agent?))).collect();
        self.checked(self.visit_rows(&sql, &lanes, visit))
    }

    /// The columns are the kind of row, thread, issued, start, end, name, and two that depend on the kind.
    fn visit_rows(
        &self,
        sql: &str,
        lanes: &HashMap<i64, AgentId>,
        mut visit: impl FnMut(Activity<'_>),
    ) -> rusqlite::Result<()> {
        let (mut names, mut categories) = (Texts::of_strings(&self.connection), Texts::of_strings(&self.connection));
        let symbol = "SELECT display_name FROM rocpd_info_kernel_symbol WHERE id = ?";
        let mut kernels = Texts { sql: symbol, ..Texts::of_strings(&self.connection) };
        let mut statement = self.connection.prepare(sql)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let number = |index: usize| row.get::<_, Option<i64>>(index).map(Option::unwrap_or_default);
            let mut extdata = Extdata::default();
            let (name, what) = match number(0)? {
                0 if lanes.contains_key(&number(1)?) => {
                    let is_busy = [DEVICE_FILL, DEVICE_GRAPH].contains(&categories.get(number(6)?)?);
                    (names.get(number(5)?)?, What::DeviceSpan { busy: is_busy.then_some(lanes[&number(1)?]) })
                }
                kind @ (0 | 1) => {
                    extdata = text(row, 7)?.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
                    let Some(what) = classify(categories.get(number(6)?)?, kind == 1, &extdata) else { continue };
                    // rocprofv3 names a marker after its function.
                    (if let Some(message) = &extdata.message { message } else { names.get(number(5)?)? }, what)
                }
                2 => (kernels.get(number(5)?)?, What::Kernel { agent: AgentId(number(6)?) }),
                3 => (
                    names.get(number(5)?)?,
                    What::Transfer { agent: AgentId(number(6)?), bytes: number(7)?.max(0) as u64 },
                ),
                _ => (text(row, 7)?.unwrap_or_default(), What::Allocation { bytes: number(6)?.max(0) as u64 }),
            };
            let (thread, span) = (ThreadKey(number(1)?), Span { start: number(3)?, end: number(4)? });
            visit(Activity { thread, issued: row.get(2)?, span, name, domain: extdata.domain.as_deref(), what });
        }
        Ok(())
    }
}

pub(crate) fn condition(threads: Option<&[ThreadKey]>) -> String {
    let list = |threads: &[ThreadKey]| threads.iter().map(|thread| thread.0.to_string()).collect::<Vec<_>>().join(",");
    threads.map_or("true".into(), |threads| format!("c.tid IN ({})", list(threads)))
}

pub(crate) fn text<'a>(row: &'a Row<'_>, index: usize) -> rusqlite::Result<Option<&'a str>> {
    Ok(row.get_ref(index)?.as_str().ok())
}

/// `None` for the CPU samples that rocprof-sys keeps among regions and marks.
fn classify(category: &str, is_instant: bool, extdata: &Extdata<'_>) -> Option<What> {
    match is_instant {
        _ if is_call(category) => Some(What::Call { open: extdata.open }),
        _ if category.ends_with("_sampling") => None,
        true => Some(What::Mark),
        false if extdata.range => Some(What::Range { open: extdata.open }),
        false => Some(What::Region { open: extdata.open }),
    }
}

/// Texts by id, through a bounded cache.
pub(crate) struct Texts<'a> {
    connection: &'a Connection,
    sql: &'static str,
    cache: HashMap<i64, String>,
}

impl<'a> Texts<'a> {
    pub fn of_strings(connection: &'a Connection) -> Self {
        Self { connection, sql: "SELECT string FROM rocpd_string WHERE id = ?", cache: HashMap::default() }
    }

    pub fn of_kernels(connection: &'a Connection) -> Self {
        Self { sql: "SELECT display_name FROM rocpd_info_kernel_symbol WHERE id = ?", ..Self::of_strings(connection) }
    }

    pub fn get(&mut self, id: i64) -> rusqlite::Result<&str> {
        if !self.cache.contains_key(&id) {
            if self.cache.len() == CACHE_ENTRIES {
                self.cache.clear();
            }
            let read = |row: &Row<'_>| {
                Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes().unwrap_or_default()).into_owned())
            };
            let text = self.connection.prepare_cached(self.sql)?.query_row([id], read).optional()?;
            self.cache.insert(id, text.unwrap_or_default());
        }
        Ok(&self.cache[&id])
    }
}
