//! The heap profiler, which runs inside `malloc`. `front/` has the entry points, in C, and this does the accounting.
//!
//! It has no `std`, allocates only by `mmap`, and makes its system calls itself. So it can run before any constructor,
//! in a musl program, and never changes `errno`. All its state is wiped by a fork, and a child starts afresh.

#![cfg_attr(not(test), no_std)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod access;
mod api;
mod blocks;
mod lane;
pub mod ledger;
mod lock;
mod process;
mod sampling;
mod system;
mod table;
mod unwind;

/// Spreads a key's bits into the high ones.
#[inline(always)]
fn scatter(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Adds a word to a hash, which then stands for all its words.
#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0xd6e8_feb8_6659_fd93;
    ((product >> 64) as u64 ^ product as u64).wrapping_add(0x2545_f491_4f6c_dd1d)
}
