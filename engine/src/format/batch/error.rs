//! Why some bytes are not a batch.

use super::codec::Codec;
use crate::error_kind::ErrorKind;

/// What is wrong with a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch is cut short: it needs {needed} bytes and has {available}")]
    Truncated {
        /// The size of the batch, or of a header if not even that is whole.
        needed: usize,
        /// The bytes there are.
        available: usize,
    },
    /// The bytes are in another format than version 2, or in none.
    #[error("the batch has magic {magic}; only record batches with magic 2 are supported")]
    BadMagic {
        /// The format version found.
        magic: u8,
    },
    /// The contents do not match their checksum.
    #[error("the batch states CRC {stated:#010x}, but its bytes give {computed:#010x}")]
    BadCrc {
        /// The checksum in the header.
        stated: u32,
        /// The checksum of the contents.
        computed: u32,
    },
    /// A header field holds a value that no batch can have.
    #[error("the batch's {field} cannot be {value}")]
    BadField {
        /// The field's name, in words.
        field: &'static str,
        /// What it holds.
        value: i64,
    },
    /// The codec is none of Kafka's.
    #[error("the batch is compressed with unknown codec {id}")]
    UnknownCodec {
        /// The codec's number.
        id: u8,
    },
    /// The batch is larger than any log accepts.
    #[error("the batch is {size} bytes, over the limit of {limit}")]
    TooLarge {
        /// The size of the batch.
        size: usize,
        /// The greatest size allowed.
        limit: usize,
    },
    /// The records are too large once decompressed.
    #[error("the batch's records take more than {limit} bytes uncompressed")]
    RecordsTooLarge {
        /// The greatest size allowed.
        limit: usize,
    },
    /// Something follows the batch.
    #[error("{extra} bytes follow the batch; an append takes exactly one batch")]
    TrailingBytes {
        /// How many bytes follow.
        extra: usize,
    },
    /// A producer chose an offset.
    #[error("the batch has base offset {base_offset}; a producer must send 0")]
    BaseOffsetSet {
        /// The offset it chose.
        base_offset: u64,
    },
    /// A producer's batch holds nothing.
    #[error("the batch has no records")]
    Empty,
    /// A producer's batch takes up more or fewer offsets than it has records.
    #[error("the batch states {records} records but spans {offsets} offsets")]
    CountMismatch {
        /// The record count in the header.
        records: u32,
        /// The last offset delta, plus one.
        offsets: u32,
    },
    /// A producer sent a control batch.
    #[error("a producer may not send a control batch")]
    Control,
    /// A producer marked its timestamps as the log's.
    #[error("a producer may not mark its timestamps as log append time")]
    LogAppendTime,
    /// A producer said when its tombstones may go, which is for compaction to say.
    #[error("a producer may not set a delete horizon")]
    DeleteHorizon,
    /// The batch names its producer, but not its place in that producer's sequence.
    #[error("the batch from producer {producer_id} has no sequence number")]
    MissingSequence {
        /// The producer.
        producer_id: i64,
    },
    /// The batch belongs to a transaction, but to no producer.
    #[error("the batch is transactional but has no producer id")]
    MissingProducer,
    /// One of the records is malformed.
    #[error("record {index} of the batch {flaw}")]
    BadRecord {
        /// Which record, counting from 0.
        index: u32,
        /// What is wrong with it.
        flaw: RecordFlaw,
    },
    /// The batch goes on after the last record that its header counts.
    #[error("the batch holds more than the {count} records it states")]
    ExcessRecords {
        /// The record count in the header.
        count: u32,
    },
    /// The codec failed.
    #[error("bad {codec} data in the batch: {reason}")]
    Compression {
        /// The batch's codec.
        codec: Codec,
        /// The codec's own account.
        reason: String,
    },
}

/// What is wrong with one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordFlaw {
    /// The batch ends before the record does.
    #[error("is missing or cut short")]
    Truncated,
    /// A variable-length integer does not fit its type.
    #[error("holds an integer that is too long")]
    Varint,
    /// A length or count is negative where null is not allowed, or below -1.
    #[error("states a negative length or count, {0}")]
    Negative(i32),
    /// The fields do not add up to the record's stated length.
    #[error("is not as long as it states")]
    Length,
    /// The offset delta is out of order, or outside the batch.
    #[error("has offset delta {0}, which is out of sequence")]
    OffsetDelta(i32),
    /// The key is null, and the log is compacted.
    #[error("has no key, which a compacted log requires")]
    NoKey,
}

impl BatchError {
    /// The error code with which a Kafka broker refuses such a batch.
    pub fn kafka_code(&self) -> i16 {
        self.kind().kafka_code()
    }

    /// Clients retry only a corrupt batch, so that is kept for what damage in transit explains.
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Truncated { .. }
            | Self::BadMagic { magic: 2.. }
            | Self::BadCrc { .. }
            | Self::BadField { .. } => ErrorKind::CorruptBatch,
            Self::TooLarge { .. } | Self::RecordsTooLarge { .. } => ErrorKind::BatchTooLarge,
            Self::LogAppendTime => ErrorKind::InvalidTimestamp,
            Self::UnknownCodec { .. } => ErrorKind::UnsupportedCodec,
            Self::BadMagic { magic: 0 | 1 }
            | Self::TrailingBytes { .. }
            | Self::BaseOffsetSet { .. }
            | Self::Empty
            | Self::CountMismatch { .. }
            | Self::Control
            | Self::DeleteHorizon
            | Self::MissingSequence { .. }
            | Self::MissingProducer
            | Self::BadRecord { .. }
            | Self::ExcessRecords { .. }
            | Self::Compression { .. } => ErrorKind::InvalidRecord,
        }
    }
}
