//! One partition's log.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::submit::{Submit, TrySubmitError};
use super::workers::Workers;
use crate::config::{Durability, LogConfig, within};
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::ids::{Epoch, LogId, Offset, PartitionName};
use crate::log::{
    Appended, Bounds, Edit, Health, Isolation, LogCore, Origin, Reader, Records, Request, Rouse,
    Shared, Shedding, TimeSearch, TimedOffset, Visibility,
};
use crate::producer::{ProducerStatus, Snapshot};
use crate::record::Batch;
use crate::state::Loss;
use crate::ticket::{self, Ticket};

/// One partition's log. Clones share it.
///
/// An append may reserve space and write to the page cache on the caller's thread, and a read
/// may wait for the disk. Whatever needs a sync returns a [`Ticket`].
#[derive(Clone)]
pub struct Log {
    workers: Arc<Workers>,
    core: Arc<LogCore>,
}

/// What it is, and where it stands.
impl Log {
    pub(super) fn new(workers: &Arc<Workers>, core: Arc<LogCore>) -> Self {
        Self {
            workers: Arc::clone(workers),
            core,
        }
    }

    fn shared(&self) -> &Shared {
        &self.workers.shared
    }

    /// Its topic and partition index.
    pub fn name(&self) -> &PartitionName {
        &self.core.name
    }

    /// Tells it from any other log that has had its name.
    pub fn id(&self) -> LogId {
        self.core.id
    }

    /// Its settings.
    pub fn config(&self) -> LogConfig {
        self.core.state().record.config
    }

    /// Its offsets at this moment.
    pub fn bounds(&self) -> Bounds {
        self.core.state().bounds()
    }

    /// How far it is compacted: below this, no key has more than one record.
    pub fn compacted_to(&self) -> Offset {
        let record = &self.core.state().record;
        record.compacted.clean_to.max(record.outline.start)
    }

    /// What is known to be wrong with it.
    pub fn health(&self) -> Health {
        self.core.state().health()
    }

    /// The idempotent and transactional producers that it knows, in order of their ids.
    pub fn producers(&self) -> Vec<ProducerStatus> {
        self.core.state().producers.statuses()
    }

    /// Its epoch cache at this moment.
    pub fn epochs(&self) -> Epochs {
        self.core.state().record.outline.epochs.clone()
    }

    /// The epoch of its last batch; `None` if it holds no batch.
    pub fn last_epoch(&self) -> Option<Epoch> {
        let outline = &self.core.state().record.outline;
        outline.last_epoch.filter(|_| !outline.is_empty())
    }

    /// The greatest known epoch up to `epoch`, and where it ends. See [`Epochs::end_of`].
    pub fn end_of_epoch(&self, epoch: Epoch) -> Option<(Epoch, Offset)> {
        let outline = &self.core.state().record.outline;
        outline.epochs.end_of(epoch, outline.end)
    }
}

/// Appending and reading.
impl Log {
    /// Waits for room and gives the batch its offsets. The ticket resolves once it is durable.
    /// Batches submitted before an earlier ticket resolves share its sync, or the next.
    ///
    /// The batch is not copied: the log holds its buffer until it is both written and durable,
    /// and perhaps until it is committed. Copy a small batch out of a large buffer.
    ///
    /// A batch that names its producer must be the next in that producer's sequence, or a
    /// [retry](Appended::is_duplicate) of one of its last five.
    pub fn submit(&self, batch: Batch) -> Submit<'_> {
        Submit { log: self, batch }
    }

    /// Like [`submit`](Self::submit), but hands the batch back rather than wait for room.
    pub fn try_submit(&self, batch: Batch) -> Result<Ticket<Appended>, TrySubmitError> {
        self.submit_now(&batch).map_err(|error| match error {
            Error::Busy => TrySubmitError::Busy(batch),
            error => TrySubmitError::Refused(error),
        })
    }

    /// Appends a batch and blocks until it is durable. This is the quickest way for a lone
    /// writer, whose own thread then does the journal write.
    pub fn append(&self, batch: Batch) -> Result<Appended> {
        if self.shared().settings.durability == Durability::PageCache {
            return self.submit(batch).blocking()?.blocking();
        }
        let (promise, ticket) = ticket::pair();
        let gate = self.shared().agenda.next_gate.join();
        match self
            .core
            .append(self.shared(), &batch, Some(promise), Rouse::Nobody)
        {
            Err(Error::Busy) => self.submit(batch).blocking()?.blocking(),
            placed => {
                placed?;
                self.workers.commit_here(gate);
                ticket.blocking()
            }
        }
    }

    pub(super) fn submit_now(&self, batch: &Batch) -> Result<Ticket<Appended>> {
        let (promise, ticket) = ticket::pair();
        self.core
            .append(self.shared(), batch, Some(promise), Rouse::Committer)
            .map(|_| ticket)
    }

    /// Reads whole committed batches, from the one that holds `from` or the next after a gap.
    ///
    /// It returns as many as fit `max_bytes` and lie in one segment, and at least one. From the
    /// high watermark to the log's end there is nothing to read, and no error. Each batch is
    /// checked before it is served.
    pub fn read(&self, from: Offset, max_bytes: usize) -> Result<Records> {
        self.core
            .read(self.shared(), from, max_bytes, Visibility::Committed)
    }

    /// Like [`read`](Self::read), but [`Isolation::ReadCommitted`] stops at the last stable offset
    /// and lists the [aborted](Records::aborted) transactions. [`Records::data`] skips those.
    pub fn read_isolated(
        &self,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Records> {
        let visibility = match isolation {
            Isolation::ReadUncommitted => Visibility::Committed,
            Isolation::ReadCommitted => Visibility::Stable,
        };
        self.core.read(self.shared(), from, max_bytes, visibility)
    }

    /// Like [`read`](Self::read), up to the log's end. What it returns may be lost or cut yet.
    pub fn read_to_end(&self, from: Offset, max_bytes: usize) -> Result<Records> {
        self.core
            .read(self.shared(), from, max_bytes, Visibility::Everything)
    }

    /// Whether a read from `from` should not have to wait for the disk, as those records are in
    /// memory or were written a moment ago. Give any other read a thread that may block.
    pub fn is_warm(&self, from: Offset) -> bool {
        self.is_warm_isolated(from, Isolation::ReadUncommitted)
    }

    /// Like [`is_warm`](Self::is_warm), for [`read_isolated`](Self::read_isolated), which may also
    /// need the files that list aborted transactions.
    pub fn is_warm_isolated(&self, from: Offset, isolation: Isolation) -> bool {
        let cached_bytes = self.shared().settings.bulk_cache_bytes;
        self.core.is_warm(from, isolation, cached_bytes)
    }

    /// Resolves once a read at `isolation` reaches past `offset`, or with an error once the log
    /// is offline, deleted or closed. Dropping the ticket ends the wait.
    pub fn wait_for(&self, offset: Offset, isolation: Isolation) -> Ticket<Bounds> {
        let (promise, ticket) = ticket::pair();
        let reader = Reader {
            offset,
            isolation,
            promise,
        };
        let refused = self
            .core
            .change(self.shared(), |state| state.add_reader(reader));
        if let Some(refused) = refused {
            refused.promise.resolve(Err(Error::Busy));
        }
        ticket
    }
}

/// Searching by time, among the records from the log's start up to what `isolation` lets a
/// consumer read. Those with no timestamp, or a negative one, are never found. A search may wait
/// for the disk.
impl Log {
    /// The first record whose timestamp is at least `millis`.
    pub fn offset_at_time(&self, millis: i64, isolation: Isolation) -> Result<Option<TimedOffset>> {
        TimeSearch::new(&self.core, self.shared(), isolation)?.first_from(millis)
    }

    /// The first record with the greatest timestamp.
    pub fn max_timestamp(&self, isolation: Isolation) -> Result<Option<TimedOffset>> {
        TimeSearch::new(&self.core, self.shared(), isolation)?.newest()
    }
}

/// Changes that are durable when their tickets resolve. They take effect in the order asked.
impl Log {
    /// Syncs the segments, in either durability mode, and records the high watermark.
    pub fn flush(&self) -> Ticket<()> {
        self.request(Edit::Flush)
    }

    /// Drops the batch that holds `offset` and all after it, and the epochs that start from the
    /// new end on. The high watermark comes down with the end. Appends wait meanwhile.
    /// A [filler](crate::BatchHeader::is_filler) keeps its part below `offset`.
    pub fn truncate_to(&self, offset: Offset) -> Ticket<()> {
        self.request(Edit::TruncateTo(offset))
    }

    /// Empties the log and its epoch cache, and starts it again at `start`.
    pub fn reset_to(&self, start: Offset) -> Ticket<()> {
        match within("the log's start", start.get(), 0..=Offset::MAX.get()) {
            Ok(()) => self.request(Edit::ResetTo(start)),
            Err(error) => Ticket::ready(Err(error)),
        }
    }

    /// Raises the log's start to `start`, which must not be above the high watermark, and
    /// removes the segments that lie wholly below it, the active one too.
    pub fn delete_before(&self, start: Offset) -> Ticket<()> {
        self.request(Edit::DeleteBefore(start))
    }

    /// Seals the active segment, unless it is empty, and starts another.
    pub fn roll(&self) -> Ticket<()> {
        self.request(Edit::Roll)
    }

    /// Replaces its settings, whatever its health. They govern later appends and maintenance.
    pub fn reconfigure(&self, config: LogConfig) -> Ticket<()> {
        match config.check() {
            Ok(()) => self.request(Edit::Reconfigure(config)),
            Err(error) => Ticket::ready(Err(error)),
        }
    }

    /// Notes that acknowledged records may be missing. A note is never softened.
    pub fn note_loss(&self, loss: Loss) -> Ticket<()> {
        self.request(Edit::NoteLoss(loss))
    }

    /// Removes the note, once everyone who trusted this log has been told.
    pub fn clear_loss(&self) -> Ticket<()> {
        self.request(Edit::ClearLoss)
    }

    /// Brings a failed or damaged log back, at the price of all from its first bad batch on.
    ///
    /// It notes [`Loss::Worse`], checks the log (after a mere failed write, only past the mark),
    /// and moves what it drops into `strandline.aside-*` files. Other logs' syncs get their turns
    /// between its segments. If it fails, the log is offline, and it may be tried again.
    pub fn salvage(&self) -> Ticket<()> {
        self.request(Edit::Salvage)
    }

    /// Removes what [`salvage`](Self::salvage) moved aside.
    pub fn discard_salvaged(&self) -> Ticket<()> {
        self.request(Edit::DiscardSalvaged)
    }

    pub(super) fn request(&self, edit: Edit) -> Ticket<()> {
        let (reply, ticket) = ticket::pair();
        self.shared().request(Request::Edit {
            log: Arc::clone(&self.core),
            edit,
            reply,
        });
        ticket
    }
}

/// For a replicator, which follows the durable end rather than hold tickets.
impl Log {
    /// Notes that `epoch` starts at the log's end, which is returned. Later appends carry it.
    pub fn begin_epoch(&self, epoch: Epoch) -> Result<Offset> {
        self.core.begin_epoch(self.shared(), epoch)
    }

    /// Gives a producer's batch its offsets, or fails with [`Error::Busy`] for lack of room.
    /// A [retry](Appended::is_duplicate) gets earlier offsets, which may not be durable yet.
    pub fn try_append(&self, batch: &Batch) -> Result<Appended> {
        self.core
            .append(self.shared(), batch, None, Rouse::Committer)
    }

    /// Appends a leader's batches with their offsets and epochs, which may leave gaps, and
    /// returns the new end. `follows` must be the log's end. Only a
    /// [filler](crate::BatchHeader::is_filler) may begin below that, and is shortened to fit.
    ///
    /// Bad batches are refused together, and [`Error::Busy`] appends nothing. If the disk is
    /// full or fails, the first few may have been appended.
    pub fn try_append_copied(&self, follows: Offset, batches: Bytes) -> Result<Offset> {
        self.core.append_copied(self.shared(), follows, batches)
    }

    /// Whether it knows any [producer](Self::producers).
    pub fn knows_producers(&self) -> bool {
        !self.core.state().producers.is_empty()
    }

    /// What this log knows of producers from batches below `offset`, for a replica that begins
    /// there. `None` if it knows nothing.
    pub fn producer_snapshot(&self, offset: Offset) -> Option<Bytes> {
        let snapshot = self.core.state().producers.snapshot(offset);
        snapshot.encode()
    }

    /// Takes over a leader's [`producer_snapshot`](Self::producer_snapshot) at once, and durably
    /// when the ticket resolves. It does nothing unless this log is empty, ends at the snapshot's
    /// offset, and knows no producer.
    pub fn inherit_producers(&self, snapshot: &[u8]) -> Ticket<()> {
        let taken = Snapshot::decode(snapshot).map(|snapshot| {
            let _no_appends = self.core.writer.lock();
            self.core.state().inherit_producers(snapshot)
        });
        match taken {
            Ok(true) => self.flush(),
            Ok(false) => Ticket::ready(Ok(())),
            Err(error) => Ticket::ready(Err(error.into())),
        }
    }

    /// Ready when an append would not be [`Error::Busy`].
    pub fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_room_for(Origin::Producer, context)
    }

    /// The same for [`try_append_copied`](Self::try_append_copied), which finds room sooner.
    pub fn poll_room_to_copy(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_room_for(Origin::Leader, context)
    }

    fn poll_room_for(&self, origin: Origin, context: &mut Context<'_>) -> Poll<()> {
        if self.core.is_busy(self.shared(), origin) {
            self.shared().budget.wait_for_room(context.waker());
            if self.core.is_busy(self.shared(), origin) {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Raises a replicated log's high watermark, at most to its end. It is checkpointed, and
    /// comes back after a restart.
    pub fn raise_high_watermark(&self, offset: Offset) {
        self.core.change(self.shared(), |state| {
            let record = &mut state.record;
            let offset = offset.min(record.outline.end);
            // The last checkpoint must record all that readers can have mapped.
            let is_running = state.offline.is_none() && !self.shared().is_closing();
            if record.replicated && offset > record.high_watermark && is_running {
                (record.high_watermark, state.changed) = (offset, true);
            }
        });
    }

    /// The start that a power loss would leave. The one in its [bounds](Self::bounds) rises first.
    pub fn durable_start(&self) -> Offset {
        self.core.state().durable_start
    }

    /// Says what maintenance may remove from a replicated log from now on. Whenever the engine
    /// opens, that is [`Shedding::Nothing`]. Other logs go by their settings alone.
    pub fn allow_shedding(&self, shedding: Shedding) {
        self.core.state().shedding = shedding;
    }

    /// While `hold` is set, compaction keeps the tombstones and markers whose time is up. A replica
    /// that is behind needs them, to end a transaction or delete a key that it has already.
    pub fn hold_tombstones(&self, hold: bool) {
        self.core.state().holds_tombstones = hold;
    }

    /// Has `waker` woken whenever the start, the durable start or end, or the health changes, in
    /// place of any earlier one. That may be on any thread, within any call, so waking must not
    /// call the engine.
    pub fn watch(&self, waker: Waker) {
        let _earlier = self.core.state().watcher.replace(waker);
        if self.shared().stopped().is_some() || !self.shared().is_enrolled(&self.core) {
            self.core.drop_watcher();
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log")
            .field("name", self.name())
            .field("id", &self.id())
            .finish()
    }
}

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
