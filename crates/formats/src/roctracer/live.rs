//! Sends lines where ROCTracer does: among the program's output, or into a file for each process and kind.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use tachos_trace::Records;
use tachos_trace::record::{Kind, Record};

use super::line::{Shape, shape};
use crate::ExportError;
use crate::amd::{self, ASYNC_COPY};

/// A write to a pipe of up to this size is not torn by another writer's.
const PIPE_BUF: usize = 4096;

pub struct Live {
    /// `None` is standard output.
    folder: Option<PathBuf>,
    announced: HashSet<i64>,
    begun: HashSet<PathBuf>,
}

impl Live {
    pub fn new(folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Into::into), announced: HashSet::default(), begun: HashSet::default() }
    }

    pub fn show(&mut self, records: &Records<'_>) -> Result<(), ExportError> {
        let mut text = Vec::new();
        super::write::lines(&mut text, records, |record| !matches!(record.kind, Kind::Reading(_)))?;
        let (text, mut parts) = (String::from_utf8_lossy(&text), HashMap::<PathBuf, String>::default());
        for line in text.split_inclusive('\n') {
            let (pid, name) = place(line);
            let part = parts.entry(
                self.folder.as_ref().map(|folder| folder.join(format!("{pid}_{name}_trace.txt"))).unwrap_or_default(),
            );
            let part = part.or_default();
            if self.folder.is_none() && self.announced.insert(pid) {
                *part += &format!("ROCtracer ({pid}):\n");
            }
            if self.folder.is_none() && part.len() + line.len() > PIPE_BUF {
                io::stdout().write_all(std::mem::take(part).as_bytes())?;
            }
            *part += line;
        }
        for (path, part) in parts {
            if self.folder.is_none() {
                io::stdout().write_all(part.as_bytes())?;
                continue;
            }
            let is_new = self.begun.insert(path.clone());
            let file = File::options().create(true).write(true).truncate(is_new).append(!is_new).open(&path);
            let named =
                |error: io::Error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()));
            file.and_then(|mut file| file.write_all(part.as_bytes())).map_err(named)?;
        }
        Ok(())
    }
}

/// A line's process, and what its file is named after.
fn place(line: &str) -> (i64, &'static str) {
    let (pid, name) = match shape(line).0 {
        Shape::Call(call) if amd::call_category(call.name) == Some("rocm_hsa_api") => (call.pid, "hsa_api"),
        Shape::Call(call) => (call.pid, "hip_api"),
        Shape::Activity(activity) => (activity.pid, if activity.name == ASYNC_COPY { "async_copy" } else { "hcc_ops" }),
        Shape::Mark { pid, .. } | Shape::Roctx { pid, .. } => (Some(pid), "roctx"),
        Shape::Whole(json) => (serde_json::from_str::<Record<'_>>(json).ok().and_then(|record| record.pid), "hcc_ops"),
        _ => (None, "hcc_ops"),
    };
    (pid.unwrap_or(0), name)
}
