//! The kernel's files, under `TACHOS_SYSROOT` if that is set.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// `path` is absolute.
pub fn path(path: &str) -> PathBuf {
    let root = std::env::var_os("TACHOS_SYSROOT").filter(|root| !root.is_empty()).unwrap_or("/".into());
    Path::new(&root).join(path.trim_start_matches('/'))
}

/// Without the white space around it.
pub fn text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::failed(path.display(), error))?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

/// The names in a folder, sorted, and none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// From a list such as `0-3,8`.
pub fn ranges(list: &str) -> Option<Vec<i32>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(i32::from(first.parse::<u16>().ok()?)..=last.parse::<u16>().ok()?.into())
    };
    let ranges = list.split(',').filter(|text| !text.is_empty()).map(range).collect::<Option<Vec<_>>>()?;
    Some(ranges.into_iter().flatten().collect())
}

/// Of the running kernel, whatever the root.
pub fn online_cpus() -> Vec<i32> {
    text("/sys/devices/system/cpu/online".as_ref()).ok().and_then(|list| ranges(&list)).unwrap_or_default()
}
