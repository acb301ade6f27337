//! Opens the events of `--sample-on`, beside those of the clock.

use std::io;

use perf_event_open_sys::bindings as perf;
use rustix::io::Errno;
use tachos_counters::perf::{Encoding, Home, Part, explain};
use tachos_counters::{Domain, Error, Result};

use super::events::{self, Content, Stream};
use crate::Settings;

/// For software events, which come in bursts that the kernel's choice of period cannot follow. A prime does not keep
/// step with a loop.
const USUAL_PERIOD: u64 = 101;
const LARGEST_RING: usize = 4 << 20;

pub fn open(
    settings: &Settings,
    encoding: &Encoding,
    every: Option<u64>,
    threads: &[i32],
    is_on: bool,
) -> Result<Vec<Stream>> {
    let refused = |cause: String, fix: &str| Error::Unavailable { cause, fix: fix.into() };
    if encoding.parts.iter().any(|part| matches!(part.home, Home::Uncore(_) | Home::Task)) {
        return Err(refused("its PMU takes no samples".into(), ""));
    }
    let is_clock = encoding.software_number().is_some_and(|number| number <= perf::PERF_COUNT_SW_TASK_CLOCK);
    let is_bursty = !is_clock && encoding.parts.iter().all(|part| part.home == Home::Software);
    let every = every.or(is_bursty.then_some(USUAL_PERIOD));
    let open_one = |part: &Part, cpu, bytes, domain| {
        let mut attributes = events::attributes(settings, true, bytes, threads.is_empty(), is_on);
        part.configure(&mut attributes, domain, encoding.precise);
        attributes.sample_period = every.unwrap_or((1.0 / settings.period.as_secs_f64()).round() as u64);
        if every.is_none() {
            attributes.set_freq(1);
            attributes.sample_type |= u64::from(perf::PERF_SAMPLE_PERIOD);
        }
        let opened = events::open_on(cpu, attributes, if threads.is_empty() { &[0] } else { threads });
        opened.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    };
    let cpus = events::cpus(threads.is_empty()).map_err(|error| refused(error.to_string(), ""))?;
    let chosen = encoding.domain.or(encoding.happens_in_kernel().then_some(Domain::ALL));
    let open_all = |bytes| {
        let mut streams = Vec::new();
        for (part, &cpu) in encoding.parts.iter().flat_map(|part| cpus.iter().map(move |cpu| (part, cpu))) {
            let opened = match open_one(part, cpu, bytes, chosen.unwrap_or(Domain::ALL)) {
                Err(Errno::ACCESS | Errno::PERM) if chosen.is_none() => open_one(part, cpu, bytes, Domain::USER),
                opened => opened,
            };
            match opened {
                Ok(events) => streams.push(Stream::map(events, bytes, Content::Event(every))),
                // A CPU is of one kind, and refuses the others' events.
                Err(Errno::NOENT) if matches!(part.home, Home::SomeCores(_)) => {}
                Err(errno) => return Err(explain(errno, part, 0, chosen.is_some_and(|domain| domain.kernel))),
            }
        }
        Ok(streams.into_iter().collect::<io::Result<Vec<_>>>())
    };
    let mut bytes = LARGEST_RING;
    loop {
        match open_all(bytes)? {
            Ok(streams) => return Ok(streams),
            Err(_) if bytes > events::smallest_ring(settings) => bytes /= 2,
            Err(error) => return Err(refused(format!("no memory could be locked: {error}"), "raise ulimit -l")),
        }
    }
}
