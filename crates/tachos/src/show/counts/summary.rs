//! What `stat` has counted, over all its runs.

use std::time::Duration;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;
use tachos_counters::{Error, Reading, Result, Thread, Value};

use crate::arguments::Wanted;

pub struct Summary {
    pub subject: String,
    pub tallies: Vec<Tally>,
    pub elapsed: Tally,
    pub threads: Vec<(Thread, Vec<Result<Reading>>)>,
    pub lost_threads: u64,
    pub is_user_only: bool,
    pub notes: Vec<String>,
}

/// One event's readings.
pub struct Tally {
    pub name: String,
    pub unit: String,
    pub source: Option<&'static str>,
    pub runs: Vec<Result<Reading>>,
}

impl Summary {
    pub fn new(subject: String, tallies: Vec<Tally>) -> Self {
        let elapsed = Tally { name: "elapsed".into(), unit: "ns".into(), source: None, runs: vec![] };
        Self { subject, tallies, elapsed, threads: vec![], lost_threads: 0, is_user_only: false, notes: vec![] }
    }

    /// It is said once, however many runs give it.
    pub fn note(&mut self, note: String) {
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    pub fn add_run(&mut self, elapsed: Duration, readings: Vec<Result<Reading>>) {
        self.elapsed.runs.push(Ok(Reading { value: Value::Integer(elapsed.as_nanos() as i64), share: 1.0 }));
        self.tallies.iter_mut().zip(readings).for_each(|(tally, reading)| tally.runs.push(reading));
    }
}

impl Tally {
    pub fn of((name, found): &Wanted) -> Self {
        let info = found.as_ref().ok().map(|event| &event.info);
        let unit = info.map(|info| info.unit.clone()).unwrap_or_default();
        Self { name: name.clone(), unit, source: info.map(|info| info.source), runs: vec![] }
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.runs.iter().flatten().map(|reading| reading.value.real())
    }

    /// Of the runs that have a value. It is whole if they all are.
    pub fn mean(&self) -> Result<Reading> {
        if self.values().count() < 2 {
            return self.runs.iter().min_by_key(|run| run.is_err()).cloned().unwrap_or(Err(Error::NeverScheduled));
        }
        let is_whole = self.runs.iter().flatten().all(|reading| matches!(reading.value, Value::Integer(_)));
        let mean = Value::Real(self.values().mean());
        let share = self.runs.iter().flatten().map(|reading| reading.share).mean();
        Ok(Reading { value: if is_whole { Value::Integer(mean.integer()) } else { mean }, share })
    }

    /// Half the width of the mean's 95% confidence interval, by Student's t.
    pub fn margin(&self) -> Option<f64> {
        let count = self.values().count() as f64;
        Some(StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975) * self.values().std_dev() / count.sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_is_students() {
        let mut tally = Summary::new(String::new(), vec![]).elapsed;
        tally.runs = [10, 12, 14, 16, 18].map(|value| Ok(Reading { value: Value::Integer(value), share: 1.0 })).into();
        tally.runs.push(Err(Error::NeverScheduled));
        // t(0.975, 4) is 2.776 in the tables, and the standard error is √2.
        assert!((tally.margin().unwrap() - 2.776 * 2_f64.sqrt()).abs() < 1e-3);
        assert_eq!(tally.mean().unwrap().value, Value::Integer(14));
        tally.runs.truncate(1);
        assert_eq!(tally.margin(), None);
    }
}
