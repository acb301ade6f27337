//! Finds and reads the output of PAPI's high-level API, and what killed processes have left of ours.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tachos_analysis::papi::Sums;
use tachos_formats::import::Outcome;
use tachos_formats::papi;
use tachos_papi::high_level::json::{Scratch, convert};
use tachos_papi::high_level::spool;

use crate::show::papi::Summary;
use crate::show::units::counted;

pub struct Output {
    files: Vec<PathBuf>,
    warnings: Vec<String>,
}

fn starts_with(file: &Path, magic: &[u8]) -> bool {
    let mut head = vec![0; magic.len()];
    File::open(file).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == magic
}

fn open(file: &Path) -> io::Result<Box<dyn Read>> {
    let opened = File::open(file)?;
    Ok(if starts_with(file, b"\x1f\x8b") {
        Box::new(flate2::read::MultiGzDecoder::new(opened))
    } else {
        Box::new(opened)
    })
}

fn is_output(file: &Path) -> bool {
    let may_be = file.is_file() && !starts_with(file, b"SQLite");
    may_be && (starts_with(file, &spool::MAGIC) || open(file).is_ok_and(papi::is_output))
}

/// Hidden files are half written.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter(|it| !it.file_name().to_string_lossy().starts_with('.')).map(|it| it.path()).collect();
    files.sort();
    files
}

impl Output {
    /// `None` if it is something else.
    pub fn at(path: &Path) -> Option<Self> {
        let spools = path.with_extension("unfinished");
        let folder = if path.exists() { path } else { &spools };
        let candidates = if folder.is_dir() { entries(folder) } else { vec![folder.into()] };
        let (files, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|file| is_output(file));
        let mut warnings: Vec<_> =
            others.iter().map(|file| format!("{} is not PAPI's output, and is left out", file.display())).collect();
        if let (true, count @ 1..) = (folder.is_dir() && folder != spools, entries(&spools).len() as u64) {
            let processes = counted(count, "process is running or was killed", "processes are running or were killed");
            warnings.push(format!("{processes}; `tachos report {}` shows their regions", spools.display()));
        }
        (!files.is_empty()).then_some(Self { files, warnings })
    }

    pub fn summarize(self, names: &[String]) -> Result<Summary> {
        let (mut sums, mut outcome, mut warnings) = (Sums::default(), Outcome::default(), self.warnings);
        for file in &self.files {
            let source = if starts_with(file, &spool::MAGIC) { unspooled(file, &mut warnings) } else { open(file) };
            let read = source.and_then(|source| papi::read(source, file, &mut sums, &mut outcome));
            read.with_context(|| format!("cannot read {}", file.display()))?;
        }
        warnings.extend(outcome.losses.iter().map(|loss| format!("{} {}", loss.count, loss.cause)));
        let (ranks, threads, regions) = (sums.ranks, sums.threads, sums.regions(names));
        for region in &regions {
            let partial = region.events.iter().filter(|event| event.missing > 0);
            warnings.extend(
                partial
                    .map(|it| format!("{} is missing from {} of the records of {}", it.name, it.missing, region.name)),
            );
        }
        Ok(Summary { regions, ranks, threads, warnings })
    }
}

/// What comes before any damage is kept.
fn unspooled(file: &Path, warnings: &mut Vec<String>) -> io::Result<Box<dyn Read>> {
    let mut json = BufWriter::new(tempfile::tempfile()?);
    warnings.push(match convert(File::open(file)?.as_fd(), &mut Scratch::new(), &mut json) {
        Ok(totals) => {
            let open = counted(totals.unfinished, "region was", "regions were");
            format!("{} is of a process that is running or was killed; {open} still open", file.display())
        }
        Err(error) => format!("{} is cut or damaged, and its rest is skipped: {error}", file.display()),
    });
    let mut json = json.into_inner()?;
    json.rewind()?;
    Ok(Box::new(json))
}
