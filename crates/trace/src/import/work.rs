//! A device's work waits in a temporary file until its run is read, since the call that issued it may come later.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Run;
use super::paged::Paged;
use crate::record::{Dispatch, Kind, Lane, Level, Record, is_unnamed};
use crate::rows::*;
use crate::{Error, Result};

const ACTIONS: [&str; 4] = ["ALLOC", "FREE", "REALLOC", "RECLAIM"];

/// What a call's arguments say of its work, for formats whose record of that work does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints<'a> {
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub bytes: u64,
    /// Another link that the work may have, or 0.
    pub alias: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Launch {
    pub link: LinkId,
    pub thread: u32,
    pub kernel: Option<StringId>,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub bytes: u64,
}

/// A record with its long texts as ids.
#[derive(Serialize, Deserialize)]
struct Work<'a> {
    pid: Option<i64>,
    tid: Option<i64>,
    span: Span,
    name: StringId,
    is_unnamed: bool,
    symbol: Option<StringId>,
    category: StringId,
    link: u64,
    arguments: &'a str,
    kind: Kind<'a>,
}

#[derive(Default)]
pub(super) struct Spill {
    file: Option<BufWriter<File>>,
    buffer: Vec<u8>,
}

impl Spill {
    fn push(&mut self, work: &Work<'_>) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(1 << 16, tempfile::tempfile()?)),
        };
        self.buffer.clear();
        self.buffer = postcard::to_extend(work, std::mem::take(&mut self.buffer)).expect("work always serialises");
        file.write_all(&(self.buffer.len() as u32).to_le_bytes())?;
        file.write_all(&self.buffer)
    }

    fn replay(self, mut visit: impl FnMut(Work<'_>) -> Result<()>) -> Result<()> {
        let (Some(file), mut buffer) = (self.file, self.buffer) else { return Ok(()) };
        let mut file = file.into_inner().map_err(|failure| Error::Temporary(failure.into_error()))?;
        file.rewind().map_err(Error::Temporary)?;
        let (mut file, mut length) = (BufReader::with_capacity(1 << 16, file), [0; 4]);
        while !file.fill_buf().map_err(Error::Temporary)?.is_empty() {
            file.read_exact(&mut length).map_err(Error::Temporary)?;
            buffer.resize(u32::from_le_bytes(length) as usize, 0);
            file.read_exact(&mut buffer).map_err(Error::Temporary)?;
            visit(postcard::from_bytes(&buffer).expect("work reads as it was written"))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Rows {
    queues: HashMap<(ProcessId, Lane), QueueId>,
    symbols: HashMap<(ProcessId, AgentId, StringId, Option<StringId>), SymbolId>,
    /// The event and thread id of each dispatch, if there are counters to add to them.
    dispatches: Option<Paged<(EventId, Option<i64>)>>,
}

impl Run<'_> {
    pub(super) fn defer(&mut self, record: &Record<'_>) -> Result<()> {
        let (mut kind, mut symbol, mut spill) = (record.kind.clone(), None, &mut self.work);
        let writer = &mut self.importer.writer;
        match &mut kind {
            Kind::Kernel(_, dispatch) => {
                let text = std::mem::take(&mut dispatch.symbol);
                symbol = (!text.is_empty()).then(|| writer.string(&text)).transpose()?;
                spill = if dispatch.counters.is_empty() { spill } else { &mut self.counted_work };
            }
            Kind::Memory(_) if !ACTIONS.contains(&&*record.name) => {
                self.importer.tally.unfit_rows += 1;
                return Ok(());
            }
            _ => {}
        }
        let Record { pid, tid, span, link, .. } = *record;
        let (name, category) = (writer.string(&record.name)?, writer.string(&record.category)?);
        let (is_unnamed, arguments) = (is_unnamed(&record.name), &*record.arguments);
        let work = Work { pid, tid, span, name, is_unnamed, symbol, category, link, arguments, kind };
        spill.push(&work).map_err(Error::Temporary)
    }

    pub(super) fn write_deferred(&mut self) -> Result<()> {
        let mut rows = Rows { dispatches: self.counted_work.file.as_ref().map(|_| Paged::new()), ..Rows::default() };
        for spill in [std::mem::take(&mut self.work), std::mem::take(&mut self.counted_work)] {
            spill.replay(|work| self.write_work(&mut rows, &work))?;
        }
        Ok(())
    }

    fn write_work(&mut self, rows: &mut Rows, work: &Work<'_>) -> Result<()> {
        let launch = if work.link == 0 { None } else { self.launches.get(work.link)? };
        let issuer = launch.map(|launch| launch.thread as usize);
        let (pid, writer) = (self.cast.owner(work.pid, work.tid, issuer), &mut self.importer.writer);
        let thread = match (&work.kind, work.tid, issuer, work.kind.lane()) {
            (Kind::DeviceSpan(_), _, _, Some(lane)) | (_, None, None, Some(lane)) => {
                self.cast.lane_thread(writer, pid, lane)?
            }
            (_, None, Some(issuer), _) => issuer,
            (_, tid, ..) => self.cast.thread(writer, pid, tid)?,
        };
        let (thread, span) = (self.cast.cover(thread, work.span), work.span);
        if let (Kind::Kernel(lane, dispatch), Some(dispatches)) = (&work.kind, &mut rows.dispatches)
            && dispatch.id != 0
            && !dispatch.counters.is_empty()
            && let Some((event, _)) = dispatches.get(dispatch.id)?.filter(|(_, tid)| *tid == work.tid)
        {
            return self.write_counters(thread.process, *lane, event, dispatch);
        }

        let writer = &mut self.importer.writer;
        let event = writer.linked_event(work.category, launch.map(|launch| launch.link), work.link)?;
        let mut operation = |writer: &mut crate::Writer, lane: Lane| {
            let queue = match rows.queues.get(&(thread.process, lane)) {
                Some(queue) => *queue,
                None => {
                    let names = [format!("Queue {}", lane.queue), format!("Stream {}", lane.stream)];
                    let queue = writer.named_queue(thread.process, &names[0], &names[1])?;
                    *rows.queues.entry((thread.process, lane)).or_insert(queue)
                }
            };
            Ok::<_, Error>(Operation { thread, queue, span, event })
        };
        match &work.kind {
            Kind::Kernel(lane, dispatch) => {
                let operation = operation(writer, *lane)?;
                self.write_kernel(rows, work, launch, &operation, *lane, dispatch)
            }
            Kind::Transfer(lane, movement) => {
                let from = (self.cast.agent(writer, thread.process, movement.from)?, movement.from_address);
                let to = (self.cast.agent(writer, thread.process, movement.to)?, movement.to_address);
                let bytes = launch.filter(|_| movement.bytes == 0).map_or(movement.bytes, |launch| launch.bytes);
                self.importer.tally.copies += 1;
                self.importer.tally.unsized_copies += u64::from(bytes == 0);
                let operation = operation(writer, *lane)?;
                writer.transfer_with(&operation, &Transfer { name: work.name, from, to, bytes }, work.arguments)
            }
            Kind::Memory(memory) => {
                let agent =
                    memory.device.map(|_| self.cast.agent(writer, thread.process, memory.device)).transpose()?;
                let mut action = ACTIONS[0];
                for other in ACTIONS {
                    action = if writer.string(other)? == work.name { other } else { action };
                }
                let level = match memory.level {
                    Level::Real => "REAL",
                    Level::Virtual => "VIRTUAL",
                    Level::Scratch => "SCRATCH",
                };
                let block = (agent, memory.address, memory.bytes);
                writer.allocation_with(thread, span, event, block, [action, level, work.arguments])
            }
            _ => writer.region_with(thread, span, work.name, event, work.arguments),
        }
    }

    fn write_kernel(
        &mut self,
        rows: &mut Rows,
        work: &Work<'_>,
        launch: Option<Launch>,
        operation: &Operation,
        lane: Lane,
        dispatch: &Dispatch<'_>,
    ) -> Result<()> {
        let (writer, tally, process) = (&mut self.importer.writer, &mut self.importer.tally, operation.thread.process);
        let hinted = launch.and_then(|launch| launch.kernel).filter(|_| work.is_unnamed);
        tally.kernels += 1;
        tally.unnamed_kernels += u64::from(work.is_unnamed && hinted.is_none());
        tally.unlaunched_kernels += u64::from(launch.is_none());
        tally.untimed_kernels += u64::from(work.span == Span::default());

        let (name, agent) = (hinted.unwrap_or(work.name), self.cast.agent(writer, process, Some(lane.device))?);
        let key = (process, agent, name, work.symbol);
        let symbol = match rows.symbols.get(&key) {
            Some(symbol) => *symbol,
            None => {
                let texts = (writer.text(work.symbol.unwrap_or(name))?, writer.text(name)?);
                let symbol = writer.symbol(process, agent, &texts.0, &texts.1)?;
                if dispatch.registers != [0; 3] {
                    writer.registers(symbol, dispatch.registers)?;
                }
                crate::writer::remember(&mut rows.symbols, key, symbol)
            }
        };
        let Dispatch { mut grid, mut workgroup, shared_bytes, scratch_bytes, .. } = *dispatch;
        if let Some(launch) = launch.filter(|_| grid == [0; 3] && workgroup == [0; 3]) {
            (grid, workgroup) = (launch.grid.map(u64::from), launch.workgroup.map(u64::from));
        }
        let kernel = Kernel { agent, symbol, name, grid, workgroup, shared_bytes, scratch_bytes };
        writer.kernel_with(operation, &kernel, work.arguments)?;
        if let Some(dispatches) = &mut rows.dispatches {
            dispatches.insert(dispatch.id, (operation.event, work.tid))?;
        }
        self.write_counters(process, lane, operation.event, dispatch)
    }

    fn write_counters(
        &mut self,
        process: ProcessId,
        lane: Lane,
        event: EventId,
        dispatch: &Dispatch<'_>,
    ) -> Result<()> {
        for (name, value) in &dispatch.counters {
            let counter = self.counter(process, Some(lane.device), name, "")?;
            self.importer.writer.reading(event, counter, *value)?;
        }
        Ok(())
    }
}
