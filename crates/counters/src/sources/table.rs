//! A source whose events are known when it is loaded.

use std::path::PathBuf;
use std::time::Duration;

use super::file::KernelFile;
use super::odometer::Odometer;
use super::{Meter, Source, metered};
use crate::{Error, Event, Info, Result, Target, Value};

/// One open event. Its methods are [`Meter`]'s.
pub(super) trait Gauge: Send {
    fn read(&mut self) -> Result<Value>;

    fn restart(&mut self) {}

    fn write(&mut self, _value: Value) -> Result<()> {
        Err(Error::ReadOnly)
    }

    fn longest_rest(&self) -> Option<Duration> {
        None
    }
}

impl<Read: FnMut() -> Result<Value> + Send> Gauge for Read {
    fn read(&mut self) -> Result<Value> {
        self()
    }
}

/// How a table's events are read.
pub(super) trait Method: Send + Sync + Sized + 'static {
    fn meter(table: &'static Table<Self>, target: Target) -> Result<Box<dyn Meter>>;
}

pub(super) struct Entry<How> {
    pub info: Info,
    /// Other names that are accepted, and not listed.
    pub aliases: Vec<String>,
    pub how: How,
}

pub(super) struct Table<How = Opener>(Vec<Entry<How>>);

impl<How: Method> Table<How> {
    pub fn new() -> Self {
        Self(vec![])
    }

    pub fn push(&mut self, info: Info, how: How) -> &mut Entry<How> {
        self.0.push(Entry { info, aliases: vec![], how });
        let last = self.0.len() - 1;
        &mut self.0[last]
    }

    pub fn sort_by_key<Key: Ord>(&mut self, key: impl Fn(&Info) -> Key) {
        self.0.sort_by_key(|entry| key(&entry.info));
    }

    /// The source, or why it is off if it has no events.
    pub fn unless_empty(self, why: impl FnOnce() -> Error) -> Result<Box<dyn Source>> {
        if self.0.is_empty() { Err(why()) } else { Ok(Box::new(self)) }
    }

    pub fn entry(&self, name: &str) -> Result<&Entry<How>> {
        let is_alias = |entry: &&Entry<How>| entry.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name));
        (self.0.iter().find(|entry| entry.info.name == name))
            .or_else(|| self.0.iter().find(|entry| entry.info.name.eq_ignore_ascii_case(name)))
            .or_else(|| self.0.iter().find(is_alias))
            .ok_or_else(|| Error::Unknown { name: name.into(), nearest: vec![] })
    }
}

impl<How: Method> Source for Table<How> {
    fn events(&self) -> Result<Vec<Event>> {
        Ok(self.0.iter().map(|entry| metered(entry.info.clone())).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        Ok(self.entry(name).ok().map(|entry| metered(entry.info.clone())))
    }

    fn meter(&'static self, target: Target) -> Result<Box<dyn Meter>> {
        How::meter(self, target)
    }
}

/// For an event that is read alone.
pub(super) type Opener = Box<dyn Fn() -> Result<Box<dyn Gauge>> + Send + Sync>;

impl Table {
    pub fn add<Open: Gauge + 'static>(
        &mut self,
        info: Info,
        open: impl Fn() -> Result<Open> + Send + Sync + 'static,
    ) -> &mut Entry<Opener> {
        self.push(info, Box::new(move || Ok(Box::new(open()?))))
    }

    /// An event whose value is the number in a file.
    pub fn add_level(&mut self, info: Info, path: PathBuf) -> &mut Entry<Opener> {
        let is_writable = info.is_writable;
        self.add(info, move || Ok(Level { file: KernelFile::open(&path)?, is_writable }))
    }
}

impl Method for Opener {
    fn meter(table: &'static Table, _: Target) -> Result<Box<dyn Meter>> {
        Ok(Box::new(Gauges { table, open: vec![] }))
    }
}

struct Gauges {
    table: &'static Table,
    open: Vec<Box<dyn Gauge>>,
}

impl Meter for Gauges {
    fn add(&mut self, name: &str) -> Result<()> {
        self.open.push((self.table.entry(name)?.how)()?);
        Ok(())
    }

    fn restart(&mut self) {
        self.open.iter_mut().for_each(|gauge| gauge.restart());
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        values.iter_mut().zip(&mut self.open).for_each(|(value, gauge)| *value = gauge.read());
    }

    fn write(&mut self, index: usize, value: Value) -> Result<()> {
        self.open.get_mut(index).ok_or(Error::NoSuchIndex(index))?.write(value)
    }

    fn longest_rest(&self) -> Option<Duration> {
        self.open.iter().filter_map(|gauge| gauge.longest_rest()).min()
    }
}

struct Level {
    file: KernelFile,
    is_writable: bool,
}

impl Gauge for Level {
    fn read(&mut self) -> Result<Value> {
        self.file.number().map(Value::Integer)
    }

    fn write(&mut self, value: Value) -> Result<()> {
        if self.is_writable { self.file.write_number(value) } else { Err(Error::ReadOnly) }
    }
}

/// A count that is the number in a file.
pub(super) struct Counter {
    pub file: KernelFile,
    pub odometer: Odometer,
}

impl Gauge for Counter {
    fn read(&mut self) -> Result<Value> {
        let total = self.odometer.advance(self.file.number()?).map_err(|loss| self.file.fault(loss))?;
        Ok(Value::Integer(total.cast_signed()))
    }

    fn restart(&mut self) {
        self.odometer.restart();
    }

    fn longest_rest(&self) -> Option<Duration> {
        self.odometer.longest_rest()
    }
}
