//! The private folder through which a job's processes find the recorder.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use tachos_journal::{Host, Note, Session};
use tachos_wire::clock::ClockKind;
use tachos_wire::control::Control;
use tachos_wire::handshake::{self, CONTROL_FILE, EVENTS_FILE, NOTES_FILE, SOCKET_FILE, TIMER_FILE};
use tempfile::TempDir;

use crate::{Error, first_usable, temporary_folders};

pub struct Folder {
    pub control: Control,
    pub listener: OwnedFd,
    notes: BufReader<File>,
    line: Vec<u8>,
    directory: TempDir,
}

impl Folder {
    pub fn create(clock: ClockKind, flush_interval: Duration, capture: &[u8]) -> Result<Self, Error> {
        first_usable("recorder's socket", "TMPDIR", temporary_folders(), |base| {
            let private = Permissions::from_mode(0o700);
            let directory = tempfile::Builder::new().prefix("tachos.").permissions(private).tempdir_in(base)?;
            let path = directory.path();
            io::Result::Ok(Self {
                control: Control::create(&path.join(CONTROL_FILE), clock, flush_interval, capture)?,
                listener: handshake::listen(path)?,
                notes: BufReader::new(File::create_new(path.join(NOTES_FILE))?),
                line: Vec::new(),
                directory,
            })
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn is_whole(&self) -> bool {
        [CONTROL_FILE, SOCKET_FILE].iter().all(|name| self.path().join(name).exists())
    }

    /// The next whole line that a process has appended.
    pub fn next_note(&mut self) -> Option<Note> {
        self.notes.read_until(b'\n', &mut self.line).ok()?;
        let line = String::from_utf8_lossy(self.line.strip_suffix(b"\n")?).into_owned();
        self.line.clear();
        let mut fields = line.splitn(3, '\t').map(str::to_owned);
        let mut next = || fields.next().unwrap_or_default();
        Some(Note { source: next(), cause: next(), fix: next() })
    }
}

/// Removes the folder of a recorder that was killed. A journal may come from anywhere, so nothing else is touched.
pub fn remove_leftovers(session: &Session) {
    let folder = session.folder();
    let is_dead = handshake::connect(folder).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
    let is_ours = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"tachos."));
    if is_dead && is_ours && session.host.shares_files_with(&Host::this()) {
        for name in [CONTROL_FILE, EVENTS_FILE, NOTES_FILE, SOCKET_FILE, TIMER_FILE, tachos_heap::ledger::SETTINGS_FILE]
        {
            let _ = fs::remove_file(folder.join(name));
        }
        crate::gpu::remove_files(folder);
        let _ = fs::remove_dir(folder);
    }
}
