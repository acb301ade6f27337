//! A user's own SQL, read-only and row by row.

use rusqlite::Statement;
use rusqlite::types::ValueRef;

use crate::{Error, Result, Trace};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

pub struct Query<'a> {
    trace: &'a Trace,
    statement: Statement<'a>,
}

impl Trace {
    pub fn query(&self, sql: &str) -> Result<Query<'_>> {
        let statement = self.connection.prepare(sql).map_err(|error| self.blame(error))?;
        if statement.column_count() == 0 || !statement.readonly() {
            return Err(Error::Query("only a statement that reads is allowed: traces are opened read-only".into()));
        }
        Ok(Query { trace: self, statement })
    }

    /// From now on a query fails once `is_late` says so.
    pub fn interrupt_when(&mut self, is_late: impl FnMut() -> bool + Send + 'static) -> Result<()> {
        const STEPS_A_LOOK: i32 = 1000;
        Ok(self.connection.progress_handler(STEPS_A_LOOK, Some(is_late))?)
    }

    /// Tells a mistake in the SQL from a fault of the file.
    fn blame(&self, error: rusqlite::Error) -> Error {
        use rusqlite::ErrorCode::{DatabaseCorrupt, DiskFull, NotADatabase, SystemIoFailure};
        match error {
            rusqlite::Error::SqlInputError { msg, offset, .. } => {
                Error::Query(format!("{msg} (at byte {offset} of the SQL)"))
            }
            rusqlite::Error::MultipleStatement => Error::Query("give one SQL statement at a time".into()),
            _ if matches!(
                error.sqlite_error_code(),
                Some(DatabaseCorrupt | NotADatabase | DiskFull | SystemIoFailure)
            ) =>
            {
                self.explain(&error)
            }
            _ => Error::Query(error.to_string()),
        }
    }
}

impl Query<'_> {
    pub fn columns(&self) -> Vec<String> {
        self.statement.column_names().map(str::to_owned).collect()
    }

    pub fn rows(&mut self) -> impl Iterator<Item = Result<Vec<Cell>>> {
        let (trace, columns) = (self.trace, self.statement.column_count());
        let rows = self
            .statement
            .raw_query()
            .mapped(move |row| (0..columns).map(|index| row.get_ref(index).map(cell)).collect());
        rows.map(move |row| row.map_err(|error| trace.blame(error)))
    }
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(integer) => Cell::Integer(integer),
        ValueRef::Real(real) => Cell::Real(real),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Cell::Blob(bytes.to_vec()),
    }
}
