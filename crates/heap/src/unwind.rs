//! Walks this thread's own stack by the call frame information, which is read once for each return address.
//!
//! Only the stack and frame pointers are followed. That covers what compilers emit at calls, realigned stacks, and
//! signal frames.

use core::ffi::c_void;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, Expression, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

#[cfg(target_arch = "x86_64")]
const SP_AND_FP: (Register, Register) = (gimli::X86_64::RSP, gimli::X86_64::RBP);
#[cfg(target_arch = "aarch64")]
const SP_AND_FP: (Register, Register) = (gimli::AArch64::SP, gimli::AArch64::X29);

/// More than any frame takes.
const FRAME_LIMIT: u64 = 1 << 32;

/// `struct caller`: the registers as they are when a call returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// Gives the `.eh_frame_hdr` of the module that has an address, or null.
pub type FindTables = unsafe extern "C" fn(*const c_void) -> *const u8;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Kind {
    /// The frame's address is the stack pointer plus an offset, and the registers are saved at offsets from that.
    FromSp,
    FromFp,
    /// The address is stored at an offset from the frame pointer, and so is the caller's frame pointer.
    Realigned,
    /// It and both registers are stored at offsets from the stack pointer.
    Signal,
    Outermost,
    Unknown,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rule {
    frame: i32,
    /// `SAME` if it is not saved.
    fp: i16,
    /// In words.
    pc: i8,
    kind: Kind,
}

const SAME: i16 = i16::MIN;

pub enum Step {
    Caller,
    Outermost,
    Cut,
}

/// A thread's stack may be small, so this is kept elsewhere.
pub type Context = UnwindContext<usize, Storage>;

pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 72];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// Neither section says how long it is, and the parser reads only what they lead it to.
///
/// # Safety
/// It is the start of one of them.
unsafe fn endless(start: *const u8) -> &'static [u8] {
    // SAFETY: by the contract.
    unsafe { core::slice::from_raw_parts(start, 1 << 31) }
}

/// Of an expression that is a register plus an offset, and then perhaps a load.
fn offset_in(section: &[u8], expression: &UnwindExpression<usize>, base: Register, loads: bool) -> Option<i64> {
    let code = EndianSlice::new(section.get(expression.offset..)?.get(..expression.length)?, NativeEndian);
    let mut steps =
        Expression(code).operations(Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 });
    let Operation::RegisterOffset { register, offset, .. } = steps.next().ok()?? else { return None };
    let is_rest_right = !loads || matches!(steps.next().ok()?, Some(Operation::Deref { .. }));
    (register == base && is_rest_right && steps.next().ok()?.is_none()).then_some(offset)
}

impl Rule {
    const UNKNOWN: Self = Self { frame: 0, fp: SAME, pc: 0, kind: Kind::Unknown };

    /// For the frame that `pc` returns into.
    #[cold]
    pub fn at(pc: u64, find: FindTables, context: &mut Context) -> Self {
        Self::read(pc.wrapping_sub(1), find, context).unwrap_or(Self::UNKNOWN)
    }

    fn read(address: u64, find: FindTables, context: &mut Context) -> Option<Self> {
        // SAFETY: it only looks the address up.
        let header = Some(unsafe { find(address as *const c_void) }).filter(|header| !header.is_null())?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header as u64);
        // SAFETY: the module stays loaded while it has a frame on this stack.
        let header = EhFrameHdr::new(unsafe { endless(header) }, NativeEndian).parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        // SAFETY: as above.
        let (bytes, bases) = (unsafe { endless(start as *const u8) }, bases.set_eh_frame(start));
        let mut section = EhFrame::new(bytes, NativeEndian);
        section.set_vendor(if cfg!(target_arch = "aarch64") { gimli::Vendor::AArch64 } else { gimli::Vendor::Default });
        let entry = header.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
        let row = entry.unwind_info_for_address(&section, &bases, context, address).ok()?;
        let (sp, fp) = SP_AND_FP;
        let (kind, frame) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if *register == sp => (Kind::FromSp, *offset),
            CfaRule::RegisterAndOffset { register, offset } if *register == fp => (Kind::FromFp, *offset),
            CfaRule::Expression(it) if entry.is_signal_trampoline() => (Kind::Signal, offset_in(bytes, it, sp, true)?),
            CfaRule::Expression(it) => (Kind::Realigned, offset_in(bytes, it, fp, true)?),
            CfaRule::RegisterAndOffset { .. } => return None,
        };
        let pc = match (row.register(entry.cie().return_address_register())?, kind) {
            (RegisterRule::Undefined, _) => return Some(Self { kind: Kind::Outermost, ..Self::UNKNOWN }),
            (RegisterRule::Expression(it), Kind::Signal) => offset_in(bytes, &it, sp, false)?,
            (RegisterRule::Offset(offset), Kind::FromSp | Kind::FromFp | Kind::Realigned) => offset,
            _ => return None,
        };
        let saved = match (row.register(fp), kind) {
            (None | Some(RegisterRule::SameValue | RegisterRule::Undefined), _) => SAME.into(),
            (Some(RegisterRule::Offset(offset)), Kind::FromSp | Kind::FromFp) => offset,
            (Some(RegisterRule::Expression(it)), Kind::Realigned) => offset_in(bytes, &it, fp, false)?,
            (Some(RegisterRule::Expression(it)), Kind::Signal) => offset_in(bytes, &it, sp, false)?,
            _ => return None,
        };
        Some(Self { frame: frame.try_into().ok()?, fp: saved.try_into().ok()?, pc: (pc / 8).try_into().ok()?, kind })
    }

    /// Turns the registers into the caller's.
    ///
    /// # Safety
    /// They are those of a frame on this thread's stack, and this is its rule.
    #[inline(always)]
    pub unsafe fn step(self, registers: &mut Registers) -> Step {
        let base = if self.kind == Kind::FromFp { registers.fp } else { registers.sp };
        let frame = base.wrapping_add_signed(self.frame.into());
        // SAFETY: by the contract.
        unsafe {
            if self.kind as u8 <= Kind::FromFp as u8 && is_sound(registers, frame) {
                return self.restore(registers, frame, frame);
            }
            let (step, caller) = self.step_rarely(*registers);
            *registers = caller;
            step
        }
    }

    /// # Safety
    /// As for [`Self::step`].
    #[inline(never)]
    unsafe fn step_rarely(self, mut registers: Registers) -> (Step, Registers) {
        let (Registers { sp, fp, .. }, offset) = (registers, i64::from(self.frame));
        // SAFETY: by the contract.
        let step = unsafe {
            match self.kind {
                Kind::Realigned if is_sound(&registers, fp) && is_sound(&registers, load(fp, offset)) => {
                    self.restore(&mut registers, load(fp, offset), fp)
                }
                Kind::Signal => {
                    let step = self.restore(&mut registers, sp, sp);
                    // An interrupted address is no return's, so it is moved to look like one.
                    (registers.sp, registers.pc) = (load(sp, offset), registers.pc + 1);
                    step
                }
                Kind::Outermost => Step::Outermost,
                _ => Step::Cut,
            }
        };
        (step, registers)
    }

    /// # Safety
    /// The return address is saved at its offset from `frame`, and the frame pointer at its own from `fp_base`.
    #[inline(always)]
    unsafe fn restore(self, registers: &mut Registers, frame: u64, fp_base: u64) -> Step {
        // aarch64 may sign a return address in its top bits.
        let address_bits = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { u64::MAX };
        // SAFETY: by the contract.
        unsafe {
            (registers.sp, registers.pc) = (frame, load(frame, 8 * i64::from(self.pc)) & address_bits);
            if self.fp != SAME {
                registers.fp = load(fp_base, self.fp.into());
            }
        }
        if registers.pc == 0 { Step::Outermost } else { Step::Caller }
    }
}

#[inline(always)]
fn is_sound(registers: &Registers, address: u64) -> bool {
    address.wrapping_sub(registers.sp) < FRAME_LIMIT
}

/// # Safety
/// The compiler's tables, which exceptions rely on too, say that a word is saved there.
#[inline(always)]
unsafe fn load(base: u64, offset: i64) -> u64 {
    // SAFETY: by the contract.
    unsafe { *(base.wrapping_add_signed(offset) as *const u64) }
}
