use foldhash::HashMap;

use super::{FRAME_BYTES, HAS_MEMPROF, data, radix, table};
use crate::bytes::Bytes;
use crate::profile::{Record, StackId};
use crate::{Block, DEPTH_LIMIT, Error, Field, Frame, Input, Profile, Result};

/// Stacks share their frames, so a small file could stand for very many. Real ones have under one for each byte.
const FRAMES_A_BYTE_LIMIT: usize = 16;

pub fn read(file: &[u8]) -> Result<Input> {
    let mut header = Bytes::new(file);
    let (_magic, flags) = (header.u64()?, header.u64()?);
    let container = flags as u32;
    if container > 13 {
        return Err(Error::At(8, format!("it has version {container} of LLVM's container, and tachos reads up to 13")));
    } else if container < 8 || flags & HAS_MEMPROF == 0 {
        return Err(Error::Refused("it has no heap profile; llvm-profdata reads its PGO counters".into()));
    }
    header.take(16)?;
    let (mut counters, memprof) = (header.offset(0, "the counters")?, header.offset(0, "the heap profile")?);
    // These come last, and so show whether the file is whole.
    for (since, what) in [(9, "the binary ids"), (10, "the traces"), (12, "the vtables' names")] {
        if container >= since {
            header.offset(0, what)?.u64()?;
        }
    }
    let (_buckets, functions) = (counters.u64()?, counters.u64()?);
    Ok(Input { has_counters: functions > 0, ..Input::of(section(memprof, file.len())?) })
}

fn frame(bytes: &mut Bytes<'_>) -> Result<Frame> {
    Ok(Frame {
        function: bytes.u64()?,
        line_offset: bytes.u32()?,
        column: bytes.u32()?,
        is_inline: bytes.number(1)? != 0,
    })
}

fn schema(bytes: &mut Bytes<'_>) -> Result<Vec<Field>> {
    bytes.list(8, "fields", |bytes| {
        let (place, tag) = (*bytes, bytes.u64()?);
        Field::all()
            .nth(tag.wrapping_sub(1) as usize)
            .map_or_else(|| place.fault(format!("no field has the tag {tag}")), Ok)
    })
}

fn section(mut bytes: Bytes<'_>, size: usize) -> Result<Profile> {
    let (start, version, mut profile) = (bytes, bytes.u64()?, Profile::default());
    if !(2..=4).contains(&version) {
        return start.fault(format!("it has version {version} of the indexed form, and tachos reads 2 to 4"));
    }
    let offsets =
        (0..[5, 3, 4][version as usize - 2]).map(|_| bytes.offset(0, "a table")).collect::<Result<Vec<_>>>()?;
    if version == 4 {
        let length = u64::from(bytes.u32()?) * 8;
        let (mut numbers, mut summary) = (bytes.part(length)?, [0; 6]);
        summary.iter_mut().try_for_each(|number| numbers.u64().map(|read| *number = read))?;
        profile.stored_summary = Some(summary);
        if offsets[3].at != 0 {
            profile.data = data::read(offsets[3])?;
        }
    }
    let (fields, mut known) = (schema(&mut bytes)?, HashMap::<u64, StackId>::default());
    if version == 2 {
        let mut frames = HashMap::default();
        table::read(offsets[2], true, |id, mut data| {
            frame(&mut data).map(|it| _ = frames.insert(id, profile.frame_id(it)))
        })?;
        table::read(offsets[4], false, |id, mut data| {
            let mut stack = Vec::new();
            while data.left() > 0 {
                let Some(frame) = frames.get(&data.u64()?) else { return data.fault("a stack has an unknown frame") };
                stack.push(*frame);
            }
            known.insert(id, profile.stack_id(&stack));
            Ok(())
        })?;
        let find = |_: &mut Profile, data: &mut Bytes<'_>| Ok(known.get(&data.u64()?).copied());
        return records(profile, offsets[0], version, &fields, find);
    }
    let (mut array, end) = (offsets[0], offsets[1].at);
    let (Some(frame_bytes), Some(word_bytes)) = (array.at.checked_sub(bytes.at), end.checked_sub(array.at)) else {
        return start.fault("the offsets of the frames and the stacks are out of order");
    };
    let frames = (0..frame_bytes / FRAME_BYTES).map(|_| Ok(profile.frame_id(frame(&mut bytes)?)));
    let frames = frames.collect::<Result<Vec<_>>>()?;
    let (words, mut room) = (array.take(word_bytes as u64)?.as_chunks().0, FRAMES_A_BYTE_LIMIT * size + DEPTH_LIMIT);
    let find = |profile: &mut Profile, data: &mut Bytes<'_>| {
        let start = data.u32()?;
        if let Some(stack) = known.get(&start.into()) {
            return Ok(Some(*stack));
        }
        let translate = |stack: Vec<u32>| stack.iter().map(|it| frames.get(*it as usize).copied()).collect();
        let Some::<Vec<_>>(stack) = radix::stack(words, start as usize).and_then(translate) else { return Ok(None) };
        room = room.saturating_sub(stack.len());
        if room == 0 {
            return data.fault(format!("the stacks have over {FRAMES_A_BYTE_LIMIT} frames for each byte of the file"));
        }
        Ok(Some(*known.entry(start.into()).or_insert(profile.stack_id(&stack))))
    };
    records(profile, offsets[2], version, &fields, find)
}

fn records(
    mut profile: Profile,
    directory: Bytes<'_>,
    version: u64,
    fields: &[Field],
    mut find: impl FnMut(&mut Profile, &mut Bytes<'_>) -> Result<Option<StackId>>,
) -> Result<Profile> {
    let site_bytes = 4 + fields.iter().map(|field| field.bytes()).sum::<usize>();
    table::read(directory, true, |function, mut data| {
        let mut stack = |data: &mut Bytes<'_>| {
            let place = *data;
            find(&mut profile, data)?.map_or_else(|| place.fault("a site's stack is missing or damaged"), Ok)
        };
        let allocations = data.list(site_bytes, "allocation sites", |data| {
            let (stack, mut block) = (stack(data)?, Block::default());
            fields.iter().try_for_each(|field| data.number(field.bytes()).map(|value| block.set(*field, value)))?;
            Ok((stack, block))
        })?;
        let calls = data.list(4, "call sites", |data| {
            Ok((stack(data)?, if version == 4 { data.list(8, "callees", Bytes::u64)? } else { Vec::new() }))
        })?;
        match profile.records.insert(function, Record { allocations, calls }) {
            None if data.left() == 0 => Ok(()),
            None => data.fault("a record is longer than its sites"),
            Some(_) => data.fault(format!("the function {function:#x} has two records")),
        }
    })?;
    Ok(profile)
}
