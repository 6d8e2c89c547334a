//! Errors sorted by what a caller does about them, and Kafka's code for each sort.

/// The sort of an error, in this crate and in the replicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The offset is before the log's start or past its end.
    OutOfRange,
    /// There is no such partition, or no longer.
    UnknownPartition,
    /// The name now belongs to another log. Only requests that name topics by id can carry its
    /// code; answer the others as for [`UnknownPartition`](Self::UnknownPartition).
    UnknownLogId,
    /// There is one already.
    PartitionExists,
    /// Too much is queued.
    Busy,
    /// The time allowed ran out.
    TimedOut,
    /// The disk is full or has failed, or the log is damaged, halted or closed.
    Storage,
    /// The files are in a state or a format that this release does not open.
    UnsupportedFormat,
    /// The metadata store could not be reached.
    StoreUnavailable,
    /// Another node could not be reached, or did not answer.
    Unreachable,

    /// The batch was damaged on its way.
    CorruptBatch,
    /// The batch is as it was sent, and not acceptable.
    InvalidRecord,
    /// A timestamp is out of the allowed range, or of the wrong type.
    InvalidTimestamp,
    /// The batch's compression is not known.
    UnsupportedCodec,
    /// The batch is over the log's limit.
    BatchTooLarge,
    /// The batch is larger than a segment.
    BatchExceedsSegment,

    /// The batch is not the next in its producer's sequence.
    OutOfSequence,
    /// The producer's epoch is over.
    FencedProducer,
    /// The transaction coordinator's epoch is over.
    FencedCoordinator,
    /// The batch does not fit the state of its producer's transaction.
    InvalidTransactionState,
    /// The producer's last transaction has yet to end in every partition.
    ConcurrentTransaction,
    /// A conditional append has found that the log ends elsewhere.
    UnexpectedEnd,

    /// This node does not serve that now. Another may.
    NotLeader,
    /// The caller's leader epoch is over.
    FencedEpoch,
    /// The caller's leader epoch is newer than this node's.
    UnknownEpoch,
    /// A new leader does not yet know how much is committed.
    OffsetNotAvailable,
    /// Too few replicas are in sync, and nothing was written.
    NotEnoughReplicas,
    /// Too few replicas are in sync, and the write may be present.
    NotEnoughReplicasAfterAppend,
    /// The node could not be made the leader.
    NotElected,
    /// The partition has a living leader.
    ElectionNotNeeded,
    /// A later reassignment replaced this one.
    MoveReplaced,

    /// The topic name or partition index is not allowed.
    InvalidName,
    /// The acks are not 0, 1 or all.
    InvalidAcks,
    /// The replicas or min ISR make no sense.
    InvalidAssignment,
    /// A setting is out of range.
    InvalidSetting,
    /// The engine has as many logs as it may.
    TooManyLogs,
    /// None of these.
    Other,
}

impl ErrorKind {
    /// The error code that a Kafka client expects.
    pub fn kafka_code(self) -> i16 {
        match self {
            Self::Other => -1,
            Self::OutOfRange => 1,
            Self::CorruptBatch => 2,
            Self::UnknownPartition => 3,
            Self::NotLeader => 6,
            Self::Busy | Self::TimedOut | Self::StoreUnavailable => 7,
            Self::BatchTooLarge => 10,
            Self::Unreachable => 13,
            Self::InvalidName => 17,
            Self::BatchExceedsSegment => 18,
            Self::NotEnoughReplicas => 19,
            Self::NotEnoughReplicasAfterAppend => 20,
            Self::InvalidAcks => 21,
            Self::InvalidTimestamp => 32,
            Self::PartitionExists => 36,
            Self::InvalidAssignment => 39,
            Self::InvalidSetting => 40,
            Self::UnsupportedFormat => 43,
            Self::TooManyLogs => 44,
            Self::OutOfSequence => 45,
            Self::FencedProducer => 47,
            Self::InvalidTransactionState => 48,
            Self::ConcurrentTransaction => 51,
            Self::FencedCoordinator => 52,
            Self::Storage => 56,
            Self::FencedEpoch => 74,
            Self::UnknownEpoch => 75,
            Self::UnsupportedCodec => 76,
            Self::OffsetNotAvailable => 78,
            Self::NotElected => 83,
            Self::ElectionNotNeeded => 84,
            Self::MoveReplaced => 85,
            Self::InvalidRecord | Self::UnexpectedEnd => 87,
            Self::UnknownLogId => 100,
        }
    }

    /// Whether the same request may succeed later, here or at another replica.
    pub fn is_retriable(self) -> bool {
        matches!(
            self,
            Self::CorruptBatch
                | Self::UnknownPartition
                | Self::UnknownLogId
                | Self::NotLeader
                | Self::Busy
                | Self::TimedOut
                | Self::StoreUnavailable
                | Self::Unreachable
                | Self::ConcurrentTransaction
                | Self::NotEnoughReplicas
                | Self::NotEnoughReplicasAfterAppend
                | Self::Storage
                | Self::FencedEpoch
                | Self::UnknownEpoch
                | Self::OffsetNotAvailable
                | Self::NotElected
        )
    }
}
