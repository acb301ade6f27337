//! Journals made from the real encoder, whole, cut and spoiled.

use std::ops::ControlFlow;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tachos_analysis::{Filter, Report, report};
use tachos_journal::{Frame, Host, Outcome, Session, Writer};
use tachos_trace::{Cell, Trace};
use tachos_wire::buffer::{Buffer, Drain};
use tachos_wire::clock::{Clock, ClockKind};
use tachos_wire::encoder::Encoder;
use tachos_wire::record::{Deed, Device, Finish, Label, Launch, Operation, Record, Shape, Source, Work};
use tempfile::TempDir;

const NAMES: [&[u8]; 4] = [b"a", b"b", b"c", b"\xff\n"];

#[derive(Clone, Debug)]
enum Step {
    Push(usize),
    /// With how many later regions stay open.
    Pop(usize),
    Mark(usize),
    Start(usize),
    Stop,
    Launch(usize),
    Finish,
    /// A call that a runtime reports work for.
    Issue,
    /// A kernel of the call that is so many back.
    Report(usize),
    Flush,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let name = || 0..NAMES.len();
    let step = prop_oneof![
        4 => name().prop_map(Step::Push),
        3 => Just(Step::Pop(0)),
        1 => (1..3usize).prop_map(Step::Pop),
        1 => name().prop_map(Step::Mark),
        1 => name().prop_map(Step::Start),
        1 => Just(Step::Stop),
        2 => name().prop_map(Step::Launch),
        2 => Just(Step::Finish),
        2 => Just(Step::Issue),
        3 => (0..4usize).prop_map(Step::Report),
        1 => Just(Step::Flush),
    ];
    prop::collection::vec((0..3usize, step), 0..120)
}

struct Recording {
    folder: TempDir,
    journal: Vec<u8>,
    /// The journal's length after each flush, and how many regions, ranges and calls had begun by then.
    flushes: Vec<(usize, i64)>,
    finished_kernels: i64,
}

/// `spoil` may change each frame's records, as a program's stray write would.
fn record(steps: &[(usize, Step)], mut spoil: impl FnMut(&mut Vec<u8>)) -> Recording {
    let (folder, clock) = (tempfile::tempdir_in("/dev/shm").unwrap(), Clock::new(ClockKind::Monotonic));
    let (path, started) = (folder.path().join("whole"), clock.reading());
    let session = Session {
        tachos_version: "test".into(),
        host: Host::this(),
        command: b"app\0".into(),
        clock: clock.kind(),
        started,
        max_size: None,
        capture_region: None,
        event_cost_ps: 0,
        folder: b"/nonexistent".into(),
    };
    let (mut journal, _) = Writer::create(&path, None, session).unwrap();
    let mut flushes = vec![(journal.size() as usize, 0)];
    journal.push(&Frame::Process { process: 0, pid: 10, parent_pid: 1, at: started.monotonic, command: b"app\0" });
    let (buffer, file) = Buffer::create().unwrap();
    let mut drain = Drain::new(Buffer::open(&file).unwrap());
    let mut threads = [10, 11, 12].map(|tid| Encoder::new(&buffer, tid).unwrap());
    let (mut begun, mut finished_kernels, mut ranges, mut launches) = (0, 0, Vec::new(), Vec::new());
    let mut issues = Vec::new();
    for (id, (thread, step)) in (1..).zip(steps.iter().chain([&(0, Step::Flush)])) {
        let (thread, at) = (&mut threads[*thread], clock.ticks());
        let label = |name| Label { source: Source::Roctx, domain: None, name };
        begun += i64::from(matches!(step, Step::Push(_) | Step::Start(_) | Step::Launch(_) | Step::Issue));
        match *step {
            Step::Push(name) => {
                thread.begin(Source::Nvtx, (name == 0).then_some(b"domain"), NAMES[name], &clock).unwrap()
            }
            Step::Pop(inner) => thread.end(inner, at),
            Step::Mark(name) => thread.write([NAMES[name]], |[name]| Record::Mark { label: label(name), at }).unwrap(),
            Step::Start(name) => {
                ranges.push(id);
                thread.write([NAMES[name]], |[name]| Record::Start { label: label(name), range: id, at }).unwrap();
            }
            Step::Stop => {
                ranges.pop().into_iter().for_each(|range| thread.write_closing(&Record::Stop { range, at }).unwrap())
            }
            Step::Launch(kernel) => {
                thread.begin(Source::OpenCl, None, b"launch", &clock).unwrap();
                launches.push((id, clock.ticks()));
                let launch = |[name]: [u16; 1]| {
                    let device = Device { key: kernel as u64 % 2, name, vendor: name, is_cpu: false };
                    Record::Launch(Launch {
                        link: id,
                        device,
                        queue: 1,
                        work: Work::Kernel { name, grid: [1; 3], workgroup: [1; 3] },
                    })
                };
                thread.write([NAMES[kernel]], launch).unwrap();
                thread.end(0, clock.ticks());
            }
            Step::Finish => {
                if let Some((link, queued)) = launches.pop() {
                    finished_kernels += 1;
                    thread
                        .write_closing(&Record::Finish(Finish { link, queued, start: queued, end: at, seen: at }))
                        .unwrap();
                }
            }
            Step::Issue => {
                issues.push(id);
                thread.begin(Source::Cuda, None, b"issue", &clock).unwrap();
                thread.write_closing(&Record::Issue { correlation: id, is_awaited: true }).unwrap();
                thread.end(0, clock.ticks());
            }
            Step::Report(back) => {
                if let Some(&correlation) = issues.iter().nth_back(back) {
                    finished_kernels += 1;
                    let report = |[name]: [u16; 1]| {
                        let device = Device { key: 7, name, vendor: name, is_cpu: false };
                        let shape =
                            Shape { grid: [1; 3], workgroup: [1; 3], shared_bytes: 0, scratch_bytes: 0, registers: 8 };
                        let (source, deed) = (Source::Cuda, Deed::Kernel { name, shape });
                        Record::Operation(Operation {
                            source,
                            correlation,
                            device,
                            stream: 7,
                            start: at,
                            duration: 1,
                            deed,
                        })
                    };
                    thread.write([NAMES[back % NAMES.len()]], report).unwrap();
                }
            }
            Step::Flush => {
                let (pieces, mut bytes) = (drain.survey(), Vec::new());
                journal.push(&Frame::Clock(clock.reading()));
                for piece in pieces {
                    drain.take(&piece, &mut bytes);
                    spoil(&mut bytes);
                    journal.push(&Frame::Records {
                        process: 0,
                        tid: piece.tid,
                        starts_chunk: piece.starts_chunk(),
                        bytes: &bytes,
                    });
                }
                flushes.push((journal.size() as usize, begun));
            }
        }
    }
    journal.push(&Frame::End { at: clock.monotonic(), outcome: Outcome::Exited(0) });
    journal.flush().unwrap();
    Recording { journal: std::fs::read(path).unwrap(), folder, flushes, finished_kernels }
}

impl Recording {
    fn build(&self, len: usize) -> Result<Trace, tachos_builder::Error> {
        let [journal, trace]: [PathBuf; 2] = ["part", "trace.db"].map(|name| self.folder.path().join(name));
        std::fs::write(&journal, &self.journal[..len]).unwrap();
        tachos_builder::build(&journal, &trace, Default::default(), |_, _| ControlFlow::Continue(()))?;
        Ok(Trace::open(&trace).unwrap())
    }
}

fn count(trace: &Trace, rows: &str) -> i64 {
    match trace.query(&format!("SELECT count(*) FROM {rows}")).unwrap().rows().next().unwrap().unwrap()[..] {
        [Cell::Integer(count)] => count,
        _ => unreachable!(),
    }
}

fn stored_and_scanned(trace: &Trace) -> [Report; 2] {
    [Filter::default(), Filter { from: Some(0), ..Filter::default() }].map(|filter| report(trace, &filter).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_event_is_kept_and_a_scan_agrees_with_the_stored_summary(steps in steps()) {
        let recording = record(&steps, |_| {});
        let trace = recording.build(recording.journal.len()).unwrap();
        prop_assert_eq!(count(&trace, "regions"), recording.flushes.last().unwrap().1);
        prop_assert_eq!(count(&trace, "kernels JOIN regions USING (stack_id)"), recording.finished_kernels);
        let [stored, scanned] = stored_and_scanned(&trace);
        prop_assert_eq!(stored.summary, scanned.summary);
    }

    #[test]
    fn spoiled_records_still_give_a_sound_trace(steps in steps(), noise in prop::collection::vec(any::<(usize, u8)>(), 1..40)) {
        let mut noise = noise.into_iter();
        let recording = record(&steps, |bytes| {
            noise.by_ref().take(2).for_each(|(position, byte)| bytes.insert(position % (bytes.len() + 1), byte));
        });
        let trace = recording.build(recording.journal.len()).unwrap();
        prop_assert_eq!(count(&trace, "pragma_foreign_key_check") + count(&trace, "regions WHERE duration < 0"), 0);
        prop_assert!(report(&trace, &Filter::default()).is_ok());
    }
}

#[test]
fn a_long_kernel_finds_its_call_behind_many_short_ones() {
    let short = [(0, Step::Issue), (1, Step::Report(0))].into_iter().cycle().take(60_000);
    let rest =
        [Step::Flush, Step::Report(30_000), Step::Issue, Step::Flush, Step::Report(30_001)].map(|step| (1, step));
    let recording = record(&[(0, Step::Issue)].into_iter().chain(short).chain(rest).collect::<Vec<_>>(), |_| {});
    let trace = recording.build(recording.journal.len()).unwrap();
    assert_eq!(count(&trace, "kernels WHERE stack_id > 0"), 30_002);
    assert_eq!(count(&trace, "kernels WHERE stack_id = (SELECT stack_id FROM regions ORDER BY start LIMIT 1)"), 2);
    assert_eq!(count(&trace, "tachos_loss WHERE kind = 'unfinished' AND count = 1"), 1);
}

#[test]
fn a_journal_cut_at_any_byte_gives_every_flush_before_the_cut() {
    let round = [
        Step::Push(0),
        Step::Start(1),
        Step::Launch(2),
        Step::Mark(3),
        Step::Flush,
        Step::Finish,
        Step::Pop(0),
        Step::Stop,
    ];
    let steps: Vec<_> =
        round.iter().cycle().take(20).cloned().enumerate().map(|(index, step)| (index / 8 % 2, step)).collect();
    let recording = record(&steps, |_| {});
    for len in 0..=recording.journal.len() {
        match (recording.build(len), recording.flushes.iter().rfind(|(end, _)| *end <= len)) {
            (Ok(trace), Some((_, begun))) => {
                assert!(
                    count(&trace, "regions") >= *begun && count(&trace, "pragma_foreign_key_check") == 0,
                    "at {len}"
                );
                assert_eq!(
                    count(&trace, "tachos_recording WHERE state = 'exited'") == 1,
                    len == recording.journal.len()
                );
            }
            (Err(error), None) => {
                assert!(["is empty", "cut short"].iter().any(|words| error.to_string().contains(words)), "{error}")
            }
            (built, _) => panic!("at {len}: {:?}", built.map(drop)),
        }
    }
}
