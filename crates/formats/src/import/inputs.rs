//! Finds the files that names stand for, groups those of one run, and opens them.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::read::MultiGzDecoder;
use foldhash::{HashMap, HashSet};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::remarks::NO_TRACE;
use super::{Error, Stop};

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const FOLDER_DEPTH: usize = 8;

/// How tools that split a run into files end their names. Those that describe the rest come first.
const SIDE_PARTS: [&str; 3] = ["agent_info.csv", "hsa_handles.txt", "begin_ts_file.txt"];
const RECORD_PARTS: [&str; 19] = [
    "hip_api_trace.txt",
    "hsa_api_trace.txt",
    "kfd_api_trace.txt",
    "roctx_trace.txt",
    "hcc_ops_trace.txt",
    "async_copy_trace.txt",
    "hip_api_trace.csv",
    "hip_trace.csv",
    "hsa_api_trace.csv",
    "rccl_api_trace.csv",
    "rocdecode_api_trace.csv",
    "rocjpeg_api_trace.csv",
    "marker_api_trace.csv",
    "regions_trace.csv",
    "kernel_trace.csv",
    "memory_copy_trace.csv",
    "memory_allocation_trace.csv",
    "scratch_memory_trace.csv",
    "counter_collection.csv",
];

#[derive(Clone, Debug)]
pub struct Input {
    /// What messages call it.
    pub name: PathBuf,
    pub path: PathBuf,
    /// The folder that was named, if it was found in one.
    pub folder: Option<PathBuf>,
}

/// The bytes that have been read from inputs.
pub type Progress = Arc<AtomicU64>;

/// Whether a name is one of those for standard input or an open descriptor, which can be read only once.
pub fn is_stream(name: &Path) -> bool {
    name == Path::new("-") || ["/dev/stdin", "/dev/fd", "/proc/self/fd"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether its name says that the files beside it are of the same run.
pub fn is_part_of_run(file: &Path) -> bool {
    Input { name: file.into(), path: file.into(), folder: None }.part().is_some() || super::rank_in_name(file).is_some()
}

/// `-` is standard input. A folder stands for the files in it and below, but for those that `is_ignored`.
pub fn list(names: &[PathBuf], is_ignored: impl Fn(&Path) -> bool) -> Result<Vec<Input>, Error> {
    let mut inputs = Vec::new();
    for name in names {
        if name == Path::new("-") {
            inputs.push(Input { name: "standard input".into(), path: "/dev/stdin".into(), folder: None });
            continue;
        }
        match name.metadata().map_err(|error| Error::Read(name.clone(), error))?.file_type() {
            kind if kind.is_dir() => inputs.extend(list_folder(name, &is_ignored)?),
            kind if kind.is_file() || kind.is_fifo() || is_stream(name) => {
                inputs.push(Input { name: name.clone(), path: name.clone(), folder: None })
            }
            _ => return Err(Error::Unknown(name.clone(), "it is no plain file")),
        }
    }
    let mut seen = HashSet::default();
    inputs.retain(|input| seen.insert(input.path.canonicalize().unwrap_or(input.path.clone())));
    Ok(inputs)
}

fn list_folder(folder: &Path, is_ignored: impl Fn(&Path) -> bool) -> Result<Vec<Input>, Error> {
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut inputs = Vec::new();
    for entry in WalkDir::new(folder).max_depth(FOLDER_DEPTH).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let path = entry.map_err(|error| Error::Read(folder.into(), error.into()))?.into_path();
        let is_leftover = path.extension().is_some_and(|extension| extension == "old" || extension == "partial");
        if path.is_file() && !is_leftover && !is_ignored(&path) {
            inputs.push(Input { name: path.clone(), path, folder: Some(folder.into()) });
        }
    }
    // rocprofv3 can write one run in several formats, and the fullest is taken.
    let fullness = |input: &Input| {
        let endings = [("results.db", 2), ("results.json", 1)].into_iter();
        let mut endings =
            endings.chain(RECORD_PARTS.iter().filter(|part| part.ends_with("csv")).map(|part| (*part, 0)));
        endings.find_map(|(ending, rank)| Some((input.stem().strip_suffix(ending)?.to_owned(), rank)))
    };
    let mut fullest = HashMap::<String, u8>::default();
    for (run, rank) in inputs.iter().filter_map(fullness) {
        fullest.entry(run).and_modify(|best| *best = rank.max(*best)).or_insert(rank);
    }
    inputs.retain(|input| fullness(input).is_none_or(|(run, rank)| fullest[&run] == rank));
    if inputs.is_empty() { Err(Error::Unknown(folder.into(), NO_TRACE)) } else { Ok(inputs) }
}

pub(super) struct Group<'a> {
    /// The same for runs that are taken to be of one node.
    pub place: usize,
    pub pid: Option<i64>,
    pub inputs: Vec<&'a Input>,
}

/// The parts of a run have the same path but for its ending. Any other file is a run of its own.
pub(super) fn runs(inputs: &[Input]) -> Vec<Group<'_>> {
    let (mut groups, mut by_prefix, mut places) = (Vec::<Group<'_>>::new(), HashMap::default(), HashMap::default());
    for input in inputs {
        let mut group = Group { place: groups.len(), pid: None, inputs: Vec::new() };
        let mut index = groups.len();
        if let Some((prefix, _)) = input.part() {
            group.place = *places.entry(input.name.parent()).or_insert(group.place);
            group.pid = prefix.rsplit('/').next().and_then(|name| name.strip_suffix('_')?.parse().ok());
            index = *by_prefix.entry(prefix).or_insert(index);
        }
        groups.extend((index == groups.len()).then_some(group));
        groups[index].inputs.push(input);
    }
    groups.iter_mut().for_each(|group| group.inputs.sort_by_key(|input| input.part().map(|(_, position)| position)));
    groups
}

pub(super) struct Opened {
    pub content: Content,
    pub gzip_fault: Fault,
}

/// Why decompression stopped early, once it has.
type Fault = Rc<Cell<Option<String>>>;

pub(super) enum Content {
    Database(Database),
    Stream(Box<dyn Read>),
}

pub(super) enum Database {
    InPlace(PathBuf),
    Copied(NamedTempFile),
}

impl Database {
    pub fn path(&self) -> &Path {
        match self {
            Self::InPlace(path) => path,
            Self::Copied(file) => file.path(),
        }
    }
}

/// A plain file that starts as SQLite's do, as far as it goes.
pub(super) fn is_database(path: &Path) -> bool {
    path.is_file() && File::open(path).and_then(peek).is_ok_and(|(head, _)| is_database_head(&head))
}

pub(super) fn is_database_head(head: &[u8]) -> bool {
    !head.is_empty() && SQLITE_MAGIC.starts_with(head)
}

fn peek(mut stream: impl Read + 'static) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    stream.by_ref().take(SQLITE_MAGIC.len() as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

impl Input {
    fn stem(&self) -> String {
        self.name.to_string_lossy().trim_end_matches(".gz").to_owned()
    }

    /// Its name up to the ending of a run's part, and that part's position.
    fn part(&self) -> Option<(String, usize)> {
        let (stem, mut parts) = (self.stem(), SIDE_PARTS.iter().chain(&RECORD_PARTS).zip(0..));
        parts.find_map(|(ending, position)| Some((stem.strip_suffix(ending)?.to_owned(), position)))
    }

    /// It is part of a run, and is not meant to have records.
    pub(super) fn is_side_file(&self) -> bool {
        self.part().is_some_and(|(_, position)| position < SIDE_PARTS.len())
    }

    /// Its first bytes, and all of them, unpacked.
    pub(super) fn stream(&self, progress: &Progress) -> io::Result<(Vec<u8>, Box<dyn Read>, Fault)> {
        let is_stdin = self.path == Path::new("/dev/stdin");
        let file: Box<dyn Read> = if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(&self.path)?) };
        let ((mut head, mut stream), fault) = (peek(Counted(file, progress.clone()))?, Fault::default());
        if head.starts_with(GZIP_MAGIC) {
            (head, stream) = peek(Gunzipped(Some(MultiGzDecoder::new(stream)), fault.clone()))?;
        }
        Ok((head, stream, fault))
    }

    pub(super) fn open(&self, scratch: &Path, progress: &Progress) -> Result<Opened, Stop> {
        if !is_stream(&self.path) && is_database(&self.path) {
            progress.fetch_add(self.path.metadata()?.len(), Relaxed);
            return Ok(Opened {
                content: Content::Database(Database::InPlace(self.path.clone())),
                gzip_fault: Fault::default(),
            });
        }
        let (head, mut stream, gzip_fault) = self.stream(progress)?;
        let content = if head == SQLITE_MAGIC {
            let mut copy = NamedTempFile::new_in(scratch).map_err(tachos_trace::Error::Temporary)?;
            io::copy(&mut stream, &mut copy)?;
            Content::Database(Database::Copied(copy))
        } else {
            Content::Stream(stream)
        };
        // Part of a text is of use, and part of a database is not.
        if let Some(fault) = (head.is_empty() || head == SQLITE_MAGIC).then(|| gzip_fault.take()).flatten() {
            return Err(Stop::Damaged(format!("its gzip data is cut short or spoiled ({fault})")));
        }
        Ok(Opened { content, gzip_fault })
    }
}

struct Counted(Box<dyn Read>, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| _ = self.1.fetch_add(*bytes as u64, Relaxed))
    }
}

/// Ends where the compressed data is cut or damaged, and keeps the cause.
struct Gunzipped(Option<MultiGzDecoder<Box<dyn Read>>>, Fault);

impl Read for Gunzipped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |decoder| decoder.read(buffer)) {
            Err(fault) if fault.raw_os_error().is_none() => {
                self.0 = None;
                self.1.set(Some(fault.to_string()));
                Ok(0)
            }
            other => other,
        }
    }
}
