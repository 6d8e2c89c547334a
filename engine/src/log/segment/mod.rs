//! One segment: its files, its sparse indexes, and reading its batches.

mod aborts;
mod cache;
mod draft;
mod files;
mod index;
mod index_file;
mod index_pages;
mod names;
mod scan;
mod source;
mod time_index;

use std::path::Path;

pub(crate) use aborts::{AbortIndex, StoredAborts};
pub(crate) use cache::{DirtyFile, FileCache};
pub(crate) use draft::drafts;
pub(crate) use files::{LogDir, SegmentFiles};
pub(crate) use index::{Index, IndexEntry};
pub(crate) use index_file::StoredIndex;
pub(crate) use names::{
    AsideName, Listing, aborts_path, index_path, log_path, spare_path, time_index_path,
};
pub(crate) use scan::{Scanner, header_within};
pub(crate) use source::Source;
pub(crate) use time_index::{Peak, TimeIndex};

use crate::config::LogConfig;
use crate::dating::is_credible;
use crate::error::Result;
use crate::format::batch::BatchHeader;
use crate::format::schema;
use crate::fs::{Disk, File};
use crate::ids::Offset;

/// The greatest distance of an offset from its segment's base that the index can express.
const REACH: u64 = i32::MAX as u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    /// Its name. The first batch may lie above it, after a gap.
    pub base: Offset,
    pub len: u32,
    pub index: Index,
    pub time_index: TimeIndex,
    /// Its greatest timestamp.
    pub peak: Option<Peak>,
    /// When its first and last batches were written, by the engine's clock, if that is known.
    pub first_written: Option<i64>,
    pub last_written: Option<i64>,
    pub aborts: AbortIndex,
}

impl Segment {
    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            len: 0,
            index: Index::default(),
            time_index: TimeIndex::default(),
            peak: None,
            first_written: None,
            last_written: None,
            aborts: AbortIndex::default(),
        }
    }

    /// Whether a segment named `base` can index a batch that ends at `end`.
    pub fn reaches(base: Offset, end: Offset) -> bool {
        end.get().saturating_sub(base.get() + 1) <= REACH
    }

    /// Accounts for a batch placed at the end, whose offsets end at `end`.
    pub fn push(&mut self, end: Offset, size: usize, timestamp: Option<i64>, config: &LogConfig) {
        self.peak = Peak::after(self.peak, end, timestamp);
        // Old Kafka releases wrote segments that outgrow their index's reach.
        if Self::reaches(self.base, end) {
            let last_offset = (end.get() - 1 - self.base.get()) as u32;
            let entry = IndexEntry {
                last_offset,
                position: self.len,
            };
            if self.index.offer(entry, config.index_interval_bytes) {
                self.index_peak();
            }
        }
        self.len += size as u32;
    }

    pub fn push_stored(&mut self, header: &BatchHeader, config: &LogConfig) {
        let timestamp = header.newest_timestamp();
        self.push(header.end_offset(), header.size(), timestamp, config);
        self.last_written = None;
    }

    pub fn note_written(&mut self, now: i64) {
        self.first_written.get_or_insert(now);
        self.last_written = Some(now);
    }

    /// The date of its newest record. If that has none, or one far ahead of `now`, the last write
    /// stands in, so that no producer can put retention or compaction off for long.
    pub fn date(&self, now: i64) -> Option<i64> {
        let written = self.last_written.unwrap_or(now);
        let newest = self.peak.map(|peak| peak.timestamp);
        let credible = newest.filter(|&newest| is_credible(newest, written, now));
        credible.or(self.last_written)
    }

    /// Ends it at `len` and `end`. The peak and the stored entries are the caller's concern.
    pub fn shorten(&mut self, len: u32, end: Offset) {
        self.len = len;
        self.index.truncate_pending(len);
        self.time_index.truncate_pending(end);
        if len == 0 {
            (self.first_written, self.last_written) = (None, None);
        }
    }

    /// Notes how long its index files were found to be, if they are there.
    pub fn note_index_lens(&mut self, index: Option<u64>, time_index: Option<u64>) {
        self.index.file.note_len(index);
        self.time_index.file.note_len(time_index);
    }

    /// Whether its index files are missing or behind. Kafka takes a segment's greatest timestamp
    /// from the last time entry, so one that `is_final` must have that too.
    pub fn has_indexes_to_store(&self, is_final: bool) -> bool {
        let lacks = |peak| self.time_index.lacks(peak, self.base);
        self.index.pending_count() > 0
            || self.time_index.has_pending()
            || !(self.index.file.is_exact && self.time_index.file.is_exact)
            || (is_final && self.peak.is_some_and(lacks))
    }

    /// Writes the index entries of the batches up to `len` and `end`, which are synced. Returns
    /// the files to sync. What cannot be written stays in memory.
    pub fn store_indexes(
        &mut self,
        disk: &Disk,
        dir: &Path,
        (len, end): (u32, Offset),
        is_final: bool,
    ) -> Vec<Result<File>> {
        if is_final {
            self.index_peak();
        }
        let base = self.base;
        let files = [
            self.index.store(disk, &index_path(dir, base), len),
            (self.time_index).store(disk, &time_index_path(dir, base), base, end),
        ];
        files.into_iter().filter_map(Result::transpose).collect()
    }

    /// Notes that the indexes of `before`, an earlier copy of this segment, were stored, which left
    /// them as in `after`. An index that has been rebuilt meanwhile stays as it is.
    pub fn note_indexes_stored(&mut self, before: &Self, after: Self) {
        self.index.note_stored(&before.index, after.index);
        (self.time_index).note_stored(&before.time_index, after.time_index);
    }

    fn index_peak(&mut self) {
        if let Some(peak) = self.peak {
            self.time_index.offer(peak, self.base);
        }
    }
}

impl From<&Segment> for schema::Segment {
    fn from(segment: &Segment) -> Self {
        let aborts = Some(&segment.aborts).filter(|&aborts| *aborts != AbortIndex::default());
        Self {
            base: segment.base,
            len: segment.len,
            index: (&segment.index).into(),
            time_index: (&segment.time_index).into(),
            peak: segment.peak.map(|peak| (peak.timestamp, peak.end)),
            first_written: segment.first_written,
            last_written: segment.last_written,
            aborts: aborts.map(Into::into),
        }
    }
}

impl From<schema::Segment> for Segment {
    fn from(stored: schema::Segment) -> Self {
        Self {
            base: stored.base,
            len: stored.len,
            index: stored.index.into(),
            time_index: stored.time_index.into(),
            peak: stored.peak.map(|(timestamp, end)| Peak { timestamp, end }),
            first_written: stored.first_written,
            last_written: stored.last_written,
            aborts: stored.aborts.map(Into::into).unwrap_or_default(),
        }
    }
}
