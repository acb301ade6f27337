//! Interns names, up to a limit. Programs put counters in names, and a summary must stay small.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::HashMap;

use crate::filter::Pattern;

/// Stands for all names past the limit.
pub const OTHER_NAMES: &str = "(other names)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameId(u32);

impl NameId {
    pub(crate) const OTHER: Self = Self(0);
    /// The same for names that the filter matches.
    const OTHER_MATCHING: Self = Self(1);
}

/// Each has its own limit, so that a flood of marks costs no kernel its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Region,
    Mark,
    Runtime,
}

/// How a marker of a named domain is shown.
pub fn qualified<'a>(domain: Option<&str>, name: &'a str) -> Cow<'a, str> {
    domain.map_or(name.into(), |domain| format!("{domain}:{name}").into())
}

/// Room for named entries. What a filter selects has its own, so that filtering finds what a full report folds away.
#[derive(Default)]
pub(crate) struct Budget([(usize, usize); 2]);

impl Budget {
    const ENTRIES: usize = 20_000;
    const BYTES: usize = 4 << 20;

    pub fn take(&mut self, name: &str, selected: bool) -> bool {
        let (entries, bytes) = &mut self.0[usize::from(selected)];
        let fits = *entries < Self::ENTRIES && *bytes + name.len() <= Self::BYTES;
        if fits {
            (*entries, *bytes) = (*entries + 1, *bytes + name.len());
        }
        fits
    }
}

pub(crate) struct Names {
    patterns: Vec<Pattern>,
    ids: HashMap<Rc<str>, NameId>,
    /// Each with whether the filter matches it.
    texts: Vec<(Rc<str>, bool)>,
    budgets: [Budget; 3],
}

impl Names {
    pub fn new(patterns: &[String]) -> Self {
        Self {
            patterns: patterns.iter().map(|pattern| Pattern::new(pattern)).collect(),
            ids: HashMap::default(),
            texts: vec![(OTHER_NAMES.into(), false), (OTHER_NAMES.into(), true)],
            budgets: Default::default(),
        }
    }

    pub fn is_filtered(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn intern(&mut self, text: &str, family: Family) -> NameId {
        if let Some(id) = self.ids.get(text) {
            return *id;
        }
        let matches = self.patterns.iter().any(|pattern| pattern.matches(text));
        if !self.budgets[family as usize].take(text, matches) {
            return if matches { NameId::OTHER_MATCHING } else { NameId::OTHER };
        }
        let (id, text) = (NameId(self.texts.len() as u32), Rc::<str>::from(text));
        self.ids.insert(text.clone(), id);
        self.texts.push((text, matches));
        id
    }

    pub fn text(&self, name: NameId) -> &str {
        &self.texts[name.0 as usize].0
    }

    #[inline]
    pub fn matches(&self, name: NameId) -> bool {
        self.texts[name.0 as usize].1
    }

    /// What stands for a name that there is no room for.
    pub fn folded(&self, name: NameId) -> NameId {
        if self.matches(name) { NameId::OTHER_MATCHING } else { NameId::OTHER }
    }
}
