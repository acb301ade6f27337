use super::{FRAME_BYTES, HAS_MEMPROF, MAGIC, Put, data, radix, table};
use crate::profile::{Record, Set, StackId};
use crate::{Error, Frame, Profile, Result, Schema};

const CONTAINER_VERSION: u64 = 13;
/// Of the summary of PGO counters, in millionths, beyond each tenth.
const LAST_CUTOFFS: [u64; 6] = [950_000, 990_000, 999_000, 999_900, 999_990, 999_999];

fn frame_bytes(frame: &Frame) -> [u8; FRAME_BYTES] {
    let mut bytes = [frame.is_inline.into(); FRAME_BYTES];
    bytes[..8].copy_from_slice(&frame.function.to_le_bytes());
    bytes[8..12].copy_from_slice(&frame.line_offset.to_le_bytes());
    bytes[12..16].copy_from_slice(&frame.column.to_le_bytes());
    bytes
}

fn hash(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(blake3::hash(bytes).as_bytes().as_chunks().0[0])
}

/// Says what a file of this version and schema has no room for.
pub fn dropped(profile: &Profile, version: u64, schema: Schema) -> Vec<String> {
    let (mut warnings, records) = (Vec::new(), || profile.records.values());
    let callees: usize = records().flat_map(|record| &record.calls).map(|(_, callees)| callees.len()).sum();
    let fix = "--memprof-version=4 keeps";
    warnings.extend(
        (version < 4 && callees > 0).then(|| format!("version {version} drops {callees} callee GUIDs; {fix} them")),
    );
    if version < 4 && !profile.data.is_empty() {
        warnings.push(format!("version {version} drops the data access profile; {fix} it"));
    }
    let is_lost = |field| !schema.has(field) && profile.contexts().any(|(_, block)| block[field] != 0);
    if let lost @ 1.. = crate::Field::all().filter(|field| is_lost(*field)).count() {
        warnings.push(format!(
            "{lost} fields that the compiler does not use are dropped; --memprof-full-schema keeps them"
        ));
    }
    warnings
}

/// `version` is 2, 3 or 4.
pub fn write(profile: &Profile, version: u64, schema: Schema) -> Result<Vec<u8>> {
    if table::overflows(profile.records.keys().copied()) {
        return Err(Error::Refused("over 65,535 GUIDs have the same low bits, which the format cannot hold".into()));
    }
    let mut out = Vec::from(MAGIC);
    [CONTAINER_VERSION | HAS_MEMPROF, 0, 0, 0, 0, 0, 0, 0, 6, 16, 0, 0, 0, 0, 0, 0]
        .into_iter()
        .for_each(|it| out.put(it));
    let cutoffs = [10_000].into_iter().chain((1..10).map(|tenth| tenth * 100_000)).chain(LAST_CUTOFFS);
    cutoffs.flat_map(|cutoff| [cutoff, 0, 0]).for_each(|number| out.put(number));
    let counters = table::write(&mut out, &[], true, |_, _| ());
    out.put_at(32, counters);
    out.put_at(40, out.len() as u64);
    section(&mut out, profile, version, schema)?;
    // No binary ids, and no names of vtables.
    for at in [48, 64] {
        out.put_at(at, out.len() as u64);
        out.put(0);
    }
    Ok(out)
}

fn section(out: &mut Vec<u8>, profile: &Profile, version: u64, schema: Schema) -> Result<()> {
    out.put(version);
    let header = out.len();
    out.resize(header + 8 * [5, 3, 4][version as usize - 2], 0);
    if version == 4 {
        out.extend(6_u32.to_le_bytes());
        profile.summary().into_iter().for_each(|number| out.put(number));
    }
    out.put(schema.fields().count() as u64);
    schema.fields().for_each(|field| out.put(field as u64 + 1));

    let stacks_of = |record: &'_ Record| {
        Vec::from_iter(record.allocations.iter().map(|site| site.0).chain(record.calls.iter().map(|site| site.0)))
    };
    let used: Set<_> = profile.records.values().flat_map(stacks_of).collect();
    let ids: Vec<_> = profile.frames.iter().map(|frame| hash(&frame_bytes(frame))).collect();
    let mut offsets = Vec::new();
    if version == 2 {
        let stack_bytes =
            |id: usize| Vec::from_iter(profile.stacks[id].iter().flat_map(|it| ids[*it as usize].to_le_bytes()));
        let hashes: Vec<_> = (0..profile.stacks.len()).map(|id| hash(&stack_bytes(id))).collect();
        offsets.push(records(out, profile, version, schema, |out, stack| out.put(hashes[stack as usize])));
        let frames: Set<_> = used.iter().flat_map(|id| &profile.stacks[*id as usize]).map(|it| *it as usize).collect();
        let keys: Vec<_> = frames.iter().map(|frame| ids[*frame]).collect();
        offsets.push(out.len() as u64);
        offsets.push(table::write(out, &keys, true, |out, at| out.extend(frame_bytes(&profile.frames[frames[at]]))));
        let keys: Vec<_> = used.iter().map(|id| hashes[*id as usize]).collect();
        offsets.push(out.len() as u64);
        offsets.push(table::write(out, &keys, false, |out, at| out.extend(stack_bytes(used[at] as usize))));
    } else {
        let tree = radix::build(profile, &used, &ids);
        out.extend(tree.frames.iter().flat_map(|frame| frame_bytes(&profile.frames[*frame as usize])));
        offsets.push(out.len() as u64);
        out.extend(tree.words.iter().flat_map(|word| word.to_le_bytes()));
        offsets.push(out.len() as u64);
        let reference = |out: &mut Vec<u8>, stack: StackId| out.extend(tree.starts[stack as usize].to_le_bytes());
        offsets.push(records(out, profile, version, schema, reference));
        if version == 4 && !profile.data.is_empty() {
            offsets.push(out.len() as u64);
            data::write(out, &profile.data)?;
        }
    }
    offsets.into_iter().enumerate().for_each(|(index, offset)| out.put_at(header + 8 * index, offset));
    Ok(())
}

fn records(
    out: &mut Vec<u8>,
    profile: &Profile,
    version: u64,
    schema: Schema,
    reference: impl Fn(&mut Vec<u8>, StackId),
) -> u64 {
    table::write(out, &Vec::from_iter(profile.records.keys().copied()), true, |out, index| {
        let Record { allocations, calls } = &profile.records[index];
        out.put(allocations.len() as u64);
        for (stack, block) in allocations {
            reference(out, *stack);
            schema.fields().for_each(|field| out.extend(&block[field].to_le_bytes()[..field.bytes()]));
        }
        out.put(calls.len() as u64);
        for (stack, callees) in calls {
            reference(out, *stack);
            if version == 4 {
                out.put(callees.len() as u64);
                callees.iter().for_each(|callee| out.put(*callee));
            }
        }
    })
}
