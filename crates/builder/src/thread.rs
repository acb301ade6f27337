//! Replays one thread's records.

use std::rc::Rc;

use tachos_analysis::ranks::is_communication;
use tachos_analysis::{Entry, Family, NameId, Place, Stack, qualified};
use tachos_journal::cpu::ThreadEvent;
use tachos_trace::{Count, CounterInfo, Result, Span, StringId, Summing, ThreadId, Traits};
use tachos_wire::record::{self, Label, NESTING_LIMIT, NameIndex, Record, Source, TeamEvent};

use crate::activity::Activity;
use crate::correlation::Reported;
use crate::counts::{COUNT_LIMIT, KernelCounts};
use crate::details::{ARGUMENT_LIMIT, Details};
use crate::devices::Effect;
use crate::inventory::{Call, Device};
use crate::listening::Change;
use crate::losses::Gap;
use crate::output::{Category, Output, is_runtime};
use crate::process::{Half, Identity, Shared, Started};
use crate::teams::Leftover;

/// A label, as the trace and the summary know it.
#[derive(Clone, Copy)]
pub struct Named {
    pub source: Source,
    pub category: StringId,
    pub domain: Option<StringId>,
    pub string: StringId,
    pub summary: NameId,
    /// It is the name of `--capture-region`.
    pub captures: bool,
}

/// A name of the current chunk, and what it was last used as.
#[derive(Clone)]
struct Name {
    text: Rc<str>,
    resolved: Option<(Label, Family, Named)>,
}

#[derive(Clone)]
struct Open {
    named: Named,
    start: i64,
    /// A region's. A call has none.
    entry: Option<Entry>,
    /// The region around it.
    place: Place,
    /// Most have none.
    details: Option<Box<Details>>,
}

impl Open {
    fn is_openmp(&self) -> bool {
        self.named.source == Source::OpenMp && self.details.is_none()
    }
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

#[derive(Clone, Default)]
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
    /// Then the sampler says when it ends, since it sees more of it than the probe.
    is_sampled: bool,
    activity: Activity,
    has_ended: bool,
    /// The OpenMP team whose end it awaits, and the first of the open calls that end with that.
    awaited: Option<(u64, usize)>,
    /// Of the kernel that it tells of next.
    kernel_counts: KernelCounts,
}

#[inline]
fn row_of(
    row: &mut Option<ThreadId>,
    tid: u32,
    output: &mut Output,
    process: &mut Identity,
    start: i64,
) -> Result<ThreadId> {
    if let Some(row) = row {
        return Ok(*row);
    }
    let process = process.row(output)?;
    Ok(*row.insert(output.writer.thread(process, tid, start)?))
}

impl Thread {
    pub fn new(tid: u32) -> Self {
        Self { tid, ..Self::default() }
    }

    pub fn row(&mut self, output: &mut Output, process: &mut Identity, start: i64) -> Result<ThreadId> {
        row_of(&mut self.row, self.tid, output, process, start)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended && self.activity.is_empty()
    }

    pub fn queue(&mut self, at: i64, event: ThreadEvent) {
        (self.is_sampled, self.has_ended) = (true, false);
        self.activity.push(at, event);
    }

    /// Writes the samples and states up to `horizon`, before which no record is still to come.
    pub fn settle(&mut self, output: &mut Output, process: &mut Shared, horizon: i64) -> Result<()> {
        self.place_activity(horizon);
        self.awaited.inspect(|(team, _)| process.teams.keep(*team, horizon));
        while let Some((at, event, whereabouts)) = self.activity.next_until(horizon) {
            match event {
                ThreadEvent::Name(name) => self.kernel_name = Some(String::from_utf8_lossy(&name).into()),
                ThreadEvent::End => {
                    self.end(output, process, at)?;
                    self.has_ended = true;
                }
                event => {
                    let (row, tid, Shared { listening, identity, .. }) = (&mut self.row, self.tid, &mut *process);
                    let row = |output: &mut Output, start| row_of(row, tid, output, identity, start);
                    self.activity.write(output, (listening, tid), (at, event, whereabouts), row)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn place_activity(&mut self, until: i64) {
        if self.activity.is_behind(until) {
            let call = self.open.last().and_then(Option::as_ref).filter(|open| open.entry.is_none());
            // Its team may be long over.
            let call = call.filter(|_| self.awaited.is_none_or(|(_, first)| self.open.len() != first + 2));
            self.activity.place_until(until, (self.stack.place(), call.map(|call| call.named.string)));
        }
    }

    /// The probe has heard the last of it.
    pub fn fall_silent(&mut self, output: &mut Output, process: &mut Shared, at: i64) -> Result<()> {
        self.has_ended |= !self.is_sampled;
        if self.is_sampled { self.close_all(output, process, at) } else { self.end(output, process, at) }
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
                self.place_activity(end);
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
                started.inspect(|started| process.note_capture(started.named, at, true));
                process.pair_range(output, range, Half::Start(started))?;
            }
            Record::Stop { range, at } => process.pair_range(output, range, Half::Stop(output.timeline.time(at)))?,
            Record::ThreadName { tid, name, chosen: true } => {
                process.thread_names.insert(tid, self.text(name)?.to_string());
            }
            Record::ThreadName { name, .. } => self.kernel_name = Some(self.text(name)?.clone()),
            Record::ThreadEnd { at } => self.fall_silent(output, process, output.timeline.time(at))?,
            Record::SetPaused { tid, paused, at } => {
                output.program_pauses += u64::from(paused);
                output.program_resumed |= !paused;
                process.listening.change(output.timeline.time(at), Change::Wish { tid, paused });
            }
            Record::Launch(launch) => {
                let device = self.device(&launch.device)?;
                let work =
                    launch.work.with_name(|name| self.text(*name).cloned().unwrap_or_else(|_| "(unnamed)".into()));
                match self.details() {
                    Some(call) => {
                        call.effects.push(Effect::Launch { link: launch.link, device, queue: launch.queue, work })
                    }
                    None => process.devices.skip(output, launch.link)?,
                }
            }
            Record::Finish(finish) => process.devices.finish(output, finish)?,
            Record::Allocation(record::Allocation { device, address, bytes, freed }) => {
                let device = self.device(&device)?;
                if let Some(call) = self.details() {
                    call.effects.push(Effect::Allocation { device, address, bytes, freed });
                }
            }
            Record::Argument { name, value } => {
                let name = self.text(name)?.clone();
                if let Some(call) = self.details().filter(|call| call.arguments.len() < ARGUMENT_LIMIT) {
                    call.arguments.push((name, value));
                }
            }
            Record::Message(message) => self
                .details()
                .filter(|call| call.messages.len() < 2)
                .into_iter()
                .for_each(|call| call.messages.push(message)),
            Record::Issue { correlation, is_awaited } => {
                let counts = std::mem::take(&mut self.kernel_counts);
                if let Some(call) = self.details() {
                    (call.issue, call.kernel_counts) = (Some((correlation, is_awaited)), counts);
                }
            }
            Record::Copying { direction, bytes } => {
                if let Some(call) = self.details() {
                    call.copying = (direction, bytes);
                }
            }
            Record::Operation(operation) => self.report(output, process, operation)?,
            Record::Team { team, event: TeamEvent::Arrive } => {
                let is_openmp = |open: &Option<Open>| open.as_ref().is_none_or(Open::is_openmp);
                self.awaited = self.open.iter().rposition(is_openmp).map(|first| (team, first));
            }
            Record::Team { event: TeamEvent::Depart { at }, .. } => {
                self.depart(output, process, output.timeline.time(at), false)?
            }
            Record::Team { team, event: TeamEvent::Disband } => process.teams.disband(output, team, self.last_time)?,
            Record::Count { inner, name, value, missed } => {
                let share = 1.0 - f64::from(missed.min(1_000_000)) / 1e6;
                self.count(inner, name, Count { value: f64::from_le_bytes(value), share })?
            }
            Record::Level { inner, name, value } => {
                output.counters.describe_if_new(self.text(name)?, Summing::Mean);
                self.count(inner, name, Count { value: f64::from_le_bytes(value), share: 1.0 })?
            }
            Record::Counter { name, description, unit, formula, is_mean, is_operand } => {
                let text = |name| self.text(name).map(|text| text.to_string());
                let plain = if is_mean { Summing::Mean } else { Summing::Total };
                output.counters.describe_of_gpu(CounterInfo {
                    name: text(name)?,
                    source: "gpu".into(),
                    unit: unit.map(text).transpose()?.unwrap_or_default(),
                    description: text(description)?,
                    summing: formula.map(text).transpose()?.map_or(plain, Summing::Formula),
                    is_operand,
                });
            }
            Record::KernelCount { .. } if self.kernel_counts.len() == COUNT_LIMIT => return Err(Refusal::Malformed),
            Record::KernelCount { name, value } => {
                self.kernel_counts.push((self.text(name)?.clone(), f64::from_le_bytes(value)))
            }
            Record::Perform { device, work } => {
                let device = self.device(&device)?;
                let work = work.with_name(|name| self.text(*name).cloned().unwrap_or_else(|_| "(unnamed)".into()));
                if let Some(call) = self.details() {
                    call.effects.push(Effect::Perform { device, work });
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, inner: u16, name: NameIndex, count: Count) -> Result<(), Refusal> {
        let name = self.text(name)?.clone();
        let region = self.open.iter_mut().rev().nth(inner.into()).and_then(Option::as_mut);
        let details = region.filter(|open| open.entry.is_some()).map(|open| open.details.get_or_insert_default());
        if let Some(details) = details.filter(|details| details.counts.len() < COUNT_LIMIT) {
            details.counts.push((name, count));
        }
        Ok(())
    }

    /// Hands over the calls that end with the awaited team.
    fn depart(&mut self, output: &mut Output, process: &mut Shared, at: i64, never_ended: bool) -> Result<()> {
        let (Some((team, first)), Some(thread)) = (self.awaited, self.row) else { return Ok(()) };
        self.place_activity(at);
        self.awaited = None;
        for position in (first..self.open.len()).rev() {
            if let Some(Open { named, start, place, .. }) = self.open[position].take_if(|open| open.is_openmp()) {
                let (span, depth) = (Span { start, end: self.after_last(at) }, (position - first) as i64);
                process.teams.depart(output, team, Leftover { thread, named, place, span, depth, never_ended })?;
            }
        }
        Ok(())
    }

    /// Of the innermost open call, unless there was no room for it.
    fn details(&mut self) -> Option<&mut Details> {
        Some(self.open.last_mut()?.as_mut()?.details.get_or_insert_default())
    }

    fn report(
        &mut self,
        output: &mut Output,
        process: &mut Shared,
        operation: record::Operation,
    ) -> Result<(), Refusal> {
        let record::Operation { source, correlation, device, stream, start, duration, deed } = operation;
        let (device, deed) =
            (self.device(&device)?, deed.resolve(|name| self.text(name).cloned(), |peer| self.device(&peer))?);
        let end = start.checked_add(duration).and_then(|end| i64::try_from(end).ok());
        let span = end.filter(|_| start != 0).map(|end| Span { start: start.cast_signed(), end });
        let now = output.timeline.now();
        let reporter =
            (process.identity.row(output)?, row_of(&mut self.row, self.tid, output, &mut process.identity, now)?);
        let counts = if source == Source::Hip { std::mem::take(&mut self.kernel_counts) } else { Vec::new() };
        let reported = Reported { source, reporter, device, stream, span, deed, counts };
        Ok(process.correlations.report(output, correlation, reported)?)
    }

    #[inline]
    fn begin(&mut self, output: &mut Output, process: &mut Shared, label: Label, after: u64) -> Result<(), Refusal> {
        if self.open.len() == NESTING_LIMIT {
            return Err(Refusal::Malformed);
        }
        let (start, place) = (self.time_after(output, after), self.stack.place());
        self.place_activity(start);
        let family = if is_runtime(label.source) { Family::Runtime } else { Family::Region };
        let open = self.admit(output, process, label, family, start)?.map(|(_, named)| {
            let entry =
                (family == Family::Region).then(|| output.summarizer.enter(&mut self.stack, named.summary, start));
            process.note_capture(named, start, true);
            Open { named, start, entry, place, details: None }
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
        let (Some(Open { named, start, entry, place, details }), Some(thread)) = (open, self.row) else {
            return Ok(());
        };
        let span = Span { start, end };
        process.note_capture(named, end, false);
        match entry {
            Some(entry) => output.summarizer.leave(&mut self.stack, entry, end, never_ended),
            None => output.summarizer.call(place, named.summary, span.duration(), never_ended),
        }
        if matches!(named.source, Source::Mpi | Source::Gloo) && is_communication(output.summarizer.text(named.summary))
        {
            process.messages.wait(span);
            process.messages.has_started_requests |= output.summarizer.text(named.summary).starts_with("MPI_Start");
        }
        let event = match details {
            Some(details) if !details.messages.is_empty() => {
                process.messages.take(output, named, span, &details.messages)?
            }
            Some(details) if !details.counts.is_empty() && output.has_room(16 * details.counts.len())? => {
                let is_outermost = self.open.iter().flatten().all(|outer| outer.named.summary != named.summary);
                let rows = (process.identity.row(output)?, &mut process.counters);
                let summed = is_outermost.then(|| (output.summarizer.text(named.summary), span.duration()));
                output.counters.write(&mut output.writer, rows, named, summed, &details.counts)?
            }
            Some(details) if !never_ended && details.counts.is_empty() => {
                let (event, link) = output.writer.call_event(named.category)?;
                let row = process.identity.row(output)?;
                let call = Call { source: named.source, process: row, thread, span, link: Some(link), place };
                details.write(output, process, call, event)?;
                event
            }
            details => {
                let traits = Traits { domain: named.domain, range: false, open: never_ended };
                output.losses.add(Gap::Unfinished, details.map_or(0, |details| details.effects.len() as u64));
                output.writer.shared_event(named.category, named.string, traits)?
            }
        };
        output.settle();
        if output.keeps_regions { output.writer.region(thread, span, named.string, event) } else { Ok(()) }
    }

    fn close_all(&mut self, output: &mut Output, process: &mut Shared, at: i64) -> Result<()> {
        self.depart(output, process, at, true)?;
        self.place_activity(at);
        while let Some(open) = self.open.pop() {
            let end = self.after_last(at);
            self.close(output, process, open, end, true)?;
        }
        Ok(())
    }

    pub fn end(&mut self, output: &mut Output, process: &mut Shared, at: i64) -> Result<()> {
        self.close_all(output, process, at)?;
        self.row.map(|row| self.activity.write_totals(output, row)).transpose()?;
        let chosen = process.thread_names.remove(&self.tid);
        let name = chosen.as_deref().or(self.kernel_name.as_deref());
        self.row.take().map_or(Ok(()), |row| output.writer.end_thread(row, name, at.max(self.last_time)))
    }

    /// `None` if it is left out, or the trace has no room.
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
        if !output.is_chosen(label.source, &name.text) {
            output.handed_over += 1;
            return Ok(None);
        } else if !output.admit(label.source, name.text.len())? {
            return Ok(None);
        }
        let named = match name.resolved {
            Some((last_label, last_family, named)) if (last_label, last_family) == (label, family) => named,
            _ => self.resolve(output, label, family)?,
        };
        Ok(Some((row_of(&mut self.row, self.tid, output, &mut process.identity, at)?, named)))
    }

    fn resolve(&mut self, output: &mut Output, label: Label, family: Family) -> Result<Named, Refusal> {
        let text = &**self.text(label.name)?;
        let domain = label.domain.map(|domain| self.text(domain).map(|domain| &**domain)).transpose()?;
        let site = domain.filter(|_| label.source == Source::OpenMp);
        let at_site = site.map(|site| tachos_analysis::openmp::name(text, output.sites.describe(site)));
        let (text, domain) = at_site.as_deref().map_or((text, domain), |text| (text, None));
        let named = Named {
            source: label.source,
            category: output.category(label.source, Category::Host)?,
            domain: domain.map(|domain| output.writer.string(domain)).transpose()?,
            string: output.writer.string(text)?,
            summary: output.summarizer.name(&qualified(domain, text), family),
            captures: output
                .capture
                .as_deref()
                .is_some_and(|capture| [text, &*qualified(domain, text)].contains(&capture)),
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
