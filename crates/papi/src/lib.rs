//! `libpapi.so`, for programs built against PAPI 6.0 to 7.2.
//!
//! The modules `c` and `fortran` are the ABI, and only check pointers. The rest is safe Rust over `tachos-counters`,
//! which the `papi_*` utilities use too. Every call goes through [`library::call`], which turns a panic into an error
//! code and holds overflow handlers back until the call is over. So a handler never finds a lock taken by its own thread.

pub mod abi;
mod c;
pub mod components;
pub mod constants;
pub mod events;
mod fortran;
pub mod headers;
pub mod high_level;
pub mod library;
pub mod machine;
mod options;
mod overflow;
mod rates;
mod sde;
pub mod sets;
mod threads;
pub mod timers;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The error is one of PAPI's codes.
pub type Result<T = ()> = std::result::Result<T, i32>;

#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into())
}

/// To standard error, which may be closed.
fn warn(text: std::fmt::Arguments<'_>) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{text}\n").as_bytes());
}
