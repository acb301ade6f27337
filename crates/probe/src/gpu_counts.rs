//! What counting on any GPU shares: the filter on kernels, the notes, the totals and the records.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tachos_counters::Error;
use tachos_counters::gpu::selection::{Request, Selection, Summing, Totals};
use tachos_wire::encoder::Encoder;
use tachos_wire::handshake::GPU_TOTALS_PREFIX;
use tachos_wire::record::{NAME_LIMIT, Record};
use wildmatch::WildMatch;

use crate::{cut, lock, recording, thread};

pub fn request() -> Option<&'static Request> {
    recording::get().gpu.as_ref()
}

pub fn note(cause: &str, fix: &str) {
    recording::get().note("GPU counters", cause, fix);
}

/// For a runtime that is in use, and cannot count.
pub fn refuse_all(cause: &str, fix: &str) {
    if let Some(request) = request() {
        Tally::start(Selection::refusing(&request.names, &Error::Unavailable { cause: cause.into(), fix: fix.into() }));
    }
}

/// Whether `--kernels` takes this symbol, as it is or demangled.
pub fn is_chosen(request: &Request, symbol: &[u8]) -> bool {
    static KNOWN: Mutex<BTreeMap<Box<[u8]>, bool>> = Mutex::new(BTreeMap::new());
    let decide = || {
        let text = String::from_utf8_lossy(symbol.strip_suffix(b".kd").unwrap_or(symbol));
        let demangled = cpp_demangle::Symbol::new(&*text).ok().and_then(|symbol| symbol.demangle().ok());
        let mut names = [&*text].into_iter().chain(demangled.as_deref());
        names.any(|name| {
            request.kernels.iter().any(|wanted| name.contains(wanted) || WildMatch::new(wanted).matches(name))
        })
    };
    request.kernels.is_empty() || *lock(&KNOWN).entry(symbol.into()).or_insert_with(decide)
}

/// What this process counts on one GPU.
pub struct Tally {
    pub totals: Totals,
    pub selection: Arc<Selection>,
    path: PathBuf,
}

impl Tally {
    pub fn start(selection: Selection) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let recording = recording::get();
        selection.caveats.iter().for_each(|caveat| note(caveat, ""));
        if request().is_some_and(|request| !request.is_for_totals) {
            for refusals in selection.refusals.chunk_by(|one, other| one.cause == other.cause) {
                let names = Vec::from_iter(refusals.iter().map(|refusal| &*refusal.name)).join(", ");
                refusals.first().inspect(|first| note(&format!("{names} not counted: {}", first.cause), &first.fix));
            }
            if !selection.deferred.is_empty() {
                let names = selection.deferred.join(",");
                let fix = format!("record again with -e {names}, or use `tachos stat`, which repeats the run");
                note(&format!("{names} not counted: the GPU has no counters left beside the other events"), &fix);
            }
        }
        // A pid may be used again, and stays over an exec.
        let (pid, now, number) = (std::process::id(), recording.clock.monotonic(), NEXT.fetch_add(1, Relaxed));
        let totals =
            Totals { sums: vec![0.0; selection.natives.len()], selection: selection.clone(), ..Totals::default() };
        let path = recording.folder.join(format!("{GPU_TOTALS_PREFIX}{pid}-{now}-{number}"));
        let tally = Self { totals, selection: selection.into(), path };
        tally.save();
        tally
    }

    pub fn add(&mut self, values: &[f64]) {
        self.totals.sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        self.totals.readings += 1;
        if request().is_some_and(|request| request.is_for_totals) {
            self.save();
        }
    }

    /// It only ever grows and is written at once, so a kill cannot spoil it.
    pub fn save(&self) {
        let file = std::fs::File::options().create(true).truncate(false).write(true).open(&self.path);
        if let (Ok(mut file), Ok(bytes)) = (file, postcard::to_extend(&self.totals, Vec::new())) {
            let _ = file.write_all(&bytes);
        }
    }

    /// For the kernel that this thread tells of next.
    pub fn add_kernel(&mut self, values: &[f64]) {
        self.add(values);
        if request().is_some_and(|request| !request.is_for_totals) {
            thread::with(|thread| {
                thread.encode(|encoder| {
                    write(encoder, &self.selection, values, |name, value| Record::KernelCount { name, value })
                })
            });
        }
    }
}

/// Writes each counter's value. Says whether there was room.
pub fn write(
    encoder: &mut Encoder<'_>,
    selection: &Arc<Selection>,
    values: &[f64],
    record: impl Fn(u16, [u8; 8]) -> Record<'static>,
) -> bool {
    describe_once(encoder, selection)
        && selection.counters.iter().all(|counter| {
            encoder.write([counter.name.as_bytes()], |[name]| record(name, counter.value(values).to_le_bytes())).is_ok()
        })
}

/// Threads are journalled in turn, so each says it for itself.
fn describe_once(encoder: &mut Encoder<'_>, selection: &Arc<Selection>) -> bool {
    thread_local!(static DESCRIBED: RefCell<Vec<Arc<Selection>>> = const { RefCell::new(Vec::new()) });
    if DESCRIBED.try_with(|all| all.borrow().iter().any(|known| Arc::ptr_eq(known, selection))) == Ok(true) {
        return true;
    }
    let is_written = selection.counters.iter().all(|counter| {
        let words = if let Summing::Ratio(words) = &counter.summing { words.as_str() } else { "" };
        let texts = [&counter.name, &counter.description, &counter.unit, words]
            .map(|text| cut(text.as_bytes(), NAME_LIMIT / 4));
        let record = |[name, description, unit, formula]: [u16; 4]| Record::Counter {
            name,
            description,
            unit: (!counter.unit.is_empty()).then_some(unit),
            formula: (!words.is_empty()).then_some(formula),
            is_mean: counter.summing == Summing::Mean,
            is_operand: counter.is_operand,
        };
        encoder.write(texts, record).is_ok()
    });
    let _ = DESCRIBED.try_with(|all| all.borrow_mut().extend(is_written.then(|| selection.clone())));
    is_written
}
