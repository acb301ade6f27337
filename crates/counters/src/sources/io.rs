//! The kernel's account of a process's I/O. A pid means nothing under another root, so this is never re-rooted.

use std::path::PathBuf;

use rustix::io::Errno;

use super::file::{KernelFile, refusal, require};
use super::table::{Method, Table};
use super::{Component, Meter, Source};
use crate::{Error, Info, Kind, Result, Target, Value, own_reads};

pub static COMPONENT: Component = Component::new("io", "Bytes and calls of a process's reading and writing", load);

/// In the file's order.
const LINES: [(&str, &str, &str); 7] = [
    ("rchar", "B", "Bytes read by system calls, from anything"),
    ("wchar", "B", "Bytes written by system calls, to anything"),
    ("syscr", "", "System calls that read"),
    ("syscw", "", "System calls that write"),
    ("read_bytes", "B", "Bytes fetched from storage"),
    ("write_bytes", "B", "Bytes sent, or due to be sent, to storage"),
    ("cancelled_write_bytes", "B", "Bytes that were due for storage, and were deleted first"),
];
const BYTES_READ: usize = 0;
const READ_CALLS: usize = 2;
/// Every line, with 20 digits.
const LONGEST_FILE: usize = 256;
const OWN_FILE: &str = "/proc/self/io";

struct Line(usize);

fn load() -> Result<Box<dyn Source>> {
    require(OWN_FILE.as_ref(), "mount /proc, and use a kernel built with CONFIG_TASK_IO_ACCOUNTING")?;
    let mut table = Table::new();
    for (line, (name, unit, description)) in LINES.into_iter().enumerate() {
        table.push(Info::new(COMPONENT.name, name, Kind::Count, description).in_unit(unit), Line(line));
    }
    Ok(Box::new(table))
}

impl Method for Line {
    fn meter(table: &'static Table<Self>, target: Target) -> Result<Box<dyn Meter>> {
        let (path, own): (PathBuf, _) = match target {
            // The whole process, as in PAPI.
            Target::ThisThread => (OWN_FILE.into(), Own::Process { most: [i64::MIN; 2] }),
            Target::Process(pid) | Target::Command(pid) if pid == rustix::process::getpid().as_raw_pid() => {
                return Self::meter(table, Target::ThisThread);
            }
            Target::Process(pid) | Target::Command(pid) => (format!("/proc/{pid}/io").into(), Own::Nothing),
            Target::Thread(tid) => {
                let is_own = tid == rustix::thread::gettid().as_raw_pid();
                let own = if is_own { Own::Meter { bytes: 0, calls: 0 } } else { Own::Nothing };
                (format!("/proc/{tid}/task/{tid}/io").into(), own)
            }
            Target::Cpu(_) | Target::Machine => {
                return Err(Error::unavailable("it is kept for tasks, not for CPUs", ""));
            }
        };
        let file = KernelFile::open_or(&path, |errno| match errno {
            Errno::ACCESS | Errno::PERM => {
                Error::unavailable(format!("this user may not read {}", path.display()), "run as its owner, or as root")
            }
            _ => refusal(&path, errno, 'r'),
        })?;
        if matches!(own, Own::Process { .. }) {
            own_reads::keep();
        }
        Ok(Box::new(Account { table, file, lines: vec![], last_line: 0, own }))
    }
}

struct Account {
    table: &'static Table<Line>,
    file: KernelFile,
    lines: Vec<usize>,
    last_line: usize,
    own: Own,
}

/// Which of counting's own reads are taken out of the account.
enum Own {
    Nothing,
    Meter {
        bytes: i64,
        calls: i64,
    },
    /// Another thread's read is in the account a moment before it is known as ours, and a count must not fall.
    Process {
        most: [i64; 2],
    },
}

impl Meter for Account {
    fn add(&mut self, name: &str) -> Result<()> {
        let Line(line) = self.table.entry(name)?.how;
        self.lines.push(line);
        self.last_line = self.last_line.max(line);
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        match self.numbers() {
            Ok(numbers) => {
                values
                    .iter_mut()
                    .zip(&self.lines)
                    .for_each(|(value, &line)| *value = Ok(Value::Integer(numbers[line])));
            }
            Err(error) => values.fill(Err(error)),
        }
    }
}

impl Account {
    #[inline]
    fn numbers(&mut self) -> Result<[i64; LINES.len()]> {
        let (mut buffer, mut numbers) = ([0; LONGEST_FILE], [0; LINES.len()]);
        let ours = own_reads::so_far();
        let text = self.file.read_at(0, &mut buffer)?;
        let mut rest = text;
        for (number, (name, ..)) in numbers.iter_mut().zip(&LINES).take(self.last_line + 1) {
            (*number, rest) =
                first_line(rest, name.len()).ok_or_else(|| self.file.fault(format!("it has no line for {name}")))?;
        }
        match &mut self.own {
            Own::Nothing => {}
            Own::Meter { bytes, calls } => {
                numbers[BYTES_READ] -= *bytes;
                numbers[READ_CALLS] -= *calls;
                (*bytes, *calls) = (*bytes + text.len() as i64, *calls + 1);
            }
            Own::Process { most } => {
                *most = [most[0].max(numbers[BYTES_READ] - ours[0]), most[1].max(numbers[READ_CALLS] - ours[1])];
                [numbers[BYTES_READ], numbers[READ_CALLS]] = *most;
            }
        }
        Ok(numbers)
    }
}

/// Its number, and the lines after it. `str::parse` would take a good part of the system call's time.
#[inline]
fn first_line(text: &[u8], name_length: usize) -> Option<(i64, &[u8])> {
    let (mut number, mut rest) = (0_i64, text.get(name_length..)?.strip_prefix(b": ")?);
    while let [digit @ b'0'..=b'9', more @ ..] = rest {
        (number, rest) = (number.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')), more);
    }
    Some((number, rest.strip_prefix(b"\n")?))
}
