//! One segment: its files, its sparse index, and reading its batches.

mod aborts;
mod cache;
mod index;
mod names;
mod scan;

use serde::{Deserialize, Serialize};

pub(crate) use aborts::{AbortIndex, StoredAborts};
pub(crate) use cache::{FileCache, SegmentRef};
pub(crate) use index::{Index, IndexEntry, StoredIndex};
pub(crate) use names::{Listing, aborts_path, index_path, log_path};
pub(crate) use scan::{Scanner, Source};

use crate::config::LogConfig;
use crate::ids::Offset;
use crate::record::BatchHeader;

/// The greatest distance of an offset from its segment's base that the index can express.
const REACH: u64 = i32::MAX as u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Its name. The first batch may lie above it, after a gap.
    pub base: Offset,
    pub len: u32,
    pub index: Index,
    pub aborts: AbortIndex,
}

impl Segment {
    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            len: 0,
            index: Index::default(),
            aborts: AbortIndex::default(),
        }
    }

    /// Whether a segment named `base` can index a batch that ends at `end`.
    pub fn reaches(base: Offset, end: Offset) -> bool {
        end.get().saturating_sub(base.get() + 1) <= REACH
    }

    /// Accounts for a batch placed at the end, whose offsets end at `end`.
    pub fn push(&mut self, end: Offset, size: usize, config: &LogConfig) {
        // Old Kafka releases wrote segments that outgrow their index's reach.
        if Self::reaches(self.base, end) {
            let last_offset = (end.get() - 1 - self.base.get()) as u32;
            let entry = IndexEntry {
                last_offset,
                position: self.len,
            };
            self.index.offer(entry, config.index_interval_bytes);
        }
        self.len += size as u32;
    }

    pub fn push_stored(&mut self, header: &BatchHeader, config: &LogConfig) {
        self.push(header.end_offset(), header.size(), config);
    }
}
