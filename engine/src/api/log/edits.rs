//! The changes to a log that upkeep carries out.

use std::sync::Arc;

use super::Log;
use crate::config::{LogConfig, within};
use crate::ids::Offset;
use crate::log::{Edit, Request};
use crate::ticket::{self, Ticket};

/// Changes that are durable when their tickets resolve. They take effect in the order asked.
impl Log {
    /// Syncs the segments, in either durability mode, and records the high watermark.
    pub fn flush(&self) -> Ticket<()> {
        self.request(Edit::Flush)
    }

    /// Drops the batch that holds `offset` and all after it, and the epochs that start from the
    /// new end on. The high watermark comes down with the end. Appends wait meanwhile.
    /// A [filler](crate::BatchHeader::is_filler) keeps its part below `offset`. An offset below
    /// the start empties the log.
    ///
    /// A replicated log keeps what it drops in `strandline.aside-*` files, until the engine has
    /// run for 7 days or the log's retention time, or the disk is full.
    pub fn truncate_to(&self, offset: Offset) -> Ticket<()> {
        self.request(Edit::TruncateTo(offset))
    }

    /// Empties the log and its epoch cache, and starts it again at `start`. A replicated log keeps
    /// its records from `start` on aside, as in a [truncation](Self::truncate_to).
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

    /// Removes its [loss note](crate::Health::loss), once everyone who trusted this log has been told.
    pub fn clear_loss(&self) -> Ticket<()> {
        self.request(Edit::ClearLoss)
    }

    /// Brings a failed or damaged log back, at the price of all from its first bad batch on.
    ///
    /// It notes [`Loss::Worse`](crate::Loss::Worse), checks the log (after a mere failed write, only past the mark),
    /// and keeps what it drops aside for as long as a [truncation](Self::truncate_to) does.
    /// Other logs' syncs get their turns
    /// between its segments. If it fails, the log is offline, and it may be tried again.
    pub fn salvage(&self) -> Ticket<()> {
        self.request(Edit::Salvage)
    }

    /// Deletes the log and its files, whatever its health. What was read stays valid.
    pub fn delete(&self) -> Ticket<()> {
        self.request(Edit::Delete)
    }

    pub(super) fn request(&self, edit: Edit) -> Ticket<()> {
        // Those two leave the records, the offsets and the settings as they are.
        if !matches!(edit, Edit::Flush | Edit::Roll)
            && let Err(error) = self.check_may_change()
        {
            return Ticket::ready(Err(error));
        }
        let (reply, ticket) = ticket::pair();
        self.shared().request(Request::Edit {
            log: Arc::clone(&self.core),
            edit,
            reply,
        });
        ticket
    }
}
