//! An open ELF file. It is read, not mapped: a file cut short under a mapping would raise SIGBUS.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ReadCache};
use rustix::fs::{MemfdFlags, Mode, OFlags};

pub(crate) type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

pub struct Binary {
    file: File,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub entry: u64,
    /// The executable segments: offset, size and address.
    segments: Vec<[u64; 3]>,
}

pub struct Section {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// Opens only a plain file, and never waits for a pipe's other end.
pub(crate) fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if path.metadata()?.is_file() {
        Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
    } else {
        Err(io::ErrorKind::InvalidInput.into())
    }
}

impl Binary {
    /// `None` if it is missing, or no 64-bit ELF file.
    pub fn open(path: &Path) -> Option<Self> {
        Self::new(open_plain(path).ok()?)
    }

    /// This kernel's, from this process's memory.
    pub fn vdso() -> Option<Self> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let (start, end) = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split(' ').next()?.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let mut bytes = vec![0; (end - start) as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&bytes).ok()?;
        Self::new(file)
    }

    fn new(file: File) -> Option<Self> {
        let mut binary = Self { file, build_id: Vec::new(), entry: 0, segments: Vec::new() };
        (binary.build_id, binary.entry, binary.segments) = binary.with_elf(|elf| {
            let (endian, headers) = (elf.endian(), elf.elf_program_headers().iter());
            let code = headers.filter(|header| {
                header.p_type(endian) == object::elf::PT_LOAD && header.p_flags(endian).contains(object::elf::PF_X)
            });
            let segments =
                code.map(|header| [header.p_offset(endian), header.p_filesz(endian), header.p_vaddr(endian)]);
            Some((elf.build_id().ok().flatten().unwrap_or_default().to_vec(), elf.entry(), segments.collect()))
        })?;
        Some(binary)
    }

    pub(crate) fn with_elf<T>(&self, read: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
        read(&Elf::parse(&ReadCache::new(&self.file)).ok()?)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// A path that leads to it even once it is deleted.
    pub(crate) fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub fn segments(&self) -> &[[u64; 3]] {
        &self.segments
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        self.with_elf(|elf| {
            let section = elf.section_by_name(name)?;
            let bytes = section.uncompressed_data().ok().filter(|bytes| !bytes.is_empty())?.into_owned();
            Some(Section { address: section.address(), bytes })
        })
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.with_elf(|elf| elf.section_by_name(name)?.file_range()).is_some()
    }
}
