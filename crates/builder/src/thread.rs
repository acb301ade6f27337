//! Replays one thread's records.

use std::rc::Rc;

use tachos_analysis::{Entry, Family, NameId, Place, Stack, qualified};
use tachos_trace::{Result, Span, StringId, ThreadId, Traits};
use tachos_wire::record::{self, Label, NESTING_LIMIT, NameIndex, Record, Source};

use crate::devices::{Call, Device, Effect};
use crate::losses::Gap;
use crate::output::Output;
use crate::process::{Half, Shared, Started};

/// A label, as the trace and the summary know it.
#[derive(Clone, Copy)]
pub struct Named {
    pub category: StringId,
    pub domain: Option<StringId>,
    pub string: StringId,
    pub summary: NameId,
}

/// A name of the current chunk, and what it was last used as.
struct Name {
    text: Rc<str>,
    resolved: Option<(Label, Family, Named)>,
}

struct Open {
    named: Named,
    start: i64,
    /// A region's. A call has none.
    entry: Option<Entry>,
    /// The region around it.
    place: Place,
    effects: Vec<Effect>,
}

/// Why a record was not taken.
enum Refusal {
    Malformed,
    Trace(tachos_trace::Error),
}

impl From<tachos_trace::Error> for Refusal {
    fn from(error: tachos_trace::Error) -> Self {
        Self::Trace(error)
    }
}

#[derive(Default)]
pub struct Thread {
    tid: u32,
    /// Made on first use: the probe's own thread records nothing of its own.
    row: Option<ThreadId>,
    kernel_name: Option<Rc<str>>,
    names: Vec<Name>,
    last_ticks: u64,
    last_time: i64,
    /// `None` for one that there was no room for.
    open: Vec<Option<Open>>,
    stack: Stack,
    /// The rest of the current chunk cannot be read.
    is_lost: bool,
    has_ended: bool,
}

impl Thread {
    pub fn new(tid: u32) -> Self {
        Self { tid, ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn take(
        &mut self,
        output: &mut Output,
        process: &mut Shared,
        starts_chunk: bool,
        mut bytes: &[u8],
    ) -> Result<()> {
        if starts_chunk {
            self.names.clear();
            (self.last_ticks, self.is_lost) = (0, false);
        }
        while !bytes.is_empty() && !self.is_lost {
            let mut rest = bytes;
            match Record::take(&mut rest).map_or(Err(Refusal::Malformed), |record| self.apply(output, process, record))
            {
                Ok(()) => bytes = rest,
                Err(Refusal::Trace(error)) => return Err(error),
                Err(Refusal::Malformed) => {
                    self.is_lost = true;
                    self.close_all(output, process, self.last_time)?;
                }
            }
        }
        output.losses.add(Gap::Unreadable, bytes.len() as u64);
        Ok(())
    }

    #[inline]
    fn apply(&mut self, output: &mut Output, process: &mut Shared, record: Record<'_>) -> Result<(), Refusal> {
        match record {
            Record::Begin { label, after } => self.begin(output, process, label, after)?,
            Record::End { inner, after } => {
                let end = self.time_after(output, after);
                // Its beginning may have been in an unreadable chunk.
                if let Some(position) = self.open.len().checked_sub(usize::from(inner) + 1) {
                    let open = self.open.remove(position);
                    self.close(output, process, open, end, false)?;
                }
            }
            Record::Name(bytes) => {
                let text =
                    if bytes.trim_ascii().is_empty() { "(unnamed)".into() } else { String::from_utf8_lossy(bytes) };
                self.names.push(Name { text: text.into(), resolved: None });
            }
            Record::Mark { label, at } => {
                let at = self.time(output, at);
                if let Some((thread, named)) = self.admit(output, process, label, Family::Mark, at)? {
                    output.summarizer.mark(self.stack.place(), named.summary);
                    let traits = Traits { domain: named.domain, ..Traits::default() };
                    let event = output.writer.shared_event(named.category, named.string, traits)?;
                    output.writer.mark(thread, at, named.string, event)?;
                    output.settle();
                }
            }
            Record::Start { label, range, at } => {
                let (at, place) = (self.time(output, at), self.stack.place());
                let admitted = self.admit(output, process, label, Family::Region, at)?;
                let started = admitted.map(|(thread, named)| Started { thread, named, place, at });
                process.pair_range(output, range, Half::Start(started))?;
            }
            Record::Stop { range, at } => process.pair_range(output, range, Half::Stop(output.timeline.time(at)))?,
            Record::ThreadName { tid, name, chosen: true } => {
                process.thread_names.insert(tid, self.text(name)?.to_string());
            }
            Record::ThreadName { name, .. } => self.kernel_name = Some(self.text(name)?.clone()),
            Record::ThreadEnd { at } => {
                self.end(output, process, output.timeline.time(at))?;
                self.has_ended = true;
            }
            Record::Pause => output.program_pauses += 1,
            Record::Resume => output.program_resumed = true,
            Record::Launch(launch) => {
                let device = self.device(&launch.device)?;
                let work =
                    launch.work.with_name(|name| self.text(*name).cloned().unwrap_or_else(|_| "(unnamed)".into()));
                match self.open.last_mut() {
                    Some(Some(call)) => {
                        call.effects.push(Effect::Launch { link: launch.link, device, queue: launch.queue, work })
                    }
                    _ => process.devices.skip(output, launch.link)?,
                }
            }
            Record::Finish(finish) => process.devices.finish(output, finish)?,
            Record::Allocation(record::Allocation { device, address, bytes, freed }) => {
                let device = self.device(&device)?;
                if let Some(Some(call)) = self.open.last_mut() {
                    call.effects.push(Effect::Allocation { device, address, bytes, freed });
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn begin(&mut self, output: &mut Output, process: &mut Shared, label: Label, after: u64) -> Result<(), Refusal> {
        if self.open.len() == NESTING_LIMIT {
            return Err(Refusal::Malformed);
        }
        let (start, place) = (self.time_after(output, after), self.stack.place());
        let family = if label.source == Source::OpenCl { Family::Runtime } else { Family::Region };
        let open = self.admit(output, process, label, family, start)?.map(|(_, named)| {
            let entry =
                (family == Family::Region).then(|| output.summarizer.enter(&mut self.stack, named.summary, start));
            Open { named, start, entry, place, effects: Vec::new() }
        });
        self.open.push(open);
        Ok(())
    }

    #[inline]
    fn close(
        &mut self,
        output: &mut Output,
        process: &mut Shared,
        open: Option<Open>,
        end: i64,
        never_ended: bool,
    ) -> Result<()> {
        let (Some(Open { named, start, entry, place, effects }), Some(thread)) = (open, self.row) else {
            return Ok(());
        };
        let span = Span { start, end };
        match entry {
            Some(entry) => output.summarizer.leave(&mut self.stack, entry, end, never_ended),
            None => output.summarizer.call(place, named.summary, span.duration(), never_ended),
        }
        let event = if effects.is_empty() || never_ended {
            let traits = Traits { domain: named.domain, range: false, open: never_ended };
            output.losses.add(Gap::Unfinished, effects.len() as u64);
            output.writer.shared_event(named.category, named.string, traits)?
        } else {
            let (event, link) = output.writer.call_event(named.category)?;
            let call = Call { process: process.row(output)?, thread, span, link, place };
            effects.into_iter().try_for_each(|effect| process.devices.apply(output, call, effect))?;
            event
        };
        output.settle();
        output.writer.region(thread, span, named.string, event)
    }

    fn close_all(&mut self, output: &mut Output, process: &mut Shared, at: i64) -> Result<()> {
        while let Some(open) = self.open.pop() {
            let end = self.after_last(at);
            self.close(output, process, open, end, true)?;
        }
        Ok(())
    }

    pub fn end(&mut self, output: &mut Output, process: &mut Shared, at: i64) -> Result<()> {
        self.close_all(output, process, at)?;
        let chosen = process.thread_names.remove(&self.tid);
        let name = chosen.as_deref().or(self.kernel_name.as_deref());
        self.row.take().map_or(Ok(()), |row| output.writer.end_thread(row, name, at.max(self.last_time)))
    }

    /// `None` if the trace has no room.
    #[inline]
    fn admit(
        &mut self,
        output: &mut Output,
        process: &mut Shared,
        label: Label,
        family: Family,
        at: i64,
    ) -> Result<Option<(ThreadId, Named)>, Refusal> {
        let name = self.names.get(usize::from(label.name)).ok_or(Refusal::Malformed)?;
        if !output.admit(label.source, name.text.len())? {
            return Ok(None);
        }
        let named = match name.resolved {
            Some((last_label, last_family, named)) if (last_label, last_family) == (label, family) => named,
            _ => self.resolve(output, label, family)?,
        };
        let row = match self.row {
            Some(row) => row,
            None => {
                let process = process.row(output)?;
                *self.row.insert(output.writer.thread(process, self.tid, at)?)
            }
        };
        Ok(Some((row, named)))
    }

    fn resolve(&mut self, output: &mut Output, label: Label, family: Family) -> Result<Named, Refusal> {
        let text = self.text(label.name)?;
        let domain = label.domain.map(|domain| self.text(domain).map(|domain| &**domain)).transpose()?;
        let named = Named {
            category: output.category(label.source)?,
            domain: domain.map(|domain| output.writer.string(domain)).transpose()?,
            string: output.writer.string(text)?,
            summary: output.summarizer.name(&qualified(domain, text), family),
        };
        self.names[usize::from(label.name)].resolved = Some((label, family, named));
        Ok(named)
    }

    fn text(&self, name: NameIndex) -> Result<&Rc<str>, Refusal> {
        Ok(&self.names.get(usize::from(name)).ok_or(Refusal::Malformed)?.text)
    }

    fn device(&self, device: &record::Device) -> Result<Device, Refusal> {
        let (name, vendor) = (self.text(device.name)?.clone(), self.text(device.vendor)?.clone());
        Ok(Device { key: device.key, is_cpu: device.is_cpu, name, vendor })
    }

    #[inline]
    fn time_after(&mut self, output: &Output, ticks: u64) -> i64 {
        self.last_ticks = self.last_ticks.wrapping_add(ticks);
        self.time(output, self.last_ticks)
    }

    #[inline]
    fn time(&mut self, output: &Output, ticks: u64) -> i64 {
        self.after_last(output.timeline.time(ticks))
    }

    /// No two events of a thread share a nanosecond, so times alone say how its regions nest.
    #[inline]
    fn after_last(&mut self, time: i64) -> i64 {
        self.last_time = time.max(self.last_time.saturating_add(1));
        self.last_time
    }
}
