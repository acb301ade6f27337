//! Where a process's regions go, and when: at its exit, or at a signal that would end it.

use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU32};
use std::sync::{Mutex, Once};

use rustix::fs::{Access, Mode, OFlags};

use super::json::{self, Scratch};
use super::settings::Settings;
use super::spool::{Kind, Lane, Spool};
use crate::constants::*;
use crate::{Result, library, lock, timers, warn};

/// What schedulers, terminals and `abort` send.
const SIGNALS: [i32; 5] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXCPU, libc::SIGABRT];

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());
static LOADED_AT: AtomicI64 = AtomicI64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;
/// It runs after the program's exit handlers and destructors.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

pub struct Process {
    pub generation: u32,
    pub spool: &'static Spool,
    pid: u32,
    settings: &'static Settings,
    threads: AtomicI64,
    has_failed: AtomicBool,
    folder: CString,
    spools: CString,
    partial: CString,
    /// The second is for when the first is taken.
    names: [CString; 2],
    /// Whoever holds it has the signals blocked.
    writing: Mutex<Writing>,
}

struct Writing {
    scratch: Box<Scratch>,
    buffer: Vec<u8>,
    name: Option<usize>,
    is_final: bool,
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

fn current() -> Option<&'static Process> {
    // SAFETY: it is null or leaked.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

impl Process {
    pub fn get(settings: &'static Settings) -> Result<&'static Self> {
        /// The generation, plus one, of a process in which a thread is at it. A mutex could be left locked by a fork.
        static CREATING: AtomicU32 = AtomicU32::new(0);
        let mark = library::generation().wrapping_add(1);
        while CREATING.swap(mark, Acquire) == mark {
            std::thread::yield_now();
        }
        let own = current().filter(|process| process.generation == library::generation());
        let process = own.map_or_else(|| Self::create(settings), Ok);
        CREATING.store(0, Release);
        process.map_err(|error| {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                warn(format_args!("PAPI-HL Error: cannot write beside {}: {error}", settings.folder.display()))
            });
            ESYS
        })
    }

    fn create(settings: &'static Settings) -> io::Result<&'static Self> {
        let (pid, is_forked, folder) = (std::process::id(), current().is_some(), &settings.folder);
        let random = RandomState::new().hash_one((pid, timers::real_ns()));
        let stem = format!("rank_{:06}", settings.rank.map_or(random % 1_000_000, u64::from));
        if !is_forked {
            set_old_output_aside(folder, settings.rank.map(|_| folder.join(format!("{stem}.json"))).as_deref());
        }
        let (spools, preamble) = (folder.with_extension("unfinished"), json::preamble(settings));
        let create_in = |spools: &Path| {
            std::fs::create_dir_all(spools)?;
            Spool::create(
                c_path(&spools.join(format!("{stem}_{pid}_{:08x}", random >> 32))),
                settings.is_one_thread,
                &preamble,
            )
        };
        // A rank that ends removes the folder. Some parallel file systems cannot map a file.
        let spool = create_in(&spools).or_else(|_| create_in(&spools)).or_else(|_| create_in(&std::env::temp_dir()))?;
        let [plain, unique] =
            [format!("{stem}.json"), format!("{stem}_{pid}.json")].map(|name| c_path(&folder.join(name)));
        let process = Box::leak(Box::new(Self {
            generation: library::generation(),
            spool,
            pid,
            settings,
            threads: AtomicI64::new(0),
            has_failed: AtomicBool::new(false),
            folder: c_path(folder),
            spools: c_path(&spools),
            partial: c_path(&folder.join(format!(".{stem}_{pid}.partial"))),
            names: [if is_forked && settings.rank.is_some() { unique.clone() } else { plain }, unique],
            writing: Mutex::new(Writing {
                scratch: Scratch::new(),
                buffer: vec![0; 1 << 17],
                name: None,
                is_final: false,
            }),
        }));
        CURRENT.store(process, Release);
        for signal in SIGNALS.into_iter().filter(|signal| handler_of(*signal) == libc::SIG_DFL) {
            set_handler(signal, on_signal as *const () as usize);
        }
        Ok(process)
    }

    /// For a new thread.
    pub fn lane(&self) -> Result<Lane> {
        let begun = self.spool.lane().and_then(|mut lane| {
            lane.append(Kind::Thread, self.threads.fetch_add(1, Relaxed), &vec![0; self.settings.styles.len()], &[])?;
            Ok(lane)
        });
        begun.map_err(|error| self.fail(&error))
    }

    #[cold]
    pub fn fail(&self, error: &io::Error) -> i32 {
        if !self.has_failed.swap(true, Relaxed) {
            warn(format_args!("PAPI-HL Error: regions are being lost: {}: {error}", self.spool.path.to_string_lossy()));
        }
        ESYS
    }

    /// Gives the file's name. It is safe in a signal handler.
    fn write(&self, is_final: bool) -> Option<&CStr> {
        let mut writing = (self.pid == std::process::id()).then(|| lock(&self.writing)).filter(|it| !it.is_final)?;
        writing.is_final = is_final;
        let [folder, spool] = [&self.folder, &self.spool.path].map(|path| path.as_bytes().escape_ascii());
        let (name, unfinished) = self
            .convert(&mut writing)
            .inspect_err(|error| {
                let _ = rustix::fs::unlink(&*self.partial);
                tell(format_args!(
                    "Error: cannot write in {folder}: {}; `tachos report {spool}` shows the regions",
                    error.kind()
                ));
            })
            .ok()?;
        if is_final && unfinished > 0 {
            tell(format_args!("Warning: regions that never ended are left out: {unfinished}"));
        }
        if is_final {
            let _ = rustix::fs::unlink(&*self.spool.path).and(rustix::fs::rmdir(&*self.spools));
        }
        Some(name)
    }

    fn convert(&self, Writing { scratch, buffer, name, .. }: &mut Writing) -> io::Result<(&CStr, u64)> {
        let _ = rustix::fs::mkdir(&*self.folder, Mode::from_raw_mode(0o777));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        let file = rustix::fs::open(&*self.partial, flags, Mode::from_raw_mode(0o644))?.into();
        let totals = json::convert(self.spool.file()?, scratch, &mut Buffered { file, buffer: Cursor::new(buffer) })?;
        let is_taken = || rustix::fs::access(&*self.names[0], Access::EXISTS).is_ok();
        let name = &self.names[*name.get_or_insert_with(|| is_taken().into())];
        rustix::fs::rename(&*self.partial, &**name)?;
        Ok((name, totals.unfinished))
    }
}

/// A quicker rank may have written just before this one began, but not under this one's name.
fn set_old_output_aside(folder: &Path, ranks_file: Option<&Path>) {
    let loaded = LOADED_AT.load(Relaxed);
    let is_older = |path: &Path, seconds: i64| {
        let changed = |it: Metadata| (it.mtime().saturating_add(seconds), it.mtime_nsec());
        path.metadata().is_ok_and(|it| changed(it) < (loaded / 1_000_000_000, loaded % 1_000_000_000))
    };
    let is_old = || folder.is_dir() && (is_older(folder, 1) || is_older(ranks_file.unwrap_or(folder), 0));
    if !is_old() {
        return;
    }
    let mut stamp = [0_u8; 32];
    // SAFETY: the structures and the buffer are this function's own.
    let length = unsafe {
        let mut local = std::mem::zeroed();
        libc::localtime_r(&(timers::real_ns() / 1_000_000_000), &mut local);
        libc::strftime(stamp.as_mut_ptr().cast(), stamp.len(), c"%Y%m%d-%H%M%S".as_ptr(), &local)
    };
    let name = format!("papi_hl_output-{}", stamp[..length].escape_ascii());
    let names = std::iter::once(name.clone()).chain((2..).map(|run| format!("{name}-{run}")));
    if let Some(free) = names.map(|name| folder.with_file_name(name)).find(|path| !path.exists()).filter(|_| is_old()) {
        let _ = std::fs::rename(folder, free);
    }
}

/// A `BufWriter` over memory that is there already.
struct Buffered<'a> {
    file: File,
    buffer: Cursor<&'a mut [u8]>,
}

impl Write for Buffered<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.position() as usize == self.buffer.get_ref().len() {
            self.flush()?;
        }
        self.buffer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let used = self.buffer.position() as usize;
        self.buffer.set_position(0);
        self.file.write_all(&self.buffer.get_ref()[..used])
    }
}

/// To standard error, from a signal handler too.
fn tell(text: std::fmt::Arguments<'_>) {
    let mut line = Cursor::new([0; 1024]);
    let _ = writeln!(line, "PAPI-HL {text}");
    let _ = rustix::io::write(io::stderr(), &line.get_ref()[..line.position() as usize]);
}

fn ending_signals() -> libc::sigset_t {
    // SAFETY: zeros are an empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        SIGNALS.iter().for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
        set
    }
}

fn handler_of(signal: i32) -> usize {
    // SAFETY: it only fills the structure.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn set_handler(signal: i32, handler: usize) {
    // SAFETY: the handler is the default, or `on_signal`.
    unsafe {
        let action = libc::sigaction { sa_sigaction: handler, sa_mask: ending_signals(), ..std::mem::zeroed() };
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

/// If a handler that the program set later has called it, the program may go on, and the file is written again.
extern "C" fn on_signal(signal: i32) {
    let is_final = handler_of(signal) == on_signal as *const () as usize;
    write_with_signals_blocked(is_final);
    if is_final {
        set_handler(signal, libc::SIG_DFL);
        // SAFETY: it is delivered when this handler returns, and ends the process as it would have.
        unsafe { libc::raise(signal) };
    }
}

fn write_with_signals_blocked(is_final: bool) -> Option<&'static CStr> {
    let process = current()?;
    // SAFETY: the sets are this function's own, and the mask and `errno` are put back.
    unsafe {
        let (mut before, errno) = (std::mem::zeroed(), *libc::__errno_location());
        libc::pthread_sigmask(libc::SIG_BLOCK, &ending_signals(), &mut before);
        let name = process.write(is_final);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        *libc::__errno_location() = errno;
        name
    }
}

extern "C" fn at_load() {
    LOADED_AT.store(timers::real_ns(), Relaxed);
}

extern "C" fn at_exit() {
    let name = write_with_signals_blocked(true).filter(|_| current().is_some_and(|it| it.settings.prints_report));
    if let Some(Ok(mut file)) = name.map(|name| File::open(std::ffi::OsStr::from_bytes(name.to_bytes()))) {
        // SAFETY: null stands for every stream. What the program has printed comes first.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let mut out = io::stdout();
        let _ = writeln!(out, "\n\nPAPI-HL Output:")
            .and_then(|()| io::copy(&mut file, &mut out))
            .and_then(|_| writeln!(out));
    }
}
