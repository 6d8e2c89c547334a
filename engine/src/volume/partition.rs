//! A running log: its state machine behind a lock, and the carrying out of that machine's effects.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::allocator::Allocator;
use super::manifest::Change;
use super::{Volume, flusher};
use crate::config::{Durability, TimestampType};
use crate::cork;
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::format::batch::{Batch, Batches};
use crate::fs::{Access, Disk};
use crate::ids::{LogId, Offset, PartitionName};
use crate::log::meta::LogMeta;
use crate::log::segment::{LogDir, SegmentFiles};
use crate::log::{
    Admission, Appended, Effects, Incoming, Io, LogState, Origin, Placement, Produced, check_order,
};
use crate::ticket::{self, Promise, Ticket};

/// Locks are taken in the order of the fields.
pub(crate) struct Partition {
    volume: Arc<Volume>,
    id: LogId,
    name: PartitionName,
    dir: Arc<LogDir>,
    is_replicated: AtomicBool,
    /// What has taken its place on another volume. It is set under the lock of `state`.
    successor: OnceLock<Arc<Self>>,
    /// Held while files other than the segments are written, and while any are replaced.
    files: Mutex<Published>,
    /// Held while a segment's file is made or given space.
    allocator: Mutex<Allocator>,
    /// Two syncs of the directory at once would race for its one report of an error.
    dir_sync: Mutex<()>,
    /// Never held during I/O.
    state: Mutex<LogState>,
}

/// What Kafka's `leader-epoch-checkpoint` is known to hold.
pub(crate) type Published = Option<Epochs>;

/// Appending.
impl Partition {
    /// Appends a producer's batch in the latest epoch. `promise` hears when it is durable.
    pub fn append(
        self: &Arc<Self>,
        batch: &Batch,
        promise: Option<Promise<Appended>>,
    ) -> Result<Appended> {
        let (appended, effects) = self.place_produced(batch, promise)?;
        self.apply_as_appender(effects);
        Ok(appended)
    }

    /// The same, and waits until it is durable. If the journal is idle, this thread writes it.
    pub fn append_and_wait(self: &Arc<Self>, batch: &Batch) -> Result<Appended> {
        let (promise, ticket) = ticket::pair();
        let (_, mut effects) = self.place_produced(batch, Some(promise))?;
        let (joins, waits) = (
            std::mem::take(&mut effects.io.journal),
            effects.is_in_journal,
        );
        self.apply_as_appender(effects);
        if let Some(journal) = self.volume.journal().filter(|_| waits) {
            cork::lifted(|| journal.commit(&self.volume, joins.then(|| Arc::clone(self))));
        }
        ticket.blocking()
    }

    fn place_produced(
        self: &Arc<Self>,
        batch: &Batch,
        mut promise: Option<Promise<Appended>>,
    ) -> Result<(Appended, Effects)> {
        let config = self.state().meta().config;
        let now = self.volume.unix_millis();
        let produced = Produced::check(batch, &config, now)?;
        let is_dated = config.timestamp_type == TimestampType::LogAppendTime;
        self.place(|state| {
            self.check_room(state, Origin::Producer)?;
            // So that the dates follow the order of the batches.
            let now = if is_dated {
                self.volume.unix_millis()
            } else {
                now
            };
            let appended = match state.admit(&produced, now)? {
                Admission::Duplicate(first) => first,
                Admission::Append(incoming, appended) => match self.push(state, &incoming, now)? {
                    Placement::Done(()) => appended,
                    Placement::NeedsSpace(space) => return Ok(Placement::NeedsSpace(space)),
                },
            };
            if let Some(promise) = promise.take() {
                state.await_durable(appended, promise);
            }
            Ok(Placement::Done(appended))
        })
    }

    /// Appends a leader's batches as they are. Returns the new end.
    pub fn append_copied(self: &Arc<Self>, mut follows: Offset, batches: Bytes) -> Result<Offset> {
        let mut stored = Vec::new();
        for batch in Batches::new(batches) {
            stored.push(batch?);
        }
        // The leader may have joined into one filler what this log has only the start of.
        if let Some(first) = stored.first_mut()
            && let Some(clipped) = first.clipped(follows..Offset::MAX)
        {
            *first = clipped;
        }
        let (mut incoming, now) = (Vec::with_capacity(stored.len()), self.volume.unix_millis());
        for batch in &stored {
            incoming.push(Incoming::copied(batch, now)?);
        }

        let mut rest = &incoming[..];
        let (end, effects) = self.place(|state| {
            match rest.len() == incoming.len() {
                true => self.check_room(state, Origin::Leader)?,
                // A caller takes a plain `Busy` to mean that nothing was appended.
                false => self.check_open(state).map_err(Error::unconfirmed)?,
            }
            check_order(&state.meta().offsets, follows, rest)?;
            while let [batch, later @ ..] = rest {
                if let Placement::NeedsSpace(space) = self.push(state, batch, now)? {
                    return Ok(Placement::NeedsSpace(space));
                }
                (follows, rest) = (batch.end(), later);
            }
            Ok(Placement::Done(follows))
        })?;
        self.apply_as_appender(effects);
        Ok(end)
    }

    /// Makes `attempt` until it has the space that it needs. Space is mostly prepared ahead, and
    /// then this takes the log's lock once, and does no I/O.
    fn place<T>(
        self: &Arc<Self>,
        mut attempt: impl FnMut(&mut LogState) -> Result<Placement<T>>,
    ) -> Result<(T, Effects)> {
        let mut allocator: Option<MutexGuard<Allocator>> = None;
        loop {
            let (placement, effects) = self.transition(|state| {
                let placement = attempt(state);
                if let Ok(Placement::NeedsSpace(space)) = &placement
                    && space.is_new
                    && allocator.is_some()
                {
                    // The new file is named for the log's end, which must stay where it is.
                    state.set_reserved(None);
                }
                placement
            });
            let outcome = match placement {
                Ok(Placement::NeedsSpace(space)) => {
                    self.apply_as_appender(effects);
                    match &mut allocator {
                        Some(allocator) => allocator.reserve(self, &space)?,
                        // Whoever has the allocator may be making that very space, so look again.
                        None => allocator = Some(self.allocator.lock()),
                    }
                    continue;
                }
                Ok(Placement::Done(value)) => Ok((value, effects)),
                Err(error) => {
                    self.apply_as_appender(effects);
                    Err(error)
                }
            };
            allocator.iter_mut().for_each(|it| it.undo_roll(self));
            return outcome;
        }
    }

    fn push(
        self: &Arc<Self>,
        state: &mut LogState,
        batch: &Incoming,
        now: i64,
    ) -> Result<Placement<()>> {
        let volume = &self.volume;
        let allocate = |request| {
            let buffer = volume.shared.batches.allocate(self, request);
            buffer.map_err(|cause| Error::io("allocate memory for", self.dir.path(), cause))
        };
        let placement = state.append(batch, (now, volume.load()), allocate)?;
        if matches!(placement, Placement::Done(())) {
            volume.counters.appends.add(1);
            let total = volume.counters.appended_bytes.add(batch.size());
            (volume.checkpoints).note_appended(total - batch.size() as u64..total);
        }
        Ok(placement)
    }

    pub(super) fn check_open(&self, state: &LogState) -> Result<()> {
        state.check_online()?;
        self.volume.check_open()?;
        if state.is_paused() {
            Err(Error::Busy)
        } else {
            Ok(())
        }
    }

    /// The limits are checked before an append, so each may be passed by one append a thread.
    fn check_room(&self, state: &LogState, origin: Origin) -> Result<()> {
        self.check_open(state)?;
        let has_room = state.queued().0 < self.volume.settings().max_queued_bytes_per_log
            && self.volume.budget.admits(origin);
        if has_room { Ok(()) } else { Err(Error::Busy) }
    }

    /// Makes the space for a batch of `size` bytes, on a thread that may block.
    pub fn reserve(self: &Arc<Self>, size: usize) -> Ticket<()> {
        let log = Arc::clone(self);
        let reserve = move || log.allocator.lock().reserve_for(&log, size);
        self.volume.io().blocking().call(reserve)
    }

    /// Ready when an append would not be refused as busy.
    pub fn poll_room(&self, origin: Origin, context: &mut Context<'_>) -> Poll<()> {
        let is_busy = || matches!(self.check_room(&self.state(), origin), Err(Error::Busy));
        if is_busy() {
            self.volume.budget.wait_for_room(context.waker());
            if is_busy() {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }
}

/// Changing the state.
impl Partition {
    /// For looking.
    pub fn state(&self) -> impl Deref<Target = LogState> {
        self.state.lock()
    }

    /// Changes the state, and carries out the effects.
    pub fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut LogState) -> R) -> R {
        let (result, effects) = self.transition(change);
        self.apply(effects);
        result
    }

    /// Changes the state. The caller must [apply](Self::apply) the effects.
    pub(super) fn transition<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut LogState) -> R,
    ) -> (R, Effects) {
        let (volume, mut state) = (&self.volume, self.state.lock());
        let queued = state.queued();
        let result = change(&mut state);
        volume.budget.exchange(queued, state.queued());
        let effects = state.take_effects(volume.load());
        // Under the lock, so that no round can carry an append that a checkpoint would then miss.
        if effects.is_newly_dirty && volume.failure().is_none() {
            volume.checkpoints.add(self);
        }
        (result, effects)
    }

    pub(super) fn apply(self: &Arc<Self>, effects: Effects) {
        let volume = &self.volume;
        self.start(effects.io);
        if effects.prepares_space {
            let log = Arc::clone(self);
            let prepare = async move { log.allocator.lock().prepare(&log) };
            volume.io().blocking().detach(prepare);
        }
        // These run the callers' wakers.
        volume.executors.guard(|| {
            effects.answers.give();
            if effects.has_room {
                volume.budget.announce_room();
            }
        });
    }

    /// Under a cork, the I/O starts when the burst ends, and so takes all of its appends.
    fn apply_as_appender(self: &Arc<Self>, mut effects: Effects) {
        let io = std::mem::take(&mut effects.io);
        self.apply(effects);
        if io.journal || io.write || io.sync {
            let log = Arc::clone(self);
            cork::defer(move || log.start_as_appender(io));
        }
    }

    /// In page-cache mode a write is all that an append waits for, and it costs less than handing
    /// it to another thread would. But a replicator's threads must not wait for a disk.
    fn start_as_appender(self: &Arc<Self>, mut io: Io) {
        let is_ours =
            self.volume.settings().durability == Durability::PageCache && !self.is_replicated();
        let writes = is_ours && std::mem::take(&mut io.write);
        self.start(io);
        if writes {
            flusher::write_here(self);
        }
    }

    fn start(self: &Arc<Self>, io: Io) {
        let volume = &self.volume;
        if let Some(journal) = volume.journal().filter(|_| io.journal) {
            journal.enqueue(Arc::clone(self));
        }
        if io.sync {
            volume.flusher.sync(self);
        }
        if io.write {
            volume.flusher.write(self);
        }
    }
}

/// For handles, which outlive a move to another volume.
impl Partition {
    /// This partition, or the last that has taken its place.
    pub fn current(self: &Arc<Self>) -> &Arc<Self> {
        let mut current = self;
        while let Some(successor) = current.successor.get() {
            current = successor;
        }
        current
    }

    /// Like [`state`](Self::state), of the [current](Self::current) partition.
    pub fn current_state(self: &Arc<Self>) -> impl Deref<Target = LogState> {
        loop {
            let current = self.current();
            let state = current.state.lock();
            if current.successor.get().is_none() {
                return state;
            }
        }
    }

    /// Like [`update`](Self::update), of the [current](Self::current) partition.
    pub fn update_current<R>(self: &Arc<Self>, change: impl FnOnce(&mut LogState) -> R) -> R {
        let mut change = Some(change);
        loop {
            let current = self.current();
            let take = || change.take_if(|_| current.successor.get().is_none());
            if let Some(result) = current.update(|state| { take }().map(|change| change(state))) {
                return result;
            }
        }
    }

    /// Makes `attempt` on the [current](Self::current) partition, and again if a move has cut in.
    pub fn attempt<T>(self: &Arc<Self>, attempt: impl Fn(&Arc<Self>) -> Result<T>) -> Result<T> {
        loop {
            let current = self.current();
            match attempt(current) {
                Err(error) if current.successor.get().is_some() && !error.may_be_present() => {}
                outcome => return outcome,
            }
        }
    }

    /// Has `successor` take its place. If this volume has stopped, the successor may be in use
    /// already, as the only copy that is left.
    pub fn hand_over(self: &Arc<Self>, successor: &Arc<Self>) -> Result<()> {
        let ((outcome, theirs), ours) = self.transition(|state| {
            successor.transition(|next| {
                self.volume.failure().cloned().map_or(Ok(()), Err)?;
                state.hand_over(next);
                self.successor.get_or_init(|| Arc::clone(successor));
                Ok(())
            })
        });
        successor.apply(theirs);
        self.apply(ours);
        outcome
    }
}

/// For jobs and readers.
impl Partition {
    pub(super) fn new(volume: &Arc<Volume>, meta: LogMeta) -> Arc<Self> {
        let dir = Arc::new(volume.log_dir(&meta.name));
        let settings = Arc::clone(&volume.shared.settings);
        Arc::new(Self {
            volume: Arc::clone(volume),
            id: meta.id,
            name: meta.name.clone(),
            is_replicated: meta.replicated.into(),
            successor: OnceLock::new(),
            files: Mutex::default(),
            allocator: Mutex::default(),
            dir_sync: Mutex::default(),
            state: LogState::new(meta, Arc::clone(&dir), settings).into(),
            dir,
        })
    }

    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    pub fn disk(&self) -> &Disk {
        self.volume.disk()
    }

    pub fn id(&self) -> LogId {
        self.id
    }

    pub fn name(&self) -> &PartitionName {
        &self.name
    }

    pub fn dir(&self) -> &LogDir {
        &self.dir
    }

    pub fn is_replicated(&self) -> bool {
        self.is_replicated.load(SeqCst)
    }

    /// Has plain handles refuse all changes from now on.
    pub fn note_replicated(&self) {
        self.is_replicated.store(true, SeqCst);
    }

    pub fn lock_files(&self) -> MutexGuard<'_, Published> {
        self.files.lock()
    }

    pub fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock()
    }

    /// Resolves once all that it holds now is synced in its segments. For a log that is offline,
    /// it fails once no write or sync is under way.
    pub fn flush(self: &Arc<Self>) -> Ticket<()> {
        let (promise, ticket) = ticket::pair();
        self.update(|state| state.flush(*state.ends().end(), promise));
        ticket
    }

    /// Resolves once the manifest has the log as it is now, up to what is synced.
    pub fn record(self: &Arc<Self>) -> Ticket<()> {
        self.volume.record(vec![Change::Update(Arc::clone(self))])
    }

    /// A failure takes the log offline. Whatever the sync was for, a segment's name may have been
    /// waiting for it, and the next would report no error.
    pub fn sync_dir(self: &Arc<Self>) -> Result<()> {
        let _alone = self.dir_sync.lock();
        let dir = self.dir.open(self.dir.path(), Access::Directory);
        let synced = dir.and_then(|dir| self.disk().sync(&dir));
        synced.inspect_err(|error| {
            if !error.is_out_of_descriptors() {
                self.fail(error);
            }
        })
    }

    /// Takes the log offline after a failed write or sync. A sync is never tried again.
    pub fn fail(self: &Arc<Self>, cause: &Error) {
        tracing::error!(log = %self.name, %cause, "the log has failed");
        self.update(|state| {
            state.go_offline(cause.clone());
            state.mark_dirty();
        });
    }

    /// Remembers damage that was found through `files`, unless those have been retired since.
    /// Other errors are ignored.
    pub fn note_damage(self: &Arc<Self>, files: &SegmentFiles, error: &Error) {
        if let Error::Damaged(damage) = error {
            // What was read ahead must not outlast a repair.
            files.close();
            self.update(|state| {
                if !files.is_retired() {
                    state.note_damage(damage);
                }
            });
        }
    }

    /// For a log that will have no more news. Its watcher may hold it, and keep it alive for ever.
    pub fn drop_watcher(self: &Arc<Self>) {
        drop(self.update(|state| state.set_watcher(None)));
    }

    /// Waits for whoever is at the files of a log that is offline, and closes them.
    pub(super) fn close_files(self: &Arc<Self>) {
        drop(self.allocator.lock());
        for files in self.update(|state| state.close_segments(None)) {
            files.wait_for_readers();
            files.close();
        }
    }
}
