//! Nsight Systems' SQLite export. Its times count from the start of the session.

use foldhash::HashMap;
use tachos_trace::import::Run;
use tachos_trace::record::{
    DEVICE_FILL, DEVICE_GRAPH, Dispatch, Kind, Lane, Marking, Memory, Movement, Reading, Record, copies,
};
use tachos_trace::{Agent, Node, Span};

use crate::import::{Damage, Stop, scoped};
use crate::sqlite::{Row, Source};

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMORY: &str = "CUDA_GPU_MEMORY_USAGE_EVENTS";
const MARKERS: &str = "NVTX_EVENTS";
const METRICS: &str = "GPU_METRICS";
/// The table, and its rows' name and category.
const DEVICE_SPANS: [(&str, &str, &str); 3] = [
    ("CUPTI_ACTIVITY_KIND_MEMSET", "Memset", DEVICE_FILL),
    ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "Graph", DEVICE_GRAPH),
    ("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "Synchronization", "device_wait"),
];
/// What every table of device work starts with here.
const WORK: &str = "start end globalPid correlationId deviceId streamId";

pub fn is_one(source: &Source) -> rusqlite::Result<bool> {
    let signs =
        ["CUPTI_", "NVTX_", "OSRT_", "TARGET_INFO_", "ANALYSIS_DETAILS", "META_DATA_EXPORT", "EXPORT_META_DATA"];
    let is_sign = |table: &String| signs.iter().any(|sign| table.starts_with(sign));
    Ok(source.has("StringIds")? && source.tables()?.iter().any(is_sign))
}

fn string(column: &str) -> String {
    format!("(SELECT value FROM StringIds WHERE id = {column})")
}

/// A global id packs a machine, a pid and a thread id, the last two in 24 bits each.
fn unpack(global: i64) -> (i64, i64) {
    (global >> 24 & 0xff_ffff, global & 0xff_ffff)
}

struct Reader<'a, 'b> {
    source: &'a Source,
    run: &'a mut Run<'b>,
    /// By pid and the number that CUDA gives the device in that process.
    devices: HashMap<(i64, i64), i64>,
}

pub fn read(source: &Source, run: &mut Run<'_>, damage: &mut Damage) -> Result<(), Stop> {
    let mut reader = Reader { source, run, devices: HashMap::default() };
    reader.names()?;
    for table in source.tables()? {
        let columns = source.columns(&table)?;
        let has = |name: &str| columns.iter().any(|column| column == name);
        match (table.as_str(), DEVICE_SPANS.iter().find(|(name, ..)| *name == table)) {
            (KERNELS, _) => reader.kernels()?,
            (COPIES, _) => reader.copies()?,
            (MEMORY, _) => reader.memory()?,
            (MARKERS, _) => reader.markers()?,
            (METRICS, _) => {}
            (_, Some((_, name, category))) => reader.device_spans(&table, name, category)?,
            _ if ["start", "end", "globalTid"].map(has) == [true; 3] && (has("nameId") || has("textId")) => {
                reader.calls(&table)?
            }
            _ if has("start") || has("timestamp") => {
                damage.leave_out(&format!("rows of {table}"), source.count(&table)?)
            }
            _ => {}
        }
    }
    // Last, so that they belong to a process that has records.
    reader.metrics()
}

impl Reader<'_, '_> {
    fn names(&mut self) -> Result<(), Stop> {
        let (source, run) = (self.source, &mut *self.run);
        let host = format!(
            "SELECT value FROM {} WHERE name = 'Hostname'",
            source.table("TARGET_INFO_SYSTEM_ENV", "name value")?
        );
        source.each(&host, |row| {
            Ok(run.host(&Node { machine_id: &row.text(0), hostname: &row.text(0), ..Node::default() })?)
        })?;
        source.each(&format!("SELECT * FROM {}", source.table("PROCESSES", "globalPid name")?), |row| {
            run.cast.name_process(unpack(row.number(0)).0, &row.text(1));
            Ok(())
        })?;
        let threads = source.table("ThreadNames", "globalTid nameId priority")?;
        source.each(&format!("SELECT globalTid, {} FROM {threads} ORDER BY priority", string("nameId")), |row| {
            let (pid, tid) = unpack(row.number(0));
            run.cast.name_thread(pid, tid, &row.text(1));
            Ok(())
        })?;
        source.each(&format!("SELECT * FROM {}", source.table("TARGET_INFO_GPU", "id name")?), |row| {
            run.cast.name_device(row.number(0), &Agent { is_cpu: false, name: &row.text(1), vendor: "NVIDIA" });
            Ok(())
        })?;
        source.each(&format!("SELECT * FROM {}", source.table("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId")?), |row| {
            self.devices.extend(row.optional(2).map(|gpu| ((row.number(0), row.number(1)), gpu)));
            Ok(())
        })
    }

    fn calls(&mut self, table: &str) -> Result<(), Stop> {
        let stem =
            table.trim_start_matches("CUPTI_ACTIVITY_KIND_").split('_').next().unwrap_or_default().to_lowercase();
        let category = match stem.as_str() {
            _ if table.ends_with("OVERHEAD") => "overhead".into(),
            "runtime" | "driver" => "cuda_api".into(),
            other => format!("{other}_api"),
        };
        let rows = self.source.table(table, "start end globalTid correlationId nameId textId")?;
        let sql = format!(
            r#"SELECT start, "end", globalTid, correlationId, {} FROM {rows}"#,
            string("coalesce(nameId, textId)")
        );
        self.source.each(&sql, |row| {
            let ((pid, tid), name) = (unpack(row.number(2)), row.text(4));
            // CUPTI adds the release that brought a function, as in cudaMalloc_v3020.
            let versioned =
                name.rsplit_once("_v").filter(|(_, release)| release.len() >= 4 && release.parse::<u32>().is_ok());
            Ok(self.run.record(&Record {
                pid: Some(pid),
                tid: Some(tid),
                span: row.span(),
                name: versioned.map_or(&*name, |(name, _)| name).into(),
                category: category.as_str().into(),
                link: if category == "cuda_api" { scoped(pid as u64, row.unsigned(3)) } else { 0 },
                ..Record::default()
            })?)
        })
    }

    fn markers(&mut self) -> Result<(), Stop> {
        const THREAD_NAME: i64 = 39;
        const DOMAIN_NAME: i64 = 75;
        let rows = self.source.table(MARKERS, "start end globalTid eventType text textId domainId")?;
        let select = format!(
            r#"SELECT start, "end", globalTid, eventType, coalesce(text, {}), domainId FROM {rows}"#,
            string("textId")
        );
        let (mut domains, mut latest) = (HashMap::default(), 0);
        self.source.each(&format!("{select} WHERE eventType = {DOMAIN_NAME}"), |row| {
            domains.insert((unpack(row.number(2)).0, row.number(5)), row.text(4).into_owned());
            Ok(())
        })?;
        let ends = [MARKERS, KERNELS].map(|table| self.source.table(table, "start end"));
        for rows in ends {
            self.source.each(&format!(r#"SELECT max(coalesce("end", start)) FROM {}"#, rows?), |row| {
                latest = row.number(0).max(latest);
                Ok(())
            })?;
        }
        self.source.each(&select, |row| {
            let ((pid, tid), mut span) = (unpack(row.number(2)), row.span());
            let mut marking =
                Marking { domain: domains.get(&(pid, row.number(5))).map(Into::into), ..Marking::default() };
            // Each second number is for an event from a text file.
            let kind = match row.number(3) {
                34 | 65 => Kind::Mark(marking),
                kind @ (59 | 70 | 60 | 71) => {
                    (marking.range, marking.open) = (matches!(kind, 60 | 71), row.optional(1).is_none());
                    span.end = if marking.open { latest } else { span.end };
                    Kind::Region(marking)
                }
                THREAD_NAME => {
                    self.run.cast.name_thread(pid, tid, &row.text(4));
                    return Ok(());
                }
                _ => return Ok(()),
            };
            let (pid, tid, category) = (Some(pid), Some(tid), "nvtx_marker_api".into());
            Ok(self.run.record(&Record { pid, tid, span, name: row.text(4), category, kind, ..Record::default() })?)
        })
    }

    /// The columns after [`WORK`] are `more`, and then the texts of `strings`. `finish` also gets the numbers of devices.
    fn work(
        &mut self,
        table: &str,
        [more, strings]: [&str; 2],
        finish: impl for<'a> Fn(&Row<'a, '_>, &mut Record<'a>, Lane, &dyn Fn(i64) -> i64),
    ) -> Result<(), Stop> {
        let rows = self.source.table(table, &format!("{WORK} {more} {strings}"))?;
        let columns = WORK.split(' ').chain(more.split_whitespace()).map(crate::sqlite::quoted);
        let columns: Vec<_> = columns.chain(strings.split_whitespace().map(string)).collect();
        self.source.each(&format!("SELECT {} FROM {rows}", columns.join(", ")), |row| {
            let pid = unpack(row.number(2)).0;
            let device = |number| self.devices.get(&(pid, number)).copied().unwrap_or(number);
            let mut record = Record {
                pid: Some(pid),
                span: row.span(),
                link: scoped(pid as u64, row.unsigned(3)),
                ..Record::default()
            };
            finish(&row, &mut record, Lane::new(device(row.number(4)), row.number(5)), &device);
            Ok(self.run.record(&record)?)
        })
    }

    fn kernels(&mut self) -> Result<(), Stop> {
        let sizes = "gridX gridY gridZ blockX blockY blockZ staticSharedMemory dynamicSharedMemory localMemoryPerThread \
            registersPerThread";
        self.work(KERNELS, [sizes, "demangledName shortName mangledName"], |row, record, lane, _| {
            let dispatch = Dispatch {
                symbol: row.text(18),
                grid: std::array::from_fn(|axis| row.unsigned(6 + axis).saturating_mul(row.unsigned(9 + axis))),
                workgroup: [9, 10, 11].map(|index| row.unsigned(index)),
                shared_bytes: row.optional(12).map(|bytes| bytes.wrapping_add(row.number(13)) as u32),
                scratch_bytes: row.optional(14).map(|bytes| bytes as u32),
                registers: [row.number(15) as u32, 0, 0],
                ..Dispatch::default()
            };
            record.name = Some(row.text(16)).filter(|name| !name.is_empty()).unwrap_or_else(|| row.text(17));
            (record.category, record.kind) = ("cuda_kernel_dispatch".into(), Kind::Kernel(lane, dispatch));
        })
    }

    fn copies(&mut self) -> Result<(), Stop> {
        self.work(COPIES, ["copyKind bytes srcDeviceId dstDeviceId", ""], |row, record, lane, device| {
            // Arrays and peers are devices, and 11 to 13 are migrations of unified memory.
            let name = match row.number(6) {
                1 | 3 | 11 => copies::HOST_TO_DEVICE,
                2 | 4 | 12 => copies::DEVICE_TO_HOST,
                5..=8 | 10 | 13 => copies::DEVICE_TO_DEVICE,
                9 => copies::HOST_TO_HOST,
                _ => copies::UNKNOWN,
            };
            let mut movement = Movement::named(name, lane.device, row.unsigned(7));
            if name == copies::DEVICE_TO_DEVICE {
                [movement.from, movement.to] =
                    [8, 9].map(|index| Some(row.optional(index).map_or(lane.device, device)));
            }
            (record.name, record.category, record.kind) =
                (name.into(), "cuda_memory_copy".into(), Kind::Transfer(lane, movement));
        })
    }

    fn device_spans(&mut self, table: &str, name: &'static str, category: &'static str) -> Result<(), Stop> {
        self.work(table, ["bytes", ""], |row, record, lane, _| {
            record.arguments = row.optional(6).map_or("".into(), |bytes| format!(r#"{{"bytes":{bytes}}}"#).into());
            (record.name, record.category, record.kind) = (name.into(), category.into(), Kind::DeviceSpan(lane));
        })
    }

    fn memory(&mut self) -> Result<(), Stop> {
        self.work(MEMORY, ["memoryOperationType address bytes memKind", ""], |row, record, lane, _| {
            // The first two kinds are pageable and pinned.
            let device = Some(lane.device).filter(|_| !matches!(row.optional(9), Some(0 | 1)));
            record.name = if row.number(6) == 0 { "ALLOC" } else { "FREE" }.into();
            record.category = "cuda_memory_allocate".into();
            record.kind =
                Kind::Memory(Memory { device, address: row.unsigned(7), bytes: row.unsigned(8), ..Memory::default() });
        })
    }

    fn metrics(&mut self) -> Result<(), Stop> {
        let readings = self.source.table(METRICS, "timestamp typeId metricId value")?;
        let names = self.source.table("TARGET_INFO_GPU_METRICS", "typeId metricId metricName")?;
        let sql = format!(
            "SELECT timestamp, typeId & 255, coalesce(metricName, 'metric ' || metricId), value
            FROM {readings} LEFT JOIN {names} USING (typeId, metricId) WHERE value NOT NULL"
        );
        self.source.each(&sql, |row| {
            let reading = Reading { device: row.optional(1), value: row.real(3).unwrap_or(0.0), unit: "".into() };
            let (span, kind) = (Span { start: row.number(0), end: row.number(0) }, Kind::Reading(reading));
            Ok(self.run.record(&Record {
                span,
                name: row.text(2),
                category: "gpu_metrics".into(),
                kind,
                ..Record::default()
            })?)
        })
    }
}
