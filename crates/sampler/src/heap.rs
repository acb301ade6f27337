//! Reads the ledgers of the heap profiler, adds their threads' tallies up, and journals what has changed.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use foldhash::{HashMap, HashSet};
use tachos_heap::ledger::{CUT, Ledger, Sums, TIME_SHIFT, Tally};
use tachos_journal::cpu::CpuEvent;
use tachos_journal::heap::{Site, Update};
use tachos_wire::clock::Reading;
use tachos_wire::handshake::Hello;

use crate::Stacks;
use crate::space::executable_lines;

/// One program's.
pub struct Heap {
    ledger: Ledger,
    pid: u32,
    /// By node.
    stacks: Vec<u64>,
    /// By text: the range, the offset in the file, and the module.
    mappings: HashMap<u32, Option<(Range<u64>, u64, u32)>>,
    jit_module: Option<u32>,
    places: HashSet<u32>,
    /// By tally, an index into `journalled`.
    sites: Vec<usize>,
    indices: HashMap<(u64, u32), usize>,
    journalled: Vec<Total>,
    losses: [u64; 2],
}

/// Its times are ticks, so that it stays the same until a block is allocated or freed.
#[derive(Clone, Copy, Default, PartialEq)]
struct Total {
    site: Site,
    moments: u64,
    longest_life: u64,
}

impl Total {
    fn add(&mut self, tally: &Tally, peak: u64) {
        let site = &mut self.site;
        let [watched, measured, page_windows, touched] = &mut site.access;
        for (sum, more) in [
            (&mut site.count, tally.count.get()),
            (&mut site.bytes, tally.bytes.get()),
            (&mut site.live_count, tally.live_count.get()),
            (&mut site.live_bytes, tally.live_bytes.get()),
            (&mut site.peak_bytes, tally.live_at(peak)),
            (&mut site.short_lived, tally.short_lived.get()),
            (&mut self.moments, tally.moments.get()),
            (watched, tally.watched.load(Relaxed).into()),
            (measured, tally.measured.get()),
            (page_windows, tally.page_windows.get()),
            (touched, tally.touched.get()),
        ] {
            *sum = sum.wrapping_add(more);
        }
        site.sizes = [site.sizes[0].max(tally.not_least_size.get()), site.sizes[1].max(tally.most_size.get())];
        self.longest_life = self.longest_life.max(tally.longest_life.get());
    }

    /// A read during a call, or a kill in one, may be off by that call, so each figure is held to what it can be.
    fn site(&self, now: u64, unit_ns: f64) -> Site {
        let (site, natural) = (self.site, |sum: u64| sum.cast_signed().max(0) as u64);
        let lived = natural(self.moments.wrapping_add(site.live_count.wrapping_mul(now))) as f64;
        let longest_possible = natural(site.count.wrapping_sub(site.live_count)) as f64 * self.longest_life as f64;
        Site {
            live_count: natural(site.live_count),
            live_bytes: natural(site.live_bytes),
            peak_bytes: natural(site.peak_bytes),
            lifetime_ns: unit_ns * if site.live_count == 0 { lived.min(longest_possible) } else { lived },
            longest_life_ns: (self.longest_life as f64 * unit_ns) as u64,
            sizes: [(!site.sizes[0]).min(site.sizes[1]), site.sizes[1]],
            ..site
        }
    }
}

fn text(sums: &Sums, at: u32) -> (u32, Vec<u8>) {
    sums.text(at).map(|(parent, bytes)| (parent, bytes.collect())).unwrap_or_default()
}

impl Heap {
    pub fn new(ledger: Ledger, pid: u32) -> Self {
        let (mappings, jit_module, places, sites, indices, journalled, losses) = Default::default();
        Self { ledger, pid, stacks: vec![0], mappings, jit_module, places, sites, indices, journalled, losses }
    }

    /// What its process would have said of itself.
    pub fn hello(&self, at: u64) -> Hello {
        let [stat, command] =
            [&self.ledger.stat, &self.ledger.command].map(|at| text(&self.ledger, at.load(Relaxed)).1);
        Hello::new(self.ledger.parent_pid.load(Relaxed), &stat, at, command)
    }

    /// In bytes, within 32 KiB for each thread.
    pub fn size(&self) -> u64 {
        self.ledger.size.0.get().cast_signed().max(0) as u64
    }

    /// `started` is an earlier reading, for the rate of the ticks.
    pub fn read(
        &mut self,
        stacks: &mut Stacks,
        events: &mut Vec<CpuEvent>,
        started: &Reading,
        now: impl Fn() -> Reading,
    ) -> Update {
        let (mut update, tallies) = (Update::default(), self.ledger.tally_count.load(Acquire) as usize);
        self.number_stacks(stacks, events);
        let tallies = self.ledger.tallies.get(1..tallies).unwrap_or_default();
        for tally in tallies.iter().skip(self.sites.len()) {
            let stack = self.stacks.get(tally.node.load(Relaxed) as usize).copied().unwrap_or(0);
            let place = tally.place.load(Relaxed);
            self.sites.push(*self.indices.entry((stack, place)).or_insert_with(|| {
                let site = Site { stack, place: place & !CUT, is_cut: place & CUT != 0, ..Site::default() };
                self.journalled.push(Total { site, ..Total::default() });
                self.journalled.len() - 1
            }));
            let (known, mut place) = (update.places.len(), place & !CUT);
            while place != 0 && self.places.insert(place) {
                let (parent, name) = text(&self.ledger, place);
                update.places.insert(known, (place, parent, String::from_utf8_lossy(&name).into()));
                place = parent;
            }
        }
        let empty = |Total { site: Site { stack, place, is_cut, .. }, .. }: &Total| Total {
            site: Site { stack: *stack, place: *place, is_cut: *is_cut, ..Site::default() },
            ..Total::default()
        };
        let (mut totals, peak) = (Vec::from_iter(self.journalled.iter().map(empty)), self.ledger.peak.0.get());
        tallies.iter().zip(&self.sites).for_each(|(tally, site)| totals[*site].add(tally, peak));
        let now = now();
        let tick_ns =
            (now.monotonic - started.monotonic) as f64 / now.ticks.saturating_sub(started.ticks).max(1) as f64;
        let changed = totals.iter().zip(&self.journalled).filter(|(new, old)| new != old && new.site.count > 0);
        update
            .sites
            .extend(changed.map(|(new, _)| new.site(now.ticks >> TIME_SHIFT, tick_ns * f64::from(1 << TIME_SHIFT))));
        let losses = [&self.ledger.stackless, &self.ledger.missed].map(|count| count.load(Relaxed));
        [update.stackless, update.missed] = [0, 1].map(|kind| losses[kind].saturating_sub(self.losses[kind]));
        (self.journalled, self.losses, update.at) = (totals, losses, now.monotonic);
        update
    }

    fn number_stacks(&mut self, stacks: &mut Stacks, events: &mut Vec<CpuEvent>) {
        let (sums, pid) = (&*self.ledger, self.pid);
        for node in sums.nodes.iter().take(sums.node_count.load(Acquire) as usize).skip(self.stacks.len()) {
            let mapping = self.mappings.entry(node.mapping.load(Relaxed)).or_insert_with_key(|at| {
                let line = text(sums, *at).1;
                let (range, offset, inode, path) = executable_lines(&line).next()?;
                Some((range, offset, stacks.modules.identify(pid, path, inode)?))
            });
            let (address, parent) = (node.address.get(), self.stacks.get(node.parent.load(Relaxed) as usize));
            let (module, address, function) = match mapping {
                Some((range, offset, module)) => {
                    let code = stacks.modules.code(*module, pid, events);
                    let address = code.address_of(address.wrapping_sub(range.start).wrapping_add(*offset));
                    (*module, address, code.cfi.function_at(address).unwrap_or(address))
                }
                None => (*self.jit_module.get_or_insert_with(|| stacks.jit_module(pid, events)), address, address),
            };
            let frame = stacks.frame(module, address, function, events);
            self.stacks.push(stacks.call(parent.copied().unwrap_or(0), frame, events));
        }
    }
}
