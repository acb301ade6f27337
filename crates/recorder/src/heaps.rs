//! Keeps the job's heap ledgers, and decides when each is journalled.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tachos_heap::ledger::{SETTINGS_FILE, Settings, TIME_SHIFT};
use tachos_journal::Frame;
use tachos_journal::cpu::CpuEvent;
use tachos_journal::heap::{Method, Update};
use tachos_sampler::{Heap, Stacks};
use tachos_wire::clock::{Clock, ClockKind, Reading};

/// A ledger rests this many times as long as it took to read, and this long for each site that it journals. So a
/// program with few stacks is saved at each flush, and no program's journal grows by over 4 kB a second for long.
const REST: u32 = 100;
const REST_A_SITE: Duration = Duration::from_millis(10);
const SITES_A_FRAME: usize = 20_000;

struct Kept {
    process: u32,
    heap: Heap,
    since: Instant,
    due: Instant,
    size: u64,
    is_over: bool,
}

pub struct Heaps {
    kept: Vec<Kept>,
    started: Reading,
}

/// Tells the job's processes how to profile.
pub fn publish(method: &Method, folder: &Path, clock: &Clock) -> io::Result<()> {
    let first = clock.reading();
    std::thread::sleep(Duration::from_micros(200));
    let last = clock.reading();
    let rate = last.ticks.saturating_sub(first.ticks) as f64 / (last.monotonic - first.monotonic) as f64;
    let settings = Settings {
        interval: method.interval,
        short_life: (method.short_life_ns as f64 * rate) as u64 >> TIME_SHIFT,
        has_counter_clock: clock.kind() == ClockKind::Counter,
        watches_access: method.watches_access,
    };
    std::fs::write(folder.join(SETTINGS_FILE), settings.to_bytes().as_flattened())
}

impl Heaps {
    pub fn new(started: Reading) -> Self {
        Self { kept: Vec::new(), started }
    }

    /// It follows the process's earlier one, after an exec.
    pub fn add(&mut self, process: u32, heap: Heap) {
        self.end(|own| own == process);
        self.kept.push(Kept { process, heap, since: Instant::now(), due: Instant::now(), size: 0, is_over: false });
    }

    pub fn end(&mut self, has_ended: impl Fn(u32) -> bool) {
        self.kept.iter_mut().for_each(|kept| kept.is_over |= has_ended(kept.process));
    }

    /// The frames follow the events.
    pub fn read(&mut self, stacks: &mut Stacks, events: &mut Vec<CpuEvent>, clock: &Clock) -> Vec<Frame<'static>> {
        let (mut frames, mut sizes) = (Vec::new(), BTreeMap::new());
        for Kept { process, heap, since, due, size, is_over } in &mut self.kept {
            if std::mem::replace(size, heap.size()) != *size {
                sizes.insert(*process, *size);
            }
            let began = Instant::now();
            if *is_over || *due <= began {
                let mut update =
                    Update { process: *process, ..heap.read(stacks, events, &self.started, || clock.reading()) };
                // Early on it rests less, which only adds as many updates as the run's length has doublings.
                let rest = (began.elapsed() * REST).max(REST_A_SITE * update.sites.len() as u32);
                *due = began + rest.min(since.elapsed() / 2).max(began.elapsed() * 10);
                while update.sites.len() > SITES_A_FRAME {
                    let (sites, places) = (
                        update.sites.split_off(update.sites.len() - SITES_A_FRAME),
                        std::mem::take(&mut update.places),
                    );
                    frames.push(Frame::Heap(Update {
                        process: *process,
                        at: update.at,
                        places,
                        sites,
                        ..Update::default()
                    }));
                }
                if *is_over
                    || !update.sites.is_empty()
                    || !update.places.is_empty()
                    || update.stackless + update.missed > 0
                {
                    frames.push(Frame::Heap(Update { is_last: *is_over, ..update }));
                }
            }
        }
        self.kept.retain(|kept| !kept.is_over);
        frames.extend(sizes.into_iter().map(|(process, size)| {
            let values = vec![("process_heap".into(), "MiB".into(), size as f64 / f64::from(1 << 20))];
            Frame::Usage { process, at: clock.monotonic(), values }
        }));
        frames
    }
}
