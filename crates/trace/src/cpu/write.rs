use super::{Context, Module, SampleKind, ThreadState};
use crate::batch::{Batch, Inserter};
use crate::provenance::all;
use crate::{Result, Span, ThreadId, Writer};

pub(crate) struct Batches {
    frames: Batch<3>,
    locations: Batch<5>,
    stacks: Batch<3>,
    samples: Batch<7>,
    states: Batch<6>,
    totals: Batch<5>,
}

impl Batches {
    pub fn new() -> Self {
        Self {
            frames: Batch::new("tachos_frame", "id, module_id, address"),
            locations: Batch::new("tachos_location", "frame_id, inline_depth, function_id, file_id, line"),
            stacks: Batch::new("tachos_stack", "id, parent_id, frame_id"),
            samples: Batch::new("tachos_sample", "tid, timestamp, weight, kind, stack_id, place_id, call_id"),
            states: Batch::new("tachos_state", "tid, start, duration, state, place_id, call_id"),
            totals: Batch::new("tachos_state_total", "tid, duration, state, place_id, call_id"),
        }
    }

    pub fn send(&mut self, inserter: &mut Inserter) -> Result<()> {
        self.frames.send(inserter)?;
        self.locations.send(inserter)?;
        self.stacks.send(inserter)?;
        self.samples.send(inserter)?;
        self.states.send(inserter)?;
        self.totals.send(inserter)
    }
}

impl Context {
    fn ids(self) -> (i64, i64) {
        (self.place.into(), self.call.map_or(0, |call| call.0))
    }
}

impl Writer {
    pub fn module(&mut self, id: u32, module: &Module) -> Result<()> {
        self.execute("INSERT INTO tachos_module VALUES (?, ?, ?)", (id, &module.path, &module.build_id)).map(drop)
    }

    pub fn frame(&mut self, id: u32, module: u32, address: u64) -> Result<()> {
        self.cpu.frames.push(&mut self.inserter, [id.into(), module.into(), address.cast_signed()])
    }

    pub fn location(&mut self, frame: u32, inline_depth: usize, function: &str, file: &str, line: u32) -> Result<()> {
        let (function, file) = (self.string(function)?.0, if file.is_empty() { 0 } else { self.string(file)?.0 });
        self.cpu.locations.push(&mut self.inserter, [frame.into(), inline_depth as i64, function, file, line.into()])
    }

    pub fn stack(&mut self, id: u64, parent: u64, frame: u32) -> Result<()> {
        self.cpu.stacks.push(&mut self.inserter, [id.cast_signed(), parent.cast_signed(), frame.into()])
    }

    pub fn place(&mut self, id: u32, parent: u32, name: &str) -> Result<()> {
        self.execute("INSERT INTO tachos_place VALUES (?, ?, ?)", (id, parent, name)).map(drop)
    }

    pub fn sample(
        &mut self,
        thread: ThreadId,
        at: i64,
        weight: u64,
        kind: SampleKind,
        stack: u64,
        context: Context,
    ) -> Result<()> {
        let (place, call) = context.ids();
        let row = [thread.id, at, weight.cast_signed(), kind as i64, stack.cast_signed(), place, call];
        self.cpu.samples.push(&mut self.inserter, row)
    }

    pub fn state(&mut self, thread: ThreadId, span: Span, state: ThreadState, context: Context) -> Result<()> {
        let (place, call) = context.ids();
        self.cpu
            .states
            .push(&mut self.inserter, [thread.id, span.start, span.duration() as i64, state as i64, place, call])
    }

    /// The modules in which at least one native sample in a hundred has fallen so far.
    pub fn hot_modules(&mut self) -> Result<Vec<u32>> {
        self.flush()?;
        let sql = "SELECT module_id FROM (
            SELECT f.module_id, sum(samples) AS samples, sum(sum(samples)) OVER () AS total
            FROM (SELECT stack_id, kind, 1 AS samples FROM tachos_sample UNION ALL SELECT stack_id, kind, samples FROM tachos_sample_total) s
            JOIN tachos_stack k ON k.id = s.stack_id JOIN tachos_frame f ON f.id = k.frame_id WHERE s.kind != 2 GROUP BY 1
        ) WHERE 100 * samples >= total";
        Ok(all(&self.inserter.connection(), sql, |row| row.get(0))?)
    }

    /// The sum of some of a thread's states, which spares a report the scan. Together they must cover each state once.
    pub fn state_total(&mut self, thread: ThreadId, duration: u64, state: ThreadState, context: Context) -> Result<()> {
        let (place, call) = context.ids();
        self.cpu.totals.push(&mut self.inserter, [thread.id, duration.cast_signed(), state as i64, place, call])
    }
}
