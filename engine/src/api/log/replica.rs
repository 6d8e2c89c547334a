//! The handle through which a replicator changes a log.

use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use bytes::Bytes;

use super::Log;
use crate::api::claim::Permit;
use crate::config::Clock;
use crate::error::Result;
use crate::ids::Offset;
use crate::log::{Appended, Edit, LogState, Rouse, Shedding, Tombstones};
use crate::producer::Snapshot;
use crate::record::Batch;
use crate::state::Loss;
use crate::ticket::Ticket;

/// A log in the hands of its replicator, from a [`Claim`](crate::Claim). Clones share it.
///
/// It dereferences to a [`Log`] on which appends, truncations and all other changes are allowed.
/// Give anyone else a [`reader`](Self::reader). Once the claim is released, it can only read:
/// a change fails with [`Error::Replicated`](crate::Error::Replicated), or does nothing if it has
/// no result.
///
/// The replicator decides what is committed, with [`raise_high_watermark`](Self::raise_high_watermark),
/// and when retention and compaction may run, with [`allow_shedding`](Self::allow_shedding).
#[derive(Clone, Debug)]
pub struct ReplicaLog {
    log: Log,
}

impl ReplicaLog {
    pub(in crate::api) fn new(log: Log, permit: Permit) -> Self {
        let permit = Some(permit);
        Self {
            log: Log { permit, ..log },
        }
    }

    /// A handle that cannot change the log, as [`Engine::log`](crate::Engine::log) gives.
    pub fn reader(&self) -> Log {
        Log::new(&self.workers, Arc::clone(&self.core))
    }

    /// Like [`try_submit`](Log::try_submit), for one who [watches](Self::watch) the durable end
    /// instead of holding tickets. A [retry](Appended::is_duplicate) gets earlier offsets, which
    /// may not be durable yet.
    pub fn try_append(&self, batch: &Batch) -> Result<Appended> {
        self.append_batch(batch, None, Rouse::Committer)
    }

    /// Resolves `Ok` if an append of `bytes` would now get its space, and the disk syncs.
    /// Otherwise it has the error that the append would meet. It appends nothing, and does no I/O
    /// on the caller's thread.
    pub fn probe(&self, bytes: usize) -> Ticket<()> {
        self.request(Edit::Probe(bytes))
    }

    /// Raises the high watermark, at most to the log's end. It is checkpointed, and comes back
    /// after a restart.
    pub fn raise_high_watermark(&self, offset: Offset) {
        self.core.change(self.shared(), |state| {
            let record = &mut state.record;
            let offset = offset.min(record.outline.end);
            // The last checkpoint must record all that readers can have mapped.
            let is_running = state.offline.is_none() && !self.shared().is_closing();
            let may_raise = record.replicated && is_running && self.may_change();
            if may_raise && offset > record.high_watermark {
                (record.high_watermark, state.changed) = (offset, true);
            }
        });
    }

    /// The start that a power loss would leave. The one in its [bounds](Log::bounds) rises first.
    pub fn durable_start(&self) -> Offset {
        self.core.state().durable_start
    }

    /// Notes durably that acknowledged records may be missing, until
    /// [`clear_loss`](Log::clear_loss). A note is never softened.
    pub fn note_loss(&self, loss: Loss) -> Ticket<()> {
        self.request(Edit::NoteLoss(loss))
    }

    /// Whether it knows any [producer](Log::producers).
    pub fn knows_producers(&self) -> bool {
        !self.core.state().producers.is_empty()
    }

    /// What this log knows of producers from batches below `offset`, for a replica that begins
    /// there. `None` if it knows nothing.
    pub fn producer_snapshot(&self, offset: Offset) -> Option<Bytes> {
        let state = self.core.state();
        let snapshot = state.producers.snapshot(&state.record.producers, offset);
        drop(state);
        snapshot.encode()
    }

    /// Takes over a leader's [`producer_snapshot`](Self::producer_snapshot) at once, and durably
    /// when the ticket resolves. It does nothing unless this log is empty, ends at the snapshot's
    /// offset, and knows no producer.
    pub fn inherit_producers(&self, snapshot: &[u8]) -> Ticket<()> {
        let taken = self.check_may_change().and_then(|()| {
            let snapshot = Snapshot::decode(snapshot)?;
            let _no_appends = self.core.writer.lock();
            Ok(self.core.state().inherit_producers(snapshot))
        });
        match taken {
            Ok(true) => self.flush(),
            other => Ticket::ready(other.map(drop)),
        }
    }

    /// Says what maintenance may remove from now on. Each claim begins at [`Shedding::Nothing`].
    pub fn allow_shedding(&self, shedding: Shedding, tombstones: Tombstones) {
        self.set(|state| {
            (state.shedding, state.holds_tombstones) = (shedding, tombstones == Tombstones::Keep);
        });
    }

    /// Has all that removes by time go by the earlier of `limit` and the engine's own clock:
    /// retention, the delete horizons of tombstones and markers, compaction lag and the expiry of
    /// producers. So one clock that runs ahead removes nothing early.
    ///
    /// `limit` is called under the log's locks, so it must not block or call the engine.
    pub fn limit_clock(&self, limit: Arc<dyn Fn() -> SystemTime + Send + Sync>) {
        self.set(|state| state.clock_limit.replace(Clock::Given(limit)));
    }

    /// Has `waker` woken whenever the start, the durable start or end, or the health changes, in
    /// place of any earlier one. That may be on any thread, within any call, so waking must not
    /// call the engine.
    pub fn watch(&self, waker: Waker) {
        self.set(|state| state.watcher.replace(waker));
        if self.shared().stopped().is_some() || !self.shared().is_enrolled(&self.core) {
            self.core.drop_watcher();
        }
    }

    /// Checks the claim under the lock, so that no setting outlasts its release.
    fn set<T>(&self, set: impl FnOnce(&mut LogState) -> T) {
        let mut state = self.core.state();
        let _dropped_unlocked = self.may_change().then(|| set(&mut state));
        drop(state);
    }
}

impl Deref for ReplicaLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}
