//! What the kernel keeps for each process. Only a value that has changed is journalled.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;

use tachos_journal::Frame;

use super::{Living, trace_time};

const MIB: f64 = (1 << 20) as f64;
/// `status` grows with the number of CPUs and of groups.
const FILE_LIMIT: usize = 16 << 10;

type Values = Vec<(&'static str, &'static str, f64)>;

/// One call reads any of these files whole.
fn read<'a>(path: &str, buffer: &'a mut [u8; FILE_LIMIT]) -> &'a [u8] {
    let length = File::open(path).and_then(|mut file| file.read(buffer)).unwrap_or(0);
    &buffer[..length]
}

fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.split_whitespace().next()?.parse().ok()
}

fn after(key: &str, text: &[u8]) -> Option<f64> {
    text.split(|byte| *byte == b'\n').find_map(|line| number(line.strip_prefix(key.as_bytes())?))
}

fn frame(process: u32, values: Values) -> Frame<'static> {
    let values = values.into_iter().map(|(name, unit, value)| (name.into(), unit.into(), value)).collect();
    Frame::Usage { process, at: trace_time(), values }
}

#[derive(Default)]
pub struct Accounts(HashMap<u32, Values>);

impl Accounts {
    pub fn look(&mut self, living: &Living, send: &mut impl FnMut(Frame<'static>)) {
        let before = std::mem::take(&mut self.0);
        for &(process, pid) in living {
            let (values, last) = (accounts(pid), before.get(&process).map_or(&[][..], Vec::as_slice));
            let changed: Values = values.iter().filter(|value| !last.contains(value)).copied().collect();
            if !changed.is_empty() {
                send(frame(process, changed));
            }
            self.0.insert(process, values);
        }
    }
}

/// What cannot be read is left out: a process that has just ended has no memory, and a setuid one hides its I/O.
fn accounts(pid: u32) -> Values {
    let mut buffers = [[0; FILE_LIMIT]; 3];
    let mut files = ["stat", "status", "io"].iter().zip(&mut buffers);
    let [stat, status, io] = std::array::from_fn(|_| {
        files.next().map_or(&[][..], |(name, buffer)| read(&format!("/proc/{pid}/{name}"), buffer))
    });
    // Numbered as in proc(5). The name, which is the second, may hold anything.
    let fields = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let field = |place: usize| number(fields.split(|byte| *byte == b' ').nth(place - 2)?);
    let seconds = |place| Some(field(place)? / rustix::param::clock_ticks_per_second() as f64);
    let memory = |key| Some(after(key, status)? / 1024.0);
    let traffic = |key| Some(after(key, io)? / MIB);
    let all = [
        ("process_page", "MiB", memory("VmRSS:")),
        ("process_memory_hwm", "MiB", memory("VmHWM:")),
        ("process_virtual_memory", "MiB", memory("VmSize:")),
        ("process_page_fault", "", field(10).zip(field(12)).map(|(minor, major)| minor + major)),
        ("process_user_cpu_time", "s", seconds(14)),
        ("process_kernel_cpu_time", "s", seconds(15)),
        ("process_io_read", "MiB", traffic("rchar:")),
        ("process_io_write", "MiB", traffic("wchar:")),
        ("process_disk_read", "MiB", traffic("read_bytes:")),
        ("process_disk_write", "MiB", traffic("write_bytes:")),
    ];
    all.into_iter().filter_map(|(name, unit, value)| Some((name, unit, value?))).collect()
}

/// The kernel keeps these only for each thread, so they cost more, and have a pace of their own.
#[derive(Default)]
pub struct Switches(HashMap<u32, Threads>);

#[derive(Default)]
struct Threads {
    latest: HashMap<String, f64>,
    total: f64,
}

impl Switches {
    pub fn look(&mut self, living: &Living, send: &mut impl FnMut(Frame<'static>)) {
        let (mut before, mut buffer) = (std::mem::take(&mut self.0), [0; _]);
        for &(process, pid) in living {
            let last = before.remove(&process).unwrap_or_default();
            let mut threads = Threads { latest: HashMap::new(), total: last.total };
            for task in std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let path = format!("{}/status", task.path().display());
                let status = read(&path, &mut buffer);
                let [waits, preemptions] =
                    ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(|key| after(key, status));
                if let Some(count) = waits.zip(preemptions).map(|(waits, preemptions)| waits + preemptions) {
                    threads.total += (count - last.latest.get(&path).unwrap_or(&0.0)).max(0.0);
                    threads.latest.insert(path, count);
                }
            }
            if threads.total != last.total {
                send(frame(process, vec![("process_context_switch", "", threads.total)]));
            }
            self.0.insert(process, threads);
        }
    }
}
