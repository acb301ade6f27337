//! One thread's writer of records.
//!
//! Room for the end of every open region is held back in the current chunk, so an end is never dropped: when the
//! buffer is full, whole regions are.

use crate::buffer::{Buffer, CHUNK_BYTES, Chunk};
use crate::clock::Clock;
use crate::cursor::Cursor;
use crate::record::{
    Label, Message, NAME_LIMIT, NESTING_LIMIT, NameIndex, Record, SHORT_NAME_LIMIT, Source, TeamEvent,
};

/// Upper bounds on encoded sizes.
const END_BYTES: usize = 14;
const RECORD_BYTES: usize = 144;
const NAME_HEADER_BYTES: usize = 4;
/// Kept for records that close something already recorded, so that they are the last to be dropped.
const CLOSING_BYTES: usize = 1024;
/// Up to this depth, one comparison shows that there is room for all ends.
const QUICK_DEPTH: usize = 32;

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

/// What a record can be given as a name.
pub trait Name<'a>: Copy {
    /// Whether its address stands for its contents.
    const IS_FIXED: bool;
    fn bytes(self) -> &'a [u8];
    /// Its first bytes.
    fn cut_to(self, length: usize) -> Self;
}

impl<'a> Name<'a> for &'a [u8] {
    const IS_FIXED: bool = false;

    fn bytes(self) -> &'a [u8] {
        self
    }

    fn cut_to(self, length: usize) -> Self {
        &self[..length]
    }
}

/// A name that never changes, which is cheaper to find.
#[derive(Clone, Copy)]
pub struct Fixed(pub &'static [u8]);

impl Name<'static> for Fixed {
    const IS_FIXED: bool = true;

    fn bytes(self) -> &'static [u8] {
        self.0
    }

    fn cut_to(self, length: usize) -> Self {
        Self(&self.0[..length])
    }
}

/// A [`Fixed`] name that the current chunk spells.
#[derive(Clone, Copy, Default)]
struct Place {
    address: usize,
    len: u16,
    index: NameIndex,
}

impl Place {
    #[inline(always)]
    fn slot(name: &[u8]) -> usize {
        name.as_ptr().addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57
    }
}

/// A name's length and both its ends, which for up to 16 bytes is all of it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Outline {
    len: usize,
    first: u64,
    last: u64,
}

impl Outline {
    #[inline(always)]
    fn of(name: &[u8]) -> Self {
        let (first, last) = if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
        } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
        } else {
            // Never zero, so that the empty name differs from an unused slot.
            (name.iter().fold(1, |word, byte| word << 8 | u64::from(*byte)), 0)
        };
        Self { len: name.len(), first, last }
    }

    /// A collision costs one more spelling, never a wrong name.
    #[inline(always)]
    fn slot(&self) -> usize {
        let mixed = (self.first ^ self.last.rotate_left(43)).wrapping_add(self.len as u64);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
    }
}

/// Where the current chunk spells a name.
#[derive(Clone, Copy, Default)]
struct Spelling {
    outline: Outline,
    offset: u16,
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
    places: [Place; 128],
}

impl<'a> Encoder<'a> {
    pub fn new(buffer: &'a Buffer, tid: u32) -> Result<Self, Refusal> {
        let chunk = buffer.next_chunk(tid, None).ok_or(Refusal::BufferFull)?;
        let (spellings, places) = ([Spelling::default(); _], [Place::default(); _]);
        Ok(Self { buffer, chunk, tid, used: 0, open: 0, last_ticks: 0, names: 0, spellings, places })
    }

    /// Opens a region.
    pub fn begin(&mut self, source: Source, domain: Option<&[u8]>, name: &[u8], clock: &Clock) -> Result<(), Refusal> {
        if self.open == NESTING_LIMIT {
            return Err(Refusal::TooDeep);
        }
        let names = name.len() + domain.map_or(0, <[u8]>::len) + 2 * NAME_HEADER_BYTES;
        self.make_room(names + RECORD_BYTES + CLOSING_BYTES)?;
        let label = Label { source, domain: domain.map(|domain| self.index_of(domain)), name: self.index_of(name) };
        // SAFETY: room was made for a whole record after the names.
        unsafe { self.put_begin(label, || clock.ticks()) };
        Ok(())
    }

    /// The usual case of [`Self::begin`], and far cheaper. `None`, with nothing done, in any other.
    #[inline(always)]
    pub fn begin_quickly<'n>(
        &mut self,
        source: Source,
        domain: Option<&'static [u8]>,
        name: impl Name<'n>,
        ticks: impl FnOnce() -> u64,
    ) -> Option<()> {
        if self.open >= QUICK_DEPTH || self.used > CHUNK_BYTES - QUICK_DEPTH * END_BYTES - RECORD_BYTES - CLOSING_BYTES
        {
            return None;
        }
        let domain = match domain {
            Some(domain) => Some(self.find(Fixed(domain))?),
            None => None,
        };
        let name = self.find(name)?;
        // SAFETY: there is room for a record.
        unsafe { self.put_begin(Label { source, domain, name }, ticks) };
        Some(())
    }

    /// `Record::Begin`, by hand: serde would double the cost of a region. The clock is read last, so that little of the
    /// probe's own time falls inside the region.
    ///
    /// # Safety
    /// There must be room for a record.
    #[inline(always)]
    unsafe fn put_begin(&mut self, label: Label, ticks: impl FnOnce() -> u64) {
        let mut out = self.cursor();
        // SAFETY: by the contract.
        unsafe {
            out.bytes([0, label.source as u8, label.domain.is_some().into()]);
            if let Some(domain) = label.domain {
                out.varint(domain.into());
            }
            out.varint(label.name.into());
            out.ticks(self.ticks_since_last(ticks()));
        }
        self.open += 1;
        self.commit(out);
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
            out.bytes([1]);
            out.varint(inner as u64);
            out.ticks(self.ticks_since_last(ticks));
        }
        self.open -= 1;
        self.commit(out);
    }

    /// Writes the record that `make` builds from the indices of `names`.
    #[inline(always)]
    pub fn write<'n, const N: usize>(
        &mut self,
        names: [impl Name<'n>; N],
        make: impl FnOnce([NameIndex; N]) -> Record<'static>,
    ) -> Result<(), Refusal> {
        let name_bytes: usize = names.iter().map(|name| name.bytes().len() + NAME_HEADER_BYTES).sum();
        self.make_room(name_bytes + RECORD_BYTES + CLOSING_BYTES)?;
        let mut indices = [0; N];
        for (index, name) in indices.iter_mut().zip(names) {
            *index = self.index_of(name);
        }
        self.append(&make(indices))
    }

    /// Writes a record that closes an earlier one, in room that others leave free.
    #[inline(always)]
    pub fn write_closing(&mut self, record: &Record<'static>) -> Result<(), Refusal> {
        self.make_room(RECORD_BYTES)?;
        self.append(record)
    }

    /// Gives the chunk back. Dropping an encoder does not: in a forked child the chunk is no longer mapped.
    pub fn finish(self) {
        self.chunk.finish();
    }

    /// The records that come with most calls are written by hand, as [`Self::put_begin`] is.
    #[inline(always)]
    fn append(&mut self, record: &Record<'static>) -> Result<(), Refusal> {
        let mut out = self.cursor();
        // SAFETY: the callers made room for a record.
        unsafe {
            match *record {
                Record::Argument { name, value } => {
                    out.bytes([12]);
                    out.varint(name.into());
                    out.value(value);
                }
                Record::Issue { correlation, is_awaited } => {
                    out.tagged(13, correlation);
                    out.bytes([is_awaited.into()]);
                }
                Record::Copying { direction, bytes } => {
                    out.bytes([15, direction.is_some().into()]);
                    direction.inspect(|direction| out.bytes([*direction as u8]));
                    out.wide(bytes);
                }
                Record::Team { team, event } => {
                    out.tagged(16, team);
                    match event {
                        TeamEvent::Arrive => out.bytes([0]),
                        TeamEvent::Depart { at } => out.tagged(1, at),
                        TeamEvent::Disband => out.bytes([2]),
                    }
                }
                Record::Message(Message { kind, bytes, peer, tag }) => {
                    out.bytes([22, kind as u8]);
                    out.varint(bytes);
                    [peer, tag]
                        .into_iter()
                        .for_each(|signed| out.varint((signed << 1 ^ signed >> 31).cast_unsigned().into()));
                }
                _ => return self.serialize(record),
            }
        }
        self.commit(out);
        Ok(())
    }

    #[inline(never)]
    fn serialize(&mut self, record: &Record<'static>) -> Result<(), Refusal> {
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
        self.places.fill(Place::default());
        Ok(())
    }

    #[inline(always)]
    fn find<'n, Own: Name<'n>>(&mut self, name: Own) -> Option<NameIndex> {
        let name = name.bytes();
        if !Own::IS_FIXED {
            return self.find_contents(name);
        }
        let known = self.places[Place::slot(name)];
        let is_it = known.address == name.as_ptr().addr() && usize::from(known.len) == name.len();
        if is_it { Some(known.index) } else { self.note_place(name) }
    }

    #[cold]
    fn note_place(&mut self, name: &[u8]) -> Option<NameIndex> {
        let index = self.find_contents(name)?;
        self.places[Place::slot(name)] = Place { address: name.as_ptr().addr(), len: name.len() as u16, index };
        Some(index)
    }

    /// Programs build names in one reused buffer.
    #[inline(always)]
    fn find_contents(&self, name: &[u8]) -> Option<NameIndex> {
        let outline = Outline::of(name);
        let known = &self.spellings[outline.slot()];
        // SAFETY: `index_of` wrote this many bytes there, as the equal outlines show.
        let spelled = || unsafe { std::slice::from_raw_parts(self.chunk.data().add(known.offset.into()), name.len()) };
        // A call to `memcmp` would cost every name the saving of registers.
        let middles_match = || words(name).zip(words(spelled())).skip(1).all(|(ours, theirs)| ours == theirs);
        (known.outline == outline && (name.len() <= 16 || middles_match())).then_some(known.index)
    }

    /// The caller has made room for spelling it.
    #[inline(always)]
    fn index_of<'n>(&mut self, name: impl Name<'n>) -> NameIndex {
        match self.find(name) {
            Some(index) => index,
            None => self.spell(name.bytes()),
        }
    }

    #[cold]
    fn spell(&mut self, name: &[u8]) -> NameIndex {
        let mut out = self.cursor();
        // SAFETY: there is room for the name and its header. This is `Record::Name`.
        unsafe {
            out.bytes([2]);
            out.varint(name.len() as u64);
            out.0.copy_from_nonoverlapping(name.as_ptr(), name.len());
        }
        let (offset, outline, index) = (out.0.addr() - self.chunk.data().addr(), Outline::of(name), self.names);
        self.spellings[outline.slot()] = Spelling { outline, offset: offset as u16, index };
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

#[inline(always)]
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))
}
