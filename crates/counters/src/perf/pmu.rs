//! The PMUs that the kernel describes in sysfs, and their `pmu/term=value,…/` events.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::names::number;
use super::{CORE, Encoding, Home, Part, UNCORE};
use crate::{Definition, Error, Event, Info, Kind, Result, root};

pub struct Pmu {
    pub name: String,
    pub kind: u32,
    pub home: Home,
    folder: PathBuf,
}

pub fn all() -> &'static [Pmu] {
    static ALL: OnceLock<Vec<Pmu>> = OnceLock::new();
    ALL.get_or_init(|| {
        let devices = root::path("/sys/bus/event_source/devices");
        let describe = |name: String| {
            let folder = devices.join(&name);
            let kind = root::text(&folder.join("type")).ok()?.parse().ok()?;
            let home = match root::text(&folder.join("cpumask")) {
                Ok(cpus) => Home::Uncore(root::ranges(&cpus)?),
                Err(_) if name == "cpu" || folder.join("cpus").exists() => Home::Core,
                Err(_) if ["software", "tracepoint", "breakpoint"].contains(&&*name) => Home::Software,
                Err(_) => Home::Task,
            };
            Some(Pmu { name, kind, home, folder })
        };
        let mut all: Vec<_> = root::names_in(&devices).into_iter().filter_map(describe).collect();
        if all.iter().filter(|pmu| pmu.home == Home::Core).count() > 1 {
            all.iter_mut().filter(|pmu| pmu.home == Home::Core).for_each(|pmu| pmu.home = Home::SomeCores(pmu.kind));
        }
        all
    })
}

pub fn has_cores() -> bool {
    all().iter().any(Pmu::is_of_cores)
}

/// Each named event once, however many memory controllers have it.
pub fn events(of_uncore: bool) -> impl Iterator<Item = Event> {
    let pmus = all().iter().filter(|pmu| pmu.is_uncore() == of_uncore);
    let mut names: Vec<_> = pmus.flat_map(|pmu| pmu.aliases().map(|alias| (pmu.family(), alias))).collect();
    names.sort();
    names.dedup();
    names.into_iter().filter_map(|(family, alias)| find(family, &alias).ok().flatten())
}

/// `pmu` may stand for many, as `uncore_imc` and `imc` do for `uncore_imc_0` and the rest.
pub fn find(pmu: &str, terms: &str) -> Result<Option<Event>> {
    let is_meant = |other: &&Pmu| {
        let names = [&*other.name, other.family(), other.family().trim_start_matches("uncore_")];
        names.iter().any(|name| name.eq_ignore_ascii_case(pmu)) || (pmu == "cpu" && other.is_of_cores())
    };
    if !all().iter().any(|other| is_meant(&other)) {
        let mut known: Vec<_> = all().iter().map(Pmu::family).collect();
        known.dedup();
        return Err(Error::unavailable(format!("this machine has no PMU called {pmu}, only {}", known.join(", ")), ""));
    }
    sum(all().iter().filter(is_meant), &format!("{pmu}/{terms}/"), terms)
}

/// An event that is named without its PMU.
pub fn find_alias(alias: &str) -> Result<Option<Event>> {
    let having = || all().iter().filter(|pmu| pmu.alias(alias).is_some());
    let Some(first) = having().min_by_key(|pmu| !pmu.is_of_cores()) else { return Ok(None) };
    sum(having().filter(|pmu| pmu.family() == first.family() || pmu.is_of_cores()), alias, alias)
}

fn sum<'a>(pmus: impl Iterator<Item = &'a Pmu> + Clone, name: &str, terms: &str) -> Result<Option<Event>> {
    let Some(first) = pmus.clone().next() else { return Ok(None) };
    let part = |pmu: &Pmu| {
        Ok(pmu.encode(terms, true).map_err(|cause| Error::malformed(name, cause))?.map(|config| pmu.part(config)))
    };
    let parts: Vec<_> = pmus.filter_map(|pmu| part(pmu).transpose()).collect::<Result<_>>()?;
    if parts.is_empty() {
        return Ok(None);
    }
    let alias = terms.split(',').find_map(|term| first.alias(term));
    let property = |suffix| root::text(&first.folder.join(format!("events/{}{suffix}", alias.as_ref()?))).ok();
    let source = if first.is_uncore() { UNCORE.name } else { CORE.name };
    let kind = if property(".snapshot").is_some() { Kind::Level } else { Kind::Count };
    let description = format!("{} of the {} PMU", property("").unwrap_or(terms.into()), first.family());
    let info = Info::new(source, name, kind, description).in_unit(property(".unit").unwrap_or_default());
    let scale = property(".scale").and_then(|scale| scale.parse().ok());
    Ok(Some(Event { info, definition: Definition::Perf(Encoding { scale, ..Encoding::of(parts) }) }))
}

impl Pmu {
    pub fn is_uncore(&self) -> bool {
        matches!(self.home, Home::Uncore(_))
    }

    pub fn is_of_cores(&self) -> bool {
        matches!(self.home, Home::Core | Home::SomeCores(_))
    }

    pub fn part(&self, config: [u64; 4]) -> Part {
        Part { kind: self.kind, config, breakpoint: 0, home: self.home.clone() }
    }

    /// The name without the number of its unit.
    fn family(&self) -> &str {
        match self.name.rsplit_once('_') {
            Some((family, number)) if self.is_uncore() && number.parse::<u32>().is_ok() => family,
            _ => &self.name,
        }
    }

    fn aliases(&self) -> impl Iterator<Item = String> + use<> {
        let is_property =
            |name: &str| [".scale", ".unit", ".snapshot", ".per-pkg"].iter().any(|end| name.ends_with(end));
        root::names_in(&self.folder.join("events")).into_iter().filter(move |name| !is_property(name))
    }

    fn alias(&self, name: &str) -> Option<String> {
        self.aliases().find(|alias| alias.eq_ignore_ascii_case(name))
    }

    /// `None` if a bare word is neither a named event nor a flag.
    fn encode(&self, terms: &str, allows_aliases: bool) -> Result<Option<[u64; 4]>, String> {
        const WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];
        let mut config = [0; 4];
        for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
            let (key, text) = term.split_once('=').unwrap_or((term, "1"));
            if let Some(alias) = allows_aliases.then(|| self.alias(term)).flatten() {
                let terms = root::text(&self.folder.join("events").join(alias)).map_err(|error| error.to_string())?;
                let Some(named) = self.encode(&terms, false)? else { return Ok(None) };
                config.iter_mut().zip(named).for_each(|(word, named)| *word |= named);
                continue;
            }
            // A label, a sampling period, or a place that the user's own terms fill.
            if ["name", "period"].contains(&key) || text == "?" {
                continue;
            }
            let format = match root::text(&self.folder.join("format").join(key)) {
                Ok(format) => format,
                Err(_) if WORDS.contains(&key) => format!("{key}:0-63"),
                Err(_) if key == term => return Ok(None),
                Err(_) => {
                    let known = root::names_in(&self.folder.join("format")).join(", ");
                    return Err(format!("the {} PMU has no term {key}; it has {known}", self.name));
                }
            };
            let place = format.split_once(':').and_then(|(word, bits)| {
                let bits = root::ranges(bits).filter(|bits| bits.iter().all(|bit| *bit < 64))?;
                Some((WORDS.iter().position(|known| *known == word)?, bits))
            });
            let (word, bits) = place.ok_or_else(|| format!("the kernel's format for {key} is {format}"))?;
            let mut value = number(text).ok_or_else(|| format!("{text} is not a number"))?;
            for bit in &bits {
                config[word] = config[word] & !(1 << bit) | (value & 1) << bit;
                value >>= 1;
            }
            if value != 0 {
                return Err(format!("{text} does not fit in the {} bits of {key}", bits.len()));
            }
        }
        Ok(Some(config))
    }
}
