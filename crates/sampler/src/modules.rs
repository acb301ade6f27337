//! The files that code is mapped from. Each is read once for all processes, when a stack first passes through it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tachos_journal::cpu::{CpuEvent, Module as Identity};
use tachos_symbols::Binary;

use crate::cfi::Cfi;

/// How many files stay open, and how many keep their unwind tables in memory.
const LOADED_LIMIT: usize = 400;

/// The path, inode and time of change: a rebuilt program is another module.
type Key = (Vec<u8>, u64, i64);

pub struct Module {
    key: Key,
    is_journalled: bool,
    code: Option<Code>,
    last_use: u64,
}

#[derive(Default)]
pub struct Code {
    pub cfi: Cfi,
    pub entry: u64,
    segments: Vec<[u64; 3]>,
    /// Held open, so that it can be symbolized after it is deleted.
    binary: Option<Binary>,
}

impl Code {
    /// The address in the file's own terms of an offset in it. The offset has to do if the file cannot be read.
    pub fn address_of(&self, offset: u64) -> u64 {
        let segment = self.segments.iter().find(|[start, size, _]| offset.wrapping_sub(*start) < *size);
        segment.map_or(offset, |[start, _, address]| address.wrapping_add(offset - start))
    }
}

#[derive(Default)]
pub struct Modules {
    ids: HashMap<Key, u32>,
    all: HashMap<u32, Module, foldhash::fast::RandomState>,
    last_id: u32,
    uses: u64,
}

/// The process may have another root.
fn places(pid: u32, path: &[u8]) -> [PathBuf; 2] {
    [OsStr::from_bytes(&[format!("/proc/{pid}/root").as_bytes(), path].concat()).into(), OsStr::from_bytes(path).into()]
}

fn modified_ns(metadata: &std::fs::Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

impl Modules {
    pub fn fresh_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// `None` for code that is in no file.
    pub fn identify(&mut self, pid: u32, path: &[u8], inode: u64) -> Option<u32> {
        let is_file = path.starts_with(b"/")
            && ![&b"//anon"[..], b"/memfd:", b"/dev/zero", b"/SYSV"].iter().any(|start| path.starts_with(start));
        if !is_file && path != b"[vdso]" {
            return None;
        }
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let found = places(pid, path).iter().find_map(|place| place.metadata().ok());
        let key = (path.to_vec(), inode, found.map_or(0, |found| modified_ns(&found)));
        Some(self.ids.get(&key).copied().unwrap_or_else(|| {
            let id = self.fresh_id();
            self.ids.insert(key.clone(), id);
            self.all.insert(id, Module { key, is_journalled: false, code: None, last_use: 0 });
            id
        }))
    }

    pub fn code(&mut self, id: u32, pid: u32, events: &mut Vec<CpuEvent>) -> &mut Code {
        if self.all[&id].code.is_none()
            && self.all.values().filter(|module| module.code.is_some()).count() >= LOADED_LIMIT
        {
            let loaded = self.all.values_mut().filter(|module| module.code.is_some());
            loaded.min_by_key(|module| module.last_use).map(|stalest| stalest.code.take());
        }
        self.uses += 1;
        let module = self.all.get_mut(&id).expect("ids come from `identify`");
        module.last_use = self.uses;
        module.code.get_or_insert_with(|| {
            let (identity, code) = load(&module.key, pid);
            if !std::mem::replace(&mut module.is_journalled, true) {
                events.push(CpuEvent::Module { id, module: identity });
            }
            code
        })
    }

    pub fn into_binaries(self) -> HashMap<u32, Binary> {
        self.all.into_iter().filter_map(|(id, module)| Some((id, module.code?.binary?))).collect()
    }
}

fn load((path, inode, modified): &Key, pid: u32) -> (Identity, Code) {
    let is_vdso = path == b"[vdso]";
    // On overlay file systems the kernel may report another inode than `stat` does, so an old enough file passes too.
    let is_it = |binary: &Binary, is_exact: bool| {
        let is_settled = |found: &std::fs::Metadata| {
            modified_ns(found) == *modified
                && found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 1))
        };
        binary.file().metadata().is_ok_and(|found| if is_exact { found.ino() == *inode } else { is_settled(&found) })
    };
    let find = |is_exact| {
        let places = places(pid, path).into_iter().chain([format!("/proc/{pid}/exe").into()]);
        places.filter_map(|place| Binary::open(&place)).find(|binary| is_it(binary, is_exact))
    };
    let binary = if is_vdso { Binary::vdso() } else { find(true).or_else(|| find(false)) };
    let build_id = binary.as_ref().map(|binary| binary.build_id.clone()).unwrap_or_default();
    let metadata = binary.as_ref().and_then(|binary| binary.file().metadata().ok());
    let (size, modified_ns) = metadata.map_or((0, 0), |found| (found.len(), modified_ns(&found)));
    let identity = if is_vdso {
        Identity::Vdso { build_id }
    } else {
        Identity::File { path: path.clone(), build_id, size, modified_ns }
    };
    let code = binary.map(|binary| {
        // NFS keeps a deleted file that is open under another name, which would make the job's `rm -r` fail.
        let may_hold =
            rustix::fs::fstatfs(binary.file()).is_ok_and(|system| system.f_type != rustix::fs::NFS_SUPER_MAGIC);
        Code {
            cfi: Cfi::of(&binary),
            entry: binary.entry,
            segments: binary.segments().into(),
            binary: may_hold.then_some(binary),
        }
    });
    (identity, code.unwrap_or_default())
}
