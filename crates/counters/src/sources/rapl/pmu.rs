//! Through perf's `power` PMU, where the kernel follows the wraps.

use std::os::fd::OwnedFd;

use super::{Cpu, Domain, Maker};
use crate::perf::open::{self, Place};
use crate::perf::{Home, Part, pmu};
use crate::sources::file::out_of_the_way;
use crate::sources::table::Table;
use crate::{Definition, Error, Result, Value};

pub fn add_events(table: &mut Table, maker: Maker) {
    for domain in Domain::ALL {
        let (pmu, name) = match (domain, maker) {
            (Domain::Package, _) => ("power", "energy-pkg"),
            (Domain::Graphics, _) => ("power", "energy-gpu"),
            (Domain::Memory, _) => ("power", "energy-ram"),
            (Domain::Platform, _) => ("power", "energy-psys"),
            (Domain::Cores, Maker::Intel { .. }) => ("power", "energy-cores"),
            (Domain::Cores, Maker::Amd) => ("power_core", "energy-core"),
        };
        let Ok(Some(event)) = pmu::find(pmu, name) else { continue };
        let Definition::Perf(encoding) = event.definition else { continue };
        let ([part @ Part { home: Home::Uncore(cpus), .. }], Some(joules)) = (&encoding.parts[..], encoding.scale)
        else {
            continue;
        };
        for (package, cpus) in maker.readers(domain, &Cpu::locate(cpus)) {
            let part = part.clone();
            table.add(domain.info(package, ""), move || {
                let counters = cpus.iter().map(|&cpu| start(&part, cpu)).collect::<Result<Vec<_>>>()?;
                let (mut last, mut total) = (0_u64, 0_u128);
                Ok(move || {
                    // In steps of 2⁻³² J, even 64 bits wrap within months.
                    let sum = counters
                        .iter()
                        .try_fold(0_u64, |sum, counter| read(counter).map(|raw| sum.wrapping_add(raw)))?;
                    total += u128::from(sum.wrapping_sub(std::mem::replace(&mut last, sum)));
                    Ok(Value::Integer((total as f64 * joules * 1e9) as u128 as i64))
                })
            });
        }
    }
}

fn start(part: &Part, cpu: i32) -> Result<OwnedFd> {
    open::check_seccomp()?;
    let opened = open::open(&mut part.attributes(crate::Domain::ALL, 0), Place { task: -1, cpu }, None);
    opened.map(out_of_the_way).map_err(|errno| open::explain(errno, part, -1, true))
}

fn read(counter: &OwnedFd) -> Result<u64> {
    let mut bytes = [0; 8];
    match rustix::io::read(counter, &mut bytes) {
        Ok(8) => Ok(u64::from_ne_bytes(bytes)),
        Ok(_) => Err(Error::failed("reading perf's power event", "it has stopped")),
        Err(errno) => Err(Error::failed("reading perf's power event", errno)),
    }
}
