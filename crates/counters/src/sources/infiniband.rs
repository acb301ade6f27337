//! The counters of each active port of the RDMA devices: InfiniBand, RoCE and their like.

use std::path::{Path, PathBuf};

use super::file::KernelFile;
use super::odometer::Odometer;
use super::table::{Gauge, Table};
use super::{Component, Source};
use crate::{Error, Info, Kind, Result, Value, root};

pub static COMPONENT: Component = Component::new("infiniband", "Traffic and errors of each RDMA port", load);

/// The standard counters: name, bits on a device without extended ones, and description.
const STANDARD: [(&str, u32, &str); 21] = [
    ("port_rcv_data", 32, "Data received, in words of 4 bytes"),
    ("port_xmit_data", 32, "Data sent, in words of 4 bytes"),
    ("port_rcv_packets", 32, "Packets received"),
    ("port_xmit_packets", 32, "Packets sent"),
    ("unicast_rcv_packets", 64, "Unicast packets received"),
    ("unicast_xmit_packets", 64, "Unicast packets sent"),
    ("multicast_rcv_packets", 64, "Multicast packets received"),
    ("multicast_xmit_packets", 64, "Multicast packets sent"),
    ("port_xmit_wait", 32, "Ticks in which data waited and none was sent"),
    ("port_xmit_discards", 16, "Packets not sent because the port was down or congested"),
    ("port_xmit_constraint_errors", 8, "Packets not sent because of a filter or partition"),
    ("port_rcv_constraint_errors", 8, "Packets dropped because of a filter or partition"),
    ("port_rcv_errors", 16, "Bad packets received"),
    ("port_rcv_remote_physical_errors", 16, "Packets received that were marked as bad on their way"),
    ("port_rcv_switch_relay_errors", 16, "Packets that could not be forwarded"),
    ("symbol_error", 16, "Minor errors on the link's lanes"),
    ("link_error_recovery", 8, "Times that the link recovered from an error"),
    ("link_downed", 8, "Times that the link went down after an error"),
    ("local_link_integrity_errors", 4, "Times that physical errors passed their threshold"),
    ("excessive_buffer_overrun_errors", 4, "Overruns of the input buffer"),
    ("VL15_dropped", 16, "Management packets dropped for want of room"),
];
/// PAPI names these as extended, whichever folder they are in.
const ALWAYS_EXTENDED: [&str; 3] = ["port_rcv_data", "port_rcv_packets", "port_xmit_data"];

fn load() -> Result<Box<dyn Source>> {
    let (class, mut table) = (root::path("/sys/class/infiniband"), Table::new());
    let devices = root::names_in(&class);
    for device in &devices {
        let ports = class.join(device).join("ports");
        for port in root::names_in(&ports) {
            if root::text(&ports.join(&port).join("state")).is_ok_and(|state| state.starts_with("4:")) {
                add_port(&mut table, &ports.join(&port), &format!("{device}_{port}"));
            }
        }
    }
    table.unless_empty(|| match &devices[..] {
        [] => Error::unavailable(
            format!("{} has no device", class.display()),
            "on a machine with an adapter, load its driver as root, such as: modprobe mlx5_ib",
        ),
        _ => Error::unavailable(
            format!("no port of {} is active and has counters", devices.join(" or ")),
            "check the cable and the subnet manager with ibstat",
        ),
    })
}

fn add_port(table: &mut Table, folder: &Path, port: &str) {
    // A counter that the device lacks fails, or says "N/A".
    let counters = |name: &str| {
        let paths = root::names_in(&folder.join(name)).into_iter().map(|file| (folder.join(name).join(&file), file));
        paths.filter(|(path, _)| root::text(path).is_ok_and(|text| text.parse::<u64>().is_ok())).collect::<Vec<_>>()
    };
    let extended = Some(counters("counters_ext")).filter(|found| !found.is_empty());
    let extended = extended.unwrap_or_else(|| counters("hw_counters"));
    let names = |counter: &str| [format!("{port}_ext:{counter}"), format!("{port}:{counter}")];
    for (path, counter) in &extended {
        add_counter(table, names(counter), port, counter, path.clone());
    }
    for (path, counter) in counters("counters") {
        let mut names = names(&counter);
        if !ALWAYS_EXTENDED.contains(&&*counter) || extended.iter().any(|(_, taken)| *taken == counter) {
            names.reverse();
        }
        add_counter(table, names, port, &counter, path);
    }
}

fn add_counter(table: &mut Table, [name, alias]: [String; 2], port: &str, counter: &str, path: PathBuf) {
    let info = |kind, what: &str| Info::new(COMPONENT.name, name, kind, format!("{what}, on {port}"));
    let entry = if counter == "lifespan" {
        table.add_level(info(Kind::Level, "How long the driver's counters are cached").in_unit("ms"), path)
    } else {
        let standard = STANDARD.iter().find(|standard| standard.0 == counter);
        let (bits, what) = standard.map_or((64, format!("The driver's {counter}")), |found| (found.1, found.2.into()));
        table.add(info(Kind::Count, &what), move || {
            Ok(Port { file: KernelFile::open(&path)?, highest: u64::MAX >> (64 - bits), odometer: Odometer::default() })
        })
    };
    entry.aliases.push(alias);
}

struct Port {
    file: KernelFile,
    /// A standard counter stops here, and does not wrap.
    highest: u64,
    odometer: Odometer,
}

impl Gauge for Port {
    fn read(&mut self) -> Result<Value> {
        let raw = self.file.number()?;
        if raw == self.highest {
            return Err(self.file.fault("the counter is full and has stopped; as root, run: perfquery --Reset_only"));
        }
        Ok(Value::Integer(self.odometer.advance(raw).map_err(|loss| self.file.fault(loss))?.cast_signed()))
    }

    fn restart(&mut self) {
        self.odometer.restart();
    }
}
