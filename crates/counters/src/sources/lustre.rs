//! What this machine reads from and writes to each Lustre file system that it has mounted.

use std::path::Path;

use super::sheet::Cell;
use super::table::Table;
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, root};

pub static COMPONENT: Component = Component::new("lustre", "Bytes read and written on each Lustre mount", load);

/// After the number of calls, the word `samples`, the unit, the least and the most.
const SUM_COLUMN: usize = 5;

fn load() -> Result<Box<dyn Source>> {
    // Later clients keep their statistics in debugfs.
    let folders = ["/proc/fs/lustre/llite", "/sys/kernel/debug/lustre/llite"].map(root::path);
    let mut table = Table::new();
    for folder in &folders {
        for mount in root::names_in(folder).iter().filter(|mount| folder.join(mount).join("stats").exists()) {
            add_mount(&mut table, &folder.join(mount), mount);
        }
    }
    table.unless_empty(|| {
        if root::names_in(&root::path("/sys/fs/lustre/llite")).is_empty() {
            return Error::unavailable("no Lustre file system is mounted", "for other file systems, use io");
        }
        Error::unavailable(
            format!("this user cannot see {}", folders[1].display()),
            "as root, run: mount -t debugfs none /sys/kernel/debug; chmod a+x /sys/kernel/debug",
        )
    })
}

/// `mount` is the file system's name, a hyphen, and a number that differs at each mounting.
fn add_mount(table: &mut Table<Cell>, folder: &Path, mount: &str) {
    let system = mount.rsplit_once('-').map_or(mount, |(system, _)| system);
    let mut add = |event, unit, what, cell| {
        // PAPI's names do hold the file's.
        let info = Info::new(COMPONENT.name, format!("{mount}/stats_{event}"), Kind::Count, format!("{what} {system}"));
        let entry = table.push(info.in_unit(unit), Cell { title: Some("snapshot_time"), ..cell });
        entry.aliases = vec![format!("{mount}_{event}"), format!("{system}_{event}")];
    };
    let (stats, read_ahead) = (folder.join("stats"), folder.join("read_ahead_stats"));
    add("llread", "B", "Bytes read from", Cell::new(&stats, "read_bytes", SUM_COLUMN));
    add("llwrite", "B", "Bytes written to", Cell::new(&stats, "write_bytes", SUM_COLUMN));
    if read_ahead.exists() {
        let mut cell = Cell::new(&read_ahead, "read_but_discarded", 0);
        cell.labels.push("read but discarded".into());
        add("wrong_readahead", "pages", "Pages read ahead in vain from", cell);
    }
}
