//! Makes one trace of many inputs. Their ids are renumbered, and memory does not grow with their length.

mod cast;
mod merge;
mod paged;
mod rows;
mod work;

use std::path::Path;

use foldhash::{HashMap, HashSet};

pub use self::cast::Cast;
pub use self::merge::Merging;
use self::paged::Paged;
pub use self::work::Hints;
use self::work::{Launch, Waiting};
use crate::record::{Kind, Marking, Record};
use crate::rows::*;
use crate::{Loss, Note, Provenance, Result, Writer};

/// What the inputs held, and lacked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub records: u64,
    pub kernels: u64,
    pub unnamed_kernels: u64,
    pub unlaunched_kernels: u64,
    pub untimed_kernels: u64,
    pub copies: u64,
    pub unsized_copies: u64,
    /// Rows that refer to nothing, or have a value that rocpd does not allow.
    pub unfit_rows: u64,
    /// Rows of tables that came after rocpd 3.0.0.
    pub newer_rows: u64,
    /// Partitions with the guid of an earlier one.
    pub repeated_runs: u64,
}

pub struct Importer {
    writer: Writer,
    tally: Tally,
    nodes: HashMap<[String; 4], NodeId>,
    machine_ids: HashSet<String>,
    suffixes: HashSet<String>,
    has_foreign_input: bool,
}

impl Importer {
    pub fn create(destination: &Path) -> Result<Self> {
        Ok(Self {
            writer: Writer::create(destination)?,
            tally: Tally::default(),
            nodes: HashMap::default(),
            machine_ids: HashSet::default(),
            suffixes: HashSet::default(),
            has_foreign_input: false,
        })
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// The records of one run of a tool. Its links and pids mean nothing to another. Runs with the same `place` share
    /// a node and its devices, unless they say which node they are of.
    pub fn run(&mut self, place: usize) -> Run<'_> {
        Run {
            cast: Cast::new(format!("imported-{place}")),
            importer: self,
            launches: Paged::new(),
            waiting: Waiting::new(),
            counters: HashMap::default(),
        }
    }

    /// Containers of one image share a machine id, so that alone does not make a node.
    fn node(&mut self, node: &Node<'_>) -> Result<NodeId> {
        let key = [node.machine_id, node.hostname, node.release, node.version].map(str::to_owned);
        if let Some(known) = self.nodes.get(&key) {
            return Ok(*known);
        }
        let mut machine_id = node.machine_id.to_owned();
        while !self.machine_ids.insert(machine_id.clone()) {
            machine_id += &format!("-{}", self.nodes.len());
        }
        let id = self.writer.node(&Node { machine_id: &machine_id, ..*node })?;
        Ok(*self.nodes.entry(key).or_insert(id))
    }

    pub fn store_summary(&mut self, kind: &str, json: &str) -> Result<()> {
        self.writer.store_summary(kind, json)
    }

    pub fn finish(mut self, losses: Vec<Loss>, notes: Vec<Note>) -> Result<()> {
        let sql = "UPDATE rocpd_info_agent_$ AS host SET type_index = 0, (absolute_index, logical_index) = (
                SELECT max(max(absolute_index) + 1, 0), max(max(absolute_index) + 1, 0) FROM rocpd_info_agent
                WHERE nid = host.nid)
            WHERE absolute_index = ?";
        self.writer.execute(sql, [cast::PROVISIONAL_INDEX])?;
        if self.has_foreign_input {
            // It would speak for the whole trace.
            self.writer.execute("DELETE FROM tachos_recording", [])?;
        }
        self.writer.provenance(NodeId(0), &Provenance { losses, notes, ..Provenance::default() })?;
        self.writer.finish()
    }
}

pub struct Run<'a> {
    pub cast: Cast,
    importer: &'a mut Importer,
    launches: Paged<Launch>,
    waiting: Waiting,
    counters: HashMap<(ProcessId, Option<i64>, StringId), CounterId>,
}

impl Run<'_> {
    /// It has no effect after the first record.
    pub fn host(&mut self, node: &Node<'_>) -> Result<()> {
        if self.cast.node.is_none() {
            self.cast.node = Some(self.importer.node(node)?);
        }
        Ok(())
    }

    /// How many the import has been given so far.
    pub fn records(&self) -> u64 {
        self.importer.tally.records
    }

    #[inline]
    pub fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.call(record, &Hints::default())
    }

    pub fn call(&mut self, record: &Record<'_>, hints: &Hints<'_>) -> Result<()> {
        self.importer.tally.records += 1;
        self.importer.has_foreign_input = true;
        if self.cast.node.is_none() {
            let place = self.cast.place.clone();
            self.host(&Node { machine_id: &place, ..Node::default() })?;
        }
        if !matches!(record.kind, Kind::Region(_) | Kind::Mark(_) | Kind::Reading(_)) {
            return self.defer(record);
        }
        let writer = &mut self.importer.writer;
        let pid = self.cast.owner(record.pid, record.tid, None);
        let index = self.cast.thread(writer, pid, record.tid)?;
        let thread = self.cast.cover(index, record.span);
        let (name, category) = (writer.string(&record.name)?, writer.string(&record.category)?);
        let (Kind::Region(marking) | Kind::Mark(marking)) = &record.kind else {
            return self.write_reading(record, thread, name, category);
        };
        let Marking { domain, range, open } = marking;
        let domain = domain.as_ref().map(|domain| writer.string(domain)).transpose()?;
        let traits = Traits { domain, range: *range, open: *open };
        let event = if record.link == 0 {
            writer.shared_event(category, name, traits)?
        } else {
            let (event, link) = writer.issuing_event(category, name, traits, record.link)?;
            let kernel = (!hints.kernel.is_empty()).then(|| writer.string(hints.kernel)).transpose()?;
            let Hints { grid, workgroup, bytes, .. } = *hints;
            let launch = Launch { link, thread: index as u32, kernel, grid, workgroup, bytes };
            for key in [record.link, hints.alias].into_iter().filter(|key| *key != 0) {
                self.launches.insert(key, launch)?;
            }
            event
        };
        match record.kind {
            Kind::Mark(_) => writer.mark_with(thread, record.span.start, name, event, &record.arguments),
            _ => writer.region_with(thread, record.span, name, event, &record.arguments),
        }
    }

    fn write_reading(
        &mut self,
        record: &Record<'_>,
        thread: ThreadId,
        name: StringId,
        category: StringId,
    ) -> Result<()> {
        let Kind::Reading(reading) = &record.kind else { return Ok(()) };
        let counter = self.counter(thread.process, reading.device, &record.name, &reading.unit)?;
        self.importer.writer.timed_reading(thread, record.span.start, [name, category], counter, reading.value)
    }

    fn counter(&mut self, process: ProcessId, device: Option<i64>, name: &str, unit: &str) -> Result<CounterId> {
        let writer = &mut self.importer.writer;
        let key = (process, device, writer.string(name)?);
        if let Some(counter) = self.counters.get(&key) {
            return Ok(*counter);
        }
        let agent = self.cast.agent(writer, process, device)?;
        let counter = writer.sensor(
            process,
            agent,
            device.is_some(),
            crate::Sensor { name, symbol: name, unit, description: name },
        )?;
        Ok(*self.counters.entry(key).or_insert(counter))
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_deferred()?;
        self.cast.finish(&mut self.importer.writer)
    }
}
