//! What stands in for libc's functions. It allocates nothing and takes no lock, since a signal handler may call it.
//!
//! All of them take and give integers and pointers, in registers, so one signature serves. A thread may be cancelled
//! inside one, so nothing that has a destructor lives across the call.

#![allow(unsafe_code, reason = "libc's interface")]

use std::ffi::{CStr, c_int};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};

use super::imports::Redirection;
use super::tally::{Channel, Tally, Total};

type Arguments = [usize; 6];
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> isize;

#[derive(Clone, Copy)]
enum Call {
    Transfer(Channel, Shape),
    Open,
    Close,
    Select,
    Seek,
}

/// Where the arguments say how much is asked for.
#[derive(Clone, Copy)]
enum Shape {
    /// A descriptor, a buffer and a length.
    Plain,
    /// A descriptor, an array of buffers and their number.
    Scattered,
    /// A descriptor and a `msghdr`.
    Message,
    /// From this argument on, an item's size, their number and a `FILE`.
    Stream(usize),
}

const READ: Call = Call::Transfer(Channel::Read, Shape::Plain);
const READ_SCATTERED: Call = Call::Transfer(Channel::Read, Shape::Scattered);
const WRITE: Call = Call::Transfer(Channel::Write, Shape::Plain);
const WRITE_SCATTERED: Call = Call::Transfer(Channel::Write, Shape::Scattered);
const RECEIVE: Call = Call::Transfer(Channel::Receive, Shape::Plain);

/// With the names that `_FORTIFY_SOURCE` and `_FILE_OFFSET_BITS` give them.
const FUNCTIONS: [(&CStr, Call); 40] = [
    (c"read", READ),
    (c"__read_chk", READ),
    (c"pread", READ),
    (c"pread64", READ),
    (c"__pread_chk", READ),
    (c"__pread64_chk", READ),
    (c"readv", READ_SCATTERED),
    (c"preadv", READ_SCATTERED),
    (c"preadv64", READ_SCATTERED),
    (c"fread", Call::Transfer(Channel::Read, Shape::Stream(1))),
    (c"fread_unlocked", Call::Transfer(Channel::Read, Shape::Stream(1))),
    (c"__fread_chk", Call::Transfer(Channel::Read, Shape::Stream(2))),
    (c"write", WRITE),
    (c"pwrite", WRITE),
    (c"pwrite64", WRITE),
    (c"writev", WRITE_SCATTERED),
    (c"pwritev", WRITE_SCATTERED),
    (c"pwritev64", WRITE_SCATTERED),
    (c"fwrite", Call::Transfer(Channel::Write, Shape::Stream(1))),
    (c"fwrite_unlocked", Call::Transfer(Channel::Write, Shape::Stream(1))),
    (c"recv", RECEIVE),
    (c"__recv_chk", RECEIVE),
    (c"recvfrom", RECEIVE),
    (c"__recvfrom_chk", RECEIVE),
    (c"recvmsg", Call::Transfer(Channel::Receive, Shape::Message)),
    (c"open", Call::Open),
    (c"open64", Call::Open),
    (c"__open_2", Call::Open),
    (c"__open64_2", Call::Open),
    (c"openat", Call::Open),
    (c"openat64", Call::Open),
    (c"__openat_2", Call::Open),
    (c"__openat64_2", Call::Open),
    (c"creat", Call::Open),
    (c"creat64", Call::Open),
    (c"close", Call::Close),
    (c"select", Call::Select),
    (c"pselect", Call::Select),
    (c"lseek", Call::Seek),
    (c"lseek64", Call::Seek),
];

static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; _];

pub fn redirections() -> [Redirection; FUNCTIONS.len()] {
    macro_rules! stand_ins {
        ($($index:literal)*) => { [$(stand_in::<$index>),*] };
    }
    let stand_ins: [Function; FUNCTIONS.len()] = stand_ins!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39
    );
    std::array::from_fn(|index| Redirection {
        name: FUNCTIONS[index].0,
        replacement: stand_ins[index] as usize,
        original: &ORIGINALS[index],
    })
}

unsafe extern "C-unwind" fn stand_in<const INDEX: usize>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) -> isize {
    // SAFETY: the caller has called this function of libc's.
    unsafe { forward(INDEX, [first, second, third, fourth, fifth, sixth]) }
}

/// # Safety
///
/// The arguments are right for that function.
#[inline(never)]
unsafe fn forward(index: usize, arguments: Arguments) -> isize {
    // SAFETY: the original was found before any call was redirected. The tally lives as long as its thread.
    unsafe {
        let original = std::mem::transmute::<usize, Function>(ORIGINALS[index].load(Acquire));
        let run = || original(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
        let Some(tally) = Tally::if_counting() else { return run() };
        let (call, errno) = (FUNCTIONS[index].1, libc::__errno_location());
        let (is_socket, would_block) = match call {
            Call::Transfer(_, Shape::Stream(_)) => (false, false),
            Call::Transfer(channel, _) => examine(tally, arguments[0] as c_int, channel),
            _ => (false, false),
        };
        let began = Instant::now();
        let result = run();
        let (error, nanoseconds) = (*errno, began.elapsed().as_nanos() as i64);
        match call {
            Call::Transfer(channel, shape) => {
                let outcome = moved(shape, channel, arguments, result).ok_or(error);
                let would_block = would_block || outcome == Err(libc::EAGAIN);
                for channel in [Some(channel), channel.on_socket().filter(|_| is_socket)].into_iter().flatten() {
                    tally.add_transfer(channel, outcome, would_block, nanoseconds);
                }
            }
            Call::Open => {
                tally.add(Total::OPENS, 1);
                tally.add(if (result as c_int) < 0 { Total::FAILED_OPENS } else { Total::DESCRIPTORS }, 1);
            }
            Call::Close if result as c_int == 0 => tally.add_close(),
            Call::Close => {}
            Call::Select => tally.add(Total::SELECT_TIME, nanoseconds),
            Call::Seek => {
                tally.add(Total::SEEKS, 1);
                tally.add(Total::STRIDES, (arguments[1] as i64).wrapping_abs());
                tally.add(Total::SEEK_TIME, nanoseconds);
            }
        }
        *errno = error;
        result
    }
}

/// Whether it is a socket, and whether the call would block. Each costs a system call, so only if an event needs it.
fn examine(tally: &Tally, descriptor: c_int, channel: Channel) -> (bool, bool) {
    if descriptor < 0 {
        return (false, false);
    }
    // SAFETY: it is only asked about, which fails if it is not open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let is_socket =
        || fstat(descriptor).is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Socket);
    let flags = if channel == Channel::Write { PollFlags::OUT } else { PollFlags::IN };
    let would_block = || poll(&mut [PollFd::new(&descriptor, flags)], Some(&Timespec::default())) == Ok(0);
    (tally.needs_sockets() && is_socket(), tally.needs_readiness() && would_block())
}

/// The bytes moved and the bytes asked for, unless the call failed.
///
/// # Safety
///
/// `result` is what the call gave for these arguments. If it succeeded, their pointers were good.
unsafe fn moved(shape: Shape, channel: Channel, arguments: Arguments, result: isize) -> Option<(usize, usize)> {
    let done = usize::try_from(result).ok()?;
    // SAFETY: as the caller vouches.
    unsafe {
        let room = |buffers: *const libc::iovec, count: usize| {
            (0..count).fold(0_usize, |sum, index| sum.saturating_add((*buffers.add(index)).iov_len))
        };
        match shape {
            Shape::Plain => Some((done, arguments[2])),
            Shape::Scattered => Some((done, room(arguments[1] as _, arguments[2] as c_int as usize))),
            Shape::Message => {
                let message = &*(arguments[1] as *const libc::msghdr);
                Some((done, room(message.msg_iov, message.msg_iovlen as _)))
            }
            Shape::Stream(at) => {
                let [done, asked] = [done, arguments[at + 1]].map(|items| items.saturating_mul(arguments[at]));
                let is_at_end = || channel == Channel::Read && libc::feof(arguments[at + 2] as _) != 0;
                (done > 0 || asked == 0 || is_at_end()).then_some((done, asked))
            }
        }
    }
}
