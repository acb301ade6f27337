//! The network interfaces of this network namespace.

use super::sheet::{self, Cell};
use super::table::Table;
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, root};

pub static COMPONENT: Component = Component::new("net", "Traffic and errors of each network interface", load);

/// In the file's order.
const COLUMNS: [(&str, &str); 16] = [
    ("rx:bytes", "Bytes received"),
    ("rx:packets", "Packets received"),
    ("rx:errors", "Bad packets received"),
    ("rx:dropped", "Packets received and dropped"),
    ("rx:fifo", "Overruns of the receiving queue"),
    ("rx:frame", "Badly framed packets received"),
    ("rx:compressed", "Compressed packets received"),
    ("rx:multicast", "Multicast packets received"),
    ("tx:bytes", "Bytes sent"),
    ("tx:packets", "Packets sent"),
    ("tx:errors", "Errors in sending"),
    ("tx:dropped", "Packets dropped before sending"),
    ("tx:fifo", "Underruns of the sending queue"),
    ("tx:colls", "Collisions"),
    ("tx:carrier", "Losses of the carrier in sending"),
    ("tx:compressed", "Compressed packets sent"),
];

fn load() -> Result<Box<dyn Source>> {
    let (path, mut table) = (root::path("/proc/net/dev"), Table::new());
    for (interface, _) in sheet::text(&path)?.lines().filter_map(|line| line.trim_start().rsplit_once(':')) {
        for (column, (name, description)) in COLUMNS.into_iter().enumerate() {
            let unit = if name.ends_with("bytes") { "B" } else { "" };
            let (name, description) = (format!("{interface}:{name}"), format!("{description} on {interface}"));
            let info = Info::new(COMPONENT.name, name, Kind::Count, description).in_unit(unit);
            table.push(info, Cell::new(&path, interface, column));
        }
    }
    table.unless_empty(|| Error::unavailable(format!("{} lists no interface", path.display()), sheet::NO_PROC_FIX))
}
