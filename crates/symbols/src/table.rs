//! A file's function symbols. An address outside every symbol's size has no name, never its neighbour's.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::Binary;

struct Symbol {
    start: u64,
    end: u64,
    name: Box<str>,
}

pub struct Table(Vec<Symbol>);

impl Table {
    pub fn of<'a>(binaries: impl IntoIterator<Item = &'a Binary>) -> Self {
        let mut all = Vec::new();
        for binary in binaries {
            binary.with_elf(|elf| {
                // Read whole, since the file's cache would read each name by itself.
                let strings =
                    |name| elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
                for (symbols, strings) in
                    [(elf.symbols(), strings(".strtab")), (elf.dynamic_symbols(), strings(".dynstr"))]
                {
                    let is_code = |symbol: &object::read::elf::ElfSymbol64<'_, '_, _, _>| match symbol.kind() {
                        SymbolKind::Text => !symbol.is_undefined(),
                        // Assembly often leaves out the type.
                        kind => kind == SymbolKind::Unknown && symbol.size() > 0,
                    };
                    for symbol in symbols.filter(is_code) {
                        let name =
                            strings.get(symbol.elf_symbol().st_name.get(elf.endian()) as usize..).unwrap_or_default();
                        let Ok(name) = std::ffi::CStr::from_bytes_until_nul(name) else { continue };
                        let (start, name) = (symbol.address(), name.to_string_lossy().into());
                        all.push((symbol.is_local(), Symbol { start, end: start.saturating_add(symbol.size()), name }));
                    }
                }
                Some(())
            });
        }
        // Of aliases, the one that a programmer would call.
        let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
        all.sort_by_key(|(is_local, symbol)| {
            (symbol.start, symbol.end == symbol.start, *is_local, underscores(&symbol.name), symbol.name.len())
        });
        all.dedup_by_key(|(_, symbol)| symbol.start);
        Self(all.into_iter().map(|(_, symbol)| symbol).collect())
    }

    /// `function` is where the address's function starts, which finds a symbol that has no size.
    pub fn find(&self, address: u64, function: u64) -> Option<&str> {
        let symbol = self.0[..self.0.partition_point(|symbol| symbol.start <= address)].last()?;
        (address < symbol.end || symbol.start == function).then_some(&*symbol.name).filter(|name| !name.is_empty())
    }
}
