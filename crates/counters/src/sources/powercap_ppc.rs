//! The power cap of a whole POWER8 or POWER9 server, as its OPAL firmware shows it.

use super::table::Table;
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, root};

pub static COMPONENT: Component = Component::new("powercap_ppc", "The power cap of an IBM POWER server", load);

const LEVELS: [(&str, &str, &str); 3] = [
    ("MIN_POWER", "powercap-min", "Lowest power cap"),
    ("MAX_POWER", "powercap-max", "Highest power cap"),
    ("CURRENT_POWER", "powercap-current", "The power cap in force"),
];

fn load() -> Result<Box<dyn Source>> {
    let (folder, mut table) = (root::path("/sys/firmware/opal/powercap/system-powercap"), Table::new());
    for (name, file, description) in LEVELS.into_iter().filter(|level| folder.join(level.1).exists()) {
        let info = Info::new(COMPONENT.name, name, Kind::Level, description).in_unit("W");
        table.add_level(Info { is_writable: name == "CURRENT_POWER", ..info }, folder.join(file));
    }
    table.unless_empty(|| {
        Error::unavailable(format!("only POWER servers with OPAL have {}", folder.display()), "on x86, use powercap")
    })
}
