//! Gathers a node's records for one partition into batches, and has the leader append each once.
//!
//! One batch is under way at a time, and the next is whatever has come meanwhile. So records keep
//! their order through retries, and batches grow with the load, on no timer.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::{Mutex, MutexGuard, RwLock};
use strandline_engine::{
    BatchBuilder, Epoch, ErrorKind, LogId, NewRecord, Offset, PartitionName, cork,
};

use super::leader;
use super::partition::Partition;
use super::to_record::dated_batch;
use crate::error::{Cause, Result};
use crate::node::{Promise, Ticket};
use crate::wire::{Operation, ProducerEpoch};

/// No record joins a batch that would then be larger, whatever the log allows.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// How much may wait for one partition. It counts what a record's ticket takes too.
const QUEUED_BYTES_MAX: usize = 64 << 20;
const TICKET_BYTES: usize = 128;
/// A record shares its batch's deadline, so none joins a batch that has waited for this long.
const JOINABLE_MILLIS: u64 = 1000;

/// Handles with different fences must not share a batch.
type Key = (LogId, Option<Epoch>);

#[derive(Default)]
pub(super) struct Producers(RwLock<Table>);

#[derive(Default)]
struct Table {
    producers: BTreeMap<Key, Arc<Producer>>,
    /// At this many, those of deleted partitions and past epochs are dropped.
    sweep_at: usize,
}

impl Producers {
    pub fn of(&self, partition: &Partition) -> Arc<Producer> {
        let key = (partition.log_id(), partition.fence());
        if let Some(producer) = self.0.read().producers.get(&key) {
            return producer.clone();
        }
        let mut table = self.0.write();
        if table.producers.len() >= table.sweep_at {
            table.producers.retain(|&(log_id, fence), producer| {
                let status = partition
                    .client
                    .log(&producer.name, log_id)
                    .and_then(|it| it.status());
                status.is_ok_and(|status| fence.is_none() || fence >= status.epoch)
            });
            table.sweep_at = 2 * table.producers.len() + 16;
        }
        let new = || {
            let (name, queue) = (partition.name().clone(), Mutex::default());
            Arc::new(Producer { name, queue })
        };
        table.producers.entry(key).or_insert_with(new).clone()
    }
}

pub(super) struct Producer {
    name: PartitionName,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Queued>,
    bytes: usize,
    is_running: bool,
    /// Kept here between runs of the task.
    sequence: Option<Sequence>,
}

struct Queued {
    records: BatchBuilder,
    senders: Senders,
    deadline: Duration,
}

enum Senders {
    /// One for each record.
    Each(Vec<Promise<Offset>>, Limits),
    /// One for all, which are to begin at this offset.
    Conditional(Promise<Range<Offset>>, Offset),
}

/// Which records a batch takes. One that the log might refuse goes alone, and so fails alone.
#[derive(Clone, Copy)]
struct Limits {
    bytes_max: usize,
    needs_keys: bool,
    checks_timestamps: bool,
    opened_at: i64,
}

impl Limits {
    fn of(partition: &Partition, now: i64) -> Result<Self> {
        let config = partition.record(&partition.slot().lock())?.config;
        let limit = config.get_max_batch_bytes().min(config.get_segment_bytes());
        Ok(Self {
            bytes_max: BATCH_BYTES_MAX.min(limit as usize),
            needs_keys: config.get_cleanup().compacts(),
            checks_timestamps: config
                .get_timestamp_before_max()
                .or(config.get_timestamp_after_max())
                .is_some(),
            opened_at: now,
        })
    }

    fn takes(self, record: &NewRecord, batch: &BatchBuilder) -> bool {
        (record.has_key() || !self.needs_keys)
            && !(record.has_timestamp() && self.checks_timestamps)
            && batch.size().saturating_add(record.size_max()) <= self.bytes_max
    }
}

impl Queued {
    fn weight(&self) -> usize {
        self.records.size() + self.records.len() * TICKET_BYTES
    }

    fn answer((senders, result): (Senders, Result<Range<Offset>>)) {
        match senders {
            Senders::Each(promises, _) => (0..).zip(promises).for_each(|(index, promise)| {
                promise.resolve(result.clone().map(|offsets| offsets.start + index));
            }),
            Senders::Conditional(promise, _) => promise.resolve(result),
        }
    }
}

impl Producer {
    pub fn send(self: Arc<Self>, partition: &Partition, record: NewRecord) -> Ticket<Offset> {
        let (promise, ticket) = Ticket::promised(partition.node.timers());
        let now = partition.node.context().storage().unix_millis();
        let mut queue = self.queue.lock();
        match queue.batch_for(partition, &record, now) {
            Ok(batch) => {
                let before = batch.weight();
                batch.records.set_timestamp(now);
                batch.records.push_record(record);
                if let Senders::Each(promises, _) = &mut batch.senders {
                    promises.push(promise);
                }
                queue.bytes += batch.weight() - before;
            }
            Err(error) => {
                promise.resolve(Err(error));
                return ticket;
            }
        }
        self.start(queue, partition);
        // The batch has the deadline, which saves a timer for each record.
        ticket.timeout(Duration::MAX)
    }

    pub fn append_at(
        self: Arc<Self>,
        partition: &Partition,
        end: Offset,
        records: BatchBuilder,
    ) -> Ticket<Range<Offset>> {
        let (promise, ticket) = Ticket::promised(partition.node.timers());
        let mut queue = self.queue.lock();
        if queue.bytes >= QUEUED_BYTES_MAX {
            promise.resolve(Err(Cause::Busy.into()));
            return ticket;
        }
        queue.push(partition, records, Senders::Conditional(promise, end));
        self.start(queue, partition);
        ticket.timeout(Duration::MAX)
    }

    /// Starts the task, unless it is running.
    fn start(self: &Arc<Self>, mut queue: MutexGuard<Queue>, partition: &Partition) {
        if mem::replace(&mut queue.is_running, true) {
            return;
        }
        drop(queue);
        let run = Run {
            producer: Some(self.clone()),
            partition: partition.clone(),
        };
        partition.node.context().tasks().spawn(run.drain());
    }
}

impl Queue {
    /// The last batch, or a new one if that cannot take `record`.
    fn batch_for(
        &mut self,
        partition: &Partition,
        record: &NewRecord,
        now: i64,
    ) -> Result<&mut Queued> {
        if self.bytes >= QUEUED_BYTES_MAX {
            return Err(Cause::Busy.into());
        }
        let fits = self.batches.back().is_some_and(|last| match last.senders {
            Senders::Each(_, limits) => {
                now.abs_diff(limits.opened_at) < JOINABLE_MILLIS
                    && limits.takes(record, &last.records)
            }
            Senders::Conditional(..) => false,
        });
        if !fits {
            let (mut limits, records) = (Limits::of(partition, now)?, dated_batch(0));
            if !limits.takes(record, &records) {
                limits.bytes_max = 0;
            }
            self.push(partition, records, Senders::Each(Vec::new(), limits));
        }
        let last = self.batches.len() - 1;
        Ok(&mut self.batches[last])
    }

    fn push(&mut self, partition: &Partition, records: BatchBuilder, senders: Senders) {
        let batch = Queued {
            records,
            senders,
            deadline: leader::deadline(&partition.node),
        };
        self.bytes += batch.weight();
        self.batches.push_back(batch);
    }
}

/// The task that works off a queue.
struct Run {
    /// `None` once the queue is empty.
    producer: Option<Arc<Producer>>,
    partition: Partition,
}

impl Run {
    async fn drain(mut self) {
        let mut sequence = (self.producer.as_ref()).and_then(|it| it.queue.lock().sequence.take());
        let mut done = None;
        while let Some(batch) = self.next_batch(sequence) {
            let sequence = sequence.get_or_insert_with(|| Sequence::new(&self.partition));
            let expected_end = match batch.senders {
                Senders::Conditional(_, end) => Some(end),
                Senders::Each(..) => None,
            };
            let result =
                sequence.append(&self.partition, batch.records, expected_end, batch.deadline);
            // Waking many senders takes a while, which the disks can spend on this batch.
            let answer =
                async { cork::lifted(|| done.take().into_iter().for_each(Queued::answer)) };
            let (result, ()) = join(result, answer).await;
            done = Some((batch.senders, result));
        }
        done.into_iter().for_each(Queued::answer);
    }

    fn next_batch(&mut self, sequence: Option<Sequence>) -> Option<Queued> {
        let mut queue = self.producer.as_ref()?.queue.lock();
        if let Some(batch) = queue.batches.pop_front() {
            queue.bytes -= batch.weight();
            return Some(batch);
        }
        (queue.is_running, queue.sequence) = (false, sequence);
        drop(queue);
        self.producer = None;
        None
    }
}

/// The node has stopped, and what is still queued was never sent.
impl Drop for Run {
    fn drop(&mut self) {
        let queue = (self.producer.as_ref()).map(|it| mem::take(&mut *it.queue.lock()));
        for batch in queue.into_iter().flat_map(|queue| queue.batches) {
            Queued::answer((batch.senders, Err(Cause::Closed.into())));
        }
    }
}

/// What the next batch carries, by which a log knows a retry of it.
#[derive(Clone, Copy)]
struct Sequence {
    producer: ProducerEpoch,
    next: i32,
}

impl Sequence {
    fn new(partition: &Partition) -> Self {
        let producer = ProducerEpoch::fresh(partition.node.context().fresh_seed());
        Self { producer, next: 0 }
    }

    async fn append(
        &mut self,
        partition: &Partition,
        records: BatchBuilder,
        expected_end: Option<Offset>,
        deadline: Duration,
    ) -> Result<Range<Offset>> {
        let count = records.len() as u32;
        loop {
            let Self { producer, next } = *self;
            let batch = records
                .clone()
                .producer(producer.id, producer.epoch, next)
                .build()?;
            let append = Operation::Append {
                batch,
                expected_end,
            };
            let error = match leader::ask(partition, append, deadline).await {
                Ok(answer) => {
                    self.next = next.wrapping_add_unsigned(count) & i32::MAX;
                    return Ok(answer.start..answer.end);
                }
                Err(error) => error,
            };
            // An unclean election has dropped earlier batches. The log does not have this one.
            let has_gap = error.kind() == ErrorKind::OutOfSequence && next > 0;
            // A new epoch also keeps a batch that was given up from landing behind a later one.
            if has_gap || error.may_be_present() {
                let producer = producer.raised(1, || partition.node.context().fresh_seed());
                *self = Self { producer, next: 0 };
            }
            if !has_gap {
                return Err(error);
            }
        }
    }
}
