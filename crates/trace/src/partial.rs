//! A trace is written beside its destination, and moved there once it is whole.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rustix::fs::Access;
use tempfile::NamedTempFile;

use crate::{Error, Result};

const RANDOM_BYTES: usize = 6;
const SUFFIX: &str = ".partial";
const SYNC_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Partial {
    file: NamedTempFile,
    destination: PathBuf,
    /// Dropping it ends the thread that writes the file out.
    syncing: Option<Sender<()>>,
}

impl Partial {
    pub fn create(destination: &Path) -> Result<Self> {
        let (folder, prefix) = split(destination);
        let create = || {
            check_replaceable(destination)?;
            let mut options = tempfile::Builder::new();
            options.prefix(&prefix).rand_bytes(RANDOM_BYTES).suffix(SUFFIX);
            // By hand, since the library's own errors would name the temporary file.
            options.make_in(folder, |path| fs::File::create_new(path))
        };
        let file = create().map_err(|error| Error::Write(destination.into(), error))?;
        Ok(Self { file, destination: destination.into(), syncing: None })
    }

    /// Has the disk take a long file while it grows, so that little is left to wait for at the end.
    pub fn sync_meanwhile(&mut self) {
        // Opened again, so that the last sync still hears of any error.
        let (Ok(file), (syncing, ended)) = (fs::File::open(self.path()), channel()) else { return };
        let sync = move || {
            while ended.recv_timeout(SYNC_INTERVAL) == Err(RecvTimeoutError::Timeout) && file.sync_data().is_ok() {}
        };
        self.syncing = std::thread::Builder::new().spawn(sync).ok().map(|_| syncing);
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// With no `FILE.old`, and no moment at which the name is missing.
    pub fn replace(self) -> Result<()> {
        let persist = self.file.as_file().sync_data().and_then(|()| Ok(self.file.persist(&self.destination)?));
        persist.map(drop).map_err(|error| Error::Write(self.destination, error))
    }

    pub fn put_in_place(self) -> Result<()> {
        let unwritable = |error| Error::Write(self.destination.clone(), error);
        self.file.as_file().sync_data().map_err(unwritable)?;
        if self.destination.is_file() {
            fs::rename(&self.destination, previous(&self.destination)).map_err(unwritable)?;
        }
        self.file.persist(&self.destination).map(drop).map_err(|failure| unwritable(failure.error))
    }
}

/// Finds out now whether a trace could be written later.
pub fn check_writable(destination: &Path) -> Result<()> {
    Partial::create(destination).map(drop)
}

/// Removes what writers that were killed have left of a trace.
pub fn remove_partials(destination: &Path) {
    let (folder, prefix) = split(destination);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let rest = name.as_encoded_bytes().strip_prefix(prefix.as_encoded_bytes());
        if rest.and_then(|rest| rest.strip_suffix(SUFFIX.as_bytes())).is_some_and(|random| random.len() == RANDOM_BYTES)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn split(destination: &Path) -> (&Path, OsString) {
    let folder = destination.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    (folder, OsString::from_iter([destination.file_name().unwrap_or_default(), ".".as_ref()]))
}

fn previous(destination: &Path) -> PathBuf {
    destination.with_added_extension("old")
}

fn check_replaceable(destination: &Path) -> io::Result<()> {
    match destination.metadata() {
        _ if destination.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() => Err(io::Error::other("it is no plain file")),
        Ok(_) if previous(destination).is_dir() => Err(io::Error::other("its name with .old added is a folder's")),
        Ok(_) => Ok(rustix::fs::access(destination, Access::WRITE_OK)?),
        Err(_) => Ok(()),
    }
}
