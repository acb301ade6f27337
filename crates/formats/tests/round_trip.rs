//! Whatever records a trace has, exporting and importing it keeps them.

use std::collections::BTreeMap;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tachos_formats::{chrome, import, roctracer};
use tachos_trace::import::Importer;
use tachos_trace::record::*;
use tachos_trace::{Links, Span, Trace};

const ALL_TIME: Span = Span { start: i64::MIN, end: i64::MAX };

/// Pieces that one format or another gives a meaning to.
fn name() -> impl Strategy<Value = String> {
    let pieces = [
        "f",
        "hipX",
        " ",
        ":7",
        " :8",
        "(",
        ")",
        "\"",
        "\\",
        "\n",
        "\t",
        "é",
        "=",
        "CopyHostToDevice",
        "FillBuffer",
        "async-copy",
        "MARK(name(",
        "[memory]",
        "1234567890:1234567890",
    ];
    vec(select(pieces.to_vec()), 0..4).prop_map(|pieces| pieces.concat())
}

fn kind() -> impl Strategy<Value = (Kind<'static>, &'static str, Option<&'static str>)> {
    let lane = || (0..2i64, 0..2i64).prop_map(|(device, queue)| Lane::new(device, queue));
    let categories = || select(vec!["user", "rocm_hip_api", "rocm_hip_marker_api", "kernel", "cuda_runtime", ""]);
    let counters = vec(("[AB]".prop_map(String::from), -1e9..1e9), 0..2);
    prop_oneof![
        3 => (categories(), any::<bool>()).prop_map(|(category, range)| (Kind::Region(Marking { range, ..Marking::default() }), category, None)),
        1 => select(vec!["user", "rocm_hip_marker_api", "cpu_instant_event"]).prop_map(|category| (Kind::Mark(Marking::default()), category, None)),
        2 => (lane(), 0..999u64, counters).prop_map(|(lane, size, counters)| {
            (Kind::Kernel(lane, Dispatch { grid: [size; 3], workgroup: [7; 3], counters, ..Dispatch::default() }), "dispatch", None)
        }),
        1 => (lane(), select(vec![copies::HOST_TO_DEVICE, copies::DEVICE_TO_HOST, "MEMORY_FILL"]), 1..u64::MAX)
            .prop_map(|(lane, name, bytes)| (Kind::Transfer(lane, Movement::named(name, lane.device, bytes)), "copy", Some(name))),
        1 => lane().prop_map(|lane| (Kind::DeviceSpan(lane), "device_wait", None)),
        1 => any::<u64>().prop_map(|address| (Kind::Memory(Memory { address, ..Memory::default() }), "memory", Some("FREE"))),
        1 => (-1e20..1e20).prop_map(|value| (Kind::Reading(Reading { device: Some(1), value, unit: "W".into() }), "sensor", None)),
    ]
}

fn record() -> impl Strategy<Value = Record<'static>> {
    let start = (select(vec![-20, 0, 1_712_867_402_348_700_001]), 0..40i64).prop_map(|(epoch, offset)| epoch + offset);
    (kind(), name(), proptest::option::of(name()), (1..3i64, 0..3i64), (start, 0..30i64), 0..6u64).prop_map(
        |((kind, category, fixed_name), name, argument, (pid, tid), (start, length), link)| {
            let is_instant = matches!(kind, Kind::Mark(_) | Kind::Reading(_));
            let is_call = category == "rocm_hip_api" && name == "hipX";
            Record {
                pid: Some(pid),
                tid: kind.lane().is_none().then_some(tid),
                span: Span { start, end: if is_instant { start } else { start + length } },
                name: fixed_name.map_or(name, String::from).into(),
                category: category.into(),
                link: if link > 0 && (is_call || kind.lane().is_some()) { link + 10 * pid as u64 } else { 0 },
                arguments: argument
                    .map(|value| serde_json::json!({ "key": value }).to_string())
                    .unwrap_or_default()
                    .into(),
                kind,
            }
        },
    )
}

/// Sorted, and with a link as the start of its call, since an import renumbers.
fn contents(path: &Path, reduce: impl Fn(Record<'_>) -> Record<'_>) -> Vec<String> {
    let (trace, mut calls, mut found) = (Trace::open(path).unwrap(), BTreeMap::new(), Vec::new());
    let records = trace.records(None, ALL_TIME).unwrap();
    let visit = |record: &Record<'_>| {
        if record.link != 0 && matches!(record.kind, Kind::Region(_)) {
            calls.insert(record.link, record.span.start);
        }
        found.push((serde_json::to_string(&reduce(Record { link: 0, ..record.clone() })).unwrap(), record.link));
        Ok::<_, tachos_trace::Error>(())
    };
    records.each(Links::OfWork, visit).unwrap();
    let mut found: Vec<_> =
        found.into_iter().map(|(record, link)| format!("{record} {:?}", calls.get(&link))).collect();
    found.sort();
    found
}

/// What ROCTracer's lines have room for.
fn as_text(record: Record<'_>) -> Record<'_> {
    let kind = match record.kind {
        Kind::Region(_) => Kind::default(),
        Kind::Kernel(lane, Dispatch { counters, .. }) => {
            Kind::Kernel(lane, Dispatch { counters, ..Dispatch::default() })
        }
        Kind::Transfer(lane, _) => Kind::Transfer(lane, Movement::default()),
        other => other,
    };
    Record { category: "".into(), arguments: "".into(), kind, ..record }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn exports_import_back(records in vec(record(), 1..40)) {
        let folder = tempfile::tempdir().unwrap();
        let [first, text, second] = ["first.db", "text", "second.db"].map(|name| folder.path().join(name));
        let mut importer = Importer::create(&first).unwrap();
        let mut run = importer.run(0);
        records.iter().for_each(|record| run.record(record).unwrap());
        run.finish().and_then(|()| importer.finish(Vec::new(), Vec::new())).unwrap();
        prop_assert_eq!(contents(&first, |record| record).len(), records.len());

        let trace = Trace::open(&first).unwrap();
        let exported = trace.records(None, ALL_TIME).unwrap();
        for is_chrome in [true, false] {
            let mut out = Vec::new();
            if is_chrome { chrome::write(&mut out, &exported) } else { roctracer::write(&mut out, &exported) }.unwrap();
            std::fs::write(&text, out).unwrap();
            let inputs = import::list(std::slice::from_ref(&text), |_| false).unwrap();
            let outcome = import::import(&inputs, &second, folder.path(), &Default::default(), import::Depth::Whole).unwrap();
            prop_assert_eq!(outcome.losses, []);
            let [before, after] = [&first, &second].map(|path| contents(path, |record| if is_chrome { record } else { as_text(record) }));
            prop_assert_eq!(before, after);
        }
    }
}
