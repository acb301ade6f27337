//! Writes the rows of a trace.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::Path;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Params};
use serde_json::Value;

use crate::batch::{Batch, Inserter};
use crate::cpu::Batches;
use crate::partial::Partial;
use crate::rows::*;
use crate::{AgentInfo, Provenance, Result, reader, scan, schema};

/// The caches of strings, events and tracks start afresh at this many entries, which keeps memory flat.
const CACHE_ENTRIES: usize = 100_000;
const STRING_CACHE_BYTES: usize = 16 << 20;
/// Above every pid that Linux hands out.
const FIRST_SYNTHETIC_PID: i64 = 1 << 22;

/// Names and values.
type Arguments = Vec<(&'static str, i64)>;

pub struct Writer {
    pub(crate) inserter: Inserter,
    pub(crate) cpu: Batches,
    pub(crate) file: Option<Partial>,
    pub(crate) guid: String,
    strings: HashMap<Box<str>, StringId>,
    string_bytes: usize,
    pub(crate) shared_events: HashMap<(StringId, Option<(StringId, Traits)>), EventId>,
    /// By category and arguments.
    pub(crate) argued_events: HashMap<(StringId, Arguments), EventId>,
    tracks: HashMap<(ThreadId, StringId), i64>,
    /// A bit for each pid that a node has used.
    pids: HashMap<(NodeId, i64), u64>,
    last_process: i64,
    pub(crate) last_event: i64,
    pub(crate) last_link: i64,
    pub(crate) last_dispatch: i64,
    /// SQLite numbers them, which is faster than being told. So only one of the two may have rows waiting.
    events: Batch<4>,
    described_events: Batch<5>,
    regions: Batch<7>,
    pub(crate) described_regions: Batch<8>,
    pub(crate) readings: Batch<3>,
    pub(crate) estimates: Batch<4>,
    samples: Batch<4>,
    kernels: Batch<21>,
    copies: Batch<16>,
    allocations: Batch<12>,
    arguments: Batch<5>,
}

impl Writer {
    pub fn create(destination: &Path) -> Result<Self> {
        let mut file = Partial::create(destination)?;
        file.sync_meanwhile();
        Self::over(reader::connect(file.path(), "nolock=1")?, Some(file), None)
    }

    /// One that never becomes a file, for [`Self::drain`].
    pub fn unsaved() -> Result<Self> {
        Self::over(Connection::open("")?, None, None)
    }

    /// A writer of a copy of the rows so far, which goes on from where this one is.
    pub fn fork(&mut self, destination: &Path) -> Result<Self> {
        self.flush()?;
        let file = Partial::create(destination)?;
        self.inserter.connection().execute_batch("COMMIT")?;
        let copied = self.execute("VACUUM INTO ?", [reader::uri(file.path(), "nolock=1")?]);
        self.inserter.connection().execute_batch("BEGIN")?;
        let copy =
            copied.and_then(|_| Self::over(reader::connect(file.path(), "nolock=1")?, Some(file), Some(&self.guid)))?;
        let Self { last_process, last_event, last_link, last_dispatch, .. } = *self;
        Ok(Self {
            tracks: self.tracks.clone(),
            pids: self.pids.clone(),
            last_process,
            last_event,
            last_link,
            last_dispatch,
            ..copy
        })
    }

    /// With a guid, the tables are there.
    fn over(connection: Connection, file: Option<Partial>, known: Option<&str>) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF;
             PRAGMA cache_size = -8192; BEGIN",
        )?;
        // Every row repeats the guid, so it is short.
        let guid = known.map_or_else(|| format!("{:08x}", RandomState::new().hash_one(0) as u32), str::to_owned);
        if known.is_none() {
            schema::create(&connection, &guid)?;
        }
        let table = |name| format!("rocpd_{name}_{guid}");
        let operation = r#"nid, pid, tid, queue_id, stream_id, start, "end", event_id"#;
        let kernel = "agent_id, kernel_id, region_name_id, dispatch_id, grid_size_x, grid_size_y, grid_size_z, \
                      workgroup_size_x, workgroup_size_y, workgroup_size_z, \
                      group_segment_size:optional, private_segment_size:optional, extdata:text";
        let copy = "name_id, region_name_id, src_agent_id, src_address, dst_agent_id, dst_address, size, extdata:text";
        let allocation = r#"nid, pid, tid, start, "end", event_id, agent_id:optional, address, size,
            type:text, level:text, extdata:text"#;
        let region = r#"nid, pid, tid, start, "end", name_id, event_id"#;
        let event = "category_id, stack_id, parent_stack_id, correlation_id";
        Ok(Self {
            events: Batch::new(&table("event"), event),
            described_events: Batch::new(&table("event"), &format!("{event}, extdata:text")),
            regions: Batch::new(&table("region"), region),
            described_regions: Batch::new(&table("region"), &format!("{region}, extdata:text")),
            readings: Batch::new(&table("pmc_event"), "event_id, pmc_id, value:real"),
            estimates: Batch::new(&table("pmc_event"), "event_id, pmc_id, value:real, extdata:text"),
            samples: Batch::new(&table("sample"), "track_id, timestamp, event_id, extdata:text"),
            kernels: Batch::new(&table("kernel_dispatch"), &format!("{operation}, {kernel}")),
            copies: Batch::new(&table("memory_copy"), &format!("{operation}, {copy}")),
            allocations: Batch::new(&table("memory_allocate"), allocation),
            arguments: Batch::new(&table("arg"), "event_id, position, type:text, name:text, value:text"),
            cpu: Batches::new(),
            inserter: Inserter::new(connection)?,
            file,
            guid,
            strings: HashMap::default(),
            string_bytes: 0,
            shared_events: HashMap::default(),
            argued_events: HashMap::default(),
            tracks: HashMap::default(),
            pids: HashMap::default(),
            last_process: 0,
            last_event: 0,
            last_link: 0,
            last_dispatch: 0,
        })
    }

    /// Runs a statement in which `_$` ends a table's name. Gives the id of the row last inserted.
    pub(crate) fn execute(&self, sql: &str, parameters: impl Params) -> Result<i64> {
        let connection = self.inserter.connection();
        connection.prepare_cached(&sql.replace("_$", &format!("_{}", self.guid)))?.execute(parameters)?;
        Ok(connection.last_insert_rowid())
    }

    pub fn string(&mut self, text: &str) -> Result<StringId> {
        if let Some(id) = self.strings.get(text) {
            return Ok(*id);
        }
        let find = "SELECT id FROM rocpd_string WHERE string = ?";
        let found = self.inserter.connection().prepare_cached(find)?.query_row([text], |row| row.get(0));
        let id = match found.optional()? {
            Some(id) => StringId(id),
            None => StringId(self.execute("INSERT INTO rocpd_string_$ (string) VALUES (?)", [text])?),
        };
        self.string_bytes += text.len();
        if self.strings.len() == CACHE_ENTRIES || self.string_bytes > STRING_CACHE_BYTES {
            self.strings.clear();
            self.string_bytes = 0;
        }
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    pub(crate) fn text(&self, string: StringId) -> Result<String> {
        let sql = "SELECT string FROM rocpd_string WHERE id = ?";
        Ok(self.inserter.connection().prepare_cached(sql)?.query_row([string.0], |row| row.get(0))?)
    }

    pub fn node(&mut self, node: &Node<'_>) -> Result<NodeId> {
        let Node { machine_id, system_name, hostname, release, version, hardware_name, domain_name } = *node;
        let mut hash = DefaultHasher::new();
        machine_id.hash(&mut hash);
        let hash = (hash.finish() >> 1) as i64;
        let sql = r#"INSERT INTO rocpd_info_node_$
            (hash, machine_id, system_name, hostname, "release", version, hardware_name, domain_name)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)"#;
        self.execute(sql, (hash, machine_id, system_name, hostname, release, version, hardware_name, domain_name))
            .map(NodeId)
    }

    /// AMD's tools select rows by pid, so one that is used again is replaced, and kept in extdata.
    pub fn process(
        &mut self,
        node: NodeId,
        pid: impl Into<i64>,
        parent_pid: u32,
        start: i64,
        command: &str,
    ) -> Result<ProcessId> {
        self.last_process += 1;
        let (id, pid) = (self.last_process, pid.into());
        let (used, bit) = (self.pids.entry((node, pid >> 6)).or_default(), 1 << (pid & 63));
        let (shown, extdata) = match std::mem::replace(used, *used | bit) & bit {
            0 => (pid, "{}".into()),
            _ => (FIRST_SYNTHETIC_PID + id, format!(r#"{{"pid":{pid}}}"#)),
        };
        let sql = "INSERT INTO rocpd_info_process_$ (id, nid, ppid, pid, init, start, command, extdata)
            VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7)";
        self.execute(sql, (id, node.0, parent_pid, shown, start, command, extdata)).map(|id| ProcessId { node, id })
    }

    pub fn end_process(&mut self, process: ProcessId, command: &str, end: i64) -> Result<()> {
        let sql = r#"UPDATE rocpd_info_process_$ SET command = ?1, fini = ?2, "end" = ?2 WHERE id = ?3"#;
        self.execute(sql, (command, end, process.id)).map(drop)
    }

    pub fn thread(&mut self, process: ProcessId, tid: impl Into<i64>, start: i64) -> Result<ThreadId> {
        let sql = "INSERT INTO rocpd_info_thread_$ (nid, ppid, pid, tid, start)
            SELECT nid, ppid, id, ?, ? FROM rocpd_info_process WHERE id = ?";
        self.execute(sql, (tid.into(), start, process.id)).map(|id| ThreadId { process, id })
    }

    pub fn end_thread(&mut self, thread: ThreadId, name: Option<&str>, end: i64) -> Result<()> {
        self.execute(r#"UPDATE rocpd_info_thread_$ SET name = ?, "end" = ? WHERE id = ?"#, (name, end, thread.id))
            .map(drop)
    }

    /// A node has one agent a device. `process` is the first that used it.
    pub fn agent(&mut self, process: ProcessId, agent: &Agent<'_>) -> Result<AgentId> {
        let sql = "INSERT INTO rocpd_info_agent_$
            (nid, pid, type, absolute_index, logical_index, type_index, uuid, name, model_name, product_name, user_name,
                vendor_name)
            SELECT ?1, ?2, ?3, count(*), count(*), count(*) FILTER (WHERE type = ?3), 0, ?4, ?4, ?4, ?4, ?5
            FROM rocpd_info_agent WHERE nid = ?1";
        let kind = if agent.is_cpu { "CPU" } else { "GPU" };
        self.execute(sql, (process.node.0, process.id, kind, agent.name, agent.vendor)).map(AgentId)
    }

    /// A queue, and the stream of the same id that rocpd wants with it.
    pub fn queue(&mut self, process: ProcessId, number: u32) -> Result<QueueId> {
        self.named_queue(process, &format!("Queue {number}"), &format!("Stream {number}"))
    }

    /// Exports number a queue or stream by the digits that end its name.
    pub fn named_queue(&mut self, process: ProcessId, queue: &str, stream: &str) -> Result<QueueId> {
        let sql = "INSERT INTO rocpd_info_stream_$ (id, nid, pid, name) VALUES (1 + max(
            coalesce((SELECT max(id) FROM rocpd_info_queue_$), 0), coalesce((SELECT max(id) FROM rocpd_info_stream_$), 0)
            ), ?, ?, ?)";
        let id = self.execute(sql, (process.node.0, process.id, stream))?;
        let sql = "INSERT INTO rocpd_info_queue_$ (id, nid, pid, name) VALUES (?, ?, ?, ?)";
        self.execute(sql, (id, process.node.0, process.id, queue)).map(QueueId)
    }

    /// A kernel whose binary is not known. It gets an empty code object, since rocpd wants one.
    pub fn symbol(&mut self, process: ProcessId, agent: AgentId, name: &str, display_name: &str) -> Result<SymbolId> {
        let sql = "INSERT INTO rocpd_info_code_object_$ (nid, pid, agent_id, uri, load_base, load_size, load_delta, storage_type)
            VALUES (?, ?, ?, '', 0, 0, 0, 'MEMORY')";
        let object = self.execute(sql, (process.node.0, process.id, agent.0))?;
        let sql = "INSERT INTO rocpd_info_kernel_symbol_$ (nid, pid, code_object_id, kernel_name, display_name)
            VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, (process.node.0, process.id, object, name, display_name)).map(SymbolId)
    }

    /// A work-item's vector, accumulation and scalar registers. NVIDIA's are all of the first kind.
    pub fn registers(&mut self, symbol: SymbolId, [vector, accumulation, scalar]: [u32; 3]) -> Result<()> {
        let sql = "UPDATE rocpd_info_kernel_symbol_$ SET arch_vgpr_count = ?, accum_vgpr_count = ?, sgpr_count = ?
            WHERE id = ?";
        self.execute(sql, (vector, accumulation, scalar, symbol.0)).map(drop)
    }

    /// The event must be one call's own, from [`Self::call_event`].
    pub fn argument(&mut self, event: EventId, position: u32, type_name: &str, name: &str, value: &str) -> Result<()> {
        let [type_name, name, value] = [type_name, name, value].map(|text| self.arguments.text(&[text]));
        self.arguments.push(&mut self.inserter, [event.0, position.into(), type_name, name, value])
    }

    /// The event row for the calls that have these arguments, and are linked to nothing.
    pub fn argued_event(&mut self, category: StringId, arguments: Arguments) -> Result<EventId> {
        let key = (category, arguments);
        if let Some(event) = self.argued_events.get(&key) {
            return Ok(*event);
        }
        let event = self.own_event(category, [0; 3])?;
        for (position, (name, value)) in (0..).zip(&key.1) {
            self.argument(
                event,
                position,
                if name.ends_with("bytes") { "size_t" } else { "int" },
                name,
                &value.to_string(),
            )?;
        }
        Ok(remember(&mut self.argued_events, key, event))
    }

    /// The event row for a region or mark that is linked to nothing.
    #[inline]
    pub fn shared_event(&mut self, category: StringId, name: StringId, traits: Traits) -> Result<EventId> {
        let key = (category, (traits != Traits::default()).then_some((name, traits)));
        if let Some(event) = self.shared_events.get(&key) {
            return Ok(*event);
        }
        let event = self.event_with_traits(category, key.1.map(|_| name), traits, [0; 3])?;
        Ok(remember(&mut self.shared_events, key, event))
    }

    /// The ids are those of the stack, its parent and the correlation.
    pub(crate) fn event_with_traits(
        &mut self,
        category: StringId,
        name: Option<StringId>,
        traits: Traits,
        ids: [i64; 3],
    ) -> Result<EventId> {
        // AMD's converter expects a message in any extdata that is not empty.
        let mut members = Vec::new();
        for (key, text) in [("message", name), ("domain", traits.domain)] {
            members.extend(text.map(|text| self.text(text)).transpose()?.map(|text| (key, text.into())));
        }
        members.extend(
            [("range", traits.range), ("open", traits.open)]
                .into_iter()
                .filter(|(_, is)| *is)
                .map(|(key, _)| (key, Value::Bool(true))),
        );
        let extdata = self.described_events.text(&[&Value::from_iter(members).to_string()]);
        self.events.send(&mut self.inserter)?;
        self.described_events.push(&mut self.inserter, [category.0, ids[0], ids[1], ids[2], extdata])?;
        self.last_event += 1;
        Ok(EventId(self.last_event))
    }

    /// The event row for a call that gives work to a device, and the link that the work takes.
    pub fn call_event(&mut self, category: StringId) -> Result<(EventId, LinkId)> {
        self.last_link += 1;
        Ok((self.own_event(category, [self.last_link, 0, 0])?, LinkId(self.last_link)))
    }

    pub fn operation_event(&mut self, category: StringId, link: LinkId) -> Result<EventId> {
        self.own_event(category, [link.0, link.0, 0])
    }

    pub(crate) fn own_event(&mut self, category: StringId, [stack, parent, correlation]: [i64; 3]) -> Result<EventId> {
        self.last_event += 1;
        self.described_events.send(&mut self.inserter)?;
        self.events.push(&mut self.inserter, [category.0, stack, parent, correlation])?;
        Ok(EventId(self.last_event))
    }

    #[inline]
    pub fn region(&mut self, thread: ThreadId, span: Span, name: StringId, event: EventId) -> Result<()> {
        let row = [thread.process.node.0, thread.process.id, thread.id, span.start, span.end, name.0, event.0];
        self.regions.push(&mut self.inserter, row)
    }

    pub fn mark(&mut self, thread: ThreadId, at: i64, name: StringId, event: EventId) -> Result<()> {
        self.mark_with(thread, at, name, event, "")
    }

    pub(crate) fn mark_with(
        &mut self,
        thread: ThreadId,
        at: i64,
        name: StringId,
        event: EventId,
        arguments: &str,
    ) -> Result<()> {
        let track = match self.tracks.get(&(thread, name)) {
            Some(track) => *track,
            None => {
                let sql = "INSERT INTO rocpd_track_$ (nid, pid, tid, name_id) VALUES (?, ?, ?, ?)";
                let track = self.execute(sql, (thread.process.node.0, thread.process.id, thread.id, name.0))?;
                remember(&mut self.tracks, (thread, name), track)
            }
        };
        let extdata = self.samples.text(&extdata(arguments));
        self.samples.push(&mut self.inserter, [track, at, event.0, extdata])
    }

    pub fn kernel(&mut self, operation: &Operation, kernel: &Kernel) -> Result<()> {
        self.kernel_with(operation, kernel, "")
    }

    pub(crate) fn kernel_with(&mut self, operation: &Operation, kernel: &Kernel, arguments: &str) -> Result<()> {
        self.last_dispatch += 1;
        let ids = [kernel.agent.0, kernel.symbol.0, kernel.name.0, self.last_dispatch];
        let sizes = kernel.grid.into_iter().chain(kernel.workgroup).map(u64::cast_signed);
        let memory = [kernel.shared_bytes, kernel.scratch_bytes].map(|bytes| bytes.map_or(-1, i64::from));
        let extdata = self.kernels.text(&extdata(arguments));
        self.kernels
            .push(&mut self.inserter, operation.row(ids.into_iter().chain(sizes).chain(memory).chain([extdata])))
    }

    pub fn transfer(&mut self, operation: &Operation, transfer: &Transfer) -> Result<()> {
        self.transfer_with(operation, transfer, "")
    }

    pub(crate) fn transfer_with(&mut self, operation: &Operation, transfer: &Transfer, arguments: &str) -> Result<()> {
        let Transfer { name, from, to, bytes } = *transfer;
        let [source, target, bytes] = [from.1, to.1, bytes].map(u64::cast_signed);
        let rest = [name.0, name.0, from.0.0, source, to.0.0, target, bytes, self.copies.text(&extdata(arguments))];
        self.copies.push(&mut self.inserter, operation.row(rest))
    }

    pub fn allocation(&mut self, thread: ThreadId, span: Span, event: EventId, allocation: &Allocation) -> Result<()> {
        let Allocation { agent, address, bytes, freed } = *allocation;
        let action = if freed { "FREE" } else { "ALLOC" };
        self.allocation_with(thread, span, event, (Some(agent), address, bytes), [action, "REAL", ""])
    }

    pub(crate) fn allocation_with(
        &mut self,
        thread: ThreadId,
        span: Span,
        event: EventId,
        (agent, address, bytes): (Option<AgentId>, u64, u64),
        [action, level, arguments]: [&str; 3],
    ) -> Result<()> {
        let ProcessId { node, id } = thread.process;
        let (agent, address, bytes) = (agent.map_or(-1, |agent| agent.0), address.cast_signed(), bytes.cast_signed());
        let [action, level, extdata] =
            [&[action][..], &[level], &extdata(arguments)].map(|text| self.allocations.text(text));
        let row = [node.0, id, thread.id, span.start, span.end, event.0, agent, address, bytes, action, level, extdata];
        self.allocations.push(&mut self.inserter, row)
    }

    pub fn provenance(&mut self, node: NodeId, provenance: &Provenance) -> Result<()> {
        Ok(provenance.write(&self.inserter.connection(), node)?)
    }

    /// Keeps a result that would take a scan to compute again.
    pub fn store_summary(&mut self, kind: &str, json: &str) -> Result<()> {
        self.execute("INSERT INTO tachos_summary VALUES (?, ?)", (kind, json)).map(drop)
    }

    /// The file's size so far. It is slow.
    pub fn size(&mut self) -> Result<u64> {
        self.flush()?;
        let pragma = |sql| self.inserter.connection().prepare_cached(sql)?.query_row([], |row| row.get::<_, u32>(0));
        Ok(u64::from(pragma("PRAGMA page_count")?) * u64::from(pragma("PRAGMA page_size")?))
    }

    pub fn agents(&self) -> Result<Vec<AgentInfo>> {
        Ok(reader::agents(&self.inserter.connection())?)
    }

    /// The kernels and copies so far, in the order of their start.
    pub fn device_spans(&mut self, visit: impl FnMut(AgentId, Span)) -> Result<()> {
        self.flush()?;
        Ok(scan::device_spans(&self.inserter.connection(), visit)?)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.events.send(&mut self.inserter)?;
        self.described_events.send(&mut self.inserter)?;
        self.regions.send(&mut self.inserter)?;
        self.described_regions.send(&mut self.inserter)?;
        self.readings.send(&mut self.inserter)?;
        self.estimates.send(&mut self.inserter)?;
        self.samples.send(&mut self.inserter)?;
        self.kernels.send(&mut self.inserter)?;
        self.copies.send(&mut self.inserter)?;
        self.allocations.send(&mut self.inserter)?;
        self.arguments.send(&mut self.inserter)?;
        self.cpu.send(&mut self.inserter)?;
        self.inserter.catch_up(0)
    }

    /// Puts the trace in place, safe on disk. A file that was there becomes `FILE.old`.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.inserter.connection().execute_batch("COMMIT")?;
        self.file.map_or(Ok(()), Partial::put_in_place)
    }
}

impl Operation {
    fn row<const COLUMNS: usize>(&self, rest: impl IntoIterator<Item = i64>) -> [i64; COLUMNS] {
        let Self { thread, queue, span, event } = *self;
        let common =
            [thread.process.node.0, thread.process.id, thread.id, queue.0, queue.0, span.start, span.end, event.0];
        let mut values = common.into_iter().chain(rest);
        std::array::from_fn(|_| values.next().expect("a value for each column"))
    }
}

/// An imported row keeps its arguments whole, as a JSON object. A row for each would take several times as long.
pub(crate) fn extdata(arguments: &str) -> [&str; 3] {
    if arguments.is_empty() { ["{}", "", ""] } else { [r#"{"args":"#, arguments, "}"] }
}

pub(crate) fn remember<Key: Hash + Eq, Value: Copy>(cache: &mut HashMap<Key, Value>, key: Key, value: Value) -> Value {
    if cache.len() == CACHE_ENTRIES {
        cache.clear();
    }
    cache.insert(key, value);
    value
}
