//! A profile of a heap that tachos has recorded, from the debug information of its binaries.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use foldhash::HashMap;
use tachos_symbols::{Binary, Position, Sources, function_name, with_sources};
use tachos_trace::cpu::{Frame, Module, Symbols};
use tachos_trace::heap::{Site, Sums};

use crate::profile::Set;
use crate::{Block, Builder, Error, Field, Profile, Result};

/// In hundredths of an access for each byte and second, where under 5 is cold. A page that is used in a window of
/// 100 ms is taken to have each of its words used once.
const ALWAYS_IN_USE: f64 = 125.0;
const UNMEASURED: f64 = 1000.0;
const ALLOCATORS: [&str; 8] =
    ["malloc", "calloc", "realloc", "reallocarray", "aligned_alloc", "memalign", "posix_memalign", "valloc"];

/// A frame's number, and that of its callee on the stack unless that is the allocator.
type Call = (u32, Option<u32>);

fn is_allocator(function: &str) -> bool {
    function.starts_with("operator new") || ALLOCATORS.contains(&function)
}

fn calls(symbols: &Symbols, stack: u64) -> impl Iterator<Item = Call> {
    let is_allocators =
        |(_, frame): &(u32, &Frame)| frame.locations.first().is_some_and(|it| is_allocator(&it.function));
    symbols.frames_of(stack).skip_while(is_allocators).scan(None, |callee, (id, _)| Some((id, callee.replace(id))))
}

fn block(sums: &Sums) -> Block {
    let measured = sums.access.measured_share();
    let density = measured * sums.access.used_share().unwrap_or(1.0) * ALWAYS_IN_USE + (1.0 - measured) * UNMEASURED;
    Block::from_iter([
        (Field::AllocCount, sums.count),
        (Field::TotalSize, sums.bytes),
        (Field::TotalLifetime, (sums.lifetime_ns / 1e6) as u64),
        (Field::TotalLifetimeAccessDensity, (density * sums.count as f64).ceil() as u64),
    ])
}

/// Those of the tail calls that the call led to, and then its own.
fn positions(sources: &Sources<'_>, symbols: &Symbols, (id, callee): Call) -> Vec<Vec<Position>> {
    let (frame, callee) = (&symbols.frames[&id], callee.map(|id| &symbols.frames[&id]));
    let linkage_name = callee.filter(|it| it.module == frame.module).and_then(|it| sources.at(it.address).pop());
    let is_callee = |name: Option<&str>| match (name, &linkage_name, callee) {
        // Compilers do not describe the operators that they declare themselves.
        (None, ..) => callee.is_none(),
        (Some(name), Some(known), _) => name == known.function,
        (Some(name), None, Some(callee)) => {
            callee.locations.first().is_some_and(|it| *it.function == function_name(name))
        }
        (Some(name), None, None) => is_allocator(&function_name(name)),
    };
    let addresses = sources.tail_calls(frame.address, &is_callee).into_iter().chain([frame.address]);
    addresses.map(|address| sources.at(address)).collect()
}

/// What clang makes to initialise globals is declared on no line.
fn is_placed(position: &Position) -> bool {
    position.function_line > 0
        || ["__cxx_global_var_init", "_GLOBAL__sub_I_"].iter().any(|name| position.function.starts_with(name))
}

/// Only the very file that was run.
fn open(module: &Module, started: SystemTime) -> Option<Binary> {
    let binary = Binary::open(module.path.as_ref())?;
    let is_older = || binary.file().metadata().and_then(|it| it.modified()).is_ok_and(|time| time <= started);
    (crate::raw::hex(&binary.build_id) == module.build_id && (!module.build_id.is_empty() || is_older()))
        .then_some(binary)
}

/// `started` is when the recording did. Frames with no debug information are left out, as in LLVM.
pub fn convert(symbols: &Symbols, sites: &[Site], started: SystemTime) -> Result<Profile> {
    let (mut by_module, mut found) = (BTreeMap::<u32, Set<Call>>::new(), HashMap::default());
    for call in sites.iter().flat_map(|site| calls(symbols, site.stack)) {
        by_module.entry(symbols.frames[&call.0].module).or_default().insert(call);
    }
    for (id, calls) in &by_module {
        let Some(module) = symbols.modules.get(id).filter(|module| module.path.starts_with('/')) else { continue };
        if calls.iter().flat_map(|call| &symbols.frames[&call.0].locations).any(|it| it.line > 0) {
            let gone = || Error::Refused(format!("{} is gone or rebuilt; export before rebuilding", module.path));
            let find =
                |sources: &Sources<'_>| found.extend(calls.iter().map(|it| (*it, positions(sources, symbols, *it))));
            with_sources(&open(module, started).ok_or_else(gone)?, Path::new(&module.path), find);
        }
    }
    let mut builder = Builder::default();
    for site in sites {
        let groups = calls(symbols, site.stack).filter_map(|call| found.get(&call)).flatten();
        builder.add(groups.map(Vec::as_slice).filter(|group| group.iter().all(is_placed)), &block(&site.sums));
    }
    let cause = "no allocation has a frame with its function's name and line; build with -g, and without split DWARF";
    Some(builder.finish()).filter(|profile| !profile.is_empty()).ok_or_else(|| Error::Refused(cause.into()))
}
