use std::fmt::Display;
use std::path::PathBuf;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no event, or no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// No source has this name.
    #[error("no event is called {name}{}", suggestion(.nearest))]
    Unknown { name: String, nearest: Vec<String> },
    /// A name or a formula breaks its syntax.
    #[error("cannot read {text}: {cause}")]
    Malformed { text: String, cause: String },
    /// A file of definitions is wrong.
    #[error("{}:{line}: {cause}", .path.display())]
    Definitions { path: PathBuf, line: u64, cause: String },
    /// The name is right, but this machine cannot count it. `fix` is empty if there is none.
    #[error("{cause}{}{fix}", if .fix.is_empty() { "" } else { "; " })]
    Unavailable { cause: String, fix: String },
    /// It could be counted alone, or with [`Options::multiplex`](crate::Options::multiplex).
    #[error("the CPU has no counter left for it beside the set's other events")]
    Conflict,
    /// A read or a write failed.
    #[error("{what}: {cause}")]
    Failed { what: String, cause: String },
    #[error("it never had a turn on a counter")]
    NeverScheduled,
    #[error("its formula divides by zero")]
    Undefined,
    #[error("it cannot be written")]
    ReadOnly,
    #[error("the set is running")]
    Running,
    #[error("the set has no event number {0}")]
    NoSuchIndex(usize),
}

fn suggestion(nearest: &[String]) -> String {
    if nearest.is_empty() { String::new() } else { format!("; the nearest: {}", nearest.join(", ")) }
}

impl Error {
    /// The fix is empty where none is known.
    pub fn cause_and_fix(&self) -> (String, String) {
        match self {
            Self::Unavailable { cause, fix } => (cause.clone(), fix.clone()),
            error => (error.to_string(), String::new()),
        }
    }

    pub(crate) fn unavailable(cause: impl Display, fix: impl Display) -> Self {
        Self::Unavailable { cause: cause.to_string(), fix: fix.to_string() }
    }

    pub(crate) fn failed(what: impl Display, cause: impl Display) -> Self {
        Self::Failed { what: what.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn malformed(text: &str, cause: impl Display) -> Self {
        Self::Malformed { text: text.into(), cause: cause.to_string() }
    }
}
