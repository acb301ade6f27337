//! Unwinds samples, and numbers their frames and stacks so that each is journalled once.

use foldhash::HashMap;
use tachos_journal::cpu::{CpuEvent, Module};
use tachos_wire::snapshot::{FP, PC, Registers, SP};

use crate::cfi::{Memory, Step, without_signature};
use crate::modules::Modules;
use crate::space::Space;

/// The tables start afresh at this size, which keeps memory flat. What recurs is then journalled again.
const TABLE_LIMIT: usize = 200_000;
const DEPTH_LIMIT: usize = 4096;
/// The dynamic loader's entry code has no unwind information, and is shorter than this.
const ENTRY_BYTES: u64 = 128;

#[derive(Default)]
pub struct Stacks {
    pub(crate) modules: Modules,
    code: HashMap<(u32, u64), u32>,
    lines: HashMap<(String, String, u32), u32>,
    stacks: HashMap<(u64, u32), u64>,
    last_frame: u32,
    last_stack: u64,
    /// Innermost first.
    frames: Vec<u32>,
}

/// The process that a sample is of.
pub struct Subject<'a> {
    pub pid: u32,
    pub space: &'a Space,
    pub jit_module: &'a mut Option<u32>,
}

impl Stacks {
    /// Gives the stack, and whether it is cut.
    pub(crate) fn native(
        &mut self,
        subject: Subject<'_>,
        mut registers: Registers,
        stack: &[u8],
        events: &mut Vec<CpuEvent>,
    ) -> (u64, bool) {
        let memory = Memory { start: registers[SP], bytes: stack };
        let mut is_interrupted = true;
        let is_cut = loop {
            // A return address may be past the end of its function, or on the next line.
            let pc = registers[PC].wrapping_sub(u64::from(!is_interrupted));
            let mapping = subject.space.find(pc);
            if !self.frames.is_empty() && mapping.is_none() || self.frames.len() == DEPTH_LIMIT {
                break true;
            }
            let (module, address, step) = match mapping.and_then(|mapping| Some((mapping, mapping.module?))) {
                Some((mapping, module)) => {
                    let code = self.modules.code(module, subject.pid, events);
                    let address = code.address_of((pc - mapping.range.start).wrapping_add(mapping.offset));
                    match code.cfi.step(address, &mut registers, memory) {
                        Step::NoRule if code.entry != 0 && address.wrapping_sub(code.entry) < ENTRY_BYTES => {
                            (module, address, Step::Outermost { function: code.entry })
                        }
                        step => (module, address, step),
                    }
                }
                None => {
                    let module = *subject.jit_module.get_or_insert_with(|| self.jit_module(subject.pid, events));
                    (module, pc, Step::NoRule)
                }
            };
            let (function, ending) = match step {
                Step::Caller { function, is_interrupted: next } => {
                    is_interrupted = next;
                    (function, None)
                }
                Step::Outermost { function } => (function, Some(false)),
                Step::Cut { function } => (function, Some(true)),
                Step::NoRule => {
                    is_interrupted = false;
                    (address, follow_frame_pointer(&mut registers, memory).is_none().then_some(true))
                }
            };
            let frame = self.frame(module, address, function, events);
            self.frames.push(frame);
            if let Some(is_cut) = ending {
                break is_cut;
            }
        };
        (self.intern(events), is_cut)
    }

    /// `frames` are function, file and line, innermost first.
    pub(crate) fn python(&mut self, frames: Vec<(String, String, u32)>, events: &mut Vec<CpuEvent>) -> u64 {
        for key in frames {
            let frame = *self.lines.entry(key).or_insert_with_key(|(function, file, line)| {
                self.last_frame += 1;
                events.push(CpuEvent::Line {
                    id: self.last_frame,
                    function: function.clone(),
                    file: file.clone(),
                    line: *line,
                });
                self.last_frame
            });
            self.frames.push(frame);
        }
        self.intern(events)
    }

    pub(crate) fn jit_module(&mut self, pid: u32, events: &mut Vec<CpuEvent>) -> u32 {
        let id = self.modules.fresh_id();
        events.push(CpuEvent::Module { id, module: Module::Jit { pid } });
        id
    }

    pub(crate) fn frame(&mut self, module: u32, address: u64, function: u64, events: &mut Vec<CpuEvent>) -> u32 {
        *self.code.entry((module, address)).or_insert_with(|| {
            self.last_frame += 1;
            events.push(CpuEvent::Code { id: self.last_frame, module, address, function });
            self.last_frame
        })
    }

    /// The stack of a frame under its callers'.
    pub(crate) fn call(&mut self, parent: u64, frame: u32, events: &mut Vec<CpuEvent>) -> u64 {
        if self.stacks.len() >= TABLE_LIMIT {
            self.stacks.clear();
        }
        if self.code.len() + self.lines.len() >= TABLE_LIMIT {
            self.code.clear();
            self.lines.clear();
        }
        *self.stacks.entry((parent, frame)).or_insert_with(|| {
            self.last_stack += 1;
            events.push(CpuEvent::Stack { id: self.last_stack, parent, frame });
            self.last_stack
        })
    }

    fn intern(&mut self, events: &mut Vec<CpuEvent>) -> u64 {
        let mut stack = 0;
        while let Some(frame) = self.frames.pop() {
            stack = self.call(stack, frame, events);
        }
        stack
    }

    /// The files that stacks passed through, by module, so that they can be read even if they have been deleted.
    pub fn into_binaries(self) -> std::collections::HashMap<u32, crate::Binary> {
        self.modules.into_binaries()
    }
}

/// For code with no unwind information, such as a JIT's. The caller checks that it leads to code.
fn follow_frame_pointer(registers: &mut Registers, memory: Memory<'_>) -> Option<()> {
    let frame = Some(registers[FP]).filter(|frame| *frame >= registers[SP] && frame % 8 == 0)?;
    (registers[FP], registers[PC]) = (memory.word(frame)?, without_signature(memory.word(frame + 8)?));
    registers[SP] = frame + 16;
    Some(())
}
