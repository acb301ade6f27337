//! Inserts rows of integers many at a time, which more than doubles SQLite's speed.

use rusqlite::Connection;

const ROWS: usize = 100;

pub(crate) struct Batch<const COLUMNS: usize> {
    insert: String,
    row: String,
    full_statement: String,
    rows: Vec<[i64; COLUMNS]>,
}

impl<const COLUMNS: usize> Batch<COLUMNS> {
    /// `row` has a question mark for each integer.
    pub fn new(table: &str, columns: &str, row: &str) -> Self {
        // Without `OR FAIL`, SQLite keeps a journal for each statement.
        let insert = format!("INSERT OR FAIL INTO {table} ({columns}) VALUES ");
        let mut batch = Self { insert, row: format!("({row})"), full_statement: String::new(), rows: Vec::new() };
        batch.full_statement = batch.statement(ROWS);
        batch
    }

    pub fn plain(table: &str, columns: &str) -> Self {
        Self::new(table, columns, &["?"; COLUMNS].join(","))
    }

    fn statement(&self, rows: usize) -> String {
        self.insert.clone() + &vec![self.row.as_str(); rows].join(",")
    }

    #[inline]
    pub fn push(&mut self, connection: &Connection, row: [i64; COLUMNS]) -> rusqlite::Result<()> {
        self.rows.push(row);
        if self.rows.len() == ROWS { self.flush(connection) } else { Ok(()) }
    }

    pub fn flush(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let mut statement = match self.rows.len() {
            0 => return Ok(()),
            ROWS => connection.prepare_cached(&self.full_statement)?,
            rows => connection.prepare_cached(&self.statement(rows))?,
        };
        for (index, value) in self.rows.as_flattened().iter().enumerate() {
            statement.raw_bind_parameter(index + 1, value)?;
        }
        self.rows.clear();
        statement.raw_execute().map(drop)
    }
}
