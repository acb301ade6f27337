use std::borrow::Cow;

use foldhash::HashMap;
use tachos_trace::import::Run;
use tachos_trace::record::{Dispatch, Kind, Lane, Memory, Movement, Record, UNNAMED_KERNEL, is_marker};
use tachos_trace::{Agent, Span};

use super::table::{Column, Contents, Table};
use crate::import::{Damage, Stop, scoped};
use crate::text::{Line, RECORD_LIMIT, Text};

/// A quoted field may go on over this many lines.
const FIELD_LINES: u64 = 100;

/// What the files of one run share.
#[derive(Default)]
pub struct Agents {
    /// Each one's number, and whether it is a CPU.
    described: Vec<(i64, bool)>,
    /// AMD's converter puts several processes in one file, each with correlation numbers of its own.
    guids: HashMap<String, u64>,
}

impl Agents {
    /// Of `4`, `Agent 4`, `GPU 2` or `CPU 0`. `None` is the host, or no agent.
    fn number(&self, text: &str) -> Option<i64> {
        let (label, number) = text.trim().rsplit_once(' ').unwrap_or(("", text.trim()));
        let number: i64 = number.parse().ok()?;
        let nth =
            |is_cpu| self.described.iter().filter(|agent| agent.1 == is_cpu).nth(number as usize).map(|agent| agent.0);
        match &*label.to_uppercase() {
            "CPU" => nth(true),
            "GPU" => nth(false).or(Some(number)),
            _ => Some(number),
        }
    }

    fn is_described(&self, number: Option<i64>) -> bool {
        self.described.iter().any(|agent| Some(agent.0) == number)
    }
}

struct Reader<'a, 'b> {
    run: &'a mut Run<'b>,
    agents: &'a mut Agents,
    damage: &'a mut Damage,
    table: Option<Table>,
    /// Lines with an open quote, and the number of the first.
    held: Option<(u64, String)>,
    refusal: Option<&'static str>,
}

pub fn read(text: &mut Text<'_>, run: &mut Run<'_>, agents: &mut Agents, damage: &mut Damage) -> Result<(), Stop> {
    let before = run.records();
    let mut reader = Reader { run, agents, damage, table: None, held: None, refusal: None };
    text.lines(|line| reader.line(&line))?;
    reader.drop_held();
    reader.refusal.filter(|_| reader.run.records() == before).map_or(Ok(()), |reason| Err(Stop::NoRecords(reason)))
}

impl Reader<'_, '_> {
    fn drop_held(&mut self) {
        self.held.take().inspect(|(line, text)| self.damage.skip(*line, text.len() as u64));
    }

    fn line(&mut self, line: &Line<'_>) -> Result<(), Stop> {
        if line.text.trim_matches([',', ';', '\t', ' ', '"']).is_empty() && !line.is_too_long() && self.held.is_none() {
            return Ok(());
        }
        if self.row(line.text)? == Some(true) {
            self.drop_held();
        } else if let Some(table) = Table::of(line.text) {
            self.drop_held();
            self.table = Some(table);
        } else if let Some((first, mut text)) = self.held.take() {
            text.extend(["\n", line.text]);
            match self.row(&text)? {
                Some(true) => {}
                None if line.number - first < FIELD_LINES && text.len() < RECORD_LIMIT => {
                    self.held = Some((first, text))
                }
                _ => self.damage.skip(first, text.len() as u64),
            }
        } else if let Some(table) = &mut self.table {
            match table.take(line.text) {
                None if !line.is_too_long() => self.held = Some((line.number, line.text.into())),
                _ => self.damage.skip(line.number, line.bytes),
            }
        }
        Ok(())
    }

    /// Whether it was read, or `None` if it has an open quote.
    fn row(&mut self, text: &str) -> Result<Option<bool>, Stop> {
        let Some(table) = &mut self.table else { return Ok(Some(false)) };
        if let other @ (None | Some(false)) = table.take(text) {
            return Ok(other);
        }
        let refusal = match table.contents {
            Contents::Statistics => "holds only statistics, with no start or end times: import the trace of that run",
            Contents::PcSamples => "holds only PC samples, which rocpd 3.0.0 has no table for",
            Contents::Incomplete => {
                "lacks a column that rocprofv3 writes: Start_Timestamp, End_Timestamp, or the name or value"
            }
            Contents::Agents => {
                let Some(number) = table.integer(Column::Node).flatten() else { return Ok(Some(false)) };
                let is_cpu = table.text(Column::AgentType).trim().eq_ignore_ascii_case("CPU");
                let name = Some(table.text(Column::Product))
                    .filter(|name| !name.is_empty())
                    .unwrap_or(table.text(Column::Name));
                self.run.cast.name_device(number as i64, &Agent { is_cpu, name, vendor: table.text(Column::Vendor) });
                self.agents.described.push((number as i64, is_cpu));
                "only describes devices: import it with the traces of that run"
            }
            _ => {
                let record = record(table, self.agents);
                match (table.is_rounded.get(), &record) {
                    (true, None) => {
                        self.damage
                            .lose("rounded_times", "rows were skipped, since a spreadsheet has rounded their times");
                        return Ok(Some(true));
                    }
                    (true, Some(_)) => {
                        self.damage.lose("rounded_times", "rows have times that a spreadsheet has cut to 15 digits")
                    }
                    _ => {}
                }
                record.as_ref().map(|record| self.run.record(record)).transpose()?;
                return Ok(Some(record.is_some()));
            }
        };
        self.refusal = Some(refusal);
        Ok(Some(!super::is_header(text)))
    }
}

fn record<'a>(table: &'a Table, agents: &mut Agents) -> Option<Record<'a>> {
    let integer = |column| table.integer(column).map(Option::unwrap_or_default);
    let id = |column| table.integer(column).map(|id| id.map(u64::cast_signed));
    // The first versions gave counters no times.
    let span = match table.has(Column::Start) {
        true => Span { start: table.time(Column::Start)?, end: table.time(Column::End)? },
        false => Span::default(),
    };
    let scope = match table.text(Column::Guid) {
        "" => 0,
        guid => {
            let next = agents.guids.len() as u64 + 1;
            *agents.guids.entry(guid.into()).or_insert(next)
        }
    };
    let (mut name, mut category) = (Cow::from(table.text(Column::Name)), table.text(Column::Category).trim());
    let (device, mut tid) = (agents.number(table.text(Column::Agent)), id(Column::Tid)?);
    if name.is_empty() && tid.is_none() {
        // A row of totals.
        return None;
    }
    let (queue, stream) = (id(Column::Queue)?, id(Column::Stream)?);
    let lane = |device: Option<i64>| Lane {
        device: device.unwrap_or(0),
        queue: queue.or(stream).unwrap_or(0),
        stream: stream.or(queue).unwrap_or(0),
    };
    let kind = match table.contents {
        Contents::Kernels | Contents::Counters => {
            let sizes = |columns: [Column; 3]| {
                let size = |column| table.integer(column).map(|size| size.unwrap_or(1));
                Some(if table.has(columns[0]) {
                    [size(columns[0])?, size(columns[1])?, size(columns[2])?]
                } else {
                    [0; 3]
                })
            };
            let mut dispatch = Dispatch {
                grid: sizes([Column::GridX, Column::GridY, Column::GridZ])?,
                workgroup: sizes([Column::WorkgroupX, Column::WorkgroupY, Column::WorkgroupZ])?,
                shared_bytes: table.integer(Column::Shared)?.map(|bytes| bytes as u32),
                scratch_bytes: table.integer(Column::Scratch)?.map(|bytes| bytes as u32),
                registers: [integer(Column::Vector)?, integer(Column::Accumulation)?, integer(Column::Scalar)?]
                    .map(|count| count as u32),
                id: scoped(scope, integer(Column::Dispatch)?),
                ..Dispatch::default()
            };
            if table.contents == Contents::Counters {
                dispatch.counters.push((table.text(Column::Counter).into(), table.real(Column::Value)?));
            }
            category = "KERNEL_DISPATCH";
            name = if name.is_empty() { UNNAMED_KERNEL.into() } else { name };
            Kind::Kernel(lane(device), dispatch)
        }
        Contents::Copies => {
            name = format!("MEMORY_COPY_{}", name.trim().to_uppercase().trim_start_matches("MEMORY_COPY_")).into();
            let implied = Movement::named(&name, 0, integer(Column::Bytes)?);
            let end = |column, implied: Option<i64>| {
                let given = agents.number(table.text(column));
                if implied.is_some() || agents.is_described(given) { given.or(implied) } else { None }
            };
            let (from, to) = (end(Column::Source, implied.from), end(Column::Destination, implied.to));
            Kind::Transfer(lane(if implied.to.is_some() { to } else { from }), Movement { from, to, ..implied })
        }
        Contents::Allocations => {
            let memory = Memory {
                device,
                address: integer(Column::Address)?,
                bytes: integer(Column::Bytes)?,
                ..Memory::default()
            };
            let (action, kind) = super::allocation(category, name.trim(), memory);
            name = action.into();
            kind
        }
        _ => {
            // A range that was started and stopped by id has no thread.
            let is_range = is_marker(category) && tid.take_if(|tid| *tid == 0).is_some();
            super::host_kind(category, span, is_range)
        }
    };
    let (pid, link) = (id(Column::Pid)?, scoped(scope, integer(Column::Correlation)?));
    (span.start <= span.end).then(|| Record {
        pid,
        tid,
        span,
        name,
        category: category.into(),
        link,
        arguments: "".into(),
        kind,
    })
}
