//! What a process's threads share: the ledger, and the numbering of stacks, mappings and regions in it.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::{self, Errno, IoSlice};
use rustix::net::{self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType};
use rustix::process::{Resource, getppid, getrlimit};

use crate::access::Watches;
use crate::blocks::Blocks;
use crate::lane::Pool;
use crate::ledger::{Ledger, REQUEST, SETTINGS_FILE, Settings, Sums};
use crate::lock::Lock;
use crate::table::Table;
use crate::{mix, system};

const MAPPINGS: usize = 512;
/// Of a region's name or a command line.
const TEXT_LIMIT: usize = 4096;

/// Zeros are one that has not attached.
pub struct Process {
    pub blocks: Blocks,
    pub pool: Lock<Pool>,
    pub watches: Lock<Watches>,
    /// 1 while the watching thread is to end.
    pub stops_watching: AtomicU32,
    /// How many threads have a lane.
    pub threads: AtomicU32,
    pub names: Lock<Names>,
}

#[derive(Clone, Copy)]
pub struct Attached {
    pub sums: &'static Sums,
    pub settings: Settings,
}

pub struct Names {
    /// Both are by hash.
    nodes: Table<u32>,
    texts: Table<u32>,
    /// The code that stacks have passed through since the last `dlclose`.
    mappings: [Mapping; MAPPINGS],
    mapping_count: usize,
    closings: u32,
    buffer: [u8; 2 * TEXT_LIMIT],
}

#[derive(Clone)]
struct Mapping {
    range: Range<u64>,
    text: u32,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Other,
    Tachos,
    Loader,
    Libc,
}

fn path_in<'a>(folder: &CStr, name: &str, buffer: &'a mut [u8]) -> io::Result<&'a CStr> {
    let bytes = folder.to_bytes().iter().chain(b"/").chain(name.as_bytes()).chain(b"\0");
    buffer.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
    CStr::from_bytes_until_nul(buffer).map_err(|_| Errno::NAMETOOLONG)
}

fn send(file: &OwnedFd, socket: &CStr) -> io::Result<()> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let connection = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    net::connect(&connection, &net::SocketAddrUnix::new(socket)?)?;
    let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(&connection, &[IoSlice::new(&REQUEST)], &mut ancillary, SendFlags::NOSIGNAL).map(drop)
}

impl Names {
    /// Makes the ledger, and hands it to the recorder.
    pub fn attach(&mut self, folder: &CStr) -> io::Result<Attached> {
        let mut words = [[0; 8]; 4];
        if system::read(path_in(folder, SETTINGS_FILE, &mut self.buffer)?, words.as_flattened_mut()).is_empty() {
            return Err(Errno::NOENT);
        }
        // Growing a file past `ulimit -f` raises SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < size_of::<Sums>() as u64) {
            return Err(Errno::FBIG);
        }
        let file = fs::memfd_create(c"tachos-heap", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, size_of::<Sums>() as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let ledger = Ledger::open(&file)?;
        // Entry 0 of each stands for none.
        [&ledger.node_count, &ledger.tally_count, &ledger.text_count].iter().for_each(|count| count.store(1, Relaxed));
        ledger.parent_pid.store(getppid().map_or(0, |pid| pid.as_raw_pid() as u32), Relaxed);
        for (path, place) in [(c"/proc/self/stat", &ledger.stat), (c"/proc/self/cmdline", &ledger.command)] {
            let text = system::read(path, &mut self.buffer).iter().copied();
            place.store(intern(&mut self.texts, &ledger, 0, text).unwrap_or(0), Relaxed);
        }
        send(&file, path_in(folder, "socket", &mut self.buffer)?)?;
        Ok(Attached { sums: ledger.keep(), settings: Settings::from_bytes(words) })
    }

    pub fn place(&mut self, sums: &Sums, parent: u32, name: impl Iterator<Item = u8> + Clone) -> u32 {
        intern(&mut self.texts, sums, parent, name).unwrap_or(parent)
    }

    /// Whether tachos allocated, or the loader did for it. `returns` are innermost first.
    pub fn is_ours(&mut self, sums: &Sums, returns: &[u64], closings: u32) -> bool {
        let mut owners = returns.iter().map(|pc| self.mapping(sums, *pc, closings).owner);
        let asker = match owners.next() {
            Some(Owner::Loader) => owners.find(|owner| !matches!(owner, Owner::Loader | Owner::Libc)),
            first => first,
        };
        asker == Some(Owner::Tachos)
    }

    /// `closings` is how often a library has been closed.
    fn mapping(&mut self, sums: &Sums, address: u64, closings: u32) -> Mapping {
        if core::mem::replace(&mut self.closings, closings) != closings || self.mapping_count == MAPPINGS {
            self.mapping_count = 0;
        }
        if let Some(known) = self.mappings.iter().take(self.mapping_count).find(|it| it.range.contains(&address)) {
            return known.clone();
        }
        let found = system::find_line(c"/proc/thread-self/maps", &mut self.buffer, |line| {
            let range = system::range_of(line).filter(|range| range.contains(&address))?;
            let owner = match line.rsplit(|byte| *byte == b'/').next()? {
                name if name.starts_with(b"libtachos_p") => Owner::Tachos,
                name if name.starts_with(b"ld-") => Owner::Loader,
                [b'l', b'i', b'b', b'c', b'.' | b'-', ..] | [b'l', b'i', b'b', b'd', b'l', b'.' | b'-', ..] => {
                    Owner::Libc
                }
                _ => Owner::Other,
            };
            Some(Mapping { range, owner, text: intern(&mut self.texts, sums, 0, line.iter().copied()).unwrap_or(0) })
        });
        let found =
            found.unwrap_or(Mapping { range: address & !0xfff..(address | 0xfff) + 1, text: 0, owner: Owner::Other });
        self.mappings.get_mut(self.mapping_count).into_iter().for_each(|slot| *slot = found.clone());
        self.mapping_count += 1;
        found
    }

    /// `returns` are innermost first. `None` if the ledger is full.
    pub fn node(&mut self, sums: &Sums, returns: &[u64], closings: u32) -> Option<u32> {
        let (mut parent, mut last) = (0, Mapping { range: 0..0, text: 0, owner: Owner::Other });
        for address in returns.iter().rev().map(|pc| pc.wrapping_sub(1)) {
            if !last.range.contains(&address) {
                last = self.mapping(sums, address, closings);
            }
            let key = mix(mix(0, u64::from(parent) << 32 | u64::from(last.text)), address) | 1;
            parent = match self.nodes.get(key) {
                Some(known) => known,
                None => {
                    let index = sums.node_count.load(Relaxed);
                    let node = sums.nodes.get(index as usize)?;
                    node.parent.store(parent, Relaxed);
                    node.mapping.store(last.text, Relaxed);
                    node.address.set(address);
                    sums.node_count.store(index + 1, Release);
                    self.nodes.insert(key, index).map(|_| index)?
                }
            };
        }
        Some(parent)
    }
}

/// A hash of 0 would be no key.
pub fn hash_of(parent: u32, text: impl Iterator<Item = u8>) -> u64 {
    text.fold(mix(0, parent.into()), |hash, byte| mix(hash, byte.into())) | 1
}

fn intern(known: &mut Table<u32>, sums: &Sums, parent: u32, text: impl Iterator<Item = u8> + Clone) -> Option<u32> {
    let text = text.take(TEXT_LIMIT);
    let (key, length, at) = (hash_of(parent, text.clone()), text.clone().count(), sums.text_count.load(Relaxed));
    known.get(key).or_else(|| {
        let bytes = parent.to_le_bytes().into_iter().chain((length as u16).to_le_bytes()).chain(text);
        let room = sums.texts.get(at as usize..)?.get(..6 + length)?;
        room.iter().zip(bytes).for_each(|(slot, byte)| slot.store(byte, Relaxed));
        sums.text_count.store(at + room.len() as u32, Release);
        known.insert(key, at).map(|_| at)
    })
}
