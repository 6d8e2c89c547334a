//! The inside of the `strandline` command. It is a library only so that the fuzzer can reach the
//! request path, and promises no stable API: embed the engine and the replicator instead.
#![doc(hidden)]

mod access;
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
mod log_limit;
mod memory;
mod metrics;
mod migration;
mod quotas;
mod serve;
pub mod settings;
mod stderr;
mod supervisor;
mod topics;
mod usage;
mod waiting;
pub mod wire;

pub use access::{Exchange, SaslStep, User, Users};
pub use broker::Broker;
pub use commands::{
    AddUser, Backup, Decommission, Describe, Dump, Elect, Rebalance, Repair, Restore, RestoreTopic,
    Store, Verify,
};
pub use connection::{Disconnect, Limits, serve_connection};
pub use handlers::{Fault, Session};
pub use serve::Serve;
pub use stderr::say;
pub use usage::UsageError;
