//! Unpacks the shared libraries that the command embeds.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use crate::{Error, first_usable, temporary_folders};

pub(crate) const PRELOAD_FILE: &str = "libtachos_preload.so";
pub(crate) const PROBE_FILE: &str = "libtachos_probe.so.1";

/// A file's name and contents.
pub type Library<'a> = (&'a str, &'a [u8]);

#[derive(Clone, Copy, Hash)]
pub struct Libraries<'a> {
    /// The preloaded library and the probe.
    pub own: &'a [Library<'a>],
    /// Those that every process gets in place of its own.
    pub preloaded: &'a [Library<'a>],
}

pub(crate) struct Unpacked {
    pub probe: PathBuf,
    /// For `LD_PRELOAD`.
    pub preloads: Vec<PathBuf>,
}

impl Libraries<'_> {
    /// The files stay after the recording, since a daemon's children may still load them.
    pub(crate) fn unpack(&self) -> Result<Unpacked, Error> {
        let mut hash = DefaultHasher::new();
        self.hash(&mut hash);
        let version = format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hash.finish());
        let absolute = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
        let home = absolute("HOME").filter(|home| home.is_dir());
        let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache"))).map(|cache| cache.join("tachos"));
        let own_name = format!("tachos-{}", rustix::process::geteuid().as_raw());
        let folders = cache.into_iter().chain(temporary_folders().map(|folder| folder.join(&own_name)));
        let folder =
            first_usable("probe's libraries", "XDG_CACHE_HOME", folders, |base| self.unpack_in(base, &version))?;
        let preloads = [PRELOAD_FILE].into_iter().chain(self.preloaded.iter().map(|library| library.0));
        Ok(Unpacked { probe: folder.join(PROBE_FILE), preloads: preloads.map(|name| folder.join(name)).collect() })
    }

    fn unpack_in(&self, base: &Path, version: &str) -> io::Result<PathBuf> {
        if base.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
            return Err(io::Error::other("LD_PRELOAD cannot name a path with a space, colon or dollar sign"));
        }
        let folder = base.join(version);
        for level in [base, &folder] {
            DirBuilder::new().recursive(true).mode(0o755).create(level)?;
            let found = level.symlink_metadata()?;
            let is_shared = found.is_dir() && found.mode() & 0o022 != 0;
            if found.uid() != rustix::process::geteuid().as_raw() || is_shared {
                return Err(io::Error::other("another user could change it"));
            }
        }
        if rustix::fs::statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        for &(name, contents) in self.own.iter().chain(self.preloaded) {
            let path = folder.join(name);
            let is_there = || fs::read(&path).is_ok_and(|found| found == contents);
            if !is_there() {
                let mut file = tempfile::NamedTempFile::new_in(&folder)?;
                file.write_all(contents)?;
                file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
                // Many ranks may be at this. On NFS, replacing a library that another node has mapped would crash it.
                match file.persist_noclobber(&path) {
                    Err(refused) if !is_there() => _ = refused.file.persist(&path)?,
                    _ => {}
                }
            }
        }
        Ok(folder)
    }
}
