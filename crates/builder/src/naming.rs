//! Names the native frames, once the journal has been read: each module is opened once, and several at a time.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;
use std::time::SystemTime;

use tachos_journal::Note;
use tachos_journal::cpu::Module;
use tachos_symbols::{Binary, Location, PerfMap, Symbolizer};
use tachos_trace::Result;

use crate::output::Output;

const THREADS: usize = 4;

#[derive(Clone)]
pub struct Code {
    pub frame: u32,
    pub address: u64,
    pub function: u64,
}

#[derive(Clone, Default)]
pub struct Naming(BTreeMap<u32, (Module, Vec<Code>)>);

struct Named {
    /// Innermost first.
    frames: Vec<(u32, Vec<Location>)>,
    /// A cause and a fix.
    trouble: Option<(String, &'static str)>,
}

fn path_of(module: &Module) -> &Path {
    match module {
        Module::File { path, .. } => OsStr::from_bytes(path).as_ref(),
        Module::Vdso { .. } => "[vdso]".as_ref(),
        Module::Jit { .. } => "[jit]".as_ref(),
    }
}

impl Naming {
    pub fn module(&mut self, output: &mut Output, id: u32, module: Module) -> Result<()> {
        let build_id = match &module {
            Module::File { build_id, .. } | Module::Vdso { build_id } => {
                build_id.iter().map(|byte| format!("{byte:02x}")).collect()
            }
            Module::Jit { .. } => String::new(),
        };
        let row = tachos_trace::cpu::Module { path: path_of(&module).to_string_lossy().into(), build_id };
        if output.has_room(row.path.len())? {
            self.0.insert(id, (module, Vec::new()));
            output.writer.module(id, &row)?;
        }
        Ok(())
    }

    pub fn code(&mut self, output: &mut Output, module: u32, code: Code) -> Result<()> {
        if let (Some((_, frames)), true) = (self.0.get_mut(&module), output.has_room(0)?) {
            output.writer.frame(code.frame, module, code.address)?;
            output.owe();
            frames.push(code);
        }
        Ok(())
    }

    /// `held` are files that the recorder still has open, and `started` is when the recording did.
    pub fn finish(self, output: &mut Output, mut held: HashMap<u32, Binary>, started: SystemTime) -> Result<Vec<Note>> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS).min(self.0.len());
        let hot = output.writer.hot_modules()?;
        let work: Vec<_> = self
            .0
            .into_iter()
            .map(|(id, (module, frames))| (module, frames, held.remove(&id), hot.contains(&id)))
            .collect();
        let (work, (done, results), mut notes) = (Mutex::new(work), sync_channel(0), Vec::new());
        std::thread::scope(|scope| {
            for done in vec![done; threads] {
                let next = || work.lock().ok()?.pop();
                scope.spawn(move || {
                    std::iter::from_fn(next).try_for_each(|(module, frames, held, is_hot)| {
                        done.send(name(&module, &frames, held, is_hot, started))
                    })
                });
            }
            for Named { frames, trouble } in results {
                notes.extend(trouble.map(|(cause, fix)| Note { source: "symbols".into(), cause, fix: fix.into() }));
                for (frame, locations) in frames {
                    output.settle();
                    write_locations(output, frame, &locations)?;
                }
            }
            Ok(notes)
        })
    }
}

/// At the size limit inlined frames go first, and then the name.
pub fn write_locations(output: &mut Output, frame: u32, locations: &[Location]) -> Result<()> {
    for (depth, Location { function, file, line }) in locations.iter().rev().enumerate() {
        if !output.has_room_reserved(function.len() + file.len())? {
            break;
        }
        output.writer.location(frame, depth, function, file, *line)?;
    }
    Ok(())
}

fn name(module: &Module, frames: &[Code], held: Option<Binary>, is_hot: bool, started: SystemTime) -> Named {
    let path = path_of(module);
    let mut trouble = None;
    let mut found: Vec<Vec<Location>> = if let Module::Jit { pid } = *module {
        // File times come from a coarser clock.
        let map =
            PerfMap::read(pid, started - std::time::Duration::from_millis(20), frames.iter().map(|code| code.address));
        if let Some((count, first)) = map.as_ref().and_then(|map| map.bad_lines) {
            trouble = Some((
                format!(
                    "{count} of the lines of {} could not be read, the first being line {first}",
                    PerfMap::path(pid)
                ),
                "",
            ));
        }
        let function = |code: &Code| map.as_ref().and_then(|map| map.name(code.address)).unwrap_or("[jit]").into();
        frames.iter().map(|code| vec![Location { function: function(code), ..Location::default() }]).collect()
    } else if let Some(binary) = open(module, held) {
        let mut symbolizer = Symbolizer::new(&binary, path, is_hot);
        let found = frames.iter().map(|code| symbolizer.locate(code.address, code.function)).collect();
        if symbolizer.is_damaged {
            trouble = Some((
                format!("the debug information of {} is damaged, so some frames lack lines", path.display()),
                "rebuild it",
            ));
        }
        found
    } else {
        let cause = format!("{} is gone, changed or unreadable, so its frames are offsets", path.display());
        trouble = Some((cause, "leave binaries in place until the trace is built"));
        vec![vec![Location::default()]; frames.len()]
    };
    for (code, locations) in frames.iter().zip(&mut found) {
        if let Some(real) = locations.last_mut().filter(|real| real.function.is_empty()) {
            real.function = format!("{}+{:#x}", path.file_name().unwrap_or_default().display(), code.function);
        }
    }
    Named { frames: frames.iter().map(|code| code.frame).zip(found).collect(), trouble }
}

/// Only the very file that was run: another build's symbols would be wrong in silence.
pub fn open(module: &Module, held: Option<Binary>) -> Option<Binary> {
    match module {
        Module::File { build_id, size, modified_ns, .. } => {
            let is_unchanged = |binary: &Binary| {
                let found = binary.file().metadata();
                found.is_ok_and(|found| {
                    (found.len(), found.mtime(), found.mtime_nsec())
                        == (*size, modified_ns / 1_000_000_000, modified_ns % 1_000_000_000)
                })
            };
            let is_same =
                |binary: &Binary| if build_id.is_empty() { is_unchanged(binary) } else { binary.build_id == *build_id };
            held.filter(is_unchanged).or_else(|| Binary::open(path_of(module)).filter(is_same))
        }
        Module::Vdso { build_id } => Binary::vdso().filter(|vdso| vdso.build_id == *build_id),
        Module::Jit { .. } => None,
    }
}
