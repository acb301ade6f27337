//! Collects the device times of finished commands from their events.
//!
//! Event callbacks would be simpler, but a driver may run them after `clFinish` has returned, too late for a process
//! that then exits. So the waiting thread collects, and a thread of ours sees to what nobody waits for.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tachos_wire::control::Loss;
use tachos_wire::record::{Finish, Record};

use super::abi::{self, Handle, info};
use super::functions::{clGetEventInfo, clGetEventProfilingInfo, clReleaseEvent, next};
use super::queues::Queue;
use super::state;
use crate::{keeping_errno, lock, recording, thread};

/// A launching thread collects each time its queue has this many more commands, which bounds the events held.
const BATCH: usize = 256;
/// How many unfinished commands of an out-of-order queue a waiting thread looks past.
const PATIENCE: usize = 32;
/// A collector may be stuck behind a driver lock that the waiting thread holds, so no wait for one is endless.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// Set once the driver may be shutting down.
static EXITING: AtomicBool = AtomicBool::new(false);

/// One reference to the event is the probe's.
#[derive(Clone, Copy)]
pub struct Command {
    pub event: Handle,
    pub link: u64,
}

#[derive(Default)]
pub struct InFlight {
    commands: Mutex<VecDeque<Command>>,
    collecting: AtomicBool,
}

/// The sole right to take commands out.
pub struct Turn<'a>(&'a InFlight);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.collecting.store(false, Release);
    }
}

impl InFlight {
    fn try_turn(&self) -> Option<Turn<'_>> {
        (!self.collecting.swap(true, Acquire)).then(|| Turn(self))
    }

    pub fn take_turn(&self) -> Option<Turn<'_>> {
        self.try_turn().or_else(|| {
            let began = Instant::now();
            let tries = std::iter::repeat_with(std::thread::yield_now);
            tries.take_while(|()| began.elapsed() < LONGEST_WAIT).find_map(|()| self.try_turn())
        })
    }

    pub fn holds(&self, event: Handle) -> bool {
        lock(&self.commands).iter().any(|command| command.event == event)
    }

    fn len(&self) -> usize {
        lock(&self.commands).len()
    }
}

impl Turn<'_> {
    /// Stops after `patience` unfinished commands. An in-order queue has no finished ones behind the first.
    fn collect(&self, queue: &Queue, mut patience: usize) {
        let commands = &self.0.commands;
        for _ in 0..self.0.len() {
            let Some(command) = lock(commands).front().copied() else { break };
            if write_if_over(command) {
                lock(commands).pop_front();
                // SAFETY: this reference is the probe's.
                unsafe { next(clReleaseEvent, &[command.event]) };
            } else if queue.out_of_order.load(Relaxed) && patience > 0 {
                patience -= 1;
                lock(commands).rotate_left(1);
            } else {
                break;
            }
        }
    }
}

fn write_if_over(command: Command) -> bool {
    // SAFETY: the probe holds a reference to the event.
    let status = unsafe { info(clGetEventInfo, command.event, abi::EVENT_STATUS) };
    if status.is_some_and(|status: i32| status > abi::COMPLETE) {
        return false;
    }
    // SAFETY: as above.
    let time = |which| unsafe { info::<u64>(clGetEventProfilingInfo, command.event, which) };
    let times = (status == Some(abi::COMPLETE)).then(|| time(abi::PROFILING_START).zip(time(abi::PROFILING_END)));
    let (start, end) = times.flatten().filter(|(start, end)| 0 < *start && start <= end).unwrap_or_else(|| {
        recording::get().control.count(Loss::Untimed);
        (0, 0)
    });
    let queued = time(abi::PROFILING_QUEUED).unwrap_or(0);
    thread::with(|thread| {
        thread.write_closing(&Record::Finish(Finish { link: command.link, queued, start, end, seen: thread.ticks() }));
    });
    true
}

/// Collects on one of the program's threads, and counts the time as overhead.
pub fn collect(queue: &Queue) {
    if queue.in_flight.len() == 0 {
        return;
    }
    let recording = recording::get();
    let began = recording.clock.ticks();
    keeping_errno(|| queue.in_flight.take_turn().inspect(|turn| turn.collect(queue, PATIENCE)));
    recording.control.add_probe_ticks(recording.clock.ticks().saturating_sub(began));
}

fn busy_queues() -> Vec<Arc<Queue>> {
    lock(&state::get().queues).values().filter(|queue| queue.in_flight.len() > 0).cloned().collect()
}

/// The program has waited for one queue, or with `None` for work on any.
pub fn after_wait(queue: Option<Handle>) {
    match queue {
        Some(handle) => Queue::known(handle).iter().for_each(|queue| collect(queue)),
        None => busy_queues().iter().for_each(|queue| collect(queue)),
    }
}

pub fn watch(queue: &Queue, command: Command) {
    let waiting = {
        let mut commands = lock(&queue.in_flight.commands);
        commands.push_back(command);
        commands.len()
    };
    if waiting % BATCH == 0 {
        collect(queue);
    }
    if !state::get().harvester_running.swap(true, SeqCst) {
        keeping_errno(start_harvester);
    }
}

fn start_harvester() {
    // Registered after the driver's own handlers, so it runs before them.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(finish) };
    }
    if let Err(error) = crate::spawn(harvest_until_idle) {
        let cause =
            format!("no thread could be started ({error}), so commands are only recorded once they are waited for");
        recording::get().note("OpenCL", &cause, "raise the limit on threads");
    }
}

/// Ends when nothing has been in flight for long, or soon if the main thread has left: it must not keep a process alive.
fn harvest_until_idle() {
    const LINGER: Duration = Duration::from_secs(600);
    const LOOK: Duration = Duration::from_millis(500);
    let (running, mut idle, mut looked) = (&state::get().harvester_running, Duration::ZERO, Duration::ZERO);
    while !EXITING.load(SeqCst) {
        let rest = (recording::get().control.flush_interval() / 2).min(LOOK);
        std::thread::sleep(rest);
        let queues = busy_queues();
        for queue in &queues {
            let turn = queue.in_flight.try_turn().filter(|_| !EXITING.load(SeqCst));
            turn.inspect(|turn| turn.collect(queue, usize::MAX));
        }
        (idle, looked) = if queues.is_empty() { (idle + rest, looked) } else { Default::default() };
        if idle >= looked + LOOK {
            looked = idle;
            if idle >= LINGER || has_main_thread_left() {
                running.store(false, SeqCst);
                if busy_queues().is_empty() || running.swap(true, SeqCst) {
                    return;
                }
            }
        }
    }
}

fn has_main_thread_left() -> bool {
    let stat = std::fs::read("/proc/self/stat");
    !stat.is_ok_and(|stat| stat.rsplit(|byte| *byte == b')').next().is_some_and(|rest| !rest.starts_with(b" Z")))
}

/// Takes what has finished, and keeps the harvester out of the driver from now on.
pub extern "C" fn finish() {
    if EXITING.swap(true, SeqCst) {
        return;
    }
    let queues: Vec<_> = lock(&state::get().queues).values().cloned().collect();
    for queue in queues {
        queue.in_flight.take_turn().inspect(|turn| turn.collect(&queue, usize::MAX));
    }
}
