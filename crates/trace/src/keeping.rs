//! Keeps a long job's trace small, by dropping its old timeline. What only that would tell is added up first.

use std::path::Path;

use crate::partial::Partial;
use crate::scan::{COPY_AGENT, visit_spans};
use crate::{AgentId, Error, Result, Span, Writer, reader};

/// A sensor keeps its least and its highest reading in each of about so many parts of the time that is dropped.
const SENSOR_PARTS: u64 = 32;

impl Writer {
    /// Drops what ended within `old`. `busy` is told of the devices' part, in the order of its start.
    pub fn forget(&mut self, old: Span, busy: impl FnMut(AgentId, Span)) -> Result<()> {
        self.flush()?;
        let (Span { start, end }, part) = (old, (old.duration() / SENSOR_PARTS).next_power_of_two());
        let work = format!(
            r#"SELECT agent_id, start, "end" FROM rocpd_kernel_dispatch WHERE "end" <= {end}
            UNION ALL SELECT {COPY_AGENT}, start, "end" FROM rocpd_memory_copy c WHERE "end" <= {end} ORDER BY 2"#
        );
        visit_spans(&self.inserter.connection(), &work, busy)?;
        let spans = ["region", "kernel_dispatch", "memory_copy", "memory_allocate"];
        let ended = spans.map(|table| format!(r#"DELETE FROM rocpd_{table}_$ WHERE "end" <= {end};"#)).concat();
        let used = spans.map(|table| format!("UNION SELECT event_id FROM rocpd_{table} ")).concat();
        let extremes = |function| {
            format!(
                "SELECT id FROM (SELECT s.id, {function}(v.value) FROM rocpd_sample s JOIN rocpd_pmc_event v USING (event_id)
                WHERE s.timestamp <= {end} GROUP BY v.pmc_id, (s.timestamp - {start}) / {part})"
            )
        };
        let sql = format!(
            "{ended} DELETE FROM rocpd_sample_$ WHERE timestamp <= {end} AND id NOT IN ({} UNION {});
            DELETE FROM rocpd_event_$ WHERE id NOT IN (SELECT event_id FROM rocpd_sample {used});
            DELETE FROM rocpd_arg_$ WHERE event_id NOT IN (SELECT id FROM rocpd_event);
            DELETE FROM rocpd_pmc_event_$ WHERE event_id NOT IN (SELECT id FROM rocpd_event);
            DELETE FROM tachos_state WHERE start + duration <= {end};
            INSERT INTO tachos_sample_total SELECT tid, kind, stack_id, place_id, call_id, count(*), sum(weight)
                FROM tachos_sample WHERE timestamp <= {end} GROUP BY 1, 2, 3, 4, 5
                ON CONFLICT DO UPDATE SET samples = samples + excluded.samples, weight = weight + excluded.weight;
            DELETE FROM tachos_sample WHERE timestamp <= {end}",
            extremes("min"),
            extremes("max")
        );
        self.shared_events.clear();
        self.argued_events.clear();
        Ok(self.inserter.connection().execute_batch(&sql.replace("_$", &format!("_{}", self.guid)))?)
    }

    /// As [`Self::finish`], but the file that was there is not kept.
    pub fn finish_checkpoint(mut self) -> Result<()> {
        self.flush()?;
        self.inserter.connection().execute_batch("COMMIT")?;
        self.file.map_or(Ok(()), Partial::replace)
    }
}

/// Makes a trace of a checkpoint, whose recorder has died or still runs.
pub fn copy_checkpoint(checkpoint: &Path, destination: &Path, is_live: bool) -> Result<()> {
    let mut source = std::fs::File::open(checkpoint).map_err(|error| Error::Read(checkpoint.into(), error))?;
    let file = Partial::create(destination)?;
    let copied = std::fs::File::create(file.path()).and_then(|mut copy| std::io::copy(&mut source, &mut copy));
    copied.map_err(|error| Error::Write(destination.into(), error))?;
    if is_live {
        let sql = "PRAGMA journal_mode = OFF; UPDATE tachos_recording SET state = 'running' WHERE state = 'unfinished'";
        reader::connect(file.path(), "nolock=1")?.execute_batch(sql)?;
    }
    file.put_in_place()
}
