//! Counters for each dispatch, through rocprofiler-sdk from 0.4 (ROCm 6.2) to 1.x.

#![allow(unsafe_code, missing_docs, reason = "AMD's library")]

use std::ffi::{CStr, c_char, c_void};

use super::Family;
use super::dynamic::{Library, text};
use super::selection::{Device, Native};
use crate::{Error, Result};

const EXCEEDS_LIMIT: u32 = 38;
const PERMISSION_DENIED: u32 = 40;
const INFO_VERSION: u32 = 1;

/// The start of `rocprofiler_dispatch_counting_service_data_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dispatch([u64; 10]);

impl Dispatch {
    /// Its `dispatch_info`, which has two times before it since 0.5.
    fn info(&self, word: usize) -> u64 {
        self.0[if self.0[0] <= 152 { 3 } else { 5 } + word]
    }

    pub fn agent(&self) -> u64 {
        self.info(1)
    }

    pub fn kernel(&self) -> u64 {
        self.info(3)
    }

    pub fn number(&self) -> u64 {
        self.info(4)
    }
}

/// It sets the second argument to a configuration, or leaves the dispatch uncounted.
pub type Begin = unsafe extern "C" fn(Dispatch, &mut u64, *mut u64, usize);
/// It has the records and their number.
pub type End = unsafe extern "C" fn(Dispatch, *const u64, usize, u64, usize);
type Visitor = unsafe extern "C" fn(u64, *const u64, usize, *mut c_void) -> u32;

/// `rocprofiler_counter_info_v0_t`.
#[repr(C)]
struct Info {
    id: u64,
    name: *const c_char,
    description: *const c_char,
    block: *const c_char,
    expression: *const c_char,
    flags: u64,
}

#[derive(Clone, Copy)]
pub struct Counting {
    subscribe: unsafe extern "C" fn(u64, Begin, usize, End, usize) -> u32,
    configure: unsafe extern "C" fn(u64, *const u64, usize, &mut u64) -> u32,
    each_counter: unsafe extern "C" fn(u64, Visitor, *mut c_void) -> u32,
    info: unsafe extern "C" fn(u64, u32, &mut Info) -> u32,
    counter_of: unsafe extern "C" fn(u64, &mut u64) -> u32,
}

fn check(what: &str, status: u32) -> Result<()> {
    match status {
        0 => Ok(()),
        PERMISSION_DENIED => Err(Error::unavailable(
            "this user may not read the GPU's counters",
            "join the group render, or run with CAP_PERFMON",
        )),
        _ => Err(Error::unavailable(
            format!("rocprofiler-sdk could not {what} (error {status})"),
            "close any other profiler",
        )),
    }
}

impl Counting {
    pub fn of(sdk: Library) -> Result<Self> {
        /// By the first of the names that it has.
        unsafe fn function<F>(sdk: Library, names: &[&CStr]) -> Result<F> {
            let lacks = || {
                Error::unavailable(
                    format!("rocprofiler-sdk has no {}", names[0].to_string_lossy()),
                    "use ROCm 6.2 or later",
                )
            };
            // SAFETY: the caller vouches for the type.
            Ok(unsafe { std::mem::transmute_copy(&names.iter().find_map(|name| sdk.symbol(name)).ok_or_else(lacks)?) })
        }
        let subscribe = [
            c"rocprofiler_configure_callback_dispatch_counting_service",
            c"rocprofiler_configure_callback_dispatch_profile_counting_service",
        ];
        // SAFETY: these are the signatures in AMD's headers, under each name.
        unsafe {
            Ok(Self {
                subscribe: function(sdk, &subscribe)?,
                configure: function(
                    sdk,
                    &[c"rocprofiler_create_counter_config", c"rocprofiler_create_profile_config"],
                )?,
                each_counter: function(sdk, &[c"rocprofiler_iterate_agent_supported_counters"])?,
                info: function(sdk, &[c"rocprofiler_query_counter_info"])?,
                counter_of: function(sdk, &[c"rocprofiler_query_record_counter_id"])?,
            })
        }
    }

    /// Only while the tool is being initialised.
    pub fn subscribe(&self, context: u64, begin: Begin, end: End) -> Result<()> {
        // SAFETY: the callbacks have the SDK's signatures.
        check("count dispatches", unsafe { (self.subscribe)(context, begin, 0, end, 0) })
    }

    pub fn agent(self, id: u64) -> Result<Agent> {
        unsafe extern "C" fn visit(_: u64, counters: *const u64, count: usize, all: *mut c_void) -> u32 {
            // SAFETY: the SDK gives that many, and passes on the list below.
            unsafe { (*all.cast::<Vec<u64>>()).extend((0..count).map(|index| *counters.add(index))) };
            0
        }
        let mut ids = Vec::<u64>::new();
        // SAFETY: `visit` takes that list.
        check("list the GPU's counters", unsafe { (self.each_counter)(id, visit, (&raw mut ids).cast()) })?;
        // SAFETY: it fills the structure with C strings or nulls.
        let describe = |id| unsafe {
            let mut info = std::mem::zeroed();
            ((self.info)(id, INFO_VERSION, &mut info) == 0).then(|| {
                let is_total = !["/", "avr", "max", "min"].iter().any(|sign| text(info.expression).contains(sign));
                (id, text(info.name), Native { description: text(info.description), unit: String::new(), is_total })
            })
        };
        Ok(Agent { counting: self, id, counters: ids.into_iter().filter_map(describe).collect() })
    }
}

pub struct Agent {
    counting: Counting,
    pub id: u64,
    pub counters: Vec<(u64, String, Native)>,
}

/// What a dispatch is given to count.
pub struct Configuration {
    pub handle: u64,
    ids: Vec<u64>,
}

impl Agent {
    fn counter(&self, name: &str) -> Result<&(u64, String, Native)> {
        let found = self.counters.iter().find(|counter| counter.1.eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            Error::unavailable(format!("this GPU has no {name}"), "`tachos list rocm` shows what it has")
        })
    }

    /// [`Error::Conflict`] if they do not fit.
    pub fn configure(&self, natives: &[String]) -> Result<Configuration> {
        let ids = natives.iter().map(|name| Ok(self.counter(name)?.0)).collect::<Result<Vec<_>>>()?;
        let mut handle = 0;
        // SAFETY: it reads that many.
        match unsafe { (self.counting.configure)(self.id, ids.as_ptr(), ids.len(), &mut handle) } {
            EXCEEDS_LIMIT => Err(Error::Conflict),
            status => check("set the counters up", status).map(|()| Configuration { handle, ids }),
        }
    }

    /// Each counter's sum over its instances, or NaN if it has no record.
    ///
    /// # Safety
    /// These are the arguments of an [`End`].
    pub unsafe fn sums(&self, configuration: &Configuration, records: *const u64, count: usize) -> Vec<f64> {
        let mut sums = vec![None; configuration.ids.len()];
        // SAFETY: a record is an id, a value and two words. Later versions add the agent, within one version number.
        unsafe {
            let words = if count > 1 && *records.add(4) == self.id { 5 } else { 4 };
            for record in (0..count).map(|index| records.add(index * words)) {
                let mut counter = 0;
                (self.counting.counter_of)(*record, &mut counter);
                for (_, sum) in configuration.ids.iter().zip(&mut sums).filter(|(id, _)| **id == counter) {
                    *sum.get_or_insert(0.0) += f64::from_bits(*record.add(1));
                }
            }
        }
        sums.into_iter().map(|sum| sum.unwrap_or(f64::NAN)).collect()
    }
}

impl Device for Agent {
    fn family(&self) -> Family {
        Family::Amd
    }

    fn describe(&self, native: &str) -> Result<Native> {
        Ok(self.counter(native)?.2.clone())
    }

    fn fits(&self, natives: &[String]) -> bool {
        !matches!(self.configure(natives), Err(Error::Conflict))
    }
}
