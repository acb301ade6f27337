//! The stacks of regions that a thread has, and their entries.

use tachos_wire::record::Source;

/// One stack of regions. A pop closes the latest push of its own scope.
#[derive(Clone, Copy)]
pub struct Scope {
    pub index: u32,
    pub source: Source,
    pub domain: Option<&'static [u8]>,
}

impl Scope {
    /// Indices from here up are free for named domains.
    pub const FIRST_DOMAIN: u32 = 64;

    pub const fn of(source: Source) -> Self {
        Self { index: source as u32, source, domain: None }
    }

    pub fn is_marker(&self) -> bool {
        Self::is_markers(self.index)
    }

    fn is_markers(index: u32) -> bool {
        let sources = [Source::Api, Source::Roctx, Source::Nvtx, Source::Papi];
        index >= Self::FIRST_DOMAIN || sources.iter().any(|source| *source as u32 == index)
    }

    /// Of `domain:name`, as reports show it.
    #[inline(always)]
    pub fn qualified_len(&self, name: &[u8]) -> Option<usize> {
        Some(self.domain?.len() + 1 + name.len())
    }
}

/// A region whose pop has something to do: its scope, its level and two flags, in a word that is compared at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Open(pub u64);

impl Open {
    pub const RECORDED: u64 = 1;
    const CAPTURES: u64 = 2;

    #[inline(always)]
    pub fn new(scope: Scope, level: u32, recorded: bool, captures: bool) -> Self {
        Self(u64::from(level) << 32 | u64::from(scope.index) << 2 | u64::from(captures) << 1 | u64::from(recorded))
    }

    pub fn is(self, scope: Scope, level: u32) -> bool {
        Self(self.0 & !(Self::RECORDED | Self::CAPTURES)) == Self::new(scope, level, false, false)
    }

    pub fn at(self, level: u32) -> Self {
        Self(u64::from(level) << 32 | self.0 & u64::from(u32::MAX))
    }

    pub fn is_marker(self) -> bool {
        Scope::is_markers(self.0 as u32 >> 2)
    }

    pub fn recorded(self) -> bool {
        self.0 & Self::RECORDED != 0
    }

    pub fn captures(self) -> bool {
        self.0 & Self::CAPTURES != 0
    }
}
