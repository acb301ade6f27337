//! How a process finds the recorder and hands over its buffer.
//!
//! The environment names a folder that only the job's user can enter. A socket with a path works across user and
//! network namespaces, which `/proc/PID/fd` and abstract sockets do not.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::{Deserialize, Serialize};

/// Names the recording's folder. The preloaded library, in C, has this name and [`NOTES_FILE`] too.
pub const FOLDER_VARIABLE: &str = "TACHOS_RECORDING";
pub const CONTROL_FILE: &str = "control";
pub const SOCKET_FILE: &str = "socket";
/// Processes append a line for each source that they had to leave off: source, cause and fix, between tabs.
pub const NOTES_FILE: &str = "notes";

/// If it is there, each process samples itself. The preloaded library has this name too.
pub const TIMER_FILE: &str = "timer";
/// What each thread counts in its regions, if anything.
pub const EVENTS_FILE: &str = "events";
/// What each GPU is to count, if anything.
pub const GPU_EVENTS_FILE: &str = "gpu-events";
/// Each process makes a file whose name begins so for each GPU that it has tried to count on, with its totals.
pub const GPU_TOTALS_PREFIX: &str = "gpu-totals-";

/// How much of a command line is kept.
const COMMAND_BYTES: u64 = 4096;
const MESSAGE_BYTES: usize = 2 * COMMAND_BYTES as usize;

/// The one message of a connection to the recorder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Comes with the descriptor of a buffer.
    Attach(Hello),
    Pause,
    Resume,
    /// Comes with the descriptor of a buffer for [snapshots](crate::snapshot).
    Sample(Hello),
    /// Comes with the descriptor of a ledger of the heap profiler, which spells this variant's number itself.
    Heap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub parent_pid: u32,
    /// See [`start_stamp`].
    pub start_stamp: u64,
    /// Trace time.
    pub at: u64,
    /// The arguments, each ending in a NUL.
    pub command: Vec<u8>,
}

impl Hello {
    pub fn of_this_process(at: u64) -> Self {
        let mut command = Vec::new();
        // Without /proc the process is recorded all the same, nameless.
        let _ = std::fs::File::open("/proc/self/cmdline")
            .and_then(|file| file.take(COMMAND_BYTES).read_to_end(&mut command));
        let parent_pid = rustix::process::getppid().map_or(0, |pid| pid.as_raw_pid() as u32);
        Self::new(parent_pid, &std::fs::read("/proc/self/stat").unwrap_or_default(), at, command)
    }

    /// `stat` is the process's file of that name.
    pub fn new(parent_pid: u32, stat: &[u8], at: u64, command: Vec<u8>) -> Self {
        Self { parent_pid, start_stamp: start_stamp(stat).unwrap_or(0), at, command }
    }
}

/// When the kernel started this process. It outlasts an exec, and so tells one from a pid that is used again.
fn start_stamp(stat: &[u8]) -> Option<u64> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    std::str::from_utf8(after_name).ok()?.split_whitespace().nth(19)?.parse().ok()
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

/// Connections queue up while the recorder is stopped, far beyond the few datagrams that the kernel would hold.
pub fn listen(folder: &Path) -> io::Result<OwnedFd> {
    let socket = socket()?;
    net::bind(&socket, &SocketAddrUnix::new(folder.join(SOCKET_FILE))?)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

/// Connects without waiting.
pub fn connect(folder: &Path) -> io::Result<OwnedFd> {
    let socket = socket()?;
    net::connect(&socket, &SocketAddrUnix::new(folder.join(SOCKET_FILE))?)?;
    Ok(socket)
}

/// Sends without waiting.
pub fn send(connection: &OwnedFd, request: &Request, file: Option<&OwnedFd>) -> io::Result<()> {
    let mut bytes = vec![0; MESSAGE_BYTES];
    let message = postcard::to_slice(request, &mut bytes).map_err(io::Error::other)?;
    let files = file.map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if files.is_some() {
        ancillary.push(SendAncillaryMessage::ScmRights(files.as_slice()));
    }
    net::sendmsg(connection, &[IoSlice::new(message)], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Receives without waiting. `None` if the other side hung up in silence.
pub fn receive(connection: &OwnedFd) -> io::Result<Option<(Request, Option<OwnedFd>)>> {
    let mut bytes = [0; MESSAGE_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let len = net::recvmsg(connection, &mut [IoSliceMut::new(&mut bytes)], &mut ancillary, flags)?.bytes;
    if len == 0 {
        return Ok(None);
    }
    let file = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok(Some((postcard::from_bytes(&bytes[..len]).map_err(io::Error::other)?, file)))
}
