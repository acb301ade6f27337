//! Reads a trace as records, for export. SQLite does the sorting, on disk when it must.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use rusqlite::Row;

use crate::provenance::all;
use crate::record::{Dispatch, Kind, Lane, Level, Marking, Memory, Movement, Reading, Record};
use crate::scan::{Extdata, Texts, text};
use crate::{Error, Span, ThreadInfo, ThreadKey, Trace};

/// Above the pids of Linux and the trace's own synthetic ones.
const FIRST_SYNTHETIC_PID: i64 = 1 << 23;

/// A trace's threads and devices, as its records name them.
#[derive(Debug, Default)]
pub struct Names {
    /// Each pid once, even if nodes share it.
    pub processes: Vec<(i64, String)>,
    /// Pid, thread id and name.
    pub threads: Vec<(i64, i64, String)>,
    pub devices: Vec<(i64, String)>,
    /// By pid.
    pub ranks: HashMap<i64, u32>,
}

/// Which regions have a link.
#[derive(Clone, Copy, Debug)]
pub enum Links {
    /// Each that has a number.
    All,
    /// Those that issued work.
    OfWork,
}

pub struct Records<'a> {
    trace: &'a Trace,
    pub names: Names,
    threads: HashMap<i64, ThreadInfo>,
    pids: HashMap<i64, i64>,
    is_narrowed: bool,
    window: Span,
}

/// The arguments of a row `c`, which are either its own or rows of their own.
const ARGUMENTS: &str = r#"coalesce(iif(c.extdata GLOB '{"args":{*' AND json_valid(c.extdata), c.extdata -> 'args', NULL), arguments.object)"#;
const WITH_ARGUMENTS: &str = "WITH arguments AS MATERIALIZED (
    SELECT event_id, json_group_object(name, CAST(value AS TEXT)) AS object FROM rocpd_arg GROUP BY 1)";
const JOINS: &str =
    "LEFT JOIN rocpd_event e ON e.id = c.event_id LEFT JOIN arguments ON arguments.event_id = c.event_id";

impl Trace {
    /// Those of some threads or of all, that touch the window.
    pub fn records(&self, chosen: Option<&[ThreadKey]>, window: Span) -> crate::Result<Records<'_>> {
        self.require_one_partition()?;
        let (mut names, mut pids, mut taken) = (Names::default(), HashMap::default(), HashSet::default());
        let sql = "SELECT id, pid, coalesce(command, '') FROM rocpd_info_process ORDER BY id";
        let processes = all(&self.connection, sql, |row| Ok((row.get(0)?, row.get::<_, i64>(1)?, row.get(2)?)));
        for (id, mut pid, command) in self.checked(processes)? {
            while !taken.insert(pid) {
                pid = i64::max(pid.wrapping_add(1), FIRST_SYNTHETIC_PID + pids.len() as i64);
            }
            pids.insert(id, pid);
            names.processes.push((pid, command));
        }
        names.ranks =
            self.process_ranks()?.into_iter().filter_map(|(id, rank)| Some((*pids.get(&id)?, rank))).collect();
        let sql = "SELECT id, pid FROM rocpd_info_thread";
        let owners =
            self.checked(all(&self.connection, sql, |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?))))?;
        let (owners, chosen) = (HashMap::from_iter(owners), chosen.map(HashSet::from_iter));
        let mut threads = HashMap::default();
        for mut thread in self.threads()? {
            if chosen.as_ref().is_none_or(|chosen| chosen.contains(&thread.key)) {
                thread.pid = pids[&owners[&thread.key.0]];
                names.threads.extend(thread.lane.is_none().then(|| (thread.pid, thread.tid, thread.name.clone())));
                threads.insert(thread.key.0, thread);
            }
        }
        if chosen.is_some() {
            let kept: HashSet<_> = threads.values().map(|thread| thread.pid).collect();
            names.processes.retain(|(pid, _)| kept.contains(pid));
        }
        let sql = "SELECT absolute_index, coalesce(nullif(product_name, ''), name, '') FROM rocpd_info_agent
            WHERE absolute_index NOT NULL AND (type = 'GPU' OR id IN (SELECT agent_id FROM rocpd_kernel_dispatch))
            GROUP BY 1";
        names.devices = self.checked(all(&self.connection, sql, |row| Ok((row.get(0)?, row.get(1)?))))?;
        Ok(Records { trace: self, names, threads, pids, is_narrowed: chosen.is_some(), window })
    }
}

/// Every query starts with the same columns: thread, process, start, end, name, category, link and arguments.
struct Columns<'a, 'b>(&'a Row<'b>);

impl<'a> Columns<'a, '_> {
    fn optional(&self, index: usize) -> Option<i64> {
        self.0.get_ref_unwrap(index).as_i64().ok()
    }

    fn number(&self, index: usize) -> i64 {
        self.optional(index).unwrap_or(0)
    }

    fn unsigned(&self, index: usize) -> u64 {
        self.number(index).cast_unsigned()
    }

    fn text(&self, index: usize) -> &'a str {
        text(self.0, index).ok().flatten().unwrap_or_default()
    }
}

/// What a query makes of a row, beyond the common columns: its name, unless that is a string's id, and its kind.
type Made<'a> = (Option<Cow<'a, str>>, Kind<'a>);

impl Records<'_> {
    /// `None` for one that is not chosen.
    pub fn thread(&self, key: ThreadKey) -> Option<&ThreadInfo> {
        self.threads.get(&key.0)
    }

    /// Regions and marks thread by thread, then device work lane by lane, each by start and outer before inner. Then
    /// allocations, and readings counter by counter.
    pub fn each<E: From<Error>>(
        &self,
        links: Links,
        mut visit: impl FnMut(&Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let link = match links {
            Links::All => "max(e.stack_id, 0)",
            Links::OfWork => "iif(e.stack_id > 0 AND e.stack_id IN links, e.stack_id, 0)",
        };
        let lanes = self.threads.values().filter(|thread| thread.lane.is_some()).map(|thread| thread.key.0.to_string());
        let lanes = lanes.collect::<Vec<_>>().join(",");
        let sql = format!(
            r#"{WITH_ARGUMENTS}, links AS MATERIALIZED (SELECT stack_id FROM rocpd_event WHERE stack_id > 0 AND id IN (
                SELECT event_id FROM rocpd_kernel_dispatch UNION ALL SELECT event_id FROM rocpd_memory_copy
                UNION ALL SELECT event_id FROM rocpd_memory_allocate
                UNION ALL SELECT event_id FROM rocpd_region WHERE {} AND tid IN ({lanes})))
            SELECT c.tid, c.pid, c.start, c."end", c.name_id, e.category_id, {link}, {ARGUMENTS}, nullif(e.extdata, '{{}}'), 0
            FROM rocpd_region c {JOINS}
            UNION ALL
            SELECT t.tid, t.pid, c.timestamp, c.timestamp, t.name_id, e.category_id, {link}, {ARGUMENTS}, nullif(e.extdata, '{{}}'), 1
            FROM rocpd_sample c JOIN rocpd_track t ON t.id = c.track_id {JOINS}
            WHERE coalesce(c.event_id, -1) NOT IN (SELECT event_id FROM rocpd_pmc_event WHERE event_id NOT NULL)
            ORDER BY 1, 3, 4 DESC"#,
            !lanes.is_empty()
        );
        self.query(&sql, &mut visit, |row, thread| {
            let Extdata { message, domain, range, open } = serde_json::from_str(row.text(8)).unwrap_or_default();
            let kind = match (thread.and_then(|thread| thread.lane), row.number(9)) {
                (Some(lane), _) => Kind::DeviceSpan(lane),
                (None, 0) => Kind::Region(Marking { domain, range, open }),
                (None, _) => Kind::Mark(Marking { domain, range, open }),
            };
            Ok((message, kind))
        })?;
        self.kernels_and_copies(&mut visit)?;

        let sql = format!(
            r#"{WITH_ARGUMENTS} SELECT c.tid, c.pid, c.start, c."end", 0, e.category_id, max(e.stack_id, 0), {ARGUMENTS},
                coalesce(c.type, 'ALLOC'), a.absolute_index, c.address, c.size, c.level
            FROM rocpd_memory_allocate c {JOINS} LEFT JOIN rocpd_info_agent a ON a.id = c.agent_id ORDER BY 2, 3, 4 DESC"#
        );
        self.query(&sql, &mut visit, |row, _| {
            let level = match row.text(12) {
                "VIRTUAL" => Level::Virtual,
                "SCRATCH" => Level::Scratch,
                _ => Level::Real,
            };
            let memory = Memory { device: row.optional(9), address: row.unsigned(10), bytes: row.unsigned(11), level };
            Ok((Some(row.text(8).into()), Kind::Memory(memory)))
        })?;

        // rocprof-sys gives the readings of one moment a sample each, and one event for all.
        let sql = "SELECT t.tid, t.pid, c.timestamp, c.timestamp, 0, e.category_id, 0, NULL, i.name,
                iif(a.type = 'CPU', NULL, a.absolute_index), CAST(coalesce(v.value, 0) AS REAL), i.units
            FROM (SELECT event_id, timestamp, min(track_id) AS track_id FROM rocpd_sample GROUP BY 1, 2) c
            JOIN rocpd_pmc_event v ON v.event_id = c.event_id JOIN rocpd_info_pmc i ON i.id = v.pmc_id
            JOIN rocpd_track t ON t.id = c.track_id LEFT JOIN rocpd_event e ON e.id = c.event_id
            LEFT JOIN rocpd_info_agent a ON a.id = i.agent_id ORDER BY i.id, 3";
        self.query(sql, &mut visit, |row, _| {
            let reading = Reading { device: row.optional(9), value: row.0.get(10)?, unit: row.text(11).into() };
            Ok((Some(row.text(8).into()), Kind::Reading(reading)))
        })
    }

    fn kernels_and_copies<E: From<Error>>(
        &self,
        visit: &mut impl FnMut(&Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let connection = &self.trace.connection;
        let numbers = |sql: &str| {
            let rows = all(connection, sql, |row| {
                let (id, name) = (row.get::<_, i64>(0)?, text(row, 1)?.unwrap_or_default());
                Ok((id, name.rsplit(' ').next().and_then(|number| number.parse().ok()).unwrap_or(id)))
            });
            self.trace.checked(rows).map(HashMap::<i64, i64>::from_iter)
        };
        let queues = numbers("SELECT id, name FROM rocpd_info_queue")?;
        let streams = numbers("SELECT id, name FROM rocpd_info_stream")?;
        let agents = numbers("SELECT id, CAST(absolute_index AS TEXT) FROM rocpd_info_agent")?;
        let look_up = |numbers: &HashMap<i64, i64>, id: i64| numbers.get(&id).copied().unwrap_or(0);
        let common = r#"c.tid, c.pid, c.start, c."end""#;
        let sql = format!(
            "{WITH_ARGUMENTS}, counters AS MATERIALIZED (
                SELECT v.event_id, json_group_array(json_array(i.name, json(printf('%!.17g', v.value)))) AS list
                FROM rocpd_pmc_event v JOIN rocpd_info_pmc i ON i.id = v.pmc_id GROUP BY 1)
            SELECT {common}, 0, e.category_id, max(e.stack_id, 0), {ARGUMENTS}, c.agent_id, c.queue_id, c.stream_id, c.kernel_id,
                c.grid_size_x, c.grid_size_y, c.grid_size_z, c.workgroup_size_x, c.workgroup_size_y, c.workgroup_size_z,
                c.group_segment_size, c.private_segment_size, counters.list
            FROM rocpd_kernel_dispatch c {JOINS} LEFT JOIN counters ON counters.event_id = c.event_id
            UNION ALL
            SELECT {common}, c.name_id, e.category_id, max(e.stack_id, 0), {ARGUMENTS}, {}, c.queue_id, c.stream_id, NULL,
                iif(n.string GLOB '*HOST_TO*', NULL, c.src_agent_id), iif(n.string GLOB '*TO_HOST', NULL, c.dst_agent_id),
                c.src_address, c.dst_address, c.size, NULL, NULL, NULL, NULL
            FROM rocpd_memory_copy c {JOINS} LEFT JOIN rocpd_string n ON n.id = c.name_id
            ORDER BY 2, 9, 10, 11, 3, 4 DESC",
            crate::scan::COPY_AGENT
        );
        let mut symbols = HashMap::<i64, (String, String, [u32; 3])>::default();
        self.query(&sql, visit, |row, _| {
            let lane = Lane {
                device: look_up(&agents, row.number(8)),
                queue: look_up(&queues, row.number(9)),
                stream: look_up(&streams, row.number(10)),
            };
            let Some(symbol) = row.optional(11) else {
                let [from, to] = [12, 13].map(|index| row.optional(index).map(|agent| look_up(&agents, agent)));
                let [from_address, to_address, bytes] = [14, 15, 16].map(|index| row.unsigned(index));
                return Ok((None, Kind::Transfer(lane, Movement { from, to, from_address, to_address, bytes })));
            };
            if !symbols.contains_key(&symbol) {
                if symbols.len() == crate::scan::CACHE_ENTRIES {
                    symbols.clear();
                }
                let sql =
                    "SELECT coalesce(display_name, kernel_name), nullif(kernel_name, display_name), arch_vgpr_count,
                    accum_vgpr_count, sgpr_count FROM (SELECT 1) LEFT JOIN rocpd_info_kernel_symbol ON id = ?";
                let read = |row: &Row<'_>| {
                    let row = Columns(row);
                    Ok((row.text(0).into(), row.text(1).into(), [2, 3, 4].map(|index| row.number(index) as u32)))
                };
                symbols.insert(symbol, connection.prepare_cached(sql)?.query_row([symbol], read)?);
            }
            let (name, symbol, registers) = symbols[&symbol].clone();
            let [shared_bytes, scratch_bytes] = [18, 19].map(|index| row.optional(index).map(|bytes| bytes as u32));
            let dispatch = Dispatch {
                symbol: symbol.into(),
                grid: [12, 13, 14].map(|index| row.unsigned(index)),
                workgroup: [15, 16, 17].map(|index| row.unsigned(index)),
                shared_bytes,
                scratch_bytes,
                registers,
                id: 0,
                counters: row
                    .0
                    .get::<_, Option<String>>(20)?
                    .and_then(|list| serde_json::from_str(&list).ok())
                    .unwrap_or_default(),
            };
            Ok((Some(name.into()), Kind::Kernel(lane, dispatch)))
        })
    }

    fn query<E: From<Error>>(
        &self,
        sql: &str,
        visit: &mut impl FnMut(&Record<'_>) -> Result<(), E>,
        mut make: impl for<'a> FnMut(&Columns<'a, '_>, Option<&ThreadInfo>) -> rusqlite::Result<Made<'a>>,
    ) -> Result<(), E> {
        let trace = self.trace;
        let (mut names, mut categories) = (Texts::of_strings(&trace.connection), Texts::of_strings(&trace.connection));
        let mut statement = trace.checked(trace.connection.prepare(sql))?;
        let mut rows = statement.raw_query();
        while let Some(row) = trace.checked(rows.next())? {
            let row = Columns(row);
            let (thread, span) = (
                row.optional(0).and_then(|id| self.threads.get(&id)),
                Span { start: row.number(2), end: row.number(3) },
            );
            if self.is_narrowed && thread.is_none() || span.end < self.window.start || span.start >= self.window.end {
                continue;
            }
            let (name, kind) = trace.checked(make(&row, thread))?;
            let pid = thread.map(|thread| thread.pid).or(self.pids.get(&row.number(1)).copied()).unwrap_or(0);
            let tid = thread.filter(|thread| thread.lane.is_none()).map(|thread| thread.tid);
            visit(&Record {
                pid: Some(pid),
                tid: tid.or(kind.lane().is_none().then_some(pid)),
                span: Span { start: span.start, end: span.end.max(span.start) },
                name: name.map_or_else(|| trace.checked(names.get(row.number(4))).map(Cow::from), Ok)?,
                category: trace.checked(categories.get(row.number(5)))?.into(),
                link: row.unsigned(6),
                arguments: row.text(7).into(),
                kind,
            })?;
        }
        Ok(())
    }
}
