//! What a program built with `-fmemory-profile` writes, in versions 3 to 5.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use tachos_symbols::{Binary, Position, with_sources};

use crate::bytes::Bytes;
use crate::profile::{Set, StackId};
use crate::{Block, Builder, Error, Field, Input, Profile, Result};

pub(crate) const MAGIC: [u8; 8] = *b"\x81rforpm\xff";
const RUNTIME_FILES: [&str; 3] = ["memprof_malloc_linux.cpp", "memprof_interceptors.cpp", "memprof_new_delete.cpp"];

/// An executable or a library that was profiled.
pub struct Program {
    path: PathBuf,
    binary: Binary,
}

impl Program {
    pub fn open(path: &Path) -> Result<Self> {
        path.metadata()?;
        let binary = Binary::open(path).ok_or_else(|| Error::Refused("it is no 64-bit ELF file".into()))?;
        match binary.build_id.is_empty() {
            true => Err(Error::Refused("it has no build id; link it with -Wl,--build-id".into())),
            false => Ok(Self { path: path.into(), binary }),
        }
    }
}

#[derive(Clone)]
struct Segment {
    start: u64,
    end: u64,
    bias: u64,
    build_id: Vec<u8>,
}

/// Of a file's first dump.
pub struct Facts {
    version: u64,
    segments: Vec<Segment>,
    stacks: usize,
}

/// Each frame is a program's index and an address in its file, or `None` in any other code.
type Site = (Vec<Option<(usize, u64)>>, Block);

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn dump(file: &mut Bytes<'_>, programs: &[Program], sites: &mut Vec<Site>) -> Result<Facts> {
    let (base, mut header) = (file.at, *file);
    if header.take(8)? != MAGIC {
        return file.fault("what follows a dump is no dump");
    }
    let (version, size) = (header.u64()?, header.u64()?);
    if !(3..=5).contains(&version) {
        return Err(Error::At(base + 8, format!("it has version {version} of the raw form, and tachos reads 3 to 5")));
    }
    let mut header = file.part(size)?;
    header.take(24)?;
    let segments = header.offset(base, "the segments")?.list(64, "segments", |bytes| {
        let (start, end, bias, length) = (bytes.u64()?, bytes.u64()?, bytes.u64()?, bytes.u64()?);
        Ok(Segment { start, end, bias, build_id: bytes.take(32)?[..length.min(32) as usize].into() })
    })?;
    let program_of = |segment: &Segment| programs.iter().position(|it| it.binary.build_id == segment.build_id);
    let known: Vec<_> = segments.iter().filter_map(|segment| Some((segment, program_of(segment)?))).collect();
    if known.is_empty() {
        let given = programs.iter().map(|it| format!(", and {} has {}", it.path.display(), hex(&it.binary.build_id)));
        let (own, given) = (segments.first().map(|it| hex(&it.build_id)).unwrap_or_default(), String::from_iter(given));
        let cause = format!("it is of a program with the build id {own}{given}; give that with --profiled-binary");
        return Err(Error::Refused(cause));
    }
    let (mut blocks, mut stacks) = (header.offset(base, "the statistics")?, header.offset(base, "the stacks")?);
    let place = |address: u64| {
        let (segment, program) = known.iter().find(|(segment, _)| (segment.start..segment.end).contains(&address))?;
        Some((*program, address.wrapping_sub(segment.bias)))
    };
    let stacks = stacks.list(16, "stacks", |it| Ok((it.u64()?, it.list(8, "frames", |it| it.u64().map(place))?)))?;
    let mut stacks: HashMap<_, _> = stacks.into_iter().map(|(id, frames)| (id, (frames, None))).collect();
    for _ in 0..blocks.count(140, "allocation sites")? {
        let (start, id, mut block) = (blocks, blocks.u64()?, Block::default());
        for field in Field::all() {
            let is_stored = version > 3 || (field as usize) < Field::AccessHistogramSize as usize;
            block.set(field, if is_stored { blocks.number(field.bytes())? } else { 0 });
        }
        blocks.take(block[Field::AccessHistogramSize] * if version == 4 { 8 } else { 2 })?;
        // It is a pointer of the dead process's.
        block.set(Field::AccessHistogram, 0);
        match stacks.get_mut(&id) {
            Some((_, Some::<usize>(index))) => sites[*index].1.add(&block),
            Some((frames, index)) => {
                *index = Some(sites.len());
                sites.push((std::mem::take(frames), block));
            }
            None => return start.fault(format!("there is no stack {id}")),
        }
    }
    Ok(Facts { version, segments, stacks: 0 })
}

pub(crate) fn read(file: &[u8], programs: &[Program]) -> Result<Input> {
    let (mut bytes, mut sites, mut warnings) = (Bytes::new(file), Vec::new(), Vec::new());
    let mut facts = dump(&mut bytes, programs, &mut sites)?;
    while bytes.left() > 0 {
        dump(&mut bytes, programs, &mut sites)?;
    }
    let (addresses, mut positions) =
        (Set::from_iter(sites.iter().flat_map(|site| &site.0).flatten()), HashMap::default());
    for (index, Program { path, binary }) in programs.iter().enumerate() {
        let own = Vec::from_iter(addresses.iter().filter(|place| place.0 == index));
        let find =
            |sources: &tachos_symbols::Sources<'_>| positions.extend(own.iter().map(|it| (***it, sources.at(it.1))));
        if !own.is_empty() && with_sources(binary, path, find).is_none() {
            return Err(Error::Refused(format!(
                "{} has no readable debug information; build it with -g",
                path.display()
            )));
        }
    }
    let is_programs = |found: &&[Position]| {
        found.first().is_some_and(|position| !RUNTIME_FILES.iter().any(|file| position.file.ends_with(file)))
    };
    let (mut builder, mut elsewhere) = (Builder::default(), 0);
    for (frames, block) in &sites {
        let found = |frame: &Option<_>| positions.get(frame.as_ref()?).map(Vec::as_slice).filter(is_programs);
        let first = frames.iter().position(|frame| found(frame).is_some());
        elsewhere += usize::from(first.is_some_and(|first| frames[..first].contains(&None)));
        facts.stacks += usize::from(first.is_some());
        builder.add(frames.iter().filter_map(found), block);
    }
    if elsewhere > 0 {
        warnings.push(format!(
            "{elsewhere} stacks allocate inside a library; give it too with --profiled-binary for its frames"
        ));
    }
    if let lost @ 1.. = sites.len() - facts.stacks {
        warnings.push(format!(
            "{lost} of {} stacks have no frame in the given binaries' sources, and are left out",
            sites.len()
        ));
    }
    if sites.iter().any(|site| site.1[Field::AccessHistogramSize] > 0) {
        warnings.push("histograms of accesses are left out, since no other form holds them".into());
    }
    Ok(Input { raw: Some(facts), warnings, ..Input::of(builder.finish()) })
}

/// As `llvm-profdata show --memory` prints a raw file.
pub fn show(out: &mut dyn Write, facts: &Facts, profile: &Profile) -> io::Result<()> {
    let Facts { version, segments, stacks } = facts;
    let allocating = || profile.records.values().map(|record| record.allocations.len()).filter(|count| *count > 0);
    profile.write_summary(out)?;
    writeln!(out, "MemprofProfile:\n  Summary:\n    Version: {version}\n    NumSegments: {}", segments.len())?;
    writeln!(out, "    NumMibInfo: {}\n    NumAllocFunctions: {}", allocating().sum::<usize>(), allocating().count())?;
    writeln!(out, "    NumStackOffsets: {stacks}\n  Segments:")?;
    for Segment { start, end, bias, build_id } in segments {
        let build_id = if build_id.is_empty() { "<None>".into() } else { hex(build_id) };
        writeln!(out, "  -\n    BuildId: {build_id}\n    Start: {start:#X}\n    End: {end:#X}\n    Offset: {bias:#X}")?;
    }
    let frames = |out: &mut dyn Write, stack: StackId, before: &str| {
        profile.frames_of(stack).try_for_each(|frame| {
            let name = profile.names.get(&frame.function).map_or("<None>", String::as_str);
            writeln!(out, "{before}      -\n        Function: {}\n        SymbolName: {name}", frame.function)?;
            writeln!(out, "        LineOffset: {}\n        Column: {}", frame.line_offset, frame.column)?;
            writeln!(out, "        Inline: {}", u8::from(frame.is_inline))
        })
    };
    writeln!(out, "  Records:")?;
    for (function, record) in &profile.records {
        writeln!(out, "  -\n    FunctionGUID: {function}")?;
        for (index, (stack, block)) in record.allocations.iter().enumerate() {
            writeln!(out, "{}    -\n      Callstack:", if index == 0 { "    AllocSites:\n" } else { "" })?;
            frames(out, *stack, "")?;
            writeln!(out, "      MemInfoBlock:")?;
            Field::all().try_for_each(|field| writeln!(out, "        {}: {}", field.name(), block[field]))?;
        }
        out.write_all(if record.calls.is_empty() { b"" } else { b"    CallSites:\n" })?;
        record.calls.iter().try_for_each(|(stack, _)| frames(out, *stack, "    -\n"))?;
    }
    Ok(())
}
