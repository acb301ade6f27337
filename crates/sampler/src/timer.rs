//! Takes the snapshots that the probe's timers leave in each process's buffer.

use tachos_wire::buffer::{Buffer, Drain};
use tachos_wire::snapshot::{PC, Snapshot};

use crate::tracker::Tracker;

/// Nothing reports a `dlopen` here, so a busy process's mappings are read this often.
const MAPS_INTERVAL_NS: u64 = 100_000_000;

struct Source {
    pid: u32,
    drain: Drain,
    maps_read_at: u64,
}

#[derive(Default)]
pub struct Timers {
    sources: Vec<Source>,
    bytes: Vec<u8>,
}

impl Timers {
    /// It replaces the buffer of the process's previous program, so drain first.
    pub fn attach(&mut self, pid: u32, buffer: Buffer) {
        self.retire(pid);
        self.sources.push(Source { pid, drain: Drain::new(buffer), maps_read_at: 0 });
    }

    pub fn retire(&mut self, pid: u32) {
        self.sources.retain(|source| source.pid != pid);
    }

    pub fn drain(&mut self, tracker: &mut Tracker, now: u64) {
        for Source { pid, drain, maps_read_at } in &mut self.sources {
            for piece in drain.survey() {
                drain.take(&piece, &mut self.bytes);
                let Some((snapshot, stack)) = Snapshot::read(&self.bytes) else { continue };
                let Some(mut task) = tracker.known(*pid, piece.tid, snapshot.at) else { continue };
                task.rename(snapshot.thread_name.split(|byte| *byte == 0).next().unwrap_or_default());
                task.ran_for(snapshot.cpu_time);
                let Some((pc, others)) = snapshot.registers else {
                    task.end();
                    continue;
                };
                if now > *maps_read_at + MAPS_INTERVAL_NS {
                    *maps_read_at = now;
                    task.read_maps();
                }
                task.sample(
                    std::array::from_fn(|number| if number == PC { pc } else { others[number] }),
                    stack,
                    snapshot.cpu_time,
                );
            }
        }
    }
}
