//! Why a producer's batch or a marker is refused.

use crate::error_kind::ErrorKind;

/// Why a log refused a batch on account of its producer. Nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum ProducerError {
    #[error("producer {producer_id} sent sequence {found} where {expected} comes next")]
    OutOfSequence {
        producer_id: i64,
        expected: i32,
        found: i32,
    },
    #[error("producer {producer_id} is new to this log, but sent sequence {found} instead of 0")]
    Unknown { producer_id: i64, found: i32 },
    #[error("epoch {epoch} of producer {producer_id} is older than its epoch {latest}")]
    Fenced {
        producer_id: i64,
        epoch: i16,
        latest: i16,
    },
    #[error(
        "coordinator epoch {epoch} is older than {latest}, which producer {producer_id} has seen"
    )]
    CoordinatorFenced {
        producer_id: i64,
        epoch: i32,
        latest: i32,
    },
    #[error("producer {producer_id} has a transaction open, but its batch is not transactional")]
    InTransaction { producer_id: i64 },
    #[error("a producer's id and epoch may not be negative")]
    Negative,
    #[error("the snapshot of producers is damaged, or is in a newer format")]
    BadSnapshot,
    #[error("this log already has its limit of {limit} open transactions")]
    TooManyTransactions { limit: usize },
    #[error(
        "this log already has its limit of {limit} producers' batches above the high watermark"
    )]
    TooManyUncommitted { limit: usize },
}

impl ProducerError {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::BadSnapshot => ErrorKind::CorruptBatch,
            Self::TooManyTransactions { .. } | Self::TooManyUncommitted { .. } => ErrorKind::Busy,
            // The log has forgotten nothing, so a stranger's first batch is merely late.
            Self::OutOfSequence { .. } | Self::Unknown { .. } => ErrorKind::OutOfSequence,
            Self::Fenced { .. } => ErrorKind::FencedProducer,
            Self::InTransaction { .. } => ErrorKind::InvalidTransactionState,
            Self::CoordinatorFenced { .. } => ErrorKind::FencedCoordinator,
            Self::Negative => ErrorKind::InvalidRecord,
        }
    }
}
