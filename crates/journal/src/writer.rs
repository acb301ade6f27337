//! Appends frames. What the disk refuses stays in memory, for another try.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::SystemTime;

use crate::{Error, FRAME_HEADER_BYTES, Frame, MAGIC, Reader, Session, VERSION, checkpoint_beside, with_suffix};

pub struct Writer {
    path: PathBuf,
    file: File,
    written: u64,
    unwritten: Vec<u8>,
    diversion: Option<SyncSender<Vec<u8>>>,
}

impl Writer {
    /// Starts a journal at `path`, or in `scratch` with a link at `path`.
    /// Also says where a dead journal that was in the way has been moved.
    pub fn create(path: &Path, scratch: Option<&Path>, session: Session) -> Result<(Self, Option<PathBuf>), Error> {
        let moved = move_dead_aside(path)?;
        let unwritable = |error: io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => Error::InUse(path.into()),
            _ => Error::Write(path.into(), error),
        };
        let file = match scratch {
            None => File::options().read(true).write(true).create_new(true).open(path).map_err(unwritable)?,
            Some(folder) => {
                let unusable = |error| Error::Write(folder.into(), error);
                let file = file_in(folder).map_err(unusable)?;
                symlink(file.path(), path).map_err(unwritable)?;
                file.keep().map_err(|failure| unusable(failure.error))?.0
            }
        };
        let unwritten = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let mut writer = Self { path: path.into(), file, written: 0, unwritten, diversion: None };
        writer.push(&Frame::Start(session.into()));
        writer.flush().inspect_err(|_| _ = crate::remove(path)).map_err(unwritable)?;
        Ok((writer, moved))
    }

    pub fn push(&mut self, frame: &Frame<'_>) {
        let start = self.unwritten.len();
        self.unwritten.extend([0; FRAME_HEADER_BYTES]);
        postcard::to_io(frame, &mut self.unwritten).expect("a frame always serialises");
        let (header, payload) = self.unwritten[start..].split_at_mut(FRAME_HEADER_BYTES);
        header.copy_from_slice([payload.len() as u32, crc32fast::hash(payload)].map(u32::to_le_bytes).as_flattened());
    }

    /// Ends the file, and sends later frames to `builder`, for [`crate::frames_in`].
    pub fn divert(&mut self, builder: SyncSender<Vec<u8>>) -> Result<(), Error> {
        self.push(&Frame::Diverted);
        self.flush().map_err(|error| Error::Write(self.path.clone(), error))?;
        self.diversion = Some(builder);
        Ok(())
    }

    pub fn is_diverted(&self) -> bool {
        self.diversion.is_some()
    }

    /// Waits until the builder has room for the last frames.
    pub fn end_diversion(&mut self) {
        self.diversion.take().inspect(|builder| _ = builder.send(std::mem::take(&mut self.unwritten)));
    }

    /// Hands all frames to the kernel, after which they outlive this process.
    pub fn flush(&mut self) -> io::Result<()> {
        if let Some(builder) = &self.diversion {
            if let Err(TrySendError::Full(refused)) = builder.try_send(std::mem::take(&mut self.unwritten)) {
                self.unwritten = refused;
            }
            // Other nodes tell by this that the recorder lives.
            return self.file.set_modified(SystemTime::now());
        }
        self.file.write_all_at(&self.unwritten, self.written)?;
        self.written += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    pub fn backlog(&self) -> usize {
        self.unwritten.len()
    }

    /// For syncing on another thread.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Makes it safe on disk. It also fails if the job has removed or moved it.
    pub fn sync(&self) -> io::Result<()> {
        if self.is_in_place() { self.file.sync_data() } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn is_in_place(&self) -> bool {
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        identity(self.path.metadata()) == identity(self.file.metadata())
    }

    /// Copies a journal that cannot stay where it is into `folder`, whole, and leaves a link. Gives the path to read it by.
    pub fn rescue(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let mut copy = file_in(folder)?;
        self.file.rewind()?;
        io::copy(&mut io::Read::take(&self.file, self.written), copy.as_file_mut())?;
        copy.write_all(&self.unwritten)?;
        let (file, moved) = copy.keep()?;
        if !self.is_in_place() {
            return Ok(moved);
        }
        // Closing the old file frees its space.
        self.file = file;
        Ok(crate::remove(&self.path).and_then(|()| symlink(&moved, &self.path)).map_or(moved, |()| self.path.clone()))
    }
}

fn file_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    let usual = fs::Permissions::from_mode(0o666);
    tempfile::Builder::new().prefix("tachos-").suffix(".journal").permissions(usual).tempfile_in(folder.canonicalize()?)
}

/// A journal that nobody recovered is somebody's only data, so it is never overwritten.
fn move_dead_aside(path: &Path) -> Result<Option<PathBuf>, Error> {
    let Ok(found) = path.symlink_metadata() else { return Ok(None) };
    let is_live = match Reader::open(path) {
        Ok((reader, session)) => reader.is_live(&session),
        // Another recorder may be between creating it and its first write.
        Err(_) => found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() < 2)),
    };
    if is_live {
        return Err(Error::InUse(path.into()));
    }
    let mut names = (1..).map(|number| with_suffix(path, &format!(".{number}")));
    let aside = names.find(|name| name.symlink_metadata().is_err()).expect("the numbers never end");
    fs::rename(path, &aside).map_err(|error| Error::Write(aside.clone(), error))?;
    let _ = fs::rename(checkpoint_beside(path), checkpoint_beside(&aside));
    Ok(Some(aside))
}
