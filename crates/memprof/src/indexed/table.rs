//! LLVM's chained hash tables, whose keys are their own hashes.

use super::Put;
use crate::Result;
use crate::bytes::Bytes;

/// Each bucket's entries, from its back to its front.
fn resized(buckets: Vec<Vec<usize>>, count: usize, keys: &[u64]) -> Vec<Vec<usize>> {
    let mut new = vec![Vec::new(); count];
    buckets
        .into_iter()
        .flat_map(|bucket| bucket.into_iter().rev())
        .for_each(|it| new[keys[it] as usize % count].push(it));
    new
}

/// The table grows as LLVM's does, which decides the order within buckets. Gives the directory's offset.
pub fn write(out: &mut Vec<u8>, keys: &[u64], has_key_lengths: bool, mut data: impl FnMut(&mut Vec<u8>, usize)) -> u64 {
    let mut buckets = vec![Vec::new(); 64];
    for (index, key) in keys.iter().enumerate() {
        if 4 * (index + 1) >= 3 * buckets.len() {
            let count = 2 * buckets.len();
            buckets = resized(buckets, count, keys);
        }
        let count = buckets.len();
        buckets[*key as usize % count].push(index);
    }
    let count = if keys.len() <= 2 { 1 } else { (keys.len() * 4 / 3 + 1).next_power_of_two() };
    if count != buckets.len() {
        buckets = resized(buckets, count, keys);
    }
    let mut offsets = vec![0; count];
    for (offset, bucket) in offsets.iter_mut().zip(&buckets).filter(|(_, bucket)| !bucket.is_empty()) {
        *offset = out.len() as u64;
        out.extend((bucket.len() as u16).to_le_bytes());
        for &index in bucket.iter().rev() {
            out.put(keys[index]);
            has_key_lengths.then(|| out.put(8));
            let length_at = out.len();
            out.put(0);
            out.put(keys[index]);
            data(out, index);
            out.put_at(length_at, (out.len() - length_at - 16) as u64);
        }
    }
    out.resize(out.len().next_multiple_of(8), 0);
    let directory = out.len() as u64;
    [count as u64, keys.len() as u64].into_iter().chain(offsets).for_each(|number| out.put(number));
    directory
}

/// Whether some bucket would have more entries than its count can say.
pub fn overflows(keys: impl ExactSizeIterator<Item = u64>) -> bool {
    let mut sizes = vec![0_u32; (keys.len() * 4 / 3 + 1).next_power_of_two()];
    let count = sizes.len();
    keys.for_each(|key| sizes[key as usize % count] += 1);
    sizes.iter().any(|size| *size > u16::MAX.into())
}

/// Visits the entries in the file's order.
pub fn read<'a>(
    mut directory: Bytes<'a>,
    has_key_lengths: bool,
    mut visit: impl FnMut(u64, Bytes<'a>) -> Result<()>,
) -> Result<()> {
    let (start, buckets, mut due) = (directory, directory.count(8, "buckets")?, directory.u64()?);
    let mut reached = 0;
    for _ in 0..buckets {
        let mut bucket = directory.offset(0, "a bucket")?;
        if bucket.at == 0 {
            continue;
        } else if bucket.at < reached {
            return directory.fault("a table's buckets overlap");
        }
        for _ in 0..bucket.number(2)? {
            let (hash, key_length) = (bucket.u64()?, if has_key_lengths { bucket.u64()? } else { 8 });
            let (length, key) = (bucket.u64()?, bucket.u64()?);
            if (hash, key_length) != (key, 8) {
                return bucket.fault("a table's key is damaged");
            }
            visit(key, bucket.part(length)?)?;
            due = due.wrapping_sub(1);
        }
        reached = bucket.at;
    }
    if due == 0 { Ok(()) } else { start.fault("a table has another number of entries than it says") }
}
