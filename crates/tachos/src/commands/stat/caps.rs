//! Power caps that `--set` changes, and that are put back when `stat` ends.

use anyhow::{Context, Result};
use tachos_counters::{EventSet, Options, Value};

use crate::arguments::{refuse, wanted};
use crate::show;

pub struct Caps {
    set: EventSet,
    /// The name, the value found and the value asked for, which once written is as the device took it, in the set's order.
    caps: Vec<(String, Value, Value)>,
    /// How many have been written.
    changed: usize,
}

impl Caps {
    pub fn find(settings: &[(String, Value)]) -> Result<Self> {
        let mut set = EventSet::new(Options::default());
        for (name, _) in settings {
            let found: Vec<_> = wanted("stat", std::slice::from_ref(name)).into_iter().flatten().collect();
            let [(_, event)] = &found[..] else { refuse("stat", "--set takes one event at a time") };
            if event.as_ref().is_ok_and(|event| !event.info.is_writable) {
                refuse("stat", &format!("{name} cannot be set: only a power cap can"));
            }
            event.clone().and_then(|event| set.add(&event)).with_context(|| format!("cannot set {name}"))?;
        }
        set.start()?;
        let cap = |((name, value), reading): (&(String, Value), tachos_counters::Result<tachos_counters::Reading>)| {
            Ok((name.clone(), reading.with_context(|| format!("cannot set {name}"))?.value, *value))
        };
        let caps = settings.iter().zip(set.readings()).map(cap).collect::<Result<_>>()?;
        Ok(Self { set, caps, changed: 0 })
    }

    pub fn apply(mut self) -> Result<Self> {
        while let Some((name, found, asked)) = self.caps.get(self.changed) {
            self.set.write(self.changed, *asked).with_context(|| format!("cannot set {name}"))?;
            show::tell(format_args!("{name} is {asked} for now, and was {found}"));
            self.changed += 1;
        }
        for index in 0..self.changed {
            self.caps[index].2 = self.now(index).unwrap_or(self.caps[index].2);
        }
        Ok(self)
    }

    fn now(&mut self, index: usize) -> Option<Value> {
        self.set.read().ok()?;
        Some(self.set.readings().nth(index)?.ok()?.value)
    }

    pub fn restore(mut self) -> Result<()> {
        self.put_back()
    }

    /// Tries them all, and gives the first failure.
    fn put_back(&mut self) -> Result<()> {
        let changed = 0..std::mem::take(&mut self.changed);
        let put_back = |index: usize| {
            let (name, found, ours) = self.caps[index].clone();
            // Where runs overlap, as a job's ranks do, a later one has found an earlier one's cap.
            let was_lifted = self.now(index).is_some_and(|now| now.real() > found.real().max(ours.real()));
            if found == ours || was_lifted {
                return Ok(());
            }
            self.set.write(index, found).with_context(|| format!("cannot put {name} back to {found}"))
        };
        changed.rev().map(put_back).fold(Ok(()), Result::and)
    }
}

impl Drop for Caps {
    fn drop(&mut self) {
        if let Err(error) = self.put_back() {
            show::tell(format_args!("{error:#}"));
        }
    }
}
