//! The tables of stack samples and of waiting.

use tachos_analysis::{Cpu, Function, Profile, Report};

use super::section::*;

/// Every section, empty or not, in the order in which they are shown.
pub fn of(report: &Report, top: usize, is_filtered_by_name: bool) -> Vec<Section> {
    let cpu @ Cpu { native, python, .. } = &report.cpu;
    // Timers see no switches.
    let knows_waits = report.provenance.sampling.as_ref().is_some_and(|sampling| sampling.method != "timer");
    let thread_columns: &[_] = match (knows_waits, is_filtered_by_name) {
        (true, false) => &[RUNNING, UNSAMPLED, PREEMPTED, ASLEEP],
        (true, true) => &[PREEMPTED, ASLEEP],
        (false, _) => &[RUNNING, UNSAMPLED],
    };
    vec![
        functions("python_functions", "Python functions, wall clock", python, top),
        lines("python_lines", "Python lines", python, top / 2 + 1),
        tree("python_call_tree", "Python call tree", &python.tree, python.time, top, true),
        tree("python_callers", "Python callers", &python.callers, python.time, top, false),
        functions("functions", "CPU functions", native, top),
        lines("lines", "CPU lines", native, top / 2 + 1),
        tree("call_tree", "Call tree", &native.tree, native.time, top, true),
        tree("callers", "Callers", &native.callers, native.time, top, false),
        by_region(cpu, top),
        threads(cpu, thread_columns, top / 2 + 1),
        waits(cpu, top),
    ]
}

pub fn line(function: &Function, values: Vec<Value>) -> Line {
    // A stripped function is named after its module already.
    let remark = if function.name.starts_with(&*function.module) { "" } else { &function.module }.into();
    Line {
        name: function.name.to_string(),
        remark,
        values,
        texts: vec![("module", function.module.to_string())],
        ..Line::default()
    }
}

fn functions(key: &'static str, title: &'static str, profile: &Profile, top: usize) -> Section {
    let lines = profile.functions.iter().map(|function| {
        let times =
            [function.self_time, function.total].map(|time| [Value::Time(time), Value::share(time, profile.time)]);
        line(function, times.as_flattened().into())
    });
    Section::flat(key, title, &[SELF, SELF_SHARE, TOTAL, SHARE], top, lines)
}

fn lines(key: &'static str, title: &'static str, profile: &Profile, top: usize) -> Section {
    let lines = profile.lines.iter().map(|hot| Line {
        name: format!("{}:{}", hot.file.rsplit('/').next().unwrap_or_default(), hot.line),
        remark: hot.function.to_string(),
        values: vec![Value::Time(hot.self_time), Value::share(hot.self_time, profile.time)],
        texts: vec![("file", hot.file.to_string()), ("function", hot.function.to_string())],
        numbers: vec![("line", hot.line.into())],
        ..Line::default()
    });
    Section::flat(key, title, &[SELF, SELF_SHARE], top, lines)
}

/// In a tree that is too long, a chain of calls that only pass their time on is shown as its two ends.
fn tree(
    key: &'static str,
    title: &'static str,
    nodes: &[(usize, Function)],
    whole: u64,
    top: usize,
    goes_down: bool,
) -> Section {
    let (top, slack) = (if goes_down { top.saturating_add(top / 2) } else { top }, whole / 50);
    let passes_on = |index: usize| {
        let child = nodes.get(index + 1).filter(|(depth, _)| *depth > nodes[index].0);
        child.is_some_and(|(_, child)| nodes[index].1.total - child.total <= slack)
    };
    let is_link = |index: usize| {
        nodes.len() > top
            && index > 0
            && nodes[index].0 > usize::from(!goes_down)
            && passes_on(index)
            && passes_on(index - 1)
    };
    let chosen = largest((0..nodes.len()).map(|index| if is_link(index) { 0 } else { nodes[index].1.total + 1 }), top);
    // For each ancestor, its name and how many are shown down to it.
    let (mut ancestors, mut lines) = (Vec::<(&str, usize, bool)>::new(), Vec::new());
    for (index, (depth, function)) in nodes.iter().enumerate() {
        ancestors.truncate(*depth);
        let (_, depth, is_parent_shown) = ancestors.last().copied().unwrap_or(("", 0, true));
        let is_shown = chosen[index] && !is_link(index);
        ancestors.push((&function.name, depth + usize::from(is_shown), is_shown));
        if is_shown {
            let own = goes_down.then_some(Value::Time(function.self_time));
            let values =
                own.into_iter().chain([Value::Time(function.total), Value::share(function.total, whole)]).collect();
            let label = (!is_parent_shown).then(|| format!("… {}", function.name));
            let path = path(ancestors.iter().rev().map(|(name, ..)| *name));
            lines.push(Line { path, depth, label, remark: String::new(), ..line(function, values) });
        }
    }
    let columns = if goes_down { &[SELF, TOTAL, SHARE][..] } else { &[TOTAL, SHARE] };
    Section { key, title, shape: Shape::Tree, columns, omitted: nodes.len() - lines.len(), lines }
}

/// Empty if no sample fell in a region.
fn by_region(cpu: &Cpu, top: usize) -> Section {
    let all = if cpu.native.by_region.iter().any(|(place, _)| *place != 0) { &cpu.native.by_region[..] } else { &[] };
    let kept =
        all.iter().zip(largest(all.iter().map(|(_, function)| function.self_time), top)).filter(|(_, chosen)| *chosen);
    let lines = kept.map(|((place, function), _)| {
        let values = vec![Value::Time(function.self_time), Value::share(function.self_time, cpu.native.time)];
        Line { path: path(cpu.symbols.regions_of(*place)), ..line(function, values) }
    });
    let (lines, columns) = (lines.collect::<Vec<_>>(), &[SELF, SELF_SHARE]);
    Section {
        key: "functions_by_region",
        title: "CPU functions by region",
        shape: Shape::Groups,
        columns,
        omitted: all.len() - lines.len(),
        lines,
    }
}

fn threads(cpu: &Cpu, columns: &'static [Column], top: usize) -> Section {
    let lines = cpu.threads.iter().map(|(thread, times)| {
        let time = |column: &Column| match *column {
            RUNNING => times.running,
            UNSAMPLED => times.unsampled,
            PREEMPTED => times.preempted,
            _ => times.asleep,
        };
        Line {
            name: thread.name.clone(),
            remark: if thread.pid == thread.tid {
                thread.pid.to_string()
            } else {
                format!("{}/{}", thread.pid, thread.tid)
            },
            values: columns.iter().map(time).map(Value::Time).collect(),
            numbers: vec![("pid", thread.pid), ("tid", thread.tid)],
            ..Line::default()
        }
    });
    Section::flat("thread_times", "Threads", columns, top, lines)
}

/// Empty if no thread waited in a region or a call.
fn waits(cpu: &Cpu, top: usize) -> Section {
    let all = if cpu.waits.iter().any(|wait| wait.place != 0 || wait.call.is_some()) { &cpu.waits[..] } else { &[] };
    let lines = all.iter().map(|wait| {
        let name = path(wait.call.as_deref().into_iter().chain(cpu.symbols.regions_of(wait.place)));
        let values = vec![Value::Time(wait.times.preempted), Value::Time(wait.times.asleep)];
        Line { label: name.is_empty().then(|| "(outside any region or call)".into()), name, values, ..Line::default() }
    });
    Section::flat("waits", "Waiting in", &[PREEMPTED, ASLEEP], top, lines)
}
