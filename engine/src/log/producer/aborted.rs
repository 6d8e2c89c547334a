//! Aborted transactions, whose records stay in the log for readers to skip.

use std::ops::Range;

use crate::format::batch::BatchHeader;
use crate::ids::Offset;

/// A transaction that was aborted. All of its producer's transactional batches from
/// `first_offset` up to `marker_offset` belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AbortedTransaction {
    /// Its producer.
    pub producer_id: i64,
    /// Where it begins. This may be below the log's start.
    pub first_offset: Offset,
    /// The offset of the marker that aborted it.
    pub marker_offset: Offset,
}

impl AbortedTransaction {
    /// Whether the batch is part of this transaction.
    pub fn holds(&self, batch: &BatchHeader) -> bool {
        batch.is_transactional()
            && batch.producer_id() == Some(self.producer_id)
            && (self.first_offset..self.marker_offset).contains(&batch.base_offset())
    }
}

/// An entry of the index of aborted transactions, which is in the order of their markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abort {
    pub transaction: AbortedTransaction,
    /// No transaction with a later marker begins below this.
    pub last_stable: Offset,
}

impl Abort {
    pub fn marker_offset(&self) -> Offset {
        self.transaction.marker_offset
    }

    /// Those of `aborts` that begin below `range.end`. They are in order, from `range.start` on.
    pub fn overlapping(
        aborts: impl Iterator<Item = Self>,
        range: &Range<Offset>,
    ) -> impl Iterator<Item = Self> {
        let (end, mut last_stable) = (range.end, Offset::ZERO);
        aborts
            .take_while(move |abort| std::mem::replace(&mut last_stable, abort.last_stable) < end)
            .filter(move |abort| abort.transaction.first_offset < end)
    }
}
