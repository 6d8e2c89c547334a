//! One node's partition logs on disk, in Kafka's format.

mod disk;
mod ids;
mod record;

#[cfg(feature = "sim")]
pub use disk::sim;
pub use disk::{IoBackend, IoMode};
pub use ids::{DiskId, Epoch, InvalidName, LogId, Offset, PartitionName};
pub use record::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Codec, NewRecord, Record, RecordFlaw,
    RecordHeaders, RecordIter, StoredBatch,
};
