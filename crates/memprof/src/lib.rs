//! LLVM's MemProf profiles, in their three forms: raw, YAML and indexed.
//!
//! What is written of one input equals `llvm-profdata`'s output to the byte. Unlike that, any number of inputs can be
//! merged, and nothing is dropped without a warning.

#![deny(unsafe_code)]

mod block;
mod bytes;
pub mod diff;
pub mod indexed;
mod merge;
mod profile;
pub mod raw;
pub mod recorded;
mod summary;
pub mod yaml;

use std::io::{self, BufRead};

pub use block::{Block, Field, Schema};
pub use profile::{Builder, Frame, Profile, guid};
pub use summary::Temperature;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("at byte {0}: {1}")]
    At(usize, String),
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The most bytes of a binary profile, which is read whole.
const SIZE_LIMIT: u64 = 4 << 30;
/// The most frames of one stack.
const DEPTH_LIMIT: usize = 1 << 16;

/// A file, as it was read.
pub struct Input {
    pub profile: Profile,
    /// Whether it holds PGO counters too, which the profile does not.
    pub has_counters: bool,
    /// What else a raw file says.
    pub raw: Option<raw::Facts>,
    pub warnings: Vec<String>,
}

impl Input {
    fn of(profile: Profile) -> Self {
        Self { profile, has_counters: false, raw: None, warnings: Vec::new() }
    }
}

/// Tells the form by its content. A raw file needs the binaries that it is of.
pub fn read(mut source: impl BufRead, binaries: &[raw::Program]) -> Result<Input> {
    let head = source.fill_buf()?;
    let (is_indexed, is_raw) = (head.starts_with(&indexed::MAGIC), head.starts_with(&raw::MAGIC));
    if head.starts_with(b"\x81rforpl\xff") {
        return Err(Error::Refused("it holds raw PGO counters, and no heap profile; llvm-profdata reads it".into()));
    } else if !is_indexed && !is_raw {
        return yaml::read(source);
    }
    let mut bytes = Vec::new();
    if io::Read::read_to_end(&mut source.take(SIZE_LIMIT + 1), &mut bytes)? as u64 > SIZE_LIMIT {
        return Err(Error::Refused("it is over the limit of 4 GiB".into()));
    }
    if is_raw { raw::read(&bytes, binaries) } else { indexed::read(&bytes) }
}
