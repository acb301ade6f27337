//! The trace being written, with what all processes share: the summary, the counts and the size limit.

use foldhash::{HashMap, HashSet};
use tachos_analysis::{Place, Summarizer};
use tachos_journal::{Calls, Choice};
use tachos_trace::cpu::Context;
use tachos_trace::{AgentId, NodeId, Result, SourceCount, StringId, Writer};
use tachos_wire::control::Loss;
use tachos_wire::record::Source;

use crate::activity::Whereabouts;
use crate::counts::Counters;
use crate::losses::{Gap, Losses};
use crate::sites::Sites;
use crate::timeline::Timeline;

/// For each [`Source`], in order: its name, the category of its regions or calls, and how its other categories begin.
const SOURCES: [(&str, &str, &str); 14] = [
    ("Rust API", "user", ""),
    ("ROCTx", "rocm_marker_api", ""),
    ("NVTX", "nvtx_marker_api", ""),
    ("OpenCL", "opencl_api", "opencl"),
    ("CUDA", "cuda_api", "cuda"),
    ("HIP", "rocm_hip_api", "rocm"),
    ("HSA", "rocm_hsa_api", "rocm"),
    ("RCCL", "rocm_rccl_api", "rocm"),
    ("rocDecode", "rocm_rocdecode_api", "rocm"),
    ("rocJPEG", "rocm_rocjpeg_api", "rocm"),
    ("OpenMP", "rocm_ompt_api", "openmp"),
    ("PAPI", "papi_marker_api", ""),
    ("MPI", "mpi_api", "mpi"),
    ("Gloo", "gloo_api", "gloo"),
];

#[derive(Clone, Copy)]
pub enum Category {
    /// A region, range, mark or call.
    Host,
    Kernel,
    Copy,
    Allocation,
}

/// Whether its intervals are a runtime's calls, rather than the program's regions.
pub fn is_runtime(source: Source) -> bool {
    !SOURCES[source as usize].2.is_empty()
}

/// More than an event's rows take, but for its name.
const EVENT_BYTES: u64 = 400;
/// For the tables written last.
const RESERVE_BYTES: u64 = 64 << 10;

pub struct Output {
    pub writer: Writer,
    pub summarizer: Summarizer,
    pub timeline: Timeline,
    pub losses: Losses,
    pub node: NodeId,
    /// By the device's key, or `None` for the host.
    pub agents: HashMap<Option<u64>, AgentId>,
    /// That of `--capture-region`.
    pub capture: Option<String>,
    pub choice: Option<Choice>,
    pub keeps_regions: bool,
    /// The recorder has held events back, or the probe has dropped some.
    pub has_gaps: bool,
    pub program_pauses: u64,
    pub program_resumed: bool,
    /// How many events the program paid for, kept or not.
    pub handed_over: u64,
    /// What GPU runtimes and the heap profiler spent in the program's threads.
    pub runtime_cost_ns: u64,
    /// The mean bytes from one sample of the heap to the next.
    pub heap_interval: u64,
    pub sites: Sites,
    pub counters: Counters,
    written_places: HashSet<Place>,
    categories: [[Option<StringId>; 4]; SOURCES.len()],
    events: [u64; SOURCES.len()],
    room: Room,
}

#[derive(Clone, Copy)]
struct Room {
    limit: Option<u64>,
    /// What can surely be written before the file has to be measured again.
    known_free: u64,
    is_full: bool,
    /// Events that were admitted, and whose rows are still to come.
    owed: u64,
}

impl Output {
    pub fn new(writer: Writer, node: NodeId, timeline: Timeline, limit: Option<u64>) -> Self {
        Self {
            writer,
            summarizer: Summarizer::new(&[]),
            timeline,
            losses: Losses::default(),
            node,
            agents: HashMap::default(),
            capture: None,
            choice: None,
            keeps_regions: true,
            has_gaps: false,
            handed_over: 0,
            runtime_cost_ns: 0,
            heap_interval: 0,
            sites: Sites::default(),
            counters: Counters::default(),
            written_places: HashSet::default(),
            program_pauses: 0,
            program_resumed: false,
            categories: Default::default(),
            events: Default::default(),
            room: Room { limit, known_free: if limit.is_some() { 0 } else { u64::MAX }, is_full: false, owed: 0 },
        }
    }

    pub fn fork(&mut self, destination: &std::path::Path) -> Result<Self> {
        Ok(Self {
            writer: self.writer.fork(destination)?,
            summarizer: self.summarizer.clone(),
            timeline: self.timeline.clone(),
            losses: self.losses.clone(),
            agents: self.agents.clone(),
            capture: self.capture.clone(),
            choice: self.choice.clone(),
            sites: Sites::default(),
            counters: self.counters.clone(),
            written_places: self.written_places.clone(),
            ..*self
        })
    }

    pub fn has_all_events(&self) -> bool {
        !self.has_gaps && self.program_pauses == 0 && self.capture.is_none() && self.room.limit.is_none()
    }

    #[inline]
    pub fn category(&mut self, source: Source, category: Category) -> Result<StringId> {
        let slot = &mut self.categories[source as usize][category as usize];
        if let Some(known) = slot {
            return Ok(*known);
        }
        let (_, host, runtime) = SOURCES[source as usize];
        let text = match category {
            Category::Host => host.into(),
            Category::Kernel => format!("{runtime}_kernel_dispatch"),
            Category::Copy => format!("{runtime}_memory_copy"),
            Category::Allocation => format!("{runtime}_memory_allocate"),
        };
        Ok(*slot.insert(self.writer.string(&text)?))
    }

    /// Whether ROCTracer's settings let this call or marker in.
    #[inline]
    pub fn is_chosen(&self, source: Source, name: &str) -> bool {
        self.choice.as_ref().is_none_or(|choice| match SOURCES[source as usize].1 {
            "rocm_marker_api" => choice.markers,
            "rocm_hip_api" => choice.hip.has(name),
            "rocm_hsa_api" => choice.hsa.has(name),
            _ => true,
        })
    }

    /// The same for work whose call is not in the trace.
    pub fn keeps_unlinked(&self, source: Source, is_copy: bool) -> bool {
        let is_amds = ["rocm_hip_api", "rocm_hsa_api"].contains(&SOURCES[source as usize].1);
        self.choice.as_ref().is_none_or(|choice| !is_amds || choice.hip == Calls::All || choice.copies && is_copy)
    }

    /// Whether there is room for a new event. If so, [`Self::settle`] follows when it is written.
    #[inline]
    pub fn admit(&mut self, source: Source, name_bytes: usize) -> Result<bool> {
        self.handed_over += 1;
        if !self.has_room(name_bytes)? {
            self.losses.add(Gap::Probe(Loss::SizeLimit), 1);
            return Ok(false);
        }
        self.events[source as usize] += 1;
        self.owe();
        Ok(true)
    }

    /// Whether there is room for a row that is written at once. After one refusal there never is.
    #[inline]
    pub fn has_room(&mut self, name_bytes: usize) -> Result<bool> {
        // A name may be stored as a string, in the index of strings, and as a message.
        let bytes = EVENT_BYTES + 4 * name_bytes as u64;
        let has_room = bytes <= self.room.known_free || self.measure(bytes)?;
        self.room.known_free = self.room.known_free.saturating_sub(bytes);
        Ok(has_room)
    }

    /// The same for a row that has been settled for, which has freed room again.
    pub fn has_room_reserved(&mut self, name_bytes: usize) -> Result<bool> {
        self.room.is_full = false;
        self.has_room(name_bytes)
    }

    /// Writes the places around a sample, the first time that they are needed.
    pub fn context(&mut self, (innermost, call): Whereabouts) -> Result<Context> {
        let mut place = innermost;
        while place != Place::default() && self.written_places.insert(place) {
            let (parent, name) = self.summarizer.describe(place);
            self.writer.place(place.number(), parent.number(), name)?;
            self.spend(name.len());
            place = parent;
        }
        Ok(Context { place: innermost.number(), call })
    }

    /// For an event that belongs to one already admitted.
    #[inline]
    pub fn owe(&mut self) {
        self.room.owed += 1;
    }

    #[inline]
    pub fn settle(&mut self) {
        self.room.owed = self.room.owed.saturating_sub(1);
    }

    /// For a row that is no event's.
    pub fn spend(&mut self, bytes: usize) {
        self.room.known_free = self.room.known_free.saturating_sub(EVENT_BYTES + bytes as u64);
    }

    #[cold]
    fn measure(&mut self, bytes: u64) -> Result<bool> {
        if !self.room.is_full {
            let free = self.free_bytes()?.saturating_sub(RESERVE_BYTES + self.room.owed * EVENT_BYTES);
            self.room.is_full = free < bytes;
            // Long names fill pages badly, so the estimates are trusted for only half of it.
            self.room.known_free = if self.room.is_full { 0 } else { free / 2 };
        }
        Ok(!self.room.is_full)
    }

    pub fn free_bytes(&mut self) -> Result<u64> {
        self.room.limit.map_or(Ok(u64::MAX), |limit| Ok(limit.saturating_sub(self.writer.size()?)))
    }

    /// How many events of each are in the trace.
    pub fn sources(&self) -> Vec<SourceCount> {
        let count =
            |((name, ..), events): (&(&str, _, _), u64)| SourceCount { name: (*name).into(), events: events as i64 };
        SOURCES.iter().zip(self.events).map(count).collect()
    }
}
