//! Inserts rows on a second thread and many to a statement. Each of the two makes a build much faster.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;

use crate::{Error, Result};

const STATEMENT_ROWS: usize = 50;
const BLOCK_ROWS: usize = 80 * STATEMENT_ROWS;
const BLOCK_TEXT_BYTES: usize = 2 << 20;
const QUEUED_BLOCKS: usize = 4;

/// What the integer in a row stands for. A list of columns gives it after a colon, as in `value:real`.
#[derive(Clone, Copy)]
enum Column {
    Integer,
    /// Null if it is negative.
    Optional,
    /// Its bits.
    Real,
    /// What [`Batch::text`] gave.
    Text,
}

struct Statements {
    columns: Vec<Column>,
    one_row: String,
    many_rows: String,
}

struct Block {
    statements: Arc<Statements>,
    values: Vec<i64>,
    texts: String,
}

impl Block {
    fn insert(&self, connection: &Mutex<Connection>) -> rusqlite::Result<()> {
        let Statements { columns, one_row, many_rows } = &*self.statements;
        let many = self.values.chunks_exact(STATEMENT_ROWS * columns.len());
        let single = many.remainder().chunks_exact(columns.len());
        let connection = lock(connection);
        for (sql, groups) in [(many_rows, many), (one_row, single)] {
            let mut statement = connection.prepare_cached(sql)?;
            let mut bound = None::<&[i64]>;
            for group in groups {
                for (index, (&value, column)) in group.iter().zip(columns.iter().cycle()).enumerate() {
                    // A parameter keeps its value, and most columns change seldom.
                    if bound.is_some_and(|bound| bound[index] == value) {
                        continue;
                    }
                    match column {
                        Column::Integer => statement.raw_bind_parameter(index + 1, value),
                        Column::Optional => statement.raw_bind_parameter(index + 1, (value >= 0).then_some(value)),
                        Column::Real => statement.raw_bind_parameter(index + 1, f64::from_bits(value.cast_unsigned())),
                        Column::Text => statement.raw_bind_parameter(index + 1, &self.texts[text_range(value)]),
                    }?;
                }
                statement.raw_execute()?;
                bound = Some(group);
            }
        }
        Ok(())
    }
}

fn text_range(value: i64) -> Range<usize> {
    (value >> 32) as usize..value as u32 as usize
}

fn lock(connection: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection, and the thread that inserts into it.
pub(crate) struct Inserter {
    connection: Arc<Mutex<Connection>>,
    blocks: Sender<Block>,
    results: Receiver<rusqlite::Result<()>>,
    queued: usize,
}

impl Inserter {
    pub fn new(connection: Connection) -> Result<Self> {
        let connection = Arc::new(Mutex::new(connection));
        let ((blocks, queue), (done, results)) = (channel::<Block>(), channel());
        let shared = connection.clone();
        let work = move || queue.iter().try_for_each(|block| done.send(block.insert(&shared)));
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
    texts: String,
}

impl<const COLUMNS: usize> Batch<COLUMNS> {
    pub fn new(table: &str, columns: &str) -> Self {
        let (names, kinds): (Vec<_>, Vec<_>) = columns.split(',').map(column).unzip();
        assert_eq!(kinds.len(), COLUMNS, "{columns}");
        let columns = names.join(",");
        let row = format!("({})", ["?"; COLUMNS].join(","));
        // Without `OR FAIL`, SQLite keeps a journal for each statement.
        let sql =
            |rows| format!("INSERT OR FAIL INTO {table} ({columns}) VALUES {}", vec![row.as_str(); rows].join(","));
        let statements = Statements { columns: kinds, one_row: sql(1), many_rows: sql(STATEMENT_ROWS) };
        Self { statements: statements.into(), rows: Vec::new(), texts: String::new() }
    }

    /// The value of a text column in the next row.
    pub fn text(&mut self, pieces: &[&str]) -> i64 {
        if let [only] | [only, "", ""] = pieces
            && self.texts.ends_with(only)
        {
            return ((self.texts.len() - only.len()) << 32 | self.texts.len()) as i64;
        }
        let start = self.texts.len();
        self.texts.extend(pieces.iter().copied());
        (start << 32 | self.texts.len()) as i64
    }

    #[inline]
    pub fn push(&mut self, inserter: &mut Inserter, row: [i64; COLUMNS]) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() == BLOCK_ROWS || self.texts.len() > BLOCK_TEXT_BYTES { self.send(inserter) } else { Ok(()) }
    }

    pub fn send(&mut self, inserter: &mut Inserter) -> Result<()> {
        if !self.rows.is_empty() {
            let values = std::mem::replace(&mut self.rows, Vec::with_capacity(BLOCK_ROWS)).into_flattened();
            let block = Block { statements: self.statements.clone(), values, texts: std::mem::take(&mut self.texts) };
            inserter.blocks.send(block).expect("the thread lives as long as its queue");
            inserter.queued += 1;
            inserter.catch_up(QUEUED_BLOCKS)?;
        }
        Ok(())
    }
}

fn column(declaration: &str) -> (&str, Column) {
    match declaration.split_once(':') {
        None => (declaration, Column::Integer),
        Some((name, "optional")) => (name, Column::Optional),
        Some((name, "real")) => (name, Column::Real),
        Some((name, "text")) => (name, Column::Text),
        Some(_) => unreachable!("no column is declared as {declaration}"),
    }
}
