//! Reads as much of a journal as is whole.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tachos_wire::handshake;

use crate::{Error, FRAME_HEADER_BYTES, FRAME_LIMIT, Frame, HEADER_BYTES, Host, MAGIC, Session, VERSION};

/// A recorder writes at least once a second. The rest allows for NFS's cached file times.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

/// Whether a file starts as a journal does, however little of it there is.
pub fn is_journal(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = || File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start);
    path.is_file() && { read }().is_ok_and(|len| len > 0) && MAGIC.starts_with(&start)
}

/// Those of a diverted journal, which have never left memory.
pub fn frames_in(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let (frame, rest) = postcard::take_from_bytes(bytes.get(FRAME_HEADER_BYTES..)?).ok()?;
        bytes = rest;
        Some(frame)
    })
}

/// Bytes at the end that are no whole frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail {
    pub offset: u64,
    pub bytes: u64,
    /// A checksum failed, as opposed to the file just ending.
    pub damaged: bool,
}

pub struct Reader {
    path: PathBuf,
    /// A growing journal is read as far as it went when it was opened.
    file: Take<BufReader<File>>,
    size: u64,
    offset: u64,
    damaged: bool,
    payload: Vec<u8>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Self, Session), Error> {
        // A link into a scratch folder may lead nowhere, as on another node.
        let unreadable = |error| Error::Read(path.read_link().unwrap_or(path.into()), error);
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let mut file = BufReader::with_capacity(1 << 18, file).take(size);
        let mut header = Vec::new();
        file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header).map_err(unreadable)?;
        match header.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk).map(|version| u32::from_le_bytes(*version)) {
            Some(VERSION) => {}
            Some(version) if version > VERSION => return Err(Error::Newer(path.into(), version)),
            None if header.is_empty() => return Err(Error::Empty(path.into())),
            None if header.iter().zip(MAGIC).all(|(found, expected)| *found == expected) => {}
            _ => return Err(Error::Foreign(path.into())),
        }
        let offset = header.len() as u64;
        let mut reader = Self { path: path.into(), file, size, offset, damaged: false, payload: Vec::new() };
        match reader.next_frame()? {
            Some(Frame::Start(session)) => Ok((reader, *session)),
            _ => Err(Error::NoSession(path.into())),
        }
    }

    /// `None` after the last whole frame. Then see [`Self::tail`].
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Error> {
        let checksum = match self.read_payload() {
            Ok(checksum) => checksum,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            Err(error) => return Err(Error::Read(self.path.clone(), error)),
        };
        let is_intact = checksum == Some(crc32fast::hash(&self.payload));
        let frame = is_intact.then(|| postcard::from_bytes(&self.payload).ok()).flatten();
        if frame.is_some() {
            self.offset += (FRAME_HEADER_BYTES + self.payload.len()) as u64;
        } else {
            self.damaged = true;
            self.file.set_limit(0);
        }
        Ok(frame)
    }

    /// Goes on to where a growing journal has come.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        let file = self.file.get_mut();
        let grown = file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.get_ref().metadata());
        (self.size, self.damaged) = (grown.map_err(|error| Error::Read(self.path.clone(), error))?.len(), false);
        self.file.set_limit(self.size.saturating_sub(self.offset));
        Ok(())
    }

    /// Gives the stored checksum, or `None` for an impossible length.
    fn read_payload(&mut self) -> io::Result<Option<u32>> {
        let mut header = [[0; 4]; 2];
        self.file.read_exact(header.as_flattened_mut())?;
        let [len, checksum] = header.map(u32::from_le_bytes);
        if len as usize > FRAME_LIMIT {
            return Ok(None);
        }
        self.payload.resize(len as usize, 0);
        self.file.read_exact(&mut self.payload)?;
        Ok(Some(checksum))
    }

    pub fn tail(&self) -> Option<Tail> {
        let (offset, damaged) = (self.offset, self.damaged);
        (offset < self.size).then(|| Tail { offset, bytes: self.size - offset, damaged })
    }

    /// How many bytes are read, and of how many.
    pub fn progress(&self) -> (u64, u64) {
        (self.offset, self.size)
    }

    /// Whether the recorder still runs. Where its socket is out of reach, a recent write has to do.
    pub fn is_live(&self, session: &Session) -> bool {
        match handshake::connect(session.folder()).map_err(|error| error.kind()) {
            Ok(_) | Err(io::ErrorKind::WouldBlock) => true,
            Err(io::ErrorKind::ConnectionRefused) if session.host.boot_id == Host::this().boot_id => false,
            Err(io::ErrorKind::NotFound) if session.host.shares_files_with(&Host::this()) => false,
            Err(_) => {
                let written = self.file.get_ref().get_ref().metadata().and_then(|file| file.modified());
                written.is_ok_and(|written| written.elapsed().unwrap_or_default() < LONGEST_SILENCE)
            }
        }
    }
}
