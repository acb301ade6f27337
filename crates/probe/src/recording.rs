//! The recording that this program was started under. A fork keeps it.

use std::ffi::{OsStr, c_char};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use tachos_counters::gpu::selection::Request;
use tachos_wire::clock::Clock;
use tachos_wire::control::{Control, ControlPage};
use tachos_wire::handshake::{CONTROL_FILE, EVENTS_FILE, FOLDER_VARIABLE, GPU_EVENTS_FILE, NOTES_FILE};

use crate::heap::Heap;
use crate::process::Process;
use crate::{ask_preload, c_bytes, keeping_errno, slot};

pub struct Recording {
    pub folder: PathBuf,
    pub control: &'static ControlPage,
    pub clock: Clock,
    pub capture_region: Option<Vec<u8>>,
    /// The events of `record -e`, as the recorder wrote them.
    pub counted: Option<&'static [u8]>,
    /// Those of them that are a GPU's.
    pub gpu: Option<Request>,
    pub heap: Option<Heap>,
    pub process: &'static Process,
}

/// Set up as the library loads, so that no fork can catch it half done.
#[used]
#[unsafe(link_section = ".init_array")]
static JOIN_ON_LOAD: extern "C" fn() = {
    extern "C" fn join() {
        get();
    }
    join
};

pub fn get() -> &'static Recording {
    static RECORDING: OnceLock<Recording> = OnceLock::new();
    RECORDING.get_or_init(|| keeping_errno(Recording::join))
}

impl Recording {
    fn join() -> Self {
        static CLOSED: ControlPage = ControlPage::closed();
        slot::settle();
        let folder = folder();
        let opened = folder.as_ref().map(|folder| Control::open(&folder.join(CONTROL_FILE)));
        let (control, failure): (&ControlPage, _) = match opened {
            Some(Ok(control)) => (Box::leak(Box::new(control)), None),
            Some(Err(error)) => (&CLOSED, Some(error)),
            None => (&CLOSED, None),
        };
        let recording = Self {
            counted: folder.as_ref().and_then(|folder| Some(&*std::fs::read(folder.join(EVENTS_FILE)).ok()?.leak())),
            gpu: folder
                .as_ref()
                .and_then(|folder| postcard::from_bytes(&std::fs::read(folder.join(GPU_EVENTS_FILE)).ok()?).ok()),
            folder: folder.unwrap_or_default(),
            control,
            clock: Clock::new(control.clock()),
            capture_region: control.capture_region(),
            heap: Heap::find(),
            process: Process::allocate(),
        };
        if let Some(error) = failure {
            recording.note("probe", &format!("a process could not join the recording: {error}"), "");
        }
        recording
    }

    /// Tells the recorder of a source that is off, wholly or in part. It works where the buffer does not.
    pub fn note(&self, source: &str, cause: &str, fix: &str) {
        // Appending past `ulimit -f` would raise SIGXFSZ.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX);
        keeping_errno(|| {
            let mut notes = std::fs::File::options().append(true).open(self.folder.join(NOTES_FILE)).ok()?;
            let line = format!("{source}\t{cause}\t{fix}\n");
            let fits = notes.metadata().ok()?.len() + (line.len() as u64) < limit.min(1 << 20);
            fits.then(|| notes.write_all(line.as_bytes()))
        });
    }
}

/// The preloaded library read the variable before the program could clear it, so it is asked first.
fn folder() -> Option<PathBuf> {
    // SAFETY: this is its signature in `preload.h`, and it returns a static C string.
    let asked = unsafe { ask_preload::<*const c_char>(c"tachos_recording_folder").map(|folder| c_bytes(folder)) };
    let folder =
        asked.map(|folder| OsStr::from_bytes(folder).to_owned()).or_else(|| std::env::var_os(FOLDER_VARIABLE))?;
    (!folder.is_empty()).then(|| folder.into())
}
