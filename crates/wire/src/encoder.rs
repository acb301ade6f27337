//! One thread's writer of records.
//!
//! Room for the end of every open region is held back in the current chunk, so an end is never dropped: when the
//! buffer is full, whole regions are.

use crate::buffer::{Buffer, CHUNK_BYTES, Chunk};
use crate::clock::Clock;
use crate::record::{Label, NAME_LIMIT, NESTING_LIMIT, NameIndex, Record, SHORT_NAME_LIMIT, Source};

/// Upper bounds on encoded sizes.
const END_BYTES: usize = 14;
const RECORD_BYTES: usize = 128;
const NAME_HEADER_BYTES: usize = 4;
/// Kept for records that close something already recorded, so that they are the last to be dropped.
const CLOSING_BYTES: usize = 1024;

const _: () = assert!(
    NESTING_LIMIT * END_BYTES
        + CLOSING_BYTES
        + RECORD_BYTES
        + NAME_LIMIT
        + 2 * SHORT_NAME_LIMIT
        + 3 * NAME_HEADER_BYTES
        <= CHUNK_BYTES,
    "the largest record must fit an empty chunk at the deepest nesting"
);

/// Why a record was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    BufferFull,
    TooDeep,
}

/// Where the current chunk spells a name. A length of 0 marks an unused slot.
#[derive(Clone, Copy, Default)]
struct Spelling {
    offset: u16,
    len: u16,
    index: NameIndex,
}

pub struct Encoder<'a> {
    buffer: &'a Buffer,
    chunk: Chunk<'a>,
    tid: u32,
    used: usize,
    open: usize,
    last_ticks: u64,
    names: NameIndex,
    spellings: [Spelling; 256],
}

impl<'a> Encoder<'a> {
    pub fn new(buffer: &'a Buffer, tid: u32) -> Result<Self, Refusal> {
        let chunk = buffer.next_chunk(tid, None).ok_or(Refusal::BufferFull)?;
        Ok(Self {
            buffer,
            chunk,
            tid,
            used: 0,
            open: 0,
            last_ticks: 0,
            names: 0,
            spellings: [Spelling::default(); 256],
        })
    }

    /// Opens a region. The clock is read last, so that little of the probe's own time falls inside it.
    #[inline(always)]
    pub fn begin(&mut self, source: Source, domain: Option<&[u8]>, name: &[u8], clock: &Clock) -> Result<(), Refusal> {
        if self.open == NESTING_LIMIT {
            return Err(Refusal::TooDeep);
        }
        let names = name.len() + domain.map_or(0, <[u8]>::len) + 2 * NAME_HEADER_BYTES;
        self.make_room(names + RECORD_BYTES + CLOSING_BYTES)?;
        let Label { domain, name, .. } = self.label(source, domain, name);
        // `Record::Begin`, by hand: serde would double the cost of a region.
        let mut out = self.cursor();
        // SAFETY: room was made for a whole record after the names.
        unsafe {
            out.byte(0);
            out.byte(source as u8);
            out.byte(domain.is_some().into());
            if let Some(domain) = domain {
                out.varint(domain.into());
            }
            out.varint(name.into());
            out.varint(self.ticks_since_last(clock.ticks()));
        }
        self.open += 1;
        self.commit(out);
        Ok(())
    }

    /// Closes the open region that has `inner` others above it. Does nothing if there is none.
    #[inline(always)]
    pub fn end(&mut self, inner: usize, ticks: u64) {
        if inner >= self.open {
            return;
        }
        let mut out = self.cursor();
        // SAFETY: `END_BYTES` are held back for each open region.
        unsafe {
            out.byte(1);
            out.varint(inner as u64);
            out.varint(self.ticks_since_last(ticks));
        }
        self.open -= 1;
        self.commit(out);
    }

    /// Writes the record that `make` builds from the indices of `names`.
    pub fn write<const N: usize>(
        &mut self,
        names: [&[u8]; N],
        make: impl FnOnce([NameIndex; N]) -> Record<'static>,
    ) -> Result<(), Refusal> {
        let name_bytes: usize = names.iter().map(|name| name.len() + NAME_HEADER_BYTES).sum();
        self.make_room(name_bytes + RECORD_BYTES + CLOSING_BYTES)?;
        let record = make(names.map(|name| self.index_of(name)));
        self.append(&record)
    }

    /// Writes a record that closes an earlier one, in room that others leave free.
    pub fn write_closing(&mut self, record: &Record<'static>) -> Result<(), Refusal> {
        self.make_room(RECORD_BYTES)?;
        self.append(record)
    }

    /// Gives the chunk back. Dropping an encoder does not: in a forked child the chunk is no longer mapped.
    pub fn finish(self) {
        self.chunk.finish();
    }

    fn append(&mut self, record: &Record<'static>) -> Result<(), Refusal> {
        // SAFETY: the callers made this much room, and nobody reads past the committed length.
        let room = unsafe { std::slice::from_raw_parts_mut(self.cursor().0, RECORD_BYTES) };
        self.used += postcard::to_slice(record, room).map_err(|_| Refusal::BufferFull)?.len();
        self.chunk.commit(self.used);
        Ok(())
    }

    #[inline(always)]
    fn make_room(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.used + bytes + self.open * END_BYTES <= CHUNK_BYTES { Ok(()) } else { self.change_chunk(bytes) }
    }

    #[cold]
    fn change_chunk(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes + self.open * END_BYTES > CHUNK_BYTES {
            return Err(Refusal::BufferFull);
        }
        self.chunk = self.buffer.next_chunk(self.tid, Some(&self.chunk)).ok_or(Refusal::BufferFull)?;
        (self.used, self.last_ticks, self.names) = (0, 0, 0);
        self.spellings.fill(Spelling::default());
        Ok(())
    }

    #[inline(always)]
    fn label(&mut self, source: Source, domain: Option<&[u8]>, name: &[u8]) -> Label {
        Label { source, domain: domain.map(|domain| self.index_of(domain)), name: self.index_of(name) }
    }

    /// Finds a name by its contents, never its address: programs build names in one reused buffer.
    /// The caller has made room for spelling it.
    #[inline(always)]
    fn index_of(&mut self, name: &[u8]) -> NameIndex {
        let slot = usize::from(hash(name));
        let known = self.spellings[slot];
        if usize::from(known.len) == name.len() && known.len != 0 {
            // SAFETY: `spell` wrote these bytes to this chunk.
            let spelled = unsafe { std::slice::from_raw_parts(self.chunk.data().add(known.offset.into()), name.len()) };
            if spelled == name {
                return known.index;
            }
        }
        self.spell(name, slot)
    }

    #[inline(never)]
    fn spell(&mut self, name: &[u8], slot: usize) -> NameIndex {
        let mut out = self.cursor();
        // SAFETY: the caller of `index_of` made room for the name and its header. This is `Record::Name`.
        unsafe {
            out.byte(2);
            out.varint(name.len() as u64);
            out.0.copy_from_nonoverlapping(name.as_ptr(), name.len());
        }
        let offset = out.0.addr() - self.chunk.data().addr();
        let index = self.names;
        self.spellings[slot] = Spelling { offset: offset as u16, len: name.len() as u16, index };
        self.used = offset + name.len();
        self.names += 1;
        index
    }

    #[inline(always)]
    fn ticks_since_last(&mut self, ticks: u64) -> u64 {
        ticks.wrapping_sub(std::mem::replace(&mut self.last_ticks, ticks))
    }

    #[inline(always)]
    fn cursor(&self) -> Cursor {
        Cursor(self.chunk.data().wrapping_add(self.used))
    }

    #[inline(always)]
    fn commit(&mut self, end: Cursor) {
        self.used = end.0.addr() - self.chunk.data().addr();
        self.chunk.commit(self.used);
    }
}

/// Looks at the length, the ends and the middle only. A collision costs one more spelling, never a wrong name.
#[inline(always)]
fn hash(name: &[u8]) -> u8 {
    let word = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let mixed = if name.len() >= 8 {
        let middle = word(name[(name.len() - 8) / 2..].first_chunk());
        word(name.first_chunk()) ^ middle.rotate_left(21) ^ word(name.last_chunk()).rotate_left(43)
    } else {
        name.iter().fold(0, |word, byte| word << 8 | u64::from(*byte))
    };
    (mixed.wrapping_add(name.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

struct Cursor(*mut u8);

impl Cursor {
    /// # Safety
    /// There must be room for a byte.
    #[inline(always)]
    unsafe fn byte(&mut self, byte: u8) {
        // SAFETY: by the contract.
        unsafe { self.0.write(byte) };
        self.0 = self.0.wrapping_add(1);
    }

    /// # Safety
    /// There must be room for a byte for every seven bits of `value`.
    #[inline(always)]
    unsafe fn varint(&mut self, mut value: u64) {
        // SAFETY: by the contract.
        unsafe {
            while value >= 0x80 {
                self.byte(value as u8 | 0x80);
                value >>= 7;
            }
            self.byte(value as u8);
        }
    }
}
