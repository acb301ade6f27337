//! Writes one rank's part of a table as a Parquet file.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tachos_trace::{Cell, Table};

const GROUP_ROWS: usize = 100_000;
const GROUP_TEXT_BYTES: usize = 32 << 20;

/// Only the values of its own type are used.
#[derive(Default)]
struct Column {
    /// 0 for a null, and else 1.
    levels: Vec<i16>,
    integers: Vec<i64>,
    reals: Vec<f64>,
    texts: Vec<ByteArray>,
}

pub struct Writer<Out: Write + Send> {
    file: SerializedFileWriter<Out>,
    columns: Vec<Column>,
    text_bytes: usize,
}

impl<Out: Write + Send> Writer<Out> {
    pub fn new(out: Out, table: &Table) -> Result<Self> {
        let field = |(name, kind)| match kind {
            "integer" => format!("OPTIONAL INT64 {name};"),
            "real" => format!("OPTIONAL DOUBLE {name};"),
            _ => format!("OPTIONAL BYTE_ARRAY {name} (UTF8);"),
        };
        let schema = parse_message_type(&format!(
            "message {} {{ {} }}",
            table.name,
            String::from_iter(table.columns().map(field))
        ))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { file, columns: table.columns().map(|_| Column::default()).collect(), text_bytes: 0 })
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.levels.push(i16::from(!matches!(cell, Cell::Null | Cell::Blob(_))));
            match cell {
                Cell::Integer(integer) => column.integers.push(integer),
                Cell::Real(real) => column.reals.push(real),
                Cell::Text(text) => {
                    self.text_bytes += text.len();
                    column.texts.push(text.into_bytes().into());
                }
                Cell::Null | Cell::Blob(_) => {}
            }
        }
        if self.columns[0].levels.len() == GROUP_ROWS || self.text_bytes > GROUP_TEXT_BYTES {
            self.end_group()
        } else {
            Ok(())
        }
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for Column { levels, integers, reals, texts } in self.columns.iter_mut().map(std::mem::take) {
            let Some(mut column) = group.next_column()? else { break };
            match column.untyped() {
                ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&integers, Some(&levels), None)?,
                ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&reals, Some(&levels), None)?,
                ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&texts, Some(&levels), None)?,
                _ => unreachable!("the schema has no other type"),
            };
            column.close()?;
        }
        self.text_bytes = 0;
        group.close().map(drop)
    }

    pub fn finish(mut self) -> Result<Out> {
        if !self.columns[0].levels.is_empty() {
            self.end_group()?;
        }
        self.file.into_inner()
    }
}
