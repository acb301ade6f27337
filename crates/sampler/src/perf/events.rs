//! Opens the kernel's events. They count the task clock, so they need no PMU, and a sample stands for a fixed time.
//!
//! Without privileges an inherited event is bound to one CPU. Each CPU has two: one for samples, and one for the small
//! records that say what threads do, so that a burst of samples cannot push those out.

#![allow(unsafe_code, reason = "a system call with no safe wrapper")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::io::Errno;
use rustix::thread::sched_getaffinity;
use tachos_counters::perf::{Ring, check_seccomp};

use super::records::REGISTER_MASK;
use crate::Settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// What threads do.
    News,
    Clock,
    /// Samples on an event, each for so many of it. With `None`, each sample tells.
    Event(Option<u64>),
}

pub struct Stream {
    pub ring: Ring,
    /// One for each thread that was opened. All write to the first one's ring.
    pub events: Vec<OwnedFd>,
    pub content: Content,
    pub reported_lost: u64,
}

/// For `threads`, or with none for the child that this thread starts next, from its exec on.
pub fn open(settings: &Settings, threads: &[i32], is_sampling: bool) -> io::Result<Vec<Stream>> {
    if check_seccomp().is_err() {
        return Err(io::Error::other("a seccomp filter kills its callers"));
    }
    let cpus = cpus(threads.is_empty())?;
    let smallest = smallest_ring(settings);
    // Room for the samples of 80 ms. Locked memory is scarce, so it is halved until it is granted.
    let wanted = settings.stack_bytes as u128 * 80_000_000 / settings.period.as_nanos();
    let mut bytes = (wanted as usize).next_power_of_two().clamp(512 << 10, 4 << 20).max(smallest);
    loop {
        let mut streams = Vec::new();
        let mut wanted = cpus.iter().flat_map(|cpu| [(*cpu, false), (*cpu, true)]);
        let mapped = wanted.try_for_each(|(cpu, has_samples)| {
            let bytes = if has_samples { bytes } else { (bytes / 2).min(512 << 10) };
            let attributes = attributes(settings, has_samples, bytes, threads.is_empty(), is_sampling || !has_samples);
            let events = open_on(cpu, attributes, if threads.is_empty() { &[0] } else { threads })
                .map_err(|error| (error, false))?;
            let content = if has_samples { Content::Clock } else { Content::News };
            streams.push(Stream::map(events, bytes, content).map_err(|error| (error, true))?);
            Ok(())
        });
        match mapped {
            Ok(()) => return Ok(streams),
            Err((_, true)) if bytes > smallest => bytes /= 2,
            Err((error, true)) => {
                return Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("no memory could be locked: {error}")));
            }
            Err((error, false)) => return Err(error),
        }
    }
}

pub fn smallest_ring(settings: &Settings) -> usize {
    (4 * settings.stack_bytes as usize).next_power_of_two().max(4 * rustix::param::page_size())
}

pub fn cpus(is_child: bool) -> io::Result<Vec<i32>> {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<i32>().ok()?..=last.parse().ok()?)
    };
    let online: Vec<_> = online.trim().split(',').filter_map(range).flatten().collect();
    // A launcher gives a rank CPUs of its own.
    let is_rank = is_child && tachos_journal::Rank::of_this_process().is_some();
    if !is_rank && !online.is_empty() {
        return Ok(online);
    }
    let own = sched_getaffinity(None)?;
    Ok((0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| own.is_set(*cpu)).map(|cpu| cpu as i32).collect())
}

pub fn attributes(
    settings: &Settings,
    has_samples: bool,
    ring_bytes: usize,
    at_exec: bool,
    is_on: bool,
) -> perf_event_attr {
    let mut attributes = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..Default::default() };
    attributes.type_ = perf::PERF_TYPE_SOFTWARE;
    attributes.sample_type = (perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME).into();
    attributes.read_format = perf::PERF_FORMAT_LOST.into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.wakeup_watermark = (ring_bytes / if has_samples { 2 } else { 4 }) as u32;
    attributes.set_disabled((at_exec || !is_on).into());
    attributes.set_enable_on_exec((at_exec && is_on).into());
    type Flag = fn(&mut perf_event_attr, u64);
    use perf_event_attr as A;
    let always: [Flag; 6] = [
        A::set_inherit,
        A::set_exclude_kernel,
        A::set_exclude_hv,
        A::set_use_clockid,
        A::set_watermark,
        A::set_sample_id_all,
    ];
    always.iter().for_each(|set| set(&mut attributes, 1));
    if has_samples {
        attributes.config = perf::PERF_COUNT_SW_TASK_CLOCK.into();
        attributes.sample_period = settings.period.as_nanos() as u64;
        attributes.sample_type |= u64::from(perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER);
        (attributes.sample_regs_user, attributes.sample_stack_user) = (REGISTER_MASK, settings.stack_bytes);
    } else {
        attributes.config = perf::PERF_COUNT_SW_DUMMY.into();
        let news: [Flag; 6] =
            [A::set_mmap, A::set_mmap2, A::set_comm, A::set_comm_exec, A::set_task, A::set_context_switch];
        news.iter().for_each(|set| set(&mut attributes, 1));
    }
    attributes
}

/// At least one event. A thread that has just ended is passed over.
pub fn open_on(cpu: i32, mut attributes: perf_event_attr, threads: &[i32]) -> io::Result<Vec<OwnedFd>> {
    let mut events = Vec::new();
    for thread in threads {
        let mut opened = open_one(&mut attributes, *thread, cpu);
        // Linux before 6.0 cannot be asked for the count of lost records.
        if matches!(opened, Err(Errno::INVAL)) && attributes.read_format != 0 {
            attributes.read_format = 0;
            opened = open_one(&mut attributes, *thread, cpu);
        }
        match opened {
            Err(Errno::SRCH) => {}
            opened => events.push(opened?),
        }
    }
    if events.is_empty() { Err(Errno::SRCH.into()) } else { Ok(events) }
}

fn open_one(attributes: &mut perf_event_attr, thread: i32, cpu: i32) -> Result<OwnedFd, Errno> {
    // SAFETY: the attributes have the size that they state, and the descriptor is new.
    unsafe {
        match perf_event_open(attributes, thread, cpu, -1, perf::PERF_FLAG_FD_CLOEXEC.into()) {
            ..0 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
            event => Ok(OwnedFd::from_raw_fd(event)),
        }
    }
}

impl Stream {
    pub fn map(events: Vec<OwnedFd>, bytes: usize, content: Content) -> io::Result<Self> {
        let ring = Ring::map(&events[0], bytes)?;
        for event in &events[1..] {
            // SAFETY: both are perf events.
            unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), events[0].as_raw_fd()) };
        }
        Ok(Self { ring, events, content, reported_lost: 0 })
    }

    /// For the threads that were opened, and all that they have started.
    pub fn set_enabled(&self, is_on: bool) {
        for event in self.events.iter().map(AsRawFd::as_raw_fd) {
            // SAFETY: it is a perf event.
            unsafe { if is_on { ioctls::ENABLE(event, 0) } else { ioctls::DISABLE(event, 0) } };
        }
    }

    /// The ring only tells of a loss in front of its next record, which may never come.
    pub fn unreported_lost(&self) -> u64 {
        let lost = |event: &OwnedFd| {
            let mut words = [[0; 8]; 2];
            rustix::io::read(event, words.as_flattened_mut()).map_or(0, |_| u64::from_ne_bytes(words[1]))
        };
        self.events.iter().map(lost).sum::<u64>().saturating_sub(self.reported_lost)
    }
}
