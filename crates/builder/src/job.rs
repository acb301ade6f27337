//! Hands a journal's frames to their processes, and closes the books at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use tachos_analysis::{Counts, Summary, idle};
use tachos_journal::cpu::{CpuEvent, Method, Sampling, ThreadEvent};
use tachos_journal::{Frame, Hold, Host, Outcome, Session, Tail};
use tachos_trace::ranks::{Numbers, Rank};
use tachos_trace::{Node, Note, Pause, Provenance, Recording, Result, Span, State, Writer};
use tachos_wire::control::Loss;

use crate::listening::{Change, Listening};
use crate::losses::Gap;
use crate::naming::{Code, Naming};
use crate::output::Output;
use crate::process::{Identity, Process};
use crate::timeline::Timeline;
use crate::{Binaries, command_line, counts, sensors};

/// Typical costs to the program, for the estimate of overhead. `cargo xtask bench` sets the estimate beside a measurement.
const SAMPLE_COST_NS: u64 = 10_000;
const SWITCH_COST_NS: u64 = 300;

pub struct Job {
    session: Session,
    output: Output,
    processes: BTreeMap<u32, Process>,
    probe_losses: Vec<(Loss, u64)>,
    probe_ticks: u64,
    notes: BTreeSet<tachos_journal::Note>,
    holds: Vec<(Span, Hold)>,
    hold: Option<(i64, Hold)>,
    end: Option<(i64, Outcome)>,
    sampling: Option<Sampling>,
    naming: Naming,
    /// The command's own exec has been seen. The session has its arguments in full.
    has_started: bool,
    /// The times of the last two clock readings.
    readings: [i64; 2],
    /// What the kernel spent in the program's threads on samples and switches.
    sampling_cost_ns: u64,
    /// How much of the timeline is kept, if not all.
    kept: Option<Duration>,
    is_rank: bool,
}

impl Job {
    pub fn start(session: Session, mut writer: Writer) -> Result<Self> {
        let Host { machine_id, system_name, hostname, release, version, hardware_name, domain_name, .. } =
            &session.host;
        // Containers often have no machine id.
        let machine_id = if machine_id.is_empty() { hostname } else { machine_id };
        let node =
            writer.node(&Node { machine_id, system_name, hostname, release, version, hardware_name, domain_name })?;
        let mut output = Output::new(writer, node, Timeline::new(session.started), session.max_size);
        output.capture = session.capture_region.as_deref().map(|name| String::from_utf8_lossy(name).into());
        Ok(Self {
            output,
            session,
            processes: BTreeMap::new(),
            probe_losses: Vec::new(),
            probe_ticks: 0,
            notes: BTreeSet::new(),
            holds: Vec::new(),
            hold: None,
            end: None,
            sampling: None,
            naming: Naming::default(),
            has_started: false,
            readings: [i64::MIN; 2],
            sampling_cost_ns: 0,
            kept: None,
            is_rank: false,
        })
    }

    /// A copy that can be finished while this one goes on.
    pub fn fork(&mut self, destination: &Path) -> Result<Self> {
        Ok(Self {
            output: self.output.fork(destination)?,
            session: self.session.clone(),
            processes: self.processes.clone(),
            probe_losses: self.probe_losses.clone(),
            notes: self.notes.clone(),
            holds: self.holds.clone(),
            naming: self.naming.clone(),
            ..*self
        })
    }

    pub fn keep_only(&mut self, kept: Duration) {
        let cause = tachos_trace::Provenance::keeping(kept);
        self.notes.insert(tachos_journal::Note { source: "recording".into(), cause, fix: String::new() });
        (self.kept, self.output.keeps_regions) = (Some(kept), !kept.is_zero());
    }

    /// Drops the timeline but for the latest part.
    pub fn forget(&mut self, kept: Duration) -> Result<()> {
        let (output, now) = (&mut self.output, self.end.map(|end| end.0));
        let end = now
            .unwrap_or(output.timeline.now())
            .saturating_sub_unsigned(kept.as_nanos().try_into().unwrap_or(u64::MAX));
        // Calls that never ended are closed a moment after the end.
        let old = Span {
            start: self.session.started.monotonic as i64,
            end: end + if kept.is_zero() { 1_000_000 } else { 0 },
        };
        output.writer.forget(old, |agent, span| output.summarizer.busy(agent, span))
    }

    pub fn take(&mut self, frame: Frame<'_>) -> Result<()> {
        let output = &mut self.output;
        match frame {
            Frame::Start(_) | Frame::Diverted => {}
            Frame::Placement { process, cpus, rank } => {
                self.is_rank |= process == 0 && rank.is_some();
                if let Some(own) = self.processes.get_mut(&process) {
                    own.shared.messages.cpus = Numbers(cpus.into_iter().collect());
                    own.shared.messages.rank =
                        rank.map(|tachos_journal::Rank { number, size, job, launch, chosen }| Rank {
                            number,
                            size,
                            job: job.cast_signed(),
                            launch: launch.cast_signed(),
                            chosen,
                        });
                }
            }
            Frame::Clock(reading) => {
                output.timeline.push(reading);
                // The last flush has been read, and it looked at the buffers after the reading before its own.
                let [horizon, last] = self.readings;
                self.readings = [last, output.timeline.now()];
                self.processes.values_mut().try_for_each(|process| process.settle(output, horizon))?;
            }
            Frame::Process { process, pid, parent_pid, at, command } => {
                let identity = Identity {
                    pid,
                    parent_pid,
                    start: at as i64,
                    command: (command_line(command), at as i64),
                    row: None,
                };
                self.add_process(process, identity, command.is_empty())?;
            }
            Frame::Sampling(sampling) => self.sampling = Some(sampling),
            Frame::Cpu(events) => events.into_iter().try_for_each(|event| self.take_cpu(event))?,
            Frame::Choice(choice) => {
                let cause = format!("of AMD's sources only those were recorded that {} chose", choice.origin);
                self.notes.insert(tachos_journal::Note { source: "recording".into(), cause, fix: String::new() });
                output.choice = Some(choice);
            }
            Frame::Readings(readings) => self
                .processes
                .get_mut(&0)
                .map_or(Ok(()), |command| sensors::write_readings(output, command, readings))?,
            Frame::Usage { process, at, values } => {
                self.processes.get_mut(&process).map_or(Ok(()), |own| sensors::write_usage(output, own, at, values))?
            }
            Frame::HeapMethod(tachos_journal::heap::Method { interval, short_life_ns, watches_access }) => {
                output.writer.heap_method(tachos_trace::heap::Method { interval, short_life_ns, watches_access })?;
                output.heap_interval = interval;
            }
            Frame::Heap(update) => {
                if let Some(process) = self.processes.get_mut(&update.process) {
                    process.heap.take(output, &mut process.shared.identity, update)?;
                }
            }
            Frame::Counters(counters) => {
                output.counters.is_asked = true;
                counters.into_iter().for_each(|own| output.counters.describe(counts::info(own)))
            }
            Frame::SampledEvent(event) => {
                if let Some(command) = self.processes.get_mut(&0) {
                    let row = command.shared.identity.row(output)?;
                    output.writer.host_counter(row, &counts::info(event), true)?;
                }
            }
            Frame::Exec { process, at, command } => {
                if let Some(process) = self.processes.get_mut(&process) {
                    process.exec(output, at as i64, command_line(command))?;
                }
            }
            Frame::ProcessEnd { process, at } => {
                if let Some(process) = self.processes.remove(&process) {
                    process.end(output, at as i64)?;
                }
            }
            Frame::Records { process, tid, starts_chunk, bytes } => match self.processes.get_mut(&process) {
                Some(process) => process.take(output, tid, starts_chunk, bytes)?,
                None => output.losses.add(Gap::Unreadable, bytes.len() as u64),
            },
            Frame::Hold { at, hold } => {
                output.has_gaps |= hold.is_some();
                self.set_hold(at as i64, hold)
            }
            Frame::Totals { losses, probe_ticks } => {
                output.has_gaps |= losses.iter().any(|(_, count)| *count > 0);
                (self.probe_losses, self.probe_ticks) = (losses, probe_ticks)
            }
            Frame::Note(note) => _ = self.notes.insert(note),
            Frame::End { at, outcome } => self.end = Some((at as i64, outcome)),
        }
        Ok(())
    }

    fn add_process(&mut self, key: u32, mut identity: Identity, is_fork: bool) -> Result<()> {
        // A change of hold is journalled at once, and so may come before a process that is older.
        let recent = &self.holds[self.holds.partition_point(|(span, _)| span.end <= identity.start)..];
        let edges = recent.iter().flat_map(|(span, hold)| [(span.start, Some(*hold)), (span.end, None)]);
        let mut listening = Listening::new(self.output.capture.is_some());
        edges
            .chain(self.hold.map(|(at, hold)| (at, Some(hold))))
            .for_each(|(at, hold)| listening.change(at, Change::Hold(hold)));
        let mut parents = self.processes.values().rev().map(|parent| &parent.shared);
        if let Some(parent) = parents.find(|parent| is_fork && parent.identity.pid == identity.parent_pid) {
            identity.command.0.clone_from(&parent.identity.command.0);
            parent
                .listening
                .wish_at(identity.start)
                .inspect(|paused| listening.change(identity.start, Change::Wish { tid: 0, paused: *paused }));
        }
        let mut ancestors = self.processes.values().rev().map(|parent| &parent.shared);
        let parent = ancestors.find(|parent| parent.identity.pid == identity.parent_pid);
        let rank = parent.and_then(|parent| parent.messages.rank.clone());
        // The command itself is listed even if it records nothing.
        if key == 0 {
            identity.row(&mut self.output)?;
        }
        let mut process = Process::new(identity, listening);
        process.shared.messages.rank = rank;
        self.processes.insert(key, process);
        Ok(())
    }

    fn take_cpu(&mut self, event: CpuEvent) -> Result<()> {
        let output = &mut self.output;
        match event {
            CpuEvent::Module { id, module } => self.naming.module(output, id, module)?,
            CpuEvent::Code { id, module, address, function } => {
                self.naming.code(output, module, Code { frame: id, address, function })?
            }
            CpuEvent::Line { id, function, file, line } if output.has_room(function.len() + file.len())? => {
                output.writer.frame(id, 0, 0)?;
                output.writer.location(
                    id,
                    0,
                    if function.trim().is_empty() { "(unnamed)" } else { &function },
                    &file,
                    line,
                )?;
            }
            CpuEvent::Stack { id, parent, frame } if output.has_room(0)? => output.writer.stack(id, parent, frame)?,
            CpuEvent::Line { .. } | CpuEvent::Stack { .. } => {}
            CpuEvent::Thread { process, tid, at, what } => {
                self.sampling_cost_ns += match (self.sampling.map(|sampling| sampling.method), &what) {
                    (Some(Method::PerfEvents), ThreadEvent::Was { .. }) => SWITCH_COST_NS,
                    (_, ThreadEvent::Sample { .. } | ThreadEvent::EventSample { .. }) => SAMPLE_COST_NS,
                    _ => 0,
                };
                self.processes
                    .get_mut(&process)
                    .into_iter()
                    .for_each(|process| process.queue(tid, at as i64, what.clone()));
            }
            CpuEvent::Command { process: 0, .. } if !std::mem::replace(&mut self.has_started, true) => {}
            CpuEvent::Command { process, at, command } => {
                self.processes
                    .get_mut(&process)
                    .into_iter()
                    .for_each(|process| process.set_command(command_line(&command), at as i64));
            }
            CpuEvent::Lost { what, count } => output.losses.add(Gap::Sampler(what), count),
        }
        Ok(())
    }

    fn set_hold(&mut self, at: i64, hold: Option<Hold>) {
        self.processes.values_mut().for_each(|process| process.shared.listening.change(at, Change::Hold(hold)));
        let ended = std::mem::replace(&mut self.hold, hold.map(|hold| (at, hold)));
        self.holds.extend(ended.map(|(start, hold)| (Span { start, end: at }, hold)));
    }

    pub fn writer(&mut self) -> &mut Writer {
        &mut self.output.writer
    }

    /// Gives when and how the recording ended.
    pub fn end_processes(&mut self, is_live: bool) -> Result<(i64, State)> {
        let (end, state) = match self.end {
            Some((at, Outcome::Exited(status))) => (at, State::Exited(status)),
            Some((at, Outcome::Signalled(signal))) => (at, State::Signalled(signal)),
            Some((at, Outcome::Detached)) => (at, State::Detached),
            None => (self.output.timeline.now(), if is_live { State::Running } else { State::Unfinished }),
        };
        self.set_hold(end, None);
        for process in std::mem::take(&mut self.processes).into_values() {
            process.end(&mut self.output, end)?;
        }
        Ok((end, state))
    }

    /// Writes the last rows.
    pub fn finish(mut self, is_live: bool, tail: Option<Tail>, binaries: Binaries) -> Result<Writer> {
        let (end, state) = self.end_processes(is_live)?;
        match tail {
            Some(Tail { offset, bytes, damaged: true }) => {
                self.output.losses.add(Gap::JournalDamaged { offset }, bytes)
            }
            Some(Tail { bytes, .. }) if !is_live => self.output.losses.add(Gap::JournalCut, bytes),
            _ => {}
        }
        for (loss, count) in &self.probe_losses {
            self.output.losses.add(Gap::Probe(*loss), *count);
        }
        let started = UNIX_EPOCH + Duration::from_nanos(self.session.started.realtime);
        self.notes.extend(std::mem::take(&mut self.naming).finish(&mut self.output, binaries, started)?);
        self.kept.map(|kept| self.forget(kept)).transpose()?;
        let provenance = self.provenance(end, state);
        let mut output = self.output;
        output.writer.provenance(output.node, &provenance)?;
        output.writer.device_spans(|agent, span| output.summarizer.busy(agent, span))?;
        let mut free = output.free_bytes()?;
        let summary = output.summarizer.finish(&output.writer.agents()?).to_json();
        let counts = output.counters.has_counts.then(|| (Counts::KIND, output.counters.sums.to_json()));
        // A rank leaves it to a reader.
        let idle =
            (!self.is_rank).then(|| output.writer.inspect(|trace| idle::scan(trace, None, Span::ALL))?).transpose()?;
        let idle = idle.map(|devices| (idle::KIND, idle::to_json(&devices)));
        // Without them a report is slower, and no less right.
        for (kind, json) in [(Summary::KIND, summary)].into_iter().chain(counts).chain(idle) {
            if json.len() as u64 * 9 / 8 + 8192 < free {
                output.writer.store_summary(kind, &json)?;
                free -= json.len() as u64 * 9 / 8;
            }
        }
        Ok(output.writer)
    }

    fn provenance(&mut self, end_ns: i64, state: State) -> Provenance {
        let Self { session, output, .. } = self;
        let sources = output.sources();
        let events = u128::from(output.handed_over);
        let measured = output
            .timeline
            .nanoseconds(self.probe_ticks)
            .saturating_add(self.sampling_cost_ns + output.runtime_cost_ns);
        let overhead = events * u128::from(session.event_cost_ps) / 1000 + u128::from(measured);
        let recording = Recording {
            command: command_line(&session.command),
            start_ns: session.started.monotonic as i64,
            end_ns,
            start_unix_ns: session.started.realtime as i64,
            state,
            overhead_ns: overhead.try_into().unwrap_or(i64::MAX),
            tachos_version: session.tachos_version.clone(),
        };
        let notes = std::mem::take(&mut self.notes).into_iter();
        let mut notes: Vec<_> =
            notes.map(|note| Note { source: note.source, cause: note.cause, fix: note.fix }).collect();
        let mut note = |cause, fix: &str| notes.push(Note { source: "recording".into(), cause, fix: fix.into() });
        if let Some(name) = &output.capture {
            match events {
                0 => note(format!("no region named \"{name}\" was entered"), "give --capture-region its exact name"),
                _ => note(format!("a process was recorded only while it was in \"{name}\""), ""),
            }
        }
        if output.counters.is_asked && !output.counters.has_counts {
            let fix = "mark regions, or use --sample-on EVENT, or count the whole run with `tachos stat`";
            note("-e counted nothing, since no pushed region ended".into(), fix);
        }
        match output.program_pauses {
            0 => {}
            1 => note("the program paused its own recording once".into(), ""),
            times => note(format!("the program paused its own recording {times} times"), ""),
        }
        let losses = output.losses.explain(session.max_size.is_some());
        let unless = if output.program_resumed { ", except where the program resumed itself" } else { "" };
        let pauses = self.holds.iter().map(|(span, hold)| {
            let cause = match hold {
                Hold::StartPaused => format!("--start-paused{unless}"),
                Hold::Control => format!("tachos control{unless}"),
                Hold::Schedule => "--delay, --duration or --period".into(),
            };
            Pause { start_ns: span.start, end_ns: span.end, cause }
        });
        let sampling = self.sampling.map(|sampling| tachos_trace::Sampling {
            method: if sampling.method == Method::Timer { "timer" } else { "perf_event" }.into(),
            period_ns: sampling.period_ns as i64,
            stack_bytes: sampling.stack_bytes,
            python_period_ns: sampling.python_period_ns as i64,
        });
        Provenance { recording: Some(recording), sampling, sources, losses, notes, pauses: pauses.collect() }
    }
}
