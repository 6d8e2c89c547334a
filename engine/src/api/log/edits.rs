//! The changes to a log that are jobs.

use std::sync::Arc;

use super::Log;
use crate::config::{LogConfig, within};
use crate::error::Result;
use crate::ids::{Epoch, Offset};
use crate::jobs::{self, Appends, IfMoved};
use crate::log::meta::LogMeta;
use crate::ticket::Ticket;
use crate::volume::Partition;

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

    pub(super) fn edit_meta(&self, edit: impl FnOnce(&mut LogMeta) + Send + 'static) -> Ticket<()> {
        self.change(Appends::GoOn, |log| jobs::edit_meta(log, edit))
    }

    /// Queues a job that changes the records, the offsets or the settings.
    pub(super) fn change<F: Future<Output = Result<()>> + Send + 'static>(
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
