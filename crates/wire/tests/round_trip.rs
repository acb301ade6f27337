//! What threads encode is what the recorder drains, in order, however the two interleave.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tachos_wire::buffer::{Buffer, Drain};
use tachos_wire::clock::{Clock, ClockKind};
use tachos_wire::encoder::{Encoder, Refusal};
use tachos_wire::record::*;

#[derive(Debug, PartialEq, Clone)]
enum Seen {
    Begin(Option<Vec<u8>>, Vec<u8>),
    End(u16, u64),
    Mark(Vec<u8>, u64),
}

#[derive(Default)]
struct Thread {
    names: Vec<Vec<u8>>,
    ticks: u64,
    seen: Vec<Seen>,
}

fn drain_into(drain: &mut Drain, threads: &mut BTreeMap<u32, Thread>) {
    let mut copy = Vec::new();
    for piece in drain.survey() {
        drain.take(&piece, &mut copy);
        let thread = threads.entry(piece.tid).or_default();
        if piece.starts_chunk() {
            (thread.names, thread.ticks) = (Vec::new(), 0);
        }
        let mut bytes = copy.as_slice();
        while !bytes.is_empty() {
            let name = |index: NameIndex| thread.names[usize::from(index)].clone();
            match Record::take(&mut bytes).unwrap() {
                Record::Name(text) => thread.names.push(text.to_vec()),
                Record::Begin { label, after } => {
                    assert_eq!(label.source, Source::Nvtx);
                    thread.ticks = thread.ticks.wrapping_add(after);
                    thread.seen.push(Seen::Begin(label.domain.map(name), name(label.name)));
                }
                Record::End { inner, after } => {
                    thread.ticks = thread.ticks.wrapping_add(after);
                    thread.seen.push(Seen::End(inner, thread.ticks));
                }
                Record::Mark { label, at } => thread.seen.push(Seen::Mark(name(label.name), at)),
                other => panic!("{other:?} was never written"),
            }
        }
    }
}

fn pair() -> (Buffer, Drain) {
    let (buffer, file) = Buffer::create().unwrap();
    (buffer, Drain::new(Buffer::open(&file).unwrap()))
}

fn name() -> impl Strategy<Value = Vec<u8>> {
    let long = (any::<u8>(), 0..=NAME_LIMIT).prop_map(|(byte, len)| vec![byte; len]);
    let alike = (15..28usize, 0..28usize).prop_map(|(len, odd)| (0..len).map(|index| u8::from(index == odd)).collect());
    prop_oneof![6 => prop::collection::vec(0..3u8, 0..12), 6 => alike, 1 => long]
}

fn step() -> impl Strategy<Value = Option<Seen>> {
    let domain = prop::option::of(prop::collection::vec(any::<u8>(), 0..3));
    prop::option::weighted(
        0.95,
        prop_oneof![
            (domain, name()).prop_map(|(domain, name)| Seen::Begin(domain, name)),
            (0..3u16, any::<u64>()).prop_map(|(inner, ticks)| Seen::End(inner, ticks)),
            (name(), any::<u64>()).prop_map(|(name, at)| Seen::Mark(name, at)),
        ],
    )
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn records_written_by_hand_read_as_serdes_do(bits: u64, shift in 0..64_u32, sizes: [u32; 3], name: u16, flag: bool) {
        let number = bits >> shift;
        let numbers = [Value::Size, Value::Pointer, Value::From, Value::To].map(|make| make(number));
        let integers = [number.cast_signed(), !number.cast_signed()].map(Value::Integer);
        let shapes = [Value::Workgroups, Value::Grid, Value::Workgroup].map(|make| make(sizes));
        let values = numbers.into_iter().chain(integers).chain(shapes);
        let events = [TeamEvent::Arrive, TeamEvent::Depart { at: bits }, TeamEvent::Disband];
        let others = [
            Record::Issue { correlation: number, is_awaited: flag },
            Record::Copying { direction: flag.then_some(TransferKind::DeviceToHost), bytes: number },
        ];
        let records = values.map(|value| Record::Argument { name, value }).chain(others);
        let message = Message { kind: MessageKind::Received, bytes: bits, peer: number as i32, tag: !bits as i32 };
        let records: Vec<_> = records.chain([Record::Message(message)]).chain(events.map(|event| Record::Team { team: number, event })).collect();
        let ((buffer, mut drain), mut copy) = (pair(), Vec::new());
        let mut encoder = Encoder::new(&buffer, 7).unwrap();
        records.iter().for_each(|record| encoder.write_closing(record).unwrap());
        drain.survey().iter().for_each(|piece| drain.take(piece, &mut copy));
        let mut bytes = copy.as_slice();
        prop_assert_eq!(std::iter::from_fn(|| Record::take(&mut bytes)).collect::<Vec<_>>(), records);
    }

    #[test]
    fn every_record_comes_back(steps in prop::collection::vec(step(), 0..400)) {
        let (buffer, mut drain) = pair();
        let clock = Clock::new(ClockKind::best());
        let mut encoder = Encoder::new(&buffer, 7).unwrap();
        let (mut threads, mut written, mut open) = (BTreeMap::new(), Vec::new(), 0);
        let mut domains = BTreeMap::<Vec<u8>, &'static [u8]>::new();
        for step in steps {
            match &step {
                None => drain_into(&mut drain, &mut threads),
                Some(Seen::Begin(domain, name)) => {
                    let fixed = domain.clone().map(|own| *domains.entry(own.clone()).or_insert_with(|| own.leak()));
                    if encoder.begin_quickly(Source::Nvtx, fixed, name.as_slice(), || clock.ticks()).is_none() {
                        encoder.begin(Source::Nvtx, domain.as_deref(), name, &clock).unwrap();
                    }
                    open += 1;
                }
                Some(Seen::End(inner, ticks)) => {
                    encoder.end((*inner).into(), *ticks);
                    if *inner >= open { continue }
                    open -= 1;
                }
                Some(Seen::Mark(name, at)) => {
                    let label = |name| Label { source: Source::Api, domain: None, name };
                    encoder.write([name.as_slice()], |[name]| Record::Mark { label: label(name), at: *at }).unwrap();
                }
            }
            written.extend(step);
        }
        drain_into(&mut drain, &mut threads);
        prop_assert_eq!(threads.remove(&7).unwrap_or_default().seen, written);
    }
}

#[test]
fn a_full_buffer_still_takes_the_end_of_every_open_region() {
    let (buffer, mut drain) = pair();
    let clock = Clock::new(ClockKind::best());
    let mut encoder = Encoder::new(&buffer, 1).unwrap();
    for _ in 1..NESTING_LIMIT {
        encoder.begin(Source::Nvtx, None, b"outer", &clock).unwrap();
    }
    let mut inner = 0;
    while encoder.begin(Source::Nvtx, None, &[b'x'; 9000], &clock).is_ok() {
        assert_eq!(encoder.begin(Source::Nvtx, None, b"deep", &clock), Err(Refusal::TooDeep));
        encoder.end(0, 0);
        inner += 1;
    }
    (1..NESTING_LIMIT as u64).for_each(|level| encoder.end(0, level << 63));

    let mut threads = BTreeMap::new();
    drain_into(&mut drain, &mut threads);
    let ends = threads[&1].seen.iter().filter(|seen| matches!(seen, Seen::End(..))).count();
    assert_eq!((ends, threads[&1].seen.len()), (inner + NESTING_LIMIT - 1, 2 * ends));
    assert_eq!(encoder.begin(Source::Nvtx, None, &[b'x'; 9000], &clock), Ok(()), "drained chunks are used again");
}

#[test]
fn threads_keep_their_order_while_the_recorder_drains() {
    const REGIONS: u64 = 100_000;
    let (buffer, mut drain) = pair();
    let (mut threads, running) = (BTreeMap::new(), AtomicUsize::new(4));
    std::thread::scope(|scope| {
        for tid in 0..4 {
            let (buffer, running) = (&buffer, &running);
            scope.spawn(move || {
                let (clock, mut encoder) = (Clock::new(ClockKind::best()), Encoder::new(buffer, tid).unwrap());
                for index in 0..REGIONS {
                    encoder.begin(Source::Nvtx, None, b"region", &clock).unwrap();
                    encoder.end(0, index);
                }
                encoder.finish();
                running.fetch_sub(1, Ordering::Release);
            });
        }
        while running.load(Ordering::Acquire) > 0 {
            drain_into(&mut drain, &mut threads);
        }
    });
    drain_into(&mut drain, &mut threads);
    assert_eq!(threads.len(), 4);
    for thread in threads.values() {
        assert!(thread.seen.iter().skip(1).step_by(2).cloned().eq((0..REGIONS).map(|index| Seen::End(0, index))));
    }
}

#[test]
fn the_largest_launch_fits_its_room() {
    let (buffer, _drain) = pair();
    let device = Device { key: u64::MAX, name: u16::MAX, vendor: u16::MAX, is_cpu: true };
    let work = Work::Kernel { name: u16::MAX, grid: [u64::MAX; 3], workgroup: [u64::MAX; 3] };
    let launch = Launch { link: u64::MAX, device, queue: u32::MAX, work };
    assert_eq!(Encoder::new(&buffer, 1).unwrap().write_closing(&Record::Launch(launch)), Ok(()));
}

#[test]
fn the_largest_operation_fits_its_room() {
    let (buffer, _drain) = pair();
    let device = Device { key: u64::MAX, name: u16::MAX, vendor: u16::MAX, is_cpu: true };
    let (long, short) = (u64::MAX, u32::MAX);
    let shape = Shape {
        grid: [long; 3],
        workgroup: [short; 3],
        shared_bytes: short,
        scratch_bytes: short,
        registers: u16::MAX,
    };
    let deed = Deed::Kernel { name: u16::MAX, shape };
    let operation =
        Operation { source: Source::Cuda, correlation: long, device, stream: short, start: long, duration: long, deed };
    assert_eq!(Encoder::new(&buffer, 1).unwrap().write_closing(&Record::Operation(operation)), Ok(()));
}
