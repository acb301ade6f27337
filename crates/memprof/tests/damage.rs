//! No damage to a profile makes a reader panic, and no cut goes unseen.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tachos_memprof::{Schema, indexed, read, yaml};

const PROFILE: &str = "HeapProfileRecords:
- GUID: main
  AllocSites:
  - Callstack:
    - { Function: make, LineOffset: 1, Column: 2, IsInlineFrame: true }
    - { Function: main, LineOffset: 3, Column: 4, IsInlineFrame: false }
    MemInfoBlock: { AllocCount: 1, TotalSize: 8 }
  CallSites:
  - { Frames: [{ Function: main, LineOffset: 3, Column: 4, IsInlineFrame: false }], CalleeGuids: [ make ] }
DataAccessProfiles:
  SampledRecords: [{ Symbol: table, AccessCount: 7, Locations: [{ FileName: a.c, Line: 3 }] }]
  KnownColdSymbols: [ unused ]
";

fn indexed(version: u64) -> Vec<u8> {
    indexed::write(&read(PROFILE.as_bytes(), &[]).unwrap().profile, version, Schema::USUAL).unwrap()
}

#[test]
fn every_cut_of_an_indexed_file_is_placed() {
    for file in [2, 3, 4].map(indexed) {
        assert!(read(&file[..], &[]).is_ok());
        for length in 8..file.len() {
            assert!(read(&file[..length], &[]).err().unwrap().to_string().starts_with("at byte "), "{length}");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_read_of_a_damaged_file_can_be_written_and_read_again(
        form in 1..=4_u64,
        changes in prop::collection::vec((any::<usize>(), prop_oneof![Just(0), Just(255), any::<u8>()]), 1..4),
    ) {
        let mut file = if form == 1 { PROFILE.into() } else { indexed(form) };
        let length = file.len();
        changes.into_iter().for_each(|(at, byte)| file[at % length] = byte);
        if let Ok(input) = read(&file[..], &[]) {
            yaml::write(&mut Vec::new(), &input.profile).unwrap();
            prop_assert!(read(&indexed::write(&input.profile, 4, Schema::FULL).unwrap()[..], &[]).is_ok());
        }
    }
}
