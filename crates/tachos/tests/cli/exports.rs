//! Timelines in other tools' formats.

use crate::job::{Job, python};

impl Job {
    /// Exports `tachos.db` and imports it again. ROCTracer's text has no categories, sizes or grids.
    #[track_caller]
    pub fn assert_round_trips(&self) {
        let table = |file, columns: &[usize]| {
            let text = self.tachos(&["export", file, "--to", "csv"]).succeeded().stdout;
            let cells =
                |row: csv::StringRecord| columns.iter().map(|column| row[*column].to_owned()).collect::<Vec<_>>();
            let mut rows: Vec<_> =
                csv::Reader::from_reader(text.as_bytes()).records().map(|row| cells(row.unwrap())).collect();
            rows.sort();
            rows
        };
        let links = |file| {
            self.sql_in(
                file,
                "SELECT count(*) FROM kernels WHERE stack_id > 0 AND stack_id IN (SELECT stack_id FROM regions)",
            )
        };
        let all_but_link: Vec<_> = (0..22).filter(|column| *column != 8).collect();
        for (format, columns) in [("chrome", &all_but_link[..]), ("roctracer", &[1, 3, 5, 6, 9, 10, 13])] {
            let script = format!("$TACHOS export --to {format} | $TACHOS import - -o again.db");
            assert!(!self.shell(&script).succeeded().stderr.contains("skipped"));
            let (before, after) = (table("tachos.db", columns), table("again.db", columns));
            let difference = before.iter().zip(&after).find(|(before, after)| before != after);
            assert_eq!(
                (difference, before.len(), links("tachos.db")),
                (None, after.len(), links("again.db")),
                "{format}"
            );
        }
    }
}

/// Decodes with Perfetto's schema, and prints each track with what is on it. Slices must nest.
const DECODE: &str = r#"
import sys
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
data = open(sys.argv[1], "rb").read()
trace = Trace.FromString(data)
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
tracks, stacks, times, flows = {}, {}, {}, {}
for packet in trace.packet:
    track, event = packet.track_descriptor, packet.track_event
    if track.uuid:
        assert track.parent_uuid == 0 or track.parent_uuid in tracks
        tracks[track.uuid] = track.name or (f"thread {track.thread.tid}" if track.thread.tid else track.process.process_name)
        assert track.HasField("counter") == track.name.startswith(("memory", "SMs"))
    elif event.type:
        name, stack = tracks[event.track_uuid], stacks.setdefault(event.track_uuid, [])
        assert packet.timestamp >= times.get(event.track_uuid, 0)
        times[event.track_uuid] = packet.timestamp
        for flow in event.flow_ids:
            flows.setdefault(flow, []).append(event.name)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append(packet)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            begin = stack.pop()
            notes = {note.name: note.string_value or note.int_value for note in begin.track_event.debug_annotations}
            print(f"{name}: {begin.track_event.name} {begin.timestamp} +{packet.timestamp - begin.timestamp} {notes}")
        else:
            print(f"{name}: {event.name or event.double_counter_value}")
assert not any(stacks.values())
print(sorted(flows.values()))
"#;

#[test]
fn perfetto_decodes_with_its_own_schema() {
    let job = Job::with_samples();
    job.write("decode.py", DECODE);
    job.write("overlap.json", r#"[{"ph":"X","name":"a","pid":1,"tid":1,"ts":0,"dur":2},{"ph":"X","name":"b","pid":1,"tid":1,"ts":1,"dur":2}]"#);
    for (file, lines) in [
        (
            "kineto.json",
            &[
                "Device 1 stream 7: gemm 1712867402348700001 +123456 {'device': 1,",
                "thread 900: aten::mm 1712867402348100000 +200000 {'Input Dims': '[[2,2],[]]'}",
                "memory used: 1.5",
                "[['cudaLaunchKernel', 'gemm'], ['cudaMemcpyAsync', 'MEMORY_COPY_DEVICE_TO_HOST']]",
            ][..],
        ),
        (
            "nsys.sqlite",
            &[
                "solve 0 +190",
                "thread 11: launched",
                "Ranges of thread 21: epoch",
                "SMs Active (device 1): 80.0",
                "'grid': '[4,1,1]'",
            ],
        ),
        ("overlap.json", &["thread 1: a 0 +2000", "Thread 1: b 1000 +2000"]),
    ] {
        let decoded = job
            .shell(&format!("$TACHOS export {file} --to perfetto -o out && {} decode.py out", python()))
            .succeeded()
            .stdout;
        lines.iter().for_each(|line| assert!(decoded.contains(line), "{line} is not in {decoded}"));
    }
}

#[test]
fn a_recording_goes_out_and_comes_back() {
    let job = Job::new();
    job.write("tachos.db", include_bytes!("../fixtures/v1.db"));
    job.assert_round_trips();
    job.shell("$TACHOS export --to chrome -o trace.json.gz && gunzip trace.json.gz").succeeded();
    let document: serde_json::Value = serde_json::from_slice(&std::fs::read(job.path("trace.json")).unwrap()).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    for kernel in events.iter().filter(|event| event["cat"] == "kernel") {
        let flow = events.iter().filter(|event| event["cat"] == "ac2g" && event["id"] == kernel["args"]["correlation"]);
        assert_eq!(flow.map(|event| event["ph"].as_str().unwrap()).collect::<String>(), "sf");
    }
    assert_eq!(job.report(&["trace.json"])["kernels_by_region"][0]["calls"], 3);
}

#[test]
fn roctracer_text_comes_back_in_its_own_shapes() {
    let job = Job::with_samples();
    let text = job.tachos(&["export", "roctracer.txt", "--to", "roctracer"]).succeeded().stdout;
    let original = std::fs::read_to_string(job.path("roctracer.txt")).unwrap();
    let changed: Vec<_> = text.lines().filter(|line| !original.contains(line)).collect();
    let expected = [
        "5000000002950 700:701 3:1:\"transfer\"",
        "5000000005400 700:701 4:1:\"\"",
        "5000000003500:5000000004500 1:0 step(float*, int):3:700",
    ];
    assert_eq!((changed, text.lines().count()), (expected.into(), 17));
}

#[test]
fn a_timeline_can_be_narrowed() {
    let job = Job::with_samples();
    let names = |options: &str| {
        let script =
            format!("$TACHOS export kineto.json --to csv {options} | tail -n +2 | cut -d, -f1,2 | paste -s -d' '");
        job.shell(&script).succeeded().stdout
    };
    assert_eq!(names("--thread 901"), "call,cudaMemcpyAsync copy,MEMORY_COPY_DEVICE_TO_HOST\n");
    assert_eq!(names("--from 600us --until 800us"), "region,step kernel,gemm\n");
    job.tachos(&["export", "kineto.json", "--to", "chrome", "--name", "step"]).failed(2, "--name only filters stacks");
    job.shell("$TACHOS export kineto.json --to chrome > /dev/full").failed(1, "No space left");
}
