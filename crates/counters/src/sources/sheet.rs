//! Counts that stand in the rows and columns of text files. A reading takes each file once, however many it holds.

use std::path::{Path, PathBuf};

use super::Meter;
use super::file::{KernelFile, parse, require};
use super::odometer::Odometer;
use super::table::{Method, Table};
use crate::{Result, Target, Value};

pub const NO_PROC_FIX: &str = "mount /proc, under TACHOS_SYSROOT if that is set";

pub(super) struct Cell {
    pub path: PathBuf,
    /// What the row starts with, in each of its spellings.
    pub labels: Vec<String>,
    /// From 0, after the label.
    pub column: usize,
    pub factor: u64,
    /// In a file that has this row, one that is missing has counted nothing yet.
    pub title: Option<&'static str>,
}

impl Cell {
    pub fn new(path: &Path, label: &str, column: usize) -> Self {
        Self { path: path.into(), labels: vec![label.into()], column, factor: 1, title: None }
    }

    fn find_in(&self, text: &[u8]) -> Result<u64, String> {
        let (label, column) = (&self.labels[0], self.column);
        match self.labels.iter().find_map(|label| row(text, label)) {
            Some(mut fields) => (fields.nth(column).and_then(parse))
                .ok_or_else(|| format!("field {} of the line for {label} is not a number", column + 1)),
            None if self.title.is_some_and(|title| row(text, title).is_some()) => Ok(0),
            None => Err(format!("it has no line for {label}")),
        }
    }
}

fn row<'a>(text: &'a [u8], label: &str) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
    let mut rests =
        text.split(|&byte| byte == b'\n').filter_map(|line| line.trim_ascii_start().strip_prefix(label.as_bytes()));
    let rest = rests.find_map(|rest| rest.split_first().filter(|(first, _)| b": \t".contains(first)))?.1;
    Some(rest.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()))
}

/// For finding the rows.
pub(super) fn text(path: &Path) -> Result<String> {
    require(path, NO_PROC_FIX)?;
    Ok(String::from_utf8_lossy(KernelFile::open(path)?.read_all(&mut vec![])?).into())
}

impl Method for Cell {
    fn meter(table: &'static Table<Self>, _: Target) -> Result<Box<dyn Meter>> {
        Ok(Box::new(Sheets { table, open: vec![], buffer: vec![] }))
    }
}

struct Sheets {
    table: &'static Table<Cell>,
    open: Vec<Sheet>,
    buffer: Vec<u8>,
}

struct Sheet {
    file: KernelFile,
    /// Each with its place among the meter's events.
    cells: Vec<(usize, &'static Cell, Odometer)>,
}

impl Meter for Sheets {
    fn add(&mut self, name: &str) -> Result<()> {
        let cell = &self.table.entry(name)?.how;
        let added = (self.open.iter().map(|sheet| sheet.cells.len()).sum(), cell, Odometer::default());
        match self.open.iter_mut().find(|sheet| sheet.cells[0].1.path == cell.path) {
            Some(sheet) => sheet.cells.push(added),
            None => self.open.push(Sheet { file: KernelFile::open(&cell.path)?, cells: vec![added] }),
        }
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        for Sheet { file, cells } in &mut self.open {
            let text = file.read_all(&mut self.buffer);
            for (index, cell, odometer) in cells {
                values[*index] = text.clone().and_then(|text| {
                    let raw = cell.find_in(text).map_err(|cause| file.fault(cause))?;
                    let total = odometer.advance(raw).map_err(|loss| file.fault(loss))?;
                    Ok(Value::Integer(total.wrapping_mul(cell.factor).cast_signed()))
                });
            }
        }
    }

    fn restart(&mut self) {
        self.open.iter_mut().flat_map(|sheet| &mut sheet.cells).for_each(|(.., odometer)| odometer.restart());
    }
}
