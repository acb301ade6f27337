//! What the probe, inside the measured program, shares with the recorder.
//!
//! - [`record`]: the events, as they are stored in buffers and journals.
//! - [`buffer`]: one process's shared memory, cut into chunks that threads borrow.
//! - [`encoder`]: one thread's writer of records into chunks.
//! - [`control`]: the page that the whole job shares, with the pause switch and the loss counters.
//! - [`handshake`]: how a process finds the recorder and hands it a buffer.
//! - [`snapshot`]: a thread's registers and stack, where the probe has to take the samples itself.
//! - [`clock`]: the tick counter.
//!
//! The probe side never waits for the recorder, and the recorder trusts nothing that it reads from shared memory.
//! System calls go through `rustix`, which leaves `errno` alone and is no cancellation point.

pub mod buffer;
pub mod clock;
pub mod control;
mod cursor;
pub mod encoder;
pub mod handshake;
mod mapping;
pub mod record;
pub mod site;
pub mod snapshot;

/// The version of the shared memory and the handshake. A probe only talks to a recorder of the same version.
pub const VERSION: u32 = 1;
