//! Where the fields of amdgpu's `gpu_metrics` file are, as the kernel's `kgd_pp_interface.h` lays them out.

/// The kernel gives less than a page.
pub const SIZE_LIMIT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Energy,
    Multimedia,
    Vcn,
    Jpeg,
    PcieWidth,
    PcieSpeed,
    PcieBandwidth,
    PcieBandwidthSum,
    XgmiWidth,
    XgmiSpeed,
    XgmiRead,
    XgmiWritten,
}

use Metric::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub metric: Metric,
    /// Which engine or link.
    pub instance: usize,
    offset: usize,
    width: usize,
}

impl Field {
    /// The driver fills what a GPU lacks with ones.
    pub fn value(self, table: &[u8]) -> Option<u64> {
        let bytes = table.get(self.offset..self.offset + self.width)?;
        let value = bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
        bytes.iter().any(|byte| *byte != 0xff).then_some(value)
    }
}

/// A metric, its offset, its width and its number of instances.
type Run = (Metric, usize, usize, usize);

const XGMI_LINKS: usize = 8;
const VCN_ENGINES: usize = 4;
const PARTITIONS: usize = 8;

/// Those that have a value. The error is a version that is not known.
pub fn fields(table: &[u8]) -> Result<Vec<Field>, String> {
    let links = |widths: usize, bandwidths: usize, data: usize| {
        vec![
            (PcieWidth, widths, 2, 1),
            (PcieSpeed, widths + 2, 2, 1),
            (XgmiWidth, widths + 4, 2, 1),
            (XgmiSpeed, widths + 6, 2, 1),
            (PcieBandwidthSum, bandwidths, 8, 1),
            (PcieBandwidth, bandwidths + 8, 8, 1),
            (XgmiRead, data, 8, XGMI_LINKS),
            (XgmiWritten, data + 8 * XGMI_LINKS, 8, XGMI_LINKS),
        ]
    };
    let partitions = |first: usize, size: usize, jpeg_engines: usize| {
        let jpeg_offsets = (0..PARTITIONS).map(|partition| first + partition * size + 32);
        let engines = |jpeg| [(Jpeg, jpeg, 2, jpeg_engines), (Vcn, jpeg + 2 * jpeg_engines, 2, VCN_ENGINES)];
        jpeg_offsets.flat_map(engines).collect()
    };
    let energy = |offset| vec![(Energy, offset, 8, 1)];
    let runs: Vec<Run> = match *table.get(2..4).unwrap_or_default() {
        [1, 0] => vec![(Multimedia, 32, 2, 1), (Energy, 36, 4, 1), (PcieWidth, 74, 1, 1), (PcieSpeed, 75, 1, 1)],
        [1, 1..=3] => vec![(Multimedia, 20, 2, 1), (Energy, 24, 8, 1), (PcieWidth, 74, 2, 1), (PcieSpeed, 76, 2, 1)],
        [1, 4] => [energy(24), links(48, 64, 104), vec![(Vcn, 16, 2, VCN_ENGINES)]].concat(),
        [1, 5] => [energy(88), links(112, 128, 176), vec![(Vcn, 16, 2, VCN_ENGINES), (Jpeg, 24, 2, 32)]].concat(),
        [1, 6] => [energy(16), links(60, 80, 128), partitions(312, 168, 32)].concat(),
        [1, 7] => [energy(24), links(68, 88, 136), partitions(344, 232, 32)].concat(),
        [1, 8] => [energy(24), links(68, 88, 136), partitions(344, 440, 40)].concat(),
        [1, 9] => tagged(table),
        [format, content] => return Err(format!("tachos does not read version {format}.{content} of gpu_metrics")),
        _ => return Err("gpu_metrics is empty".into()),
    };
    let mut fields: Vec<Field> = vec![];
    for (metric, first, width, count) in runs {
        let earlier = fields.iter().filter(|field| field.metric == metric).count();
        let field = |index| Field { metric, instance: earlier + index, offset: first + index * width, width };
        fields.extend((0..count).map(field));
    }
    fields.retain(|field| field.value(table).is_some());
    Ok(fields)
}

/// After a count, each run follows a word that gives its type, id and length, with no padding.
fn tagged(table: &[u8]) -> Vec<Run> {
    let word = |offset: usize| Some(u32::from_le_bytes(*table.get(offset..)?.first_chunk()?) as usize);
    let (mut runs, mut offset) = (vec![], 8);
    for _ in 0..word(4).unwrap_or(0) {
        let Some(tag) = word(offset) else { break };
        let (value_type, id, count) = (tag >> 20 & 0xf, tag >> 10 & 0x3ff, tag & 0x3ff);
        let Some(&width) = [1, 2, 4, 8].get(value_type / 2) else { break };
        let metric = match id {
            7 => Some(Energy),
            16 => Some(PcieWidth),
            17 => Some(PcieSpeed),
            18 => Some(XgmiWidth),
            19 => Some(XgmiSpeed),
            22 => Some(PcieBandwidthSum),
            23 => Some(PcieBandwidth),
            29 => Some(XgmiRead),
            30 => Some(XgmiWritten),
            41 => Some(Jpeg),
            42 => Some(Vcn),
            _ => None,
        };
        runs.extend(metric.map(|metric| (metric, offset + 8, width, count)));
        offset += 8 + width * count;
    }
    runs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn found(table: &[u8]) -> Vec<(Metric, usize, u64)> {
        fields(table).unwrap().iter().map(|field| (field.metric, field.instance, field.value(table).unwrap())).collect()
    }

    fn table(content: u8, size: usize, values: &[(usize, &[u8])]) -> Vec<u8> {
        let mut table = vec![0xff; size];
        table[2..4].copy_from_slice(&[1, content]);
        values.iter().for_each(|(offset, bytes)| table[*offset..][..bytes.len()].copy_from_slice(bytes));
        table
    }

    #[test]
    fn engines_are_numbered_across_partitions() {
        let table = table(8, 3872, &[(24, &7_u64.to_le_bytes()), (344 + 440 + 112 + 2, &[55, 0]), (200 + 56, &[9; 8])]);
        assert_eq!(found(&table), [(Energy, 0, 7), (XgmiWritten, 7, 0x0909_0909_0909_0909), (Vcn, 5, 55)]);
    }

    #[test]
    fn tagged_fields_are_found_behind_others() {
        let tag = |value_type: u64, id: u64, count: u64| (value_type << 20 | id << 10 | count).to_le_bytes();
        let (temperature, energy, vcn) = (tag(2, 0, 1), tag(6, 7, 1), tag(2, 42, 2));
        let values: [(usize, &[u8]); 6] = [
            (4, &[3, 0, 0, 0]),
            (8, &temperature),
            (18, &energy),
            (26, &5_u64.to_le_bytes()),
            (34, &vcn),
            (44, &[8, 0]),
        ];
        assert_eq!(found(&table(9, 46, &values)), [(Energy, 0, 5), (Vcn, 1, 8)]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_bytes_give_fields_within_them(content in 0..10_u8, rest in prop::collection::vec(any::<u8>(), 0..400)) {
            let table = [&[0, 0, 1, content], &rest[..]].concat();
            prop_assert!(fields(&table).unwrap().iter().all(|field| field.offset + field.width <= table.len()));
        }
    }
}
