//! The counters, and their values.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU64};
use std::sync::{Mutex, PoisonError, RwLock};

use crate::lock;
use crate::stores::{Comparison, CountingSet, Records};

const INSTANT: c_int = 0x10;
const DEEPEST_GROUP: u32 = 64;

pub type Callback = unsafe extern "C" fn(*mut c_void) -> i64;

/// By id. A signal handler may look one up, so it has no lock.
static COUNTERS: boxcar::Vec<&Counter> = boxcar::Vec::new();
static BY_NAME: Mutex<BTreeMap<&CStr, &Counter>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Long,
    Int,
    Double,
    Float,
}

impl Number {
    pub fn of(code: c_int) -> Option<Self> {
        [Self::Long, Self::Int, Self::Double, Self::Float].get(usize::try_from(code).ok()?).copied()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Most,
    Least,
}

#[derive(Clone, Copy, Default)]
pub enum Kind {
    /// Asked for, and not defined yet.
    #[default]
    Awaited,
    Removed,
    Variable(usize, Number),
    Callback(Callback, usize, Number),
    Created,
    Group(Aggregate),
    Recorder,
    /// How many records a recorder has.
    Length(&'static Counter),
    /// The record that so many percent of a recorder's are below.
    Quantile(&'static Counter, Comparison, usize),
    Set,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Value {
    Whole(i64),
    Real(f64),
}

impl Value {
    /// PAPI hands a real number over as its bits.
    fn word(self) -> i64 {
        match self {
            Self::Whole(whole) => whole,
            Self::Real(real) => real.to_bits().cast_signed(),
        }
    }

    fn real(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    fn join(self, other: Self, aggregate: Aggregate) -> Self {
        match (self, other, aggregate) {
            (Self::Whole(one), Self::Whole(other), Aggregate::Sum) => Self::Whole(one.wrapping_add(other)),
            (Self::Whole(one), Self::Whole(other), Aggregate::Most) => Self::Whole(one.max(other)),
            (Self::Whole(one), Self::Whole(other), Aggregate::Least) => Self::Whole(one.min(other)),
            (.., Aggregate::Sum) => Self::Real(self.real() + other.real()),
            (.., Aggregate::Most) => Self::Real(self.real().max(other.real())),
            (.., Aggregate::Least) => Self::Real(self.real().min(other.real())),
        }
    }
}

#[derive(Default)]
pub struct Counter {
    pub id: u32,
    /// `LIBRARY::EVENT`.
    pub name: &'static CStr,
    pub description: Mutex<Option<&'static CStr>>,
    kind: RwLock<Kind>,
    mode: AtomicI32,
    /// So that an increment need not look at the kind.
    pub is_created: AtomicBool,
    pub overflows: AtomicBool,
    /// A created counter's value.
    pub count: AtomicI64,
    /// Its word when it was last reset.
    base: AtomicI64,
    pub members: Mutex<Vec<&'static Counter>>,
    pub records: Mutex<Records>,
    pub recorded: AtomicU64,
    pub set: Mutex<CountingSet>,
}

pub fn all() -> impl Iterator<Item = &'static Counter> {
    COUNTERS.iter().map(|(_, counter)| *counter)
}

pub fn how_many() -> usize {
    COUNTERS.count()
}

pub fn by_id(id: u32) -> Option<&'static Counter> {
    COUNTERS.get(id as usize).copied()
}

pub fn find(name: &CStr) -> Option<&'static Counter> {
    lock(&BY_NAME).get(name).copied().filter(|counter| counter.is_defined())
}

/// One that is not defined yet is awaited.
pub fn find_or_await(name: CString) -> &'static Counter {
    let mut by_name = lock(&BY_NAME);
    if let Some(counter) = by_name.get(&*name) {
        return counter;
    }
    let name = Box::leak(name.into_boxed_c_str());
    let counter = Box::leak(Box::new(Counter { id: COUNTERS.count() as u32, name, ..Counter::default() }));
    COUNTERS.push(counter);
    by_name.insert(counter.name, counter);
    counter
}

impl Counter {
    pub fn kind(&self) -> Kind {
        *self.kind.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_defined(&self) -> bool {
        !matches!(self.kind(), Kind::Awaited | Kind::Removed)
    }

    /// It starts afresh.
    pub fn define(&self, kind: Kind, mode: c_int) {
        (*lock(&self.members), *lock(&self.records), *lock(&self.set)) = Default::default();
        [&self.count, &self.base].iter().for_each(|word| word.store(0, Relaxed));
        self.recorded.store(0, Relaxed);
        self.mode.store(mode, Relaxed);
        self.is_created.store(matches!(kind, Kind::Created), Relaxed);
        // SAFETY: the sets are this function's own. A handler that read this counter now would wait for ever.
        unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
            *self.kind.write().unwrap_or_else(PoisonError::into_inner) = kind;
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        }
    }

    /// Of one that is a single number.
    fn present(&self) -> Option<Value> {
        // SAFETY: whoever registered it vouches for the address and type, or for the function, until it is unregistered.
        unsafe {
            let at = |address: *const u8, number| match number {
                Number::Long => Value::Whole(address.cast::<i64>().read_volatile()),
                Number::Int => Value::Whole(address.cast::<i32>().read_volatile().into()),
                Number::Double => Value::Real(address.cast::<f64>().read_volatile()),
                Number::Float => Value::Real(address.cast::<f32>().read_volatile().into()),
            };
            match self.kind() {
                Kind::Variable(address, number) => Some(at(address as _, number)),
                Kind::Callback(callback, argument, number) => {
                    Some(at(std::ptr::from_ref(&callback(argument as _)).cast(), number))
                }
                Kind::Created => Some(Value::Whole(self.count.load(Relaxed))),
                Kind::Length(recorder) => Some(Value::Whole(recorder.recorded.load(Relaxed) as i64)),
                _ => None,
            }
        }
    }

    fn member(&self, index: usize) -> Option<&'static Self> {
        lock(&self.members).get(index).copied()
    }

    fn number(&self, depth: u32) -> Option<Value> {
        if let (Kind::Group(aggregate), ..DEEPEST_GROUP) = (self.kind(), depth) {
            let values = (0..).map_while(|index| self.member(index)).filter_map(|member| member.number(depth + 1));
            return values.reduce(|all, one| all.join(one, aggregate));
        }
        let base = if self.mode.load(Relaxed) & INSTANT == 0 { self.base.load(Relaxed) } else { 0 };
        Some(match self.present()? {
            Value::Whole(whole) => Value::Whole(whole.wrapping_sub(base)),
            Value::Real(real) => Value::Real(real - f64::from_bits(base.cast_unsigned())),
        })
    }

    /// What is no number is the address of a copy, which the reader frees.
    pub fn read(&self) -> Option<i64> {
        Some(match self.kind() {
            Kind::Awaited => -1,
            Kind::Removed => return None,
            Kind::Recorder => lock(&self.records).copy()? as i64,
            Kind::Quantile(recorder, comparison, percent) => {
                lock(&recorder.records).quantile(comparison, percent)? as i64
            }
            Kind::Set => lock(&self.set).list()? as i64,
            _ => self.number(0).map_or(0, Value::word),
        })
    }

    pub fn reset(&self, depth: u32) {
        match self.kind() {
            Kind::Set => *lock(&self.set) = CountingSet::default(),
            Kind::Group(_) if depth < DEEPEST_GROUP => {
                (0..).map_while(|index| self.member(index)).for_each(|member| member.reset(depth + 1));
            }
            _ => self.base.store(self.present().map_or(0, Value::word), Relaxed),
        }
    }

    pub fn clear(&self) {
        [&self.count, &self.base].iter().for_each(|word| word.store(0, Relaxed));
    }

    pub fn write(&self, word: i64) -> Option<()> {
        let real = f64::from_bits(word.cast_unsigned());
        // SAFETY: as for reading.
        unsafe {
            match self.kind() {
                Kind::Variable(address, Number::Long) => (address as *mut i64).write_volatile(word),
                Kind::Variable(address, Number::Int) => (address as *mut i32).write_volatile(word as i32),
                Kind::Variable(address, Number::Double) => (address as *mut f64).write_volatile(real),
                Kind::Variable(address, Number::Float) => (address as *mut f32).write_volatile(real as f32),
                Kind::Created => self.count.store(word, Relaxed),
                _ => return None,
            }
        }
        Some(())
    }

    /// Whether `other` is this one, or somewhere within it.
    pub fn has(&self, other: &Self) -> bool {
        self.id == other.id || (0..).map_while(|index| self.member(index)).any(|member| member.has(other))
    }
}
