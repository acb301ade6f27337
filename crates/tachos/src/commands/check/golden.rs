use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tachos_analysis::golden::{Difference, Level, Mode, Reduced};
use tachos_analysis::rules::Verdict;
use tachos_formats::import;
use tachos_formats::roctracer::{self, Scheme};

use crate::arguments::Check;
use crate::show::verdicts::Suite;
use crate::source;

const USUAL_LEVELS: &str = "tests_trace_cmp_levels.txt";

pub fn compare(file: &Path, golden: &Path, arguments: &Check) -> Result<Suite> {
    let (name, subject) = (golden.display().to_string(), file.display().to_string());
    let (level, origin) = match level(golden, arguments)? {
        Ok(found) => found,
        Err(reason) => {
            return Ok(Suite { name, verdicts: vec![Verdict::new(&subject, "It has a level").unless(false, &reason)] });
        }
    };
    // Both may have to be read twice.
    let scratch = source::scratch()?;
    let [golden, file] =
        [(golden, "golden"), (file, "trace")].map(|(path, copy)| rereadable(path, scratch.path().join(copy)));
    let (golden, file) = (golden?, file?);
    let (description, differences) = match level.mode {
        Mode::None => ("Nothing is compared", Vec::new()),
        Mode::Diff => ("The files are identical", first_different_line(&golden, &file)?),
        Mode::Count => ("Events occur equally often", by_events(&golden, &file, &level, arguments.roctracer_compat)?),
        Mode::Order => {
            ("Events come in the same order", by_events(&golden, &file, &level, arguments.roctracer_compat)?)
        }
        Mode::Events => ("The same events occur", by_events(&golden, &file, &level, arguments.roctracer_compat)?),
    };
    let mut verdict = Verdict::new(&subject, &format!("{description}{origin}"));
    if let Some(Difference { subject, expected, actual }) = differences.first() {
        let more = if differences.len() > 1 { format!(", of {}", differences.len()) } else { String::new() };
        (verdict.expected, verdict.actual) = (expected.as_str().into(), actual.as_str().into());
        verdict = verdict.unless(false, &format!("The first difference{more}: {subject}"));
    }
    Ok(Suite { name, verdicts: vec![verdict] })
}

/// With where it is from. The inner error is a reason to fail the check.
fn level(golden: &Path, arguments: &Check) -> Result<Result<(Level, String), String>> {
    let beside = Some(golden.with_file_name(USUAL_LEVELS)).filter(|levels| levels.is_file());
    let (None, Some(levels)) = (arguments.level(), arguments.levels.clone().or(beside)) else {
        return Ok(Ok((arguments.level().unwrap_or_default(), String::new())));
    };
    let file_name = golden.file_name().unwrap_or_default().to_string_lossy();
    let stem = Path::new(file_name.trim_end_matches(".gz")).file_stem().unwrap_or_default().to_string_lossy();
    let found = Level::find(&source::settings(&levels)?, &stem)
        .with_context(|| format!("{} is no levels file", levels.display()))?;
    Ok(match found {
        Some(level) => Ok((level, format!(" (by {})", levels.display()))),
        None if arguments.levels.is_none() => Ok(Default::default()),
        None => Err(format!("{} has no line for {stem}", levels.display())),
    })
}

fn rereadable(path: &Path, copy: PathBuf) -> Result<PathBuf> {
    let input = source::list(&[path.into()], |_| false);
    if !import::is_stream(path) {
        // A running job has only its journal.
        return if source::journal_of(path).is_some() { Ok(path.into()) } else { input.map(|_| path.into()) };
    }
    input?;
    let mut stream: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    io::copy(&mut stream, &mut File::create(&copy)?).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(copy)
}

fn by_events(golden: &Path, file: &Path, level: &Level, is_compatible: bool) -> Result<Vec<Difference>> {
    let scheme = match (is_compatible, level.is_numbered) {
        (false, _) => Scheme::Intended,
        (true, false) => Scheme::Checker2024,
        (true, true) => Scheme::Checker2020,
    };
    let of_text = |path: &Path| -> Result<Option<Reduced>> {
        let mut reduced = Reduced::new(level, is_compatible)?;
        let input = import::Input { name: path.into(), path: path.into(), folder: None };
        let is_file = path.is_file() && source::journal_of(path).is_none();
        Ok((is_file && roctracer::events_of(&input, scheme, |event| reduced.add(event))?).then_some(reduced))
    };
    let of_export = |path: &Path, scheme| -> Result<Reduced> {
        let (trace, mut reduced) = (source::open_and_warn(path)?, Reduced::new(level, is_compatible)?);
        let mut text = BufWriter::new(tempfile::tempfile().map_err(tachos_trace::Error::Temporary)?);
        roctracer::write(&mut text, &tachos_analysis::records(&trace, &Default::default())?)?;
        let mut text = text.into_inner()?;
        text.rewind()?;
        roctracer::events(text, scheme, |event| reduced.add(event))?;
        Ok(reduced)
    };
    let (expected, actual) = match (of_text(golden)?, of_text(file)?) {
        (Some(expected), Some(actual)) => (expected, actual),
        (expected, actual)
            if is_compatible || expected.as_ref().or(actual.as_ref()).is_some_and(|text| text.events() == 0) =>
        {
            (
                expected.map_or_else(|| of_export(golden, scheme), Ok)?,
                actual.map_or_else(|| of_export(file, scheme), Ok)?,
            )
        }
        (None, None) => (of_export(golden, Scheme::Named)?, of_export(file, Scheme::Named)?),
        // An import names kernels after their launches and sorts lines, so the text has to go the same way.
        _ => (of_export(golden, scheme)?, of_export(file, scheme)?),
    };
    ensure!(is_compatible || expected.events() > 0, "{} has no events to compare with", golden.display());
    let is_idle = !is_compatible && !expected.compares_any() && !actual.compares_any();
    let differences = expected.differences(actual)?;
    ensure!(!is_idle, "the patterns leave no event of either trace to compare");
    Ok(differences)
}

fn first_different_line(golden: &Path, file: &Path) -> Result<Vec<Difference>> {
    /// A longer line is compared in pieces.
    const PIECE_BYTES: u64 = 4096;
    let open =
        |path: &Path| File::open(path).map(BufReader::new).with_context(|| format!("cannot read {}", path.display()));
    let (mut files, mut line) = ([open(golden)?, open(file)?], 1);
    loop {
        let mut pieces = [Vec::new(), Vec::new()];
        for (file, piece) in files.iter_mut().zip(&mut pieces) {
            file.take(PIECE_BYTES).read_until(b'\n', piece)?;
        }
        if pieces[0] != pieces[1] {
            let show = |piece: Vec<u8>| {
                if piece.is_empty() { "the end".into() } else { format!("{:?}", String::from_utf8_lossy(&piece)) }
            };
            let [expected, actual] = pieces.map(show);
            return Ok(vec![Difference { subject: format!("line {line}"), expected, actual }]);
        } else if pieces[0].is_empty() {
            return Ok(Vec::new());
        }
        line += u64::from(pieces[0].ends_with(b"\n"));
    }
}
