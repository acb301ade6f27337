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
#[derive(Clone, Default)]
pub(crate) struct Budget([(usize, usize); 2]);

impl Budget {
    const ENTRIES: usize = 20_000;
    const BYTES: usize = 4 << 20;

    /// The second half is kept for names without numbers, so that a counter in one name costs no other its place.
    pub fn is_tight(&self, selected: bool) -> bool {
        let (entries, bytes) = self.0[usize::from(selected)];
        entries >= Self::ENTRIES / 2 || bytes >= Self::BYTES / 2
    }

    pub fn take(&mut self, name: &str, selected: bool) -> bool {
        let (entries, bytes) = &mut self.0[usize::from(selected)];
        let fits = *entries < Self::ENTRIES && *bytes + name.len() <= Self::BYTES;
        if fits {
            (*entries, *bytes) = (*entries + 1, *bytes + name.len());
        }
        fits
    }
}

#[derive(Clone)]
pub(crate) struct Names {
    patterns: Vec<Pattern>,
    /// Of those that the filter does not match, and of those that it does.
    ids: [HashMap<Rc<str>, NameId>; 2],
    /// Each with whether the filter matches it.
    texts: Vec<(Rc<str>, bool)>,
    budgets: [Budget; 3],
    pub has_merged: bool,
}

impl Names {
    pub fn new(patterns: &[String]) -> Self {
        Self {
            patterns: patterns.iter().map(|pattern| Pattern::new(pattern)).collect(),
            ids: Default::default(),
            texts: vec![(OTHER_NAMES.into(), false), (OTHER_NAMES.into(), true)],
            budgets: Default::default(),
            has_merged: false,
        }
    }

    pub fn is_filtered(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn intern(&mut self, text: &str, family: Family) -> NameId {
        if let Some(id) = self.ids.iter().find_map(|ids| ids.get(text)) {
            return *id;
        }
        let matches = self.patterns.iter().any(|pattern| pattern.matches(text));
        match self.budgets[family as usize].is_tight(matches) {
            true => self.add_without_numbers(text, family, matches),
            false => self.add(text, family, matches),
        }
    }

    /// `step 12` becomes `step #`.
    pub fn without_numbers(&mut self, name: NameId) -> NameId {
        let (text, matches) = self.texts[name.0 as usize].clone();
        if text.contains(|c: char| c.is_ascii_digit()) {
            self.add_without_numbers(&text, Family::Region, matches)
        } else {
            name
        }
    }

    fn add_without_numbers(&mut self, text: &str, family: Family, matches: bool) -> NameId {
        let mut characters: Vec<_> = text.chars().map(|c| if c.is_ascii_digit() { '#' } else { c }).collect();
        characters.dedup_by(|next, previous| (*previous, *next) == ('#', '#'));
        let general = String::from_iter(characters);
        self.has_merged |= general != text;
        self.ids[usize::from(matches)].get(&*general).copied().unwrap_or_else(|| self.add(&general, family, matches))
    }

    fn add(&mut self, text: &str, family: Family, matches: bool) -> NameId {
        if !self.budgets[family as usize].take(text, matches) {
            self.has_merged = true;
            return if matches { NameId::OTHER_MATCHING } else { NameId::OTHER };
        }
        let (id, text) = (NameId(self.texts.len() as u32), Rc::<str>::from(text));
        self.ids[usize::from(matches)].insert(text.clone(), id);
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
    pub fn folded(&mut self, name: NameId) -> NameId {
        self.has_merged = true;
        if self.matches(name) { NameId::OTHER_MATCHING } else { NameId::OTHER }
    }
}
