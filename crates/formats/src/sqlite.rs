//! Another tool's database, whose tables and columns come and go between versions.

use std::borrow::Cow;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};
use tachos_trace::Span;

use crate::import::Stop;

pub struct Source(pub Connection);

pub struct Row<'a, 'b>(&'a rusqlite::Row<'b>);

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Source {
    pub fn columns(&self, table: &str) -> Result<Vec<String>> {
        self.0.prepare_cached("SELECT name FROM pragma_table_info(?)")?.query_map([table], |row| row.get(0))?.collect()
    }

    pub fn has(&self, table: &str) -> Result<bool> {
        self.0.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE")?.exists([table])
    }

    pub fn tables(&self) -> Result<Vec<String>> {
        self.0
            .prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?
            .query_map([], |row| row.get(0))?
            .collect()
    }

    /// A subquery with these columns, between blanks. A column that is missing is null, and a missing table is empty.
    pub fn table(&self, table: &str, wanted: &str) -> Result<String> {
        let columns = self.columns(table)?;
        let column = |name: &str| match columns.iter().any(|column| column.eq_ignore_ascii_case(name)) {
            true => quoted(name),
            false => format!("NULL AS {}", quoted(name)),
        };
        let rows = if columns.is_empty() { "WHERE false".into() } else { format!("FROM {}", quoted(table)) };
        Ok(format!("(SELECT {} {rows})", wanted.split_whitespace().map(column).collect::<Vec<_>>().join(", ")))
    }

    pub fn count(&self, table: &str) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM {}", self.table(table, "id")?);
        self.0.query_row(&sql, [], |row| row.get(0)).map(i64::cast_unsigned)
    }

    pub fn each(&self, sql: &str, mut visit: impl FnMut(Row<'_, '_>) -> Result<(), Stop>) -> Result<(), Stop> {
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            visit(Row(row))?;
        }
        Ok(())
    }
}

impl<'a> Row<'a, '_> {
    pub fn optional(&self, index: usize) -> Option<i64> {
        match self.0.get_ref_unwrap(index) {
            ValueRef::Integer(number) => Some(number),
            ValueRef::Real(number) => Some(number as i64),
            _ => crate::number::unsigned(&self.text(index)).map(u64::cast_signed),
        }
    }

    pub fn number(&self, index: usize) -> i64 {
        self.optional(index).unwrap_or(0)
    }

    pub fn unsigned(&self, index: usize) -> u64 {
        self.number(index).cast_unsigned()
    }

    pub fn real(&self, index: usize) -> Option<f64> {
        self.0.get(index).ok().or_else(|| self.text(index).trim().parse().ok()).filter(|value: &f64| value.is_finite())
    }

    pub fn text(&self, index: usize) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0.get_ref_unwrap(index).as_bytes().unwrap_or_default())
    }

    /// The first two columns.
    pub fn span(&self) -> Span {
        Span { start: self.number(0), end: self.optional(1).unwrap_or(i64::MIN).max(self.number(0)) }
    }
}
