//! Reads CPython's frames from outside, with py-spy, on a thread of its own. The program is never paused.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};
use tachos_journal::Note;
use tachos_wire::clock::Clock;

const THREAD_NAME: &str = "tachos-python";
/// With many interpreters the rate drops, so that reading them takes at most one part in this of a CPU.
const DUTY: u32 = 10;
/// A stack can change while it is read.
const READS: usize = 4;
/// An interpreter needs a moment to start. The pause doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const ATTACH_TRIES: u32 = 8;
/// Every report says that an interpreter's start is missed. A longer gap than this is counted as lost samples.
const USUAL_START: Duration = Duration::from_millis(400);
/// Where glibc keeps a thread's id in what `pthread_t` points to. CPython 3.10 keeps only that.
const TID_OFFSET: u64 = if cfg!(target_arch = "aarch64") { 0xd0 } else { 0x2d0 };

pub fn is_interpreter(file_name: &[u8]) -> bool {
    let version = file_name.strip_prefix(b"python");
    file_name.starts_with(b"libpython3.")
        || version.is_some_and(|rest| rest.iter().all(|byte| b"0123456789.dt".contains(byte)))
}

pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub at: u64,
    pub weight: u64,
    /// Function, file and line, innermost first.
    pub frames: Vec<(String, String, u32)>,
}

#[derive(Default)]
struct Shared {
    is_muted: AtomicBool,
    failures: AtomicU64,
    notes: Mutex<Vec<Note>>,
}

enum Order {
    Watch(u32),
    Forget(u32),
}

pub struct Python {
    period: Option<Duration>,
    clock: Clock,
    shared: Arc<Shared>,
    /// Started for the first interpreter.
    reader: Option<(Sender<Order>, Receiver<Sample>)>,
}

impl Python {
    pub fn new(period: Option<Duration>, clock: Clock) -> Self {
        Self { period, clock, shared: Arc::default(), reader: None }
    }

    pub fn watch(&mut self, pid: u32) {
        let Some(period) = self.period else { return };
        let (orders, _) = self.reader.get_or_insert_with(|| {
            let ((orders, given), (samples, taken)) = (channel(), sync_channel(16_384));
            let (shared, clock) = (self.shared.clone(), self.clock);
            // py-spy can panic on memory that changes under it, which is a failed read and no news for the user.
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |info| {
                if std::thread::current().name() != Some(THREAD_NAME) {
                    usual(info);
                }
            }));
            let work = move || Reader { period, clock, shared, samples, interpreters: BTreeMap::new() }.run(&given);
            if let Err(error) = std::thread::Builder::new().name(THREAD_NAME.into()).spawn(work) {
                self.shared.note(format!("no thread could be started: {error}"), "raise ulimit -u");
            }
            (orders, taken)
        });
        let _ = orders.send(Order::Watch(pid));
    }

    pub fn forget(&self, pid: u32) {
        self.reader.as_ref().map(|(orders, _)| orders.send(Order::Forget(pid)));
    }

    pub fn set_muted(&self, is_muted: bool) {
        self.shared.is_muted.store(is_muted, Relaxed);
    }

    pub fn next_sample(&self) -> Option<Sample> {
        self.reader.as_ref()?.1.try_recv().ok()
    }

    pub fn take_failures(&self) -> u64 {
        self.shared.failures.swap(0, Relaxed)
    }

    pub fn take_notes(&self) -> Vec<Note> {
        self.shared.notes.lock().map(|mut notes| std::mem::take(&mut *notes)).unwrap_or_default()
    }
}

impl Shared {
    fn note(&self, cause: String, fix: &str) {
        let _ = self
            .notes
            .lock()
            .map(|mut notes| notes.push(Note { source: "Python stacks".into(), cause, fix: fix.into() }));
    }
}

enum Interpreter {
    Waiting {
        since: Instant,
        until: Instant,
        tries: u32,
    },
    /// `failures` are only counted once a later read works: an interpreter that is shutting down has lost nothing.
    Attached {
        spy: Box<PythonSpy>,
        last_read: Option<u64>,
        failures: u64,
    },
    Unreadable,
}

struct Reader {
    period: Duration,
    clock: Clock,
    shared: Arc<Shared>,
    samples: SyncSender<Sample>,
    interpreters: BTreeMap<u32, Interpreter>,
}

impl Reader {
    fn run(mut self, orders: &Receiver<Order>) {
        let mut next_round = Instant::now();
        loop {
            let pause = if self.interpreters.is_empty() {
                Duration::MAX
            } else {
                next_round.saturating_duration_since(Instant::now())
            };
            match orders.recv_timeout(pause) {
                Ok(Order::Watch(pid)) => {
                    self.interpreters.insert(
                        pid,
                        Interpreter::Waiting { since: Instant::now(), until: Instant::now() + FIRST_PAUSE, tries: 0 },
                    );
                }
                Ok(Order::Forget(pid)) => _ = self.interpreters.remove(&pid),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let (began, mut interpreters) = (Instant::now(), std::mem::take(&mut self.interpreters));
                    let cpu_before = thread_cpu_time();
                    interpreters.iter_mut().for_each(|(pid, interpreter)| self.read(*pid, interpreter));
                    next_round = began + self.period.max((thread_cpu_time() - cpu_before) * DUTY);
                    // Attaching is slow, so it takes only the time that is left.
                    let mut waiting = interpreters.iter_mut();
                    while let Some((pid, interpreter)) = waiting.next().filter(|_| Instant::now() < next_round) {
                        self.attach(*pid, interpreter);
                    }
                    self.interpreters = interpreters;
                }
            }
        }
    }

    fn attach(&self, pid: u32, interpreter: &mut Interpreter) {
        let Interpreter::Waiting { since, until, tries } = *interpreter else { return };
        if self.shared.is_muted.load(Relaxed) {
            *interpreter = Interpreter::Waiting { since: Instant::now(), until, tries };
            return;
        }
        if Instant::now() < until {
            return;
        }
        let config =
            Config { blocking: LockingStrategy::NonBlocking, collect_thread_names: false, ..Config::default() };
        *interpreter = match catch_unwind(|| PythonSpy::new(pid as i32, &config)) {
            Ok(Ok(spy)) => {
                let missed = since.elapsed().saturating_sub(USUAL_START).div_duration_f64(self.period);
                Interpreter::Attached { spy: spy.into(), last_read: None, failures: missed as u64 }
            }
            failed => {
                let cause = failed.map_or("its memory is not as expected".into(), |error| {
                    error.err().map(|error| error.root_cause().to_string()).unwrap_or_default()
                });
                let is_denied = cause.contains("not permitted") || cause.contains("denied");
                if is_denied || tries + 1 == ATTACH_TRIES {
                    let fix = if is_denied {
                        "allow process_vm_readv, and set kernel.yama.ptrace_scope to 0 or 1"
                    } else {
                        ""
                    };
                    self.shared.note(format!("an interpreter could not be read: {cause}"), fix);
                    Interpreter::Unreadable
                } else {
                    Interpreter::Waiting { since, until: Instant::now() + FIRST_PAUSE * (1 << tries), tries: tries + 1 }
                }
            }
        };
    }

    fn read(&self, pid: u32, interpreter: &mut Interpreter) {
        let Interpreter::Attached { spy, last_read, failures } = interpreter else { return };
        if self.shared.is_muted.load(Relaxed) {
            *last_read = None;
            return;
        }
        let traces = (0..READS).find_map(|_| catch_unwind(AssertUnwindSafe(|| spy.get_stack_traces())).ok()?.ok());
        let at = self.clock.monotonic();
        let weight = last_read.replace(at).map_or(self.period.as_nanos() as u64, |last| at - last);
        let Some(traces) = traces else { return *failures += 1 };
        self.shared.failures.fetch_add(std::mem::take(failures), Relaxed);
        for trace in traces.into_iter().filter(|trace| !trace.frames.is_empty()) {
            let tid = thread_id(pid, &trace).unwrap_or(pid);
            let frames =
                trace.frames.into_iter().map(|frame| (frame.name, frame.filename, frame.line.max(0) as u32)).collect();
            if self.samples.try_send(Sample { pid, tid, at, weight, frames }).is_err() {
                self.shared.failures.fetch_add(1, Relaxed);
            }
        }
    }
}

/// The id that CPython keeps is its parent's in some forked children, so it is checked.
fn thread_id(pid: u32, trace: &StackTrace) -> Option<u32> {
    let exists = |tid: &u32| *tid == pid || std::path::Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
    trace.os_thread_id.map(|tid| tid as u32).filter(exists).or_else(|| {
        let mut tid = [0; 4];
        std::fs::File::open(format!("/proc/{pid}/mem"))
            .ok()?
            .read_exact_at(&mut tid, trace.thread_id.checked_add(TID_OFFSET)?)
            .ok()?;
        Some(u32::from_ne_bytes(tid)).filter(exists)
    })
}

fn thread_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
