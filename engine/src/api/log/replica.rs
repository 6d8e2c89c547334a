//! The handle through which a replicator changes a log.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use bytes::Bytes;

use super::Log;
use crate::api::claim::Permit;
use crate::config::Clock;
use crate::error::Result;
use crate::format::batch::Batch;
use crate::ids::Offset;
use crate::jobs::{self, Appends};
use crate::log::meta::Loss;
use crate::log::producer::{ProducerStatus, Snapshot};
use crate::log::{Appended, Holes, LogState, Shedding, Tombstones, Watcher};
use crate::read::{Records, read_for_repair, view_cached};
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
        Log::new(&self.shared, Arc::clone(&self.partition))
    }

    /// Makes this the log of its name, among its [copies](crate::Claim::copies), until the engine
    /// is closed.
    pub fn serve(&self) {
        if self.may_change() {
            self.shared.volumes().serve(self.partition.current());
        }
    }

    /// Makes a log that was written through the [`Engine`](crate::Engine) alone
    /// [replicated](Log::is_replicated), for good, and durably when the ticket resolves. All that it
    /// holds then counts as committed, and any [loss note](crate::Health::loss) is cleared. A
    /// replica stays as it is.
    ///
    /// Plain handles can change it no more from this call on. It fails, and changes nothing, if the
    /// log is offline or damaged.
    pub fn make_replica(&self) -> Ticket<()> {
        let health = self.health();
        let flaw = health.offline.or(health.damage.map(Into::into));
        if let Some(error) = self.check_may_change().err().or(flaw) {
            return Ticket::ready(Err(error));
        }
        // At once, so that no truncation is queued behind the job.
        self.partition.note_replicated();
        self.partition.current().note_replicated();
        self.change(Appends::Wait, jobs::make_replica)
    }

    /// Like [`try_submit`](Log::try_submit), for one who [watches](Self::watch) the durable end
    /// instead of holding tickets. A [retry](Appended::is_duplicate) gets earlier offsets, which
    /// may not be durable yet.
    pub fn try_append(&self, batch: &Batch) -> Result<Appended> {
        self.check_may_change()?;
        self.partition.attempt(|log| log.append(batch, None))
    }

    /// How many bytes of batches it can take with no call to the file system. An append of more
    /// first makes space on the caller's thread, unless that is left to [`reserve`](Self::reserve).
    pub fn reserved_bytes(&self) -> usize {
        self.partition.current_state().reserved_bytes()
    }

    /// Makes the space for a batch of `bytes` in the background. If the active segment is too full
    /// for that batch, it begins the next. It does nothing for a batch that is larger than the log allows.
    pub fn reserve(&self, bytes: usize) -> Ticket<()> {
        match self.check_may_change() {
            Ok(()) => self.partition.current().reserve(bytes),
            Err(error) => Ticket::ready(Err(error)),
        }
    }

    /// Like [`read_to_end`](Log::read_to_end), with no copy and no I/O, or `None` if those batches
    /// are not in the cache. It may end early. The bytes keep up to 4 MiB of the cache in use, so
    /// copy what you hold for long.
    pub fn view_cached(&self, from: Offset, max_bytes: usize) -> Option<Records> {
        view_cached(&self.partition.current_state(), from, max_bytes)
    }

    /// Resolves `Ok` if an append of `bytes` would now get its space, and the disk syncs.
    /// Otherwise it has the error that the append would meet. It appends nothing, and does no I/O
    /// on the caller's thread.
    pub fn probe(&self, bytes: usize) -> Ticket<()> {
        self.change(Appends::GoOn, move |log| jobs::probe(log, bytes))
    }

    /// Raises the high watermark, at most to the log's end. It is checkpointed, and comes back
    /// after a restart.
    pub fn raise_high_watermark(&self, offset: Offset) {
        self.set(|state| {
            // The last checkpoint must record all that readers can have mapped.
            if !self.partition.current().volume().is_closing() {
                state.raise_high_watermark(offset);
            }
        });
    }

    /// The start that a power loss would leave. The one in its [bounds](Log::bounds) rises first.
    pub fn durable_start(&self) -> Offset {
        self.partition.current_state().durable_start()
    }

    /// Notes durably that acknowledged records may be missing, until
    /// [`clear_loss`](Log::clear_loss). A note is never softened.
    pub fn note_loss(&self, loss: Loss) -> Ticket<()> {
        self.edit_meta(move |meta| meta.note_loss(loss))
    }

    /// Reads the whole segment that has the log's [damage](crate::Health::damage), to find the
    /// [offsets](Self::damaged_offsets) of its bad batches. If it has none after all, the damage is
    /// forgotten. It fails with that damage if no replica's batches could repair it.
    pub fn survey(&self) -> Ticket<()> {
        self.change(Appends::GoOn, jobs::survey)
    }

    /// The offsets that a [repair](Self::repair) needs next, once a [survey](Self::survey) has found them.
    pub fn damaged_offsets(&self) -> Option<Range<Offset>> {
        self.partition.current_state().holes().map(Holes::wanted)
    }

    /// The first sound batches of `offsets`, about 1 MiB, for the [repair](Self::repair) of another
    /// replica. There are none if this log lacks the first. It works on a log that is damaged
    /// elsewhere or offline, and does no I/O on the caller's thread.
    pub fn read_for_repair(&self, offsets: Range<Offset>) -> Ticket<Bytes> {
        let log = Arc::clone(&self.partition);
        let jobs = self.partition.current().volume().executors().jobs();
        jobs.call(move || log.attempt(|log| read_for_repair(log, offsets.clone())))
    }

    /// Takes another replica's batches for the first of the [damaged offsets](Self::damaged_offsets).
    /// Once the whole segment is sound the damage is forgotten. Nothing is dropped, no loss is noted,
    /// and an offline log can then be [reopened](Log::reopen).
    ///
    /// It fails with [`Error::Misfit`](crate::Error::Misfit), and changes no segment, unless they
    /// are the batches that were there before. Compaction can make them differ.
    pub fn repair(&self, batches: Bytes) -> Ticket<()> {
        self.change(Appends::GoOn, |log| jobs::repair(log, batches))
    }

    /// One of its [producers](Log::producers).
    pub fn producer(&self, id: i64) -> Option<ProducerStatus> {
        self.partition.current_state().producers().status(id)
    }

    /// Whether it knows any [producer](Log::producers).
    pub fn knows_producers(&self) -> bool {
        !self.partition.current_state().producers().is_empty()
    }

    /// What this log knows of producers from batches below `offset`, for a replica that begins
    /// there. `None` if it knows nothing.
    pub fn producer_snapshot(&self, offset: Offset) -> Option<Bytes> {
        let state = self.partition.current_state();
        let snapshot = state.producers().snapshot(&state.meta().producers, offset);
        drop(state);
        snapshot.encode()
    }

    /// Takes over a leader's [`producer_snapshot`](Self::producer_snapshot) at once, and durably
    /// when the ticket resolves. It does nothing unless this log is empty, ends at the snapshot's
    /// offset, and knows no producer.
    pub fn inherit_producers(&self, snapshot: &[u8]) -> Ticket<()> {
        let taken = self.check_may_change().and_then(|()| {
            let snapshot = Snapshot::decode(snapshot)?;
            Ok(self.partition.update_current(|state| {
                let (bounds, offset) = (state.bounds(), snapshot.offset());
                (bounds.start, bounds.end) == (offset, offset)
                    && state.check_online().is_ok()
                    && state
                        .edit_producers(|producers, settled| producers.inherit(settled, snapshot))
            }))
        });
        match taken {
            Ok(true) => self.flush(),
            other => Ticket::ready(other.map(drop)),
        }
    }

    /// Says what maintenance may remove from now on. Each claim begins at [`Shedding::Nothing`].
    pub fn allow_shedding(&self, shedding: Shedding, tombstones: Tombstones) {
        self.set(|state| state.cleanup_mut().allow(shedding, tombstones));
    }

    /// Has all that removes by time go by the earlier of `limit` and the engine's own clock:
    /// retention, the delete horizons of tombstones and markers, compaction lag and the expiry of
    /// producers. So one clock that runs ahead removes nothing early.
    ///
    /// `limit` is called under the log's locks, so it must not block or call the engine.
    pub fn limit_clock(&self, limit: Arc<dyn Fn() -> SystemTime + Send + Sync>) {
        self.set(|state| state.cleanup_mut().limit_clock(Clock::Given(limit)));
    }

    /// Has `on_durable` woken whenever the durable end rises, and `on_change` whenever the log is
    /// truncated, or its start, durable start or health changes. They take the place of any earlier
    /// ones. They may be woken on any thread, within any call, so they must not call the engine, but
    /// under a [cork](crate::cork) they may defer work that does.
    pub fn watch(&self, on_durable: Waker, on_change: Waker) {
        let watcher = Watcher {
            on_durable,
            on_change,
        };
        self.set(|state| state.set_watcher(Some(watcher)));
        if self.partition.current().volume().failure().is_some()
            || self.partition.current_state().is_deleted()
        {
            self.partition.current().drop_watcher();
        }
    }

    /// Checks the claim under the lock, so that no setting outlasts its release.
    fn set<T>(&self, set: impl FnOnce(&mut LogState) -> T) {
        let _dropped_unlocked = self
            .partition
            .update_current(|state| self.may_change().then(|| set(state)));
    }
}

impl Deref for ReplicaLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}
