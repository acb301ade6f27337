//! The file that holds a process's regions until it ends, so that they take no memory and outlive a kill.
//!
//! It is blocks of 64-bit words, and an address counts words. Block 0 has the header. A running thread writes in a
//! *lane*: one mapped block, which when full is copied to a *home* block that was set aside for it. So a record's
//! address is known from the start, and a region that ends later is filled in there. The next thread to start takes
//! over the lane of one that has ended.

use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64};

use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};

use crate::lock;

pub const MAGIC: [u8; 8] = *b"tachosH1";
pub(super) const BLOCK: usize = 8192;
/// Longer names are cut.
const NAME_LIMIT: usize = 4096;

/// The words of the header, after the magic. Its text is the start of the JSON, and after each NUL a value's key.
pub(super) mod header {
    pub const FIRST_LANE: usize = 1;
    pub const IS_ONE_THREAD: usize = 2;
    pub const TEXT_BYTES: usize = 3;
    pub const TEXT: usize = 4;
}

/// The words of a lane's block, mapped or at home.
pub(super) mod block {
    pub const NEXT_LANE: usize = 0;
    pub const FIRST_HOME: usize = 1;
    /// The address, at home, after its last record.
    pub const END: usize = 2;
    pub const NEXT_HOME: usize = 3;
    pub const RECORDS: usize = 4;
}

/// The words of a record. Its name follows its values.
pub(super) mod record {
    /// The address of a region's first read, or of the next.
    pub const LINK: usize = 0;
    /// A region's parent, or a thread's number.
    pub const NUMBER: usize = 1;
    /// The kind in its low byte, and above that the name's length.
    pub const TAG: usize = 2;
    pub const VALUES: usize = 3;
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Thread = 1,
    Open,
    Finished,
    Read,
}

pub(super) struct Spool {
    pub path: CString,
    descriptor: AtomicI32,
    identity: (u64, u64),
    next_block: AtomicU64,
    /// The free lanes, and the address of the word that is to point to the next new one.
    lanes: Mutex<(Vec<Lane>, u64)>,
}

pub(super) struct Lane {
    spool: &'static Spool,
    live: &'static [AtomicI64; BLOCK],
    home: u64,
    used: usize,
}

impl Spool {
    pub fn create(path: CString, is_one_thread: bool, text: &str) -> io::Result<&'static Self> {
        if text.len() > (BLOCK - header::TEXT) * 8 {
            return Err(io::Error::other("the events' names are too long"));
        }
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::open(&*path, flags, Mode::from_raw_mode(0o644))?;
        let status = rustix::fs::fstat(&file)?;
        let spool = Box::leak(Box::new(Self {
            path,
            descriptor: file.into_raw_fd().into(),
            identity: (status.st_dev, status.st_ino),
            next_block: AtomicU64::new(BLOCK as u64),
            lanes: Mutex::new((vec![], header::FIRST_LANE as u64)),
        }));
        let words = [i64::from_le_bytes(MAGIC), 0, is_one_thread.into(), text.len() as i64];
        let tried =
            spool.write(0, &[bytemuck::cast_slice(&words), text.as_bytes()].concat()).and_then(|()| spool.lane());
        spool.give_back(tried.inspect_err(|_| _ = rustix::fs::unlink(&*spool.path))?);
        Ok(spool)
    }

    /// The program may have closed it, and opened something else in its place. It is safe in a signal handler.
    pub fn file(&self) -> io::Result<BorrowedFd<'static>> {
        // SAFETY: the library never closes it, and whether the program has is checked first.
        let current = || unsafe { BorrowedFd::borrow_raw(self.descriptor.load(Relaxed)) };
        if !rustix::fs::fstat(current()).is_ok_and(|status| (status.st_dev, status.st_ino) == self.identity) {
            let file = rustix::fs::open(&*self.path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
            self.descriptor.store(file.into_raw_fd(), Relaxed);
        }
        Ok(current())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let (file, mut done) = (self.file()?, 0);
        while done < bytes.len() {
            done += rustix::io::retry_on_intr(|| rustix::io::pwrite(file, &bytes[done..], address * 8 + done as u64))?;
        }
        Ok(())
    }

    fn reserve(&self) -> u64 {
        self.next_block.fetch_add(BLOCK as u64, Relaxed)
    }

    pub fn lane(&'static self) -> io::Result<Lane> {
        let (free, last_link) = &mut *lock(&self.lanes);
        if let Some(lane) = free.pop() {
            return Ok(lane);
        }
        let (address, home) = (self.reserve(), self.reserve());
        // A full disk is an error here, and would be SIGBUS later.
        self.write(address, &vec![0; BLOCK * 8])?;
        // SAFETY: the mapping is new, is backed by the file, and is never removed.
        let live: &[AtomicI64; BLOCK] = unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            &*rustix::mm::mmap(std::ptr::null_mut(), BLOCK * 8, access, MapFlags::SHARED, self.file()?, address * 8)?
                .cast()
        };
        // Its page faults are then not a region's.
        live.iter().step_by(512).for_each(|word| word.store(0, Relaxed));
        live[block::FIRST_HOME].store(home as i64, Relaxed);
        live[block::END].store((home + block::RECORDS as u64) as i64, Relaxed);
        self.write(*last_link, &address.to_le_bytes())?;
        *last_link = address + block::NEXT_LANE as u64;
        Ok(Lane { spool: self, live, home, used: block::RECORDS })
    }

    pub fn give_back(&self, lane: Lane) {
        lock(&self.lanes).0.push(lane);
    }
}

fn tag(kind: Kind, name: &[u8]) -> i64 {
    (name.len().min(NAME_LIMIT) << 8 | kind as usize) as i64
}

impl Lane {
    #[inline(always)]
    fn store(&self, at: usize, words: impl IntoIterator<Item = i64>) {
        self.live[at..].iter().zip(words).for_each(|(slot, word)| slot.store(word, Relaxed));
    }

    /// Gives the record's address.
    #[inline(always)]
    pub fn append(&mut self, kind: Kind, number: i64, values: &[i64], name: &[u8]) -> io::Result<u64> {
        let pieces = name[..name.len().min(NAME_LIMIT)].chunks(8);
        let length = record::VALUES + values.len() + pieces.len();
        if self.used + length >= BLOCK {
            self.go_home()?;
        }
        let at = self.used;
        self.store(at, [0, number, tag(kind, name)]);
        self.store(at + record::VALUES, values.iter().copied());
        let word = |piece: &[u8]| piece.iter().rfold(0, |word, byte| word << 8 | i64::from(*byte));
        self.store(at + record::VALUES + values.len(), pieces.map(word));
        self.used += length;
        self.live[block::END].store((self.home + self.used as u64) as i64, Release);
        Ok(self.home + at as u64)
    }

    #[cold]
    fn go_home(&mut self) -> io::Result<()> {
        let next = self.spool.reserve();
        self.live[block::NEXT_HOME].store(next as i64, Relaxed);
        // SAFETY: only this thread writes the records, and the words are mapped.
        self.spool.write(self.home, unsafe { std::slice::from_raw_parts(self.live.as_ptr().cast(), self.used * 8) })?;
        (self.home, self.used) = (next, block::RECORDS);
        self.live[block::END].store((next + block::RECORDS as u64) as i64, Release);
        Ok(())
    }

    /// The first word is written last.
    #[inline(always)]
    fn change(&self, address: u64, first: i64, rest: &[i64]) -> io::Result<()> {
        let Some(at) = address.checked_sub(self.home) else {
            return self.spool.write(address, bytemuck::cast_slice(&[&[first], rest].concat()));
        };
        self.store(at as usize + 1, rest.iter().copied());
        self.live[at as usize].store(first, Release);
        Ok(())
    }

    pub fn link(&self, from: u64, to: u64) -> io::Result<()> {
        self.change(from + record::LINK as u64, to as i64, &[])
    }

    #[inline(always)]
    pub fn finish(&self, region: u64, values: &[i64], name: &[u8]) -> io::Result<()> {
        self.change(region + record::TAG as u64, tag(Kind::Finished, name), values)
    }
}
