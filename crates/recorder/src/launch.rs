//! Starts the command, with the recording in its environment.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, ReadCache};
use rustix::process::{Pid, Rlimit};
use tachos_journal::{Calls, Choice, Note};
use tachos_wire::handshake::FOLDER_VARIABLE;

use crate::libraries::{PRELOAD_FILE, PROBE_FILE, Unpacked};
use crate::{Error, Signals};

const DOMAIN_VARIABLE: &str = "ROCTRACER_DOMAIN";
/// Where more than one library is preloaded, all of our part of `LD_PRELOAD`.
const PRELOADS_VARIABLE: &str = "TACHOS_PRELOADS";
const CUDA_VARIABLE: &str = "CUDA_INJECTION64_PATH";

pub fn spawn(
    arguments: &[OsString],
    choice: Option<&Choice>,
    libraries: &Unpacked,
    folder: &Path,
    signals: &Signals,
    descriptors: Rlimit,
) -> Result<Pid, Error> {
    let program = arguments.first().cloned().unwrap_or_default();
    let mut command = Command::new(&program);
    set_variables(command.args(arguments.iter().skip(1)), choice, libraries, folder);
    signals.restore_in(&mut command, descriptors);
    started(command.spawn(), program)
}

/// The preloaded library keeps them set for the command's children.
pub fn set_variables(command: &mut Command, choice: Option<&Choice>, libraries: &Unpacked, folder: &Path) {
    let (preload, probe) = (std::env::join_paths(&libraries.preloads).unwrap_or_default(), libraries.probe.clone());
    command.env(FOLDER_VARIABLE, folder).env("NVTX_INJECTION64_PATH", &probe);
    if libraries.preloads.len() > 1 {
        command.env(PRELOADS_VARIABLE, &preload);
    }
    if other_cuda_tool().is_none() {
        command.env(CUDA_VARIABLE, &probe);
    }
    if let Some(domains) = choice.and_then(domains_with) {
        command.env(DOMAIN_VARIABLE, domains);
    }
    // A runtime has room for one tool. The preloaded library says so if that is another.
    if joined("".as_ref(), &std::env::var_os("OMP_TOOL_LIBRARIES").unwrap_or_default()).is_empty() {
        command.env("OMP_TOOL_LIBRARIES", &probe);
    }
    // AddressSanitizer otherwise insists on being the first library.
    let lists = [
        ("LD_PRELOAD", preload.as_os_str()),
        ("OPENCL_LAYERS", probe.as_os_str()),
        ("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
    ];
    for (variable, ours) in lists {
        command.env(variable, joined(ours, &std::env::var_os(variable).unwrap_or_default()));
    }
}

pub fn started(spawned: std::io::Result<Child>, program: OsString) -> Result<Pid, Error> {
    match spawned {
        Ok(child) => Ok(Pid::from_child(&child)),
        // The error cannot tell: a missing interpreter gives ENOENT, and a locked folder in PATH gives EACCES.
        Err(_) if !exists(&program) => Err(Error::NotFound(program)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(Error::NoInterpreter(program)),
        Err(error) => Err(Error::CannotRun(program, error)),
    }
}

/// The probe hears HSA's many calls, and HIP's trivial ones, only if the variable asks. `None` if it does already.
fn domains_with(choice: &Choice) -> Option<String> {
    let given = std::env::var(DOMAIN_VARIABLE).unwrap_or_default();
    let is_given = |domain| [domain, "sys"].iter().any(|word| given.to_lowercase().contains(word));
    let wanted = [("hip", &choice.hip), ("hsa", &choice.hsa)].into_iter().filter(|(_, calls)| **calls != Calls::None);
    let missing: Vec<_> = wanted.map(|(domain, _)| domain).filter(|domain| !is_given(domain)).collect();
    (!missing.is_empty()).then(|| format!("{given}:{}", missing.join(":")))
}

fn exists(program: &OsStr) -> bool {
    if program.as_bytes().contains(&b'/') {
        return Path::new(program).try_exists().unwrap_or(true);
    }
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

/// Ours, then the rest of a list but for an outer recorder's libraries.
fn joined(ours: &OsStr, list: &OsStr) -> OsString {
    let is_tachos = |entry: &[u8]| {
        [PRELOAD_FILE, PROBE_FILE, "libtachos_heap.so", "libtachos_mpi.so", "libtachos_opengl.so"]
            .iter()
            .any(|name| entry.ends_with(name.as_bytes()))
    };
    let others = list.as_bytes().split(|byte| *byte == b':').filter(|entry| !entry.is_empty() && !is_tachos(entry));
    let entries: Vec<_> = [ours].into_iter().chain(others.map(OsStr::from_bytes)).collect();
    entries.join(OsStr::new(":"))
}

/// Says so if another tool has asked for the place in NVIDIA's driver, which has room for one.
pub fn other_cuda_tool() -> Option<Note> {
    let tool = std::env::var_os(CUDA_VARIABLE)?;
    let is_other = !tool.is_empty() && !tool.as_bytes().ends_with(PROBE_FILE.as_bytes());
    let cause = format!("not recorded, since {CUDA_VARIABLE} names another tool, {}", tool.display());
    is_other.then(|| Note { source: "CUDA".into(), cause, fix: "unset it".into() })
}

/// Whether it is linked to an MPI, and so may be a job of one rank with no launcher.
pub fn is_mpi_program(program: &OsStr) -> bool {
    let needs_mpi = || {
        let contents = ReadCache::new(File::open(which::which(program).ok()?).ok()?);
        let symbols = ElfFile64::<Endianness, _>::parse(&contents).ok()?;
        let is_init = |name: &[u8]| name.get(..8).is_some_and(|start| start.eq_ignore_ascii_case(b"mpi_init"));
        Some(symbols.dynamic_symbols().any(|symbol| symbol.is_undefined() && symbol.name_bytes().is_ok_and(is_init)))
    };
    needs_mpi() == Some(true)
}

/// Says so if the command is of a kind that no library can be preloaded into.
pub fn obstacle(program: &OsStr) -> Option<Note> {
    let file = File::open(which::which(program).ok()?).ok()?;
    let (metadata, contents) = (file.metadata().ok()?, ReadCache::new(file));
    let segments = ElfFile64::<Endianness, _>::parse(&contents).ok()?;
    let is_dynamic = segments
        .elf_program_headers()
        .iter()
        .any(|segment| segment.p_type(segments.endian()) == object::elf::PT_INTERP);
    let changes_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != rustix::process::getuid().as_raw();
    let (kind, fix) = match (is_dynamic, changes_user) {
        (_, true) => ("setuid", "run tachos under it, not around it"),
        (false, _) => ("linked statically", "link it dynamically"),
        (true, false) => return None,
    };
    let cause = format!("{} is {kind}, so the probe cannot enter it", program.display());
    Some(Note { source: "probe".into(), cause, fix: fix.into() })
}
