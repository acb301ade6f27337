use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tachos_memprof::diff::{Change, changes};
use tachos_memprof::raw::{self, Program};
use tachos_memprof::{Block, Field, Input, Profile, Schema, Temperature, indexed, yaml};
use tachos_trace::Cell;

use super::export::Destination;
use crate::arguments::memprof::{Binaries, Diff, FailureMode, Memprof, Merge, weighted};
use crate::arguments::{Format, refuse};
use crate::{show, source};

const FOLDER_DEPTH_LIMIT: usize = 32;

pub fn memprof(command: Memprof) -> Result<()> {
    match command {
        Memprof::Merge(arguments) => merge(arguments),
        Memprof::Diff(arguments) => diff(&arguments),
        Memprof::Show(arguments) => {
            let Input { profile, raw, .. } = read(&arguments.file, &programs(&arguments.binaries)?)?;
            Destination::of(arguments.output).write(false, |out| match &raw {
                Some(facts) => Ok(raw::show(out, facts, &profile)?),
                None => Ok(yaml::write(out, &profile)?),
            })
        }
    }
}

fn programs(binaries: &Binaries) -> Result<Vec<Program>> {
    let open = |path: &PathBuf| Program::open(path).with_context(|| format!("cannot use {}", path.display()));
    binaries.profiled_binary.iter().map(open).collect()
}

fn read(path: &Path, programs: &[Program]) -> Result<Input> {
    let open = || -> io::Result<Box<dyn io::Read>> {
        Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
    };
    let input = open().map_err(Into::into).and_then(|source| tachos_memprof::read(BufReader::new(source), programs));
    let input = input.with_context(|| format!("cannot read {}", path.display()))?;
    input.warnings.iter().for_each(|warning| show::tell(format_args!("{}: {warning}", path.display())));
    Ok(input)
}

/// A folder stands for the files in it and below, by name.
fn list(weight: u64, path: PathBuf, depth: usize, all: &mut Vec<(u64, PathBuf)>) -> Result<()> {
    if !path.is_dir() {
        all.push((weight, path));
        return Ok(());
    }
    ensure!(depth < FOLDER_DEPTH_LIMIT, "{} is over {FOLDER_DEPTH_LIMIT} folders deep", path.display());
    let entries =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut entries = entries.with_context(|| format!("cannot read {}", path.display()))?;
    entries.sort();
    entries.retain(|entry| entry.is_file() || !entry.is_symlink() && entry.is_dir());
    entries.into_iter().try_for_each(|entry| list(weight, entry, depth + 1, all))
}

fn inputs(arguments: &Merge) -> Result<Vec<(u64, PathBuf)>> {
    let mut named: Vec<_> = arguments.files.iter().map(|file| (1, file.clone())).collect();
    named.extend_from_slice(&arguments.weighted_input);
    if let Some(path) = &arguments.input_files {
        for (number, line) in (1..).zip(source::settings(path)?.lines().map(str::trim)) {
            match line {
                _ if line.is_empty() || line.starts_with('#') => {}
                _ if !line.contains(',') => named.push((1, line.into())),
                _ => named.push(weighted(line).with_context(|| format!("{}: line {number}", path.display()))?),
            }
        }
    }
    let mut all = Vec::new();
    named.into_iter().try_for_each(|(weight, path)| list(weight, path, 0, &mut all))?;
    ensure!(!all.is_empty(), "there is no profile to merge");
    Ok(all)
}

fn merge(arguments: Merge) -> Result<()> {
    if !arguments.text && arguments.output.as_deref() == Some("-".as_ref()) {
        refuse("memprof", "the indexed form cannot go to standard output: give -o FILE, or --text");
    }
    let (inputs, programs) = (inputs(&arguments)?, programs(&arguments.binaries)?);
    let (mut merged, mut failures, mut warnings) = (Profile::default(), 0, Vec::new());
    for (weight, path) in &inputs {
        let without_counters = |input: Input| match input.has_counters {
            true => bail!(
                "{} also holds PGO counters, which would be lost; `tachos memprof show` prints its heap profile alone",
                path.display()
            ),
            false => Ok(input.profile),
        };
        match read(path, &programs).and_then(without_counters) {
            Ok(profile) => warnings.extend(merged.add(profile, *weight)),
            Err(error) if arguments.failure_mode == FailureMode::Any => return Err(error),
            Err(error) => {
                show::tell(format_args!("{error:#}"));
                failures += 1;
            }
        }
    }
    ensure!(failures < inputs.len() || arguments.failure_mode == FailureMode::Warn, "no profile could be read");
    warnings.dedup();
    warnings.iter().for_each(|warning| show::tell(format_args!("{warning}")));
    let destination = Destination::of(arguments.output);
    if arguments.text {
        return destination.write(false, |out| Ok(yaml::write(out, &merged)?));
    }
    let schema = if arguments.memprof_full_schema { Schema::FULL } else { Schema::USUAL };
    write_indexed(&merged, arguments.memprof_version, schema, &destination)
}

pub(super) fn write_indexed(profile: &Profile, version: u64, schema: Schema, destination: &Destination) -> Result<()> {
    indexed::dropped(profile, version, schema).iter().for_each(|warning| show::tell(format_args!("{warning}")));
    let bytes = indexed::write(profile, version, schema)?;
    destination.write(false, |out| Ok(io::Write::write_all(out, &bytes)?))
}

fn diff(arguments: &Diff) -> Result<()> {
    let programs = programs(&arguments.binaries)?;
    let (before, after) = (read(&arguments.before, &programs)?, read(&arguments.after, &programs)?);
    let (changes, mut stdout) = (changes([&before.profile, &after.profile]), show::buffered(io::stdout()));
    if changes.is_empty() && arguments.format == Format::Text {
        writeln!(stdout, "The allocation stacks are the same, and so are their figures.")?;
        return Ok(stdout.flush()?);
    }
    let figures = |block: &Block| {
        let hint = if block.temperature() == Temperature::Cold { "cold" } else { "notcold" };
        let number = |number: u64| Cell::Integer(number.min(i64::MAX as u64) as i64);
        let mean = |field| number(block[field] / block[Field::AllocCount].max(1));
        let (count, bytes) = (number(block[Field::AllocCount]), number(block[Field::TotalSize]));
        [Cell::Text(hint.into()), count, bytes, mean(Field::TotalLifetime), mean(Field::TotalLifetimeAccessDensity)]
    };
    let row = |Change { stack, blocks }: &Change| {
        let [before, after] = blocks.each_ref().map(|block| block.as_ref().map_or([const { Cell::Null }; 5], figures));
        Ok(before.into_iter().zip(after).flat_map(<[_; 2]>::from).chain([Cell::Text(stack.join(" < "))]).collect())
    };
    let names = ["hint", "count", "bytes", "lifetime_ms", "density"];
    let columns = names.iter().flat_map(|name| [format!("{name}_before"), format!("{name}_after")]);
    let columns: Vec<_> = columns.chain(["stack".into()]).collect();
    show::grid::write(&mut stdout, arguments.format, &columns, changes.iter().map(row))?;
    Ok(stdout.flush()?)
}
