//! The append-only file that a job is recorded into, and from which its trace is built.
//!
//! It is [`MAGIC`], a little-endian `u32` version, and then frames: a `u32` length, the CRC-32 of the payload, and one
//! [`Frame`] in postcard's format. Any prefix of a journal is a journal. No file lock is used, since NFS and Lustre may
//! have none.

#![forbid(unsafe_code)]

mod choice;
pub mod cpu;
mod frame;
pub mod heap;
mod rank;
mod reader;
mod writer;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use choice::{Calls, Choice};
pub use frame::{Counter, CounterKind, Frame, Hold, Host, Note, Outcome, Readings, Sensed, Session};
pub use rank::Rank;
pub use reader::{Reader, Tail, frames_in, is_journal};
pub use writer::Writer;

pub const MAGIC: [u8; 8] = *b"TACHOSJ\n";
pub const VERSION: u32 = 1;
const HEADER_BYTES: usize = 12;
const FRAME_HEADER_BYTES: usize = 8;
/// Far above any real frame: the largest is a command line, which the kernel holds to a few megabytes.
const FRAME_LIMIT: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    #[error("{} is not a tachos journal", .0.display())]
    Foreign(PathBuf),
    #[error("{} is empty: nothing was recorded", .0.display())]
    Empty(PathBuf),
    #[error("{} is cut short or damaged within its first record: nothing can be recovered", .0.display())]
    NoSession(PathBuf),
    #[error("{} is from a newer tachos (journal version {}; this one reads up to {VERSION}): upgrade tachos", .0.display(), .1)]
    Newer(PathBuf, u32),
    #[error("another tachos is recording into {}: choose another name with -o", .0.display())]
    InUse(PathBuf),
}

/// Where the journal of a trace is, or a link to it.
pub fn path_beside(trace: &Path) -> PathBuf {
    with_suffix(trace, ".journal")
}

/// Where the latest trace of a diverted recording is.
pub fn checkpoint_beside(journal: &Path) -> PathBuf {
    with_suffix(journal, ".partial")
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), suffix.as_ref()]).into()
}

/// Removes a journal, and if `path` is a link, the link too.
pub fn remove(path: &Path) -> io::Result<()> {
    let _ = std::fs::remove_file(checkpoint_beside(path));
    if path.is_symlink() {
        std::fs::remove_file(path.canonicalize()?)?;
    }
    std::fs::remove_file(path)
}
