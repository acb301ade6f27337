//! The imbalance of OpenMP's parallel regions.
//!
//! A wait is named after its region and has no task within it, so the totals of calls say all, under any filter.

use foldhash::HashMap;

use crate::Row;

const AT: &str = " @ ";

/// How a construct's call is named.
pub fn name(construct: &str, site: &str) -> String {
    [construct, site].join(AT)
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ParallelRegion<'a> {
    pub site: &'a str,
    pub calls: u64,
    pub open: u64,
    /// The mean size of its teams, rounded.
    pub threads: u64,
    /// On the threads that started it.
    pub total: u64,
    /// This and the waits in it are summed over all its threads.
    pub thread_time: u64,
    pub barrier_time: u64,
    pub lock_time: u64,
}

impl ParallelRegion<'_> {
    /// The part of the total that some of its threads' time amounts to.
    pub fn of_total(&self, time: u64) -> u64 {
        let part = u128::from(time.min(self.thread_time)) * u128::from(self.total);
        (part / u128::from(self.thread_time.max(1))) as u64
    }
}

/// The longest first.
pub fn parallel_regions(calls: &[Row]) -> Vec<ParallelRegion<'_>> {
    let (mut regions, mut members) = (HashMap::<_, ParallelRegion<'_>>::default(), HashMap::default());
    for row in calls {
        let Some((construct, site)) = row.name.split_once(AT) else { continue };
        let region = regions.entry(site).or_insert(ParallelRegion { site, ..ParallelRegion::default() });
        let time = match construct {
            "omp parallel" => {
                (region.calls, region.open) = (row.calls, row.open);
                &mut region.total
            }
            "omp implicit task" => {
                members.insert(site, row);
                &mut region.thread_time
            }
            "omp barrier" | "omp taskwait" | "omp taskgroup" => &mut region.barrier_time,
            "omp lock" | "omp critical" | "omp atomic" | "omp ordered" => &mut region.lock_time,
            _ => continue,
        };
        *time = time.saturating_add(row.total);
    }
    let complete = regions.into_values().filter_map(|region| {
        let members = members.get(region.site)?;
        // A filter may leave only workers, whose own time then stands for the region's.
        let (calls, total) =
            if region.calls > 0 { (region.calls, region.total) } else { (members.calls, members.total) };
        Some(ParallelRegion { calls, total, threads: (members.calls + calls / 2) / calls.max(1), ..region })
    });
    let mut regions: Vec<_> = complete.collect();
    regions.sort_unstable_by_key(|region| (std::cmp::Reverse(region.total), region.site));
    regions
}
