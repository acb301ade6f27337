//! Reads what devices and threads did, in the order of time. SQLite does the sorting, on disk when it must.

use crate::cpu::ThreadState;
use crate::record::{DEVICE_FILL, DEVICE_GRAPH, is_call};
use crate::scan::{COPY_AGENT, Extdata, Texts, condition, text};
use crate::{AgentId, Result, Span, ThreadKey, Trace};

/// What keeps a device busy.
pub struct Work<'a> {
    pub agent: AgentId,
    pub span: Span,
    pub name: &'a str,
    pub kind: WorkKind,
    /// `None` if that is not in the trace.
    pub call: Option<(ThreadKey, Span, &'a str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    /// With its number of work-items. A graph that was traced as a whole is one too.
    Kernel(u64),
    /// With its bytes.
    Copy(u64),
    Fill,
}

pub enum Doing<'a> {
    Call(&'a str),
    Region {
        name: &'a str,
        domain: Option<&'a str>,
        is_python: bool,
    },
    State(ThreadState),
    /// Its span is an instant.
    Sample {
        stack: u64,
        weight: u64,
        is_python: bool,
    },
}

impl Trace {
    pub fn has_kernels(&self) -> Result<bool> {
        Ok(self.value::<i64>("SELECT 1 FROM rocpd_kernel_dispatch LIMIT 1", [])?.is_some())
    }

    /// That of some threads or of all: device by device, and by start.
    pub fn work(&self, threads: Option<&[ThreadKey]>, mut visit: impl FnMut(&Work<'_>)) -> Result<()> {
        let lanes =
            self.threads()?.into_iter().filter_map(|thread| Some(format!(", ({}, {})", thread.key.0, thread.agent?.0)));
        let (lanes, chosen) = (lanes.collect::<String>(), condition(threads));
        let join = "LEFT JOIN rocpd_event e ON e.id = c.event_id LEFT JOIN calls ON calls.link = e.stack_id";
        let common = r#"c.start, c."end", calls.tid, calls.start, calls."end", calls.name_id"#;
        let sql = format!(
            r#"WITH lanes (tid, agent) AS (VALUES (-1, -1){lanes}), calls AS MATERIALIZED (
                SELECT e.stack_id AS link, r.tid, min(r.start) AS start, r."end", r.name_id
                FROM rocpd_region r JOIN rocpd_event e ON e.id = r.event_id
                WHERE e.stack_id > 0 AND r.tid NOT IN (SELECT tid FROM lanes) GROUP BY 1)
            SELECT c.agent_id, {common}, 0, c.kernel_id, CAST(1.0 * c.grid_size_x * c.grid_size_y * c.grid_size_z AS INTEGER)
            FROM rocpd_kernel_dispatch c {join} WHERE {chosen}
            UNION ALL
            SELECT {COPY_AGENT}, {common}, 1, c.name_id, c.size FROM rocpd_memory_copy c {join} WHERE {chosen}
            UNION ALL
            SELECT l.agent, {common}, iif(s.string = '{DEVICE_GRAPH}', 2, 3), c.name_id, 0
            FROM rocpd_region c CROSS JOIN lanes l ON l.tid = c.tid {join} JOIN rocpd_string s ON s.id = e.category_id
            WHERE {} AND {chosen} AND s.string IN ('{DEVICE_FILL}', '{DEVICE_GRAPH}')
            ORDER BY 1, 2"#,
            !lanes.is_empty()
        );
        let mut scan = || {
            let (mut names, mut calls) = (Texts::of_strings(&self.connection), Texts::of_strings(&self.connection));
            let mut kernels = Texts::of_kernels(&self.connection);
            let mut statement = self.connection.prepare(&sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let number = |index: usize| row.get_ref_unwrap(index).as_i64().unwrap_or(0);
                let span = |index: usize| Span { start: number(index), end: number(index + 1).max(number(index)) };
                let (name, kind) = match (number(7), number(9).max(0) as u64) {
                    (0, items) => (kernels.get(number(8))?, WorkKind::Kernel(items)),
                    (1, bytes) => (names.get(number(8))?, WorkKind::Copy(bytes)),
                    (2, _) => (names.get(number(8))?, WorkKind::Kernel(0)),
                    _ => (names.get(number(8))?, WorkKind::Fill),
                };
                let call = match row.get::<_, Option<i64>>(3)? {
                    Some(thread) => Some((ThreadKey(thread), span(4), calls.get(number(6))?)),
                    None => None,
                };
                visit(&Work { agent: AgentId(number(0)), span: span(1), name, kind, call });
            }
            Ok(())
        };
        self.checked(scan())
    }

    /// Thread by thread, by start, and outer before inner: their states and samples, and if asked their calls and regions.
    pub fn doings(
        &self,
        threads: Option<&[ThreadKey]>,
        with_regions: bool,
        mut visit: impl FnMut(ThreadKey, Span, Doing<'_>),
    ) -> Result<()> {
        let chosen = condition(threads);
        let sampled = format!(
            "UNION ALL SELECT c.tid, c.start, c.start + c.duration, 1, c.state, 0, NULL FROM tachos_state c WHERE {chosen}
            UNION ALL SELECT c.tid, c.timestamp, c.timestamp, 2 + (c.kind = 2), c.stack_id, c.weight, NULL
            FROM tachos_sample c WHERE {chosen} AND c.kind <= 2"
        );
        let sql = format!(
            r#"SELECT c.tid, c.start, c."end", 0, c.name_id, e.category_id, nullif(e.extdata, '{{}}')
            FROM rocpd_region c LEFT JOIN rocpd_event e ON e.id = c.event_id WHERE {with_regions} AND {chosen}
            {} ORDER BY 1, 2, 3 DESC"#,
            if self.is_ours { sampled.as_str() } else { "" }
        );
        let mut scan = || {
            let (mut names, mut categories) =
                (Texts::of_strings(&self.connection), Texts::of_strings(&self.connection));
            let mut statement = self.connection.prepare(&sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let number = |index: usize| row.get_ref_unwrap(index).as_i64().unwrap_or(0);
                let extdata: Extdata<'_> =
                    text(row, 6)?.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
                let doing = match number(3) {
                    0 => match categories.get(number(5))? {
                        category if is_call(category) => Doing::Call(names.get(number(4))?),
                        category if category.ends_with("_sampling") => continue,
                        category => Doing::Region {
                            name: if let Some(message) = &extdata.message { message } else { names.get(number(4))? },
                            domain: extdata.domain.as_deref(),
                            is_python: category == "python_function",
                        },
                    },
                    1 => Doing::State(
                        [ThreadState::Running, ThreadState::Preempted, ThreadState::Asleep]
                            [number(4).clamp(0, 2) as usize],
                    ),
                    kind => Doing::Sample {
                        stack: number(4).max(0) as u64,
                        weight: number(5).max(0) as u64,
                        is_python: kind == 3,
                    },
                };
                visit(ThreadKey(number(0)), Span { start: number(1), end: number(2).max(number(1)) }, doing);
            }
            Ok(())
        };
        self.checked(scan())
    }
}
