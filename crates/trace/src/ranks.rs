//! Where processes ran, and what passed between ranks. A trace from before these tables has none of either.

use serde::Serialize;

use crate::provenance::all;
use crate::{ProcessId, Result, Span, ThreadKey, Trace, Writer};

/// See `tachos_journal::Rank`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    pub size: u32,
    pub job: i64,
    pub launch: i64,
    pub chosen: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub hostname: String,
    pub threads: Vec<ThreadKey>,
    pub cpus: Numbers,
    /// The time for which any of its threads was in a call that waits for other ranks.
    pub communication: u64,
    pub rank: Option<Rank>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub rank: Option<u32>,
    pub call: String,
    /// The receiver of a send.
    pub peer: Option<u32>,
    pub calls: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Meeting {
    /// No rank's call ends before all have started.
    All,
    /// A pair's nth receive to end does so after its nth send has started.
    Send(u32),
    Receive(u32),
}

/// Turns a rank's times into the job's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Clock {
    pub rank: u32,
    /// `same clock`, `collectives` or `wall clock`.
    pub method: String,
    pub offset_ns: i64,
    pub drift: f64,
    pub origin: i64,
    /// `None` if it is that of the nodes' wall clocks.
    pub error_ns: Option<i64>,
}

impl Clock {
    pub fn time(&self, own: i64) -> i64 {
        own.saturating_add(self.offset_ns).saturating_add((own.saturating_sub(self.origin) as f64 * self.drift) as i64)
    }

    /// The same of a column.
    pub(crate) fn sql(&self, column: &str) -> String {
        match self {
            Self { offset_ns, drift: 0.0, .. } => format!("{column} + {offset_ns}"),
            Self { offset_ns, drift, origin, .. } => {
                format!("{column} + {offset_ns} + CAST(({column} - ({origin})) * {drift:e} AS INTEGER)")
            }
        }
    }
}

/// CPUs or ranks, which are written as in `0,2-5`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Numbers(pub std::collections::BTreeSet<u32>);

impl std::str::FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const LIMIT: u32 = 1 << 22;
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let (first, last) = (first.trim().parse::<u32>().ok()?, last.trim().parse().ok()?);
            (first <= last && last < LIMIT).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        Ok(Self(ranges.ok_or("it must be as in 0,2-5, with numbers under 4194304")?.into_iter().flatten().collect()))
    }
}

impl std::fmt::Display for Numbers {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let numbers = Vec::from_iter(&self.0);
        let run =
            |run: &[&u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
        out.write_str(&Vec::from_iter(numbers.chunk_by(|one, next| **one + 1 == **next).map(run)).join(","))
    }
}

impl Writer {
    pub fn placement(
        &mut self,
        process: ProcessId,
        cpus: &Numbers,
        communication: u64,
        rank: Option<&Rank>,
    ) -> Result<()> {
        let (number, size, job, launch) =
            (rank.map(|it| it.number), rank.map(|it| it.size), rank.map(|it| it.job), rank.map(|it| it.launch));
        let row = (
            process.id,
            cpus.to_string(),
            communication.cast_signed(),
            number,
            size,
            job,
            launch,
            rank.map(|it| &it.chosen),
        );
        self.execute("INSERT INTO tachos_placement VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn traffic(
        &mut self,
        process: ProcessId,
        call: crate::StringId,
        peer: Option<u32>,
        [calls, bytes]: [u64; 2],
    ) -> Result<()> {
        let row = (process.id, self.text(call)?, peer, calls.cast_signed(), bytes.cast_signed());
        self.execute("INSERT INTO tachos_traffic VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn meeting(&mut self, process: ProcessId, meeting: Meeting, number: u64, span: Span) -> Result<()> {
        let (kind, peer) = match meeting {
            Meeting::All => (0, 0),
            Meeting::Send(peer) => (1, peer),
            Meeting::Receive(peer) => (2, peer),
        };
        let row = (process.id, kind, peer, number.cast_signed(), span.start, span.end);
        self.execute("INSERT INTO tachos_order VALUES (?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    pub(crate) fn clock(&mut self, Clock { rank, method, offset_ns, drift, origin, error_ns }: &Clock) -> Result<()> {
        self.execute(
            "INSERT INTO tachos_clock VALUES (?, ?, ?, ?, ?, ?)",
            (rank, method, offset_ns, drift, origin, error_ns),
        )
        .map(drop)
    }
}

impl Trace {
    pub(crate) fn has_table(&self, name: &str) -> Result<bool> {
        Ok(self.is_ours && self.checked(self.connection.table_exists(None, name))?)
    }

    fn rows_of<T>(
        &self,
        table: &str,
        sql: &str,
        convert: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        if self.has_table(table)? { self.checked(all(&self.connection, sql, convert)) } else { Ok(Vec::new()) }
    }

    pub fn placements(&self) -> Result<Vec<Placement>> {
        let sql = "SELECT coalesce(n.hostname, ''), coalesce(t.threads, ''), l.* FROM tachos_placement l
            JOIN rocpd_info_process p ON p.id = l.pid JOIN rocpd_info_node n ON n.id = p.nid
            LEFT JOIN (SELECT pid, group_concat(id) AS threads FROM rocpd_info_thread GROUP BY 1) t ON t.pid = l.pid";
        self.rows_of("tachos_placement", sql, |row| {
            let rank = |number| {
                Ok::<_, rusqlite::Error>(Rank {
                    number,
                    size: row.get(6)?,
                    job: row.get(7)?,
                    launch: row.get(8)?,
                    chosen: row.get(9)?,
                })
            };
            Ok(Placement {
                hostname: row.get(0)?,
                threads: row.get_ref(1)?.as_str()?.split(',').filter_map(|id| id.parse().ok().map(ThreadKey)).collect(),
                cpus: row.get_ref(3)?.as_str()?.parse().unwrap_or_default(),
                communication: row.get::<_, i64>(4)?.max(0) as u64,
                rank: row.get::<_, Option<u32>>(5)?.map(rank).transpose()?,
            })
        })
    }

    /// By the id of each process that is a rank.
    pub(crate) fn process_ranks(&self) -> Result<Vec<(i64, u32)>> {
        self.rows_of("tachos_placement", "SELECT pid, rank FROM tachos_placement WHERE rank NOT NULL", |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
    }

    pub fn traffic(&self) -> Result<Vec<Traffic>> {
        let sql = "SELECT l.rank, t.call, t.peer, sum(t.calls), sum(t.bytes) FROM tachos_traffic t
            LEFT JOIN tachos_placement l USING (pid) GROUP BY 1, 2, 3";
        self.rows_of("tachos_traffic", sql, |row| {
            let (calls, bytes) = (row.get::<_, i64>(3)?.cast_unsigned(), row.get::<_, i64>(4)?.cast_unsigned());
            Ok(Traffic { rank: row.get(0)?, call: row.get(1)?, peer: row.get(2)?, calls, bytes })
        })
    }

    /// Of a single rank, each with its number. Numbers that several of its processes have mean nothing.
    pub fn meetings(&self) -> Result<Vec<(Meeting, u64, Span)>> {
        let sql = r#"SELECT kind, peer, number, start, "end" FROM tachos_order GROUP BY 1, 2, 3 HAVING count(*) = 1"#;
        self.rows_of("tachos_order", sql, |row| {
            let meeting = [Meeting::All, Meeting::Send(row.get(1)?), Meeting::Receive(row.get(1)?)]
                [usize::from(row.get::<_, u8>(0)?.min(2))];
            Ok((meeting, row.get::<_, i64>(2)?.cast_unsigned(), Span { start: row.get(3)?, end: row.get(4)? }))
        })
    }

    pub fn clocks(&self) -> Result<Vec<Clock>> {
        self.rows_of("tachos_clock", "SELECT * FROM tachos_clock", |row| {
            Ok(Clock {
                rank: row.get(0)?,
                method: row.get(1)?,
                offset_ns: row.get(2)?,
                drift: row.get(3)?,
                origin: row.get(4)?,
                error_ns: row.get(5)?,
            })
        })
    }

    /// Whether anything was counted in its regions or kernels.
    pub fn has_counts(&self) -> Result<bool> {
        Ok(self.value::<i64>("SELECT 1 FROM rocpd_info_pmc WHERE block IN ('region', 'kernel') LIMIT 1", [])?.is_some())
    }

    /// Reads every page.
    pub fn check_pages(&self) -> Result<()> {
        self.connection.execute_batch("PRAGMA ignore_check_constraints = ON")?;
        match self.value::<String>("PRAGMA quick_check(1)", [])? {
            Some(fault) if fault != "ok" => Err(self.damaged(fault.lines().last().unwrap_or_default())),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_and_written_as_ranges() {
        assert_eq!("7, 0,2-4,3,5".parse::<Numbers>().unwrap().to_string(), "0,2-5,7");
        for bad in ["", "1,", "3-1", "a", "0-99999999"] {
            assert!(bad.parse::<Numbers>().is_err(), "{bad}");
        }
    }
}
