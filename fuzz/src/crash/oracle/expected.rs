//! One log, as its callers know it.

use std::ops::Range;
use std::time::Duration;

use strandline_engine::{Bounds, Durability, Error, LogConfig, LogId, Loss, Offset, TimestampType};

use super::ledger::{Ledger, Verdict};
use super::shedding::{Entry, Fate};
use super::{Edit, Seen};
use crate::campaign::{Trace, Violation, require};
use crate::crash::batches::{Draft, Stored};

#[derive(Clone)]
pub(in crate::crash) struct Expected {
    id: LogId,
    pub(super) is_replicated: bool,
    pub(super) config: LogConfig,
    pub(super) start: Offset,
    /// How far retention may have raised the start since that was last seen.
    pub(super) start_max: Offset,
    /// The time of day at upkeep's last step.
    pub(super) maintained_at: i64,
    /// From here on, compaction has changed nothing. If a cut leaves this past the last batch,
    /// the log may end anywhere up to here, in a filler.
    pub(super) compactable_to: Offset,
    /// Where a cut was seen to end the log in a filler.
    pub(super) filled_to: Offset,
    pub(super) ledger: Ledger,
    /// The ledger before a truncation, until the start is next seen. If retention had passed the
    /// truncation's offset by then, only what lay above the start was dropped.
    pub(super) uncut_ledger: Option<Ledger>,
    /// Every batch that was given offsets and ends after the start, acknowledged or not.
    pub(super) batches: Vec<Entry>,
    /// A log that ends below this must say that it has lost something.
    pub(super) acknowledged: Offset,
    /// Only rot excuses a log that ends below this.
    pub(super) guaranteed: Offset,
    /// What is still guaranteed after a power loss.
    pub(super) synced: Offset,
    /// The high watermark of a replicated log, and the least that it may come back as.
    pub(super) high_watermark: Offset,
    high_watermark_min: Offset,
    loss_min: Option<Loss>,
    loss_max: Option<Loss>,
    /// It has not been recovered since a crash, so a reopening may still find a torn tail.
    may_be_torn: bool,
    /// The end and the high watermark that the flush under way has to cover.
    flushing: (Offset, Offset),
    /// The running log has moved on by a change that is not durable yet, so only a crash brings this back.
    pub(super) is_superseded: bool,
}

/// What happens to it.
impl Expected {
    pub(super) fn new(
        id: LogId,
        is_replicated: bool,
        config: LogConfig,
        loss: Option<Loss>,
    ) -> Self {
        Self {
            id,
            is_replicated,
            config,
            start: Offset::ZERO,
            start_max: Offset::ZERO,
            maintained_at: 0,
            compactable_to: Offset::ZERO,
            filled_to: Offset::ZERO,
            ledger: Ledger::default(),
            uncut_ledger: None,
            batches: Vec::new(),
            acknowledged: Offset::ZERO,
            guaranteed: Offset::ZERO,
            synced: Offset::ZERO,
            high_watermark: Offset::ZERO,
            high_watermark_min: Offset::ZERO,
            loss_min: loss,
            loss_max: loss,
            may_be_torn: false,
            flushing: Default::default(),
            is_superseded: false,
        }
    }

    pub fn batches(&self) -> &[Entry] {
        &self.batches
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn push(&mut self, batch: Stored, now: i64) {
        self.uncut_ledger = None;
        self.ledger.is_partial |= batch.base > self.end();
        self.ledger.push(&batch, now);
        self.batches.push(Entry::new(batch, now));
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

    /// What it shows may have been raised after the manifest was last written.
    pub fn doubt_high_watermark(&mut self) {
        self.high_watermark_min = Offset::ZERO;
    }

    /// A clean close syncs all of it, in either mode, and records the high watermark.
    pub fn close(&mut self) {
        self.acknowledge(self.end(), Durability::Fsync);
        self.high_watermark_min = self.high_watermark;
    }

    pub(super) fn interrupt(&mut self, durability: Durability) {
        self.may_be_torn = true;
        self.loss_max = self.loss_max.max(Some(match durability {
            Durability::Fsync => Loss::Torn,
            _ => Loss::Worse,
        }));
    }

    pub(super) fn lose_power(&mut self) {
        self.guaranteed = self.synced;
    }

    /// `edit` is the next to be carried out.
    pub(super) fn begin(&mut self, edit: Edit) {
        match edit {
            Edit::Flush => self.flushing = (self.end(), self.high_watermark),
            Edit::Reopen => {
                self.loss_max = self.loss_max.max(self.may_be_torn.then_some(Loss::Torn));
                self.doubt_producers();
            }
            // Even one that fails has noted the loss.
            Edit::Salvage => {
                self.loss_max = Some(Loss::Worse);
                self.doubt_producers();
            }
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
            Edit::Roll | Edit::Reopen => {}
            Edit::Reconfigure(config) => {
                log.config = config;
                // A close goes on to apply retention, with no call between the two.
                log.allow_maintenance(self.maintained_at);
            }
            Edit::Truncate(offset) if offset >= self.end().max(self.compactable_to) => {}
            Edit::Truncate(offset) => {
                if offset < self.start_max {
                    log.uncut_ledger.get_or_insert_with(|| self.ledger.clone());
                }
                log.end_durably_by(offset.max(self.start));
                if log.end() < self.committed_at_most() {
                    log.ledger
                        .doubt_below(self.start_max.max(self.compactable_to));
                }
            }
            Edit::Reset(start) => {
                (log.start, log.start_max, log.high_watermark) = (start, start, start);
                log.end_durably_by(Offset::ZERO);
                (log.ledger, log.uncut_ledger) = Default::default();
                log.ledger.is_partial = start > Offset::ZERO;
            }
            Edit::DeleteBefore(start) if start > self.committed_at_most() => return None,
            Edit::DeleteBefore(start) => log.raise_start(start),
            Edit::NoteLoss(loss) => {
                log.loss_min = self.loss_min.max(Some(loss));
                log.loss_max = self.loss_max.max(Some(loss));
            }
            Edit::ClearLoss => {
                (log.loss_min, log.loss_max) = (None, None);
                log.acknowledged = self.guaranteed;
            }
            Edit::Salvage => log.loss_min = Some(Loss::Worse),
        }
        Some(log)
    }

    fn end_durably_by(&mut self, offset: Offset) {
        let kept = self.batches.partition_point(|batch| batch.end <= offset);
        let solid = self
            .batches
            .get(kept)
            .filter(|first| first.kept().next().is_some());
        let fillable = solid.map_or(offset, |first| first.base.min(offset));
        self.compactable_to = self.compactable_to.min(fillable);
        if self.filled_to > offset {
            self.filled_to = Offset::ZERO;
        }
        self.batches.truncate(kept);
        let end = self.end();
        self.ledger.cut(end);
        (self.acknowledged, self.guaranteed, self.synced) = (end, end, end);
        self.high_watermark = self.high_watermark.min(end);
        self.high_watermark_min = self.high_watermark_min.min(end);
    }

    /// The log may read its producers afresh, from what retention and compaction have left.
    fn doubt_producers(&mut self) {
        (self.ledger).doubt_below(self.start_max.max(self.compactable_to));
    }

    pub(super) fn end(&self) -> Offset {
        let last = self.batches.last().map_or(self.start, |batch| batch.end);
        last.max(self.filled_to)
    }

    pub(super) fn committed_at_most(&self) -> Offset {
        let committed = match self.is_replicated {
            true => self.high_watermark.max(self.start),
            false => self.end(),
        };
        committed.max(self.compactable_to)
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
        self.check_last_stable(bounds)
    }

    fn check_last_stable(&self, bounds: Bounds) -> Result<(), Violation> {
        let (least, most) = self.ledger.last_stable(bounds.high_watermark);
        let sane = least.max(self.start)..=most.max(self.start);
        require!(
            sane.contains(&bounds.last_stable) && bounds.start <= bounds.high_watermark,
            "wrong_last_stable",
            "it has {bounds:?}, and the last stable offset should be in {sane:?}"
        );
        Ok(())
    }

    /// All that it may say to a producer's batch at the time of day `now`.
    pub fn verdicts(&self, draft: &Draft, now: i64) -> Vec<Verdict> {
        let (config, records) = (&self.config, &draft.records);
        let is_data = draft.sender.is_none_or(|sender| !sender.is_marker());
        let lacks_key = records.iter().any(|record| record.key.is_none());
        if is_data && lacks_key && config.get_cleanup().compacts() {
            return vec![Verdict::Keyless];
        }
        let exceeds = |by: i64, limit: Option<Duration>| {
            limit.is_some_and(|limit| by > limit.as_millis() as i64)
        };
        let is_untimely = |date: i64| {
            exceeds(now - date, config.get_timestamp_before_max())
                || exceeds(date - now, config.get_timestamp_after_max())
        };
        let mut dates = records.iter().filter_map(|record| record.timestamp);
        let is_dated = is_data && config.get_timestamp_type() == TimestampType::CreateTime;
        let otherwise = match is_dated && dates.any(is_untimely) {
            true => Verdict::Untimely,
            false => Verdict::Append,
        };
        let Some(sender) = draft.sender else {
            return vec![otherwise];
        };
        let verdicts = self.ledger.verdicts(sender, records.len()).into_iter();
        let checked = |verdict| {
            if verdict == Verdict::Append {
                otherwise
            } else {
                verdict
            }
        };
        verdicts.map(checked).collect()
    }

    pub(super) fn settle(
        &mut self,
        seen: &Seen,
        is_rotten: bool,
        trace: &mut Trace,
    ) -> Result<(), Violation> {
        self.follow(seen.bounds);
        self.check_extent(seen, is_rotten)?;
        self.check_notes(seen, is_rotten)?;
        self.end_durably_by(seen.bounds.end);
        self.follow(seen.bounds);
        // Compaction goes by no high watermark that a crash can take back.
        self.compactable_to = self.compactable_to.min(seen.bounds.high_watermark);
        for error in seen.errors() {
            let is_excused = is_rotten && matches!(error, Error::Damaged(_));
            require!(is_excused, "unreadable", "a read failed: {error}");
        }
        self.check_served(seen, trace)?;
        require!(
            self.spans(seen.bounds),
            "wrong_bounds",
            "it ends at {}, where no batch does",
            seen.bounds.end
        );
        self.check_epochs(seen)?;
        self.check_last_stable(seen.bounds)?;
        // Only this tells a log that was reset from one that retention emptied at the same offset.
        require!(
            seen.knows_producers || !self.ledger.is_sure_of_any(),
            "lost_producers",
            "it has forgotten all its producers"
        );
        self.ledger.note_recovery();
        if seen.is_whole {
            // No pass is under way, so what is there stays until another begins.
            let fates = self.batches.iter_mut().flat_map(|entry| &mut entry.fates);
            (fates.filter(|fate| **fate != Fate::Gone)).for_each(|fate| *fate = Fate::Kept);
        }
        self.high_watermark = seen.bounds.high_watermark;
        self.high_watermark_min = seen.bounds.high_watermark;
        (self.loss_min, self.loss_max) = (seen.health.loss, seen.health.loss);
        self.may_be_torn = false;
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
            seen.config == self.config,
            "wrong_config",
            "it has {:?}",
            seen.config
        );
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
        let is_known = |batch: &Entry| epochs.at(batch.base.max(self.start)) == Some(batch.epoch);
        let last = self.batches.last();
        let ends_in_filler = end > last.map_or(self.start, |batch| batch.end);
        require!(
            self.batches.iter().all(is_known)
                && epochs.iter().all(|(_, start)| start <= end)
                && (ends_in_filler || seen.last_epoch == last.map(|batch| batch.epoch)),
            "wrong_epochs",
            "{epochs:?}, ending in {:?}, do not fit its batches in {:?}",
            seen.last_epoch,
            self.span()
        );
        Ok(())
    }
}
