//! Looks addresses up in one binary and its debug files.

use std::path::Path;

use addr2line::Loader;

use crate::table::Table;
use crate::{Binary, debug_file, function_name};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// Empty if it is not known, as is the file.
    pub function: String,
    pub file: String,
    pub line: u32,
}

pub struct Symbolizer {
    table: Table,
    dwarf: Option<Loader>,
    /// Whether there is debug information that could not be read.
    pub is_damaged: bool,
}

impl Symbolizer {
    /// `path` is where the binary was run from.
    ///
    /// A distribution's DWARF is large and compressed: libc's takes 0.1 s to open. So unless the binary `is_hot`, only
    /// the symbols of such a file are used.
    pub fn new(binary: &Binary, path: &Path, is_hot: bool) -> Self {
        let separate = if binary.has_section(".debug_info") { None } else { debug_file::find(binary, path) };
        let debug = Some(separate.as_ref().unwrap_or(binary)).filter(|debug| debug.has_section(".debug_info"));
        let debug = debug.filter(|debug| is_hot || !debug_file::is_systems(debug));
        let dwarf = debug.and_then(|debug| {
            let supplement = debug_file::supplement(debug);
            Loader::new_with_sup(debug.handle(), supplement.as_ref().map(Binary::handle)).ok()
        });
        Self {
            table: Table::of([binary].into_iter().chain(&separate)),
            is_damaged: debug.is_some() && dwarf.is_none(),
            dwarf,
        }
    }

    /// The innermost inlined function first, and the real one last. Never empty.
    pub fn locate(&mut self, address: u64, function: u64) -> Vec<Location> {
        let mut locations = Vec::new();
        if self.read_dwarf(address, &mut locations).is_none() {
            self.is_damaged = true;
            locations.clear();
        }
        let mut real = locations.pop().unwrap_or_default();
        // A symbol is qualified where DWARF's name may not be, but Fortran's only adds underscores to it.
        let is_fortran = |symbol: &str| symbol == "MAIN__" || symbol.strip_suffix('_') == Some(&real.function);
        if let Some(symbol) =
            self.table.find(address, function).filter(|symbol| real.function.is_empty() || !is_fortran(symbol))
        {
            real.function = function_name(symbol);
        }
        locations.retain(|inlined| !inlined.function.is_empty());
        locations.push(real);
        locations
    }

    fn read_dwarf(&self, address: u64, locations: &mut Vec<Location>) -> Option<()> {
        let Some(dwarf) = &self.dwarf else { return Some(()) };
        let mut frames = dwarf.find_frames(address).ok()?;
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let (file, line) = frame.location.map(|location| (location.file, location.line)).unwrap_or_default();
            let mut function = name.map(|name| function_name(&name)).unwrap_or_default();
            let language = frame.function.as_ref().and_then(|function| function.language?.static_string());
            if language.is_some_and(|language| language.contains("Fortran")) && function.ends_with('_') {
                function.pop();
            }
            locations.push(Location { function, file: file.unwrap_or_default().into(), line: line.unwrap_or(0) });
        }
        Some(())
    }
}
