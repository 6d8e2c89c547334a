//! Kafka's record batch, version 2: checking it, building it and reading it back.
//!
//! A [`Batch`] is on its way into a log and has been checked down to its last record.
//! A [`StoredBatch`] comes out of one, where compaction and transactions allow more shapes.

mod builder;
mod checked;
mod codec;
mod error;
mod header;
mod inflate;
mod layout;
mod legacy;
mod marker;
mod records;
mod rewrite;
mod single;
mod stored;
#[cfg(test)]
mod tests;
mod varint;

pub use builder::{BatchBuilder, NewRecord};
pub use checked::Batch;
pub use codec::Codec;
pub use error::{BatchError, RecordFlaw};
pub use header::BatchHeader;
pub(crate) use legacy::legacy_magic;
pub use marker::Marker;
pub use records::RecordIter;
pub use single::{Record, RecordHeaders, RecordRef};
pub use stored::{Batches, StoredBatch};
