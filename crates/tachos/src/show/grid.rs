//! Rows of plain cells, streamed in each of the formats. A name stays text in all of them.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value};
use tachos_trace::Cell;
use unicode_width::UnicodeWidthStr;

use super::{FAINT, STRONG, printable};
use crate::arguments::Format;

/// How many rows decide a column's width and alignment.
const SAMPLE_ROWS: usize = 1000;
/// A longer cell pushes the rest of its row aside, and widens no other.
const WIDEST_COLUMN: usize = 60;

pub fn write(
    out: &mut dyn Write,
    format: Format,
    columns: &[String],
    mut rows: impl Iterator<Item = Result<Vec<Cell>>>,
) -> Result<()> {
    let sample = rows.by_ref().take(SAMPLE_ROWS).collect::<Result<Vec<_>>>()?;
    let is_numeric = |column: usize| sample.iter().all(|row| !matches!(row[column], Cell::Text(_) | Cell::Blob(_)));
    let headings: Vec<_> = columns.iter().map(String::as_str).collect();
    let rows = sample.iter().cloned().map(Ok).chain(rows);
    match format {
        Format::Json => json(out, columns, rows),
        Format::Csv => csv(out, &headings, rows),
        Format::Markdown => markdown(out, &headings, is_numeric, rows.map(|row| Ok(row?.iter().map(plain).collect()))),
        Format::Text => {
            let width = |column: usize| {
                let widths = sample.iter().map(|row| printable(&plain(&row[column])).width().min(WIDEST_COLUMN));
                widths.fold(printable(headings[column]).width(), usize::max)
            };
            let shapes: Vec<_> = (0..columns.len()).map(|column| (width(column), is_numeric(column))).collect();
            writeln!(out, "{STRONG}{}{STRONG:#}", aligned(columns.iter().cloned(), &shapes))?;
            writeln!(out, "{FAINT}{}{FAINT:#}", aligned(shapes.iter().map(|(width, _)| "─".repeat(*width)), &shapes))?;
            { rows }.try_for_each(|row| Ok(writeln!(out, "{}", aligned(row?.iter().map(plain), &shapes))?))
        }
    }
}

fn aligned(texts: impl Iterator<Item = String>, shapes: &[(usize, bool)]) -> String {
    let pad = |(text, (width, to_right)): (String, &(usize, bool))| {
        let (text, room) = (printable(&text), " ".repeat(width.saturating_sub(printable(&text).width())));
        if *to_right { format!("{room}{text}") } else { format!("{text}{room}") }
    };
    texts.zip(shapes).map(pad).collect::<Vec<_>>().join("  ").trim_end().into()
}

pub fn plain(cell: &Cell) -> String {
    match cell {
        Cell::Null => String::new(),
        Cell::Integer(integer) => integer.to_string(),
        Cell::Real(real) => format!("{real:?}"),
        Cell::Text(text) => text.clone(),
        Cell::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}

pub fn json_value(cell: Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(integer) => integer.into(),
        Cell::Real(real) => real.into(),
        Cell::Text(text) => text.into(),
        Cell::Blob(_) => plain(&cell).into(),
    }
}

/// JSON allows DEL and the C1 controls unescaped, but a terminal obeys them.
pub fn json_text(json: &str) -> Cow<'_, str> {
    let is_control = |c| matches!(c, '\u{7f}'..='\u{9f}');
    if !json.contains(is_control) {
        return json.into();
    }
    json.chars()
        .map(|c| if is_control(c) { format!("\\u{:04x}", c as u32) } else { c.into() })
        .collect::<String>()
        .into()
}

fn json(out: &mut dyn Write, columns: &[String], rows: impl Iterator<Item = Result<Vec<Cell>>>) -> Result<()> {
    let key = |(index, name): (usize, &String)| match columns[..index].iter().filter(|earlier| *earlier == name).count()
    {
        0 => name.clone(),
        repeats => format!("{name}:{repeats}"),
    };
    let keys: Vec<_> = columns.iter().enumerate().map(key).collect();
    write!(out, "[")?;
    for (index, row) in rows.enumerate() {
        let object: Map<_, _> = keys.iter().cloned().zip(row?.into_iter().map(json_value)).collect();
        write!(out, "{}\n{}", if index == 0 { "" } else { "," }, json_text(&Value::from(object).to_string()))?;
    }
    Ok(writeln!(out, "\n]")?)
}

pub struct Csv<'a>(csv::Writer<&'a mut dyn Write>);

impl<'a> Csv<'a> {
    pub fn new(out: &'a mut dyn Write, headings: &[&str]) -> std::io::Result<Self> {
        let mut table = Self::continuing(out);
        table.row(&headings.iter().map(|heading| Cell::Text((*heading).into())).collect::<Vec<_>>())?;
        Ok(table)
    }

    /// More rows of a table whose headings are written.
    pub fn continuing(out: &'a mut dyn Write) -> Self {
        Self(csv::Writer::from_writer(out))
    }

    /// A spreadsheet would run a text that starts like a formula, so such a one gets an apostrophe first.
    pub fn row(&mut self, cells: &[Cell]) -> std::io::Result<()> {
        let field = |cell: &Cell| match cell {
            Cell::Text(text) => {
                let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
                guard.to_owned() + &text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
            }
            other => plain(other),
        };
        // Unwrapped, so that a closed pipe is seen for what it is.
        self.0.write_record(cells.iter().map(field)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => std::io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

pub fn csv(out: &mut dyn Write, headings: &[&str], mut rows: impl Iterator<Item = Result<Vec<Cell>>>) -> Result<()> {
    let mut table = Csv::new(out, headings)?;
    rows.try_for_each(|row| anyhow::Ok(table.row(&row?)?))?;
    Ok(table.finish()?)
}

pub fn markdown_text(text: &str) -> String {
    let escape = |c: char| "\\`*_[]<>|&~$".contains(c).then_some('\\').into_iter().chain([c]);
    printable(text).chars().flat_map(escape).collect()
}

pub fn markdown(
    out: &mut dyn Write,
    headings: &[&str],
    is_numeric: impl Fn(usize) -> bool,
    rows: impl Iterator<Item = Result<Vec<String>>>,
) -> Result<()> {
    let headings = headings.iter().map(|heading| (*heading).to_owned()).collect::<Vec<_>>();
    let rule = (0..headings.len()).map(|column| if is_numeric(column) { "--:" } else { "---" }.to_owned()).collect();
    for row in [Ok(headings), Ok(rule)].into_iter().chain(rows) {
        markdown_row(out, &row?)?;
    }
    Ok(())
}

pub fn markdown_row(out: &mut dyn Write, texts: &[String]) -> std::io::Result<()> {
    writeln!(out, "| {} |", texts.iter().map(|text| markdown_text(text)).collect::<Vec<_>>().join(" | "))
}
