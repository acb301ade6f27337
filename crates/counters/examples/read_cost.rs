//! Prints the nanoseconds that one read of some events takes: through a set, and then by the bare system call.

use std::hint::black_box;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use tachos_counters::{EventSet, Options, find};

const BATCHES: usize = 301;
const READS: u32 = 1000;

fn batch(mut read: impl FnMut()) -> f64 {
    let began = Instant::now();
    (0..READS).for_each(|_| read());
    began.elapsed().as_nanos() as f64 / f64::from(READS)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut set = EventSet::new(Options::default());
    for name in std::env::args().skip(1) {
        set.add(&find(&name)?)?;
    }
    set.start()?;
    let (file, leader) = (std::fs::File::open("/proc/self/io")?, set.descriptors(0).first().copied());
    let (mut values, mut bytes) = ([0; 16], [0; 512]);
    let mut bare = || match leader {
        // SAFETY: the set keeps it open.
        Some(leader) => rustix::io::read(unsafe { BorrowedFd::borrow_raw(leader) }, &mut bytes),
        None => rustix::io::pread(&file, &mut bytes, 0),
    };
    bare()?;
    let mut round = |_| [batch(|| _ = black_box(set.read_integers(&mut values))), batch(|| _ = black_box(bare()))];
    let mut rounds: Vec<_> = (0..BATCHES).map(&mut round).collect();
    rounds.sort_by(|one, other| (one[0] / one[1]).total_cmp(&(other[0] / other[1])));
    let [ours, floor] = rounds[BATCHES / 2];
    println!("{ours} {floor}");
    Ok(())
}
