//! The inside of the `strandline` command. It is a library only so that the fuzzer can reach the
//! request path, and promises no stable API: embed the engine and the replicator instead.
#![doc(hidden)]

mod api;
mod cluster;
mod connection;
mod dump;
mod groups;
mod lane;
mod refusal;
mod report;
mod room;
mod serve;
pub mod settings;
mod topics;
mod verify;
pub mod wire;

pub use api::{Broker, Fault};
pub use connection::{Hangup, Limits, converse};
pub use dump::Dump;
pub use serve::{Serve, UsageError};
pub use verify::Verify;
