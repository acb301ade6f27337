//! Hands a journal's frames to their processes, and closes the books at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tachos_analysis::Summary;
use tachos_journal::{Frame, Hold, Host, Outcome, Session, Tail};
use tachos_trace::{Node, Note, Pause, Provenance, Recording, Result, Span, State, Writer};
use tachos_wire::control::Loss;

use crate::command_line;
use crate::losses::Gap;
use crate::output::Output;
use crate::process::Process;
use crate::timeline::Timeline;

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
}

impl Job {
    pub fn start(session: Session, trace: &Path) -> Result<Self> {
        let mut writer = Writer::create(trace)?;
        let Host { machine_id, system_name, hostname, release, version, hardware_name, domain_name, .. } =
            &session.host;
        // Containers often have no machine id.
        let machine_id = if machine_id.is_empty() { hostname } else { machine_id };
        let node =
            writer.node(&Node { machine_id, system_name, hostname, release, version, hardware_name, domain_name })?;
        Ok(Self {
            output: Output::new(writer, node, Timeline::new(session.started), session.max_size),
            session,
            processes: BTreeMap::new(),
            probe_losses: Vec::new(),
            probe_ticks: 0,
            notes: BTreeSet::new(),
            holds: Vec::new(),
            hold: None,
            end: None,
        })
    }

    pub fn take(&mut self, frame: Frame<'_>) -> Result<()> {
        let output = &mut self.output;
        match frame {
            Frame::Start(_) => {}
            Frame::Clock(reading) => output.timeline.push(reading),
            Frame::Process { process: key, pid, parent_pid, at, command } => {
                let mut process = Process::new(pid, parent_pid, at as i64, command_line(command));
                // The command itself is listed even if it records nothing.
                if key == 0 {
                    process.row(output)?;
                }
                self.processes.insert(key, process);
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
            Frame::Hold { at, hold } => self.set_hold(at as i64, hold),
            Frame::Totals { losses, probe_ticks } => (self.probe_losses, self.probe_ticks) = (losses, probe_ticks),
            Frame::Note(note) => _ = self.notes.insert(note),
            Frame::End { at, outcome } => self.end = Some((at as i64, outcome)),
        }
        Ok(())
    }

    fn set_hold(&mut self, at: i64, hold: Option<Hold>) {
        let ended = std::mem::replace(&mut self.hold, hold.map(|hold| (at, hold)));
        self.holds.extend(ended.map(|(start, hold)| (Span { start, end: at }, hold)));
    }

    pub fn finish(mut self, is_live: bool, tail: Option<Tail>) -> Result<()> {
        let (end, state) = match self.end {
            Some((at, Outcome::Exited(status))) => (at, State::Exited(status)),
            Some((at, Outcome::Signalled(signal))) => (at, State::Signalled(signal)),
            None => (self.output.timeline.now(), if is_live { State::Running } else { State::Unfinished }),
        };
        self.set_hold(end, None);
        for process in std::mem::take(&mut self.processes).into_values() {
            process.end(&mut self.output, end)?;
        }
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
        let provenance = self.provenance(end, state);
        let mut output = self.output;
        output.writer.provenance(output.node, &provenance)?;
        output.writer.device_spans(|agent, span| output.summarizer.busy(agent, span))?;
        let free = output.free_bytes()?;
        let summary = output.summarizer.finish(&output.writer.agents()?).to_json();
        // Without it a report is slower, and no less right.
        if summary.len() as u64 * 9 / 8 + 8192 < free {
            output.writer.store_summary(Summary::KIND, &summary)?;
        }
        output.writer.finish()
    }

    fn provenance(&mut self, end_ns: i64, state: State) -> Provenance {
        let Self { session, output, .. } = self;
        let sources = output.sources();
        let events: u128 = sources.iter().map(|source| source.events as u128).sum();
        let overhead = events * u128::from(session.event_cost_ps) / 1000
            + u128::from(output.timeline.nanoseconds(self.probe_ticks));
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
        if let Some(name) = session.capture_region.as_deref().map(String::from_utf8_lossy) {
            match events {
                0 => note(format!("no region named \"{name}\" was entered"), "give --capture-region its exact name"),
                _ => note(format!("a process was recorded only while it was in \"{name}\""), ""),
            }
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
        Provenance { recording: Some(recording), sources, losses, notes, pauses: pauses.collect() }
    }
}
