//! What each thread counted. The kernel reports an inherited counter's value when its thread ends.
//!
//! Linux 5.13 to 6.18 omit that report. There a thread gets counters of its own as soon as it is noticed.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;

use perf_event_open_sys::bindings as sys;

use super::groups::{Group, Groups, HEADER_WORDS};
use super::open::{self, Place};
use super::{Encoding, Ring};
use crate::{Domain, Error, Result, root};

/// Of the 516 KiB for each CPU that anyone may lock, what the rings of counts share. A thread's end takes 48 bytes.
const BYTES_A_CPU: usize = 256 << 10;
const NEWS_BYTES: usize = 64 << 10;

/// A thread that a set has counted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thread {
    /// Its id.
    pub tid: i32,
    /// Its last name.
    pub name: String,
}

#[derive(Default)]
pub struct Threads {
    /// Each with its group's index. One group's records come under one lock, so a ring each is free of races.
    ends: Vec<(usize, Ring)>,
    /// One for each CPU.
    news: Vec<(Ring, OwnedFd)>,
    /// It is not inherited, which keeps the kernel from swapping the first thread's counters with a child's.
    _anchor: Option<OwnedFd>,
    /// The time, a thread, and its new name or the thread that it has its name from.
    namings: Vec<(u64, i32, Result<String, i32>)>,
    first_names: HashMap<i32, String>,
    ended: BTreeMap<i32, Vec<u64>>,
    /// Those threads' own counters, where the kernel does not report.
    copies: Option<HashMap<i32, Vec<Group>>>,
    /// Records that did not fit in a ring, and threads that ended before they were noticed.
    pub lost: u64,
}

fn dummy(place: Place, tells_names: bool) -> Result<OwnedFd> {
    let part = &Encoding::software(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into()).parts[0];
    let mut attributes = part.attributes(Domain::USER, 0);
    if tells_names {
        attributes.sample_type = sys::PERF_SAMPLE_TIME.into();
        attributes.set_inherit(1);
        attributes.set_comm(1);
        attributes.set_task(1);
        attributes.set_sample_id_all(1);
    }
    open::open(&mut attributes, place, None).map_err(|errno| open::explain(errno, part, place.task, false))
}

fn map(event: &OwnedFd, bytes: usize) -> Result<Ring> {
    Ring::map(event, bytes.max(rustix::param::page_size()))
        .map_err(|error| Error::unavailable(format!("no memory could be locked: {error}"), "raise ulimit -l"))
}

fn present_name(tid: i32) -> Option<String> {
    root::text(format!("/proc/{tid}/comm").as_ref()).ok()
}

fn kernel_reports_ends() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().unwrap_or(0));
    !((Some(5), Some(13))..(Some(6), Some(19))).contains(&(numbers.next(), numbers.next()))
}

/// One of each group, whose like are on the other CPUs.
fn firsts(groups: &Groups) -> impl Iterator<Item = &Group> {
    let is_first =
        |group: &&Group| !groups.list.iter().any(|other| other.offset < group.offset && other.is_like(group));
    groups.list.iter().filter(|group| group.place.task != -1).filter(is_first)
}

fn add_copies(words: &mut Vec<u64>, copies: &[Group], groups: &Groups) {
    words.resize(groups.words(), 0);
    for copy in copies {
        let mut read = vec![0; HEADER_WORDS + copy.members.len()];
        if copy.ask_kernel(&mut read).is_ok() {
            words[copy.offset..].iter_mut().zip(read).for_each(|(word, value)| *word += value);
        }
    }
}

impl Threads {
    pub fn watch(groups: &Groups) -> Result<Self> {
        let of_tasks = || groups.list.iter().enumerate().filter(|(_, group)| group.place.task != -1);
        let name = |task| (task, present_name(task).unwrap_or_default());
        let first_names = of_tasks().map(|(_, group)| name(group.place.task)).collect();
        let Some(task) = of_tasks().next().map(|(_, group)| group.place.task).filter(|_| groups.splits_children())
        else {
            return Ok(Self { first_names, ..Self::default() });
        };
        let (cpus, has_reports) = (root::online_cpus(), kernel_reports_ends());
        let bytes = BYTES_A_CPU / groups.list.len().div_ceil(cpus.len().max(1)).next_power_of_two();
        let end = |(index, group): (usize, &Group)| Ok((index, map(&group.members[0], bytes)?));
        let news = |cpu| dummy(Place { task, cpu }, true).and_then(|event| Ok((map(&event, NEWS_BYTES)?, event)));
        Ok(Self {
            ends: of_tasks().filter(|_| has_reports).map(end).collect::<Result<_>>()?,
            copies: (!has_reports).then(HashMap::new),
            news: cpus.into_iter().map(news).collect::<Result<_>>()?,
            _anchor: Some(dummy(Place { task, cpu: -1 }, false)?),
            first_names,
            ..Self::default()
        })
    }

    pub fn drain(&mut self, groups: &Groups) {
        let low = |word: u64| word as i32;
        let high = |word: u64| (word >> 32) as i32;
        for (index, ring) in &mut self.ends {
            each_record(ring, |kind, words| match (kind, words) {
                (sys::PERF_RECORD_READ, [ids, values @ ..]) => {
                    let own = self.ended.entry(high(*ids)).or_insert_with(|| vec![0; groups.words()]);
                    let group = &groups.list[*index];
                    let own = own.iter_mut().skip(group.offset).take(HEADER_WORDS + group.members.len());
                    own.zip(values).for_each(|(own, value)| *own += value);
                }
                (sys::PERF_RECORD_LOST, [_, count, ..]) => self.lost += count,
                _ => {}
            });
        }
        let (mut born, mut dead) = (Vec::new(), Vec::new());
        for (ring, _) in &mut self.news {
            each_record(ring, |kind, words| match (kind, words) {
                (sys::PERF_RECORD_FORK, [_, tids, .., at]) => {
                    born.push(low(*tids));
                    self.namings.push((*at, low(*tids), Err(high(*tids))));
                }
                (sys::PERF_RECORD_EXIT, [_, tids, ..]) => dead.push(low(*tids)),
                (sys::PERF_RECORD_COMM, [ids, name @ .., at]) => {
                    let name = bytemuck::cast_slice::<_, u8>(name).split(|byte| *byte == 0).next().unwrap_or_default();
                    self.namings.push((*at, high(*ids), Ok(String::from_utf8_lossy(name).into())));
                }
                _ => {}
            });
        }
        let Some(copies) = &mut self.copies else { return };
        let firsts = if born.is_empty() { vec![] } else { Vec::from_iter(firsts(groups)) };
        for tid in born {
            match firsts.iter().map(|group| group.copy_for(tid)).collect() {
                Some(own) => _ = copies.insert(tid, own),
                None => self.lost += 1,
            }
        }
        for (tid, own) in dead.into_iter().filter_map(|tid| copies.remove_entry(&tid)) {
            add_copies(self.ended.entry(tid).or_default(), &own, groups);
        }
    }

    /// Splits the words of a snapshot. What no thread has stays with the first.
    pub fn split(&mut self, groups: &Groups, total: &[u64]) -> Vec<(Thread, Vec<u64>)> {
        let mut names = self.first_names.clone();
        self.namings.sort_by_key(|naming| naming.0);
        for (_, tid, naming) in &self.namings {
            let name = naming.clone().unwrap_or_else(|parent| names.get(&parent).cloned().unwrap_or_default());
            names.insert(*tid, name);
        }
        let mut all = self.ended.clone();
        self.copies.iter().flatten().for_each(|(tid, own)| add_copies(all.entry(*tid).or_default(), own, groups));
        let taken: Vec<u64> = (0..total.len()).map(|word| all.values().map(|words| words[word]).sum()).collect();
        for first in firsts(groups) {
            let own = all.entry(first.place.task).or_insert_with(|| vec![0; total.len()]);
            let likes = || groups.list.iter().filter(|group| group.is_like(first));
            for word in 0..HEADER_WORDS + first.members.len() {
                let [all, others] = [total, &taken].map(|words| likes().map(move |group| words[group.offset + word]));
                // Each CPU's time enabled is the whole time.
                let rest = match word {
                    1 => all.max().unwrap_or(0).saturating_sub(others.max().unwrap_or(0)),
                    _ => all.sum::<u64>().saturating_sub(others.sum()),
                };
                own[first.offset + word] += rest;
            }
        }
        let thread = |tid| Thread { tid, name: names.get(&tid).cloned().unwrap_or_default() };
        all.into_iter().map(|(tid, words)| (thread(tid), words)).collect()
    }
}

/// Gives each record's type, and its words after the header.
fn each_record(ring: &mut Ring, mut take: impl FnMut(u32, &[u64])) {
    ring.refresh();
    while let Some(header) = ring.word(0) {
        ring.take(((header >> 48) as usize).max(8), &mut Vec::new(), |bytes| {
            let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
            take(header as u32, &words[1..]);
        });
    }
}
