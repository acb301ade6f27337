//! The executable mappings of one process.

use std::ops::Range;

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    /// `None` for code that is in no file.
    pub module: Option<u32>,
}

/// Sorted, and without overlaps. The kernel reports no unmapping: a new mapping replaces what it covers.
#[derive(Clone, Default)]
pub struct Space(Vec<Mapping>);

impl Space {
    pub fn insert(&mut self, new: Mapping) {
        let Range { start, end } = new.range;
        let covered =
            self.0.partition_point(|old| old.range.end <= start)..self.0.partition_point(|old| old.range.start < end);
        let old = self.0.get(covered.clone()).unwrap_or_default();
        let before = old
            .first()
            .filter(|old| old.range.start < start)
            .map(|old| Mapping { range: old.range.start..start, ..*old });
        let after = old.last().filter(|old| end < old.range.end);
        let after = after.map(|old| Mapping {
            range: end..old.range.end,
            offset: old.offset.wrapping_add(end - old.range.start),
            ..*old
        });
        if start < end {
            self.0.splice(covered, before.into_iter().chain([new]).chain(after));
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.0
            .get(self.0.partition_point(|mapping| mapping.range.end <= address))
            .filter(|mapping| mapping.range.start <= address)
    }
}

/// The executable lines of `/proc/PID/maps`: range, offset, inode and path.
pub fn executable_lines(maps: &[u8]) -> impl Iterator<Item = (Range<u64>, u64, u64, &[u8])> {
    maps.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let ((start, end), _) = (text()?.split_once('-')?, text().filter(|access| access.contains('x'))?);
        let (offset, _device, inode) = (hex(text()?)?, text()?, text()?.parse().ok()?);
        Some((hex(start)?..hex(end)?, offset, inode, fields.next().unwrap_or_default().trim_ascii_start()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = Space::default();
        for (range, module) in [(100..200, 1), (200..300, 2), (150..160, 3), (190..250, 4)] {
            space.insert(Mapping { range, offset: 0, module: Some(module) });
        }
        let at = |address| {
            space.find(address).map(|found| (found.module.unwrap(), address - found.range.start + found.offset))
        };
        assert_eq!(
            [149, 150, 160, 190, 250].map(|address| at(address).unwrap()),
            [(1, 49), (3, 0), (1, 60), (4, 0), (2, 50)]
        );
        assert_eq!([at(99), at(300)], [None, None]);
    }
}
