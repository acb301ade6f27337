//! What a GPU's counters counted in kernels.

use crate::rows::*;
use crate::scan::{condition, text};
use crate::{CounterInfo, Result, Summing, ThreadKey, Trace, Writer};

impl Writer {
    pub fn kernel_counter(&mut self, process: ProcessId, agent: AgentId, info: &CounterInfo) -> Result<CounterId> {
        let sql = "INSERT INTO rocpd_info_pmc_$ (nid, pid, agent_id, target_arch, name, symbol, description, component,
            units, value_type, block, expression, is_constant, is_derived, extdata)
            VALUES (?1, ?2, ?3, 'GPU', ?4, ?4, ?5, ?6, ?7, ?8, 'kernel', ?9, 0, ?9 NOT NULL,
                iif(?10, '{\"operand\":true}', '{}'))";
        let CounterInfo { name, description, source, unit, is_operand, summing } = info;
        let ((value_type, expression), node) = (summing.columns(), process.node.0);
        let row = (node, process.id, agent.0, name, description, source, unit, value_type, expression, is_operand);
        self.execute(sql, row).map(CounterId)
    }
}

/// Those that may be of kernels. The others are sensors.
const OF_KERNELS: &str = "target_arch IS NOT 'CPU' AND name NOT GLOB 'device_*'";

impl Trace {
    /// With their ids. Another tool's derived counter may be a ratio, so it is averaged.
    pub fn kernel_counters(&self) -> Result<Vec<(i64, CounterInfo)>> {
        let sql = format!(
            "SELECT id, name, coalesce(component, ''), coalesce(units, ''), coalesce(description, ''),
                iif(block IS 'kernel', value_type IS 'ACCUM', is_derived IS NOT 1), iif(block IS 'kernel', expression, NULL),
                coalesce(extdata LIKE '%operand%', 0)
            FROM rocpd_info_pmc WHERE {OF_KERNELS} ORDER BY id"
        );
        let info = |row: &rusqlite::Row<'_>| {
            let summing = if row.get(5)? { Summing::Total } else { Summing::Mean };
            let summing = row.get::<_, Option<String>>(6)?.map_or(summing, Summing::Formula);
            let (name, source, unit, description) = (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
            Ok((row.get(0)?, CounterInfo { name, source, unit, description, summing, is_operand: row.get(7)? }))
        };
        let read = || self.connection.prepare(&sql)?.query_map([], info)?.collect();
        self.checked(read())
    }

    /// Each count of the kernels that some threads launched, or all: the kernel's name and time, the counter's id, and the
    /// sum over the counter's instances, which is NaN if there is none.
    pub fn kernel_counts(
        &self,
        threads: Option<&[ThreadKey]>,
        mut visit: impl FnMut(&str, Span, i64, f64),
    ) -> Result<()> {
        let sql = format!(
            r#"SELECT s.display_name, c.start, c."end", v.pmc_id, sum(v.value)
            FROM rocpd_pmc_event v JOIN rocpd_kernel_dispatch c ON c.event_id = v.event_id
            JOIN rocpd_info_kernel_symbol s ON s.id = c.kernel_id
            WHERE {} AND v.pmc_id IN (SELECT id FROM rocpd_info_pmc WHERE {OF_KERNELS}) GROUP BY c.id, v.pmc_id"#,
            condition(threads)
        );
        let mut scan = || {
            let mut statement = self.connection.prepare(&sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let (span, value) = (Span { start: row.get(1)?, end: row.get(2)? }, row.get::<_, Option<f64>>(4)?);
                visit(text(row, 0)?.unwrap_or_default(), span, row.get(3)?, value.unwrap_or(f64::NAN));
            }
            Ok(())
        };
        self.checked(scan())
    }
}
