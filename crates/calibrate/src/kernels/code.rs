//! The kernels' loops, in assembly, so that no compiler can change what they do.
//!
//! Each takes the number of turns, a state that it gives back, an address and a mask. A turn ends with two
//! instructions, of which one is a taken conditional branch. Both architectures have the same counts.

#![allow(unsafe_code, reason = "assembly")]

use std::arch::asm;

use crate::truth::Float;
use crate::truth::Operation::*;

/// # Safety
/// There is at least one turn, and the memory is as large as the loop needs.
pub type Code = unsafe fn(turns: u64, state: u64, address: *mut u8, mask: u64) -> u64;

/// With an odd increment, it visits every number below a power of two.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;

/// x86-64 has the turns in rcx, the state in rax, the address in rsi, the mask in rdi and the multiplier in rdx.
/// aarch64 has them in x0 to x4.
macro_rules! code {
    ($times:literal x86 [$($x86:expr),*] arm [$($arm:expr),*] $(before [$x86_before:expr, $arm_before:expr])? $(after [$x86_after:expr, $arm_after:expr])?) => {{
        unsafe fn run(turns: u64, mut state: u64, address: *mut u8, mask: u64) -> u64 {
            // SAFETY: by the contract of `Code`. It changes only registers that a C function may.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!(
                    $($x86_before,)? ".p2align 6", "2:", concat!(".rept ", $times), $($x86,)* ".endr", "dec rcx", "jnz 2b", $($x86_after,)?
                    inout("rcx") turns => _, inout("rax") state, inout("rsi") address => _, in("rdi") mask, in("rdx") MULTIPLIER,
                    clobber_abi("C"),
                );
                #[cfg(target_arch = "aarch64")]
                asm!(
                    $($arm_before,)? ".p2align 6", "2:", concat!(".rept ", $times), $($arm,)* ".endr", "subs x0, x0, #1", "b.ne 2b", $($arm_after,)?
                    inout("x0") turns => _, inout("x1") state, inout("x2") address => _, in("x3") mask, in("x4") MULTIPLIER,
                    clobber_abi("C"),
                );
            }
            state
        }
        run
    }};
}

pub const EMPTY: Code = code!(0 x86 [] arm []);
pub const ADDS: Code = code!(16 x86 ["add rax, rdx"] arm ["add x1, x1, x4"]);
pub const LOADS: Code = code!(8 x86 ["mov r8, [rsi]"] arm ["ldr x8, [x2]"]);
pub const STORES: Code = code!(8 x86 ["mov [rsi], rax"] arm ["str x1, [x2]"]);

pub const TAKEN: Code =
    code!(8 x86 ["test rcx, rcx", "jnz 3f", "nop", "3:"] arm ["cmp x0, #0", "b.ne 3f", "nop", "3:"]);
pub const NOT_TAKEN: Code =
    code!(8 x86 ["test rcx, rcx", "jz 3f", "nop", "3:"] arm ["cmp x0, #0", "b.eq 3f", "nop", "3:"]);
pub const JUMPS: Code = code!(8 x86 ["jmp 3f", ".p2align 4", "3:"] arm ["b 3f", ".p2align 4", "3:"]);
pub const INDIRECT: Code =
    code!(8 x86 ["lea r8, [rip + 3f]", "jmp r8", ".p2align 5", "3:"] arm ["adr x8, 3f", "br x8", ".p2align 5", "3:"]);
pub const CALLS: Code = code!(8 x86 ["call 4f"] arm ["bl 4f"] after ["jmp 5f; 4: ret; 5:", "b 5f; 4: ret; 5:"]);
/// Each branch goes by the top bit of a pseudo-random number.
pub const RANDOM: Code = code!(
    4 x86 ["imul rax, rdx", "inc rax", "test rax, rax", "js 3f", "nop", "3:"]
    arm ["mul x1, x1, x4", "add x1, x1, #1", "cmp x1, #0", "b.mi 3f", "nop", "3:"]
);

/// The state is an offset, and steps by two lines, since a CPU may fetch lines in pairs.
pub const SCATTERED_LOADS: Code = code!(
    1 x86 ["imul rax, rdx", "add rax, 128", "and rax, rdi", "mov r8, [rsi + rax]"]
    arm ["mul x1, x1, x4", "add x1, x1, #128", "and x1, x1, x3", "ldr x8, [x2, x1]"]
);
pub const SCATTERED_STORES: Code = code!(
    1 x86 ["imul rax, rdx", "add rax, 128", "and rax, rdi", "mov [rsi + rax], rax"]
    arm ["mul x1, x1, x4", "add x1, x1, #128", "and x1, x1, x3", "str x1, [x2, x1]"]
);

/// The mask is a page's size.
pub const READ_PAGES: Code = code!(1 x86 ["mov r8, [rsi]", "add rsi, rdi"] arm ["ldr x8, [x2]", "add x2, x2, x3"]);
pub const WRITE_PAGES: Code = code!(1 x86 ["mov [rsi], rax", "add rsi, rdi"] arm ["str x1, [x2]", "add x2, x2, x3"]);
pub const READ_AND_WRITE_PAGES: Code = code!(1 x86 ["mov r8, [rsi]", "mov [rsi], rax", "add rsi, rdi"] arm ["ldr x8, [x2]", "str x1, [x2]", "add x2, x2, x3"]);

/// One jump in each of so many lines, through all of them in a scattered order. The line that would lead back to the
/// first leads on instead.
macro_rules! lines {
    ($lines:literal) => {
        code!($lines x86 [lines!($lines, "jmp")] arm [lines!($lines, "b")] before [".set .Lline, 0", ".set .Lline, 0"])
    };
    ($lines:literal, $jump:literal) => {
        concat!(
            ".set .Lnext, (.Lline * 1229 + 1) & (", $lines, " - 1); .if .Lnext == 0; .set .Lnext, ", $lines, "; .endif; ",
            $jump, " 2b + 64 * .Lnext; .p2align 6; .set .Lline, .Lline + 1"
        )
    };
}

pub const FEW_LINES: Code = lines!(64);
pub const MANY_LINES: Code = lines!(4096);

/// How many a turn has.
pub const FLOATS: f64 = 16.0;

/// Those that this CPU has. They work on zeros.
#[cfg(target_arch = "x86_64")]
pub fn floats() -> Vec<(Float, Code)> {
    macro_rules! one {
        ($($text:expr),*) => { code!(16 x86 [concat!($($text),*)] arm [] before ["vzeroall", ""] after ["vzeroupper", ""]) };
    }
    macro_rules! shape {
        ($bits:literal, $width:literal, $ending:literal, $register:literal) => {{
            let codes: [(_, Code); 5] = [
                (Add, one!("vadd", $ending, " ", $register, "0, ", $register, "1, ", $register, "2")),
                (Multiply, one!("vmul", $ending, " ", $register, "0, ", $register, "1, ", $register, "2")),
                (Divide, one!("vdiv", $ending, " ", $register, "0, ", $register, "1, ", $register, "2")),
                (Root, shape!(root, $width, $ending, $register)),
                (Fma, one!("vfmadd231", $ending, " ", $register, "0, ", $register, "1, ", $register, "2")),
            ];
            codes.map(|(operation, code)| (Float { operation, bits: $bits, width: $width }, code))
        }};
        (root, $width:literal, $ending:literal, $register:literal) => {
            one!(
                ".if ",
                $width,
                "; vsqrt",
                $ending,
                " ",
                $register,
                "0, ",
                $register,
                "1; .else; vsqrt",
                $ending,
                " xmm0, xmm1, xmm2; .endif"
            )
        };
    }
    let all = [
        shape!(16, 0, "sh", "xmm"),
        shape!(16, 128, "ph", "xmm"),
        shape!(16, 256, "ph", "ymm"),
        shape!(16, 512, "ph", "zmm"),
        shape!(32, 0, "ss", "xmm"),
        shape!(32, 128, "ps", "xmm"),
        shape!(32, 256, "ps", "ymm"),
        shape!(32, 512, "ps", "zmm"),
        shape!(64, 0, "sd", "xmm"),
        shape!(64, 128, "pd", "xmm"),
        shape!(64, 256, "pd", "ymm"),
        shape!(64, 512, "pd", "zmm"),
    ];
    let can_run = |(float, _): &(Float, Code)| {
        is_x86_feature_detected!("avx")
            && (float.operation != Fma || is_x86_feature_detected!("fma"))
            && (float.width < 512 || is_x86_feature_detected!("avx512f"))
            && (float.bits > 16 || is_x86_feature_detected!("avx512fp16"))
    };
    all.into_iter().flatten().filter(can_run).collect()
}

#[cfg(target_arch = "aarch64")]
pub fn floats() -> Vec<(Float, Code)> {
    macro_rules! one {
        ($($text:expr),*) => {
            code!(16 x86 [] arm [concat!($($text),*)] before ["", ".arch_extension fp16; movi v0.2d, #0; movi v1.2d, #0"])
        };
    }
    macro_rules! shape {
        ($bits:literal, $width:literal, $result:literal, $operand:literal, $fma:literal) => {{
            let codes: [(_, Code); 5] = [
                (Add, one!("fadd ", $result, ", ", $operand, ", ", $operand)),
                (Multiply, one!("fmul ", $result, ", ", $operand, ", ", $operand)),
                (Divide, one!("fdiv ", $result, ", ", $operand, ", ", $operand)),
                (Root, one!("fsqrt ", $result, ", ", $operand)),
                (Fma, one!($fma, $result, ", ", $operand, ", ", $operand)),
            ];
            codes.map(|(operation, code)| (Float { operation, bits: $bits, width: $width }, code))
        }};
    }
    let all = [
        shape!(16, 0, "h0", "h1", "fmadd h0, "),
        shape!(16, 128, "v0.8h", "v1.8h", "fmla "),
        shape!(32, 0, "s0", "s1", "fmadd s0, "),
        shape!(32, 128, "v0.4s", "v1.4s", "fmla "),
        shape!(64, 0, "d0", "d1", "fmadd d0, "),
        shape!(64, 128, "v0.2d", "v1.2d", "fmla "),
    ];
    all.into_iter()
        .flatten()
        .filter(|(float, _)| float.bits > 16 || std::arch::is_aarch64_feature_detected!("fp16"))
        .collect()
}
