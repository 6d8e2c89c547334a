//! The inside of the `strandline` command. It is a library only so that the fuzzer can reach the
//! request path, and promises no stable API: embed the engine and the replicator instead.
#![doc(hidden)]

mod api;
mod backup;
mod cluster;
mod commands;
mod connection;
mod data_dir;
mod groups;
mod lane;
mod memory;
mod migration;
mod refusal;
mod serve;
pub mod settings;
mod stderr;
mod supervisor;
mod topics;
mod usage;
mod waiting;
pub mod wire;

pub use api::{Broker, Fault};
pub use commands::{Backup, Describe, Dump, Elect, Repair, Restore, RestoreTopic, Store, Verify};
pub use connection::{Hangup, Limits, converse};
pub use serve::Serve;
pub use usage::UsageError;
