//! The kernels, and what each does in a turn.

#![allow(unsafe_code, reason = "the kernels' memory")]

mod code;

use std::ffi::c_void;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use self::code::Code;
use crate::floats;
use crate::truth::Atom::*;
use crate::truth::Level::{self, *};
use crate::truth::Truth;

/// About how many instructions a kernel's shorter run has.
const INSTRUCTIONS: f64 = 1e6;
const PAGES: u64 = 1000;
const LARGEST_MEMORY: usize = 2 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Branches,
    Data,
    Code,
    Floats,
    Faults,
}

impl Family {
    pub const ALL: [Self; 5] = [Self::Branches, Self::Data, Self::Code, Self::Floats, Self::Faults];
}

#[derive(Clone, Copy)]
enum Needs {
    /// So many bytes, that have been written to. It is a power of two.
    Bytes(usize),
    /// A page for each turn, that has never been touched.
    FreshPages,
}

pub struct Kernel {
    pub name: String,
    pub(crate) truth: Truth,
    pub(crate) turns: u64,
    code: Code,
    needs: Needs,
    memory: Option<Mapping>,
    state: u64,
}

struct Mapping(*mut c_void, usize);

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this one's own.
        let _ = unsafe { munmap(self.0, self.1) };
    }
}

impl Kernel {
    /// `instructions` and `truth` leave out the end of the turn.
    fn new(name: impl Into<String>, code: Code, instructions: f64, truth: Truth) -> Self {
        let truth = truth.exactly(Instruction, instructions + 2.0).exactly(Taken, 1.0);
        let turns = (INSTRUCTIONS / truth.instructions()) as u64;
        Self { name: name.into(), truth, turns, code, needs: Needs::Bytes(4096), memory: None, state: 0 }
    }

    pub(crate) fn prepare(&mut self) -> std::io::Result<()> {
        let (bytes, advice) = match self.needs {
            Needs::Bytes(_) if self.memory.is_some() => return Ok(()),
            Needs::Bytes(bytes) => (bytes, Advice::LinuxHugepage),
            Needs::FreshPages => (2 * self.turns as usize * rustix::param::page_size(), Advice::LinuxNoHugepage),
        };
        // SAFETY: the mapping is new, and has that size.
        unsafe {
            let address =
                mmap_anonymous(std::ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)?;
            let _ = madvise(address, bytes, advice);
            if let Needs::Bytes(_) = self.needs {
                address.write_bytes(1, bytes);
            }
            self.memory = Some(Mapping(address, bytes));
        }
        Ok(())
    }

    /// It does nothing unless it has been prepared.
    pub(crate) fn run(&mut self, turns: u64) {
        let Some(Mapping(address, bytes)) = self.memory.as_ref().filter(|_| (1..=2 * self.turns).contains(&turns))
        else {
            return;
        };
        let mask = if let Needs::FreshPages = self.needs { rustix::param::page_size() } else { (bytes - 1) & !127 };
        // SAFETY: the memory is as `needs` says, and that is what the code needs.
        self.state = unsafe { (self.code)(turns, self.state, address.cast(), mask as u64) };
    }

    pub(crate) fn release(&mut self) {
        self.memory = None;
    }
}

fn truth() -> Truth {
    Truth::default()
}

/// These always run, so that no event is taken for a rarer thing than it counts.
fn controls() -> Vec<Kernel> {
    vec![
        Kernel::new("empty loop", code::EMPTY, 0.0, truth()),
        Kernel::new("integer adds", code::ADDS, 16.0, truth()),
        Kernel::new("loads of one line", code::LOADS, 8.0, truth().exactly(Load(L1), 8.0)),
        Kernel::new("stores to one line", code::STORES, 8.0, truth().exactly(Store(L1), 8.0)),
        faults("writes to fresh pages", code::WRITE_PAGES, [0.0, 1.0]),
    ]
}

/// Each access faults. The kernel's handler upsets caches and predictors, and a CPU may count its return as the program's.
fn faults(name: &str, code: Code, [loads, stores]: [f64; 2]) -> Kernel {
    let faults = loads + stores;
    let known = truth().exactly(Fault, faults).exactly(Load(L1), loads).exactly(Store(L1), stores);
    let counted_again = [Instruction, Taken, Jump, Indirect]
        .into_iter()
        .fold(known, |truth, atom| truth.between(atom, 0.0, 2.0 * faults));
    let accesses = [L1, L2, L3, Memory].into_iter().flat_map(|level| [Load(level), Store(level)]);
    let truth = accesses
        .chain([Mispredicted, WrongPath, CodeMiss])
        .fold(counted_again, |truth, atom| truth.between(atom, 0.0, 1000.0));
    Kernel { turns: PAGES, needs: Needs::FreshPages, ..Kernel::new(name, code, faults + 1.0, truth) }
}

fn branches() -> Vec<Kernel> {
    // x86-64 keeps the return address on the stack.
    let on_stack = if cfg!(target_arch = "x86_64") { 8.0 } else { 0.0 };
    let random = truth()
        .exactly(Taken, 2.0)
        .exactly(NotTaken, 2.0)
        .between(Mispredicted, 1.8, 2.2)
        .between(WrongPath, 1.0, 1000.0);
    vec![
        Kernel::new("taken branches", code::TAKEN, 16.0, truth().exactly(Taken, 8.0)),
        Kernel::new("branches not taken", code::NOT_TAKEN, 24.0, truth().exactly(NotTaken, 8.0)),
        Kernel::new("direct jumps", code::JUMPS, 8.0, truth().exactly(Jump, 8.0)),
        // A defence against Spectre may keep these from being predicted.
        Kernel::new(
            "indirect jumps",
            code::INDIRECT,
            16.0,
            truth().exactly(Indirect, 8.0).between(Mispredicted, 0.0, 8.0),
        ),
        Kernel::new(
            "calls",
            code::CALLS,
            16.0,
            truth().exactly(Call, 8.0).exactly(Load(L1), on_stack).exactly(Store(L1), on_stack),
        ),
        Kernel::new("random branches", code::RANDOM, 18.0, random),
    ]
}

/// Each has its lines at one level. A few are found at the next or the one before, and some are fetched twice.
fn data([first, second, third]: [usize; 3]) -> Vec<Kernel> {
    let below = |bytes: usize| (bytes / 2 + 1).next_power_of_two() / 2;
    let beyond = |bytes: usize| (8 * bytes).next_power_of_two();
    let sizes = [
        (L1, below(first), 0, first),
        (L2, beyond(first).min(below(second)), first, second),
        (L3, beyond(second).min(below(third)), second, third),
        (Memory, beyond(third).min(LARGEST_MEMORY), third, usize::MAX),
    ];
    let mut kernels = vec![];
    for (level, bytes, smaller, _) in
        sizes.into_iter().filter(|&(_, bytes, smaller, own)| own > 0 && bytes >= (4 * smaller).max(4096))
    {
        let surely = 0.9 - smaller as f64 / bytes as f64;
        type Access = fn(Level) -> crate::truth::Atom;
        let kinds: [(_, Code, Access); 2] =
            [("loads", code::SCATTERED_LOADS, Load), ("stores", code::SCATTERED_STORES, Store)];
        for (name, code, atom) in kinds {
            let truth =
                [L2, L3, Memory].into_iter().fold(truth().exactly(atom(L1), 1.0), |truth, reached| {
                    match reached <= level {
                        true => truth.between(atom(reached), surely, 1.2),
                        false => truth.between(atom(reached), 0.0, if level == L1 { 0.05 } else { 0.25 }),
                    }
                });
            let kernel = Kernel::new(
                format!("{name} from {level:?}").replace("stores from", "stores to").replace("Memory", "memory"),
                code,
                4.0,
                truth,
            );
            // The first run, which is not measured, then fills the cache.
            let turns = if level == Memory { kernel.turns } else { kernel.turns.max(bytes as u64 / 128) };
            kernels.push(Kernel { turns, needs: Needs::Bytes(bytes), ..kernel });
        }
    }
    kernels
}

fn instruction_cache() -> Vec<Kernel> {
    let unknown = [Mispredicted, WrongPath].into_iter().fold(truth(), |truth, atom| truth.between(atom, 0.0, 4096.0));
    vec![
        Kernel::new("4 KiB of code", code::FEW_LINES, 64.0, truth().exactly(Jump, 64.0)),
        Kernel::new(
            "256 KiB of code",
            code::MANY_LINES,
            4096.0,
            unknown.exactly(Jump, 4096.0).between(CodeMiss, 2048.0, 5120.0),
        ),
    ]
}

/// The bytes of this CPU's caches for data, and 0 for one that it lacks.
fn cache_sizes() -> [usize; 3] {
    let (mut sizes, cpu) = ([0; 3], rustix::thread::sched_getcpu());
    for index in 0..8 {
        let read = |name| {
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/cache/index{index}/{name}"))
                .unwrap_or_default()
        };
        let number = |name| read(name).trim().trim_end_matches('K').parse::<usize>().ok();
        if let (Some(level @ 1..=3), Some(size), false) =
            (number("level"), number("size"), read("type").starts_with("Instruction"))
        {
            sizes[level - 1] = size << 10;
        }
    }
    sizes
}

pub(crate) fn with_caches(families: &[Family], sizes: [usize; 3]) -> Vec<Kernel> {
    let float = |(float, code)| {
        Kernel::new(floats::name(float), code, code::FLOATS, truth().exactly(Float(float), code::FLOATS))
    };
    let of = |family| match family {
        Family::Branches => branches(),
        Family::Data => data(sizes),
        Family::Code => instruction_cache(),
        Family::Floats => code::floats().into_iter().map(float).collect(),
        Family::Faults => vec![
            faults("reads of fresh pages", code::READ_PAGES, [1.0, 0.0]),
            faults("reads, then writes, of fresh pages", code::READ_AND_WRITE_PAGES, [1.0, 1.0]),
        ],
    };
    controls()
        .into_iter()
        .chain(Family::ALL.into_iter().filter(|family| families.contains(family)).flat_map(of))
        .collect()
}

/// Those of these families that this CPU can run, and a sentence on each family that has none.
pub fn kernels(families: &[Family]) -> (Vec<Kernel>, Vec<&'static str>) {
    let sizes = cache_sizes();
    let gaps = [
        (Family::Data, sizes[0] == 0, "the system does not tell its caches' sizes, so they were not tested"),
        (Family::Floats, code::floats().is_empty(), "this CPU has no AVX, so floating point was not tested"),
    ];
    let gaps = gaps.into_iter().filter(|(family, is_gap, _)| *is_gap && families.contains(family));
    (with_caches(families, sizes), gaps.map(|gap| gap.2).collect())
}
