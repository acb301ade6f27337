//! A set's perf events, in groups that the kernel schedules and reads as one.
//!
//! A snapshot holds what `read` gives for each group, end to end: the number of members, the time enabled, the time
//! running, and each member's count.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;

use super::open::{self, Place, explain};
use super::page::{self, Page};
use super::{Encoding, Home, Part};
use crate::{Domain, Error, Kind, Options, Reading, Result, Target, Value, root};

pub const HEADER_WORDS: usize = 3;
const SLACK_NS: i64 = 50_000;

/// Events of one bundle share a group where their PMUs allow it.
pub type Bundle = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow {
    pub period: u64,
    pub signal: i32,
}

pub struct Groups {
    options: Options,
    /// The thread that the set was made on, for the kernel and for [`page::this_thread`].
    home: (i32, usize),
    places: Vec<Place>,
    pub list: Vec<Group>,
    counters: Vec<Counter>,
    /// The kernel refused its own domain, and an event counts less for that.
    pub is_user_only: bool,
}

pub struct Group {
    key: Key,
    pub place: Place,
    pub members: Vec<OwnedFd>,
    /// What each was opened with.
    attributes: Vec<sys::perf_event_attr>,
    /// One for each member, or the group is read by a system call.
    pages: Vec<Page>,
    pub offset: usize,
    waits_for_exec: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    bundle: Bundle,
    /// `None` for the cores' one PMU and for the software events that join it.
    pmu: Option<u32>,
    is_led: bool,
}

/// A group and a member of it.
type Member = (usize, usize);

struct Counter {
    identity: (Encoding, Bundle, Option<Overflow>),
    /// Each is scaled apart. One has a member for each CPU, or kind of core, of which a thread is on one at a time.
    tallies: Vec<Vec<Member>>,
}

/// What to go back to if an event cannot be added whole.
pub struct Mark(usize, Vec<usize>);

impl Groups {
    pub fn new(options: Options) -> Self {
        let home = (rustix::thread::gettid().as_raw_pid(), page::this_thread());
        Self { options, home, places: vec![], list: vec![], counters: vec![], is_user_only: false }
    }

    /// Not for a running process: an event for each of its threads on each CPU would be too many.
    pub fn splits_children(&self) -> bool {
        let Options { per_thread, inherit, target, .. } = self.options;
        per_thread && inherit && matches!(target, Target::ThisThread | Target::Thread(_) | Target::Command(_))
    }

    pub fn words(&self) -> usize {
        self.list.iter().map(|group| HEADER_WORDS + group.members.len()).sum()
    }

    pub fn mark(&self) -> Mark {
        Mark(self.counters.len(), self.list.iter().map(|group| group.members.len()).collect())
    }

    pub fn go_back_to(&mut self, Mark(counters, sizes): &Mark) {
        self.counters.truncate(*counters);
        self.list.truncate(sizes.len());
        for (group, size) in self.list.iter_mut().zip(sizes) {
            group.pages.truncate(*size);
            group.members.truncate(*size);
            group.attributes.truncate(*size);
        }
        self.lay_out();
    }

    fn lay_out(&mut self) {
        self.list.iter_mut().fold(0, |offset, group| {
            group.offset = offset;
            offset + HEADER_WORDS + group.members.len()
        });
    }

    /// Gives the counter's index. After an error, go back to a mark.
    pub fn add(&mut self, encoding: &Encoding, bundle: Bundle, overflow: Option<Overflow>) -> Result<usize> {
        let identity = (encoding.clone(), bundle, overflow);
        if let Some(same) = self.counters.iter().position(|counter| counter.identity == identity && overflow.is_none())
        {
            return Ok(same);
        }
        open::check_seccomp()?;
        if self.places.is_empty() {
            self.places = self.find_places()?;
        }
        let mut tallies: Vec<(Place, Vec<Member>)> = Vec::new();
        for part in &encoding.parts {
            let places = match (encoding.cpu, &part.home) {
                (Some(cpu), _) => vec![Place { task: -1, cpu }],
                (None, Home::Uncore(cpus)) => cpus.iter().map(|&cpu| Place { task: -1, cpu }).collect(),
                // The kernel reports an inherited event's end only if the event is bound to a CPU.
                (None, _) if self.splits_children() => {
                    root::online_cpus().into_iter().map(|cpu| Place { cpu, ..self.places[0] }).collect()
                }
                (None, _) => self.places.clone(),
            };
            let is_hybrid = matches!(part.home, Home::SomeCores(_));
            for place in places {
                let member = match self.open(&identity, part, place) {
                    Ok(member) => member,
                    Err((Errno::SRCH, _)) if self.places.len() > 1 => continue,
                    // A CPU is of one kind, and refuses the others' events.
                    Err((Errno::NOENT, _)) if is_hybrid && place.cpu != -1 => continue,
                    Err((_, error)) => return Err(error),
                };
                match tallies.iter_mut().find(|tally| place.task != -1 && tally.0.task == place.task) {
                    Some(tally) => tally.1.push(member),
                    None => tallies.push((place, vec![member])),
                }
            }
        }
        if tallies.is_empty() {
            return Err(Error::unavailable("no CPU or live thread of the target counts it", ""));
        }
        self.counters.push(Counter { identity, tallies: tallies.into_iter().map(|tally| tally.1).collect() });
        self.lay_out();
        Ok(self.counters.len() - 1)
    }

    fn find_places(&self) -> Result<Vec<Place>> {
        let of_task = |task| Place { task, cpu: -1 };
        Ok(match self.options.target {
            Target::ThisThread => vec![of_task(self.home.0)],
            Target::Thread(task) | Target::Command(task) => vec![of_task(task)],
            Target::Cpu(cpu) if root::online_cpus().contains(&cpu) => vec![Place { task: -1, cpu }],
            Target::Cpu(cpu) => return Err(Error::unavailable(format!("no CPU {cpu} is online"), "")),
            Target::Machine => root::online_cpus().into_iter().map(|cpu| Place { task: -1, cpu }).collect(),
            Target::Process(pid) => {
                let threads = root::names_in(format!("/proc/{pid}/task").as_ref());
                let places: Vec<_> = threads.iter().filter_map(|tid| tid.parse().ok()).map(of_task).collect();
                if places.is_empty() {
                    return Err(Error::unavailable(format!("there is no process {pid}"), ""));
                }
                places
            }
        })
    }

    fn open(
        &mut self,
        identity: &(Encoding, Bundle, Option<Overflow>),
        part: &Part,
        place: Place,
    ) -> Result<Member, (Errno, Error)> {
        let (encoding, bundle, overflow) = identity;
        let pmu = match part.home {
            Home::Software | Home::Core => None,
            Home::SomeCores(pmu) => Some(pmu),
            Home::Task | Home::Uncore(_) => Some(part.kind),
        };
        let leader = part.leader();
        let key = Key { bundle: if leader.is_some() { 0 } else { *bundle }, pmu, is_led: leader.is_some() };
        let find = |groups: &Self| groups.list.iter().position(|group| group.key == key && group.place == place);
        match (leader, find(self)) {
            (Some(leader), Some(group)) if leader == *part => return Ok((group, 0)),
            (Some(leader), None) if leader != *part => _ = self.open(identity, &leader, place)?,
            _ => {}
        }
        let group = find(self);
        let (follows_task, is_in_kernel) = (place.task != -1, encoding.happens_in_kernel());
        let waits_for_exec = follows_task && matches!(self.options.target, Target::Command(_));
        let is_own = follows_task && self.options.target == Target::ThisThread && !self.options.inherit;
        let reads_itself = is_own && part.is_on_cores() && !key.is_led;
        let attempt = |domain, group: Option<usize>| {
            let mut attributes = part.attributes(domain, encoding.precise);
            attributes.read_format =
                (sys::PERF_FORMAT_GROUP | sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING)
                    .into();
            attributes.set_disabled(group.is_none().into());
            attributes.set_enable_on_exec((group.is_none() && waits_for_exec).into());
            attributes.set_inherit((follows_task && self.options.inherit).into());
            attributes.set_inherit_stat((follows_task && self.splits_children()).into());
            attributes.sample_period = overflow.map_or(0, |overflow| overflow.period);
            attributes.config1 = part.config[1] | if reads_itself { page::request() } else { 0 };
            open::open(&mut attributes, place, group.map(|group| &self.list[group].members[0]))
                .map(|file| (file, attributes))
        };
        let chosen = encoding.domain.or(if is_in_kernel { Some(Domain::ALL) } else { self.options.domain });
        let mut domain = chosen.unwrap_or(Domain::ALL);
        let mut opened = attempt(domain, group);
        if chosen.is_none() && matches!(opened, Err(Errno::ACCESS | Errno::PERM)) {
            domain = Domain::USER;
            opened = attempt(domain, group);
        }
        let (mut file, attributes) = opened.map_err(|errno| match group {
            Some(_) if matches!(errno, Errno::INVAL | Errno::TOOBIG) && attempt(domain, None).is_ok() => {
                (errno, Error::Conflict)
            }
            _ => (errno, explain(errno, part, place.task, domain.kernel)),
        })?;
        self.is_user_only |= chosen.is_none() && domain == Domain::USER && encoding.heeds_domain();
        if self.options.lowest_descriptor > file.as_raw_fd() {
            match rustix::io::fcntl_dupfd_cloexec(&file, self.options.lowest_descriptor) {
                Ok(moved) => file = moved,
                Err(errno) if self.options.spares_low_descriptors => {
                    return Err((errno, explain(Errno::MFILE, part, place.task, false)));
                }
                Err(_) => {}
            }
        }
        if let Some(Overflow { signal, .. }) = *overflow {
            let thread = if is_own { place.task } else { self.home.0 };
            open::signal_overflows(&file, thread, signal).map_err(|error| (Errno::IO, error))?;
        }
        let index = group.unwrap_or_else(|| {
            self.list.push(Group {
                key,
                place,
                members: vec![],
                attributes: vec![],
                pages: vec![],
                offset: 0,
                waits_for_exec,
            });
            self.list.len() - 1
        });
        let group = &mut self.list[index];
        if reads_itself && group.pages.len() == group.members.len() {
            group.pages.extend(Page::map(&file));
        }
        group.members.push(file);
        group.attributes.push(attributes);
        Ok((index, group.members.len() - 1))
    }

    pub fn descriptors(&self, counter: usize) -> impl Iterator<Item = RawFd> {
        let members = self.counters[counter].tallies.iter().flatten();
        members.map(|&(group, member)| self.list[group].members[member].as_raw_fd())
    }

    /// Where a snapshot has the counter, if it is one word that needs no scale.
    pub fn word_of(&self, counter: usize) -> Option<usize> {
        let Counter { identity: (encoding, ..), tallies } = &self.counters[counter];
        let [members] = &tallies[..] else { return None };
        let [(group, member)] = members[..] else { return None };
        encoding.scale.is_none().then(|| self.list[group].offset + HEADER_WORDS + member)
    }

    pub fn set_enabled(&mut self, is_on: bool) -> Result<()> {
        self.list.iter_mut().try_for_each(|group| match std::mem::take(&mut group.waits_for_exec) && is_on {
            true => Ok(()),
            false => open::set_enabled(&group.members[0], is_on),
        })
    }

    /// `needs_times` rules out reading the CPU's registers, which gives the times of the last context switch.
    #[inline]
    pub fn read(&self, words: &mut [u64], needs_times: bool) -> Result<()> {
        for group in &self.list {
            let words = &mut words[group.offset..][..HEADER_WORDS + group.members.len()];
            let has_pages = group.pages.len() == group.members.len() && !needs_times;
            if !(has_pages && page::this_thread() == self.home.1 && group.read_registers(words).is_some()) {
                group.ask_kernel(words)?;
            }
        }
        Ok(())
    }

    pub fn reading(&self, counter: usize, kind: Kind, before: &[u64], after: &[u64]) -> Result<Reading> {
        let Counter { identity: (encoding, ..), tallies } = &self.counters[counter];
        let growth = |word: usize| after[word].wrapping_sub(before[word]).cast_signed();
        let (mut total, mut all_enabled, mut all_running) = (0_i64, 0, 0);
        for members in tallies {
            let (mut count, mut enabled, mut running) = (0_i64, 0, 0);
            for &(group, member) in members {
                let (header, word) = (self.list[group].offset, self.list[group].offset + HEADER_WORDS + member);
                count = count.wrapping_add(if kind == Kind::Level { after[word].cast_signed() } else { growth(word) });
                (enabled, running) = (enabled.max(growth(header + 1)), running + growth(header + 2));
            }
            // Each member is switched on by its own call, so their times differ by a little.
            let takes_turns = encoding.parts.iter().any(Part::is_on_cores);
            if members.len() > 1 && (!takes_turns || (enabled - running < SLACK_NS && running > 0)) {
                running = enabled;
            }
            if (1..enabled).contains(&running) && kind != Kind::Level {
                count = (i128::from(count) * i128::from(enabled) / i128::from(running)) as i64;
            }
            (total, all_enabled, all_running) =
                (total.wrapping_add(count), all_enabled + enabled, all_running + running);
        }
        let share = match all_running {
            running if running >= all_enabled => 1.0,
            ..=0 => return Err(Error::NeverScheduled),
            running => running as f64 / all_enabled as f64,
        };
        let value = encoding.scale.map_or(Value::Integer(total), |scale| Value::Real(total as f64 * scale));
        Ok(Reading { value, share })
    }
}

impl Group {
    /// Whether it counts the same events, on another CPU or this one.
    pub fn is_like(&self, other: &Self) -> bool {
        self.key == other.key && self.place.task == other.place.task
    }

    /// The same events for one thread alone, running, and with this group's place in a snapshot.
    pub fn copy_for(&self, task: i32) -> Option<Self> {
        let (place, mut members) = (Place { task, cpu: -1 }, Vec::new());
        for mut attributes in self.attributes.iter().copied() {
            attributes.set_disabled(0);
            attributes.set_enable_on_exec(0);
            attributes.set_inherit(0);
            attributes.set_inherit_stat(0);
            members.push(open::open(&mut attributes, place, members.first()).ok()?);
        }
        Some(Self { place, members, attributes: vec![], pages: vec![], ..*self })
    }

    #[inline]
    fn read_registers(&self, words: &mut [u64]) -> Option<()> {
        let (header, counts) = words.split_at_mut(HEADER_WORDS);
        for (page, count) in self.pages.iter().zip(counts) {
            (*count, header[1]) = page.read()?;
        }
        header[2] = header[1];
        Some(())
    }

    #[inline]
    pub fn ask_kernel(&self, words: &mut [u64]) -> Result<()> {
        let mut attempts = 0;
        loop {
            match rustix::io::read(&self.members[0], bytemuck::cast_slice_mut::<_, u8>(words)) {
                // A program that closes the descriptor may open a file of its own under that number.
                Ok(len) if len == size_of_val(words) && words[0] == self.members.len() as u64 => {
                    crate::own_reads::add(len);
                    return Ok(());
                }
                // A child's copy of the group is being made or taken apart.
                Err(Errno::CHILD | Errno::INTR) if attempts < 10_000 => std::thread::yield_now(),
                outcome => return Err(read_failure(outcome)),
            }
            attempts += 1;
        }
    }
}

#[cold]
fn read_failure(outcome: Result<usize, Errno>) -> Error {
    Error::failed(
        "reading perf events",
        outcome.map_or_else(|errno| errno.to_string(), |_| "the descriptor is no longer a counter's".into()),
    )
}
