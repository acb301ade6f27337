//! Reads sensors and the processes' accounts on a thread of its own, since a driver may take long to answer.

mod devices;
mod processes;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use devices::Devices;
use processes::{Accounts, Switches};
use rustix::time::{ClockId, clock_gettime};
use tachos_journal::Frame;

/// Also the wait before GPUs are looked for, so that a short command never loads a vendor's library.
const DEVICE_INTERVAL: Duration = Duration::from_millis(100);
const PROCESS_INTERVAL: Duration = Duration::from_millis(500);
/// The parts of a core that each kind of look may take. With the waking up and the journal, they stay under 0.2%.
const ENERGY_SHARE: f64 = 0.0005;
const SENSOR_SHARE: f64 = 0.0002;
const PROCESS_SHARE: f64 = 0.0002;
const SWITCH_SHARE: f64 = 0.0001;
/// How long the trace waits for the last reading of energy.
const LAST_LOOK: Duration = Duration::from_millis(50);
/// How long tachos's exit waits for a call into a driver.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Off,
    /// As often as a fixed share of a core allows.
    Thrifty,
    Every(Duration),
}

/// The journal's number of each living process, and its pid.
type Living = Vec<(u32, u32)>;

#[derive(Default)]
struct Shared {
    living: Mutex<Living>,
    has_energy: AtomicBool,
}

pub struct Timeline {
    running: Option<Sender<()>>,
    frames: Receiver<Frame<'static>>,
    shared: Arc<Shared>,
}

impl Timeline {
    pub fn start(pace: Pace) -> Self {
        let ((running, ended), (sender, frames), shared) = (channel(), channel(), Arc::<Shared>::default());
        if pace != Pace::Off {
            let (thread, shared) = (std::thread::Builder::new().name("tachos-timeline".into()), shared.clone());
            let _ = thread.spawn(move || watch(pace, &shared, &ended, &sender));
        }
        Self { running: Some(running), frames, shared }
    }

    pub fn follow(&self, living: impl Iterator<Item = (u32, u32)>) {
        *self.shared.living.lock().unwrap_or_else(PoisonError::into_inner) = living.collect();
    }

    pub fn take(&self) -> impl Iterator<Item = Frame<'static>> {
        self.frames.try_iter()
    }

    /// Gives a last reading of energy, so that the last regions have theirs.
    pub fn stop(&mut self) -> impl Iterator<Item = Frame<'static>> {
        self.running = None;
        let deadline = Instant::now() + if self.shared.has_energy.load(Relaxed) { LAST_LOOK } else { Duration::ZERO };
        std::iter::from_fn(move || self.frames.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok())
    }
}

impl Drop for Timeline {
    /// A library's destructors must not run while a call is in it.
    fn drop(&mut self) {
        self.running = None;
        while self.frames.recv_timeout(PATIENCE).is_ok() {}
    }
}

fn now(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

fn trace_time() -> u64 {
    now(ClockId::Monotonic).as_nanos() as u64
}

/// When one kind of look is next taken.
struct Turn {
    due: Instant,
    shortest: Duration,
    share: Option<f64>,
}

impl Turn {
    fn new(pace: Pace, shortest: Duration, share: f64) -> Self {
        let (shortest, share) =
            if let Pace::Every(interval) = pace { (interval, None) } else { (shortest, Some(share)) };
        Self { due: Instant::now() + shortest.min(DEVICE_INTERVAL), shortest, share }
    }

    /// Looks that are due at about the same time share one waking up.
    fn take(&mut self, woken: Instant, look: impl FnOnce()) {
        if self.due <= woken + self.shortest / 4 {
            let began = now(ClockId::ThreadCPUTime);
            look();
            let rest = self.share.map_or(Duration::ZERO, |share| (now(ClockId::ThreadCPUTime) - began).div_f64(share));
            self.due = self.due.max(woken) + rest.max(self.shortest);
        }
    }
}

fn watch(pace: Pace, shared: &Shared, ended: &Receiver<()>, frames: &Sender<Frame<'static>>) {
    let send = &mut |frame| _ = frames.send(frame);
    let goes_on_until = |due: Instant| {
        ended.recv_timeout(due.saturating_duration_since(Instant::now())) == Err(RecvTimeoutError::Timeout)
    };
    let [mut energy_turn, mut sensor_turn] =
        [ENERGY_SHARE, SENSOR_SHARE].map(|it| Turn::new(pace, DEVICE_INTERVAL, it));
    let [mut account_turn, mut switch_turn] =
        [PROCESS_SHARE, SWITCH_SHARE].map(|it| Turn::new(pace, PROCESS_INTERVAL, it));
    let (mut energy, mut sensors, mut accounts, mut switches) = <(Devices, Devices, Accounts, Switches)>::default();
    energy.add_cpus();
    shared.has_energy.store(!energy.is_empty(), Relaxed);
    energy.look(send);
    let mut is_running = goes_on_until(energy_turn.due);
    if is_running {
        devices::add_gpus(&mut energy, &mut sensors, send);
        shared.has_energy.store(!energy.is_empty(), Relaxed);
    }
    while is_running {
        let (woken, living) = (Instant::now(), shared.living.lock().unwrap_or_else(PoisonError::into_inner).clone());
        energy_turn.take(woken, || energy.look(send));
        sensor_turn.take(woken, || sensors.look(send));
        account_turn.take(woken, || accounts.look(&living, send));
        switch_turn.take(woken, || switches.look(&living, send));
        let devices = [(&energy, energy_turn.due), (&sensors, sensor_turn.due)];
        let dues = devices.into_iter().filter(|(devices, _)| !devices.is_empty()).map(|(_, due)| due);
        is_running = goes_on_until(dues.fold(account_turn.due.min(switch_turn.due), Instant::min));
    }
    energy.look(send);
}
