//! An event set in which every name that was asked for has a place, whether or not it could be opened.

use tachos_counters::{EventSet, Options, Reading, Result, Snapshot, Thread};

use crate::arguments::Wanted;

pub struct Counting {
    pub set: EventSet,
    /// Each name's index in the set.
    indices: Vec<Result<usize>>,
    /// Where the last interval ended.
    mark: Snapshot,
}

impl Counting {
    pub fn start(wanted: &[Vec<Wanted>], options: Options) -> Result<Self> {
        let (mut set, mut indices) = (EventSet::new(options), Vec::new());
        for group in wanted {
            let whole = group.iter().map(|(_, found)| found.clone()).collect::<Result<Vec<_>>>();
            match whole.and_then(|events| set.add_together(&events)) {
                Ok(first) => indices.extend((first..).take(group.len()).map(Ok)),
                Err(error) if group.len() == 1 => indices.push(Err(error)),
                // The others still count, and their shares show that they were not counted together.
                Err(_) => indices.extend(group.iter().map(|(_, found)| set.add(&found.clone()?))),
            }
        }
        set.start()?;
        Ok(Self { mark: set.baseline().clone(), set, indices })
    }

    fn spread(&self, readings: Result<Vec<Result<Reading>>>) -> Vec<Result<Reading>> {
        let reading = |index: &Result<usize>| {
            let index = index.clone()?;
            readings.as_ref().map_err(Clone::clone)?[index].clone()
        };
        self.indices.iter().map(reading).collect()
    }

    /// Since the last call.
    pub fn interval(&mut self) -> Vec<Result<Reading>> {
        let mut now = Snapshot::default();
        let readings = self.set.snapshot(&mut now).map(|()| {
            let before = std::mem::replace(&mut self.mark, now);
            self.set.between(&before, &self.mark).collect()
        });
        self.spread(readings)
    }

    pub fn stop(&mut self) -> Vec<Result<Reading>> {
        let readings = self.set.stop().map(|()| self.set.readings().collect());
        self.spread(readings)
    }

    pub fn threads(&mut self) -> Vec<(Thread, Vec<Result<Reading>>)> {
        self.set.threads().into_iter().map(|(thread, readings)| (thread, self.spread(Ok(readings)))).collect()
    }
}
