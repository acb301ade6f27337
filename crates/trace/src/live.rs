//! Looks at a trace as it grows.

use rusqlite::Connection;

use crate::{Error, Records, Span, Trace, Writer};

const TIMED_TABLES: [&str; 6] = ["region", "sample", "kernel_dispatch", "memory_copy", "memory_allocate", "arg"];

impl Writer {
    /// Reads what has been written so far.
    pub fn inspect<T>(&mut self, read: impl FnOnce(&Trace) -> T) -> Result<T, Error> {
        self.flush()?;
        let trace = Trace::unsaved(std::mem::replace(&mut *self.inserter.connection(), Connection::open_in_memory()?));
        let result = read(&trace);
        *self.inserter.connection() = trace.connection;
        Ok(result)
    }

    /// Shows the records since the last call, and drops them. Only for a [`Writer::unsaved`].
    pub fn drain<E: From<Error>>(&mut self, show: impl FnOnce(&Records<'_>) -> Result<(), E>) -> Result<(), E> {
        let shown = self.inspect(|trace| show(&trace.records(None, Span::ALL)?))?;
        TIMED_TABLES
            .iter()
            .try_for_each(|table| self.execute(&format!("DELETE FROM rocpd_{table}_$"), []).map(drop))?;
        // The others are shared, and later rows refer to them.
        self.execute("DELETE FROM rocpd_event_$ WHERE stack_id > 0", [])?;
        shown
    }
}
