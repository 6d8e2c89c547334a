//! The newest batches of a log, in memory.
//!
//! A batch stays here until it is both written to its segment and durable, and if there is room,
//! until followers have copied it.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::ids::Offset;
use crate::record::BatchHeader;
use crate::state::Point;

pub(super) const STAMP_BYTES: usize = BatchHeader::STAMP_LEN;

/// A batch with its place in the log. The producer's buffer is neither changed nor copied.
#[derive(Clone)]
pub(crate) struct Placed {
    /// The place just after it.
    pub end: Point,
    stamp: [u8; STAMP_BYTES],
    unstamped: Bytes,
    /// How many bytes passed through the tail before it.
    sequence: u64,
}

impl Placed {
    pub fn size(&self) -> usize {
        self.unstamped.len()
    }

    pub fn position(&self) -> u32 {
        self.end.position - self.size() as u32
    }

    /// Its stored bytes, in two pieces.
    pub fn pieces(&self) -> [&[u8]; 2] {
        [&self.stamp, &self.unstamped[STAMP_BYTES..]]
    }
}

/// Splits consecutive batches into runs that share a segment.
pub(crate) fn runs(batches: &[Placed]) -> impl Iterator<Item = &[Placed]> {
    batches.chunk_by(|a, b| a.end.segment == b.end.segment)
}

/// The stored bytes of consecutive batches, in one piece.
pub(super) fn join(batches: &[Placed]) -> Bytes {
    match batches {
        [only] if only.unstamped.starts_with(&only.stamp) => only.unstamped.clone(),
        _ => batches
            .iter()
            .flat_map(Placed::pieces)
            .collect::<Vec<_>>()
            .concat()
            .into(),
    }
}

pub(crate) struct Tail {
    batches: VecDeque<Placed>,
    /// The end of the last batch that has left.
    follows: Offset,
    sequence: u64,
}

impl Tail {
    pub fn new(follows: Offset) -> Self {
        Self {
            batches: VecDeque::new(),
            follows,
            sequence: 0,
        }
    }

    pub fn push(&mut self, stamp: [u8; STAMP_BYTES], unstamped: Bytes, end: Point) {
        let sequence = self.sequence;
        self.sequence += unstamped.len() as u64;
        self.batches.push_back(Placed {
            end,
            stamp,
            unstamped,
            sequence,
        });
    }

    /// Whether every batch that ends after `offset` is here.
    pub fn covers(&self, offset: Offset) -> bool {
        offset >= self.follows
    }

    /// The batches that end after `offset`.
    pub fn after(&self, offset: Offset) -> impl Iterator<Item = &Placed> {
        self.batches.range(self.count_up_to(offset)..)
    }

    /// The same, as a slice.
    pub fn slice_after(&mut self, offset: Offset) -> &[Placed] {
        let skipped = self.count_up_to(offset);
        &self.batches.make_contiguous()[skipped..]
    }

    pub fn bytes_after(&self, offset: Offset) -> usize {
        self.bytes_from(self.after(offset).next())
    }

    pub fn bytes(&self) -> usize {
        self.bytes_from(self.batches.front())
    }

    /// Lets go of the batches that end at or before `offset`.
    pub fn release(&mut self, offset: Offset) {
        while let Some(batch) = self
            .batches
            .pop_front_if(|batch| batch.end.offset <= offset)
        {
            self.follows = batch.end.offset;
        }
        // Ten thousand idle logs must not each keep the capacity of their busiest moment.
        if self.batches.is_empty() {
            self.batches.shrink_to(8);
        }
    }

    /// How many batches end at or before `offset`. The usual answers lie at either end, and with
    /// many logs each step of a search is a cache miss.
    fn count_up_to(&self, offset: Offset) -> usize {
        if offset <= self.follows {
            return 0;
        }
        let is_before = |batch: &Placed| batch.end.offset <= offset;
        match self.batches.iter().rev().take(4).position(is_before) {
            Some(later) => self.batches.len() - later,
            None => self.batches.partition_point(is_before),
        }
    }

    fn bytes_from(&self, first: Option<&Placed>) -> usize {
        first.map_or(0, |batch| (self.sequence - batch.sequence) as usize)
    }
}
