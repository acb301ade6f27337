//! Inserts rows of integers on a second thread and many to a statement. Each of the two makes a build much faster.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;

use crate::{Error, Result};

const STATEMENT_ROWS: usize = 50;
const BLOCK_ROWS: usize = 80 * STATEMENT_ROWS;
const QUEUED_BLOCKS: usize = 4;

struct Statements {
    columns: usize,
    one_row: String,
    many_rows: String,
}

impl Statements {
    fn insert(&self, connection: &Mutex<Connection>, values: &[i64]) -> rusqlite::Result<()> {
        let many = values.chunks_exact(STATEMENT_ROWS * self.columns);
        let single = many.remainder().chunks_exact(self.columns);
        let connection = lock(connection);
        for (sql, groups) in [(&self.many_rows, many), (&self.one_row, single)] {
            let mut statement = connection.prepare_cached(sql)?;
            for group in groups {
                (1..)
                    .zip(group)
                    .try_for_each(|(index, value): (usize, _)| statement.raw_bind_parameter(index, value))?;
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

fn lock(connection: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection, and the thread that inserts into it.
pub(crate) struct Inserter {
    connection: Arc<Mutex<Connection>>,
    blocks: Sender<(Arc<Statements>, Vec<i64>)>,
    results: Receiver<rusqlite::Result<()>>,
    queued: usize,
}

impl Inserter {
    pub fn new(connection: Connection) -> Result<Self> {
        let connection = Arc::new(Mutex::new(connection));
        let ((blocks, queue), (done, results)) = (channel::<(Arc<Statements>, Vec<i64>)>(), channel());
        let shared = connection.clone();
        let work =
            move || queue.iter().try_for_each(|(statements, values)| done.send(statements.insert(&shared, &values)));
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Error::Sqlite(format!("no thread could be started: {error}")))?;
        Ok(Self { connection, blocks, results, queued: 0 })
    }

    /// Rows that are still queued are not in it yet.
    pub fn connection(&self) -> MutexGuard<'_, Connection> {
        lock(&self.connection)
    }

    /// Waits until at most this many blocks are queued.
    pub fn catch_up(&mut self, queued: usize) -> Result<()> {
        while self.queued > queued {
            self.queued -= 1;
            self.results.recv().expect("the thread lives as long as its queue")?;
        }
        Ok(())
    }
}

/// Rows on their way to one table.
pub(crate) struct Batch<const COLUMNS: usize> {
    statements: Arc<Statements>,
    rows: Vec<[i64; COLUMNS]>,
}

impl<const COLUMNS: usize> Batch<COLUMNS> {
    pub fn new(table: &str, columns: &str) -> Self {
        let row = format!("({})", ["?"; COLUMNS].join(","));
        // Without `OR FAIL`, SQLite keeps a journal for each statement.
        let sql =
            |rows| format!("INSERT OR FAIL INTO {table} ({columns}) VALUES {}", vec![row.as_str(); rows].join(","));
        let statements = Statements { columns: COLUMNS, one_row: sql(1), many_rows: sql(STATEMENT_ROWS) };
        Self { statements: statements.into(), rows: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, inserter: &mut Inserter, row: [i64; COLUMNS]) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() == BLOCK_ROWS { self.send(inserter) } else { Ok(()) }
    }

    pub fn send(&mut self, inserter: &mut Inserter) -> Result<()> {
        if !self.rows.is_empty() {
            let values = std::mem::replace(&mut self.rows, Vec::with_capacity(BLOCK_ROWS)).into_flattened();
            inserter.blocks.send((self.statements.clone(), values)).expect("the thread lives as long as its queue");
            inserter.queued += 1;
        }
        inserter.catch_up(QUEUED_BLOCKS)
    }
}
