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
mod commit;
mod compaction;
mod config;
mod dating;
mod disk;
mod epochs;
mod error;
mod error_kind;
mod ids;
pub mod inspect;
mod journal;
mod kafka_files;
mod log;
mod owner;
mod producer;
mod record;
mod recovery;
mod schema;
mod scrub;
mod segment;
mod state;
pub mod tagged;
mod ticket;

pub use api::{Claim, Engine, EngineBuilder, Log, Metrics, NewLog, ReplicaLog, Submit};
pub use config::{Cleanup, Durability, LogConfig, ReadMode, TimestampType};
#[cfg(feature = "sim")]
pub use disk::sim;
pub use disk::{IoBackend, IoMode};
pub use epochs::Epochs;
pub use error::{Damage, Error, Flaw};
pub use error_kind::ErrorKind;
pub use ids::{DiskId, Epoch, InvalidName, LogId, Offset, PartitionName};
pub use log::{Appended, Bounds, Health, Isolation, Records, Shedding, TimedOffset, Tombstones};
pub use owner::Owner;
pub use producer::{AbortedTransaction, ProducerError, ProducerStatus};
pub use record::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Codec, Marker, NewRecord, Record,
    RecordFlaw, RecordHeaders, RecordIter, RecordRef, StoredBatch,
};
pub use recovery::{Finding, Report};
pub use state::Loss;
pub use ticket::Ticket;
