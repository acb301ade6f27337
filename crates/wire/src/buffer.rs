//! One process's shared memory: a sealed, sparse memfd cut into chunks.
//!
//! A thread claims a chunk, appends records, and commits each by a release store of the chunk's length. The recorder
//! reads unfinished chunks too, so a record is safe from SIGKILL as soon as it is committed. It hands finished chunks
//! back, and the lowest free one is used next, so only as many pages are touched as the recorder lags behind.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::{self, Errno};
use rustix::process::{Resource, getrlimit};

use crate::mapping::Mapping;

pub const CHUNK_BYTES: usize = 32 * 1024;
/// Also the most threads of one process that can record at once.
pub const CHUNKS: usize = 2048;

#[repr(C)]
struct Header {
    claimed: [AtomicU64; CHUNKS / 64],
    /// How many chunks have ever been started.
    started: AtomicU64,
    states: [ChunkState; CHUNKS],
}

/// On a cache line of its own, since `committed` is written for every record.
#[repr(C, align(64))]
struct ChunkState {
    /// The order in which chunks were started, from 1. It is 0 until then.
    sequence: AtomicU64,
    tid: AtomicU32,
    committed: AtomicU32,
    finished: AtomicU32,
}

const HEADER_BYTES: usize = 5 * CHUNK_BYTES;
const _: () = assert!(size_of::<ChunkState>() == 64 && size_of::<Header>() <= HEADER_BYTES);

pub struct Buffer {
    mapping: Mapping,
    chunks: usize,
}

impl Buffer {
    /// Makes a buffer, and the descriptor to send to the recorder.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        // Growing a file past `ulimit -f` raises SIGXFSZ, which would kill the program.
        let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let bytes = allowed.min((HEADER_BYTES + CHUNKS * CHUNK_BYTES) as u64);
        let file = fs::memfd_create("tachos", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, bytes)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let buffer = Self::open(&file)?;
        buffer.mapping.keep_to_this_process();
        Ok((buffer, file))
    }

    /// Maps a buffer. It must be sealed against shrinking, or its owner could crash the reader with SIGBUS.
    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(Errno::INVAL);
        }
        let bytes = fs::fstat(file)?.st_size as usize;
        let chunks = (bytes.saturating_sub(HEADER_BYTES) / CHUNK_BYTES).min(CHUNKS);
        if chunks == 0 {
            return Err(Errno::FBIG);
        }
        Ok(Self { mapping: Mapping::new(file, HEADER_BYTES + chunks * CHUNK_BYTES)?, chunks })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and longer than the header, which is all atomics, valid with any bits.
        unsafe { &*self.mapping.base().cast() }
    }

    fn data(&self, index: usize) -> *mut u8 {
        self.mapping.base().wrapping_add(HEADER_BYTES + index * CHUNK_BYTES)
    }

    /// Starts a chunk for a thread, and only then finishes the one it had. `None` if all are taken.
    pub(crate) fn next_chunk(&self, tid: u32, previous: Option<&Chunk<'_>>) -> Option<Chunk<'_>> {
        let header = self.header();
        let index = self.claim()?;
        let state = header.states.get(index)?;
        // Finished before the next is numbered: a reader that sees the next one sees all of this one.
        previous.inspect(|chunk| chunk.finish());
        state.tid.store(tid, Relaxed);
        let sequence = header.started.fetch_add(1, Release) + 1;
        state.sequence.store(sequence, Release);
        Some(Chunk { state, data: self.data(index) })
    }

    /// Fills a chunk and hands it over whole. `fill` gives how much it wrote. It is safe in a signal handler.
    pub(crate) fn send_chunk(&self, tid: u32, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let Some(chunk) = self.next_chunk(tid, None) else { return false };
        // SAFETY: the chunk is this thread's, and nobody reads it before it is committed.
        chunk.commit(fill(unsafe { std::slice::from_raw_parts_mut(chunk.data(), CHUNK_BYTES) }));
        chunk.finish();
        true
    }

    fn claim(&self) -> Option<usize> {
        for (position, word) in self.header().claimed.iter().enumerate() {
            let mut bits = word.load(Relaxed);
            while bits != u64::MAX {
                let bit = bits.trailing_ones() as usize;
                let index = position * 64 + bit;
                if index >= self.chunks {
                    return None;
                }
                bits = word.fetch_or(1 << bit, Acquire);
                if bits & (1 << bit) == 0 {
                    return Some(index);
                }
            }
        }
        None
    }

    fn claimed(&self) -> impl Iterator<Item = usize> {
        let words = self.header().claimed.iter().map(|word| word.load(Acquire)).enumerate();
        let indices = words.filter(|(_, bits)| *bits != 0).flat_map(|(position, bits)| {
            (0..64).filter(move |bit| bits & (1 << bit) != 0).map(move |bit| position * 64 + bit)
        });
        indices.filter(|index| *index < self.chunks)
    }
}

/// A chunk that one thread has to itself.
pub(crate) struct Chunk<'a> {
    state: &'a ChunkState,
    data: *mut u8,
}

impl Chunk<'_> {
    /// Valid for [`CHUNK_BYTES`]. Bytes that are committed must not be written again.
    #[inline(always)]
    pub(crate) fn data(&self) -> *mut u8 {
        self.data
    }

    #[inline(always)]
    pub(crate) fn commit(&self, len: usize) {
        self.state.committed.store(len as u32, Release);
    }

    pub(crate) fn finish(&self) {
        self.state.finished.store(1, Release);
    }
}

/// Committed records of one thread that the recorder has not taken yet.
#[derive(Debug)]
pub struct Piece {
    pub tid: u32,
    sequence: u64,
    index: usize,
    from: usize,
    to: usize,
    finished: bool,
}

impl Piece {
    /// Whether these are the first records of a chunk.
    pub fn starts_chunk(&self) -> bool {
        self.from == 0
    }
}

/// The recorder's side of a buffer.
pub struct Drain {
    buffer: Buffer,
    /// How many bytes of each chunk have been taken.
    taken: Vec<usize>,
    started_when_surveyed: u64,
}

impl Drain {
    pub fn new(buffer: Buffer) -> Self {
        Self { buffer, taken: Vec::new(), started_when_surveyed: 0 }
    }

    /// Whether so much was written since the last survey that the next one should not wait.
    pub fn is_filling(&self) -> bool {
        let started = self.buffer.header().started.load(Relaxed);
        started.wrapping_sub(self.started_when_surveyed) > self.buffer.chunks as u64 / 32
    }

    /// What is new, in an order that keeps each thread's records in theirs. Take the pieces in that order.
    pub fn survey(&mut self) -> Vec<Piece> {
        let header = self.buffer.header();
        // A chunk started during the scan waits for the next: the scan may have passed its predecessor too early.
        let started = header.started.load(Acquire);
        self.started_when_surveyed = started;
        let mut pieces = Vec::new();
        for index in self.buffer.claimed() {
            let state = &header.states[index];
            let sequence = state.sequence.load(Acquire);
            if !(1..=started).contains(&sequence) {
                continue;
            }
            let finished = state.finished.load(Acquire) != 0;
            let from = self.taken.get(index).copied().unwrap_or(0);
            let to = (state.committed.load(Acquire) as usize).clamp(from, CHUNK_BYTES);
            if to > from || finished {
                pieces.push(Piece { tid: state.tid.load(Relaxed), sequence, index, from, to, finished });
            }
        }
        pieces.sort_unstable_by_key(|piece| piece.sequence);
        pieces
    }

    /// Copies a piece of the latest survey into `bytes`, and hands its chunk back if it is finished.
    pub fn take(&mut self, piece: &Piece, bytes: &mut Vec<u8>) {
        assert!(piece.index < self.buffer.chunks, "the piece is of another buffer");
        bytes.resize(piece.to - piece.from, 0);
        // SAFETY: `survey` kept the range inside one chunk. It is copied, not borrowed: a wild program may write to it.
        unsafe {
            self.buffer.data(piece.index).add(piece.from).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
        };
        self.taken.resize(self.taken.len().max(piece.index + 1), 0);
        self.taken[piece.index] = if piece.finished { 0 } else { piece.to };
        if piece.finished {
            let header = self.buffer.header();
            let state = &header.states[piece.index];
            state.sequence.store(0, Relaxed);
            state.committed.store(0, Relaxed);
            state.finished.store(0, Relaxed);
            header.claimed[piece.index / 64].fetch_and(!(1 << (piece.index % 64)), Release);
        }
    }
}
