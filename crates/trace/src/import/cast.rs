//! The processes, threads and devices of one run. Each gets its row when a record first needs it, and its name at the end.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::record::Lane;
use crate::rows::*;
use crate::{Result, Writer};

/// Above Linux's thread ids and the trace's synthetic pids.
const FIRST_LANE_TID: i64 = 1 << 24;
/// The host's agent has this index until all devices are known.
pub(super) const PROVISIONAL_INDEX: i64 = i64::MIN;

struct Thread {
    id: ThreadId,
    pid: i64,
    tid: i64,
    covered: Span,
    lane: Option<Lane>,
}

struct Device {
    is_cpu: bool,
    name: String,
    vendor: String,
}

pub struct Cast {
    /// It is set before the first record.
    pub(super) node: Option<NodeId>,
    /// The machine id, if the input has none.
    pub(super) place: String,
    /// The process of records that name none. It is the first, unless it was given.
    pub main_pid: Option<i64>,
    processes: HashMap<i64, ProcessId>,
    threads: Vec<Thread>,
    by_id: HashMap<(i64, i64), usize>,
    by_lane: HashMap<(i64, Lane), usize>,
    pid_of_tid: HashMap<i64, i64>,
    agents: HashMap<Option<i64>, AgentId>,
    commands: HashMap<i64, String>,
    thread_names: HashMap<(i64, i64), String>,
    devices: BTreeMap<i64, Device>,
}

impl Cast {
    pub(super) fn new(place: String) -> Self {
        Self {
            node: None,
            place,
            main_pid: None,
            processes: HashMap::default(),
            threads: Vec::new(),
            by_id: HashMap::default(),
            by_lane: HashMap::default(),
            pid_of_tid: HashMap::default(),
            agents: HashMap::default(),
            commands: HashMap::default(),
            thread_names: HashMap::default(),
            devices: BTreeMap::new(),
        }
    }

    pub fn name_process(&mut self, pid: i64, command: &str) {
        self.commands.insert(pid, command.into());
    }

    pub fn name_thread(&mut self, pid: i64, tid: i64, name: &str) {
        self.thread_names.insert((pid, tid), name.into());
    }

    /// Unless it has a name.
    pub fn name_process_once(&mut self, pid: i64, command: &str) {
        self.commands.entry(pid).or_insert_with(|| command.into());
    }

    pub fn name_thread_once(&mut self, pid: i64, tid: i64, name: &str) {
        self.thread_names.entry((pid, tid)).or_insert_with(|| name.into());
    }

    pub fn name_device(&mut self, number: i64, agent: &Agent<'_>) {
        self.devices
            .insert(number, Device { is_cpu: agent.is_cpu, name: agent.name.into(), vendor: agent.vendor.into() });
    }

    /// The pid of a record, which may have only a thread or the thread of a linked call.
    pub(super) fn owner(&mut self, pid: Option<i64>, tid: Option<i64>, issuer: Option<usize>) -> i64 {
        let implied = || issuer.map(|issuer| self.threads[issuer].pid).or_else(|| self.pid_of_tid.get(&tid?).copied());
        pid.or_else(implied).or(self.main_pid).unwrap_or(0)
    }

    /// Without a thread id, the main thread.
    pub(super) fn thread(&mut self, writer: &mut Writer, pid: i64, tid: Option<i64>) -> Result<usize> {
        let tid = tid.unwrap_or(pid);
        if let Some(index) = self.by_id.get(&(pid, tid)) {
            return Ok(*index);
        }
        self.pid_of_tid.entry(tid).or_insert(pid);
        let index = self.add_thread(writer, pid, tid, None)?;
        Ok(*self.by_id.entry((pid, tid)).or_insert(index))
    }

    /// rocpd wants a thread for every row. This one stands for a lane of a device.
    pub(super) fn lane_thread(&mut self, writer: &mut Writer, pid: i64, lane: Lane) -> Result<usize> {
        if let Some(index) = self.by_lane.get(&(pid, lane)) {
            return Ok(*index);
        }
        let index = self.add_thread(writer, pid, FIRST_LANE_TID + self.by_lane.len() as i64, Some(lane))?;
        self.agent(writer, self.threads[index].id.process, Some(lane.device))?;
        Ok(*self.by_lane.entry((pid, lane)).or_insert(index))
    }

    fn add_thread(&mut self, writer: &mut Writer, pid: i64, tid: i64, lane: Option<Lane>) -> Result<usize> {
        let node = self.node.expect("the first record has set it");
        let process = match self.processes.get(&pid) {
            Some(process) => *process,
            None => *self.processes.entry(pid).or_insert(writer.process(node, pid, 0, 0, "")?),
        };
        self.main_pid.get_or_insert(pid);
        let covered = Span { start: i64::MAX, end: i64::MIN };
        self.threads.push(Thread { id: writer.thread(process, tid, 0)?, pid, tid, covered, lane });
        Ok(self.threads.len() - 1)
    }

    #[inline]
    pub(super) fn cover(&mut self, thread: usize, span: Span) -> ThreadId {
        let Thread { id, covered, .. } = &mut self.threads[thread];
        *covered = Span { start: covered.start.min(span.start), end: covered.end.max(span.end) };
        *id
    }

    /// `None` is the host.
    pub(super) fn agent(&mut self, writer: &mut Writer, process: ProcessId, device: Option<i64>) -> Result<AgentId> {
        if let Some(agent) = self.agents.get(&device) {
            return Ok(*agent);
        }
        let first_cpu = || self.devices.iter().find(|(_, device)| device.is_cpu).map(|(number, _)| *number);
        let agent = match device.or_else(first_cpu) {
            Some(number) => writer.numbered_agent(process, number, "GPU", "GPU")?,
            None => writer.numbered_agent(process, PROVISIONAL_INDEX, "CPU", "Host")?,
        };
        self.agents.extend([(device, agent), (device.or_else(first_cpu), agent)]);
        Ok(agent)
    }

    pub(super) fn finish(self, writer: &mut Writer) -> Result<()> {
        for Thread { id, pid, tid, covered, lane } in &self.threads {
            let name = lane.map(Lane::label).or_else(|| self.thread_names.get(&(*pid, *tid)).cloned());
            let extdata = lane.map_or("{}".into(), |lane| serde_json::json!({ "lane": lane }).to_string());
            let sql = r#"UPDATE rocpd_info_thread_$ SET name = ?, start = ?, "end" = ?, extdata = ? WHERE id = ?"#;
            writer.execute(sql, (name, covered.start, covered.end, extdata, id.id))?;
            let sql = r#"UPDATE rocpd_info_process_$ SET command = ?1,
                start = iif("end" IS NULL, ?2, min(start, ?2)), init = iif("end" IS NULL, ?2, min(start, ?2)),
                "end" = max(coalesce("end", ?3), ?3), fini = max(coalesce("end", ?3), ?3) WHERE id = ?4"#;
            let command = self.commands.get(pid).map_or("", String::as_str);
            writer.execute(sql, (command, covered.start, covered.end, id.process.id))?;
        }
        // On AMD's devices Kineto numbers work and descriptions differently. If all are alike, that does not matter.
        let mut gpus = self.devices.values().filter(|device| !device.is_cpu).map(|device| &device.name);
        if let Some(name) = gpus.next().filter(|first| gpus.all(|name| name == *first)) {
            let sql = "UPDATE rocpd_info_agent_$ SET name = ?1, model_name = ?1, product_name = ?1, user_name = ?1
                WHERE id = ?2 AND name = 'GPU'";
            self.agents.values().try_for_each(|agent| writer.execute(sql, (name, agent.0)).map(drop))?;
        }
        let mut counts = [0, 0];
        for (number, Device { is_cpu, name, vendor }) in &self.devices {
            let earlier: &mut i64 = &mut counts[usize::from(*is_cpu)];
            if let Some(agent) = self.agents.get(&Some(*number)) {
                let sql =
                    "UPDATE rocpd_info_agent_$ SET type = iif(?1, 'CPU', 'GPU'), type_index = ?2, vendor_name = ?3,
                    name = ?4, model_name = ?4, product_name = ?4, user_name = ?4 WHERE id = ?5";
                writer.execute(sql, (is_cpu, *earlier, vendor, name, agent.0))?;
            }
            *earlier += 1;
        }
        Ok(())
    }
}
