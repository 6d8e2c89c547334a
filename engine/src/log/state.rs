//! The state machine of a running log.
//!
//! A batch comes in by [`LogState::append`], and is acknowledged by [`LogState::handle_durable`] and
//! nowhere else. The `handle_*` methods take the results of I/O, and the `next_*` methods say what
//! the I/O is to be.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::cleanup::CleanupPolicy;
use super::damage::{Holes, KnownDamage};
use super::ends::{Ends, LogEnd};
use super::incoming::{Admission, Incoming, Origin, Produced, check_epoch};
use super::meta::{Extent, LogMeta, LogPosition, Progress};
use super::open_segments::{OpenSegments, SegmentSync, SegmentWrite};
use super::pipeline::{Io, Load, Pipeline};
use super::producer::{CommittedProducers, Producers};
use super::segment::{DirtyFile, LogDir, Segment, SegmentFiles};
use super::space::{Ahead, Reservation, Space};
use super::status::{Appended, Bounds, Health};
use super::tail::{BufferRequest, Cached, SlabId, Stay, Tail};
use super::waiters::{Answers, Reader, Waiters, Watcher};
use crate::config::{Durability, Settings};
use crate::error::{Damage, Error, Result};
use crate::format::journal::Place;
use crate::fs::Buffer;
use crate::ids::{Epoch, Offset};
use crate::ticket::Promise;

const ALL_SEGMENTS: Range<Offset> = Offset::ZERO..Offset::new(u64::MAX);

/// What must happen elsewhere after a change.
#[must_use]
pub(crate) struct Effects {
    pub io: Io,
    /// Whether it waits for a round of the journal, new or not.
    pub is_in_journal: bool,
    pub prepares_space: bool,
    /// The log has just come to need a checkpoint.
    pub is_newly_dirty: bool,
    /// An append that was refused as busy may get another answer now.
    pub has_room: bool,
    pub answers: Answers,
}

pub(crate) enum Placement<T> {
    Done(T),
    /// Nothing has changed. Try again once this is reserved.
    NeedsSpace(Reservation),
}

/// A change to the files that the manifest must have before it is made.
pub(crate) enum Intent {
    Truncate(Box<LogMeta>),
    Swap(Box<Progress>),
}

/// Whether a checkpoint has something to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dirt {
    Clean,
    Unlisted,
    Listed,
}

pub(crate) struct LogState {
    settings: Arc<Settings>,
    /// The log up to its end, durable or not.
    meta: LogMeta,
    ends: Ends,
    tail: Tail,
    producers: Producers,
    pipeline: Pipeline,
    space: Space,
    segments: OpenSegments,
    waiters: Waiters,
    cleanup: CleanupPolicy,
    intent: Option<Intent>,
    /// The start in the manifest. The one in `meta` rises first.
    durable_start: Offset,
    /// What was written from here on has only just gone through the page cache.
    warm_from: Offset,
    /// Of the last batch.
    origin: Origin,
    /// How many jobs that exclude appends are queued or under way.
    pauses: usize,
    damage: KnownDamage,
    offline: Option<Error>,
    dirt: Dirt,
    has_room: bool,
}

/// What it is, and where it stands.
impl LogState {
    /// A log that the manifest has up to its end.
    pub fn new(mut meta: LogMeta, dir: Arc<LogDir>, settings: Arc<Settings>) -> Self {
        if !meta.replicated {
            meta.high_watermark = meta.offsets.end;
        }
        let ends = Ends::new(&meta);
        Self {
            settings,
            tail: Tail::default(),
            producers: Producers::new(&meta.producers),
            pipeline: Pipeline::new(&ends),
            space: Space::default(),
            segments: OpenSegments::new(dir),
            waiters: Waiters::default(),
            cleanup: CleanupPolicy::default(),
            intent: None,
            durable_start: meta.offsets.start,
            warm_from: meta.offsets.end,
            origin: Origin::Producer,
            pauses: 0,
            damage: KnownDamage::default(),
            offline: None,
            dirt: Dirt::Clean,
            has_room: false,
            ends,
            meta,
        }
    }

    pub fn meta(&self) -> &LogMeta {
        &self.meta
    }

    pub fn ends(&self) -> &Ends {
        &self.ends
    }

    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    pub fn cleanup(&self) -> &CleanupPolicy {
        &self.cleanup
    }

    pub fn durable_start(&self) -> Offset {
        self.durable_start
    }

    pub fn bounds(&self) -> Bounds {
        bounds(&self.meta, &self.ends, &self.producers)
    }

    pub fn health(&self) -> Health {
        Health {
            loss: self.meta.loss,
            damage: self.damage.get().cloned(),
            offline: self.offline.clone(),
        }
    }

    pub fn check_online(&self) -> Result<()> {
        self.offline.clone().map_or(Ok(()), Err)
    }

    /// Whether it is online, with no damage found.
    pub fn is_sound(&self) -> bool {
        self.offline.is_none() && self.damage.get().is_none()
    }

    /// The bad batches, once a survey has found them.
    pub fn holes(&self) -> Option<&Holes> {
        self.damage.holes(&self.meta)
    }

    /// The segment of each repair so far.
    pub fn repaired(&self) -> &[Offset] {
        self.damage.repaired()
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.offline, Some(Error::Deleted { .. }))
    }

    pub fn is_paused(&self) -> bool {
        self.pauses > 0
    }

    /// The bytes that it holds and that are not durable yet, and where the last of them came from.
    pub fn queued(&self) -> (usize, Origin) {
        match self.offline {
            None => (self.ends.queued_bytes(), self.origin),
            Some(_) => (0, self.origin),
        }
    }

    pub fn take_effects(&mut self, load: Load) -> Effects {
        let (mut io, mut prepares_space) = (Io::default(), false);
        self.waiters.answer_appends(self.ends.durable().offset());
        if let Some(reason) = &self.offline {
            self.waiters.fail(reason);
            // Whoever flushes a failed log is about to change its files.
            if self.pipeline.is_quiet() {
                self.waiters.fail_flushes(reason);
                self.segments.note_clean(None);
            }
        } else {
            io = self.pipeline.poll(&self.ends, load, &self.settings);
            prepares_space = self.space.poll(&self.meta);
            let done = self.ends.written().bytes.min(self.ends.durable().bytes);
            let kept_bytes = match self.tail.stay(self.origin, self.ends.end(), &self.settings) {
                Stay::Brief => 0,
                Stay::Long => self.settings.log_cache_bytes(self.meta.replicated),
            };
            self.tail.release(done, kept_bytes);
            self.waiters.answer_flushes(&self.ends);
            (self.waiters).answer_readers(|| bounds(&self.meta, &self.ends, &self.producers));
        }
        let is_newly_dirty = self.dirt == Dirt::Unlisted;
        if is_newly_dirty {
            self.dirt = Dirt::Listed;
        }
        Effects {
            io,
            is_in_journal: self.pipeline.is_in_journal(),
            prepares_space,
            is_newly_dirty,
            has_room: std::mem::take(&mut self.has_room),
            answers: self.waiters.take_answers(),
        }
    }
}

/// From an append to its acknowledgement.
impl LogState {
    pub fn admit<'a>(&self, produced: &Produced<'a>, now: i64) -> Result<Admission<'a>> {
        produced.admit(&self.meta, &self.producers, now)
    }

    /// Puts a batch at the log's end, at the time of day `now`. After an error nothing has changed.
    pub fn append(
        &mut self,
        batch: &Incoming,
        (now, load): (i64, Load),
        allocate: impl FnOnce(BufferRequest) -> Result<(Buffer, SlabId)>,
    ) -> Result<Placement<()>> {
        let size = batch.bytes.len();
        let space = Reservation::for_batch(&self.meta, batch.base..batch.end, size as u32);
        if !self.space.covers(&space) {
            return Ok(Placement::NeedsSpace(space));
        }
        let at = LogPosition {
            segment: space.segment,
            position: space.needed.start,
            ..self.meta.end()
        };
        if let Some(request) = self.tail.needs(
            at,
            size,
            self.settings.direct_write_bytes() / 2,
            self.tail
                .stay(batch.origin, self.ends.end(), &self.settings),
        ) {
            (self.tail).grow(allocate(request)?, request.is_aligned, at, *self.ends.end());
        }

        let meta = &mut self.meta;
        if (meta.offsets.check_continues(batch.base, batch.epoch)).is_err() {
            self.ends.note_discontinuity();
        }
        if space.is_new {
            meta.roll(space.segment);
        }
        meta.offsets.push(batch.base, batch.end, batch.epoch);
        (meta.active).push(batch.end, size, batch.timestamp, &meta.config);
        meta.active.note_written(now);
        if let Some(event) = batch.event {
            self.producers.push(&mut meta.producers, event);
        }
        self.ends.push(meta, size);
        self.tail.push(&batch.stamp, batch.bytes, self.ends.end());
        self.pipeline.note_append(size, load);
        if space.is_new && space.segment != at.offset {
            // Such a name would not show recovery that the segment before it is whole.
            self.pipeline.keep_from_journal(&self.ends);
        }
        self.origin = batch.origin;
        self.mark_dirty();
        Ok(Placement::Done(()))
    }

    /// Has `promise` resolved once `appended` is durable.
    pub fn await_durable(&mut self, appended: Appended, promise: Promise<Appended>) {
        self.waiters.add_append(appended, promise);
    }

    /// The entries that a round should take, unless the log has since come to be bulk, or has
    /// nothing left to commit. Then it has left the journal's queue.
    pub fn next_entries(
        &mut self,
        load: Load,
    ) -> Option<impl Iterator<Item = (Place, &[u8])> + Clone> {
        if self.queued().0 == 0 || self.pipeline.is_bulk(&self.ends, load) {
            self.pipeline.leave_journal();
            return None;
        }
        let (log, generation) = (self.meta.id, self.meta.generation);
        let runs = self.tail.runs_after(self.ends.durable());
        Some(runs.map(move |(segment, position, bytes)| {
            let place = Place {
                log,
                generation,
                segment,
                position,
            };
            (place, bytes)
        }))
    }

    /// Notes that a round has taken those entries, and returns where they end.
    pub fn handle_gathered(&mut self) -> LogEnd {
        self.pipeline.note_journalled(self.ends.end());
        *self.ends.end()
    }

    /// A full journal slows appends down, but never stops them.
    pub fn handle_journal_full(&mut self) {
        self.pipeline.skip_journal(&self.ends);
    }

    pub fn handle_journalled(&mut self, end: &LogEnd) {
        self.pipeline.leave_journal();
        self.handle_durable(end);
    }

    /// The write that [`Effects`] asked for; `None` if the log has failed since. Either
    /// [`handle_written`](Self::handle_written) or [`end_write`](Self::end_write) must follow.
    pub fn next_write(&self, enough_bytes: usize, may_be_direct: bool) -> Option<SegmentWrite> {
        let direct_min = match may_be_direct {
            // The page cache would first have to read the block in which that write ended.
            true if self.pipeline.was_last_write_direct() => 1,
            true => self.settings.direct_write_bytes(),
            false => usize::MAX,
        };
        let unwritten = self
            .tail
            .unwritten(self.ends.written(), enough_bytes, direct_min)?;
        let base = unwritten.end.position.segment;
        Some(SegmentWrite {
            files: self.segments.get(base),
            dirty: self.segments.dirty(base),
            buffered: unwritten.buffered,
            direct: unwritten.direct,
            end: unwritten.end,
        })
    }

    pub fn handle_written(&mut self, end: LogEnd, file: DirtyFile, was_direct: bool) {
        self.end_write();
        self.ends.advance_written(end);
        if file.is_over_limit() {
            self.pipeline.sync_before_writing(&end);
        }
        self.segments.note_dirty(end.position.segment, file);
        self.pipeline.note_written(was_direct);
        if was_direct {
            self.warm_from = end.offset();
        }
        self.acknowledge_written();
    }

    pub fn end_write(&mut self) {
        self.pipeline.end_write();
    }

    /// The sync that [`Effects`] asked for: where it ends, and its segments.
    pub fn next_sync(&self) -> Result<(LogEnd, Vec<SegmentSync>)> {
        self.check_online()?;
        let (from, end) = (self.ends.synced().position, *self.ends.written());
        let segments = (self.meta.segments().rev())
            .skip_while(|segment| segment.base > end.position.segment)
            .take_while(|segment| segment.base >= from.segment);
        let syncs = segments.map(|segment| SegmentSync {
            files: self.segments.get(segment.base),
            dirty: self.segments.dirty(segment.base),
            len: self.written_extent(segment).len,
            is_sealed: segment.base < end.position.segment,
        });
        Ok((end, syncs.collect()))
    }

    /// Returns whether the manifest must be written before [`end_sync`](Self::end_sync).
    pub fn handle_synced(&mut self, end: LogEnd) -> Result<bool> {
        self.check_online()?;
        self.ends.advance_synced(end);
        let is_behind = end.is_before(self.ends.written());
        (self.segments).note_clean(is_behind.then_some(end.position.segment));
        self.settle_producers();
        Ok(self.ends.needs_manifest())
    }

    /// Ends a sync, which has made all up to `end` durable, or with `None` has failed. Returns
    /// whether it stood in for the journal.
    pub fn end_sync(&mut self, end: Option<&LogEnd>) -> bool {
        self.pipeline.end_sync();
        if let Some(end) = end {
            self.handle_durable(end);
            self.acknowledge_written();
        }
        end.is_some() && self.pipeline.is_skipping_journal()
    }

    /// In page-cache mode, what is written counts as durable.
    fn acknowledge_written(&mut self) {
        let is_enough = self.settings.durability == Durability::PageCache;
        if is_enough && !self.ends.has_unrecorded_discontinuity() {
            self.handle_durable(&self.ends.written().clone());
        }
    }

    /// Acknowledges all up to `end`. The tickets are gathered by [`take_effects`](Self::take_effects),
    /// and resolved once the log's lock is released.
    fn handle_durable(&mut self, end: &LogEnd) {
        if self.offline.is_some() || !self.ends.advance_durable(end) {
            return;
        }
        if !self.meta.replicated {
            self.meta.high_watermark = end.offset();
            self.settle_producers();
        }
        self.waiters.announce_durable();
        self.has_room = true;
    }

    /// The process is out of descriptors. No write or sync starts until a flush, or `resume`.
    pub fn postpone(&mut self, cause: &Error) {
        self.pipeline.set_postponed(true);
        if self.offline.is_none() {
            self.waiters.fail_flushes(cause);
        }
    }

    pub fn resume(&mut self) {
        self.pipeline.set_postponed(false);
    }

    /// The cache wants its slabs back, up to `slab`.
    pub fn handle_eviction(&mut self, slab: SlabId) {
        if let Some(bytes) = self.tail.evict(slab) {
            self.pipeline.want_written(bytes);
        }
    }
}

/// Space in the segments.
impl LogState {
    /// The segment that has space reserved, and where that ends.
    pub fn reserved(&self) -> Option<(Offset, u32)> {
        self.space.reserved()
    }

    /// With `None`, no batch is appended until space is reserved again.
    pub fn set_reserved(&mut self, reserved: Option<(Offset, u32)>) {
        self.space.set_reserved(reserved);
    }

    /// How many more bytes of batches the active segment has space for.
    pub fn reserved_bytes(&self) -> usize {
        self.space.free_bytes(&self.meta)
    }

    /// What must be reserved before a batch of `size` bytes can be appended, if anything.
    pub fn missing_space(&self, size: usize) -> Option<Reservation> {
        self.space.missing(&self.meta, size)
    }

    pub fn space_ahead(&self) -> Option<Ahead> {
        (self.space.ahead(&self.meta)).filter(|_| self.offline.is_none())
    }

    /// Seals the active segment. The file of the next, named for the log's end, has been made.
    pub fn roll(&mut self) {
        self.meta.roll(self.meta.offsets.end);
        self.ends.roll(&self.meta);
        self.mark_dirty();
    }
}

/// What readers need.
impl LogState {
    /// The batches from the one that holds `offset`, as [`Tail::read`] gives them, unless they
    /// are only in a segment.
    pub fn read_cached(
        &self,
        offset: Offset,
        limit: Offset,
        max_bytes: usize,
    ) -> Option<(Cached, Option<Offset>)> {
        self.tail.note_read(self.ends.end());
        let is_cached = self.tail.covers(offset, self.meta.offsets.end);
        is_cached.then(|| self.tail.read(offset, limit, max_bytes))
    }

    /// Cached batches from the one that holds `offset`, as [`Tail::view`] gives them.
    pub fn view_cached(&self, offset: Offset, max_bytes: usize) -> Option<(Bytes, Offset)> {
        let is_cached = self.tail.covers(offset, self.meta.offsets.end);
        is_cached.then(|| self.tail.view(offset, max_bytes))?
    }

    /// Whether the batch that holds `offset` is in our cache, or was a moment ago put in the kernel's.
    pub fn is_warm(&self, offset: Offset) -> bool {
        self.tail.covers(offset, self.meta.offsets.end)
            || (offset >= self.warm_from && !self.segments.is_any_closed())
    }

    pub fn segment_files(&self, base: Offset) -> Arc<SegmentFiles> {
        self.segments.get(base)
    }

    /// How much of `segment`, which has been begun, is in its file.
    pub fn written_extent(&self, segment: &Segment) -> Extent {
        let written = self.ends.written().position;
        match segment.base == written.segment {
            true => Extent {
                may_overhang: false,
                base: segment.base,
                len: written.position,
                end: written.offset,
            },
            false => self.meta.extent_of(segment),
        }
    }

    pub fn add_reader(&mut self, reader: Reader) {
        match self.offline.clone() {
            Some(reason) => reader.promise.resolve(Err(reason)),
            None => self.waiters.add_reader(reader, self.bounds()),
        }
    }

    /// Remembers the first damage that is found.
    pub fn note_damage(&mut self, damage: &Damage) {
        if self.damage.note(damage) {
            tracing::error!(%damage, "found damage");
            self.waiters.wake_watcher();
        }
    }
}

/// What its replicator sets.
impl LogState {
    /// Notes that `epoch` starts at the log's end, which is returned.
    pub fn begin_epoch(&mut self, epoch: Epoch) -> Result<Offset> {
        self.check_online()?;
        if self.is_paused() {
            return Err(Error::Busy);
        }
        check_epoch(&self.meta.offsets, Some(epoch))?;
        let end = self.meta.offsets.end;
        self.edit_meta().offsets.epochs.note(epoch, end);
        Ok(end)
    }

    pub fn raise_high_watermark(&mut self, offset: Offset) {
        let offset = offset.min(self.meta.offsets.end);
        if self.meta.replicated && self.offline.is_none() && offset > self.meta.high_watermark {
            self.edit_meta().high_watermark = offset;
            self.settle_producers();
        }
    }

    pub fn cleanup_mut(&mut self) -> &mut CleanupPolicy {
        &mut self.cleanup
    }

    /// The caller drops the old one once the log's lock is released.
    pub fn set_watcher(&mut self, watcher: Option<Watcher>) -> Option<Watcher> {
        self.waiters.set_watcher(watcher)
    }
}

/// Checkpoints and jobs.
impl LogState {
    /// For a change that leaves the ends where they are. The next checkpoint records it.
    pub fn edit_meta(&mut self) -> &mut LogMeta {
        self.mark_dirty();
        &mut self.meta
    }

    /// The same for what it knows of damage, which no checkpoint records.
    pub fn edit_damage(&mut self) -> &mut KnownDamage {
        self.waiters.wake_watcher();
        &mut self.damage
    }

    /// The same for the producers. `edit` returns whether it changed anything.
    pub fn edit_producers(
        &mut self,
        edit: impl FnOnce(&mut Producers, &mut CommittedProducers) -> bool,
    ) -> bool {
        let has_changed = edit(&mut self.producers, &mut self.meta.producers);
        if has_changed {
            self.mark_dirty();
            self.settle_producers();
        }
        has_changed
    }

    /// Lets `elapsed` pass for its aside files, and returns the names of those that have expired.
    pub fn age_aside_files(&mut self, elapsed: Duration, age_max: Duration) -> Vec<String> {
        let has_aged = self.meta.aside.grow_older(elapsed);
        let expired = self.meta.aside.take_expired(age_max);
        if has_aged || !expired.is_empty() {
            self.mark_dirty();
        }
        expired
    }

    /// Brings the producers in `meta` up to what is both committed and synced.
    #[inline]
    fn settle_producers(&mut self) {
        let meta = &mut self.meta;
        let end = meta.high_watermark.min(self.ends.synced().offset());
        if self.producers.can_settle(end) {
            for abort in self.producers.settle(&mut meta.producers, end) {
                let base = meta.segment_of(abort.marker_offset()).base;
                if let Some(segment) = meta.segment_mut(base) {
                    segment.aborts.push(abort);
                }
            }
        }
    }

    pub fn mark_dirty(&mut self) {
        if self.dirt == Dirt::Clean {
            self.dirt = Dirt::Unlisted;
        }
    }

    pub fn begin_checkpoint(&mut self) {
        self.dirt = Dirt::Clean;
        self.warm_from = self.warm_from.max(self.ends.written().offset());
    }

    /// How far a checkpoint syncs the log. Bulk appends are on their way to a sync anyway.
    pub fn checkpoint_goal(&self) -> LogEnd {
        match self.pipeline.is_skipping_journal() {
            true => *self.pipeline.journalled(),
            false => *self.ends.end(),
        }
    }

    /// Has `promise` resolved once all up to `goal` is synced. If the log is offline, it fails once
    /// no write or sync is under way.
    pub fn flush(&mut self, goal: LogEnd, promise: Promise<()>) {
        self.resume();
        self.pipeline.want_synced(&goal);
        self.waiters.add_flush(goal, promise);
    }

    /// The log up to what is synced.
    pub fn snapshot(&self) -> LogMeta {
        let (mut meta, synced) = (self.meta.clone(), self.ends.synced());
        meta.rewind(synced.position);
        meta.active.peak = synced.peak;
        meta
    }

    /// What the manifest should say of it now; `None` once it is deleted.
    pub fn manifest_entry(&self) -> Option<LogMeta> {
        let entry = match &self.intent {
            _ if self.is_deleted() => return None,
            None => self.snapshot(),
            Some(Intent::Truncate(meta)) => LogMeta::clone(meta),
            Some(Intent::Swap(progress)) => {
                let mut meta = self.snapshot();
                meta.take_progress(progress);
                meta
            }
        };
        Some(entry)
    }

    /// The manifest has an entry of `generation` with this start and end.
    pub fn handle_recorded(&mut self, generation: u64, start: Offset, end: LogPosition) {
        if generation != self.meta.generation {
            return;
        }
        if !self.ends.advance_recovery_point(end) && self.offline.is_none() {
            self.mark_dirty();
        }
        if start > self.durable_start {
            self.durable_start = start;
            self.waiters.wake_watcher();
        }
    }

    /// Whether a truncation or a swap has its files in hand.
    pub fn is_changing_files(&self) -> bool {
        self.intent.is_some() || self.meta.is_truncating || self.meta.compacted.swapping.is_some()
    }

    pub fn set_intent(&mut self, intent: Intent) {
        self.intent = Some(intent);
    }

    pub fn pause(&mut self) {
        self.pauses += 1;
    }

    pub fn unpause(&mut self) {
        self.pauses -= 1;
        self.has_room = true;
    }

    /// Makes `to`, which has a synced copy of its files, the log. This one is left refusing all as
    /// busy, so that whoever has just come to it tries again.
    pub fn hand_over(&mut self, to: &mut Self) {
        to.meta = LogMeta {
            generation: to.meta.generation,
            disk_id: to.meta.disk_id,
            aside: std::mem::take(&mut to.meta.aside),
            ..self.meta.clone()
        };
        std::mem::swap(&mut self.producers, &mut to.producers);
        std::mem::swap(&mut self.cleanup, &mut to.cleanup);
        to.pauses += std::mem::take(&mut self.pauses);
        to.mark_dirty();
        self.waiters.hand_over(&mut to.waiters);
        self.go_offline(Error::Busy);
    }

    /// Keeps the first reason, unless the log is now gone for good.
    pub fn go_offline(&mut self, reason: Error) {
        if let Error::Damaged(damage) = &reason {
            self.damage.note(damage);
        }
        let is_final = matches!(reason, Error::Deleted { .. } | Error::Closed);
        if self.offline.is_none() || is_final {
            self.offline = Some(reason);
            self.tail = Tail::default();
            self.waiters.wake_watcher();
            self.has_room = true;
        }
    }

    /// Moves the start up, and returns the handles of the segments that lie wholly below it.
    pub fn raise_start(&mut self, start: Offset, dir: &LogDir) -> Result<Vec<Arc<SegmentFiles>>> {
        let (bounds, synced) = (self.bounds(), self.ends.synced().position);
        let end = bounds.high_watermark.min(synced.offset);
        if start > end {
            return Err(Error::OutOfRange {
                offset: start,
                start: bounds.start,
                end,
            });
        }
        if start > bounds.start {
            self.waiters.wake_watcher();
        }
        // Even if the start stays, a roll may have left a segment wholly below it.
        let removed = (self.edit_meta()).raise_start(start.max(bounds.start), synced.segment);
        let is_gone = |damage: &Damage| {
            (removed.iter()).any(|segment| dir.log_path(segment.base) == damage.path)
        };
        if self.damage.forget_if(is_gone) {
            self.waiters.wake_watcher();
        }
        self.tail.release_below(self.meta.first_base());
        Ok(self.segments.retire(Offset::ZERO..self.meta.first_base()))
    }

    /// Keeps readers from the files of the segments in `bases`, or with `None` of all, until
    /// [`reopen_segments`](Self::reopen_segments). Returns the handles that are out.
    pub fn close_segments(&mut self, bases: Option<Range<Offset>>) -> Vec<Arc<SegmentFiles>> {
        self.segments.close(bases.unwrap_or(ALL_SEGMENTS))
    }

    pub fn reopen_segments(&mut self) {
        self.segments.reopen();
    }

    /// Takes in the cleaner's progress, and with it any segment that has been swapped in.
    pub fn handle_cleaned(&mut self, progress: &Progress) {
        self.intent = None;
        self.edit_meta().take_progress(progress);
        if let Some(new) = &progress.replacement {
            self.tail.release_below(new.end);
        }
    }

    /// Starts again from the truncated `meta`, which the manifest has. No write or sync is under
    /// way. Unless it `heals`, damage in what is left stays known.
    pub fn restart(&mut self, mut meta: LogMeta, heals: bool, dir: &LogDir) {
        // The high watermark may have risen since `meta` was made.
        meta.high_watermark = match meta.replicated {
            true => (self.meta.high_watermark).clamp(meta.offsets.start, meta.offsets.end),
            false => meta.offsets.end,
        };
        (self.damage).forget_if(|damage| heals || !meta.holds(dir.path(), damage));
        self.ends.restart(&meta);
        self.pipeline.restart(&self.ends);
        self.producers = Producers::new(&meta.producers);
        (self.tail, self.space) = Default::default();
        (self.intent, self.offline) = (None, None);
        (self.durable_start, self.warm_from) = (meta.offsets.start, meta.offsets.end);
        *self.edit_meta() = meta;
        self.waiters.wake_watcher();
    }
}

fn bounds(meta: &LogMeta, ends: &Ends, producers: &Producers) -> Bounds {
    let (start, high_watermark) = (meta.offsets.start, meta.high_watermark);
    Bounds {
        start,
        last_stable: producers.last_stable(high_watermark).max(start),
        high_watermark,
        durable_end: ends.durable().offset(),
        end: meta.offsets.end,
    }
}
