//! Transactions across partitions, by Kafka's two phases.
//!
//! A producer tells the `coordinator` which partitions it will write to, writes, and asks for a
//! commit. The coordinator decides in its own log, and `markers` then carries that to each partition.
//! An `atomic` append is such a producer, for one set of records.

mod atomic;
mod coordinator;
mod markers;
mod rules;
mod status;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::atomic::AtomicAppends;
use self::coordinator::Coordinator;
pub(super) use self::status::list;
pub use self::status::{TransactionPhase, TransactionStatus};
use super::client::Client;
use super::condition::VerificationGuard;
use super::internal::{self, Internal};
use super::leader::{self, Backoff};
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;
use crate::wire::{
    Participants, ProducerEpoch, TransactionCommand, TransactionReply, TransactionStep,
};

const ID_BYTES_MAX: usize = 1024;
const LOCAL_RETRY_MAX: Duration = Duration::from_secs(1);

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
    is_local: bool,
}

impl TransactionalId {
    /// The longest timeout, and Kafka's default limit. Committed readers wait for as long as a
    /// transaction is open.
    pub const TIMEOUT_MAX: Duration = Duration::from_secs(15 * 60);

    pub(super) fn new(client: Arc<Client>, id: String) -> Self {
        Self {
            client,
            id,
            is_local: false,
        }
    }

    /// A handle whose calls fail with [`Cause::NotLeader`] unless this node runs the coordinator, and
    /// with [`Cause::ConcurrentTransaction`] after waiting 1 s for markers.
    ///
    /// Use it for a client that retries by itself. A try that the library made later could otherwise
    /// overtake the client's, and fence it or end its next transaction.
    pub fn without_forwarding(self) -> Self {
        Self {
            is_local: true,
            ..self
        }
    }

    /// Begins a producer, and fences the one before it, whose open transaction is aborted. Any
    /// transaction of the new one is aborted once it has been open for `timeout`, which may be up
    /// to 15 minutes. An id is forgotten after 7 days without a transaction.
    pub fn init_producer(&self, timeout: Duration) -> Ticket<ProducerEpoch> {
        self.init(None, timeout)
    }

    /// As [`init_producer`](Self::init_producer), for a `producer` that only wants a new epoch. It
    /// fails if another has taken the id (KIP-360).
    pub fn raise_epoch(&self, producer: ProducerEpoch, timeout: Duration) -> Ticket<ProducerEpoch> {
        self.init(Some(producer), timeout)
    }

    /// Adds partitions to the producer's transaction, which begins with the first. Write to a
    /// partition only once this has resolved. A transaction may have 10,000.
    pub fn add_partitions(
        &self,
        producer: ProducerEpoch,
        partitions: &[Partition],
    ) -> Ticket<VerificationGuard> {
        let step = TransactionStep::Add(producer, participants(partitions));
        self.spawn(partitions.to_vec(), step, guard_in)
    }

    /// Fails with [`Cause::NotInTransaction`] unless the producer's open transaction has these
    /// partitions.
    pub fn verify_partitions(
        &self,
        producer: ProducerEpoch,
        partitions: &[Partition],
    ) -> Ticket<VerificationGuard> {
        let step = TransactionStep::Verify(producer, participants(partitions));
        self.spawn(Vec::new(), step, guard_in)
    }

    /// Commits the transaction, all of whose writes must be acknowledged. Resolves once that is
    /// certain, with the epoch for the next one. A write that comes late is refused (KIP-890).
    pub fn commit(&self, producer: ProducerEpoch) -> Ticket<ProducerEpoch> {
        self.end(producer, true, false)
    }

    /// Aborts the transaction, and resolves with the epoch for the next one. That is also the way
    /// on from one that has timed out.
    pub fn abort(&self, producer: ProducerEpoch) -> Ticket<ProducerEpoch> {
        self.end(producer, false, false)
    }

    /// Commits or aborts for a client from before KIP-890, which goes on in the same epoch. Call it
    /// [without forwarding](Self::without_forwarding), and submit each of its writes [with a guard](super::Submit::guarded), or a late one could open a
    /// transaction that nothing ends.
    pub fn end_in_epoch(&self, producer: ProducerEpoch, commits: bool) -> Ticket<ProducerEpoch> {
        self.end(producer, commits, true)
    }

    /// What the coordinator knows of this id, if anything.
    pub fn status(&self) -> Ticket<Option<TransactionStatus>> {
        let (client, id) = (self.client.clone(), self.id.clone());
        self.client.node().context().run(async move {
            let mut found = status::ask(&client, id, TransactionStep::Describe).await?;
            Ok(found.pop())
        })
    }

    fn init(&self, producer: Option<ProducerEpoch>, timeout: Duration) -> Ticket<ProducerEpoch> {
        let step = TransactionStep::Init {
            timeout,
            owner: None,
            producer,
        };
        self.spawn(Vec::new(), step, epoch_in)
    }

    fn end(
        &self,
        producer: ProducerEpoch,
        commits: bool,
        keeps_epoch: bool,
    ) -> Ticket<ProducerEpoch> {
        let step = TransactionStep::End {
            producer,
            commits,
            keeps_epoch,
        };
        self.spawn(Vec::new(), step, epoch_in)
    }

    fn spawn<T: Send + 'static>(
        &self,
        partitions: Vec<Partition>,
        step: TransactionStep,
        answer_in: fn(TransactionReply) -> Result<T>,
    ) -> Ticket<T> {
        let (own, node) = (self.clone(), self.client.node());
        let deadline = match self.is_local {
            true => node.context().now() + LOCAL_RETRY_MAX,
            false => leader::deadline(node),
        };
        let mut backoff = Backoff::new();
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
                    outcome => return outcome.and_then(answer_in),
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
                if timeout.is_zero() || *timeout > Self::TIMEOUT_MAX =>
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
    ) -> Result<TransactionReply> {
        let commits = matches!(step, TransactionStep::End { commits: true, .. });
        let (id, mut backoff) = (self.id.clone(), Backoff::new());
        let command = TransactionCommand { id, step };
        loop {
            let reply = match self.is_local {
                true => internal::call_here(coordinator, &command).await?,
                false => internal::call(coordinator, &command, deadline).await?,
            };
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
fn outcome(reply: TransactionReply, commits: bool) -> Result<TransactionReply> {
    use TransactionReply::*;
    match reply {
        Done(_) | Open(_) | States(_) => Ok(reply),
        NotInTransaction => Err(Cause::NotInTransaction.into()),
        EndedOtherwise if commits => Err(Cause::TransactionAborted.into()),
        EndedOtherwise => Err(Cause::TransactionCommitted.into()),
        // An earlier try may have committed it, before a new producer took the id.
        Fenced => Err(Error::new(Cause::FencedProducer, commits)),
        TransactionReply::UnknownId => Err(Error::new(Cause::UnknownTransactionalId, commits)),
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

fn epoch_in(reply: TransactionReply) -> Result<ProducerEpoch> {
    match reply {
        TransactionReply::Done(producer) => Ok(producer),
        _ => Err(internal::not_understood()),
    }
}

fn guard_in(reply: TransactionReply) -> Result<VerificationGuard> {
    match reply {
        TransactionReply::Open(number) => Ok(VerificationGuard::new(number)),
        _ => Err(internal::not_understood()),
    }
}

fn participants(partitions: &[Partition]) -> Participants {
    (partitions.iter().map(|it| (it.name().clone(), it.log_id()))).collect()
}

impl fmt::Debug for TransactionalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransactionalId").field(&self.id).finish()
    }
}
