//! A thread's own calls of libc's I/O functions. Nothing is redirected until one of these events is opened.

mod calls;
mod imports;
mod tally;

use std::sync::{Arc, Mutex, PoisonError};

use tally::Measure::*;
use tally::{Channel, Measure, Tally, Total};

use super::table::{Method, Table};
use super::{Component, Meter, Source};
use crate::{Error, Info, Kind, Result, Target, Value};

pub static COMPONENT: Component = Component::new("appio", "A thread's own calls of read, write and their like", load);

#[derive(Clone, Copy)]
enum Quantity {
    Sum(Total),
    Microseconds(Total),
    /// Of the first for each of the second, since the set started.
    Mean(Total, Total),
    /// How far it stands above where it stood when the set started.
    Rise(Total),
}

impl Quantity {
    /// A mean's two, or twice the one.
    fn totals(self) -> [Total; 2] {
        match self {
            Self::Sum(total) | Self::Microseconds(total) | Self::Rise(total) => [total; 2],
            Self::Mean(sum, count) => [sum, count],
        }
    }
}

/// In PAPI's order, as are the calls in `load`.
const READING: [Measure; 9] = [Bytes, Calls, Errors, Interrupted, WouldBlock, Short, Ends, BytesAsked, Nanoseconds];
const WRITING: [Measure; 8] = [Bytes, Calls, Errors, Short, Interrupted, WouldBlock, BytesAsked, Nanoseconds];
const ON_SOCKETS: [Measure; 6] = [Bytes, Calls, Errors, Short, WouldBlock, Nanoseconds];

fn load() -> Result<Box<dyn Source>> {
    let mut table = Table::new();
    add_channel(&mut table, Channel::Read, "READ", "reads", &READING);
    add_channel(&mut table, Channel::Write, "WRITE", "writes", &WRITING);
    add(&mut table, "OPEN_CALLS", "", "Calls of open", Quantity::Sum(Total::OPENS));
    add(&mut table, "OPEN_ERR", "", "Calls of open that failed", Quantity::Sum(Total::FAILED_OPENS));
    add(&mut table, "OPEN_FDS", "", "Descriptors opened, less those closed", Quantity::Rise(Total::DESCRIPTORS));
    add(&mut table, "SELECT_USEC", "us", "Time in select", Quantity::Microseconds(Total::SELECT_TIME));
    add_channel(&mut table, Channel::Receive, "RECV", "receives", &READING);
    add_channel(&mut table, Channel::SocketRead, "SOCK_READ", "reads of sockets", &ON_SOCKETS);
    add_channel(&mut table, Channel::SocketWrite, "SOCK_WRITE", "writes to sockets", &ON_SOCKETS);
    add(&mut table, "SEEK_CALLS", "", "Calls of lseek", Quantity::Sum(Total::SEEKS));
    let stride = Quantity::Mean(Total::STRIDES, Total::SEEKS);
    add(&mut table, "SEEK_ABS_STRIDE_SIZE", "B", "Mean size of the offsets given to lseek", stride);
    add(&mut table, "SEEK_USEC", "us", "Time in lseek", Quantity::Microseconds(Total::SEEK_TIME));
    Ok(Box::new(table))
}

fn add(table: &mut Table<Quantity>, name: &str, unit: &str, description: &str, quantity: Quantity) {
    let kind = if matches!(quantity, Quantity::Mean(..) | Quantity::Rise(_)) { Kind::Level } else { Kind::Count };
    table.push(Info::new(COMPONENT.name, name, kind, description).in_unit(unit), quantity);
}

fn add_channel(table: &mut Table<Quantity>, channel: Channel, prefix: &str, calls: &str, measures: &[Measure]) {
    for &measure in measures {
        let total = Total::of(channel, measure);
        let sum = Quantity::Sum(total);
        let (name, unit, description, quantity) = match measure {
            Bytes => ("BYTES", "B", "Bytes moved by", sum),
            Calls | Transfers => ("CALLS", "", "Number of", sum),
            Errors => ("ERR", "", "Failed", sum),
            Interrupted => ("INTERRUPTED", "", "Interrupted", sum),
            WouldBlock => ("WOULD_BLOCK", "", "Descriptors not ready at", sum),
            Short => ("SHORT", "", "Short", sum),
            Ends => ("EOF", "", "Ends of input met by", sum),
            BytesAsked => {
                ("BLOCK_SIZE", "B", "Mean size asked of", Quantity::Mean(total, Total::of(channel, Transfers)))
            }
            Nanoseconds => ("USEC", "us", "Time in", Quantity::Microseconds(total)),
        };
        add(table, &format!("{prefix}_{name}"), unit, &format!("{description} {calls}"), quantity);
    }
}

/// In the objects that were loaded since the last time.
fn redirect_calls() -> Result<()> {
    static DONE: Mutex<Option<u64>> = Mutex::new(None);
    let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
    let generation = Some(imports::generation());
    if *done != generation {
        imports::redirect(&calls::redirections())?;
        *done = generation;
    }
    Ok(())
}

impl Method for Quantity {
    fn meter(table: &'static Table<Self>, target: Target) -> Result<Box<dyn Meter>> {
        if ![Target::ThisThread, Target::Thread(rustix::thread::gettid().as_raw_pid())].contains(&target) {
            return Err(Error::unavailable("a thread can count only its own calls", "from outside, use io"));
        }
        redirect_calls()?;
        Ok(Box::new(Counted { table, tally: Tally::of_this_thread()?, open: vec![], redirected: Ok(()) }))
    }
}

struct Counted {
    table: &'static Table<Quantity>,
    tally: Arc<Tally>,
    /// Each with where its totals stood at the start.
    open: Vec<(Quantity, [i64; 2])>,
    redirected: Result<()>,
}

impl Meter for Counted {
    fn add(&mut self, name: &str) -> Result<()> {
        let quantity = self.table.entry(name)?.how;
        self.tally.count_user(quantity.totals()[0], 1);
        self.open.push((quantity, [0; 2]));
        Ok(())
    }

    fn restart(&mut self) {
        self.redirected = redirect_calls();
        self.open
            .iter_mut()
            .for_each(|(quantity, start)| *start = quantity.totals().map(|total| self.tally.get(total)));
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        for (value, (quantity, start)) in values.iter_mut().zip(&self.open) {
            let [amount, count] = [0, 1].map(|at| self.tally.get(quantity.totals()[at]).wrapping_sub(start[at]));
            *value = self.redirected.clone().map(|()| {
                Value::Integer(match quantity {
                    Quantity::Sum(_) => amount,
                    Quantity::Microseconds(_) => amount / 1000,
                    Quantity::Mean(..) => amount / count.max(1),
                    Quantity::Rise(_) => amount.max(0),
                })
            });
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.open.iter().for_each(|(quantity, _)| self.tally.count_user(quantity.totals()[0], -1));
    }
}
