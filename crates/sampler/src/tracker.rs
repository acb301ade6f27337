//! Follows the job's processes and threads, and turns what they do into events for the journal.

use std::io::Read;
use std::ops::Range;

use foldhash::HashMap;
use tachos_journal::cpu::{CpuEvent, Lost, ThreadEvent, ThreadState};
use tachos_wire::snapshot::{PC, Registers};

use crate::Registry;
use crate::python::{self, Python};
use crate::space::{Mapping, Space, executable_lines};
use crate::stacks::{Stacks, Subject};

const PRELOAD_FILE: &[u8] = b"libtachos_preload.so";
const COMMAND_BYTES: u64 = 4096;

#[derive(Default)]
struct Process {
    key: u32,
    space: Space,
    /// Mappings may have been missed, so `/proc` has to be asked.
    is_stale: bool,
    jit_module: Option<u32>,
    is_python: bool,
    /// The program's name, from its exec until the preloaded library is mapped.
    without_probe: Option<Vec<u8>>,
    threads: HashMap<u32, Thread>,
}

#[derive(Default)]
struct Thread {
    /// And since when. `None` where switches are not seen.
    state: Option<(ThreadState, u64)>,
    name: Vec<u8>,
}

/// What is on its way to the journal.
#[derive(Default)]
pub struct Output {
    pub events: Vec<CpuEvent>,
    /// Programs that ran without the probe.
    pub unprobed: Vec<String>,
    /// Outside the scheduled windows, or at the size limit.
    pub is_muted: bool,
    /// The time that threads were seen to run, muted or not.
    pub running_ns: u64,
}

pub struct Tracker {
    processes: HashMap<u32, Process>,
    pub stacks: Stacks,
    pub python: Python,
    pub output: Output,
}

/// One thread at one moment.
pub struct Task<'a> {
    pid: u32,
    tid: u32,
    at: u64,
    process: &'a mut Process,
    stacks: &'a mut Stacks,
    python: &'a mut Python,
    output: &'a mut Output,
}

impl Tracker {
    pub fn new(python: Python) -> Self {
        Self { processes: HashMap::default(), stacks: Stacks::default(), python, output: Output::default() }
    }

    /// A process that the recorder knows already.
    pub fn adopt(&mut self, pid: u32, key: u32) {
        if !self.is(pid, key) {
            self.processes.insert(pid, Process { key, ..Process::default() });
        }
    }

    pub fn is(&self, pid: u32, key: u32) -> bool {
        self.processes.get(&pid).is_some_and(|known| known.key == key)
    }

    pub fn known(&mut self, pid: u32, tid: u32, at: u64) -> Option<Task<'_>> {
        let Self { processes, stacks, python, output } = self;
        Some(Task { pid, tid, at, process: processes.get_mut(&pid)?, stacks, python, output })
    }

    /// It also takes in a process whose fork was lost.
    pub fn task(&mut self, registry: &mut dyn Registry, pid: u32, tid: u32, at: u64) -> Task<'_> {
        let Self { processes, stacks, python, output } = self;
        let found = || Process { key: registry.found(pid, 0, at), is_stale: true, ..Process::default() };
        Task { pid, tid, at, process: processes.entry(pid).or_insert_with(found), stacks, python, output }
    }

    pub fn fork(
        &mut self,
        registry: &mut dyn Registry,
        (parent_pid, parent_tid): (u32, u32),
        (pid, tid): (u32, u32),
        at: u64,
    ) {
        let parent = self.processes.get(&parent_pid);
        let name = parent.and_then(|parent| Some(parent.threads.get(&parent_tid)?.name.clone())).unwrap_or_default();
        if pid != parent_pid {
            let (space, is_python) = parent.map(|parent| (parent.space.clone(), parent.is_python)).unwrap_or_default();
            let (key, is_stale) = (registry.found(pid, parent_pid, at), parent.is_none_or(|parent| parent.is_stale));
            self.processes.insert(pid, Process { key, space, is_stale, is_python, ..Process::default() });
            if is_python {
                self.python.watch(pid);
            }
        }
        let mut task = self.task(registry, pid, tid, at);
        task.rename(&name);
        task.enter(ThreadState::Preempted);
    }

    pub fn switch(&mut self, pid: u32, tid: u32, at: u64, state: ThreadState) {
        let Some(mut task) = self.known(pid, tid, at) else { return };
        let Some(thread) = task.process.threads.get_mut(&tid) else { return };
        // Two of a kind in a row mean that a switch was lost, and the time between them is not known.
        thread.state.take_if(|(before, _)| (*before == ThreadState::Running) == (state == ThreadState::Running));
        task.enter(state);
    }

    pub fn exit(&mut self, registry: &mut dyn Registry, pid: u32, tid: u32, at: u64) {
        let Some(mut task) = self.known(pid, tid, at) else { return };
        task.end();
        if task.process.threads.is_empty() {
            let key = task.process.key;
            registry.ended(key, at);
            self.retire(pid, key, at);
        }
    }

    pub fn retire(&mut self, pid: u32, key: u32, at: u64) {
        if let Some(mut task) = self.known(pid, pid, at).filter(|task| task.process.key == key) {
            task.end_program();
            self.processes.remove(&pid);
        }
    }

    /// Journals each thread's current state up to now, so that a long sleep shows before it ends.
    pub fn checkpoint(&mut self, at: u64) {
        for process in self.processes.values_mut() {
            for (tid, thread) in &mut process.threads {
                if let Some((state, _)) = thread.state {
                    thread.enter(state, process.key, *tid, at, &mut self.output);
                }
            }
        }
    }

    pub fn lose(&mut self, what: Lost, count: u64) {
        if count > 0 {
            self.output.events.push(CpuEvent::Lost { what, count });
            self.processes.values_mut().for_each(|process| process.is_stale |= what == Lost::SchedulerRecords);
        }
    }

    pub fn take_python_samples(&mut self) {
        while let Some(sample) = self.python.next_sample() {
            let Some(task) = self.known(sample.pid, sample.tid, sample.at).filter(|task| !task.output.is_muted) else {
                continue;
            };
            let stack = task.stacks.python(sample.frames, &mut task.output.events);
            { task }.emit(ThreadEvent::PythonSample { stack, weight: sample.weight });
        }
        let failed = self.python.take_failures();
        self.lose(Lost::PythonSamples, failed);
    }

    pub fn retire_all(&mut self, at: u64) {
        let all: Vec<_> = self.processes.iter().map(|(pid, process)| (*pid, process.key)).collect();
        all.into_iter().for_each(|(pid, key)| self.retire(pid, key, at));
    }
}

impl Thread {
    fn enter(&mut self, next: ThreadState, process: u32, tid: u32, at: u64, output: &mut Output) {
        let (state, since) = self.state.unwrap_or((next, at));
        self.state = Some((next, at.max(since)));
        output.running_ns += if state == ThreadState::Running { at.saturating_sub(since) } else { 0 };
        if at > since && !output.is_muted {
            output.events.push(CpuEvent::Thread {
                process,
                tid,
                at,
                what: ThreadEvent::Was { state, duration: at - since },
            });
        }
    }
}

impl Task<'_> {
    fn emit(&mut self, what: ThreadEvent) {
        self.output.events.push(CpuEvent::Thread { process: self.process.key, tid: self.tid, at: self.at, what });
    }

    /// For where switches are not seen.
    pub fn ran_for(&mut self, duration: u64) {
        self.output.running_ns = self.output.running_ns.saturating_add(duration);
        self.emit(ThreadEvent::Was { state: ThreadState::Running, duration });
    }

    pub fn enter(&mut self, state: ThreadState) {
        self.process.threads.entry(self.tid).or_default().enter(
            state,
            self.process.key,
            self.tid,
            self.at,
            self.output,
        );
    }

    pub fn rename(&mut self, name: &[u8]) {
        let thread = self.process.threads.entry(self.tid).or_default();
        if thread.name != name {
            thread.name = name.into();
            self.emit(ThreadEvent::Name(name.into()));
        }
    }

    pub fn end(&mut self) {
        if let Some(mut thread) = self.process.threads.remove(&self.tid) {
            thread.enter(ThreadState::Asleep, self.process.key, self.tid, self.at, self.output);
            self.emit(ThreadEvent::End);
        }
    }

    /// Ends every thread but `survivor`.
    fn end_threads(&mut self, survivor: Option<u32>) {
        let (own, others) = (self.tid, self.process.threads.keys().copied().filter(|tid| Some(*tid) != survivor));
        for tid in others.collect::<Vec<_>>() {
            self.tid = tid;
            self.end();
        }
        self.tid = own;
    }

    fn forget_program(&mut self) {
        // One with no more than itself, the dynamic loader and the vDSO may have been killed while it was loading.
        let was_loading = self.process.space.len() == 3;
        if let Some(name) = self.process.without_probe.take().filter(|_| !was_loading && !self.process.is_stale) {
            self.output.unprobed.push(String::from_utf8_lossy(&name).into());
        }
        if std::mem::take(&mut self.process.is_python) {
            self.python.forget(self.pid);
        }
        (self.process.space, self.process.jit_module) = Default::default();
    }

    fn end_program(&mut self) {
        self.end_threads(None);
        self.forget_program();
    }

    pub fn exec(&mut self, name: &[u8]) {
        self.end_threads(Some(self.tid));
        self.forget_program();
        (self.process.without_probe, self.process.is_stale) = (Some(name.into()), false);
        self.rename(name);
        self.enter(ThreadState::Running);
        // By now it may be gone, or be yet another program.
        let mut command = Vec::new();
        if std::fs::read(format!("/proc/{}/comm", self.pid)).is_ok_and(|now| now.strip_suffix(b"\n") == Some(name)) {
            let file = std::fs::File::open(format!("/proc/{}/cmdline", self.pid));
            let _ = file.and_then(|file| file.take(COMMAND_BYTES).read_to_end(&mut command));
        }
        let command = if command.is_empty() { name.into() } else { command };
        self.output.events.push(CpuEvent::Command { process: self.process.key, at: self.at, command });
    }

    pub fn map(&mut self, range: Range<u64>, offset: u64, inode: u64, path: &[u8]) {
        self.process.space.insert(Mapping {
            range,
            offset,
            module: self.stacks.modules.identify(self.pid, path, inode),
        });
        let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if name == PRELOAD_FILE {
            self.process.without_probe = None;
        }
        if python::is_interpreter(name) && !std::mem::replace(&mut self.process.is_python, true) {
            self.python.watch(self.pid);
        }
    }

    /// What is known stays if the process is gone.
    pub fn read_maps(&mut self) {
        let maps = std::fs::read(format!("/proc/{}/task/{}/maps", self.pid, self.tid));
        let maps = maps.or_else(|_| std::fs::read(format!("/proc/{}/maps", self.pid))).unwrap_or_default();
        executable_lines(&maps).for_each(|(range, offset, inode, path)| self.map(range, offset, inode, path));
        self.process.is_stale = false;
    }

    /// For where new mappings are not reported.
    pub fn start_again(&mut self) {
        self.forget_program();
        self.read_maps();
    }

    pub fn sample(&mut self, registers: Registers, stack: &[u8], weight: u64) {
        if let Some((stack, is_cut)) = self.unwind(registers, stack) {
            self.emit(ThreadEvent::Sample { stack, weight, is_cut });
        }
    }

    pub fn sample_event(&mut self, registers: Registers, stack: &[u8], weight: u64) {
        if let Some((stack, is_cut)) = self.unwind(registers, stack) {
            self.emit(ThreadEvent::EventSample { stack, weight, is_cut });
        }
    }

    fn unwind(&mut self, registers: Registers, stack: &[u8]) -> Option<(u64, bool)> {
        if self.output.is_muted {
            return None;
        }
        if self.process.is_stale || self.process.space.find(registers[PC]).is_none() {
            self.read_maps();
        }
        let subject = Subject { pid: self.pid, space: &self.process.space, jit_module: &mut self.process.jit_module };
        Some(self.stacks.native(subject, registers, stack, &mut self.output.events))
    }
}
