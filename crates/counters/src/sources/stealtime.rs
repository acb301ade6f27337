//! Time in which a virtual machine's CPUs had work, and the host ran something else.

use super::sheet::{self, Cell};
use super::table::Table;
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, root};

pub static COMPONENT: Component = Component::new("stealtime", "CPU time that the hypervisor gave to others", load);

const STEAL_COLUMN: usize = 7;

fn load() -> Result<Box<dyn Source>> {
    let (path, mut table) = (root::path("/proc/stat"), Table::new());
    let factor = 1_000_000 / rustix::param::clock_ticks_per_second();
    for label in sheet::text(&path)?.lines().filter_map(|line| line.split_whitespace().next()) {
        let (name, loser) = match label.strip_prefix("cpu").map(str::parse::<u32>) {
            _ if label == "cpu" => ("TOTAL".into(), "all CPUs".into()),
            // PAPI numbers them from 1.
            Some(Ok(cpu)) => (format!("CPU{}", u64::from(cpu) + 1), format!("the kernel's CPU {cpu}")),
            _ => continue,
        };
        let info = Info::new(COMPONENT.name, name, Kind::Count, format!("Time stolen from {loser}")).in_unit("us");
        table.push(info, Cell { factor, ..Cell::new(&path, label, STEAL_COLUMN) });
    }
    table.unless_empty(|| Error::unavailable(format!("{} lists no CPU", path.display()), sheet::NO_PROC_FIX))
}
