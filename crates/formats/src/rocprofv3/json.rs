use std::borrow::Cow;
use std::io::{BufWriter, Seek};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tachos_trace::import::Run;
use tachos_trace::record::{Dispatch, Kind, Lane, Memory, Movement, Record, UNNAMED_KERNEL, is_marker};
use tachos_trace::{Agent, Node, Span};

use crate::import::{Stop, scoped};
use crate::json::{Element, Json, text_of};
use crate::number;
use crate::text::Text;

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq, Hash)]
struct Handle {
    handle: u64,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Sizes {
    x: u64,
    y: u64,
    z: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DispatchInfo {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: u64,
    dispatch_id: u64,
    private_segment_size: Option<u32>,
    group_segment_size: Option<u32>,
    workgroup_size: Sizes,
    grid_size: Sizes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Correlation {
    internal: u64,
}

#[derive(Deserialize)]
struct Count {
    counter_id: Handle,
    value: Option<f64>,
    /// Before ROCm 6.4.
    record_counter: Option<OldCount>,
}

#[derive(Deserialize)]
struct OldCount {
    counter_value: Option<f64>,
}

impl Count {
    fn value(&self) -> Option<f64> {
        self.value.or(self.record_counter.as_ref().and_then(|old| old.counter_value))
    }
}

/// A record of any kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry<'a> {
    kind: Option<usize>,
    operation: usize,
    thread_id: Option<i64>,
    correlation_id: Correlation,
    start_timestamp: Option<i64>,
    end_timestamp: Option<i64>,
    dispatch_info: Option<DispatchInfo>,
    stream_id: Option<Handle>,
    agent_id: Option<Handle>,
    src_agent_id: Option<Handle>,
    dst_agent_id: Option<Handle>,
    #[serde(alias = "allocation_size")]
    bytes: u64,
    #[serde(borrow)]
    address: Option<&'a RawValue>,
    #[serde(borrow)]
    src_address: Option<&'a RawValue>,
    #[serde(borrow)]
    dst_address: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    #[serde(borrow)]
    dispatch_data: Option<Box<Entry<'a>>>,
    records: Vec<Count>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Symbol {
    kernel_id: u64,
    kernel_name: String,
    formatted_kernel_name: String,
    arch_vgpr_count: u32,
    accum_vgpr_count: u32,
    sgpr_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KindNames {
    kind: String,
    operations: Vec<String>,
}

/// What the records of one process refer to.
#[derive(Default)]
struct Process {
    scope: u64,
    pid: Option<i64>,
    agents: HashMap<Handle, i64>,
    counters: HashMap<Handle, String>,
    symbols: HashMap<u64, Symbol>,
    kinds: Vec<KindNames>,
    /// Markers' texts, by correlation number.
    messages: HashMap<u64, Rc<str>>,
    distinct_messages: HashSet<Rc<str>>,
}

/// The value of `rocprofiler-sdk-tool`.
pub fn read(json: &mut Json<'_, '_>, run: &mut Run<'_>) -> Result<(), Stop> {
    let mut scope = 0;
    json.elements(|json| {
        let (mut process, mut postponed) = (Process { scope, ..Process::default() }, Vec::new());
        scope += 1;
        json.members(|json, key| match key {
            // A tool that sorts keys puts the records before the names that they need.
            "buffer_records" | "callback_records" if process.kinds.is_empty() || process.symbols.is_empty() => {
                let mut file = BufWriter::new(tempfile::tempfile().map_err(tachos_trace::Error::Temporary)?);
                let line = json.peek().map(|_| json.text.line_number())?;
                json.copy(&mut file)?;
                postponed.push((
                    file.into_inner().map_err(|failure| tachos_trace::Error::Temporary(failure.into_error()))?,
                    line,
                ));
                Ok(())
            }
            "buffer_records" | "callback_records" => process.records(json, run),
            "metadata" => process.metadata(&json.value()?.unwrap_or_default(), run),
            "strings" => json.members(|json, key| process.names(json, key, run)),
            "agents" | "counters" | "kernel_symbols" => process.names(json, key, run),
            _ => Ok(json.skip()?),
        })?;
        postponed.into_iter().try_for_each(|(mut file, line)| {
            file.rewind()?;
            process.records(&mut Json { text: &mut Text::new(file).starting_at(line), damage: json.damage }, run)
        })
    })
}

/// A number, a hexadecimal string or a handle, by version.
fn address(value: Option<&RawValue>) -> u64 {
    let text = text_of(value);
    number::unsigned(&text).or_else(|| Some(serde_json::from_str::<Handle>(&text).ok()?.handle)).unwrap_or(0)
}

impl Process {
    fn metadata(&mut self, metadata: &Value, run: &mut Run<'_>) -> Result<(), Stop> {
        self.pid = metadata["pid"].as_i64();
        let words: Vec<_> = metadata["command"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        self.pid.inspect(|pid| run.cast.name_process(*pid, &words.join(" ")));
        let keys = ["machine_id", "system_name", "hostname", "release", "version", "hardware_name", "domain_name"];
        let [machine_id, system_name, hostname, release, version, hardware_name, domain_name] =
            keys.map(|key| metadata["node"][key].as_str().unwrap_or_default());
        if !machine_id.is_empty() {
            run.host(&Node { machine_id, system_name, hostname, release, version, hardware_name, domain_name })?;
        }
        Ok(())
    }

    fn names(&mut self, json: &mut Json<'_, '_>, key: &str, run: &mut Run<'_>) -> Result<(), Stop> {
        const CPU: i64 = 1;
        if !["agents", "counters", "kernel_symbols", "buffer_records", "marker_api"].contains(&key) {
            return Ok(json.skip()?);
        }
        json.elements(|json| {
            match key {
                "kernel_symbols" => {
                    self.symbols.extend(json.value::<Symbol>()?.map(|symbol| (symbol.kernel_id, symbol)))
                }
                "buffer_records" => self.kinds.push(json.value()?.unwrap_or_default()),
                _ => {
                    let item: Value = json.value()?.unwrap_or_default();
                    let (handle, text) = (Handle::deserialize(&item["id"]).unwrap_or_default(), |key| {
                        item[key].as_str().unwrap_or_default()
                    });
                    if key == "counters" {
                        self.counters.insert(handle, text("name").into());
                    } else if let Some(number) = item["logical_node_id"].as_i64().or(item["node_id"].as_i64()) {
                        let name = if text("product_name").is_empty() { text("name") } else { text("product_name") };
                        run.cast.name_device(
                            number,
                            &Agent { is_cpu: item["type"] == CPU, name, vendor: text("vendor_name") },
                        );
                        self.agents.insert(handle, number);
                    } else if let Some(correlation) = item["key"].as_u64() {
                        let message =
                            self.distinct_messages.get(text("value")).cloned().unwrap_or(text("value").into());
                        self.distinct_messages.insert(message.clone());
                        self.messages.insert(correlation, message);
                    }
                }
            }
            Ok(())
        })
    }

    fn records(&self, json: &mut Json<'_, '_>, run: &mut Run<'_>) -> Result<(), Stop> {
        json.members(|json, key| {
            if key.starts_with("pc_sample") || key.contains("page_migration") || key.starts_with("kfd") {
                return json.elements(|json| {
                    json.damage.leave_out(&format!("records of {key}"), 1);
                    Ok(json.skip()?)
                });
            }
            let mut unknown = 0;
            json.records(|text| {
                Element::of(text, |entry: Entry<'_>| {
                    unknown += entry.records.iter().filter(|count| count.value().is_none()).count() as u64;
                    // Without a value it would be taken for a second kernel.
                    let is_void =
                        entry.dispatch_data.is_some() && entry.records.iter().all(|count| count.value().is_none());
                    Ok(is_void || self.record(&entry).map(|record| run.record(&record)).transpose()?.is_some())
                })
            })?;
            json.damage.leave_out("counter values that are no numbers", unknown);
            Ok(())
        })
    }

    fn record<'a>(&'a self, outer: &'a Entry<'a>) -> Option<Record<'a>> {
        let entry = outer.dispatch_data.as_deref().unwrap_or(outer);
        let (category, operation) = match outer.dispatch_data {
            Some(_) => ("KERNEL_DISPATCH", ""),
            None => {
                let names = self.kinds.get(entry.kind?)?;
                (&*names.kind, names.operations.get(entry.operation).map_or("", String::as_str))
            }
        };
        let times = entry.start_timestamp.zip(entry.end_timestamp).or(outer.dispatch_data.as_ref().map(|_| (0, 0)));
        let span = times.filter(|(start, end)| start <= end).map(|(start, end)| Span { start, end })?;
        let agent = |handle: Option<Handle>| self.agents.get(&handle?).copied();
        let stream = outer.stream_id.map(|stream| stream.handle as i64);
        let (name, kind) = match category {
            "KERNEL_DISPATCH" => self.kernel(entry.dispatch_info.as_ref()?, stream, &outer.records),
            "MEMORY_COPY" => {
                let name = format!("MEMORY_COPY_{}", operation.trim_start_matches("MEMORY_COPY_"));
                let (from, to) = (agent(entry.src_agent_id), agent(entry.dst_agent_id));
                let lane =
                    Lane::new(if name.ends_with("TO_HOST") { from } else { to }.unwrap_or(0), stream.unwrap_or(0));
                let (from_address, to_address) = (address(entry.src_address), address(entry.dst_address));
                (name.into(), Kind::Transfer(lane, Movement { from, to, from_address, to_address, bytes: entry.bytes }))
            }
            "MEMORY_ALLOCATION" | "SCRATCH_MEMORY" => {
                let memory = Memory {
                    device: agent(entry.agent_id),
                    address: address(entry.address),
                    bytes: entry.bytes,
                    ..Memory::default()
                };
                let (action, kind) = super::allocation(category, operation, memory);
                (action.into(), kind)
            }
            _ => {
                let message = self.messages.get(&entry.correlation_id.internal).filter(|_| is_marker(category));
                let is_range = ["roctxRangeStartA", "roctxProcessRangeA"].contains(&operation);
                (message.map_or(operation, |message| message).into(), super::host_kind(category, span, is_range))
            }
        };
        let arguments = entry
            .args
            .and_then(|list| serde_json::from_str::<Vec<Value>>(list.get()).ok())
            .filter(|list| !list.is_empty());
        let named =
            |argument: &Value| (argument["name"].as_str().unwrap_or_default().to_owned(), argument["value"].clone());
        Some(Record {
            pid: self.pid,
            tid: outer.thread_id.filter(|tid| *tid != 0),
            span,
            name,
            category: category.into(),
            link: scoped(self.scope, entry.correlation_id.internal),
            arguments: arguments.map_or("".into(), |list| Value::from_iter(list.iter().map(named)).to_string().into()),
            kind,
        })
    }

    fn kernel<'a>(&'a self, info: &DispatchInfo, stream: Option<i64>, counts: &[Count]) -> (Cow<'a, str>, Kind<'a>) {
        let (symbol, queue) = (self.symbols.get(&info.kernel_id), info.queue_id.handle as i64);
        let lane = Lane {
            device: self.agents.get(&info.agent_id).copied().unwrap_or(0),
            queue,
            stream: stream.unwrap_or(queue),
        };
        let counter = |count: &Count| {
            let name =
                self.counters.get(&count.counter_id).cloned().unwrap_or(format!("counter {}", count.counter_id.handle));
            Some((name, count.value()?))
        };
        let [grid, workgroup] = [info.grid_size, info.workgroup_size].map(|Sizes { x, y, z }| [x, y, z]);
        let dispatch = Dispatch {
            symbol: symbol.map_or("", |symbol| &symbol.kernel_name).into(),
            grid,
            workgroup,
            shared_bytes: info.group_segment_size,
            scratch_bytes: info.private_segment_size,
            registers: symbol
                .map_or([0; 3], |symbol| [symbol.arch_vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count]),
            id: scoped(self.scope, info.dispatch_id),
            counters: counts.iter().filter_map(counter).collect(),
        };
        let names = symbol.into_iter().flat_map(|symbol| [&symbol.formatted_kernel_name, &symbol.kernel_name]);
        let name = { names }.find(|name| !name.is_empty()).map_or(UNNAMED_KERNEL, String::as_str);
        (name.into(), Kind::Kernel(lane, dispatch))
    }
}
