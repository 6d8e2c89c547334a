//! What can go wrong, and whether anything was changed.

use std::io;
use std::sync::Arc;

use strandline_engine::{Epoch, ErrorKind, InvalidName, Offset, PartitionName, tagged};

use crate::node::Exclusion;
use crate::protocol::{Halt, NodeId, Refusal};
use crate::store::StoreError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation, by what became of it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// It had no effect and never will: a write is certainly absent.
    #[error("{0}")]
    Rejected(Cause),
    /// It may have taken effect, or may yet: a write can still appear in the log.
    #[error("{0}; the outcome is unknown")]
    Unconfirmed(Cause),
}

/// Why an operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Cause {
    #[error("there is no partition {0}")]
    UnknownPartition(PartitionName),
    #[error("partition {0} was deleted, and another has its name")]
    Replaced(PartitionName),
    #[error("partition {0} already exists")]
    PartitionExists(PartitionName),
    #[error("this node does not lead the partition now{}", hint(*leader))]
    NotLeader { leader: Option<NodeId> },
    #[error("this node is not an in-sync replica of the partition{}", hint(*leader))]
    NotInSync { leader: Option<NodeId> },
    #[error("epoch {given} is over; the partition is in epoch {current}")]
    FencedEpoch { given: Epoch, current: Epoch },
    #[error("this node has not yet heard of epoch {given}")]
    UnknownEpoch { given: Epoch },
    #[error("this replica does not yet know how much is committed")]
    OffsetNotAvailable,
    #[error("acks=all needs {needed} replicas in sync, and there are {in_sync}")]
    NotEnoughReplicas { in_sync: usize, needed: usize },
    #[error("{needed} replicas need as many nodes, and {running} are running")]
    NotEnoughNodes { running: usize, needed: usize },
    #[error("the log ends at offset {end}, and not at {expected}")]
    UnexpectedEnd { expected: Offset, end: Offset },
    #[error("the transaction was aborted, as it took too long or its node seemed dead")]
    TransactionAborted,
    #[error("the transaction has committed")]
    TransactionCommitted,
    #[error("the producer has no open transaction with this partition")]
    NotInTransaction,
    #[error("the transactional id has expired, or never had a producer")]
    UnknownTransactionalId,
    #[error("the markers of this producer's last transaction are still being written")]
    ConcurrentTransaction,
    #[error("the producer's epoch is over, or its transactional id has expired")]
    FencedProducer,
    #[error("the state machine cannot apply the record at offset {offset}: {reason}")]
    NotApplied { offset: Offset, reason: String },
    #[error("there is no connection to node {0}")]
    Unreachable(NodeId),
    #[error("node {0} has not started that service or state machine")]
    NotServed(NodeId),
    #[error("node {0} gave no reply")]
    NoReply(NodeId),
    #[error("node {node} says: {message}")]
    Remote {
        node: NodeId,
        kind: ErrorKind,
        message: String,
    },
    #[error("a message between nodes cannot be read: {0}")]
    Undecodable(String),
    #[error("too much is queued")]
    Busy,
    #[error("timed out")]
    TimedOut,
    #[error("node {leader} is alive and leads the partition; move leadership instead")]
    ElectionNotNeeded { leader: NodeId },
    #[error("node {0} did not become the leader")]
    NotElected(NodeId),
    #[error("a later reassignment replaced this one")]
    MoveReplaced,
    #[error(transparent)]
    Halted(Halt),
    #[error(transparent)]
    Excluded(Exclusion),
    #[error(transparent)]
    Refused(Refusal),
    #[error("the replicator has stopped")]
    Closed,
    #[error("acks must be 0, 1 or all (also written -1), not {0:?}")]
    InvalidAcks(String),
    #[error(transparent)]
    InvalidName(InvalidName),
    #[error("the setting {name} {problem}")]
    InvalidSetting {
        name: &'static str,
        problem: &'static str,
    },
    #[error("{what} {problem}")]
    InvalidArgument {
        what: &'static str,
        problem: &'static str,
    },
    #[error("cannot {action}: {cause}")]
    Io {
        action: String,
        cause: Arc<io::Error>,
    },
    #[error(transparent)]
    Store(StoreError),
    #[error(transparent)]
    Engine(strandline_engine::Error),
}

fn hint(leader: Option<NodeId>) -> String {
    leader.map_or_else(String::new, |leader| format!("; try node {leader}"))
}

impl Error {
    /// Why it failed.
    pub fn cause(&self) -> &Cause {
        match self {
            Self::Rejected(cause) | Self::Unconfirmed(cause) => cause,
        }
    }

    /// Whether the write or change may take effect despite this error.
    pub fn may_be_present(&self) -> bool {
        matches!(self, Self::Unconfirmed(_))
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self.cause() {
            Cause::UnknownPartition(_) => ErrorKind::UnknownPartition,
            Cause::Replaced(_) => ErrorKind::UnknownLogId,
            Cause::PartitionExists(_) => ErrorKind::PartitionExists,
            Cause::NotLeader { .. }
            | Cause::NotInSync { .. }
            | Cause::Closed
            | Cause::Refused(Refusal::Superseded) => ErrorKind::NotLeader,
            Cause::FencedEpoch { .. } => ErrorKind::FencedEpoch,
            Cause::UnknownEpoch { .. } => ErrorKind::UnknownEpoch,
            Cause::OffsetNotAvailable => ErrorKind::OffsetNotAvailable,
            Cause::NotEnoughReplicas { .. } if self.may_be_present() => {
                ErrorKind::NotEnoughReplicasAfterAppend
            }
            Cause::NotEnoughReplicas { .. } => ErrorKind::NotEnoughReplicas,
            Cause::NotEnoughNodes { .. } => ErrorKind::NotEnoughReplicas,
            Cause::UnexpectedEnd { .. } => ErrorKind::UnexpectedEnd,
            Cause::TransactionAborted | Cause::TransactionCommitted | Cause::NotInTransaction => {
                ErrorKind::InvalidTransactionState
            }
            Cause::ConcurrentTransaction => ErrorKind::ConcurrentTransaction,
            Cause::FencedProducer | Cause::UnknownTransactionalId => ErrorKind::FencedProducer,
            Cause::Unreachable(_) | Cause::NotServed(_) | Cause::NoReply(_) => {
                ErrorKind::Unreachable
            }
            Cause::Remote { kind, .. } => *kind,
            Cause::NotApplied { .. } | Cause::Undecodable(_) => ErrorKind::Other,
            Cause::Busy => ErrorKind::Busy,
            Cause::TimedOut => ErrorKind::TimedOut,
            Cause::ElectionNotNeeded { .. } => ErrorKind::ElectionNotNeeded,
            Cause::NotElected(_) | Cause::Refused(Refusal::NotEligible(_) | Refusal::Outdated) => {
                ErrorKind::NotElected
            }
            Cause::MoveReplaced => ErrorKind::MoveReplaced,
            Cause::Halted(_) => ErrorKind::Storage,
            Cause::Refused(_) => ErrorKind::InvalidAssignment,
            Cause::InvalidAcks(_) => ErrorKind::InvalidAcks,
            Cause::InvalidName(_) => ErrorKind::InvalidName,
            Cause::InvalidSetting { .. } | Cause::InvalidArgument { .. } => {
                ErrorKind::InvalidSetting
            }
            Cause::Io { .. } | Cause::Excluded(_) | Cause::Store(StoreError::Refused(_)) => {
                ErrorKind::Other
            }
            Cause::Store(_) => ErrorKind::StoreUnavailable,
            Cause::Engine(error) => error.kind(),
        }
    }

    /// The error code that a Kafka client expects for this failure.
    pub fn kafka_code(&self) -> i16 {
        self.kind().kafka_code()
    }

    /// Whether a Kafka client would try again, here or at another replica.
    pub fn is_retriable(&self) -> bool {
        self.kind().is_retriable()
    }

    /// Whether it is no use to make the same call on the same handle again: the partition is
    /// deleted, the node has stopped, or the call is wrong, as is a conditional append at another
    /// end. Any other failure is worth another try. A partition that this node has yet to hear of
    /// counts as missing, so to wait for one, use [`ensure_partition`](crate::Replicator::ensure_partition).
    ///
    /// That differs from [`is_retriable`](Self::is_retriable), as a Kafka client can turn to
    /// another node, or to a new partition of the same name.
    pub fn is_permanent(&self) -> bool {
        use strandline_engine::Error as Engine;
        match self.cause() {
            Cause::UnknownPartition(_)
            | Cause::Replaced(_)
            | Cause::FencedEpoch { .. }
            | Cause::Closed
            | Cause::Engine(Engine::Deleted { .. } | Engine::Closed) => true,
            Cause::TransactionAborted => false,
            _ => !self.is_retriable(),
        }
    }

    pub(crate) fn new(cause: Cause, may_be_present: bool) -> Self {
        match may_be_present {
            true => Self::Unconfirmed(cause),
            false => Self::Rejected(cause),
        }
    }

    /// The same failure, of an operation that has certainly had no effect.
    pub(crate) fn into_rejected(self) -> Self {
        Self::Rejected(self.cause().clone())
    }

    pub(crate) fn invalid(what: &'static str, problem: &'static str) -> Self {
        Cause::InvalidArgument { what, problem }.into()
    }

    /// For a reply, whose request may have taken effect.
    pub(crate) fn undecodable(error: tagged::DecodeError) -> Self {
        Self::Unconfirmed(Cause::Undecodable(error.to_string()))
    }

    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| {
            Cause::Io {
                action: action.into(),
                cause: Arc::new(cause),
            }
            .into()
        }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::Rejected(cause)
    }
}

impl From<Exclusion> for Error {
    fn from(reason: Exclusion) -> Self {
        Cause::Excluded(reason).into()
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Cause::InvalidName(error).into()
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Cause::Store(error).into()
    }
}

impl From<strandline_engine::Error> for Error {
    fn from(error: strandline_engine::Error) -> Self {
        let may_be_present = error.may_be_present();
        Self::new(Cause::Engine(error), may_be_present)
    }
}

impl From<strandline_engine::BatchError> for Error {
    fn from(error: strandline_engine::BatchError) -> Self {
        strandline_engine::Error::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_and_a_retry_follow_from_the_cause_and_the_outcome() {
        let short = Cause::NotEnoughReplicas {
            in_sync: 1,
            needed: 2,
        };
        let cases = [
            (Error::Rejected(short.clone()), 19, true),
            (Error::Unconfirmed(short), 20, true),
            (Error::Unconfirmed(Cause::TimedOut), 7, true),
            (Cause::Halted(Halt::ForeignLog).into(), 56, true),
            (StoreError::Unavailable(String::new()).into(), 7, true),
            (StoreError::Refused(String::new()).into(), -1, false),
            (strandline_engine::Error::OffsetsExhausted.into(), 87, false),
        ];
        for (error, code, is_retriable) in cases {
            assert_eq!(
                (error.kafka_code(), error.is_retriable()),
                (code, is_retriable),
                "{error}"
            );
        }
    }
}
