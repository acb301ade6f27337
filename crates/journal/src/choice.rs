//! Which of AMD's sources go into the trace, as ROCTracer's settings choose them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub markers: bool,
    /// A call that is left out takes its work along.
    pub hip: Calls,
    pub hsa: Calls,
    /// All of them, whatever call they came from.
    pub copies: bool,
    /// The settings that said so, for the report.
    pub origin: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Calls {
    #[default]
    None,
    All,
    Only(BTreeSet<String>),
}

impl Calls {
    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Only(names) => names.contains(name),
            other => *other == Self::All,
        }
    }
}
