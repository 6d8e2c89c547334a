//! One partition's log.

#[cfg(test)]
#[cfg(feature = "sim")]
mod mishaps;
mod moving;
mod replica;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;

pub use self::replica::ReplicaLog;
use super::claim::Permit;
use super::shared::Shared;
use super::submit::Submit;
use crate::config::{LogConfig, within};
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::format::batch::Batch;
use crate::ids::{DiskId, Epoch, LogId, Offset, PartitionName};
use crate::jobs::{self, Appends, IfMoved};
use crate::log::meta::LogMeta;
use crate::log::producer::ProducerStatus;
use crate::log::{Appended, Bounds, Health, Isolation, Origin, Reader};
use crate::read::{self, Records, TimeSearch, TimedOffset, Visibility};
use crate::ticket::{self, Ticket};
use crate::volume::Partition;

/// One partition's log. Clones share it.
///
/// An append copies its batch. It does I/O on the caller's thread only in page-cache mode, at a
/// roll, or when no space has been reserved ahead for it. A read may wait for the disk.
/// Whatever needs a sync returns a [`Ticket`].
///
/// It does not keep its [`Engine`](crate::Engine) open.
///
/// A [replicated](Self::is_replicated) log is changed only through its [`ReplicaLog`], whether or
/// not its replicator is running. Any other handle can read, [flush](Self::flush) and
/// [roll](Self::roll) it, and fails at all else with [`Error::Replicated`].
#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
    partition: Arc<Partition>,
    /// Set inside a [`ReplicaLog`].
    permit: Option<Permit>,
}

/// What it is, and where it stands.
impl Log {
    pub(super) fn new(shared: &Arc<Shared>, partition: Arc<Partition>) -> Self {
        Self {
            shared: Arc::clone(shared),
            partition,
            permit: None,
        }
    }

    fn may_change(&self) -> bool {
        (self.permit.as_ref()).map_or(!self.is_replicated(), Permit::is_valid)
    }

    fn check_may_change(&self) -> Result<()> {
        let refusal = || Error::Replicated {
            name: self.name().clone(),
        };
        self.may_change().then_some(()).ok_or_else(refusal)
    }

    /// Whether it is a replica, whose high watermark a replicator moves.
    pub fn is_replicated(&self) -> bool {
        self.partition.is_replicated() || self.partition.current().is_replicated()
    }

    /// Its topic and partition index.
    pub fn name(&self) -> &PartitionName {
        self.partition.name()
    }

    /// Tells it from any other log that has had its name.
    pub fn id(&self) -> LogId {
        self.partition.id()
    }

    /// The directory of its segments.
    pub fn dir(&self) -> PathBuf {
        self.partition.current().dir().path().to_owned()
    }

    /// Tells this copy of the log from one that stands in for it elsewhere. In an engine that has
    /// only ever had one directory, it is the [engine's](crate::Engine::disk_id).
    pub fn disk_id(&self) -> DiskId {
        let own = self.partition.current_state().meta().disk_id;
        own.unwrap_or(self.partition.current().volume().id())
    }

    /// Whether its disk has failed while the engine goes on with others, or the disk that it was
    /// being moved from has. It is then offline until the engine is opened again.
    pub fn is_disk_out(&self) -> bool {
        self.shared.volumes().is_log_out(self.partition.current())
    }

    /// Its settings.
    pub fn config(&self) -> LogConfig {
        self.partition.current_state().meta().config
    }

    /// Its offsets at this moment.
    pub fn bounds(&self) -> Bounds {
        self.partition.current_state().bounds()
    }

    /// The bytes of its segments.
    pub fn size_bytes(&self) -> u64 {
        let state = self.partition.current_state();
        state.meta().segments().map(|it| u64::from(it.len)).sum()
    }

    /// How far it is compacted: below this, no key has more than one record.
    pub fn compacted_to(&self) -> Offset {
        let state = self.partition.current_state();
        state
            .meta()
            .compacted
            .clean_to
            .max(state.meta().offsets.start)
    }

    /// What is known to be wrong with it.
    pub fn health(&self) -> Health {
        self.partition.current_state().health()
    }

    /// The idempotent and transactional producers that it knows, in order of their ids.
    pub fn producers(&self) -> Vec<ProducerStatus> {
        self.partition.current_state().producers().statuses()
    }

    /// Its epoch cache at this moment.
    pub fn epochs(&self) -> Epochs {
        self.partition.current_state().meta().offsets.epochs.clone()
    }

    /// Like [`epochs`](Self::epochs), but from the last deleted record on, if its epoch is known. So
    /// a log that retention has emptied can still be compared with another copy.
    pub fn lineage(&self) -> Epochs {
        self.partition.current_state().meta().offsets.lineage()
    }

    /// The epoch of its last batch; `None` if it holds no batch.
    pub fn last_epoch(&self) -> Option<Epoch> {
        let state = self.partition.current_state();
        let offsets = &state.meta().offsets;
        offsets.last_epoch.filter(|_| !offsets.is_empty())
    }

    /// The greatest known epoch up to `epoch`, and where it ends. See [`Epochs::end_of`].
    pub fn end_of_epoch(&self, epoch: Epoch) -> Option<(Epoch, Offset)> {
        let state = self.partition.current_state();
        let offsets = &state.meta().offsets;
        offsets.epochs.end_of(epoch, offsets.end)
    }
}

/// Appending and reading.
impl Log {
    /// Waits for room and gives the batch its offsets. The ticket resolves once it is durable.
    /// Batches submitted before an earlier ticket resolves share its sync, or the next.
    ///
    /// A batch that names its producer must be the next in that producer's sequence, or a
    /// [retry](Appended::is_duplicate) of one of its last five.
    pub fn submit(&self, batch: Batch) -> Submit<'_> {
        Submit { log: self, batch }
    }

    /// Like [`submit`](Self::submit), but fails with [`Error::Busy`] rather than wait for room.
    pub fn try_submit(&self, batch: &Batch) -> Result<Ticket<Appended>> {
        self.check_may_change()?;
        self.partition.attempt(|log| {
            let (promise, ticket) = ticket::pair();
            log.append(batch, Some(promise)).map(|_| ticket)
        })
    }

    /// Appends a batch and blocks until it is durable. This is the quickest way for a lone
    /// writer, whose own thread then does the journal write.
    pub fn append(&self, batch: Batch) -> Result<Appended> {
        self.check_may_change()?;
        match self.partition.attempt(|log| log.append_and_wait(&batch)) {
            Err(Error::Busy) => self.submit(batch).blocking()?.blocking(),
            answer => answer,
        }
    }

    /// Notes that `epoch` starts at the log's end, which is returned. Later appends carry it.
    pub fn begin_epoch(&self, epoch: Epoch) -> Result<Offset> {
        self.check_may_change()?;
        within("epoch", epoch.get().into(), 0..=Epoch::MAX.get().into())?;
        self.partition
            .update_current(|state| state.begin_epoch(epoch))
    }

    /// Appends another log's batches with their offsets and epochs, which may leave gaps, and
    /// returns the new end. `follows` must be the log's end. Only a
    /// [filler](crate::BatchHeader::is_filler) may begin below that, and is shortened to fit.
    ///
    /// Bad batches are refused together, and [`Error::Busy`] appends nothing. After any other error,
    /// such as a full disk, the first few may have been appended.
    pub fn try_append_copied(&self, follows: Offset, batches: Bytes) -> Result<Offset> {
        self.check_may_change()?;
        self.partition
            .attempt(|log| log.append_copied(follows, batches.clone()))
    }

    /// Ready when [`try_submit`](Self::try_submit) would not be [`Error::Busy`].
    pub fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_room_for(Origin::Producer, context)
    }

    /// Ready when [`try_append_copied`](Self::try_append_copied) would not be [`Error::Busy`].
    pub fn poll_room_to_copy(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_room_for(Origin::Leader, context)
    }

    fn poll_room_for(&self, origin: Origin, context: &mut Context<'_>) -> Poll<()> {
        loop {
            let log = self.partition.current();
            let room = log.poll_room(origin, context);
            if Arc::ptr_eq(log, log.current()) {
                return room;
            }
        }
    }

    /// Reads whole batches below the high watermark, from the one that holds `from` or the next
    /// after a gap. So the first may begin before `from`; [`Records::data`] leaves those records out.
    ///
    /// It returns as many as fit `max_bytes` and lie in one segment, and at least one. So to read
    /// everything, go on from [`Records::next_offset`] until the result is empty. From the high
    /// watermark to the log's end there is nothing to read, and no error. Before the log's start or
    /// past its end, it fails with [`Error::OutOfRange`].
    ///
    /// It reads as [`Isolation::ReadUncommitted`], so even [`Records::data`] has the records of open
    /// and aborted transactions. To leave those out, use [`read_isolated`](Self::read_isolated).
    ///
    /// Each batch from the disk is checked before it is served. A read ends before a bad one, and
    /// the read that begins there fails with [`Error::Damaged`].
    pub fn read(&self, from: Offset, max_bytes: usize) -> Result<Records> {
        self.partition
            .attempt(|log| read::read(log, from, max_bytes, Visibility::Committed))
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
        self.partition
            .attempt(|log| read::read(log, from, max_bytes, visibility))
    }

    /// Like [`read_isolated`](Self::read_isolated), but leaves out the empty batches that
    /// compaction leaves, which some Kafka clients cannot step over. It reads on across segments
    /// until it has a record, or has reached the end and has only a [filler](Records::filler).
    pub fn read_skipping_empty(
        &self,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Records> {
        Records::skipping_empty(from, max_bytes, |from, max_bytes| {
            self.read_isolated(from, max_bytes, isolation)
        })
    }

    /// Like [`read`](Self::read), up to the log's end. What it returns may be lost or truncated yet.
    pub fn read_to_end(&self, from: Offset, max_bytes: usize) -> Result<Records> {
        self.partition
            .attempt(|log| read::read(log, from, max_bytes, Visibility::Everything))
    }

    /// Whether a read from `from` should not have to wait for the disk, as those records are in
    /// memory or were written a moment ago. Give any other read a thread that may block.
    pub fn is_warm(&self, from: Offset) -> bool {
        self.is_warm_isolated(from, Isolation::ReadUncommitted)
    }

    /// Like [`is_warm`](Self::is_warm), for [`read_isolated`](Self::read_isolated), which may also
    /// need the files that list aborted transactions.
    pub fn is_warm_isolated(&self, from: Offset, isolation: Isolation) -> bool {
        read::is_warm(self.partition.current(), from, isolation)
    }

    /// Resolves once a read at `isolation` reaches past `offset`, or with an error once the log
    /// is offline, deleted or closed. Dropping the ticket ends the wait.
    pub fn wait_past(&self, offset: Offset, isolation: Isolation) -> Ticket<Bounds> {
        let (promise, ticket) = ticket::pair();
        let reader = Reader {
            offset,
            isolation,
            promise,
        };
        self.partition
            .update_current(|state| state.add_reader(reader));
        ticket
    }
}

/// Searching by time, among the records from the log's start up to what `isolation` lets a
/// consumer read. Those with no timestamp, or a negative one, are never found. A search may wait
/// for the disk.
impl Log {
    /// The first record whose timestamp is at least `millis`.
    pub fn offset_at_time(&self, millis: i64, isolation: Isolation) -> Result<Option<TimedOffset>> {
        self.partition
            .attempt(|log| TimeSearch::new(log, isolation)?.first_from(millis))
    }

    /// The first record with the greatest timestamp.
    pub fn max_timestamp(&self, isolation: Isolation) -> Result<Option<TimedOffset>> {
        self.partition
            .attempt(|log| TimeSearch::new(log, isolation)?.newest())
    }
}

/// Changes that are durable when their tickets resolve. They take effect in the order asked.
impl Log {
    /// Syncs the segments, in either durability mode, and records the high watermark.
    pub fn flush(&self) -> Ticket<()> {
        self.shared
            .jobs()
            .run(&self.partition, Appends::GoOn, IfMoved::Follow, jobs::flush)
    }

    /// Drops the batch that holds `offset` and all after it, and the epochs that start from the
    /// new end on. The high watermark comes down with the end. Appends wait meanwhile.
    /// A [filler](crate::BatchHeader::is_filler) keeps its part below `offset`. An offset below
    /// the start empties the log.
    ///
    /// A replicated log keeps what it drops in `strandline.aside-*` files, until the engine has
    /// run for 7 days or the log's retention time, or the disk is full.
    pub fn truncate_to(&self, offset: Offset) -> Ticket<()> {
        self.change(Appends::Wait, move |log| jobs::truncate(log, offset))
    }

    /// Empties the log and its epoch cache, and starts it again at `start`. A replicated log keeps
    /// its records from `start` on aside, as in a [truncation](Self::truncate_to).
    pub fn reset_to(&self, start: Offset) -> Ticket<()> {
        self.reset_after(start, None)
    }

    /// Like [`reset_to`](Self::reset_to), for a copy of a log whose deleted record just below
    /// `start` had `epoch`. That begins its [lineage](Self::lineage).
    pub fn reset_after(&self, start: Offset, epoch: Option<Epoch>) -> Ticket<()> {
        let number = epoch.map_or(0, Epoch::get).into();
        let checked = within("the log's start", start.get(), 0..=Offset::MAX.get()).and(within(
            "epoch",
            number,
            0..=Epoch::MAX.get().into(),
        ));
        match checked {
            Ok(()) => self.change(Appends::Wait, move |log| jobs::reset(log, start, epoch)),
            Err(error) => Ticket::ready(Err(error)),
        }
    }

    /// Raises the log's start to `start`, which must not be above the high watermark, and
    /// removes the segments that lie wholly below it, the active one too.
    pub fn delete_before(&self, start: Offset) -> Ticket<()> {
        self.change(Appends::GoOn, move |log| jobs::delete_before(log, start))
    }

    /// Seals the active segment, unless it is empty, and starts another.
    pub fn roll(&self) -> Ticket<()> {
        self.shared
            .jobs()
            .run(&self.partition, Appends::GoOn, IfMoved::Follow, jobs::roll)
    }

    /// Replaces its settings, whatever its health. They govern later appends and maintenance.
    pub fn reconfigure(&self, config: LogConfig) -> Ticket<()> {
        match config.check() {
            Ok(()) => self.edit_meta(move |meta| meta.config = config),
            Err(error) => Ticket::ready(Err(error)),
        }
    }

    /// Removes its [loss note](crate::Health::loss), once everyone who trusted this log has been told.
    pub fn clear_loss(&self) -> Ticket<()> {
        self.edit_meta(|meta| meta.loss = None)
    }

    /// Brings an [offline](crate::Health::offline) log back by recovering it again, as opening the
    /// engine would. Try this before a [salvage](Self::salvage): it leaves a
    /// [loss note](crate::Health::loss) only if acknowledged records may be missing.
    ///
    /// It does nothing to a log that is online. If it fails, it may be tried again.
    pub fn reopen(&self) -> Ticket<()> {
        self.change(Appends::Wait, jobs::reopen)
    }

    /// Brings a failed or damaged log back, at the price of all from its first bad batch on.
    ///
    /// It notes [`Loss::Worse`](crate::Loss::Worse), checks the log (after a mere failed write, only past the recovery point),
    /// and keeps what it drops aside for as long as a [truncation](Self::truncate_to) does.
    /// If it fails, the log is offline, and it may be tried again.
    pub fn salvage(&self) -> Ticket<()> {
        self.change(Appends::Wait, jobs::salvage)
    }

    /// Deletes the log and its files, whatever its health. What was read stays valid.
    pub fn delete(&self) -> Ticket<()> {
        self.change(Appends::Wait, jobs::delete)
    }

    fn edit_meta(&self, edit: impl FnOnce(&mut LogMeta) + Send + 'static) -> Ticket<()> {
        self.change(Appends::GoOn, |log| jobs::edit_meta(log, edit))
    }

    /// Queues a job that changes the records, the offsets or the settings.
    fn change<F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        appends: Appends,
        job: impl FnOnce(Arc<Partition>) -> F + Send + 'static,
    ) -> Ticket<()> {
        match self.check_may_change() {
            Ok(()) => self
                .shared
                .jobs()
                .run(&self.partition, appends, IfMoved::Follow, job),
            Err(error) => Ticket::ready(Err(error)),
        }
    }
}

/// Moving between [disks](crate::EngineBuilder::add_dir). It changes no record, so any handle may.
impl Log {
    /// Moves the log into `dir`, which is one of the engine's directories as it was given. Every
    /// handle keeps working, and appends wait only while the last few megabytes are copied.
    ///
    /// A crash or an error leaves the log whole, on one disk or the other. While it is being moved,
    /// another move and the creation of its name fail with [`Error::Busy`].
    pub fn move_to(&self, dir: impl AsRef<Path>) -> Ticket<()> {
        let started = moving::start(&self.shared, &self.partition, dir.as_ref());
        started.unwrap_or_else(|error| Ticket::ready(Err(error)))
    }

    /// A directory that would have more free space than this log's disk even after it had taken the
    /// log. There is none while the engine is moving a log, as that will change the answer.
    pub fn roomier_dir(&self) -> Option<PathBuf> {
        moving::roomier_dir(&self.shared, self.partition.current())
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
