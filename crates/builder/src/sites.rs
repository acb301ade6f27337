//! Names the places in a program's code where its OpenMP constructs are.

use std::path::Path;

use foldhash::HashMap;
use tachos_journal::cpu::Module;
use tachos_symbols::{Location, Symbolizer};
use tachos_wire::site::Site;

use crate::naming;

/// Each cache starts afresh at its limit.
const SITE_LIMIT: usize = 20_000;
const FILE_LIMIT: usize = 8;
/// What compilers append to a function's name, for the body of a construct in it.
const OUTLINED: [&str; 2] = ["._omp_fn", ".omp_outlined"];

#[derive(Default)]
pub struct Sites {
    described: HashMap<Box<str>, String>,
    /// By path and time of change. `None` for one that is gone or changed.
    files: HashMap<(String, i64), Option<Symbolizer>>,
}

impl Sites {
    /// A text that spells no [`Site`], such as a kernel's name, stands for itself.
    pub fn describe<'a>(&'a mut self, spelled: &'a str) -> &'a str {
        if !self.described.contains_key(spelled) {
            let Some(site) = Site::read(spelled) else { return spelled };
            if self.described.len() == SITE_LIMIT {
                self.described.clear();
            }
            let location = self.locate(site).unwrap_or_default();
            self.described.insert(spelled.into(), words(site, &location));
        }
        &self.described[spelled]
    }

    fn locate(&mut self, Site { path, size, modified_ns, address }: Site<'_>) -> Option<Location> {
        let key = (path.to_owned(), modified_ns);
        if self.files.len() == FILE_LIMIT && !self.files.contains_key(&key) {
            self.files.clear();
        }
        let file = self.files.entry(key).or_insert_with(|| {
            let module = Module::File { path: path.into(), build_id: Vec::new(), size, modified_ns };
            Some(Symbolizer::new(&naming::open(&module, None)?, path.as_ref(), false))
        });
        file.as_mut()?.locate(address, address).into_iter().next()
    }
}

fn words(site: Site<'_>, Location { function, file, line }: &Location) -> String {
    let base = |path: &str| Path::new(path).file_name().unwrap_or_default().display().to_string();
    let place = match line {
        0 => format!("{}+{:#x}", base(site.path), site.address),
        _ => format!("{}:{line}", base(file)),
    };
    let end = OUTLINED.iter().filter_map(|mark| function.find(mark)).min().unwrap_or(function.len());
    format!("{} {place}", &function[..end]).trim_start().into()
}
