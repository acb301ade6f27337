//! A trace that is only looked at as it grows, and keeps no row that has been seen.

use rusqlite::Connection;

use crate::{Error, Records, Span, Trace, Writer};

const TIMED_TABLES: [&str; 6] = ["region", "sample", "kernel_dispatch", "memory_copy", "memory_allocate", "arg"];

impl Writer {
    /// Shows the records since the last call, and drops them. Only for a [`Writer::unsaved`].
    pub fn drain<E: From<Error>>(&mut self, show: impl FnOnce(&Records<'_>) -> Result<(), E>) -> Result<(), E> {
        self.flush()?;
        let stand_in = Connection::open_in_memory().map_err(Error::from)?;
        let trace = Trace::unsaved(std::mem::replace(&mut *self.inserter.connection(), stand_in));
        let all_time = Span { start: i64::MIN, end: i64::MAX };
        let shown = trace.records(None, all_time).map_err(E::from).and_then(|records| show(&records));
        *self.inserter.connection() = trace.connection;
        TIMED_TABLES
            .iter()
            .try_for_each(|table| self.execute(&format!("DELETE FROM rocpd_{table}_$"), []).map(drop))?;
        // The others are shared, and later rows refer to them.
        self.execute("DELETE FROM rocpd_event_$ WHERE stack_id > 0", [])?;
        shown
    }
}
