//! Asks the probe to count on GPUs, and takes its totals.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tachos_counters::gpu::selection::{Request, Totals};
use tachos_journal::Note;
use tachos_wire::clock::ClockKind;
use tachos_wire::control::Gate;
use tachos_wire::handshake::{GPU_EVENTS_FILE, GPU_TOTALS_PREFIX};

use crate::folder::Folder;
use crate::libraries::Unpacked;
use crate::{Error, Libraries, failed_to, launch};

pub fn publish(request: &Request, folder: &Path) -> std::io::Result<()> {
    if request.names.is_empty() {
        return Ok(());
    }
    fs::write(folder.join(GPU_EVENTS_FILE), postcard::to_extend(request, Vec::new()).map_err(std::io::Error::other)?)
}

fn totals_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(GPU_TOTALS_PREFIX)).map(|entry| entry.path())
}

pub fn remove_files(folder: &Path) {
    totals_files(folder).chain([folder.join(GPU_EVENTS_FILE)]).for_each(|file| _ = fs::remove_file(file));
}

/// The cause and the fix, where no process has tried to count.
fn absence(request: &Request) -> (String, &'static str) {
    match &request.kernels[..] {
        [_, ..] => (
            format!("no kernel ran whose name matches {}", request.kernels.join(" or ")),
            "give --kernels a name from `tachos report`",
        ),
        [] if tachos_counters::gpu::has_driver() => (
            "the program ran no CUDA or HIP kernel outside a graph, and no OpenGL on Nouveau".into(),
            "check that it uses the GPU",
        ),
        [] => (
            "this machine has no GPU with NVIDIA's, Nouveau's or AMD's driver".into(),
            "run it on one, or start the container with its GPUs; `tachos list --gpu NAME` needs none",
        ),
    }
}

pub fn explain_absence(request: &Request, folder: &Path) -> Option<Note> {
    (!request.names.is_empty() && totals_files(folder).next().is_none()).then(|| {
        let (cause, fix) = absence(request);
        Note {
            source: "GPU counters".into(),
            cause: format!("{} not counted: {cause}", request.names.join(", ")),
            fix: fix.into(),
        }
    })
}

/// One run of a command, whose probe counts on GPUs and records nothing.
pub struct GpuCounting {
    request: Request,
    libraries: Unpacked,
    folder: Folder,
}

pub struct GpuCounts {
    pub totals: Vec<Totals>,
    pub notes: Vec<Note>,
    /// For a name that no process says anything of.
    pub absence: tachos_counters::Error,
}

impl GpuCounting {
    pub fn new(request: Request, libraries: Libraries<'_>) -> Result<Self, Error> {
        let (libraries, folder) =
            (libraries.unpack()?, Folder::create(ClockKind::Monotonic, Duration::from_secs(1), &[])?);
        folder.control.set_gate(Gate { closed: true, ..Gate::default() });
        publish(&request, folder.path()).map_err(failed_to("hand the events to the probe"))?;
        Ok(Self { request, libraries, folder })
    }

    pub(crate) fn set_variables(&self, command: &mut Command) {
        launch::set_variables(command, None, &self.libraries, self.folder.path());
    }

    pub fn finish(mut self) -> GpuCounts {
        let totals = totals_files(self.folder.path())
            .filter_map(|file| postcard::from_bytes(&fs::read(file).ok()?).ok())
            .collect();
        let notes = std::iter::from_fn(|| self.folder.next_note()).filter(|note| note.source == "GPU counters");
        let (notes, (cause, fix)) = (notes.chain(launch::other_cuda_tool()).collect(), absence(&self.request));
        GpuCounts { totals, notes, absence: tachos_counters::Error::Unavailable { cause, fix: fix.into() } }
    }
}
