//! Reads other tools' files into one trace, telling their formats by content.

mod damage;
mod inputs;
mod job;
mod remarks;
mod sniff;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use tachos_trace::import::{Importer, Merging, Run, Tally};
use tachos_trace::record::CORRELATION_BITS;
use tachos_trace::{Loss, Note, Trace};

pub(crate) use self::damage::Damage;
use self::inputs::{Content, Opened};
pub use self::inputs::{Input, Progress, is_part_of_run, is_stream, list};
pub use self::job::{Job, Member, rank_file, rank_in_name};
use self::sniff::Format;
use crate::json::Json;
use crate::text::Text;
use crate::{chrome, nsys, rocprofv3, roctracer, rpd, sqlite};

const KNOWN: &str = "The known formats are rocpd, .rpd, rocprofv3's CSV and JSON, ROCTracer text, Kineto and Chrome \
    trace JSON, Nsight Systems' SQLite export, and tachos journals";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] tachos_trace::Error),
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("{} is not a trace: {}. {KNOWN}", .0.display(), .1)]
    Unknown(PathBuf, &'static str),
    /// Its format is known.
    #[error("{} {}", .0.display(), .1)]
    NoRecords(PathBuf, String),
}

/// Why a reader stops. It does not know its file's name.
pub(crate) enum Stop {
    Trace(tachos_trace::Error),
    Read(io::Error),
    Damaged(String),
    Unknown(&'static str),
    NoRecords(&'static str),
}

impl From<tachos_trace::Error> for Stop {
    fn from(error: tachos_trace::Error) -> Self {
        Self::Trace(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl Stop {
    fn of(self, name: &Path) -> Error {
        match self {
            Self::Trace(error) => error.into(),
            Self::Read(error) => Error::Read(name.into(), error),
            Self::Damaged(cause) => tachos_trace::Error::Damaged(name.into(), cause).into(),
            Self::Unknown(reason) => Error::Unknown(name.into(), reason),
            Self::NoRecords(reason) => Error::NoRecords(name.into(), reason.into()),
        }
    }
}

/// A link that equals no other scope's.
pub(crate) fn scoped(scope: u64, correlation: u64) -> u64 {
    if correlation == 0 { 0 } else { scope << CORRELATION_BITS ^ correlation }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub tally: Tally,
    /// The inputs that had records.
    pub files: usize,
    pub losses: Vec<Loss>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Whole,
    /// Enough for a report with no filter. A large job's timeline is left out.
    Outline,
}

/// A smaller job is merged whole in about a second.
const OUTLINE_BYTES: u64 = 64 << 20;

/// The trace appears only if some input had records. `scratch` is a folder for databases that must be unpacked.
pub fn import(
    inputs: &[Input],
    destination: &Path,
    scratch: &Path,
    progress: &Progress,
    depth: Depth,
) -> Result<Outcome, Error> {
    let mut importer = Importer::create(destination)?;
    let (mut outcome, mut refusals, mut earlier_imports) = (Outcome::default(), Vec::new(), Vec::new());
    let mut is_outline = false;
    let job = Job::find(inputs, |bytes, has_counts| {
        is_outline = depth == Depth::Outline && bytes > OUTLINE_BYTES && !has_counts;
        !is_outline
    });
    for group in inputs::runs(&job.others) {
        let (mut run, mut rocpd, mut agents) = (importer.run(group.place), Vec::new(), rocprofv3::Agents::default());
        run.cast.main_pid = group.pid;
        for input in group.inputs {
            let (mut damage, before) = (Damage::default(), run.records());
            let result = input.open(scratch, progress).and_then(|Opened { content, gzip_fault }| {
                let rocpd = read(content, &input.name, &mut run, &mut agents, &mut damage)?;
                damage.gzip_fault = gzip_fault.take();
                Ok(rocpd)
            });
            match result.map_err(|stop| stop.of(&input.name)) {
                Ok(Some(file)) if input.folder.is_some() && is_imported(file.path()) => {
                    earlier_imports.push((file, input))
                }
                Ok(Some(file)) => rocpd.push((file, &input.name)),
                Ok(None) if run.records() > before => {
                    outcome.files += 1;
                    damage.report(&input.name, &mut outcome);
                }
                Ok(None) => refusals.push((input, Error::NoRecords(input.name.clone(), damage.excuse()))),
                Err(error @ Error::NoRecords(..)) => refusals.push((input, error)),
                Err(error @ Error::Unknown(..)) if input.folder.is_some() || input.is_side_file() => {
                    refusals.push((input, error))
                }
                Err(error) => return Err(error),
            }
        }
        run.finish()?;
        for (file, name) in rocpd {
            importer.merge(file.path(), name, Merging::default())?;
            outcome.files += 1;
        }
    }
    let combined = job.combined.filter(|_| outcome.files == 0);
    for Member { input, clock, .. } in &job.members {
        importer.merge(
            &input.path,
            &input.name,
            Merging { clock: Some(clock), is_outline: is_outline && combined.is_some() },
        )?;
        progress.fetch_add(input.path.metadata().map_or(0, |file| file.len()), Relaxed);
        outcome.files += 1;
    }
    outcome.notes.extend(job.notes);
    if let Some(combined) = combined {
        combined.finish().iter().try_for_each(|(kind, json)| importer.store_summary(kind, json))?;
        let cause =
            "the job is large, so its ranks' sums were read and not their timelines. For regions' energy, merge it"
                .into();
        outcome.notes.extend(is_outline.then(|| Note { source: "job".into(), cause, fix: String::new() }));
    }
    let has_others = outcome.files > 0;
    for (file, input) in earlier_imports {
        if has_others {
            let reason = "was imported, perhaps from the files beside it: name it to add it";
            refusals.push((input, Error::NoRecords(input.name.clone(), reason.into())));
        } else {
            importer.merge(file.path(), &input.name, Merging::default())?;
            outcome.files += 1;
        }
    }
    if outcome.files == 0 {
        return Err(remarks::best_refusal(refusals));
    }
    outcome.tally = importer.tally();
    remarks::add(&mut outcome, &refusals);
    importer.finish(outcome.losses.clone(), outcome.notes.clone())?;
    Ok(outcome)
}

fn is_imported(path: &Path) -> bool {
    Trace::open(path).and_then(|trace| Ok(trace.is_imported()? || !trace.clocks()?.is_empty())).unwrap_or(false)
}

/// A rocpd file is given back, since it is copied whole and not record by record.
fn read(
    content: Content,
    name: &Path,
    run: &mut Run<'_>,
    agents: &mut rocprofv3::Agents,
    damage: &mut Damage,
) -> Result<Option<inputs::Database>, Stop> {
    match content {
        Content::Database(file) => {
            let source = sqlite::Source(tachos_trace::open_sqlite(file.path(), name)?);
            if source.has("rocpd_region")? && source.has("rocpd_event")? {
                return Ok(Some(file));
            } else if rpd::is_one(&source)? {
                rpd::read(&source, run, damage)?;
            } else if nsys::is_one(&source)? {
                nsys::read(&source, run, damage)?;
            } else {
                return Err(Stop::Unknown("it is an SQLite file without rocpd's tables, or another known format's"));
            }
        }
        Content::Stream(stream) => read_text(stream, run, agents, damage)?,
    }
    Ok(None)
}

fn read_text(
    stream: impl Read,
    run: &mut Run<'_>,
    agents: &mut rocprofv3::Agents,
    damage: &mut Damage,
) -> Result<(), Stop> {
    let mut text = Text::new(stream);
    match sniff::format(&mut text)? {
        Format::Roctracer => roctracer::read(&mut text, run, damage),
        Format::Csv => rocprofv3::read_csv(&mut text, run, agents, damage),
        Format::Events => chrome::read(&mut Json { text: &mut text, damage }, run),
        Format::Object => {
            let (mut json, mut is_known) = (Json { text: &mut text, damage }, false);
            // Files may have been joined.
            while json.peek()? == Some(b'{') {
                json.members(|json, key| {
                    is_known |= matches!(key, "traceEvents" | "rocprofiler-sdk-tool");
                    match key {
                        "traceEvents" => chrome::read(json, run),
                        "deviceProperties" => chrome::read_devices(json, run),
                        "rocprofiler-sdk-tool" => rocprofv3::read_json(json, run),
                        _ => Ok(json.skip()?),
                    }
                })?;
            }
            if json.peek()?.is_some() {
                json.abandon()?;
            }
            if is_known { Ok(()) } else { Err(Stop::Unknown("it is JSON without traceEvents or rocprofv3's records")) }
        }
    }
}

/// Whether a file can be read where it is, with no import: a plain file that starts as rocpd does, and has its tables
/// or is too damaged to say.
pub fn is_rocpd(path: &Path) -> bool {
    inputs::is_database(path) && !matches!(Trace::open(path), Err(tachos_trace::Error::Foreign(..)))
}

/// Whether it is an SQLite file of no format that is imported.
pub fn is_other_database(path: &Path) -> bool {
    let source =
        inputs::is_database(path).then(|| tachos_trace::open_sqlite(path, path).ok()).flatten().map(sqlite::Source);
    source.is_some_and(|source| matches!((rpd::is_one(&source), nsys::is_one(&source)), (Ok(false), Ok(false))))
}

/// The text of an input that is in none of the other formats, and so may be ROCTracer's.
pub(crate) fn roctracer_text(input: &Input) -> Result<Option<Text<'static>>, Error> {
    let open = || {
        let (head, stream, _) = input.stream(&Progress::default())?;
        if inputs::is_database_head(&head) {
            return Ok(None);
        }
        let mut text = Text::new(stream);
        match sniff::format(&mut text) {
            Ok(Format::Roctracer) | Err(Stop::NoRecords(_)) => Ok(Some(text)),
            other => other.map(|_| None),
        }
    };
    open().map_err(|stop| stop.of(&input.name))
}
