//! One node's partition logs on disk, in Kafka's format.
//!
//! Start at [`Engine::builder`], which opens a directory, and [`Log`]. A replicator changes its
//! logs through a [`Claim`].
//!
//! # What stays the same
//!
//! All that is documented here keeps working in later releases, with these exceptions:
//!
//! - What is behind the feature `sim` may change, and a seed replays only on the release that ran it.
//! - The `serde` form of [`Epochs`] is ours to change.
//! - So is the text of errors. Go by their variants and [kinds](ErrorKind).

mod api;
pub mod backup;
mod config;
pub mod cork;
mod dating;
mod epochs;
mod error;
mod error_kind;
mod format;
mod fs;
mod ids;
pub mod inspect;
mod jobs;
mod kafka;
mod log;
mod owner;
mod read;
mod recovery;
mod report;
mod task;
mod ticket;
mod volume;
mod wake;

pub use api::{Claim, DiskStatus, Engine, EngineBuilder, Log, Metrics, NewLog, ReplicaLog, Submit};
pub use config::{Cleanup, Durability, LogConfig, ReadMode, TimestampType};
pub use epochs::Epochs;
pub use error::{Damage, Error, Flaw};
pub use error_kind::ErrorKind;
pub use format::batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Codec, Marker, NewRecord, Record,
    RecordFlaw, RecordHeaders, RecordIter, RecordRef, StoredBatch,
};
pub use format::tagged;
#[cfg(feature = "sim")]
pub use fs::sim;
pub use fs::{IoBackend, IoMode};
pub use ids::{DiskId, Epoch, InvalidName, LogId, Offset, PartitionName};
pub use log::meta::Loss;
pub use log::producer::{AbortedTransaction, ProducerError, ProducerStatus};
pub use log::{Appended, Bounds, Health, Isolation, Shedding, Tombstones};
pub use owner::Owner;
pub use read::{Records, TimedOffset};
pub use report::{Finding, Report};
pub use ticket::Ticket;

// For the replicator.
#[doc(hidden)]
pub use {task::yield_now, wake::wake_all};
