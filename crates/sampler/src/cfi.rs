//! A module's call frame information, looked up once for each address.
//!
//! It is evaluated in full, with every register: signal frames, realigned stacks and the dynamic loader's trampolines
//! need expressions and registers that a frame-pointer-and-stack-pointer unwinder does not follow.

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    Expression, NativeEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use tachos_symbols::{Binary, Section};
use tachos_wire::snapshot::{PC, Registers, SP};

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

const CACHED_RULES: usize = 100_000;

/// The copied top of a stack.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes.get(address.checked_sub(self.start)? as usize..)?.first_chunk()?))
    }
}

/// How to get from a frame to its caller's.
pub struct Rule {
    /// Where the function starts.
    pub function: u64,
    /// The caller was interrupted, so its address is not that of a return.
    pub is_signal_frame: bool,
    table: usize,
    return_register: usize,
    cfa: CfaRule<usize>,
    saved: Vec<(usize, RegisterRule<usize>)>,
}

struct Table {
    section: Section,
    is_eh_frame: bool,
    /// Each function's start and the offset of its entry, sorted.
    index: Vec<(u64, usize)>,
}

#[derive(Default)]
pub struct Cfi {
    tables: Vec<Table>,
    rules: HashMap<u64, Option<Rule>>,
}

pub enum Step {
    Caller {
        function: u64,
        is_interrupted: bool,
    },
    Outermost {
        function: u64,
    },
    /// The caller's frame is beyond the copy.
    Cut {
        function: u64,
    },
    NoRule,
}

impl Cfi {
    pub fn of(binary: &Binary) -> Self {
        let mut tables = Vec::new();
        if let Some(section) = binary.section(".eh_frame") {
            let listed = binary.section(".eh_frame_hdr").and_then(|header| listed_entries(&header, section.address));
            let index =
                listed.unwrap_or_else(|| scanned_entries(&EhFrame::new(&section.bytes, NativeEndian), section.address));
            tables.push(Table { section, is_eh_frame: true, index });
        }
        if let Some(section) = binary.section(".debug_frame") {
            let index = scanned_entries(&DebugFrame::new(&section.bytes, NativeEndian), 0);
            tables.push(Table { section, is_eh_frame: false, index });
        }
        Self { tables, rules: HashMap::default() }
    }

    /// Where the function that has this address starts.
    pub fn function_at(&mut self, address: u64) -> Option<u64> {
        Some(self.rule_at(address)?.0.function)
    }

    /// With the section that its expressions are in.
    fn rule_at(&mut self, address: u64) -> Option<(&Rule, &[u8])> {
        if self.rules.len() == CACHED_RULES {
            self.rules.clear();
        }
        let find = || self.tables.iter().enumerate().find_map(|(number, table)| table.rule(number, address));
        let rule = self.rules.entry(address).or_insert_with(find).as_ref()?;
        Some((rule, &self.tables[rule.table].section.bytes))
    }

    /// Turns the registers of the frame at `address` into its caller's.
    pub fn step(&mut self, address: u64, registers: &mut Registers, memory: Memory<'_>) -> Step {
        let Some((rule, section)) = self.rule_at(address) else { return Step::NoRule };
        let function = rule.function;
        if rule.saved.contains(&(rule.return_register, RegisterRule::Undefined)) {
            return Step::Outermost { function };
        }
        match rule.apply(section, registers, memory) {
            None => Step::Cut { function },
            Some(caller) if caller[PC] == 0 => Step::Outermost { function },
            Some(caller) => {
                *registers = caller;
                Step::Caller { function, is_interrupted: rule.is_signal_frame }
            }
        }
    }
}

fn listed_entries(header: &Section, eh_frame: u64) -> Option<Vec<(u64, usize)>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let header = EhFrameHdr::new(&header.bytes, NativeEndian).parse(&bases, 8).ok()?;
    let (table, mut index) = (header.table()?, Vec::new());
    let mut entries = table.iter(&bases);
    while let Some((start, entry)) = entries.next().ok()? {
        index.push((start.direct().ok()?, entry.direct().ok()?.checked_sub(eh_frame)? as usize));
    }
    Some(index)
}

fn scanned_entries<'a, S: UnwindSection<Bytes<'a>>>(section: &S, address: u64) -> Vec<(u64, usize)> {
    let bases = BaseAddresses::default().set_eh_frame(address);
    let (mut entries, mut index) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry {
            index.extend(partial.parse(S::cie_from_offset).ok().map(|entry| (entry.initial_address(), entry.offset())));
        }
    }
    index.sort_unstable();
    index
}

impl Table {
    fn rule(&self, number: usize, address: u64) -> Option<Rule> {
        let (_, offset) = *self.index[..self.index.partition_point(|(start, _)| *start <= address)].last()?;
        let (bytes, bases) = (&self.section.bytes, BaseAddresses::default().set_eh_frame(self.section.address));
        match self.is_eh_frame {
            true => Rule::read(&EhFrame::new(bytes, NativeEndian), &bases, number, offset, address),
            false => Rule::read(&DebugFrame::new(bytes, NativeEndian), &bases, number, offset, address),
        }
    }
}

impl Rule {
    fn read<'a, S: UnwindSection<Bytes<'a>>>(
        section: &S,
        bases: &BaseAddresses,
        table: usize,
        offset: usize,
        address: u64,
    ) -> Option<Self> {
        let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
        let saved = row.registers().map(|(register, rule)| (usize::from(register.0), rule.clone()));
        Some(Self {
            function: entry.initial_address(),
            is_signal_frame: entry.is_signal_trampoline(),
            table,
            return_register: Some(entry.cie().return_address_register().0.into()).filter(|register| *register <= PC)?,
            cfa: row.cfa().clone(),
            saved: saved.filter(|(register, _)| *register <= PC).collect(),
        })
    }

    fn apply(&self, section: &[u8], registers: &Registers, memory: Memory<'_>) -> Option<Registers> {
        let evaluate = |expression, initial| evaluate(section, expression, initial, registers, memory);
        let cfa = match &self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(usize::from(register.0))?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = *registers;
        caller[SP] = cfa;
        for (register, rule) in &self.saved {
            let value = match rule {
                RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => registers.get(usize::from(other.0)).copied(),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(cfa)).and_then(|place| memory.word(place))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(cfa)),
                _ => continue,
            };
            match value {
                Some(value) => caller[*register] = value,
                None if *register == self.return_register => return None,
                // In an epilogue its place is below the stack pointer, and it has been restored already.
                None => {}
            }
        }
        caller[PC] = without_signature(caller[self.return_register]);
        let has_moved = caller[SP] > registers[SP] || caller[SP] == registers[SP] && caller[PC] != registers[PC];
        (has_moved || self.is_signal_frame).then_some(caller)
    }
}

/// aarch64 may sign a return address in its top bits.
pub fn without_signature(address: u64) -> u64 {
    if cfg!(target_arch = "aarch64") { address & ((1 << 48) - 1) } else { address }
}

fn evaluate(
    section: &[u8],
    expression: &UnwindExpression<usize>,
    initial: Option<u64>,
    registers: &Registers,
    memory: Memory<'_>,
) -> Option<u64> {
    let code = Bytes::new(section.get(expression.offset..)?.get(..expression.length)?, NativeEndian);
    let mut evaluation =
        Expression(code).evaluation(Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 });
    evaluation.set_max_iterations(1000);
    initial.inspect(|value| evaluation.set_initial_value(*value));
    let mut state = evaluation.evaluate().ok()?;
    loop {
        state = match state {
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(*registers.get(usize::from(register.0))?))
            }
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            _ => return None,
        }
        .ok()?;
    }
}
