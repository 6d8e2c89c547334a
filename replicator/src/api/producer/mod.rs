//! Gathers a node's records for one partition into batches, and has the leader append each once.
//!
//! One batch is under way at a time, and the next is whatever has come meanwhile. So records keep
//! their order through retries, and batches grow with the load, with no linger time.

mod queue;
mod receipt;
mod sequence;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::select;
use parking_lot::{Mutex, MutexGuard, RwLock};
use strandline_engine::{BatchBuilder, Epoch, LogId, NewRecord, Offset, PartitionName};

use self::queue::{Queue, Unsent};
use self::receipt::Completion;
use self::sequence::Sequence;
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;

/// A sender that is woken may never run, so the other senders and the next batch wait for it no
/// longer than this.
const WOKEN_WAIT_MAX: Duration = Duration::from_millis(1);
/// After a wait in vain, this many batches do not wait.
const WAITS_SKIPPED: u32 = 16;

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
                let is_held = Arc::strong_count(producer) > 1;
                is_held || status.is_ok_and(|status| fence.is_none() || fence >= status.epoch)
            });
            table.sweep_at = 2 * table.producers.len() + 16;
        }
        let new = || {
            let (name, state) = (partition.name().clone(), Mutex::default());
            Arc::new(Producer { name, state })
        };
        table.producers.entry(key).or_insert_with(new).clone()
    }
}

pub(super) struct Producer {
    name: PartitionName,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: Queue,
    is_running: bool,
    /// Kept here between runs of the task.
    sequence: Option<Sequence>,
    waits_to_skip: u32,
}

impl Producer {
    pub fn send(self: &Arc<Self>, partition: &Partition, record: NewRecord) -> Ticket<Offset> {
        let now = partition.node.context().storage().unix_millis();
        let mut state = self.state.lock();
        let receipt = (state.queue.push_record(partition, record, now))
            .map(|(receipt, index)| receipt.map_ok(move |offsets| offsets.start + index as u64));
        self.start(state, partition);
        ticket(partition, receipt)
    }

    pub fn append_at(
        self: &Arc<Self>,
        partition: &Partition,
        end: Offset,
        records: BatchBuilder,
    ) -> Ticket<Range<Offset>> {
        let mut state = self.state.lock();
        let receipt = state.queue.push_conditional(partition, records, end);
        self.start(state, partition);
        ticket(partition, receipt)
    }

    /// Starts the task, unless it is running.
    fn start(self: &Arc<Self>, mut state: MutexGuard<State>, partition: &Partition) {
        if mem::replace(&mut state.is_running, true) {
            return;
        }
        drop(state);
        let run = Run {
            producer: self.clone(),
            partition: partition.clone(),
            has_ended: false,
        };
        partition.node.context().tasks().spawn(run.drain());
    }
}

fn ticket<T>(
    partition: &Partition,
    receipt: Result<impl Future<Output = Result<T>> + Send + 'static>,
) -> Ticket<T> {
    let timers = partition.node.timers();
    match receipt {
        // The batch has the deadline, which saves a timer for each record.
        Ok(receipt) => Ticket::untimed(timers, Error::Unconfirmed, receipt),
        Err(error) => Ticket::ready(timers, Err(error)),
    }
}

/// The task that works off a queue.
struct Run {
    producer: Arc<Producer>,
    partition: Partition,
    has_ended: bool,
}

impl Run {
    async fn drain(mut self) {
        let mut sequence = self.producer.state.lock().sequence.take();
        while let Some(batch) = self.next_batch(sequence) {
            let sequence = sequence.get_or_insert_with(|| Sequence::new(&self.partition));
            let (records, end) = (batch.records, batch.expected_end);
            let outcome = (sequence.append(&self.partition, records, end, batch.deadline)).await;
            self.complete(batch.completion, outcome).await;
        }
    }

    fn next_batch(&mut self, sequence: Option<Sequence>) -> Option<Unsent> {
        let mut state = self.producer.state.lock();
        let batch = state.queue.pop();
        if batch.is_none() {
            (state.is_running, state.sequence, self.has_ended) = (false, sequence, true);
        }
        batch
    }

    /// Wakes a batch's senders, and lets them run before the next batch leaves. Those that send
    /// again at once would otherwise just miss it, and each record would take two round trips.
    async fn complete(&self, completion: Completion, outcome: Result<Range<Offset>>) {
        let before = self.producer.state.lock().queue.joinable_len();
        let woken = completion.complete(outcome);
        let Some(before) = before.filter(|&queued| woken > 0 && woken + queued > 1) else {
            return;
        };
        if let waits_to_skip @ 1.. = &mut self.producer.state.lock().waits_to_skip {
            *waits_to_skip -= 1;
            return;
        }
        let received = poll_fn(|context| completion.poll_received(context));
        let too_late = pin!(self.partition.node.context().sleep(WOKEN_WAIT_MAX));
        select(received, too_late).await;
        drop(completion);

        // Senders that did not run, or did not send again, were not worth the wait.
        let mut state = self.producer.state.lock();
        if (state.queue.joinable_len()).is_some_and(|after| 2 * (after - before) < woken) {
            state.waits_to_skip = WAITS_SKIPPED;
        }
    }
}

/// The node has stopped, and what is still queued was never sent.
impl Drop for Run {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let mut queue = mem::take(&mut *self.producer.state.lock()).queue;
        while let Some(batch) = queue.pop() {
            batch.completion.complete(Err(Cause::Closed.into()));
        }
    }
}
