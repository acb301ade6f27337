//! Finds separate debug files, in the places where GDB looks.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Binary;

const SYSTEM_ROOT: &str = "/usr/lib/debug";

/// Whether it is a distribution's.
pub fn is_systems(debug: &Binary) -> bool {
    debug.handle().read_link().is_ok_and(|path| path.starts_with(SYSTEM_ROOT))
}

/// Those in `TACHOS_DEBUG_DIRS`, then the system's.
fn roots() -> Vec<PathBuf> {
    let chosen = std::env::var_os("TACHOS_DEBUG_DIRS").unwrap_or_default();
    std::env::split_paths(&chosen).filter(|root| !root.as_os_str().is_empty()).chain([SYSTEM_ROOT.into()]).collect()
}

fn by_build_id(build_id: &[u8]) -> Option<Binary> {
    let hex: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, name) = hex.split_at_checked(2)?;
    let mut found =
        roots().into_iter().filter_map(|root| Binary::open(&root.join(format!(".build-id/{folder}/{name}.debug"))));
    found.find(|found| found.build_id == build_id)
}

pub fn find(binary: &Binary, path: &Path) -> Option<Binary> {
    by_build_id(&binary.build_id).or_else(|| {
        let link = binary
            .with_elf(|elf| elf.gnu_debuglink().ok()?.map(|(name, sum)| (OsStr::from_bytes(name).to_owned(), sum)));
        let ((name, expected), folder) = (link?, path.parent()?);
        let mirrored = roots().into_iter().map(|root| root.join(folder.strip_prefix("/").unwrap_or(folder)));
        let folders = [folder.into(), folder.join(".debug")].into_iter().chain(mirrored);
        let is_its = |found: &Binary| match binary.build_id.is_empty() {
            true => checksum(found) == Some(expected),
            false => found.build_id == binary.build_id && found.has_section(".debug_info"),
        };
        folders.filter_map(|folder| Binary::open(&folder.join(&name))).find(is_its)
    })
}

/// The file that `dwz` has moved shared information to.
pub fn supplement(debug: &Binary) -> Option<Binary> {
    let link = |elf: &crate::binary::Elf<'_>| {
        elf.gnu_debugaltlink().ok()?.map(|(path, id)| (OsStr::from_bytes(path).to_owned(), id.to_vec()))
    };
    let (path, build_id) = debug.with_elf(link)?;
    let beside = debug.handle().read_link().ok()?.with_file_name(path);
    Binary::open(&beside).filter(|found| found.build_id == build_id).or_else(|| by_build_id(&build_id))
}

fn checksum(binary: &Binary) -> Option<u32> {
    let (mut file, mut sum, mut bytes) =
        (std::fs::File::open(binary.handle()).ok()?, crc32fast::Hasher::new(), vec![0; 1 << 16]);
    while let len @ 1.. = file.read(&mut bytes).ok()? {
        sum.update(&bytes[..len]);
    }
    Some(sum.finalize())
}
