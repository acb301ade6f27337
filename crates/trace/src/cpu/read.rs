use std::rc::Rc;

use foldhash::HashMap;
use rusqlite::Row;

use super::*;
use crate::{Result, Span, Trace};

fn context(row: &Row<'_>, first: usize) -> rusqlite::Result<Context> {
    Ok(Context { place: row.get(first)?, call: Some(row.get(first + 1)?).filter(|call| *call != 0).map(StringId) })
}

fn amount(row: &Row<'_>, index: usize) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(index)?.max(0) as u64)
}

impl Trace {
    fn each<T>(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
        mut visit: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<()> {
        let run = || self.connection.prepare(sql)?.query_map(parameters, |row| visit(row).map(drop))?.collect();
        self.checked({ run }())
    }

    /// Only for a trace that has sampling or a heap profile.
    pub fn symbols(&self) -> Result<Symbols> {
        let mut symbols = Symbols::default();
        self.each("SELECT id, path, build_id FROM tachos_module", [], |row| {
            Ok(symbols.modules.insert(row.get(0)?, Module { path: row.get(1)?, build_id: row.get(2)? }))
        })?;
        self.each(
            "SELECT id, parent_id, frame_id FROM tachos_stack WHERE parent_id < id AND parent_id >= 0",
            [],
            |row| Ok(symbols.stacks.insert(amount(row, 0)?, (amount(row, 1)?, row.get(2)?))),
        )?;
        self.each("SELECT id, parent_id, name FROM tachos_place WHERE parent_id < id", [], |row| {
            Ok(symbols.places.insert(row.get(0)?, (row.get(1)?, row.get(2)?)))
        })?;
        let older =
            if self.has_table("tachos_sample_total")? { "UNION SELECT call_id FROM tachos_sample_total" } else { "" };
        let calls = format!("SELECT id, string FROM rocpd_string
            WHERE id IN (SELECT call_id FROM tachos_state_total UNION SELECT call_id FROM tachos_sample WHERE call_id {older})");
        self.each(&calls, [], |row| Ok(symbols.calls.insert(StringId(row.get(0)?), row.get(1)?)))?;

        let mut texts = HashMap::<i64, Rc<str>>::default();
        let used = "SELECT id, string FROM rocpd_string
            WHERE id IN (SELECT function_id FROM tachos_location UNION SELECT file_id FROM tachos_location)";
        self.each(used, [], |row| Ok(texts.insert(row.get(0)?, row.get_ref(1)?.as_str()?.into())))?;
        let frames = "SELECT f.id, f.module_id, f.address, l.function_id, l.file_id, coalesce(l.line, 0)
            FROM tachos_frame f LEFT JOIN tachos_location l ON l.frame_id = f.id ORDER BY f.id, l.inline_depth";
        self.each(frames, [], |row| {
            let (module, address) = (row.get(1)?, row.get::<_, i64>(2)?.cast_unsigned());
            let text = |index| row.get::<_, Option<i64>>(index).map(|id| texts.get(&id?).cloned());
            let function = text(3)?.unwrap_or_else(|| format!("{address:#x}").into());
            let location = Location { function, file: text(4)?.unwrap_or_default(), line: row.get(5)? };
            symbols
                .frames
                .entry(row.get(0)?)
                .or_insert(Frame { module, address, locations: Vec::new() })
                .locations
                .push(location);
            Ok(())
        })?;
        Ok(symbols)
    }

    pub fn sample_totals(&self, window: Span) -> Result<Vec<SampleTotal>> {
        let mut totals = HashMap::<_, (u64, u64)>::default();
        let mut sql = "SELECT tid, kind, stack_id, place_id, call_id, weight, 1 FROM tachos_sample WHERE timestamp >= ? AND timestamp < ?".to_owned();
        if window == Span::ALL && self.has_table("tachos_sample_total")? {
            sql += " UNION ALL SELECT tid, kind, stack_id, place_id, call_id, weight, samples FROM tachos_sample_total";
        }
        self.each(&sql, [window.start, window.end], |row| {
            use SampleKind::*;
            let kind = [Native, Cut, Python, Event, CutEvent][amount(row, 1)?.min(4) as usize];
            let (count, weight) =
                totals.entry((ThreadKey(row.get(0)?), kind, amount(row, 2)?, context(row, 3)?)).or_default();
            (*count, *weight) = (count.saturating_add(amount(row, 6)?), weight.saturating_add(amount(row, 5)?));
            Ok(())
        })?;
        let total = |((thread, kind, stack, context), (count, weight))| SampleTotal {
            thread,
            kind,
            stack,
            context,
            count,
            weight,
        };
        let mut totals: Vec<_> = totals.into_iter().map(total).collect();
        totals.sort_unstable_by_key(|total| (total.stack, total.thread, total.context.place));
        Ok(totals)
    }

    /// Without a window it reads sums that are stored.
    pub fn state_totals(&self, window: Option<Span>) -> Result<Vec<StateTotal>> {
        let sql = match window {
            None => "SELECT tid, state, place_id, call_id, duration FROM tachos_state_total".into(),
            Some(Span { start, end }) => format!(
                "SELECT tid, state, place_id, call_id, sum(min(start + duration, {end}) - max(start, {start}))
                FROM tachos_state WHERE start < {end} AND start + duration > {start} GROUP BY 1, 2, 3, 4"
            ),
        };
        let mut totals = Vec::new();
        self.each(&sql, [], |row| {
            let state =
                [ThreadState::Running, ThreadState::Preempted, ThreadState::Asleep][amount(row, 1)?.min(2) as usize];
            totals.push(StateTotal {
                thread: ThreadKey(row.get(0)?),
                state,
                context: context(row, 2)?,
                duration: amount(row, 4)?,
            });
            Ok(())
        })?;
        Ok(totals)
    }
}
