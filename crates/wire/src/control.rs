//! The page that the recorder shares with every process of the job.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::VERSION;
use crate::clock::ClockKind;
use crate::mapping::Mapping;

/// The longest name that `--capture-region` takes, in bytes.
pub const CAPTURE_NAME_LIMIT: usize = 2048;
const PAGE_BYTES: usize = 4096;

/// Why the probe could not record something. Stored in journals: only add variants, at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Loss {
    BufferFull,
    /// The process could not make a buffer, or hand it over.
    Unattached,
    TooDeep,
    SizeLimit,
    /// A signal handler called the probe while its thread was inside it.
    Reentered,
    NameCut,
    /// A pop with no push.
    Unbalanced,
    /// The runtime gave no times for a device operation.
    Untimed,
    /// A stack sample found its buffer full.
    Sample,
    /// A runtime had no room for its own report of a device operation.
    Unreported,
}

impl Loss {
    pub const ALL: [Self; 10] = [
        Self::BufferFull,
        Self::Unattached,
        Self::TooDeep,
        Self::SizeLimit,
        Self::Reentered,
        Self::NameCut,
        Self::Unbalanced,
        Self::Untimed,
        Self::Sample,
        Self::Unreported,
    ];
}

/// What the recorder wants of the probes just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    /// By `--start-paused` or `tachos control`. The program may overrule this, until the next order.
    pub paused: bool,
    /// Outside the scheduled windows, or after the recording.
    pub closed: bool,
    /// At `--max-size`.
    pub full: bool,
    /// How many times `tachos control` has spoken.
    pub orders: u32,
}

impl Gate {
    pub fn from_word(word: u64) -> Self {
        Self { paused: word & 1 != 0, closed: word & 2 != 0, full: word & 4 != 0, orders: (word >> 32) as u32 }
    }

    const fn to_word(self) -> u64 {
        self.paused as u64 | (self.closed as u64) << 1 | (self.full as u64) << 2 | (self.orders as u64) << 32
    }
}

#[repr(C)]
pub struct ControlPage {
    version: AtomicU32,
    counter_clock: AtomicU32,
    flush_interval_ns: AtomicU64,
    sample_period_ns: AtomicU64,
    gate: AtomicU64,
    capture_len: AtomicU32,
    capture: [AtomicU8; CAPTURE_NAME_LIMIT],
    // Far from the gate, which every event reads.
    losses: [AtomicU64; 32],
    probe_ticks: AtomicU64,
}

const _: () = assert!(size_of::<ControlPage>() <= PAGE_BYTES);

impl ControlPage {
    /// Stands in where there is no recording to join.
    pub const fn closed() -> Self {
        Self {
            version: AtomicU32::new(VERSION),
            counter_clock: AtomicU32::new(0),
            flush_interval_ns: AtomicU64::new(0),
            sample_period_ns: AtomicU64::new(0),
            gate: AtomicU64::new(Gate { paused: false, closed: true, full: false, orders: 0 }.to_word()),
            capture_len: AtomicU32::new(0),
            capture: [const { AtomicU8::new(0) }; CAPTURE_NAME_LIMIT],
            losses: [const { AtomicU64::new(0) }; 32],
            probe_ticks: AtomicU64::new(0),
        }
    }

    /// Whether this is [`Self::closed`].
    pub fn is_absent(&self) -> bool {
        self.flush_interval().is_zero()
    }

    /// Of the probe's timers, where it takes the samples.
    pub fn sample_period(&self) -> Duration {
        Duration::from_nanos(self.sample_period_ns.load(Relaxed))
    }

    pub fn set_sample_period(&self, period: Duration) {
        self.sample_period_ns.store(period.as_nanos() as u64, Relaxed);
    }

    pub fn clock(&self) -> ClockKind {
        if self.counter_clock.load(Relaxed) != 0 { ClockKind::Counter } else { ClockKind::Monotonic }
    }

    pub fn flush_interval(&self) -> Duration {
        Duration::from_nanos(self.flush_interval_ns.load(Relaxed))
    }

    pub fn capture_region(&self) -> Option<Vec<u8>> {
        let name = self.capture.iter().take(self.capture_len.load(Relaxed) as usize);
        Some(name.map(|byte| byte.load(Relaxed)).collect::<Vec<_>>()).filter(|name| !name.is_empty())
    }

    /// The [`Gate`] as one word, cheap to compare.
    #[inline(always)]
    pub fn gate_word(&self) -> u64 {
        self.gate.load(Relaxed)
    }

    pub fn set_gate(&self, gate: Gate) {
        self.gate.store(gate.to_word(), Relaxed);
    }

    #[cold]
    pub fn count(&self, loss: Loss) {
        self.count_many(loss, 1);
    }

    pub fn count_many(&self, loss: Loss, count: u64) {
        self.losses[loss as usize].fetch_add(count, Relaxed);
    }

    /// The losses of all processes so far, leaving out those at 0.
    pub fn losses(&self) -> Vec<(Loss, u64)> {
        let counts = Loss::ALL.into_iter().map(|loss| (loss, self.losses[loss as usize].load(Relaxed)));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    /// Accounts for work of the probe that is too slow and varied to estimate from a count of events.
    pub fn add_probe_ticks(&self, ticks: u64) {
        self.probe_ticks.fetch_add(ticks, Relaxed);
    }

    pub fn probe_ticks(&self) -> u64 {
        self.probe_ticks.load(Relaxed)
    }
}

/// A mapping of the control page.
pub struct Control(Mapping);

impl Control {
    pub fn create(path: &Path, clock: ClockKind, flush_interval: Duration, capture_region: &[u8]) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        // Written out, not left sparse: a full disk must fail here, not raise SIGBUS in the program.
        file.write_all(&[0; PAGE_BYTES])?;
        let control = Self(Mapping::new(&file, PAGE_BYTES)?);
        control.version.store(VERSION, Relaxed);
        control.counter_clock.store((clock == ClockKind::Counter).into(), Relaxed);
        control.flush_interval_ns.store(flush_interval.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        control.capture_len.store(capture_region.len() as u32, Relaxed);
        control.capture.iter().zip(capture_region).for_each(|(slot, byte)| slot.store(*byte, Relaxed));
        Ok(control)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if file.metadata()?.len() < PAGE_BYTES as u64 {
            return Err(io::Error::other("the control page is cut short"));
        }
        let control = Self(Mapping::new(&file, PAGE_BYTES)?);
        match control.version.load(Relaxed) {
            VERSION => Ok(control),
            other => Err(io::Error::other(format!("the recorder speaks version {other}, the probe {VERSION}"))),
        }
    }
}

impl Deref for Control {
    type Target = ControlPage;

    #[inline(always)]
    fn deref(&self) -> &ControlPage {
        // SAFETY: the mapping is an aligned page, and `ControlPage` is all atomics, valid with any bits.
        unsafe { &*self.0.base().cast() }
    }
}
