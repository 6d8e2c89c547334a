//! What a replicator needs of a log.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::Log;
use crate::error::Result;
use crate::ids::{Epoch, Offset};
use crate::log::{Appended, Origin, Rouse, Shedding, Tombstones};
use crate::producer::Snapshot;
use crate::record::Batch;
use crate::ticket::Ticket;

/// For a replicator, which follows the durable end rather than hold tickets.
impl Log {
    /// Notes that `epoch` starts at the log's end, which is returned. Later appends carry it.
    pub fn begin_epoch(&self, epoch: Epoch) -> Result<Offset> {
        self.core.begin_epoch(self.shared(), epoch)
    }

    /// Gives a producer's batch its offsets, or fails with [`Error::Busy`](crate::Error::Busy) for lack of room.
    /// A [retry](Appended::is_duplicate) gets earlier offsets, which may not be durable yet.
    #[doc(hidden)]
    pub fn try_append(&self, batch: &Batch) -> Result<Appended> {
        self.core
            .append(self.shared(), batch, None, Rouse::Committer)
    }

    /// Appends a leader's batches with their offsets and epochs, which may leave gaps, and
    /// returns the new end. `follows` must be the log's end. Only a
    /// [filler](crate::BatchHeader::is_filler) may begin below that, and is shortened to fit.
    ///
    /// Bad batches are refused together, and [`Error::Busy`](crate::Error::Busy) appends nothing. If the disk is
    /// full or fails, the first few may have been appended.
    pub fn try_append_copied(&self, follows: Offset, batches: Bytes) -> Result<Offset> {
        self.core.append_copied(self.shared(), follows, batches)
    }

    /// Whether it knows any [producer](Self::producers).
    #[doc(hidden)]
    pub fn knows_producers(&self) -> bool {
        !self.core.state().producers.is_empty()
    }

    /// What this log knows of producers from batches below `offset`, for a replica that begins
    /// there. `None` if it knows nothing.
    #[doc(hidden)]
    pub fn producer_snapshot(&self, offset: Offset) -> Option<Bytes> {
        let snapshot = self.core.state().producers.snapshot(offset);
        snapshot.encode()
    }

    /// Takes over a leader's [`producer_snapshot`](Self::producer_snapshot) at once, and durably
    /// when the ticket resolves. It does nothing unless this log is empty, ends at the snapshot's
    /// offset, and knows no producer.
    #[doc(hidden)]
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

    /// Ready when an append would not be [`Error::Busy`](crate::Error::Busy).
    #[doc(hidden)]
    pub fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_room_for(Origin::Producer, context)
    }

    /// Ready when [`try_append_copied`](Self::try_append_copied) would not be [`Error::Busy`](crate::Error::Busy).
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
    #[doc(hidden)]
    pub fn durable_start(&self) -> Offset {
        self.core.state().durable_start
    }

    /// Says what maintenance may remove from a replicated log from now on. Whenever the engine
    /// opens, that is [`Shedding::Nothing`]. Other logs go by their settings alone.
    pub fn allow_shedding(&self, shedding: Shedding, tombstones: Tombstones) {
        let mut state = self.core.state();
        (state.shedding, state.holds_tombstones) = (shedding, tombstones == Tombstones::Keep);
    }

    /// Has `waker` woken whenever the start, the durable start or end, or the health changes, in
    /// place of any earlier one. That may be on any thread, within any call, so waking must not
    /// call the engine.
    #[doc(hidden)]
    pub fn watch(&self, waker: Waker) {
        let _earlier = self.core.state().watcher.replace(waker);
        if self.shared().stopped().is_some() || !self.shared().is_enrolled(&self.core) {
            self.core.drop_watcher();
        }
    }
}
