//! The inside of the `strandline` command. It is a library only so that the fuzzer can reach the
//! request path, and promises no stable API: embed the engine and the replicator instead.
#![doc(hidden)]

mod dump;
mod report;
pub mod settings;
mod verify;
pub mod wire;

pub use dump::Dump;
pub use verify::Verify;
