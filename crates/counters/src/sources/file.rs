//! A file of the kernel's, kept open and read again from its start.

use std::fmt::Display;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use crate::{Error, Result, Value, own_reads};

/// The statistics of 100,000 network interfaces are less.
const SIZE_LIMIT: usize = 64 << 20;

static LOWEST_DESCRIPTOR: AtomicI32 = AtomicI32::new(0);

/// For the rest of the process's life, since all its sets share one table of descriptors.
pub(crate) fn keep_descriptors_from(lowest: i32) {
    LOWEST_DESCRIPTOR.fetch_max(lowest, Relaxed);
}

pub(super) fn out_of_the_way(descriptor: OwnedFd) -> OwnedFd {
    match LOWEST_DESCRIPTOR.load(Relaxed) {
        lowest if lowest > descriptor.as_raw_fd() => {
            rustix::io::fcntl_dupfd_cloexec(&descriptor, lowest).unwrap_or(descriptor)
        }
        _ => descriptor,
    }
}

pub(super) struct KernelFile {
    descriptor: OwnedFd,
    path: PathBuf,
}

impl KernelFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_or(path, |errno| refusal(path, errno, 'r'))
    }

    /// For a file whose refusals have a fix of their own.
    pub fn open_or(path: &Path, explain: impl FnOnce(Errno) -> Error) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let descriptor = rustix::fs::open(path, flags, Mode::empty()).map_err(explain)?;
        Ok(Self { descriptor: out_of_the_way(descriptor), path: path.into() })
    }

    #[cold]
    pub fn fault(&self, cause: impl Display) -> Error {
        Error::failed(self.path.display(), cause)
    }

    /// With one system call.
    #[inline]
    pub fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        match retry_on_intr(|| rustix::io::pread(&self.descriptor, &mut *buffer, offset)) {
            Ok(length) => {
                own_reads::add(length);
                Ok(&buffer[..length])
            }
            Err(errno) => Err(self.fault(io::Error::from(errno))),
        }
    }

    /// All of a file that the kernel may hand out in pieces. `buffer` only grows if the file has.
    pub fn read_all<'a>(&self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let mut length = 0;
        loop {
            if length > SIZE_LIMIT {
                return Err(self.fault(format!("it is longer than {} MB", SIZE_LIMIT >> 20)));
            }
            if length == buffer.len() {
                buffer.resize((2 * length).max(8192), 0);
            }
            match self.read_at(length as u64, &mut buffer[length..])?.len() {
                0 => return Ok(&buffer[..length]),
                more => length += more,
            }
        }
    }

    pub fn bytes_at<const LENGTH: usize>(&self, offset: u64) -> Result<[u8; LENGTH]> {
        let found = self.read_at(offset, &mut [0; LENGTH])?.try_into();
        found.map_err(|_| self.fault(format!("it has no {LENGTH} bytes at {offset:#x}")))
    }

    /// What a file that holds one number holds now.
    pub fn number<Number: std::str::FromStr>(&self) -> Result<Number> {
        let mut buffer = [0; 64];
        let text = self.read_at(0, &mut buffer)?.trim_ascii();
        parse(text).ok_or_else(|| self.fault(format!("{:?} is not a number", String::from_utf8_lossy(text))))
    }

    pub fn write_number(&self, value: Value) -> Result<()> {
        let number = u64::try_from(value.integer()).map_err(|_| self.fault(format!("{value} is below zero")))?;
        let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::CLOEXEC;
        let file =
            rustix::fs::open(&self.path, flags, Mode::empty()).map_err(|errno| refusal(&self.path, errno, 'w'))?;
        let written = retry_on_intr(|| rustix::io::write(&file, format!("{number}\n").as_bytes()));
        written.map(drop).map_err(|errno| self.fault(format!("it does not take {number}: {}", io::Error::from(errno))))
    }
}

/// For a source that is off without this file.
pub(super) fn require(path: &Path, fix: &str) -> Result<()> {
    match path.try_exists() {
        Ok(false) => Err(Error::unavailable(format!("there is no {}", path.display()), fix)),
        _ => Ok(()),
    }
}

pub(super) fn parse<Number: std::str::FromStr>(text: &[u8]) -> Option<Number> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// `right` is `r` or `w`, as `chmod` has them.
pub(super) fn refusal(path: &Path, errno: Errno, right: char) -> Error {
    let (path, verb) = (path.display(), if right == 'w' { "write" } else { "read" });
    match errno {
        Errno::ACCESS | Errno::PERM => Error::unavailable(
            format!("this user may not {verb} {path}"),
            format!("as root, run: chmod a+{right} {path}"),
        ),
        Errno::ROFS => Error::unavailable(format!("{path} is mounted read-only"), "give the container a writable /sys"),
        Errno::MFILE => Error::unavailable("too many files are open", "raise ulimit -n"),
        _ => Error::failed(path, io::Error::from(errno)),
    }
}
