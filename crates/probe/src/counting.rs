//! The counts of `record -e`: each thread reads its own counters as a region begins and ends.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tachos_counters::{Error, Event, EventSet, Options, Reading, Snapshot};
use tachos_wire::control::Loss;
use tachos_wire::encoder::Encoder;
use tachos_wire::record::Record;

use crate::recording::{self, Recording};
use crate::{keeping_errno, opengl};

/// One thread's. Regions are known by their position in its list of open ones.
#[derive(Default)]
pub struct Counting {
    /// The outer `None` is for a thread that has had no region yet.
    counters: Option<Option<Box<Counters>>>,
    /// What counting has cost since the recorder was last told, with how many reads.
    cost: (u64, u32),
    opengl: opengl::Regions,
}

impl Counting {
    #[cold]
    pub fn enter(&mut self, recording: &Recording, position: usize) {
        self.opengl.enter(recording, position);
        self.with(recording, |counters| counters.enter(position));
    }

    /// With no encoder, the region was not counted.
    #[cold]
    pub fn leave(&mut self, recording: &Recording, position: usize, encoder: Option<(&mut Encoder<'_>, usize)>) {
        let Some((encoder, inner)) = encoder else {
            self.opengl.forget(position);
            return self.counters.iter_mut().flatten().for_each(|counters| counters.forget(position));
        };
        let write = |name: &str, reading: Option<Reading>| {
            let (value, share) = reading.map_or((f64::NAN, 0.0), |reading| (reading.value.real(), reading.share));
            let (inner, value, missed) = (inner as u16, value.to_le_bytes(), ((1.0 - share) * 1e6).ceil() as u32);
            if encoder.write([name.as_bytes()], |[name]| Record::Count { inner, name, value, missed }).is_err() {
                recording.control.count(Loss::BufferFull);
            }
        };
        self.with(recording, |counters| counters.leave(position, write));
        self.opengl.leave(recording, position, encoder, inner as u16);
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.counters.iter().flatten().flat_map(|counters| &counters.names).any(|own| own.as_bytes() == name)
    }

    /// The descriptors may be the program's by now, so they are not closed.
    pub fn abandon(&mut self) {
        std::mem::forget(self.counters.take());
    }

    fn with(&mut self, recording: &Recording, work: impl FnOnce(&mut Counters) -> Option<()>) {
        let began = recording.clock.ticks();
        keeping_errno(|| {
            let counters = self.counters.get_or_insert_with(|| Counters::open(recording).map(Box::new));
            if counters.as_deref_mut().is_some_and(|counters| work(counters).is_none()) {
                std::mem::forget(counters.take());
            }
        });
        let (ticks, reads) = &mut self.cost;
        (*ticks, *reads) = (*ticks + recording.clock.ticks().saturating_sub(began), reads.wrapping_add(1));
        // The sum is shared by all threads, so it is seldom touched.
        if *reads <= 2 || reads.is_multiple_of(64) {
            recording.control.add_probe_ticks(std::mem::take(ticks));
        }
    }
}

struct Counters {
    set: EventSet,
    /// Their names, in the set's order.
    names: Vec<&'static str>,
    /// One for each open region, and then spare ones.
    starts: Vec<Snapshot>,
    end: Snapshot,
}

/// In the groups that are counted at the same times.
fn events(recording: &Recording) -> &'static [Vec<Event>] {
    static EVENTS: OnceLock<Vec<Vec<Event>>> = OnceLock::new();
    EVENTS.get_or_init(|| recording.counted.and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default())
}

fn complain_once(what: &str, error: &Error) {
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    if !HAS_COMPLAINED.swap(true, Relaxed) {
        let (cause, fix) = match error {
            Error::Unavailable { cause, fix } => (cause.clone(), fix.as_str()),
            error => (error.to_string(), "keep the program from closing descriptors that are not its own"),
        };
        recording::get().note("counters", &format!("in some threads {what} could not be counted: {cause}"), fix);
    }
}

impl Counters {
    /// Events take turns only if they must, since a short region may then miss its turn.
    fn open(recording: &Recording) -> Option<Self> {
        let opened = Self::open_with(recording, false).or_else(|| Self::open_with(recording, true));
        opened.and_then(|mut counters| {
            counters.set.start().inspect_err(|error| complain_once("the events", error)).ok().map(|()| counters)
        })
    }

    fn open_with(recording: &Recording, multiplex: bool) -> Option<Self> {
        let lowest_descriptor = Options::descriptor_floor();
        let mut set =
            EventSet::new(Options { multiplex, lowest_descriptor, spares_low_descriptors: true, ..Options::default() });
        let mut names = Vec::new();
        for group in events(recording) {
            let is_whole = set.add_together(group).is_ok();
            for event in group {
                match if is_whole { Ok(0) } else { set.add(event) } {
                    Ok(_) => names.push(event.info.name.as_str()),
                    Err(Error::Conflict) if !multiplex => return None,
                    Err(error) => complain_once(&event.info.name, &error),
                }
            }
        }
        Some(Self { set, names, starts: Vec::new(), end: Snapshot::default() })
    }

    /// `None` if the counters are gone.
    fn enter(&mut self, position: usize) -> Option<()> {
        // Snapshots that are made now do not count for the region.
        while self.starts.len() <= position {
            self.starts.push(self.set.baseline().clone());
        }
        read(&mut self.set, self.starts.get_mut(position)?)
    }

    /// Likewise. The regions after `position` move down.
    fn leave(&mut self, position: usize, mut take: impl FnMut(&str, Option<Reading>)) -> Option<()> {
        read(&mut self.set, &mut self.end)?;
        let readings = self.set.between(self.starts.get(position)?, &self.end);
        self.names.iter().zip(readings).for_each(|(name, reading)| take(name, reading.ok()));
        self.forget(position);
        Some(())
    }

    fn forget(&mut self, position: usize) {
        if let Some(later @ [_, ..]) = self.starts.get_mut(position..) {
            later.rotate_left(1);
        }
    }
}

fn read(set: &mut EventSet, snapshot: &mut Snapshot) -> Option<()> {
    set.snapshot(snapshot).inspect_err(|error| complain_once("the events", error)).ok()
}
