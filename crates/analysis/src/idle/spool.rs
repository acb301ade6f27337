//! Gaps that wait for their threads to be read. All but the latest few of each list are on disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use tachos_trace::Span;

const CHUNK_GAPS: usize = 1024;
const GAP_BYTES: usize = 32;

/// The part of a device's gap that came before the next operation's call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub span: Span,
    /// The rest of it.
    pub launch: u64,
    pub is_start_up: bool,
    pub is_before_tiny_kernel: bool,
    pub after: Fetch,
}

/// What the operation before a gap brought to the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fetch {
    #[default]
    Nothing,
    Value,
    Data,
}

#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    size: u64,
}

/// It is filled, and then read once.
#[derive(Default)]
pub struct List {
    /// Their offsets.
    chunks: std::collections::VecDeque<u64>,
    latest: Vec<[u8; GAP_BYTES]>,
    reading: std::vec::IntoIter<[u8; GAP_BYTES]>,
}

impl Spool {
    pub fn push(&mut self, list: &mut List, gap: Gap) -> io::Result<()> {
        let mut bytes = [0; GAP_BYTES];
        let words = [gap.span.start, gap.span.end, gap.launch.cast_signed()].map(i64::to_ne_bytes);
        bytes[..24].copy_from_slice(words.as_flattened());
        bytes[24..27].copy_from_slice(&[gap.is_start_up.into(), gap.is_before_tiny_kernel.into(), gap.after as u8]);
        list.latest.push(bytes);
        if list.latest.len() == CHUNK_GAPS {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
            self.file.insert(file).write_all_at(list.latest.as_flattened(), self.size)?;
            list.chunks.push_back(self.size);
            list.latest.clear();
            self.size += (CHUNK_GAPS * GAP_BYTES) as u64;
        }
        Ok(())
    }

    pub fn next(&self, list: &mut List) -> io::Result<Option<Gap>> {
        if list.reading.len() == 0 {
            list.reading = match (list.chunks.pop_front(), &self.file) {
                (Some(offset), Some(file)) => {
                    let mut chunk = vec![[0; GAP_BYTES]; CHUNK_GAPS];
                    file.read_exact_at(chunk.as_flattened_mut(), offset)?;
                    chunk.into_iter()
                }
                _ => std::mem::take(&mut list.latest).into_iter(),
            };
        }
        Ok(list.reading.next().map(|bytes| {
            let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
            Gap {
                span: Span { start: word(0), end: word(1) },
                launch: word(2).cast_unsigned(),
                is_start_up: bytes[24] != 0,
                is_before_tiny_kernel: bytes[25] != 0,
                after: [Fetch::Nothing, Fetch::Value, Fetch::Data][usize::from(bytes[26])],
            }
        }))
    }
}
