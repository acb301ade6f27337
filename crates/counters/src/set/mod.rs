mod meters;
mod plan;

use std::os::fd::RawFd;

use plan::{Node, Plan};

use crate::fork::Birthplace;
use crate::perf::groups::Overflow;
use crate::perf::threads::{Thread, Threads};
use crate::{Error, Event, Kind, Options, Reading, Result, Value};

/// Any mix of events, counted together for one target.
///
/// Add events, [`start`](Self::start), and then [`read`](Self::read) or [`stop`](Self::stop) before looking at the
/// [`readings`](Self::readings). Reading allocates nothing.
pub struct EventSet {
    plan: Plan,
    /// As they were added, so that all can be opened again.
    batches: Vec<Vec<(Event, Option<Overflow>)>>,
    nodes: Vec<Node>,
    /// Each event's word, if all are plain counts of one group.
    direct: Option<Vec<usize>>,
    base: Snapshot,
    latest: Snapshot,
    threads: Option<Threads>,
    is_running: bool,
    /// Events were added to groups that have counted, so `latest` is not where they stand.
    is_outdated: bool,
    has_run: bool,
    birthplace: Birthplace,
}

/// Where a set's counters stood. It is good for that set, while its events stay the same.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    words: Vec<u64>,
    values: Vec<Result<Value>>,
}

impl Snapshot {
    #[inline]
    fn fit(&mut self, plan: &Plan) {
        self.words.resize(plan.groups.words(), 0);
        self.values.resize(plan.meters.len(), Ok(Value::Integer(0)));
    }

    #[inline]
    fn take(&mut self, plan: &Plan, needs_times: bool) -> Result<()> {
        plan.groups.read(&mut self.words, needs_times)?;
        plan.meters.read(&mut self.values);
        Ok(())
    }

    /// As `clone_from`, which would allocate.
    fn copy(&mut self, other: &Self) {
        self.words.clone_from(&other.words);
        self.values.clone_from(&other.values);
    }
}

impl EventSet {
    /// One with no events.
    pub fn new(options: Options) -> Self {
        Self {
            plan: Plan::new(options),
            batches: vec![],
            nodes: vec![],
            direct: None,
            base: Snapshot::default(),
            latest: Snapshot::default(),
            threads: None,
            is_running: false,
            is_outdated: false,
            has_run: false,
            birthplace: Birthplace::here(),
        }
    }

    /// Opens an event, and gives its index. After an error the set is as it was.
    pub fn add(&mut self, event: &Event) -> Result<usize> {
        self.add_together(std::slice::from_ref(event))
    }

    /// Opens events that are counted at the same times even when multiplexed, and gives the first one's index.
    pub fn add_together(&mut self, events: &[Event]) -> Result<usize> {
        self.follow_fork()?;
        self.add_batch(events.iter().map(|event| (event.clone(), None)).collect())
    }

    fn add_batch(&mut self, batch: Vec<(Event, Option<Overflow>)>) -> Result<usize> {
        if self.is_running {
            return Err(Error::Running);
        }
        let (first, added) = (self.nodes.len(), self.plan.add(&batch));
        // A source may have gained events even if the batch failed.
        self.latest.fit(&self.plan);
        self.base.copy(&self.latest);
        self.nodes.extend(added?);
        self.batches.push(batch);
        (self.is_outdated, self.threads) = (self.has_run, None);
        let word = |node: &Node| match node {
            Node::Perf(counter, Kind::Count) if self.plan.groups.list.len() == 1 => self.plan.groups.word_of(*counter),
            _ => None,
        };
        self.direct = self.nodes.iter().map(word).collect::<Option<Vec<_>>>().filter(|words| !words.is_empty());
        Ok(first)
    }

    /// Closes an event. The later ones move down.
    pub fn remove(&mut self, index: usize) -> Result<()> {
        self.change(index, |batch, index| _ = batch.remove(index))
    }

    /// Sends `signal` to the thread that made the set, each time that a perf event has counted `period` more. A period
    /// of 0 ends that. The signal's `si_fd` is among the event's [`descriptors`](Self::descriptors).
    pub fn signal_every(&mut self, index: usize, period: u64, signal: i32) -> Result<()> {
        self.change(index, |batch, index| batch[index].1 = (period > 0).then_some(Overflow { period, signal }))
    }

    fn change(&mut self, index: usize, change: impl FnOnce(&mut Vec<(Event, Option<Overflow>)>, usize)) -> Result<()> {
        if self.is_running {
            return Err(Error::Running);
        }
        let (before, mut batches) = (self.batches.clone(), self.batches.clone());
        let mut places = before.iter().enumerate().flat_map(|(batch, all)| (0..all.len()).map(move |at| (batch, at)));
        let (batch, at) = places.nth(index).ok_or(Error::NoSuchIndex(index))?;
        change(&mut batches[batch], at);
        self.reopen(batches).or_else(|error| self.reopen(before).and(Err(error)))
    }

    #[cold]
    fn reopen(&mut self, batches: Vec<Vec<(Event, Option<Overflow>)>>) -> Result<()> {
        *self = Self::new(self.plan.options);
        batches.into_iter().try_for_each(|batch| self.add_batch(batch).map(drop))
    }

    /// A child shares its parent's descriptors, so it would read and stop the parent's counters.
    #[inline(always)]
    fn follow_fork(&mut self) -> Result<()> {
        #[cold]
        fn start_anew(set: &mut EventSet) -> Result<()> {
            let (was_running, batches) = (set.is_running, std::mem::take(&mut set.batches));
            set.reopen(batches)?;
            if was_running { set.start() } else { Ok(()) }
        }
        if self.birthplace.is_here() { Ok(()) } else { start_anew(self) }
    }

    /// In the order in which they were added.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.batches.iter().flatten().map(|(event, _)| event)
    }

    /// The kernel's descriptors for a perf event.
    pub fn descriptors(&self, index: usize) -> Vec<RawFd> {
        match self.nodes.get(index) {
            Some(Node::Perf(counter, _)) => self.plan.groups.descriptors(*counter).collect(),
            _ => vec![],
        }
    }

    /// Whether it has been started and not stopped.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Whether some event leaves out the kernel's work because counting that is forbidden.
    pub fn is_user_only(&self) -> bool {
        self.plan.groups.is_user_only
    }

    /// Counts from zero.
    pub fn start(&mut self) -> Result<()> {
        self.follow_fork()?;
        if self.is_running {
            return Err(Error::Running);
        }
        if self.plan.options.per_thread && self.threads.is_none() {
            self.threads = Some(Threads::watch(&self.plan.groups)?);
        }
        // Stopped counters stand where they were last read, which saves a system call.
        if std::mem::take(&mut self.is_outdated) {
            self.plan.groups.read(&mut self.latest.words, true)?;
        }
        self.plan.meters.restart();
        self.plan.meters.read(&mut self.latest.values);
        self.base.copy(&self.latest);
        (self.is_running, self.has_run) = (true, true);
        self.plan.groups.set_enabled(true)
    }

    /// Stops counting, and reads.
    pub fn stop(&mut self) -> Result<()> {
        self.follow_fork()?;
        if std::mem::take(&mut self.is_running) {
            self.is_outdated = true;
            self.plan.groups.set_enabled(false)?;
            self.plan.meters.stop();
            self.latest.take(&self.plan, true)?;
            self.is_outdated = false;
        }
        Ok(())
    }

    /// Holds a running set's perf events still, or lets them go on. That frees the CPU's counters.
    pub fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        self.follow_fork()?;
        if self.is_running { self.plan.groups.set_enabled(!is_paused) } else { Ok(()) }
    }

    /// Brings the readings up to date, if the set is running.
    #[inline]
    pub fn read(&mut self) -> Result<()> {
        self.follow_fork()?;
        if self.is_running { self.latest.take(&self.plan, false) } else { Ok(()) }
    }

    /// Reads, and gives each value as the nearest integer. The first event without a value is the error.
    #[inline]
    pub fn read_integers(&mut self, integers: &mut [i64]) -> Result<()> {
        self.read()?;
        let (before, after) = (&self.base.words, &self.latest.words);
        let time_missed = |words: &[u64]| words[1].wrapping_sub(words[2]);
        match &self.direct {
            Some(words) if time_missed(before) == time_missed(after) => {
                let counts = words.iter().map(|&word| after[word].wrapping_sub(before[word]).cast_signed());
                integers.iter_mut().zip(counts).for_each(|(integer, count)| *integer = count);
                Ok(())
            }
            _ => self.evaluate_integers(integers),
        }
    }

    #[inline(never)]
    fn evaluate_integers(&self, integers: &mut [i64]) -> Result<()> {
        let mut pairs = integers.iter_mut().zip(self.readings());
        pairs.try_for_each(|(integer, reading)| reading.map(|reading| *integer = reading.value.integer()))
    }

    /// Each event's, from the start to the last read.
    pub fn readings(&self) -> impl Iterator<Item = Result<Reading>> {
        self.nodes.iter().map(|node| self.plan.evaluate(node, &self.base, &self.latest))
    }

    /// Counts from zero at the last read, so that nothing falls between two laps.
    pub fn lap(&mut self) {
        self.base.copy(&self.latest);
    }

    /// Where the counters stood at the start, or at the last lap.
    pub fn baseline(&self) -> &Snapshot {
        &self.base
    }

    /// Notes where the counters stand. It allocates only the first time that it is given a snapshot.
    #[inline]
    pub fn snapshot(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.follow_fork()?;
        snapshot.fit(&self.plan);
        if self.is_running {
            return snapshot.take(&self.plan, false);
        }
        snapshot.copy(&self.latest);
        Ok(())
    }

    /// Each event's reading from one snapshot to a later one.
    pub fn between(&self, before: &Snapshot, after: &Snapshot) -> impl Iterator<Item = Result<Reading>> {
        let size = |snapshot: &Snapshot| (snapshot.words.len(), snapshot.values.len());
        let fit = size(before) == size(&self.latest) && size(after) == size(&self.latest);
        self.nodes.iter().map(move |node| match fit {
            true => self.plan.evaluate(node, before, after),
            false => Err(Error::failed("comparing snapshots", "one is not of this set")),
        })
    }

    /// Sets an event that [is writable](crate::Info::is_writable). It stays so when the set is gone.
    pub fn write(&mut self, index: usize, value: Value) -> Result<()> {
        self.follow_fork()?;
        match self.nodes.get(index).ok_or(Error::NoSuchIndex(index))? {
            Node::Metered(slot, _) => self.plan.meters.write(*slot, value),
            _ => Err(Error::ReadOnly),
        }
    }

    /// With [`Options::per_thread`], takes the kernel's news of threads. Call it every millisecond or so: on Linux 5.13
    /// to 6.18, a new thread counts for the first one until then. It gives the number of threads that were missed so far.
    pub fn follow_threads(&mut self) -> u64 {
        self.threads.as_mut().map_or(0, |threads| {
            threads.drain(&self.plan.groups);
            threads.lost
        })
    }

    /// With [`Options::per_thread`], each thread's readings from the first start to the last read. A thread that was
    /// inherited may be part of its ancestor while it runs, and always is if the target is a running process.
    pub fn threads(&mut self) -> Vec<(Thread, Vec<Result<Reading>>)> {
        self.follow_threads();
        let split = self.threads.as_mut().map(|threads| threads.split(&self.plan.groups, &self.latest.words));
        let mut zero = Snapshot::default();
        zero.fit(&self.plan);
        let readings = |words| self.between(&zero, &Snapshot { words, values: zero.values.clone() }).collect();
        split.into_iter().flatten().map(|(thread, words)| (thread, readings(words))).collect()
    }
}
