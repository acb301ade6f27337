//! What one GPU counts for the names that were asked for. The probe and the command share these.

#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use super::catalogue::place;
use super::{Family, recipe};
use crate::{Error, Formula, Result, Step};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub names: Vec<String>,
    /// Texts or patterns for the kernels to count, or none for all.
    pub kernels: Vec<String>,
    /// Nothing is recorded, and each process keeps its [`Totals`] up to date.
    pub is_for_totals: bool,
}

/// One of a GPU's own counters.
#[derive(Clone, Default)]
pub struct Native {
    pub description: String,
    pub unit: String,
    /// Its values can be added up.
    pub is_total: bool,
}

pub trait Device {
    fn family(&self) -> Family;

    fn describe(&self, native: &str) -> Result<Native>;

    /// Whether these can be counted in one run.
    fn fits(&self, _natives: &[String]) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Summing {
    Total,
    Mean,
    /// In postfix order, over the names of counters before it, each word ending in a bar.
    Ratio(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub unit: String,
    pub description: String,
    pub summing: Summing,
    /// It is counted only for a ratio's sake.
    pub is_operand: bool,
    /// Over the selection's natives.
    formula: Formula,
}

impl Counter {
    /// NaN if there is none.
    pub fn value(&self, natives: &[f64]) -> f64 {
        self.formula.evaluate(|index| natives.get(index).copied().ok_or(Error::Undefined)).unwrap_or(f64::NAN)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub name: String,
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub natives: Vec<String>,
    pub counters: Vec<Counter>,
    pub refusals: Vec<Refusal>,
    /// Those that need another run.
    pub deferred: Vec<String>,
    pub caveats: Vec<String>,
}

impl Selection {
    /// `number` is the GPU's, as in `:device=N`.
    pub fn new(names: &[String], device: &impl Device, number: u32) -> Self {
        let mut selection = Self::default();
        for name in names {
            if let Err(error) = selection.add(name, device, number) {
                selection.refuse(name, error);
            }
        }
        selection
    }

    /// For a GPU that can count nothing.
    pub fn refusing(names: &[String], error: &Error) -> Self {
        let mut selection = Self::default();
        names.iter().for_each(|name| selection.refuse(name, error.clone()));
        selection
    }

    fn refuse(&mut self, name: &str, error: Error) {
        let (cause, fix) = error.cause_and_fix();
        self.refusals.push(Refusal { name: name.into(), cause, fix });
    }

    fn add(&mut self, name: &str, device: &impl Device, number: u32) -> Result<()> {
        let recipe = recipe(name, device.family())?;
        if let Some(wanted) = recipe.device.filter(|wanted| *wanted != number) {
            self.caveats
                .push(format!("{name} is counted only in kernels on device {wanted}, and some ran on {number}"));
            return Ok(());
        }
        let terms = recipe.terms.iter().map(|term| device.describe(term)).collect::<Result<Vec<_>>>()?;
        let mut natives = self.natives.clone();
        let places: Vec<_> = recipe.terms.iter().map(|term| place(&mut natives, term)).collect();
        if !device.fits(&natives) {
            if self.natives.is_empty() || !device.fits(&recipe.terms) {
                return Err(Error::unavailable("the GPU has too few counters for it", "count its parts, one a run"));
            }
            self.deferred.push(name.into());
            return Ok(());
        }
        self.natives = natives;
        let formula = |steps: &[Step]| {
            let placed =
                |step: &Step| if let Step::Operand(term) = step { Step::Operand(places[*term]) } else { *step };
            Formula::new(steps.iter().map(placed).collect(), usize::MAX).map_err(|cause| Error::malformed(name, cause))
        };
        let summing = if terms.iter().any(|term| !term.is_total) {
            Summing::Mean
        } else if recipe.formula.steps().contains(&Step::Divide) {
            for (index, (name, Native { description, unit, .. })) in recipe.terms.iter().zip(terms.clone()).enumerate()
            {
                let (name, formula) = (name.clone(), formula(&[Step::Operand(index)])?);
                self.keep(Counter { name, unit, description, summing: Summing::Total, is_operand: true, formula });
            }
            Summing::Ratio(recipe.formula.words(&recipe.terms))
        } else {
            Summing::Total
        };
        let Native { description, unit, .. } = match recipe.entry {
            Some(entry) => Native { description: entry.meaning.into(), unit: entry.unit.into(), is_total: false },
            None => terms.into_iter().next().unwrap_or_default(),
        };
        let formula = formula(recipe.formula.steps())?;
        self.keep(Counter { name: name.into(), unit, description, summing, is_operand: false, formula });
        self.caveats.extend(recipe.caveat);
        Ok(())
    }

    fn keep(&mut self, counter: Counter) {
        match self.counters.iter_mut().find(|known| known.name == counter.name) {
            Some(known) => known.is_operand &= counter.is_operand,
            None => self.counters.push(counter),
        }
    }
}

/// What one process has counted on one GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub selection: Selection,
    /// One for each native.
    pub sums: Vec<f64>,
    pub readings: u64,
    /// The counters have run on since the last reading.
    pub is_behind: bool,
}

impl Totals {
    /// Over all processes and GPUs that counted it. The value is NaN if there is none.
    pub fn value<'a>(all: &'a [Self], name: &str) -> Option<(&'a Counter, f64)> {
        let find = |totals: &'a Self| totals.selection.counters.iter().find(|counter| counter.name == name);
        let counted: Vec<_> = all.iter().filter(|totals| totals.readings > 0 && find(totals).is_some()).collect();
        let (first, readings) = (*counted.first()?, counted.iter().map(|totals| totals.readings).sum::<u64>());
        let counter = find(first)?;
        let divisor = if counter.summing == Summing::Mean { readings as f64 } else { 1.0 };
        let sum = |native: &String| {
            let pairs = counted.iter().flat_map(|totals| totals.selection.natives.iter().zip(&totals.sums));
            pairs.filter(|(name, _)| *name == native).map(|(_, sum)| sum).sum::<f64>() / divisor
        };
        Some((counter, counter.value(&Vec::from_iter(first.selection.natives.iter().map(sum)))))
    }
}
