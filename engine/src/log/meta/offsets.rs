//! The offsets and epochs of a log. Kafka's CRC omits both, so batches are checked against this.

use std::ops::Range;
use std::sync::Arc;

use crate::epochs::Epochs;
use crate::error::Flaw;
use crate::format::batch::BatchHeader;
use crate::format::schema;
use crate::ids::{Epoch, Offset};

/// Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogOffsets {
    pub start: Offset,
    pub end: Offset,
    /// That of the last batch appended, even if the start has since passed it.
    pub last_epoch: Option<Epoch>,
    /// That of the record just below the start, if it is known. `epochs` begins at the start.
    pub last_deleted_epoch: Option<Epoch>,
    pub epochs: Epochs,
    /// The runs of offsets that belong to no batch, in order.
    gaps: Arc<Vec<(Offset, Offset)>>,
}

impl LogOffsets {
    pub fn empty(start: Offset) -> Self {
        let (epochs, gaps) = Default::default();
        Self {
            start,
            end: start,
            last_epoch: None,
            last_deleted_epoch: None,
            epochs,
            gaps,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Whether some offsets before the end have no batch here.
    pub fn is_partial(&self) -> bool {
        self.start > Offset::ZERO || !self.gaps.is_empty()
    }

    /// Whether a batch carries on from the last one, so that its place need not be recorded.
    pub fn check_continues(&self, base: Offset, epoch: Option<Epoch>) -> Result<(), Flaw> {
        if base != self.end {
            return Err(Flaw::Offset {
                expected: self.end,
                found: base,
            });
        }
        // A log that knows no epochs starts in the first.
        if epoch != self.last_epoch && (self.last_epoch, epoch) != (None, Some(Epoch::default())) {
            return Err(Flaw::Epoch {
                expected: self.last_epoch,
                found: epoch,
            });
        }
        Ok(())
    }

    /// Whether a batch may come next, perhaps after a gap or in a new epoch.
    pub fn check_rises(&self, base: Offset, epoch: Option<Epoch>) -> Result<(), Flaw> {
        // An empty log has no history for an epoch to contradict.
        let epoch = if self.is_empty() {
            self.last_epoch
        } else {
            epoch.min(self.last_epoch)
        };
        self.check_continues(base.min(self.end), epoch)
    }

    /// Accounts for a batch that passed [`check_rises`](Self::check_rises).
    pub fn push(&mut self, base: Offset, end: Offset, epoch: Option<Epoch>) {
        self.skip_to(base);
        match epoch {
            Some(epoch) => self.epochs.note(epoch, base),
            None => self.epochs = Epochs::default(),
        }
        self.end = end;
        self.last_epoch = epoch;
    }

    /// Moves the end up to `offset`, over a gap.
    pub fn skip_to(&mut self, offset: Offset) {
        if offset > self.end {
            let gaps = Arc::make_mut(&mut self.gaps);
            let from = gaps
                .pop_if(|gap| gap.1 == self.end)
                .map_or(self.end, |gap| gap.0);
            gaps.push((from, offset));
            self.end = offset;
        }
    }

    /// Whether this is the stored batch that comes after the offset `previous_end`.
    pub fn check_stored(&self, header: &BatchHeader, previous_end: Offset) -> Result<(), Flaw> {
        let (expected, found) = (self.skip_gap(previous_end), header.base_offset());
        if found != expected {
            return Err(Flaw::Offset { expected, found });
        }
        Ok(())
    }

    /// Whether a stored batch has the epoch that it was written in.
    pub fn check_epoch(&self, header: &BatchHeader) -> Result<(), Flaw> {
        let (expected, found) = (self.epoch_before(header.end_offset()), header.epoch());
        // Epochs below the start are forgotten, and those batches are never served.
        if found != expected && header.end_offset() > self.start {
            return Err(Flaw::Epoch { expected, found });
        }
        Ok(())
    }

    /// The first offset from `offset` on that belongs to a batch.
    pub fn skip_gap(&self, offset: Offset) -> Offset {
        let later = self.gaps.partition_point(|&(_, to)| to <= offset);
        self.gaps
            .get(later)
            .filter(|&&(from, _)| from <= offset)
            .map_or(offset, |&(_, to)| to)
    }

    /// Where the first gap above `offset` begins.
    pub fn next_gap(&self, offset: Offset) -> Option<Offset> {
        let later = self.gaps.partition_point(|&(from, _)| from <= offset);
        self.gaps.get(later).map(|&(from, _)| from)
    }

    /// Where the batch before the one at `base` ends.
    pub fn end_before(&self, base: Offset) -> Offset {
        let found = self.gaps.binary_search_by_key(&base, |&(_, to)| to);
        found.map_or(base, |gap| self.gaps[gap].0)
    }

    /// The epoch of the batch that ends at `end`.
    pub fn epoch_before(&self, end: Offset) -> Option<Epoch> {
        self.epochs.before(end)
    }

    /// The epochs from the last deleted record on.
    pub fn lineage(&self) -> Epochs {
        let Some((epoch, offset)) = self.last_deleted_epoch.zip(self.start.get().checked_sub(1))
        else {
            return self.epochs.clone();
        };
        let mut lineage = Epochs::from_starts(vec![(epoch, Offset::new(offset))]);
        (self.epochs.iter()).for_each(|(epoch, start)| lineage.note(epoch, start));
        lineage
    }

    /// Puts it back as it was when the log ended at `end`, after a batch of `last_epoch`.
    pub fn rewind(&mut self, end: Offset, last_epoch: Option<Epoch>) {
        if end < self.end {
            self.epochs.truncate(end);
        }
        let kept = self.gaps.partition_point(|&(from, _)| from < end);
        if kept < self.gaps.len() {
            Arc::make_mut(&mut self.gaps).truncate(kept);
        }
        if self.gaps.last().is_some_and(|&(_, to)| to > end) {
            Arc::make_mut(&mut self.gaps)[kept - 1].1 = end;
        }
        self.end = end;
        self.last_epoch = last_epoch;
    }

    /// Notes that batches now take up all of `offsets`.
    pub fn close_gaps(&mut self, offsets: Range<Offset>) {
        if !offsets.is_empty() {
            let rest = |&(from, to): &(Offset, Offset)| {
                [(from, to.min(offsets.start)), (from.max(offsets.end), to)]
            };
            let gaps = self.gaps.iter().flat_map(rest);
            self.gaps = Arc::new(gaps.filter(|(from, to)| from < to).collect());
        }
    }

    /// Moves the start up. `first_base` names the first segment that is left.
    pub fn raise_start(&mut self, start: Offset, first_base: Offset) {
        if start > self.start {
            self.last_deleted_epoch = self.epochs.before(start);
        }
        self.start = start;
        self.epochs.trim(start);
        Arc::make_mut(&mut self.gaps).retain(|&(_, to)| to > first_base);
    }

    pub fn is_sound(&self) -> bool {
        self.start <= self.end
            && self.end <= Offset::MAX
            && self.epochs.is_ordered()
            && self.epochs.latest().max(self.last_deleted_epoch) <= Some(Epoch::MAX)
            && self
                .gaps
                .iter()
                .all(|&(from, to)| from < to && to <= self.end)
            && self.gaps.is_sorted_by(|a, b| a.1 < b.0)
    }

    /// It costs nothing if one is an unchanged clone of the other.
    pub fn has_same_epochs_and_gaps(&self, other: &Self) -> bool {
        self.epochs == other.epochs && self.gaps == other.gaps
    }

    pub fn store_bounds(&self) -> schema::Bounds {
        schema::Bounds {
            start: self.start,
            end: self.end,
            last_epoch: self.last_epoch,
            last_deleted_epoch: self.last_deleted_epoch,
        }
    }

    pub fn store_epochs_and_gaps(&self) -> schema::EpochsAndGaps {
        schema::EpochsAndGaps {
            epoch_starts: self.epochs.iter().collect(),
            gaps: self.gaps.to_vec(),
        }
    }

    pub fn load(bounds: schema::Bounds, stored: schema::EpochsAndGaps) -> Self {
        Self {
            start: bounds.start,
            end: bounds.end,
            last_epoch: bounds.last_epoch,
            last_deleted_epoch: bounds.last_deleted_epoch,
            epochs: Epochs::from_starts(stored.epoch_starts),
            gaps: stored.gaps.into(),
        }
    }
}
