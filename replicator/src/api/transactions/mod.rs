//! Transactions across partitions, by Kafka's two phases.
//!
//! A producer tells the `coordinator` which partitions it will write to, writes, and asks for a
//! commit. The coordinator decides in its own log, and `markers` then carries that to each partition.
//! An `atomic` append is such a producer, for one set of records.

mod atomic;
mod coordinator;
mod markers;
mod rules;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::atomic::AtomicAppends;
use self::coordinator::Coordinator;
use super::client::Client;
use super::internal::{self, Internal};
use super::leader::{self, Backoff};
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;
use crate::wire::{ProducerEpoch, TransactionCommand, TransactionReply, TransactionStep};

const ID_BYTES_MAX: usize = 1024;
/// Committed readers wait for as long as a transaction is open. This is Kafka's default limit.
const TIMEOUT_MAX: Duration = Duration::from_secs(15 * 60);

pub(super) fn host_coordinator(client: &Arc<Client>) {
    Internal::TRANSACTIONS.host(client, Coordinator::new);
}

/// The coordinator's calls for one of Kafka's transactional ids, from
/// [`Replicator::transactional_id`](super::Replicator::transactional_id). They are for a front-end
/// whose clients write their own batches. Anyone else wants
/// [`append_atomically`](super::Replicator::append_atomically).
///
/// They work on any node, may be repeated, and wait out a failover for up to 30 s.
#[derive(Clone)]
pub struct TransactionalId {
    client: Arc<Client>,
    id: String,
}

impl TransactionalId {
    pub(super) fn new(client: Arc<Client>, id: String) -> Self {
        Self { client, id }
    }

    /// Begins a producer, and fences the one before it, whose open transaction is aborted. Any
    /// transaction of the new one is aborted once it has been open for `timeout`, which may be up
    /// to 15 minutes. An id is forgotten after 7 days without a transaction.
    pub fn init_producer(&self, timeout: Duration) -> Ticket<ProducerEpoch> {
        self.spawn(
            Vec::new(),
            TransactionStep::Init {
                timeout,
                owner: None,
            },
        )
    }

    /// Adds partitions to the producer's transaction, which begins with the first. Write to a
    /// partition only once this has resolved. A transaction may have 10,000.
    pub fn add_partitions(&self, producer: ProducerEpoch, partitions: &[Partition]) -> Ticket<()> {
        let added = self.spawn(partitions.to_vec(), add(producer, partitions));
        let added = async { added.await.map(drop) };
        Ticket::awaiting(self.client.node().timers(), Error::Unconfirmed, added)
            .timeout(Duration::MAX)
    }

    /// Commits the transaction, all of whose writes must be acknowledged. Resolves once that is
    /// certain, with the epoch for the next one. A write that comes late is refused (KIP-890).
    pub fn commit(&self, producer: ProducerEpoch) -> Ticket<ProducerEpoch> {
        self.spawn(
            Vec::new(),
            TransactionStep::End {
                producer,
                commits: true,
            },
        )
    }

    /// Aborts the transaction, and resolves with the epoch for the next one. That is also the way
    /// on from one that has timed out.
    pub fn abort(&self, producer: ProducerEpoch) -> Ticket<ProducerEpoch> {
        self.spawn(
            Vec::new(),
            TransactionStep::End {
                producer,
                commits: false,
            },
        )
    }

    fn spawn(&self, partitions: Vec<Partition>, step: TransactionStep) -> Ticket<ProducerEpoch> {
        let (own, node) = (self.clone(), self.client.node());
        let (deadline, mut backoff) = (leader::deadline(node), Backoff::new());
        node.context().run(async move {
            own.check(&step)?;
            let coordinator = Internal::TRANSACTIONS
                .ensure(&own.client, &partitions)
                .await?;
            loop {
                match own
                    .take(&coordinator, &partitions, step.clone(), deadline)
                    .await
                {
                    Err(error) if matches!(error.cause(), Cause::ConcurrentTransaction) => {
                        backoff.retry(own.client.node(), deadline, error).await?;
                    }
                    outcome => return outcome,
                }
            }
        })
    }

    fn check(&self, step: &TransactionStep) -> Result<()> {
        if !(1..=ID_BYTES_MAX).contains(&self.id.len()) {
            return Err(Error::invalid(
                "a transactional id",
                "must have 1 to 1,024 bytes",
            ));
        }
        match step {
            TransactionStep::Init { timeout, .. }
                if timeout.is_zero() || *timeout > TIMEOUT_MAX =>
            {
                Err(Error::invalid(
                    "a transaction's timeout",
                    "must be above 0, and at most 15 minutes",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Has the coordinator take one step. `partitions` are those that the step names.
    async fn take(
        &self,
        coordinator: &Partition,
        partitions: &[Partition],
        step: TransactionStep,
        deadline: Duration,
    ) -> Result<ProducerEpoch> {
        let commits = matches!(step, TransactionStep::End { commits: true, .. });
        let (id, mut backoff) = (self.id.clone(), Backoff::new());
        let command = TransactionCommand { id, step };
        loop {
            let reply = internal::call(coordinator, &command, deadline).await?;
            if reply != TransactionReply::UnknownPartition {
                return outcome(reply, commits);
            }
            partitions
                .iter()
                .try_for_each(|partition| partition.role().map(drop))?;
            backoff
                .retry(self.client.node(), deadline, Cause::TimedOut.into())
                .await?;
        }
    }
}

/// What a reply means to one who has asked for a commit, or for anything else.
fn outcome(reply: TransactionReply, commits: bool) -> Result<ProducerEpoch> {
    use TransactionReply::*;
    match reply {
        Done(producer) => Ok(producer),
        EndedOtherwise if commits => Err(Cause::TransactionAborted.into()),
        EndedOtherwise => Err(Error::invalid("the transaction", "has committed")),
        // An earlier try may have committed it, before a new producer took the id.
        Fenced => Err(Error::new(Cause::FencedProducer, commits)),
        WritingMarkers => Err(Cause::ConcurrentTransaction.into()),
        UnknownPartition => Err(Cause::Busy.into()),
        TooManyPartitions => Err(Error::invalid(
            "a transaction",
            "may have at most 10,000 partitions",
        )),
        TooManyIds => Err(Error::invalid(
            "a cluster",
            "may have at most 1,000,000 transactional ids",
        )),
        NotUnderstood => Err(internal::not_understood()),
    }
}

fn add(producer: ProducerEpoch, partitions: &[Partition]) -> TransactionStep {
    let participants = partitions.iter().map(|it| (it.name().clone(), it.log_id()));
    TransactionStep::Add(producer, participants.collect())
}

impl fmt::Debug for TransactionalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransactionalId").field(&self.id).finish()
    }
}
