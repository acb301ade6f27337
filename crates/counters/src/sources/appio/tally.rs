//! A thread's totals. They hang on a pthread key, since a library's thread-local storage may allocate at first use.

#![allow(unsafe_code, reason = "a pthread key")]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use crate::{Error, Result};

static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Read,
    Write,
    Receive,
    SocketRead,
    SocketWrite,
}

impl Channel {
    pub fn on_socket(self) -> Option<Self> {
        match self {
            Self::Read => Some(Self::SocketRead),
            Self::Write => Some(Self::SocketWrite),
            _ => None,
        }
    }
}

/// What is kept of each channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Bytes,
    Calls,
    Errors,
    Interrupted,
    WouldBlock,
    Short,
    Ends,
    /// By the calls that moved anything.
    BytesAsked,
    Transfers,
    Nanoseconds,
}

const MEASURES: usize = Measure::Nanoseconds as usize + 1;
const OF_CHANNELS: usize = (Channel::SocketWrite as usize + 1) * MEASURES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Total(usize);

impl Total {
    pub const OPENS: Self = Self(OF_CHANNELS);
    pub const FAILED_OPENS: Self = Self(OF_CHANNELS + 1);
    pub const DESCRIPTORS: Self = Self(OF_CHANNELS + 2);
    pub const SELECT_TIME: Self = Self(OF_CHANNELS + 3);
    pub const SEEKS: Self = Self(OF_CHANNELS + 4);
    pub const STRIDES: Self = Self(OF_CHANNELS + 5);
    pub const SEEK_TIME: Self = Self(OF_CHANNELS + 6);
    const COUNT: usize = OF_CHANNELS + 7;

    pub const fn of(channel: Channel, measure: Measure) -> Self {
        Self(channel as usize * MEASURES + measure as usize)
    }
}

pub struct Tally {
    totals: [AtomicI64; Total::COUNT],
    /// How many open events there are: in all, of sockets, and of calls that would block.
    users: [AtomicUsize; 3],
}

impl Tally {
    pub fn of_this_thread() -> Result<Arc<Self>> {
        unsafe extern "C" fn release(tally: *mut c_void) {
            // SAFETY: it is the thread's reference, from `into_raw` below.
            drop(unsafe { Arc::from_raw(tally.cast::<Tally>()) });
        }
        let no_room = || Error::failed("counting calls", "the C library has no room for the thread's totals");
        // SAFETY: the key only ever holds a reference from `into_raw`, which lasts until the thread ends.
        unsafe {
            let mut key = 0;
            let key = KEY.get_or_init(|| (libc::pthread_key_create(&mut key, Some(release)) == 0).then_some(key));
            let key = key.ok_or_else(no_room)?;
            if libc::pthread_getspecific(key).is_null() {
                let new = Self { totals: [const { AtomicI64::new(0) }; _], users: Default::default() };
                if libc::pthread_setspecific(key, Arc::into_raw(Arc::new(new)).cast()) != 0 {
                    return Err(no_room());
                }
            }
            let tally = libc::pthread_getspecific(key).cast::<Self>();
            Arc::increment_strong_count(tally);
            Ok(Arc::from_raw(tally))
        }
    }

    /// # Safety
    ///
    /// The reference is not kept beyond the thread's present call.
    pub unsafe fn if_counting<'a>() -> Option<&'a Self> {
        // SAFETY: the key holds nothing, or the thread's own reference.
        let tally = unsafe { libc::pthread_getspecific((*KEY.get()?)?).cast::<Self>().as_ref() };
        tally.filter(|tally| tally.users[0].load(Relaxed) > 0)
    }

    /// An event that reads `total` was opened, or with -1 closed.
    pub fn count_user(&self, total: Total, change: isize) {
        let is_of_channel = total.0 < OF_CHANNELS;
        let is_of_socket = is_of_channel && total.0 / MEASURES >= Channel::SocketRead as usize;
        let needs = [true, is_of_socket, is_of_channel && total.0 % MEASURES == Measure::WouldBlock as usize];
        for (users, _) in self.users.iter().zip(needs).filter(|(_, is_needed)| *is_needed) {
            users.fetch_add(change.cast_unsigned(), Relaxed);
        }
    }

    pub fn needs_sockets(&self) -> bool {
        self.users[1].load(Relaxed) > 0
    }

    pub fn needs_readiness(&self) -> bool {
        self.users[2].load(Relaxed) > 0
    }

    pub fn get(&self, total: Total) -> i64 {
        self.totals[total.0].load(Relaxed)
    }

    pub fn add(&self, total: Total, amount: i64) {
        self.totals[total.0].fetch_add(amount, Relaxed);
    }

    /// Pipes, sockets and what was open before are closed too, so this stops at zero.
    pub fn add_close(&self) {
        self.add(Total::DESCRIPTORS, -i64::from(self.get(Total::DESCRIPTORS) > 0));
    }

    /// `outcome` is the bytes moved and asked for, or `errno`.
    pub fn add_transfer(&self, channel: Channel, outcome: Result<(usize, usize), c_int>, would_block: bool, time: i64) {
        let add = |measure, amount: i64| {
            if amount != 0 {
                self.add(Total::of(channel, measure), amount);
            }
        };
        add(Measure::Calls, 1);
        add(Measure::Nanoseconds, time);
        add(Measure::WouldBlock, would_block.into());
        match outcome {
            Ok((0, asked)) => add(Measure::Ends, (asked > 0).into()),
            Ok((moved, asked)) => {
                add(Measure::Bytes, moved as i64);
                add(Measure::BytesAsked, asked as i64);
                add(Measure::Transfers, 1);
                add(Measure::Short, (moved < asked).into());
            }
            Err(errno) => {
                add(Measure::Errors, 1);
                add(Measure::Interrupted, (errno == libc::EINTR).into());
            }
        }
    }
}
