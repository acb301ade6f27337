use foldhash::HashMap;
use tachos_trace::Span;
use tachos_trace::import::Run;
use tachos_trace::record::{Kind, Marking, Record};

use super::line::{Activity, Call, Roctx, Shape, plain, shape};
use super::{HIP_MARKER, arguments};
use crate::amd::{self, ASYNC_COPY, MARKER};
use crate::import::{Damage, Stop, scoped};
use crate::text::{Line, Text};

/// More regions than this that are open at once are cut off where they begin.
const OPEN_LIMIT: usize = 100_000;

struct Open {
    start: i64,
    tid: i64,
    text: Box<str>,
    link: u64,
}

struct Reader<'a, 'b> {
    run: &'a mut Run<'b>,
    damage: &'a mut Damage,
    is_known: bool,
    /// That of the latest line with one, for lines that have none.
    pid: Option<i64>,
    latest: i64,
    /// Each thread's pushes, and how many more were over the limit.
    pushed: HashMap<(i64, i64), (Vec<Open>, u64)>,
    started: HashMap<(i64, u64), Open>,
    open: usize,
    calls_have_numbers: bool,
    activity_pid: Option<i64>,
    /// A whole record came before, and this line repeats it for other readers.
    expects_twin: bool,
    json: String,
}

pub fn read(text: &mut Text<'_>, run: &mut Run<'_>, damage: &mut Damage) -> Result<(), Stop> {
    let mut reader = Reader {
        pid: run.cast.main_pid,
        run,
        damage,
        is_known: false,
        latest: i64::MIN,
        pushed: HashMap::default(),
        started: HashMap::default(),
        open: 0,
        calls_have_numbers: false,
        activity_pid: None,
        expects_twin: false,
        json: String::new(),
    };
    text.lines(|line| reader.line(&line))?;
    if !reader.is_known {
        return Err(Stop::Unknown("it is text, but no line of it is a record"));
    }
    let pushed = std::mem::take(&mut reader.pushed).into_iter();
    let mut left: Vec<_> =
        pushed.flat_map(|((pid, _), (stack, _))| stack.into_iter().map(move |open| (pid, open, false))).collect();
    left.extend(reader.started.drain().map(|((pid, _), open)| (pid, open, true)));
    left.sort_by_key(|(pid, open, _)| (*pid, open.tid, open.start));
    left.into_iter().try_for_each(|(pid, open, range)| reader.region(pid, &open, None, range))
}

/// HSA's copies were once numbered apart from HIP's calls.
fn link(pid: Option<i64>, is_hsa_copy: bool, correlation: u64) -> u64 {
    scoped(pid.unwrap_or(0).cast_unsigned() << 1 | u64::from(is_hsa_copy), correlation)
}

impl Reader<'_, '_> {
    fn line(&mut self, line: &Line<'_>) -> Result<(), Stop> {
        let text = plain(line.text);
        let (shape, damaged_bytes) = shape(&text);
        if damaged_bytes > 0 {
            self.damage.skip(line.number, damaged_bytes as u64);
        }
        if line.is_too_long() || !line.is_ended && self.looks_cut(&shape, &text) {
            self.damage.skip(line.number, line.bytes);
            return Ok(());
        }
        self.is_known |= !matches!(shape, Shape::Other | Shape::Damaged | Shape::PcSample);
        match shape {
            Shape::Call(call) => self.call(&call)?,
            Shape::Activity(_) if std::mem::take(&mut self.expects_twin) => {}
            Shape::Activity(activity) => self.activity(&activity)?,
            Shape::Mark { at, pid, tid, text } => self.mark(at, pid, tid, text, HIP_MARKER)?,
            Shape::Roctx { at, pid, tid, operation, id, text } => self.roctx(at, (pid, tid), operation, id, text)?,
            Shape::Whole(json) => match serde_json::from_str::<Record<'_>>(json).ok().filter(Record::is_sound) {
                Some(record) => {
                    self.expects_twin = super::write::has_twin(&record);
                    self.run.record(&Record { link: link(record.pid, false, record.link), ..record })?;
                }
                None => self.damage.skip(line.number, line.bytes),
            },
            Shape::Banner { pid } => self.pid = Some(pid),
            Shape::Untimed { .. } => self.damage.leave_out("callback lines without a time", 1),
            Shape::PcSample => self.damage.leave_out("PC samples", 1),
            Shape::Damaged => self.damage.skip(line.number, line.bytes),
            Shape::Other => self.damage.leave_out("lines of other output", (!line.text.trim().is_empty()).into()),
        }
        Ok(())
    }

    /// A last line with no line end may have lost its tail and still parse. The lines before it show what it lacks.
    fn looks_cut(&self, shape: &Shape<'_>, text: &str) -> bool {
        match (shape, self.activity_pid) {
            (Shape::Call(call), _) => {
                call.correlation.is_none() && (self.calls_have_numbers || text.ends_with([',', '=', '(', ' ']))
            }
            (Shape::Activity(Activity { pid: None, .. }), Some(_)) => true,
            (Shape::Activity(Activity { pid: Some(pid), .. }), usual) => {
                usual.or(self.pid).is_some_and(|usual| *pid != usual && usual.to_string().starts_with(&pid.to_string()))
            }
            (Shape::Other, _) => self.is_known && text.bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        }
    }

    fn call(&mut self, call: &Call<'_>) -> Result<(), Stop> {
        (self.pid, self.latest) = (call.pid.or(self.pid), self.latest.max(call.span.end));
        self.calls_have_numbers = call.correlation.is_some();
        let (mut hints, correlation) = (arguments::read(call, &mut self.json), call.correlation.unwrap_or(0));
        if call.name.starts_with("hsa_amd_memory_async_copy") {
            hints.alias = link(self.pid, true, correlation);
        }
        let record = Record {
            pid: self.pid,
            tid: call.tid,
            span: call.span,
            name: call.name.into(),
            category: amd::call_category(call.name).unwrap_or("other_api").into(),
            link: link(self.pid, false, correlation),
            arguments: self.json.as_str().into(),
            kind: Kind::default(),
        };
        Ok(self.run.call(&record, &hints)?)
    }

    fn activity(&mut self, activity: &Activity<'_>) -> Result<(), Stop> {
        (self.activity_pid, self.latest) = (activity.pid, self.latest.max(activity.span.end));
        let (pid, (name, category, kind)) =
            (activity.pid.or(self.pid), amd::activity(activity.name, activity.lane, activity.bytes));
        let link = link(pid, name == ASYNC_COPY, activity.correlation);
        let (name, category) = (name.into(), category.into());
        Ok(self.run.record(&Record { pid, span: activity.span, name, category, link, kind, ..Record::default() })?)
    }

    fn mark(&mut self, at: i64, pid: i64, tid: i64, text: &str, category: &str) -> Result<(), Stop> {
        let (span, kind) = (Span { start: at, end: at }, Kind::Mark(Marking::default()));
        let (pid, tid, name, category) = (Some(pid), Some(tid), text.into(), category.into());
        Ok(self.run.record(&Record { pid, tid, span, name, category, kind, ..Record::default() })?)
    }

    fn roctx(&mut self, at: i64, (pid, tid): (i64, i64), operation: Roctx, id: u64, text: &str) -> Result<(), Stop> {
        (self.pid, self.latest) = (Some(pid), self.latest.max(at));
        let link = if operation == Roctx::Push { link(Some(pid), false, id) } else { 0 };
        let opening = || Open { start: at, tid, text: text.into(), link };
        let closed = match operation {
            Roctx::Mark => return self.mark(at, pid, tid, text, MARKER),
            Roctx::Push | Roctx::Start if self.open == OPEN_LIMIT => {
                self.pushed.entry((pid, tid)).or_default().1 += u64::from(operation == Roctx::Push);
                return self.region(pid, &opening(), None, operation == Roctx::Start);
            }
            Roctx::Push => {
                self.open += 1;
                self.pushed.entry((pid, tid)).or_default().0.push(opening());
                return Ok(());
            }
            Roctx::Start => match self.started.insert((pid, id), opening()) {
                Some(replaced) => return self.region(pid, &replaced, None, true),
                None => {
                    self.open += 1;
                    return Ok(());
                }
            },
            Roctx::Pop => match self.pushed.get_mut(&(pid, tid)) {
                Some((_, over @ 1..)) => {
                    *over -= 1;
                    return Ok(());
                }
                stack => stack.and_then(|(stack, _)| stack.pop()),
            },
            Roctx::Stop => self.started.remove(&(pid, id)),
        };
        let Some(open) = closed else {
            self.damage.lose("unbalanced", "pops or stops had no region to end");
            return Ok(());
        };
        self.open -= 1;
        self.region(pid, &open, Some(at), operation == Roctx::Stop)
    }

    fn region(&mut self, pid: i64, open: &Open, end: Option<i64>, range: bool) -> Result<(), Stop> {
        Ok(self.run.record(&Record {
            pid: Some(pid),
            tid: Some(open.tid),
            span: Span { start: open.start, end: end.unwrap_or(self.latest).max(open.start) },
            name: (*open.text).into(),
            category: MARKER.into(),
            link: open.link,
            kind: Kind::Region(Marking { domain: None, range, open: end.is_none() }),
            ..Record::default()
        })?)
    }
}
