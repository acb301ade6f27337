//! What was counted in regions, and the event that stacks were sampled on. `rocpd_info_pmc.block` marks both.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::rows::*;
use crate::scan::{Extdata, condition, text};
use crate::{Result, ThreadKey, Trace, Writer};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterInfo {
    pub name: String,
    pub source: String,
    pub unit: String,
    pub description: String,
    pub summing: Summing,
    /// It is counted only for a ratio's sake.
    pub is_operand: bool,
}

/// How the values of many calls become one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Summing {
    #[default]
    Total,
    Mean,
    /// In postfix order, over other counters' names, each word ending in a bar.
    Formula(String),
}

impl Summing {
    /// `value_type` and `expression`.
    pub(crate) fn columns(&self) -> (&str, Option<&String>) {
        match self {
            Self::Total => ("ACCUM", None),
            Self::Mean => ("ABS", None),
            Self::Formula(expression) => ("RELATIVE", Some(expression)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count {
    /// NaN if there is none.
    pub value: f64,
    /// The part of the region's time in which it was counted.
    pub share: f64,
}

/// One call of a region.
pub struct CountedRegion<'a> {
    pub thread: ThreadKey,
    pub id: i64,
    pub span: Span,
    pub name: &'a str,
    pub domain: Option<&'a str>,
}

impl Writer {
    /// `is_sampled` says that it is the event of the samples on an event.
    pub fn host_counter(&mut self, process: ProcessId, info: &CounterInfo, is_sampled: bool) -> Result<CounterId> {
        let (value_type, expression) = info.summing.columns();
        let sql = "INSERT INTO rocpd_info_pmc_$ (nid, pid, target_arch, name, symbol, description, component, units,
            value_type, block, expression, is_constant, is_derived, extdata)
            VALUES (?1, ?2, 'CPU', ?3, ?3, ?4, ?5, ?6, ?7, iif(?8, 'sample', 'region'), ?9, 0, ?9 NOT NULL,
                iif(?10, '{\"operand\":true}', '{}'))";
        let CounterInfo { name, description, source, unit, is_operand, .. } = info;
        let (node, process) = (process.node.0, process.id);
        self.execute(
            sql,
            (node, process, name, description, source, unit, value_type, is_sampled, expression, is_operand),
        )
        .map(CounterId)
    }

    /// The event row for one call of a region, with its counts.
    pub fn counted_event(
        &mut self,
        [category, name]: [StringId; 2],
        traits: Traits,
        counts: &[(CounterId, Count)],
    ) -> Result<EventId> {
        let event = match traits == Traits::default() {
            true => self.own_event(category, [0; 3])?,
            false => self.event_with_traits(category, Some(name), traits, [0; 3])?,
        };
        for &(counter, Count { value, share }) in counts {
            if share < 1.0 {
                let extdata = self.estimates.text(&[&format!(r#"{{"share":{share}}}"#)]);
                self.estimates
                    .push(&mut self.inserter, [event.0, counter.0, value.to_bits().cast_signed(), extdata])?;
            } else {
                self.reading(event, counter, value)?;
            }
        }
        Ok(event)
    }
}

impl Trace {
    fn host_counters(&self, block: &str) -> Result<Vec<(i64, CounterInfo)>> {
        let sql = "SELECT id, name, coalesce(component, ''), coalesce(units, ''), coalesce(description, ''),
            value_type IS 'ACCUM', expression, extdata LIKE '%operand%' FROM rocpd_info_pmc WHERE block = ? ORDER BY id";
        let info = |row: &rusqlite::Row<'_>| {
            let summing = if row.get(5)? { Summing::Total } else { Summing::Mean };
            let summing = row.get::<_, Option<String>>(6)?.map_or(summing, Summing::Formula);
            let (name, source, unit, description) = (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
            Ok((row.get(0)?, CounterInfo { name, source, unit, description, summing, is_operand: row.get(7)? }))
        };
        let read = || self.connection.prepare(sql)?.query_map([block], info)?.collect();
        self.checked(read())
    }

    pub fn sampled_event(&self) -> Result<Option<CounterInfo>> {
        Ok(self.host_counters("sample")?.into_iter().next().map(|(_, info)| info))
    }

    /// Each count of some threads' regions, or of all: thread by thread, and outer before inner.
    pub fn region_counts(
        &self,
        threads: Option<&[ThreadKey]>,
        mut visit: impl FnMut(&CountedRegion<'_>, &CounterInfo, Count),
    ) -> Result<()> {
        let counters: HashMap<_, _> = self.host_counters("region")?.into_iter().collect();
        if counters.is_empty() {
            return Ok(());
        }
        let sql = format!(
            r#"SELECT c.tid, c.id, c.start, c."end", s.string, nullif(e.extdata, '{{}}'), v.pmc_id, v.value,
                iif(v.extdata = '{{}}', 1.0, json_extract(v.extdata, '$.share'))
            FROM rocpd_pmc_event v JOIN rocpd_region c ON c.event_id = v.event_id
            JOIN rocpd_event e ON e.id = c.event_id JOIN rocpd_string s ON s.id = c.name_id
            WHERE {} ORDER BY c.tid, c.start, c.id, v.pmc_id"#,
            condition(threads)
        );
        let mut scan = || {
            let mut statement = self.connection.prepare(&sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let Some(counter) = counters.get(&row.get::<_, i64>(6)?) else { continue };
                let extdata: Extdata<'_> =
                    text(row, 5)?.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
                let region = CountedRegion {
                    thread: ThreadKey(row.get(0)?),
                    id: row.get(1)?,
                    span: Span { start: row.get(2)?, end: row.get(3)? },
                    name: text(row, 4)?.unwrap_or_default(),
                    domain: extdata.domain.as_deref(),
                };
                let (value, share) = (row.get::<_, Option<f64>>(7)?, row.get::<_, Option<f64>>(8)?);
                visit(&region, counter, Count { value: value.unwrap_or(f64::NAN), share: share.unwrap_or(1.0) });
            }
            Ok(())
        };
        self.checked(scan())
    }
}
