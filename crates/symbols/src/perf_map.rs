//! The names that a JIT leaves in `/tmp/perf-PID.map`: a start and a size in hexadecimal, and a name, on each line.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::time::SystemTime;

use crate::binary::open_plain;

const SIZE_LIMIT: u64 = 1 << 30;

pub struct PerfMap {
    names: BTreeMap<u64, Option<String>>,
    /// How many lines could not be read, and the number of the first.
    pub bad_lines: Option<(u64, u64)>,
}

impl PerfMap {
    pub fn path(pid: u32) -> String {
        format!("/tmp/perf-{pid}.map")
    }

    /// Keeps only the names of `addresses`. A file last written before `since` is of an earlier process.
    pub fn read(pid: u32, since: SystemTime, addresses: impl IntoIterator<Item = u64>) -> Option<Self> {
        let file = open_plain(Self::path(pid).as_ref()).ok()?;
        (file.metadata().ok()?.modified().ok()? >= since)
            .then(|| Self::parse(BufReader::new(file.take(SIZE_LIMIT)), addresses))
    }

    /// Where code was replaced, the later line wins.
    fn parse(text: impl BufRead, addresses: impl IntoIterator<Item = u64>) -> Self {
        let mut map = Self { names: addresses.into_iter().map(|address| (address, None)).collect(), bad_lines: None };
        for (number, line) in (1..).zip(text.split(b'\n').map_while(Result::ok)) {
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_start_matches('\u{feff}').trim();
            match entry(line) {
                Some((start, size, name)) => {
                    map.names
                        .range_mut(start..start.saturating_add(size))
                        .for_each(|(_, slot)| *slot = Some(name.into()));
                }
                None if line.is_empty() => {}
                None => map.bad_lines.get_or_insert((0, number)).0 += 1,
            }
        }
        map
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        self.names.get(&address)?.as_deref()
    }
}

fn entry(line: &str) -> Option<(u64, u64, &str)> {
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16).ok();
    let (start, rest) = line.split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    Some((hex(start)?, hex(size)?, name.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_runtimes_and_editors_write() {
        let text = "\u{feff}1000 10 old\r\n\r\nsymbols\n0x1008\t0XA  JS:*new file.js:1\n2A00 1";
        let map = PerfMap::parse(text.as_bytes(), [0x1007, 0x1008, 0x1012]);
        assert_eq!(
            [0x1007, 0x1008, 0x1012].map(|address| map.name(address)),
            [Some("old"), Some("JS:*new file.js:1"), None]
        );
        assert_eq!(map.bad_lines, Some((2, 3)));
    }
}
