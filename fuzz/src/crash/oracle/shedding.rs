//! What retention, expiry and compaction may take from a log, unasked and unannounced.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use strandline_engine::{Bounds, Offset};

use super::Expected;
use crate::crash::batches::{RECORDS_MAX, Stored};

/// A batch in a log, and what may have become of it.
#[derive(Clone)]
pub(in crate::crash) struct Entry {
    batch: Stored,
    /// The least that the clock has shown since it was written.
    written: i64,
    /// The earliest that its tombstones, or it as a marker, may go.
    horizon: i64,
    pub(super) fates: [Fate; RECORDS_MAX],
}

/// Of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    /// It may go, but not before all that it overrides or decides on.
    Obsolete,
    /// It may go.
    Aborted,
    /// It may not come back.
    Gone,
}

impl Deref for Entry {
    type Target = Stored;

    fn deref(&self) -> &Stored {
        &self.batch
    }
}

impl Entry {
    pub(super) fn new(batch: Stored, now: i64) -> Self {
        Self {
            batch,
            written: now,
            horizon: i64::MAX,
            fates: [Fate::Kept; RECORDS_MAX],
        }
    }

    /// The records that have to be there.
    pub(super) fn kept(&self) -> impl Iterator<Item = usize> {
        (0..self.records.len()).filter(|&record| self.fates[record] == Fate::Kept)
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

impl Expected {
    pub fn turn_clock_back(&mut self, now: i64) {
        self.ledger.turn_clock_back(now);
        for entry in &mut self.batches {
            entry.written = entry.written.min(now);
        }
    }

    /// Upkeep is about to run at the time of day `now`.
    pub fn allow_maintenance(&mut self, now: i64) {
        let (config, committed) = (self.config, self.committed_at_most());
        self.maintained_at = now;
        let deadline = now - millis(config.get_producer_expiry());
        self.ledger.allow_expiry(deadline, committed);

        let (age, size) = (config.get_retention_time(), config.get_retention_bytes());
        if !config.get_cleanup().deletes() || (age, size) == (None, None) {
            return;
        }
        let is_old = |date: i64| age.is_some_and(|age| now - date > millis(age));
        let mut rest: usize = self.batches.iter().map(|entry| entry.bytes.len()).sum();
        let first_to_stay = self.batches.iter().find(|entry| {
            rest -= entry.bytes.len();
            // Compaction can add bytes too: fillers, and delete horizons.
            let is_resized = entry.base < self.compactable_to;
            let is_surplus = size.is_some_and(|size| rest as u64 >= size || is_resized);
            let mut dates = entry.kept().filter_map(|record| entry.timestamp_of(record));
            let has_expired = age.is_some() && (is_old(entry.written) || dates.all(is_old));
            !is_surplus && !has_expired
        });
        let limit = first_to_stay.map_or(committed, |entry| entry.base.min(committed));
        self.start_max = self.start_max.max(limit);
    }

    /// The compactor is about to run at the time of day `now`.
    pub fn allow_compaction(&mut self, now: i64) {
        if !self.config.get_cleanup().compacts() {
            return;
        }
        let committed = match self.is_replicated {
            true => self.high_watermark,
            false => self.acknowledged,
        };
        let (_, stable) = self.ledger.last_stable(committed);
        self.compactable_to = self.compactable_to.max(stable);
        self.ledger.is_partial = true;
        let horizon = now + millis(self.config.get_tombstone_retention());
        let mut newer_keys = BTreeSet::new();
        for entry in self
            .batches
            .iter_mut()
            .rev()
            .filter(|own| own.end <= stable)
        {
            let commits = match entry.sender.filter(|sender| sender.is_transactional()) {
                Some(sender) => {
                    (self.ledger.decision(sender.id, entry.base)).map(|end| end.commits)
                }
                None => Some(true),
            };
            let Some(commits) = commits else { continue };
            entry.horizon = entry.horizon.min(horizon);
            for (record, fate) in entry.batch.records.iter().zip(&mut entry.fates).rev() {
                let has_expired = record.value.is_none() && entry.horizon <= now;
                *fate = match *fate {
                    Fate::Gone => continue,
                    _ if !commits => Fate::Aborted,
                    fate => {
                        let is_overridden = record.key.is_some_and(|key| !newer_keys.insert(key));
                        let is_due = fate == Fate::Kept && (is_overridden || has_expired);
                        if is_due { Fate::Obsolete } else { fate }
                    }
                };
            }
        }
    }

    /// Takes over from `bounds` what was left open: how far retention went, and how much of a
    /// filler a cut kept.
    pub(super) fn follow(&mut self, bounds: Bounds) {
        if (self.start..=self.start_max).contains(&bounds.start) {
            if let Some(uncut) = self
                .uncut_ledger
                .take()
                .filter(|_| bounds.start > self.end())
            {
                self.ledger = uncut;
                self.ledger.cut(bounds.start);
                self.ledger.doubt_below(bounds.start);
            }
            self.raise_start(bounds.start);
            self.start_max = bounds.start;
        }
        if self.end() < self.compactable_to && self.end() <= bounds.end {
            self.filled_to = bounds.end.min(self.compactable_to);
            self.compactable_to = self.end();
            self.high_watermark = self.end();
            (self.acknowledged, self.guaranteed, self.synced) =
                (self.end(), self.end(), self.end());
        }
    }

    pub(super) fn raise_start(&mut self, start: Offset) {
        if start > self.start {
            (self.start, self.start_max) = (start, self.start_max.max(start));
            self.batches.retain(|batch| batch.end > start);
            self.ledger.is_partial = true;
        }
    }
}
