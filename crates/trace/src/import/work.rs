//! A device's work waits for the call that issued it, which may come later: briefly in memory, and then in a temporary
//! file until the run is read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Run;
use super::paged::Paged;
use crate::record::{Dispatch, Kind, Lane, Level, Record, is_unnamed};
use crate::rows::*;
use crate::{Error, Result};

const RECENT_BYTES: usize = 1 << 20;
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

/// Work as it is serialised, one after the other.
#[derive(Default)]
struct Spill(Option<BufWriter<File>>);

impl Spill {
    fn push(&mut self, work: &[u8]) -> io::Result<()> {
        let file = match &mut self.0 {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(1 << 16, tempfile::tempfile()?)),
        };
        file.write_all(&(work.len() as u32).to_le_bytes())?;
        file.write_all(work)
    }

    fn replay(self, mut visit: impl FnMut(Work<'_>) -> Result<()>) -> Result<()> {
        let Some(file) = self.0 else { return Ok(()) };
        let mut file = file.into_inner().map_err(|failure| Error::Temporary(failure.into_error()))?;
        file.rewind().map_err(Error::Temporary)?;
        let (mut file, mut length, mut buffer) = (BufReader::with_capacity(1 << 16, file), [0; 4], Vec::new());
        while !file.fill_buf().map_err(Error::Temporary)?.is_empty() {
            file.read_exact(&mut length).map_err(Error::Temporary)?;
            buffer.resize(u32::from_le_bytes(length) as usize, 0);
            file.read_exact(&mut buffer).map_err(Error::Temporary)?;
            visit(postcard::from_bytes(&buffer).expect("work reads as it was written"))?;
        }
        Ok(())
    }
}

pub(super) struct Waiting {
    /// The older and the newer.
    recent: [Vec<u8>; 2],
    unlinked: Spill,
    /// Written last, since it may only add counters to other work.
    counted: Spill,
    queues: HashMap<(ProcessId, Lane), QueueId>,
    symbols: HashMap<(ProcessId, AgentId, StringId, Option<StringId>), SymbolId>,
    /// The event and thread id of each dispatch that has an id.
    dispatches: Paged<(EventId, Option<i64>)>,
}

impl Waiting {
    pub fn new() -> Self {
        Self {
            recent: Default::default(),
            unlinked: Spill::default(),
            counted: Spill::default(),
            queues: HashMap::default(),
            symbols: HashMap::default(),
            dispatches: Paged::new(),
        }
    }
}

impl Work<'_> {
    fn has_counters(&self) -> bool {
        matches!(&self.kind, Kind::Kernel(_, dispatch) if !dispatch.counters.is_empty())
    }
}

impl Run<'_> {
    pub(super) fn defer(&mut self, record: &Record<'_>) -> Result<()> {
        let (mut kind, mut symbol, writer) = (record.kind.clone(), None, &mut self.importer.writer);
        match &mut kind {
            Kind::Kernel(_, dispatch) => {
                let text = std::mem::take(&mut dispatch.symbol);
                symbol = (!text.is_empty()).then(|| writer.string(&text)).transpose()?;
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
        if self.write_if_ready(&work)? {
            return Ok(());
        }
        let newer = &mut self.waiting.recent[1];
        *newer = postcard::to_extend(&work, std::mem::take(newer)).expect("work always serialises");
        if newer.len() > RECENT_BYTES { self.retry_older() } else { Ok(()) }
    }

    fn write_if_ready(&mut self, work: &Work<'_>) -> Result<bool> {
        let launch = self.launch_of(work)?;
        let is_ready = !work.has_counters() && (launch.is_some() || work.link == 0 && work.pid.is_some());
        if is_ready { self.write_work(work, launch).map(|()| true) } else { Ok(false) }
    }

    fn launch_of(&mut self, work: &Work<'_>) -> Result<Option<Launch>> {
        if work.link == 0 { Ok(None) } else { self.launches.get(work.link) }
    }

    fn retry_older(&mut self) -> Result<()> {
        self.waiting.recent.swap(0, 1);
        let older = std::mem::take(&mut self.waiting.recent[1]);
        let mut rest = &older[..];
        while !rest.is_empty() {
            let (work, after) = postcard::take_from_bytes(rest).expect("work reads as it was written");
            if !self.write_if_ready(&work)? {
                let spill = if work.has_counters() { &mut self.waiting.counted } else { &mut self.waiting.unlinked };
                spill.push(&rest[..rest.len() - after.len()]).map_err(Error::Temporary)?;
            }
            rest = after;
        }
        Ok(())
    }

    pub(super) fn write_deferred(&mut self) -> Result<()> {
        self.retry_older().and_then(|()| self.retry_older())?;
        for spill in [std::mem::take(&mut self.waiting.unlinked), std::mem::take(&mut self.waiting.counted)] {
            spill.replay(|work| self.launch_of(&work).and_then(|launch| self.write_work(&work, launch)))?;
        }
        Ok(())
    }

    fn write_work(&mut self, work: &Work<'_>, launch: Option<Launch>) -> Result<()> {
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
        if let Kind::Kernel(lane, dispatch) = &work.kind
            && work.has_counters()
            && let Some((event, _)) = self.waiting.dispatches.get(dispatch.id)?.filter(|(_, tid)| *tid == work.tid)
        {
            return self.write_counters(thread.process, *lane, event, dispatch);
        }

        let (writer, rows) = (&mut self.importer.writer, &mut self.waiting);
        let may_have_counters =
            work.has_counters() || matches!(&work.kind, Kind::Kernel(_, dispatch) if dispatch.id != 0);
        let event = match launch.is_some() || may_have_counters {
            true => writer.linked_event(work.category, launch.map(|launch| launch.link), work.link)?,
            false => writer.shared_event(work.category, work.name, Traits::default())?,
        };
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
                self.write_kernel(work, launch, &operation, *lane, dispatch)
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
        let (key, rows) = ((process, agent, name, work.symbol), &mut self.waiting);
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
        if dispatch.id != 0 {
            rows.dispatches.insert(dispatch.id, (operation.event, work.tid))?;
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
