//! The heap's allocation stacks that a filter leaves, and their sums by site and by region.

use foldhash::{HashMap, HashSet};
use tachos_trace::Trace;
use tachos_trace::cpu::{Location, Symbols};
use tachos_trace::heap::{Method, Site, Sums};

use crate::filter::{Pattern, Selection};
use crate::{Error, Filter};

/// How the names of functions begin that allocate for their callers.
#[rustfmt::skip]
const HELPERS: [&str; 24] = [
    "operator new", "std::", "__gnu_cxx::", "alloc::", "<alloc::", "core::", "<core::", "<std::", "hashbrown::", "__rust",
    "__rdl_", "<T as alloc::", "xmalloc", "xcalloc", "xrealloc", "xstrdup", "PyMem_", "_PyMem_", "PyObject_Malloc",
    "_PyObject_Malloc", "PyObject_Realloc", "_PyObject_Realloc", "PyObject_Calloc", "_PyObject_Calloc",
];
/// The same for libraries, and the folders of sources, since an inlined function's name may be unqualified.
const HELPER_LIBRARIES: [&str; 9] =
    ["libc.so", "libc-2", "ld-linux", "ld-musl", "libstdc++", "libc++", "libgfortran", "libjemalloc", "libtachos_heap"];
const HELPER_SOURCES: [&str; 3] = ["/include/c++/", "/rustc/", "/rustlib/src/"];

#[derive(Debug)]
pub struct Heap {
    pub method: Method,
    pub stacks: Vec<Site>,
    pub total: Sums,
    /// What was allocated where it was measured how much blocks are used.
    pub measured_bytes: u64,
    pub sites: Vec<HeapSite>,
    /// By place.
    pub regions: Vec<(u32, Sums)>,
}

/// The innermost line of some stacks that is not in an allocator or a standard library.
#[derive(Debug)]
pub struct HeapSite {
    pub location: Location,
    pub module: String,
    pub sums: Sums,
}

fn add(total: &mut Sums, more: &Sums) {
    total.least_size = if total.count == 0 { more.least_size } else { total.least_size.min(more.least_size) };
    total.most_size = total.most_size.max(more.most_size);
    total.longest_life_ns = total.longest_life_ns.max(more.longest_life_ns);
    total.lifetime_ns += more.lifetime_ns;
    for (sum, more) in [
        (&mut total.count, more.count),
        (&mut total.bytes, more.bytes),
        (&mut total.leaked_count, more.leaked_count),
        (&mut total.leaked_bytes, more.leaked_bytes),
        (&mut total.peak_bytes, more.peak_bytes),
        (&mut total.short_lived, more.short_lived),
        (&mut total.access.watched, more.access.watched),
        (&mut total.access.measured, more.access.measured),
        (&mut total.access.page_windows, more.access.page_windows),
        (&mut total.access.touched, more.access.touched),
    ] {
        *sum = sum.saturating_add(more);
    }
}

/// With its library's file name. A stack of helpers alone has its innermost.
fn site_of(symbols: &Symbols, stack: u64) -> Option<(&Location, &str)> {
    let all = || {
        symbols.frames_of(stack).flat_map(|(_, frame)| {
            let module =
                symbols.modules.get(&frame.module).and_then(|it| it.path.rsplit('/').next()).unwrap_or_default();
            frame.locations.iter().rev().map(move |location| (location, module))
        })
    };
    let is_helper = |(location, module): &(&Location, &str)| {
        HELPERS.iter().any(|start| location.function.starts_with(start))
            || HELPER_LIBRARIES.iter().any(|start| module.starts_with(start))
            || HELPER_SOURCES.iter().any(|folder| location.file.contains(folder))
            || &*location.function == "_start"
    };
    all()
        .find(|it| !is_helper(it))
        .or_else(|| all().find(|(location, _)| !location.function.starts_with("operator new")))
}

impl Heap {
    /// Sums are of whole processes and the whole run, so a filter of threads or of time leaves none.
    pub(crate) fn read(
        trace: &Trace,
        method: Method,
        symbols: &Symbols,
        (selection, filter): (&Selection, &Filter),
    ) -> Result<Self, Error> {
        let pids: HashSet<_> = selection.processes.iter().map(|process| process.pid).collect();
        let patterns: Vec<_> = filter.names.iter().map(|text| Pattern::new(text)).collect();
        let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
        let passes = |site: &Site| {
            let mut locations = symbols.frames_of(site.stack).flat_map(|(_, frame)| &frame.locations);
            patterns.is_empty()
                || symbols.regions_of(site.place).any(matches)
                || locations.any(|it| matches(&it.function))
        };
        let mut stacks = if filter.cuts_processes() { Vec::new() } else { trace.heap_sites()? };
        stacks.retain(|site| pids.contains(&site.pid) && passes(site));

        let (mut total, mut measured_bytes) = (Sums::default(), 0.0);
        let (mut sites, mut regions) = (HashMap::<_, Sums>::default(), HashMap::<_, Sums>::default());
        for Site { stack, place, sums, .. } in &stacks {
            let key = site_of(symbols, *stack).map(|(it, module)| (&it.function, &it.file, it.line, module));
            [&mut total, sites.entry(key).or_default(), regions.entry(*place).or_default()]
                .into_iter()
                .for_each(|total| add(total, sums));
            measured_bytes += sums.bytes as f64 * sums.access.measured_share();
        }
        let (mut sites, mut regions) = (Vec::from_iter(sites), Vec::from_iter(regions));
        sites.sort_by_key(|(key, _)| *key);
        regions.sort_by_key(|(place, sums)| (std::cmp::Reverse(sums.bytes), *place));
        let site = |(key, sums)| match key {
            Some((function, file, line, module)) => {
                let location = Location { function: Clone::clone(function), file: Clone::clone(file), line };
                HeapSite { location, module: String::from(module), sums }
            }
            None => HeapSite {
                location: Location { function: "[no stack]".into(), ..Location::default() },
                module: String::new(),
                sums,
            },
        };
        Ok(Self {
            method,
            total,
            measured_bytes: measured_bytes as u64,
            sites: sites.into_iter().map(site).collect(),
            regions,
            stacks,
        })
    }
}
