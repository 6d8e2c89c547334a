//! One log, as its callers know it.

use std::ops::Range;

use strandline_engine::{Bounds, Durability, Error, LogId, Loss, Offset, Records};

use super::{Edit, Seen};
use crate::campaign::Violation;
use crate::crash::batches::Stored;
use crate::crash::require;

#[derive(Clone)]
pub(in crate::crash) struct Expected {
    id: LogId,
    is_replicated: bool,
    start: Offset,
    /// Every batch that was given offsets and ends after the start, acknowledged or not.
    batches: Vec<Stored>,
    /// A log that ends below this must say that it has lost something.
    acknowledged: Offset,
    /// Only rot excuses a log that ends below this.
    guaranteed: Offset,
    /// What is still guaranteed after a power loss.
    synced: Offset,
    /// The high watermark of a replicated log, and the least that it may come back as.
    high_watermark: Offset,
    high_watermark_min: Offset,
    loss_min: Option<Loss>,
    loss_max: Option<Loss>,
    /// The end and the high watermark that the flush under way has to cover.
    flushing: (Offset, Offset),
}

/// What happens to it.
impl Expected {
    pub(super) fn new(id: LogId, is_replicated: bool, loss: Option<Loss>) -> Self {
        Self {
            id,
            is_replicated,
            start: Offset::ZERO,
            batches: Vec::new(),
            acknowledged: Offset::ZERO,
            guaranteed: Offset::ZERO,
            synced: Offset::ZERO,
            high_watermark: Offset::ZERO,
            high_watermark_min: Offset::ZERO,
            loss_min: loss,
            loss_max: loss,
            flushing: Default::default(),
        }
    }

    pub fn batches(&self) -> &[Stored] {
        &self.batches
    }

    pub fn push(&mut self, batch: Stored) {
        self.batches.push(batch);
    }

    pub fn acknowledge(&mut self, end: Offset, durability: Durability) {
        self.acknowledged = self.acknowledged.max(end);
        self.guaranteed = self.guaranteed.max(end);
        if durability == Durability::Fsync {
            self.synced = self.synced.max(end);
        }
    }

    pub fn raise_high_watermark(&mut self, offset: Offset) {
        self.high_watermark = self.high_watermark.max(offset.min(self.end()));
    }

    /// A clean close syncs all of it, in either mode, and records the high watermark.
    pub fn close(&mut self) {
        self.acknowledge(self.end(), Durability::Fsync);
        self.high_watermark_min = self.high_watermark;
    }

    pub(super) fn interrupt(&mut self, durability: Durability) {
        self.loss_max = self.loss_max.max(Some(match durability {
            Durability::Fsync => Loss::Torn,
            Durability::PageCache => Loss::Worse,
        }));
    }

    pub(super) fn lose_power(&mut self) {
        self.guaranteed = self.synced;
    }

    /// `edit` is the next to be carried out.
    pub(super) fn begin(&mut self, edit: Edit) {
        match edit {
            Edit::Flush => self.flushing = (self.end(), self.high_watermark),
            // Even one that fails has noted the loss.
            Edit::Salvage => self.loss_max = Some(Loss::Worse),
            _ => {}
        }
    }

    /// The log once `edit` is done; `None` if it has to be refused.
    pub(super) fn after(&self, edit: Edit) -> Option<Self> {
        let mut log = self.clone();
        match edit {
            Edit::Create { .. } | Edit::Delete => return None,
            Edit::Flush => {
                log.acknowledge(self.flushing.0, Durability::Fsync);
                log.high_watermark_min = self.flushing.1;
            }
            Edit::Truncate(offset) if offset >= self.end() => {}
            Edit::Truncate(offset) => log.end_durably_by(offset),
            Edit::Reset(start) => {
                (log.start, log.high_watermark) = (start, start);
                log.end_durably_by(Offset::ZERO);
            }
            Edit::DeleteBefore(start) if start > self.committed_at_most() => return None,
            Edit::DeleteBefore(start) => {
                log.start = self.start.max(start);
                log.batches.retain(|batch| batch.end > start);
            }
            Edit::NoteLoss(loss) => {
                log.loss_min = self.loss_min.max(Some(loss));
                log.loss_max = self.loss_max.max(Some(loss));
            }
            Edit::ClearLoss => {
                (log.loss_min, log.loss_max) = (None, None);
                log.acknowledged = self.guaranteed;
            }
            Edit::Salvage => log.loss_min = Some(Loss::Worse),
            Edit::DiscardSalvaged => {}
        }
        Some(log)
    }

    fn end_durably_by(&mut self, offset: Offset) {
        self.batches.retain(|batch| batch.end <= offset);
        let end = self.end();
        (self.acknowledged, self.guaranteed, self.synced) = (end, end, end);
        self.high_watermark = self.high_watermark.min(end);
        self.high_watermark_min = self.high_watermark_min.min(end);
    }

    fn end(&self) -> Offset {
        self.batches.last().map_or(self.start, |batch| batch.end)
    }

    fn committed_at_most(&self) -> Offset {
        match self.is_replicated {
            true => self.high_watermark.max(self.start),
            false => self.end(),
        }
    }
}

/// What it may look like.
impl Expected {
    pub(super) fn span(&self) -> Range<u64> {
        self.start.get()..self.end().get()
    }

    pub(super) fn spans(&self, bounds: Bounds) -> bool {
        (self.start, self.end()) == (bounds.start, bounds.end)
    }

    pub fn check_running(&self, bounds: Bounds) -> Result<(), Violation> {
        let high_watermark = match self.is_replicated {
            true => self.high_watermark,
            false => bounds.durable_end,
        };
        require!(
            bounds.high_watermark == high_watermark,
            "wrong_high_watermark",
            "it has {bounds:?}, and the high watermark should be {high_watermark}"
        );
        require!(
            (self.acknowledged..=bounds.end).contains(&bounds.durable_end),
            "wrong_bounds",
            "it has {bounds:?}, after acknowledging up to {}",
            self.acknowledged
        );
        Ok(())
    }

    /// A read from `from` must serve the next batches that end by `limit`, and at least one.
    pub fn check_read(&self, from: Offset, limit: Offset, read: &Records) -> Result<(), Violation> {
        let first = self.batches.partition_point(|batch| batch.end <= from);
        let mut due = self.batches[first..]
            .iter()
            .take_while(|batch| batch.end <= limit)
            .peekable();
        require!(
            !read.is_empty() || due.peek().is_none(),
            "lost_record",
            "a read from {from} gave nothing below {limit}"
        );
        let mut rest = &read.bytes()[..];
        while !rest.is_empty() {
            let batch = due.next();
            require!(
                batch.is_some_and(|batch| rest.starts_with(&batch.bytes)),
                "wrong_data",
                "a read from {from} gave a batch that begins {:02x?}, where {:?} belongs",
                &rest[..rest.len().min(21)],
                batch.map(|batch| (batch.base, batch.end, batch.epoch))
            );
            rest = &rest[batch.map_or(0, |batch| batch.bytes.len())..];
        }
        let next = read.next_offset();
        let served = self.batches[first..]
            .iter()
            .take_while(|batch| batch.end <= next);
        require!(
            served.map(|batch| batch.bytes.len()).sum::<usize>() == read.bytes().len(),
            "wrong_data",
            "a read from {from} says to go on from {next}, which skips or repeats a batch"
        );
        Ok(())
    }

    pub(super) fn settle(&mut self, seen: &Seen, is_rotten: bool) -> Result<(), Violation> {
        self.check_extent(seen, is_rotten)?;
        self.check_notes(seen, is_rotten)?;
        self.end_durably_by(seen.bounds.end);
        for (from, read) in &seen.reads {
            match read {
                Ok(records) => self.check_read(*from, seen.bounds.end, records)?,
                Err(Error::Damaged(_)) if is_rotten => {}
                Err(error) => require!(false, "unreadable", "a read from {from} failed: {error}"),
            }
        }
        require!(
            self.spans(seen.bounds),
            "wrong_bounds",
            "it ends at {}, where no batch does",
            seen.bounds.end
        );
        self.check_epochs(seen)?;
        self.high_watermark = seen.bounds.high_watermark;
        self.high_watermark_min = seen.bounds.high_watermark;
        (self.loss_min, self.loss_max) = (seen.health.loss, seen.health.loss);
        Ok(())
    }

    fn check_extent(&self, seen: &Seen, is_rotten: bool) -> Result<(), Violation> {
        let Bounds {
            start,
            high_watermark,
            durable_end,
            end,
            ..
        } = seen.bounds;
        require!(seen.id == self.id, "undead_log", "it has another's id");
        require!(
            start == self.start && end <= self.end() && durable_end == end,
            "wrong_bounds",
            "it has {:?}, and was given {:?}",
            seen.bounds,
            self.span()
        );
        require!(
            end >= self.guaranteed || is_rotten,
            "lost_record",
            "it ends at {end}, and had acknowledged up to {}",
            self.guaranteed
        );
        require!(
            end >= self.acknowledged || seen.health.loss.is_some(),
            "silent_loss",
            "it ends at {end} with no note of a loss, and had acknowledged up to {}",
            self.acknowledged
        );
        let sane = match self.is_replicated {
            true => self.high_watermark_min.clamp(start, end)..=self.committed_at_most().min(end),
            false => end..=end,
        };
        require!(
            sane.contains(&high_watermark),
            "wrong_high_watermark",
            "it is {high_watermark}, and should be in {sane:?}"
        );
        Ok(())
    }

    fn check_notes(&self, seen: &Seen, is_rotten: bool) -> Result<(), Violation> {
        let (loss, min, max) = (seen.health.loss, self.loss_min, self.loss_max);
        require!(
            min <= loss && (loss <= max || is_rotten),
            "wrong_loss_note",
            "it is {loss:?}, and should be from {min:?} to {max:?}"
        );
        require!(
            seen.health.damage.is_none() || is_rotten,
            "false_damage",
            "{:?}",
            seen.health.damage
        );
        Ok(())
    }

    fn check_epochs(&self, seen: &Seen) -> Result<(), Violation> {
        let (epochs, end) = (&seen.epochs, self.end());
        let is_known = |batch: &Stored| epochs.at(batch.base.max(self.start)) == Some(batch.epoch);
        require!(
            self.batches.iter().all(is_known)
                && epochs.iter().all(|(_, start)| start <= end)
                && seen.last_epoch == self.batches.last().map(|batch| batch.epoch),
            "wrong_epochs",
            "{epochs:?}, ending in {:?}, do not fit its batches in {:?}",
            seen.last_epoch,
            self.span()
        );
        Ok(())
    }
}
