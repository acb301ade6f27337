//! The closing section: what is missing from a trace, and what recording it cost.

use std::collections::BTreeMap;

use tachos_analysis::{Filter, Heap, OTHER_NAMES, Report};
use tachos_trace::{Note, Span, State};

use super::units;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Plain,
    Warning,
}

pub struct Remark {
    pub tone: Tone,
    /// For scripts.
    pub kind: String,
    pub count: Option<u64>,
    pub text: String,
    pub fix: String,
}

pub fn remarks(report: &Report, filter: &Filter) -> Vec<Remark> {
    let (provenance, mut remarks) = (&report.provenance, Vec::new());
    let mut add = |tone, kind: &str, count, text: String, fix: &str| {
        remarks.push(Remark { tone, kind: kind.into(), count, text, fix: fix.into() });
    };
    match provenance.recording.as_ref().map(|recording| recording.state) {
        None => add(
            Tone::Warning,
            "foreign",
            None,
            "Another tool wrote this trace, so its losses and overhead are not known.".into(),
            "",
        ),
        Some(State::Running) => {
            add(Tone::Warning, "running", None, "The job is still running. This is what it has done so far.".into(), "")
        }
        Some(State::Unfinished) => {
            let text = "The recorder died before the command ended. What came after its last flush is missing.";
            add(Tone::Warning, "unfinished_recording", None, text.into(), "");
        }
        Some(_) if provenance.losses.is_empty() => {
            add(Tone::Good, "complete", None, "No events were dropped.".into(), "")
        }
        Some(_) => {}
    }
    for loss in &provenance.losses {
        let count = loss.count as u64;
        add(Tone::Warning, &loss.kind, Some(count), format!("{} {}.", units::count(count), loss.cause), &loss.fix);
    }
    for (note, alike) in notes(report) {
        let more = if alike > 0 { format!(" Other ranks have {alike} more like it.") } else { String::new() };
        let tone = if note.fix.is_empty() { Tone::Plain } else { Tone::Warning };
        add(tone, "note", None, format!("{}: {}.{more}", capitalized(&note.source), note.cause), &note.fix);
    }
    for (tone, kind, text, fix) in super::ranks::remarks(&report.job) {
        add(tone, kind, None, text, fix);
    }

    let summary = &report.summary;
    let tables = [&summary.kernels, &summary.copies, &summary.calls, &summary.ranges, &summary.marks];
    let regions = summary.regions.iter().filter(|region| region.shown).map(|region| &region.row);
    let rows = tables.into_iter().flatten().chain(regions);
    if let open @ 1.. = rows.map(|row| row.open).sum() {
        let what = units::counted(open, "region, range or call", "regions, ranges or calls");
        let text = match provenance.recording.as_ref().map(|recording| recording.state) {
            Some(State::Running) => format!("{what} had not ended yet (*). Each counts up to now."),
            _ => {
                format!("{what} never ended (*). Each counts up to the end of its thread, or for a range its process.")
            }
        };
        add(Tone::Warning, "open", Some(open), text, "");
    }
    if summary.has_merged_names {
        let text =
            format!("There are too many names to list, so later ones have # for their numbers, or are {OTHER_NAMES}.");
        add(Tone::Plain, "merged_names", None, text, "the trace has them all: use --name, or tachos query");
    }

    if report.counts.iter().any(|count| count.share < 1.0) {
        let text = "Counts that were taken for less than all of a region's time are scaled up, and so are estimates.";
        add(Tone::Warning, "estimates", None, text.into(), "count fewer hardware events in one run");
    }

    if report.energy.iter().any(|row| row.region.is_some()) {
        let text = "A region's energy is all that the device used while it was open, spread evenly between readings.";
        add(Tone::Plain, "energy", None, text.into(), "");
    }

    let mut pauses = BTreeMap::<&str, u64>::new();
    for pause in &provenance.pauses {
        *pauses.entry(&pause.cause).or_default() += Span { start: pause.start_ns, end: pause.end_ns }.duration();
    }
    for (cause, time) in pauses {
        add(Tone::Plain, "paused_ns", Some(time), format!("Paused for {} by {cause}.", units::time(time)), "");
    }
    if let Some(sampling) = &provenance.sampling {
        let (native, python) = (&report.cpu.native, &report.cpu.python);
        let samples = |count| units::counted(count, "sample", "samples");
        let rate = |period: i64| (1e9 / period.max(1) as f64).round();
        let method = match sampling.method.as_str() {
            "timer" => {
                "timers. They fire only on the kernel's tick, count a system call's time for its caller, \
                        see no waiting, and miss static programs"
            }
            _ => "perf events",
        };
        let text = format!("Stacks: {} at {} Hz, by {method}.", samples(native.samples), rate(sampling.period_ns));
        add(Tone::Plain, "samples", Some(native.samples), text, "");
        if !filter.names.is_empty() && native.samples > 0 {
            add(
                Tone::Plain,
                "user_only",
                None,
                "Time in the kernel has no name or region, so --name leaves it out.".into(),
                "",
            );
        }
        if native.cut_samples > 0 {
            let (size, stacks) =
                (sampling.stack_bytes.div_ceil(1024), units::counted(native.cut_samples, "stack is", "stacks are"));
            let text =
                format!("{stacks} cut, at {size}KiB or in code with no unwind table. Outer totals miss that time.");
            let is_much = native.cut_samples * 20 > native.samples.max(100);
            let fix = if is_much && size < 64 && sampling.method != "timer" {
                "if they are deep, try --stack-size 64KiB"
            } else {
                ""
            };
            add(if is_much { Tone::Warning } else { Tone::Plain }, "cut_samples", Some(native.cut_samples), text, fix);
        }
        if let Some(event) = &report.sampled_event {
            let (profile, name) = (&report.cpu.event, &event.name);
            let text = format!(
                "Functions by event: {} stand for {} {name}.",
                samples(profile.samples),
                units::count(profile.time)
            );
            add(Tone::Plain, "event_samples", Some(profile.samples), text, "");
        }
        if python.samples > 0 {
            let rate = rate(sampling.python_period_ns);
            let text = format!(
                "Python: {} at up to {rate} Hz, of running and waiting threads alike. An interpreter's first 0.1 s is missed, and very short calls may show under the wrong caller.",
                samples(python.samples)
            );
            add(Tone::Plain, "python_samples", Some(python.samples), text, "");
        }
    }
    for (kind, count, text) in report.heap.iter().flat_map(|heap| of_heap(heap, filter)) {
        add(Tone::Plain, kind, count, text, "");
    }
    if let Some(recording) = &provenance.recording {
        let (heard, silent): (Vec<_>, Vec<_>) = provenance.sources.iter().partition(|source| source.events > 0);
        let counts: Vec<_> =
            heard.iter().map(|source| format!("{} from {}", units::count(source.events as u64), source.name)).collect();
        let silent = silent.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(", ");
        let text = match (heard.is_empty(), silent.is_empty()) {
            (true, _) => format!("Events: none from {silent}."),
            (false, true) => format!("Events: {}.", counts.join(", ")),
            (false, false) => format!("Events: {}; none from {silent}.", counts.join(", ")),
        };
        add(Tone::Plain, "events", Some(heard.iter().map(|source| source.events as u64).sum()), text, "");
        let overhead = recording.overhead_ns as u64;
        let share = overhead as f64 / report.extent.duration().max(1) as f64;
        let text = format!(
            "Overhead: about {} over all threads, {} of the run's length.",
            units::time(overhead),
            units::share(share)
        );
        if overhead > 0 {
            add(Tone::Plain, "overhead_ns", Some(overhead), text, "");
        }
    }
    remarks
}

/// Ranks say the same with other figures, so each note has the number of others that it stands for.
fn notes(report: &Report) -> Vec<(&Note, usize)> {
    let (mut notes, mut places) = (Vec::<(&Note, usize)>::new(), BTreeMap::new());
    for note in &report.provenance.notes {
        let is_figure = |word: &&str| {
            report.job.ranks.len() > 1 && note.source != "job" && word.contains(|c: char| c.is_ascii_digit())
        };
        let words = Vec::from_iter(note.cause.split(' ').filter(|word| !is_figure(word)));
        match *places.entry((&note.source, words, &note.fix)).or_insert(notes.len()) {
            new if new == notes.len() => notes.push((note, 0)),
            known => notes[known].1 += 1,
        }
    }
    notes
}

fn of_heap(heap: &Heap, filter: &Filter) -> Vec<(&'static str, Option<u64>, String)> {
    let Heap { method, total, measured_bytes, stacks, .. } = heap;
    if filter.cuts_processes() {
        return vec![(
            "heap",
            None,
            "The heap's sums are of whole processes and runs, so this filter leaves them out.".into(),
        )];
    }
    let how = match method.interval {
        0 => "exact".into(),
        interval => format!("estimated from a sample every {}", units::bytes(interval)),
    };
    let peak = if stacks.iter().all(|site| site.pid == stacks[0].pid) { "the peak" } else { "each process's peak" };
    let [bytes, at_peak, leaked] = [total.bytes, total.peak_bytes, total.leaked_bytes].map(units::bytes);
    let text = format!(
        "Heap, {how}: {} of {bytes}, {at_peak} live at {peak}, and {leaked} never freed. Short-lived is under {}.",
        units::counted(total.count, "allocation", "allocations"),
        units::time(method.short_life_ns)
    );
    let share = units::share(*measured_bytes as f64 / total.bytes.max(1) as f64);
    let access =
        format!("How much blocks are used was measured for {share} of the bytes. The rest is never called cold.");
    let access = method.watches_access.then_some(("heap_measured_bytes", Some(*measured_bytes), access));
    [("heap", Some(total.count), text)].into_iter().chain(access).collect()
}

fn capitalized(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}
