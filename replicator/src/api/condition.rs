//! What must hold of a log for a batch to be appended. The leader checks it under the partition's
//! lock, so nothing can come between the check and the append.

use strandline_engine::{Batch, Offset, ProducerStatus, ReplicaLog};

use crate::error::{Cause, Result};

/// Shows that a partition was in a producer's open transaction. See
/// [`Submit::guarded`](super::Submit::guarded).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    /// The transaction's marker will have this number, or a greater one.
    number: i32,
}

impl VerificationGuard {
    pub(super) fn new(number: i32) -> Self {
        Self { number }
    }

    pub(super) fn of_open(producer: &ProducerStatus, epoch: i16) -> Option<Self> {
        let is_open = producer.transaction_start.is_some() && producer.epoch == epoch;
        let last = producer.coordinator_epoch.unwrap_or(0);
        is_open.then(|| Self::new(last.saturating_add(1)))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Condition {
    None,
    EndsAt(Offset),
    /// The log has no marker of that transaction.
    InTransaction(VerificationGuard),
    /// For the marker of the transaction with this number: no later transaction is open.
    NotSuperseded(i32),
}

impl Condition {
    pub fn check(self, log: &ReplicaLog, batch: &Batch) -> Result<()> {
        let header = batch.header();
        // In any other epoch, the log's own rules decide.
        let marked_since = |number| {
            let producer = log.producer(header.producer_id()?)?;
            (Some(producer.epoch) == header.producer_epoch()
                && producer.coordinator_epoch >= Some(number))
            .then_some(producer)
        };
        match self {
            Self::EndsAt(expected) => check_end(log, batch, expected),
            Self::InTransaction(guard) if marked_since(guard.number).is_some() => {
                Err(Cause::NotInTransaction.into())
            }
            Self::NotSuperseded(number)
                if marked_since(number).is_some_and(|it| it.transaction_start.is_some()) =>
            {
                Err(Cause::FencedProducer.into())
            }
            _ => Ok(()),
        }
    }
}

/// A retry passes too, as its first try is what has moved the end. The log then answers it.
fn check_end(log: &ReplicaLog, batch: &Batch, expected: Offset) -> Result<()> {
    let (header, end) = (batch.header(), log.bounds().end);
    let is_retry = || {
        let producer = log.producer(header.producer_id()?)?;
        let last = header
            .base_sequence()?
            .wrapping_add_unsigned(header.offset_count() - 1)
            & i32::MAX;
        let is_same =
            (Some(producer.epoch), producer.last_sequence) == (header.producer_epoch(), Some(last));
        Some(is_same && producer.last_batch?.start == expected)
    };
    match end == expected || is_retry() == Some(true) {
        true => Ok(()),
        false => Err(Cause::UnexpectedEnd { expected, end }.into()),
    }
}
