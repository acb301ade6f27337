//! The calls of MPI and Gloo, as `preload/mpi.c` and `preload/gloo.c` tell of them.

use tachos_wire::record::{Message, MessageKind, Record, Source};

use crate::api::bytes;
use crate::thread::{self, Scope, push_fixed};

const MPI: Scope = Scope::of(Source::Mpi);
const GLOO: Scope = Scope::of(Source::Gloo);

/// As in `preload/mpi.h`.
#[repr(C)]
struct Moved {
    bytes: u64,
    kind: u32,
    peer: i32,
    tag: i32,
}

/// Says whether the call is recorded.
#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_mpi_begin(name: *const u8, length: usize) -> bool {
    // SAFETY: the caller passes a literal and its length.
    push_fixed(MPI, unsafe { bytes(name, length) })
}

#[unsafe(no_mangle)]
extern "C" fn tachos_mpi_end(moved: &[Moved; 2], count: usize) {
    thread::with(|thread| {
        let ended = thread.ticks();
        for &Moved { bytes, kind, peer, tag } in moved.iter().take(count) {
            use MessageKind::*;
            let kind = [Sent, Received, Posted, Other, Meeting].get(kind as usize).copied().unwrap_or(Other);
            thread.write_closing(&Record::Message(Message { kind, bytes, peer, tag }));
        }
        thread.pop(MPI, ended)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_gloo_begin(name: *const u8, length: usize) {
    // SAFETY: the caller passes a literal and its length.
    push_fixed(GLOO, unsafe { bytes(name, length) });
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gloo_end() {
    thread::pop(&GLOO);
}
