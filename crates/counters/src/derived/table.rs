//! The built-in definitions, from the files in `tables/`.
//!
//! A CPU has a list of `[sections]`, of which the first that has a key decides. A key in capitals is a preset without
//! its `PAPI_`. A line is one of:
//!
//! | Line | Meaning |
//! |---|---|
//! | `KEY CONFIG[/CONFIG1] NAME` | A raw event, with libpfm's name for it |
//! | `KEY perf NAME` | One of the kernel's generic events |
//! | `KEY = FORMULA` | Arithmetic on other keys |
//! | `KEY none` | This CPU lacks what a later section has |

use std::collections::BTreeMap;
use std::sync::OnceLock;

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use super::compose::compose;
use super::cpu::{self, Model};
use super::syntax::{self, Token};
use crate::perf::{self, CORE, Encoding, Home, Part, pmu};
use crate::{Definition, Event, Info, Kind, Step};

const TABLES: [&str; 5] = [
    include_str!("tables/common.txt"),
    include_str!("tables/intel.txt"),
    include_str!("tables/amd.txt"),
    include_str!("tables/arm.txt"),
    include_str!("tables/power.txt"),
];

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Raw([u64; 4], &'static str),
    Generic(&'static str),
    Formula(&'static str),
}

type Entries = BTreeMap<&'static str, Entry>;

/// One CPU's definitions.
pub struct Table {
    model: Option<&'static Model>,
    large: Entries,
    /// On a hybrid CPU, the types of both PMUs, and the small cores' entries.
    hybrid: Option<([u32; 2], Entries)>,
}

fn entries(sections: &str) -> Entries {
    let mut entries = Entries::new();
    for section in ["common"].into_iter().chain(sections.split_whitespace().rev()) {
        let heading = format!("\n[{section}]\n");
        let lines = TABLES.iter().filter_map(|table| table.split_once(&heading)).flat_map(|(_, rest)| rest.lines());
        let lines = lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
        for (key, rest) in lines.filter_map(|line| line.split_once(' ')) {
            match entry(rest) {
                Some(entry) => entries.insert(key, entry),
                None => entries.remove(key),
            };
        }
    }
    entries
}

fn entry(text: &'static str) -> Option<Entry> {
    let (first, rest) = text.trim().split_once(' ')?;
    let (config, config1) = first.split_once('/').unwrap_or((first, "0"));
    Some(match first {
        "=" => Entry::Formula(rest),
        "perf" => Entry::Generic(rest.trim()),
        _ => Entry::Raw([perf::number(config)?, perf::number(config1)?, 0, 0], rest.trim()),
    })
}

pub fn here() -> &'static Table {
    static TABLE: OnceLock<Table> = OnceLock::new();
    TABLE.get_or_init(|| {
        let kind = |name| pmu::all().iter().find(|pmu| pmu.name == name).map(|pmu| pmu.kind);
        Table::new(cpu::model(), cpu::has_smt(), kind("cpu_core").zip(kind("cpu_atom")).map(Into::into))
    })
}

impl Table {
    fn new(model: Option<&'static Model>, has_smt: bool, kinds: Option<[u32; 2]>) -> Self {
        let sections = model.map_or("generic", |model| model.sections);
        let first = if has_smt && sections.contains("skylake") { "skylake-smt" } else { "" };
        let hybrid = kinds.zip(model.and_then(|model| model.small_sections).map(entries));
        Self { model, large: entries(&format!("{first} {sections}")), hybrid }
    }

    /// On a hybrid CPU it is counted on both kinds of core if one formula fits both.
    pub fn event(&self, key: &str) -> Option<Event> {
        let mut event = self.resolve(key, true);
        let is_partial = event.is_none();
        if is_partial && self.hybrid.is_some() {
            event = self.resolve(key, false);
        }
        let mut event = compose(CORE.name, vec![Step::Operand(0)], &[event?]).ok()?;
        if is_partial {
            event.info.description = "; counted on the large cores alone".into();
        }
        Some(event)
    }

    fn resolve(&self, key: &str, on_all_cores: bool) -> Option<Event> {
        let entry = *self.large.get(key)?;
        let small = match self.hybrid.as_ref().filter(|_| on_all_cores) {
            Some((_, small)) => Some(*small.get(key)?),
            None => None,
        };
        match (entry, small) {
            (Entry::Raw(config, name), None) => Some(self.raw(name, &[config])),
            (Entry::Raw(config, name), Some(Entry::Raw(small, _))) => Some(self.raw(name, &[config, small])),
            (Entry::Generic(name), _) => {
                perf::find(name).ok()?.map(|event| Event { info: Info { name: name.into(), ..event.info }, ..event })
            }
            (Entry::Formula(text), small) if small.is_none_or(|small| small == entry) => {
                let mut operands = vec![];
                let step = |token| match token {
                    Token::Step(step) => Some(step),
                    Token::Name(key) => {
                        operands.push(self.resolve(key, on_all_cores)?);
                        Some(Step::Operand(operands.len() - 1))
                    }
                };
                let steps = syntax::infix(text).ok()?.into_iter().map(step).collect::<Option<_>>()?;
                compose(CORE.name, steps, &operands).ok()
            }
            _ => None,
        }
    }

    /// `configs` has the large cores', and then the small ones'.
    fn raw(&self, name: &str, configs: &[[u64; 4]]) -> Event {
        let part = |(&kind, &config)| Part { kind, config, breakpoint: 0, home: Home::SomeCores(kind) };
        let encoding = match &self.hybrid {
            Some((kinds, _)) => Encoding::of(kinds.iter().zip(configs).map(part).collect()),
            None => Encoding::core(PERF_TYPE_RAW, configs[0]),
        };
        let description = format!("Event {:#x} of {}", configs[0][0], self.model.map_or("", |model| model.name));
        Event { info: Info::new(CORE.name, name, Kind::Count, description), definition: Definition::Perf(encoding) }
    }

    fn raw_keys(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.large
            .iter()
            .filter_map(|(key, entry)| if let Entry::Raw(_, name) = entry { Some((*key, *name)) } else { None })
    }

    fn native(&self, key: &str) -> Option<Event> {
        self.resolve(key, true).or_else(|| self.resolve(key, false))
    }
}

/// A vendor's event that the tables use. Its name works without libpfm, so that a preset's terms can be looked up.
pub fn find_native(name: &str) -> Option<Event> {
    let (model, table) = (cpu::model()?, here());
    let name = match name.split_once("::") {
        // With its PMU, a hybrid CPU's event is of one kind of core.
        Some((pmu, name)) if model.is_called(pmu) && table.hybrid.is_none() => name,
        _ => name,
    };
    let name = name.replace('.', ":");
    table.native(table.raw_keys().find(|(_, own)| own.eq_ignore_ascii_case(&name))?.0)
}

/// Those that [`find_native`] knows.
pub fn natives() -> Vec<Event> {
    let by_name: BTreeMap<_, _> = here().raw_keys().map(|(key, name)| (name, key)).collect();
    by_name.into_values().filter_map(|key| here().native(key)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::derived::presets::{self, presets};

    fn tables() -> impl Iterator<Item = Table> {
        let settings = [(false, None), (true, None), (false, Some([4, 10]))];
        let models = cpu::MODELS.iter().map(Some).chain([None]);
        models.flat_map(move |model| settings.map(|(has_smt, kinds)| Table::new(model, has_smt, kinds)))
    }

    fn table(name: &str, kinds: Option<[u32; 2]>) -> Table {
        Table::new(cpu::MODELS.iter().find(|model| model.name == name), false, kinds)
    }

    fn value(event: &Event, count: impl Fn(&str) -> f64) -> f64 {
        let Definition::Derived(formula, terms) = &event.definition else { panic!("{event:?}") };
        formula.evaluate(|index| Ok(count(&terms[index].info.name))).unwrap()
    }

    #[test]
    fn every_line_is_understood_and_serves_some_cpu() {
        let tables: Vec<_> = tables().collect();
        let lines = TABLES.iter().flat_map(|table| table.lines()).filter(|line| !line.starts_with(['#', '[']));
        for (key, rest) in lines.filter_map(|line| line.split_once(' ')).filter(|(_, rest)| rest.trim() != "none") {
            let entry = entry(rest).unwrap_or_else(|| panic!("{key} {rest}"));
            let is_small = |table: &Table| table.hybrid.as_ref().is_some_and(|small| small.1.get(key) == Some(&entry));
            let serves = |table: &Table| table.large.get(key) == Some(&entry) && table.event(key).is_some();
            assert!(tables.iter().any(|table| serves(table) || is_small(table)), "{key} {rest}");
            assert!(key == key.to_lowercase() || presets::named(&format!("PAPI_{key}")).is_some(), "{key}");
        }
    }

    #[test]
    fn every_cpu_has_the_basic_presets_and_all_fit_papis_structures() {
        for table in tables() {
            for key in ["TOT_CYC", "TOT_INS", "BR_INS", "BR_MSP", "TLB_DM", "L1_ICM", "branch_mispredictions"] {
                assert!(table.event(key).is_some(), "{key} on {:?}", table.model);
            }
            for event in presets().filter_map(|preset| table.event(&preset.name["PAPI_".len()..])) {
                assert!(event.terms().len() <= 12 && event.info.kind == Kind::Count, "{event:?}");
            }
        }
    }

    #[test]
    fn the_parts_of_top_down_make_a_whole() {
        // The identities hold for any counts, provided that the stalls at both ends add up.
        let count = |name: &str| match name {
            "STALL_SLOT" => 700.0 + 400.0,
            "STALL_SLOT_FRONTEND" => 700.0,
            "STALL_SLOT_BACKEND" => 400.0,
            name => name.bytes().map(f64::from).sum(),
        };
        // AMD's five parts are each counted, so only the hardware makes them add up.
        for table in
            tables().filter(|table| table.event("retiring").is_some() && table.event("smt_contention").is_none())
        {
            let parts = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"];
            let whole: f64 = parts.iter().map(|key| value(&table.event(key).unwrap(), count)).sum();
            assert!((whole - 100.0).abs() < 1e-9, "{whole} on {:?}", table.model);
        }
    }

    #[test]
    fn a_vector_counts_once_for_each_element() {
        let table = table("Sapphire Rapids", None);
        for (mask, doubles, singles) in
            [("SCALAR_DOUBLE", 1, 0), ("256B_PACKED_DOUBLE", 4, 0), ("512B_PACKED_SINGLE", 0, 16)]
        {
            let operations = ["DP_OPS", "SP_OPS", "FP_OPS"]
                .map(|key| value(&table.event(key).unwrap(), |name| u8::from(name.contains(mask)).into()) as i32);
            assert_eq!(operations, [doubles, singles, doubles + singles]);
        }
    }

    #[test]
    fn a_hybrid_cpu_counts_each_kind_of_core_in_its_own_way() {
        let table = table("Alder Lake", Some([4, 10]));
        let parts = |key| match &table.event(key).unwrap().terms()[0].definition {
            Definition::Perf(encoding) => Vec::from_iter(encoding.parts.iter().map(|part| (part.kind, part.config[0]))),
            other => panic!("{other:?}"),
        };
        assert_eq!(parts("BR_CN"), [(4, 0x11c4), (10, 0x7ec4)]);
        assert_eq!(parts("DP_OPS"), [(4, 0x1c7)]);
        assert!(table.event("DP_OPS").unwrap().info.description.contains("large cores alone"));
    }
}
