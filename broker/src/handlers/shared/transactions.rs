//! Speaking Kafka's protocol for the library's transaction coordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProducerId;
use strandline_engine::ErrorKind;
use strandline_replicator::{
    Cause, Error, Partition, ProducerEpoch, TransactionPhase, TransactionalId, VerificationGuard,
};

use crate::access::Operation;
use crate::handlers::context::RequestContext;

pub const PHASES: [(TransactionPhase, &str); 6] = [
    (TransactionPhase::Empty, "Empty"),
    (TransactionPhase::Ongoing, "Ongoing"),
    (TransactionPhase::PrepareCommit, "PrepareCommit"),
    (TransactionPhase::PrepareAbort, "PrepareAbort"),
    (TransactionPhase::CompleteCommit, "CompleteCommit"),
    (TransactionPhase::CompleteAbort, "CompleteAbort"),
];

pub fn phase_name(phase: TransactionPhase) -> &'static str {
    let found = PHASES.iter().find(|(known, _)| *known == phase);
    found.map_or("Unknown", |(_, name)| name)
}

pub fn producer(id: ProducerId, epoch: i16) -> ProducerEpoch {
    ProducerEpoch { id: id.0, epoch }
}

/// For a request that a client sends to the coordinator, and retries by itself.
pub fn coordinator(context: &RequestContext, id: &str) -> Result<TransactionalId, ResponseError> {
    Ok(context
        .transaction(id, Operation::Write)?
        .without_forwarding())
}

/// What a client is told by the coordinator. Older ones do not know of `PRODUCER_FENCED`.
pub fn coordinator_error(error: &Error, knows_fenced: bool) -> ResponseError {
    let is_fenced = error.kind() == ErrorKind::FencedProducer;
    match error.kind() {
        _ if is_unknown(error) => ResponseError::InvalidProducerIdMapping,
        _ if is_fenced && knows_fenced => ResponseError::ProducerFenced,
        _ if is_fenced => ResponseError::InvalidProducerEpoch,
        ErrorKind::InvalidTransactionState => ResponseError::InvalidTxnState,
        ErrorKind::ConcurrentTransaction => ResponseError::ConcurrentTransactions,
        ErrorKind::InvalidSetting => ResponseError::InvalidRequest,
        ErrorKind::Busy => ResponseError::CoordinatorLoadInProgress,
        ErrorKind::NotLeader | ErrorKind::FencedEpoch | ErrorKind::Unreachable => {
            ResponseError::NotCoordinator
        }
        _ => ResponseError::CoordinatorNotAvailable,
    }
}

/// A client whose id has expired starts again, where one that is fenced gives up.
fn is_unknown(error: &Error) -> bool {
    matches!(error.cause(), Cause::UnknownTransactionalId)
}

/// Asks the coordinator whether a producer may write to `partitions`, which this node leads. In the
/// protocol of KIP-890 that `adds` them to its transaction, and before it the client had to.
pub async fn verify(
    id: &TransactionalId,
    producer: ProducerEpoch,
    partitions: &[Partition],
    adds: bool,
) -> Result<VerificationGuard, ResponseError> {
    let guard = match adds {
        true => id.add_partitions(producer, partitions),
        false => id.verify_partitions(producer, partitions),
    };
    guard.await.map_err(|error| match error.kind() {
        _ if is_unknown(&error) => ResponseError::InvalidProducerIdMapping,
        ErrorKind::FencedProducer => ResponseError::InvalidProducerEpoch,
        ErrorKind::InvalidTransactionState => ResponseError::InvalidTxnState,
        ErrorKind::InvalidSetting => ResponseError::InvalidRequest,
        _ => ResponseError::CoordinatorNotAvailable,
    })
}
