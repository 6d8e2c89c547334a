//! The inside of the `strandline` command. It is a library only so that the fuzzer can reach the
//! request path, and promises no stable API: embed the engine and the replicator instead.
#![doc(hidden)]

mod backup;
mod blocking_pool;
mod broker;
mod cluster;
mod commands;
mod connection;
mod data_dir;
mod error;
pub mod groups;
mod handlers;
mod memory;
mod migration;
mod serve;
pub mod settings;
mod stderr;
mod supervisor;
mod topics;
mod usage;
mod waiting;
pub mod wire;

pub use broker::Broker;
pub use commands::{
    Backup, Decommission, Describe, Dump, Elect, Rebalance, Repair, Restore, RestoreTopic, Store,
    Verify,
};
pub use connection::{Hangup, Limits, converse};
pub use handlers::Fault;
pub use serve::Serve;
pub use usage::UsageError;
