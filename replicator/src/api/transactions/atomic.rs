//! Appends to several partitions in one transaction.
//!
//! A node reuses a few transactional ids for all of them. One for each append would crowd the real
//! producers out of the logs' tables.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use strandline_engine::{BatchBuilder, Offset};

use super::{TransactionalId, epoch_in, participants};
use crate::api::client::Client;
use crate::api::internal::Internal;
use crate::api::leader;
use crate::api::partition::Partition;
use crate::api::to_record::{ToRecord, dated_batch};
use crate::error::{Cause, Error, Result};
use crate::node::{DEFAULT_TIMEOUT, MemoryPool, Ticket};
use crate::wire::{Operation, ProducerEpoch, TransactionStep};

/// How many of a node's transactions are open at once. Further appends wait their turn.
const OPEN_MAX: usize = 256;
/// How many idle ids are tried, before one is begun in case they all wait for markers.
const IDS_TRIED: usize = 4;

#[derive(Default)]
pub struct AtomicAppends {
    memory: MemoryPool,
    turns: Mutex<Turns>,
    /// The one that has been idle longest is first, as its markers are most likely written.
    idle: Mutex<VecDeque<(String, ProducerEpoch)>>,
}

#[derive(Default)]
struct Turns {
    open: usize,
    waiting: VecDeque<oneshot::Sender<()>>,
}

/// One of the [`OPEN_MAX`]. Dropping it passes it on.
struct Turn<'a>(&'a Mutex<Turns>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut turns = self.0.lock();
        let _woken_unlocked = turns.waiting.pop_front().or_else(|| {
            turns.open -= 1;
            None
        });
        drop(turns);
    }
}

/// One batch for each partition.
#[derive(Default)]
struct Writes {
    partitions: Vec<Partition>,
    records: Vec<BatchBuilder>,
    /// For each record, its batch and its place in that.
    places: Vec<(usize, u64)>,
}

impl Writes {
    fn of<'a>(records: impl IntoIterator<Item = (&'a Partition, impl ToRecord)>, now: i64) -> Self {
        let (mut writes, mut indexes) = (Self::default(), BTreeMap::new());
        for (partition, record) in records {
            let index = *indexes.entry(partition.log_id()).or_insert_with(|| {
                writes.partitions.push(partition.clone());
                writes.records.push(dated_batch(now));
                writes.records.len() - 1
            });
            writes
                .places
                .push((index, writes.records[index].len() as u64));
            writes.records[index].push_record(record.to_record());
        }
        writes
    }

    /// Waits for every write, so that no marker is asked for while one is still being tried.
    async fn write(&self, producer: ProducerEpoch, deadline: Duration) -> Result<Vec<Offset>> {
        let write = async |(partition, records): (&Partition, &BatchBuilder)| {
            let records = records.clone().producer(producer.id, producer.epoch, 0);
            let (batch, expected_end) = (records.transactional(true).build()?, None);
            leader::ask(
                partition,
                Operation::Append {
                    batch,
                    expected_end,
                },
                deadline,
            )
            .await
        };
        let written = join_all(self.partitions.iter().zip(&self.records).map(write)).await;
        let written = written.into_iter().collect::<Result<Vec<_>>>()?;
        let offsets = self
            .places
            .iter()
            .map(|&(batch, place)| written[batch].start + place);
        Ok(offsets.collect())
    }
}

impl AtomicAppends {
    pub fn append<'a>(
        client: &Arc<Client>,
        records: impl IntoIterator<Item = (&'a Partition, impl ToRecord)>,
    ) -> Ticket<Vec<Offset>> {
        let (client, node) = (client.clone(), client.node());
        let writes = Writes::of(records, node.context().storage().unix_millis());
        let bytes = writes.records.iter().map(BatchBuilder::size).sum();
        let (permit, deadline) = (
            client.atomic_appends().memory.take(bytes),
            leader::deadline(node),
        );
        node.context().run(async move {
            let _permit = permit.ok_or(Cause::Busy)?;
            match writes.places.is_empty() {
                true => Ok(Vec::new()),
                false => {
                    client
                        .atomic_appends()
                        .run(&client, &writes, deadline)
                        .await
                }
            }
        })
    }

    async fn run(
        &self,
        client: &Arc<Client>,
        writes: &Writes,
        deadline: Duration,
    ) -> Result<Vec<Offset>> {
        let _turn = self.wait_for_turn().await;
        let coordinator = Internal::TRANSACTIONS
            .ensure(client, &writes.partitions)
            .await?;
        // Until a commit is asked for, the records can only ever be aborted.
        let begun = self
            .begin(client, &coordinator, &writes.partitions, deadline)
            .await;
        let (id, producer) = begun.map_err(Error::into_rejected)?;
        let written = writes.write(producer, deadline).await;

        let step = TransactionStep::End {
            producer,
            commits: written.is_ok(),
            keeps_epoch: false,
        };
        let ended = id
            .take(&coordinator, &[], step, leader::deadline(client.node()))
            .await
            .and_then(epoch_in);
        if let Ok(next) = ended {
            self.keep(id, next);
        }
        let offsets = written.map_err(|error| match error.kind() {
            strandline_engine::ErrorKind::FencedProducer => Cause::TransactionAborted.into(),
            _ => error.into_rejected(),
        })?;
        ended.map(|_| offsets)
    }

    async fn wait_for_turn(&self) -> Turn<'_> {
        let (sender, passed_on) = oneshot::channel();
        {
            let mut turns = self.turns.lock();
            if turns.open < OPEN_MAX {
                turns.open += 1;
                return Turn(&self.turns);
            }
            turns.waiting.push_back(sender);
        }
        // Dropping the sender is the signal. Only the node's end cancels this wait.
        let _ = passed_on.await;
        Turn(&self.turns)
    }

    async fn begin(
        &self,
        client: &Arc<Client>,
        coordinator: &Partition,
        partitions: &[Partition],
        deadline: Duration,
    ) -> Result<(TransactionalId, ProducerEpoch)> {
        let (context, mut tried) = (client.node().context(), 0);
        let reusable = self.idle.lock().len().min(IDS_TRIED);
        loop {
            let idle = (tried < reusable)
                .then(|| self.idle.lock().pop_front())
                .flatten();
            tried += 1;
            let (id, producer) = match idle {
                Some((id, producer)) => (TransactionalId::new(client.clone(), id), producer),
                None => {
                    let id = format!("strandline-{}", context.fresh_log_id());
                    let id = TransactionalId::new(client.clone(), id);
                    let owner = Some((context.id(), context.me().incarnation));
                    let init = TransactionStep::Init {
                        timeout: DEFAULT_TIMEOUT,
                        owner,
                        producer: None,
                    };
                    let producer = epoch_in(id.take(coordinator, &[], init, deadline).await?)?;
                    (id, producer)
                }
            };
            match id
                .take(
                    coordinator,
                    partitions,
                    TransactionStep::Add(producer, participants(partitions)),
                    deadline,
                )
                .await
            {
                Ok(_) => return Ok((id, producer)),
                Err(Error::Rejected(Cause::ConcurrentTransaction)) => self.keep(id, producer),
                // It has expired, or its last transaction was taken for an orphan.
                Err(Error::Rejected(Cause::UnknownTransactionalId | Cause::FencedProducer)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn keep(&self, id: TransactionalId, producer: ProducerEpoch) {
        let mut idle = self.idle.lock();
        // The oldest goes, as it may be waiting for a partition that is down.
        if idle.len() >= 4 * OPEN_MAX {
            idle.pop_front();
        }
        idle.push_back((id.id, producer));
    }
}
