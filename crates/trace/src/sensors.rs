//! Reads counters that have a timeline, and the regions to lay over them.

use rusqlite::Row;

use crate::record::is_call;
use crate::scan::{Extdata, Texts, condition, text};
use crate::{Result, Span, ThreadKey, Trace};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Series {
    pub node: i64,
    pub pid: i64,
    pub name: String,
    pub unit: String,
    /// Its number among the node's GPUs, if it is of one.
    pub gpu: Option<i64>,
    id: i64,
}

/// A region or range of the program's own.
pub struct Marked<'a> {
    pub node: i64,
    pub thread: ThreadKey,
    pub span: Span,
    pub name: &'a str,
    pub domain: Option<&'a str>,
}

impl Trace {
    /// The counters that may have a timeline.
    pub fn series(&self) -> Result<Vec<Series>> {
        let sql = "SELECT c.nid, p.pid, c.name, coalesce(c.units, ''), iif(a.type = 'GPU', coalesce(a.type_index, 0), NULL), c.id
            FROM rocpd_info_pmc c JOIN rocpd_info_process p ON p.id = c.pid LEFT JOIN rocpd_info_agent a ON a.id = c.agent_id
            WHERE c.name NOT NULL AND coalesce(c.block, '') NOT IN ('region', 'sample') ORDER BY c.id";
        let series = |row: &Row<'_>| {
            let (node, pid, name, unit) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            Ok(Series { node, pid, name, unit, gpu: row.get(4)?, id: row.get(5)? })
        };
        let read = || self.connection.prepare(sql)?.query_map([], series)?.collect();
        self.checked(read())
    }

    /// Each reading's index in `series`, which is in the order that [`Self::series`] gave, and its time and value.
    pub fn readings(&self, series: &[Series], mut visit: impl FnMut(usize, i64, f64)) -> Result<()> {
        if series.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = series.iter().map(|one| one.id.to_string()).collect();
        let sql = format!(
            "WITH v AS MATERIALIZED (SELECT event_id, pmc_id, value FROM rocpd_pmc_event WHERE pmc_id IN ({}) AND value NOT NULL)
            SELECT v.pmc_id, s.timestamp, v.value FROM rocpd_sample s CROSS JOIN v ON v.event_id = s.event_id ORDER BY 2",
            ids.join(",")
        );
        let mut scan = || {
            let mut statement = self.connection.prepare(&sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                if let Ok(index) = series.binary_search_by_key(&row.get(0)?, |one| one.id) {
                    visit(index, row.get(1)?, row.get(2)?);
                }
            }
            Ok(())
        };
        self.checked(scan())
    }

    /// Those of some threads, or of all, in the order of their start, and outer before inner.
    pub fn marked(&self, threads: Option<&[ThreadKey]>, mut visit: impl FnMut(Marked<'_>)) -> Result<()> {
        let lanes = self.threads()?.into_iter().filter(|thread| thread.lane.is_some());
        let lanes: Vec<_> = lanes.map(|thread| thread.key.0.to_string()).collect();
        let mut scan = || {
            let (mut texts, mut categories) = (Texts::of_strings(&self.connection), Vec::new());
            let mut all =
                self.connection.prepare("SELECT DISTINCT category_id FROM rocpd_event WHERE category_id NOT NULL")?;
            for category in all.query_map([], |row| row.get::<_, i64>(0))? {
                let (category, name) = category.and_then(|id| Ok((id, texts.get(id)?)))?;
                categories.extend((is_call(name) || name.ends_with("_sampling")).then(|| category.to_string()));
            }
            let mut statement = self.connection.prepare(&format!(
                r#"SELECT c.nid, c.tid, c.start, c."end", c.name_id, nullif(e.extdata, '{{}}')
                FROM rocpd_region c LEFT JOIN rocpd_event e ON e.id = c.event_id
                WHERE {} AND c.tid NOT IN ({}) AND coalesce(e.category_id, -1) NOT IN ({}) ORDER BY 3, 4 DESC"#,
                condition(threads),
                lanes.join(","),
                categories.join(",")
            ))?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let extdata: Extdata<'_> =
                    text(row, 5)?.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
                visit(Marked {
                    node: row.get(0)?,
                    thread: ThreadKey(row.get(1)?),
                    span: Span { start: row.get(2)?, end: row.get(3)? },
                    name: if let Some(message) = &extdata.message { message } else { texts.get(row.get(4)?)? },
                    domain: extdata.domain.as_deref(),
                });
            }
            Ok(())
        };
        self.checked(scan())
    }
}
