//! Keeps the latest sums of a program's heap, and writes them when it ends.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tachos_analysis::{Family, Place};
use tachos_journal::heap::{Site, Update};
use tachos_trace::Result;
use tachos_trace::heap::{Access, Sums};

use crate::losses::Gap;
use crate::output::Output;
use crate::process::Identity;

/// What one recorded block typically costs the program.
const BLOCK_COST_NS: u64 = 150;

#[derive(Clone, Default)]
pub struct Heap {
    places: HashMap<u32, Place>,
    /// By stack, place and whether it is cut, each with its time.
    sites: BTreeMap<(u64, u32, bool), (Site, u64)>,
}

impl Heap {
    pub fn take(&mut self, output: &mut Output, process: &mut Identity, update: Update) -> Result<()> {
        for (id, parent, name) in update.places {
            let name = output.summarizer.name(if name.trim().is_empty() { "(unnamed)" } else { &name }, Family::Region);
            self.places
                .insert(id, output.summarizer.inside(self.places.get(&parent).copied().unwrap_or_default(), name));
        }
        self.sites
            .extend(update.sites.into_iter().map(|site| ((site.stack, site.place, site.is_cut), (site, update.at))));
        output.losses.add(Gap::HeapStackless, update.stackless);
        output.losses.add(Gap::HeapMissed, update.missed);
        if update.is_last { self.write(output, process, update.at as i64) } else { Ok(()) }
    }

    pub fn write(&mut self, output: &mut Output, process: &mut Identity, end: i64) -> Result<()> {
        let Self { places, sites } = std::mem::take(self);
        for (site, at) in sites.into_values() {
            let recorded =
                site.bytes.checked_div(output.heap_interval).map_or(site.count, |samples| samples.min(site.count));
            output.runtime_cost_ns = output.runtime_cost_ns.saturating_add(recorded.saturating_mul(BLOCK_COST_NS));
            if !output.has_room(0)? {
                output.losses.add(Gap::HeapMissed, site.count);
                continue;
            }
            let [watched, measured, page_windows, touched] = site.access;
            let sums = Sums {
                count: site.count,
                bytes: site.bytes,
                leaked_count: site.live_count,
                leaked_bytes: site.live_bytes,
                peak_bytes: site.peak_bytes,
                lifetime_ns: site.lifetime_ns + site.live_count as f64 * (end as u64).saturating_sub(at) as f64,
                longest_life_ns: site.longest_life_ns,
                short_lived: site.short_lived,
                least_size: site.sizes[0],
                most_size: site.sizes[1],
                access: Access { watched, measured, page_windows, touched },
            };
            let (row, place) = (process.row(output)?, places.get(&site.place).copied().unwrap_or_default());
            let place = output.context((place, None))?.place;
            output.writer.heap_site(row, (site.stack, site.is_cut), place, &sums)?;
        }
        Ok(())
    }
}
