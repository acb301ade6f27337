//! Source positions as a compiler matches them, and the calls that DWARF describes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;

use addr2line::Context;
use addr2line::gimli::{self, AttributeValue, Dwarf, DwarfSections, EndianSlice, LittleEndian, UnitOffset, UnitRef};

use crate::{Binary, debug_file};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// How many references are followed to find an attribute, and how many tail calls in a row are restored.
const CHAIN_LIMIT: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its linkage name.
    pub function: String,
    pub file: String,
    /// Where the function is declared.
    pub function_line: u32,
    pub line: u32,
    pub column: u32,
}

pub struct Sources<'a> {
    context: Context<Bytes<'a>>,
    dwarf: Dwarf<Bytes<'a>>,
    units: Vec<gimli::Unit<Bytes<'a>>>,
    calls: OnceCell<Calls>,
}

/// A callee is a linkage name, and unknown for an indirect call.
#[derive(Default)]
struct Calls {
    /// By the address within the call that a stack has.
    callees: HashMap<u64, String>,
    /// By the function that makes them, each with its address.
    tails: HashMap<String, Vec<(u64, Option<String>)>>,
}

/// `None` if it has no debug information, in itself or in a file of its own.
pub fn with_sources<T>(binary: &Binary, path: &Path, work: impl FnOnce(&Sources<'_>) -> T) -> Option<T> {
    let separate = if binary.has_section(".debug_info") { None } else { Some(debug_file::find(binary, path)?) };
    let debug = separate.as_ref().unwrap_or(binary);
    let sections = |file: Option<&Binary>| {
        let bytes = |id: gimli::SectionId| file.and_then(|file| file.section(id.name())).map(|section| section.bytes);
        DwarfSections::load(|id| Ok::<_, ()>(bytes(id).unwrap_or_default())).ok()
    };
    let (own, shared) = (sections(Some(debug))?, sections(debug_file::supplement(debug).as_ref())?);
    let view = || own.borrow_with_sup(Some(&shared), |bytes| EndianSlice::new(bytes, LittleEndian));
    let (dwarf, mut units) = (view(), Vec::new());
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        units.push(dwarf.unit(header).ok()?);
    }
    Some(work(&Sources { context: Context::from_dwarf(view()).ok()?, dwarf, units, calls: OnceCell::new() }))
}

impl<'a> Sources<'a> {
    /// Inlined frames first, and the real function last. Empty if it is not known.
    pub fn at(&self, address: u64) -> Vec<Position> {
        let find = || {
            let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
            let (mut frames, mut positions) = (self.context.find_frames(address).skip_all_loads().ok()?, Vec::new());
            while let Some(frame) = frames.next().ok()? {
                let declared = self.attribute(unit, frame.dw_die_offset?, gimli::DW_AT_decl_line);
                let (file, line, column) = frame.location.map(|it| (it.file, it.line, it.column)).unwrap_or_default();
                positions.push(Position {
                    function: frame.function?.raw_name().ok()?.into(),
                    file: file.unwrap_or_default().into(),
                    function_line: declared.and_then(|(_, line)| line.udata_value()).unwrap_or(0) as u32,
                    line: line.unwrap_or(0),
                    column: column.unwrap_or(0),
                });
            }
            Some(positions)
        };
        find().unwrap_or_default()
    }

    /// The addresses of the tail calls that led from the call at `address` to its callee on the stack, innermost first.
    /// Empty unless there is just one such way. `is_callee` is asked of `None` where a callee is not described.
    pub fn tail_calls(&self, address: u64, is_callee: &dyn Fn(Option<&str>) -> bool) -> Vec<u64> {
        let calls = self.calls.get_or_init(|| self.read_calls());
        let Some(first) = calls.callees.get(&address).filter(|callee| !is_callee(Some(callee))) else {
            return Vec::new();
        };
        let (mut ways, mut found) = (vec![(first, Vec::new())], Vec::new());
        for _ in 0..CHAIN_LIMIT {
            for (function, way) in std::mem::take(&mut ways).into_iter().take(1000) {
                for (at, callee) in calls.tails.get(function).into_iter().flatten() {
                    let way = [&[*at], &way[..]].concat();
                    if is_callee(callee.as_deref()) {
                        found.push(way);
                    } else {
                        ways.extend(callee.as_ref().map(|callee| (callee, way)));
                    }
                }
            }
        }
        found.pop().filter(|_| found.is_empty()).unwrap_or_default()
    }

    fn follow<'s>(
        &'s self,
        unit: UnitRef<'s, Bytes<'a>>,
        reference: AttributeValue<Bytes<'a>>,
    ) -> Option<(UnitRef<'s, Bytes<'a>>, UnitOffset)> {
        match reference {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let after = self.units.partition_point(|unit| unit.header.offset().0 <= offset.0);
                let unit = self.units[..after].last()?;
                Some((unit.unit_ref(&self.dwarf), offset.to_unit_offset(&unit.header)?))
            }
            _ => None,
        }
    }

    /// An entry's own, or that of the one that it is an instance or the definition of.
    fn attribute<'s>(
        &'s self,
        mut unit: UnitRef<'s, Bytes<'a>>,
        mut offset: UnitOffset,
        name: gimli::DwAt,
    ) -> Option<(UnitRef<'s, Bytes<'a>>, AttributeValue<Bytes<'a>>)> {
        for _ in 0..CHAIN_LIMIT {
            let entry = unit.entry(offset).ok()?;
            if let Some(value) = entry.attr_value(name) {
                return Some((unit, value));
            }
            let origin =
                entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification));
            (unit, offset) = self.follow(unit, origin?)?;
        }
        None
    }

    fn linkage_name(&self, unit: UnitRef<'_, Bytes<'a>>, offset: UnitOffset) -> Option<String> {
        let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
        let (unit, name) = names.into_iter().find_map(|name| self.attribute(unit, offset, name))?;
        Some(unit.attr_string(name).ok()?.to_string_lossy().into())
    }

    fn read_calls(&self) -> Calls {
        let mut calls = Calls::default();
        for unit in self.units.iter().map(|unit| unit.unit_ref(&self.dwarf)) {
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                if ![gimli::DW_TAG_call_site, gimli::DW_TAG_GNU_call_site].contains(&entry.tag()) {
                    continue;
                }
                let either = |names: [gimli::DwAt; 2]| names.into_iter().find_map(|name| entry.attr_value(name));
                let address = |value: Option<_>| unit.attr_address(value?).ok()?;
                let origin = either([gimli::DW_AT_call_origin, gimli::DW_AT_abstract_origin]);
                let callee =
                    origin.and_then(|it| self.follow(unit, it)).and_then(|(unit, at)| self.linkage_name(unit, at));
                let within =
                    address(either([gimli::DW_AT_call_return_pc, gimli::DW_AT_low_pc])).map(|it| it.wrapping_sub(1));
                if either([gimli::DW_AT_call_tail_call, gimli::DW_AT_GNU_tail_call]).is_none() {
                    calls.callees.extend(within.zip(callee));
                } else if let Some(at) = address(entry.attr_value(gimli::DW_AT_call_pc)).or(within)
                    && let Some(owner) = self.at(at).pop()
                {
                    calls.tails.entry(owner.function).or_default().push((at, callee));
                }
            }
        }
        calls
    }
}
