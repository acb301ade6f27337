//! Finds a job among the inputs: the traces of its ranks, on one clock, and what is amiss with them.

use std::collections::BTreeMap;
use std::path::Path;

use tachos_analysis::ranks::{Aligner, Combiner, Witness};
use tachos_trace::ranks::{Clock, Meeting, Numbers, Rank};
use tachos_trace::{Note, Recording, Span, State, Trace};

use super::Input;
use super::inputs::is_database;

const OPENING_THREADS: usize = 8;

/// The name of a rank's trace in a job's folder.
pub fn rank_file(rank: u32) -> String {
    format!("rank-{rank}.db")
}

/// Of a trace that is named so, or of its journal.
pub fn rank_in_name(file: &Path) -> Option<u32> {
    let (rank, ending) = file.file_name()?.to_str()?.strip_prefix("rank-")?.split_once(".db")?;
    rank.parse().ok().filter(|_| ending.is_empty() || ending.starts_with(".journal"))
}

pub struct Member<'a> {
    pub input: &'a Input,
    pub clock: Clock,
    pub has_counts: bool,
    rank: Rank,
    hostname: String,
    recording: Recording,
}

impl Member<'_> {
    fn witness<'a>(&'a self, meetings: &'a [(Meeting, u64, Span)]) -> Witness<'a> {
        let Recording { start_ns: start, start_unix_ns: unix_start, .. } = self.recording;
        Witness { rank: self.rank.number, hostname: &self.hostname, start, unix_start, meetings }
    }
}

/// A job with no collective gets a trial, which shows whether its wall clocks agree with its messages.
fn aligner_for(members: &BTreeMap<u32, Member<'_>>) -> Aligner {
    let mut trial = Aligner::default();
    for (index, member) in members.values().enumerate() {
        let meetings = Trace::open(&member.input.path).and_then(|trace| trace.meetings()).unwrap_or_default();
        if index == 0 && (meetings.is_empty() || meetings.iter().any(|(meeting, ..)| *meeting == Meeting::All)) {
            break;
        }
        trial.align(&member.witness(&meetings));
    }
    trial.retry().unwrap_or_default()
}

#[derive(Default)]
pub struct Job<'a> {
    /// By rank. Where the inputs are of several folders, folder by folder.
    pub members: Vec<Member<'a>>,
    /// The inputs that are no rank's.
    pub others: Vec<Input>,
    pub notes: Vec<Note>,
    /// `None` unless the inputs are a single job, and nothing else.
    pub combined: Option<Combiner>,
}

/// `None` for a trace that is not of one rank.
fn member(input: &Input) -> tachos_trace::Result<Option<Member<'_>>> {
    let trace = Trace::open(&input.path)?;
    let mut placements = trace.placements()?.into_iter();
    let Some((Some(rank), hostname)) = placements.next().map(|first| (first.rank, first.hostname)) else {
        return Ok(None);
    };
    if placements.any(|other| other.rank.is_none_or(|other| other.number != rank.number)) || !trace.clocks()?.is_empty()
    {
        return Ok(None);
    }
    let has_counts = trace.has_counts()?;
    Ok(trace.provenance()?.recording.map(|recording| Member {
        input,
        clock: Clock::default(),
        has_counts,
        rank,
        hostname,
        recording,
    }))
}

/// Opening a trace takes a millisecond or two, so several are opened at a time.
fn members<'a>(inputs: &'a [Input]) -> Vec<tachos_trace::Result<Option<Member<'a>>>> {
    let read = |input: &'a Input| {
        if rank_in_name(&input.name).is_some() || is_database(&input.path) { member(input) } else { Ok(None) }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(OPENING_THREADS);
    std::thread::scope(|scope| {
        let parts = inputs.chunks(inputs.len().div_ceil(threads).max(1));
        let workers: Vec<_> = parts.map(|part| scope.spawn(move || Vec::from_iter(part.iter().map(read)))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("reading does not panic")).collect()
    })
}

fn ranks(numbers: impl IntoIterator<Item = u32>) -> Option<String> {
    let numbers = Numbers(numbers.into_iter().collect());
    (!numbers.0.is_empty()).then(|| format!("rank{} {numbers}", if numbers.0.len() > 1 { "s" } else { "" }))
}

impl<'a> Job<'a> {
    /// `is_thorough` says whether the members' pages are all to be read, given their bytes and whether any has counts.
    pub fn find(inputs: &'a [Input], is_thorough: impl FnOnce(u64, bool) -> bool) -> Self {
        let (mut job, mut folders) = (Self::default(), BTreeMap::<_, (Vec<Member<'a>>, Vec<u32>)>::new());
        for (input, found) in inputs.iter().zip(members(inputs)) {
            match (found, rank_in_name(&input.name)) {
                (Ok(Some(member)), _) => folders.entry(input.name.parent()).or_default().0.push(member),
                (Err(error), Some(rank)) if inputs.len() > 1 => {
                    job.leave_out(rank, input, &error);
                    folders.entry(input.name.parent()).or_default().1.push(rank);
                }
                _ => job.others.push(input.clone()),
            }
        }
        let all = || folders.values().flat_map(|(members, _)| members);
        if all().next().is_none() {
            return Self { others: inputs.into(), ..Self::default() };
        }
        let bytes = all().map(|member| member.input.path.metadata().map_or(0, |file| file.len())).sum();
        let (is_thorough, mut combined) =
            (is_thorough(bytes, all().any(|member| member.has_counts)), Combiner::default());
        if folders.len() > 1 {
            job.note(
                format!("the inputs are of {} jobs, whose ranks of one number count together", folders.len()),
                "read one job at a time",
            );
        }
        let is_single = folders.len() == 1;
        for (members, damaged) in folders.into_values() {
            job.add(members, &damaged, is_thorough, &mut combined);
        }
        Self { combined: is_single.then_some(combined), ..job }
    }

    fn note(&mut self, cause: String, fix: &str) {
        self.notes.push(Note { source: "job".into(), cause, fix: fix.into() });
    }

    fn leave_out(&mut self, rank: u32, input: &Input, error: &dyn std::error::Error) {
        let cause = error.to_string().replace(&input.path.display().to_string(), &input.name.display().to_string());
        self.note(
            format!("rank {rank} is damaged, and left out: {cause}"),
            "copy its file again, or record the job again",
        );
    }

    /// Of one folder, the latest job.
    fn add(&mut self, mut members: Vec<Member<'a>>, damaged: &[u32], is_thorough: bool, combined: &mut Combiner) {
        members.sort_by_key(|member| std::cmp::Reverse(member.recording.start_unix_ns));
        let Some(latest) = members.first().map(|member| member.rank.clone()) else { return };
        let (mut kept, mut launches, mut older) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for member in members {
            let Rank { number, job, launch, .. } = member.rank;
            let is_same = job == latest.job && *launches.entry(member.hostname.clone()).or_insert(launch) == launch;
            if is_same && !kept.contains_key(&number) { _ = kept.insert(number, member) } else { older.push(number) }
        }
        if let Some(older) = ranks(older) {
            self.note(
                format!("the folder also has {older} of another, earlier job, which this leaves out"),
                "give each job a folder of its own",
            );
        }
        let size = latest.size.min(1 << 22);
        let wanted = latest.chosen.parse::<Numbers>().map_or_else(|_| (0..size).collect(), |chosen| chosen.0);
        let missing =
            wanted.into_iter().filter(|rank| *rank < size && !kept.contains_key(rank) && !damaged.contains(rank));
        let is_whole_folder = kept.values().any(|member| member.input.folder.is_some()) || kept.len() > 1;
        if let Some(missing) = ranks(missing).filter(|_| is_whole_folder) {
            self.note(
                format!("there is no trace of {missing}, of {size}"),
                "see that every node can write to the folder",
            );
        }
        let (mut aligner, first) = (aligner_for(&kept), self.members.len());
        for (rank, mut member) in kept {
            let mut read = || {
                let trace = Trace::open(&member.input.path)?;
                if is_thorough {
                    trace.check_pages()?;
                }
                let clock = aligner.align(&member.witness(&trace.meetings()?));
                combined.add(&trace, rank, &clock).map(|()| clock)
            };
            match read() {
                Ok(clock) => {
                    member.clock = clock;
                    self.members.push(member);
                }
                Err(error) => self.leave_out(rank, member.input, &error),
            }
        }
        self.name_oddities(first);
    }

    fn name_oddities(&mut self, first: usize) {
        let mut endings = BTreeMap::<String, Vec<u32>>::new();
        let members = &self.members[first..];
        let last_start = members.iter().map(|member| member.clock.time(member.recording.start_ns)).max().unwrap_or(0);
        for Member { rank, recording, clock, .. } in members {
            let ending = match recording.state {
                State::Exited(0) | State::Detached => None,
                State::Exited(status) => Some(format!("exited with status {status}")),
                State::Signalled(signal) => Some(format!("ended by signal {signal}")),
                State::Running => Some("had not ended".into()),
                State::Unfinished => Some("lost the recorder, and all after its last flush".into()),
            };
            // A killed rank's recording ends at its last flush.
            let is_apart = ending.is_none() && clock.time(recording.end_ns) < last_start.saturating_sub(1_000_000_000);
            let apart = is_apart.then(|| "ended before another began, and so may be of another job".into());
            ending.into_iter().chain(apart).for_each(|ending| endings.entry(ending).or_default().push(rank.number));
        }
        for (ending, numbers) in endings {
            self.note(format!("{} {ending}", ranks(numbers).unwrap_or_default()), "see the job's own output");
        }
    }
}
