//! The sparse time index, in Kafka's format: the moments at which a segment's greatest timestamp
//! rose. Any choice of them makes a true index, so losing some costs only a longer scan.

use std::path::Path;

use bytes::Buf;

use super::Segment;
use super::index_file::{IndexFile, StoredIndex};
use crate::error::Result;
use crate::format::schema;
use crate::fs::{Disk, File};
use crate::ids::Offset;

const ENTRY_BYTES: usize = 12;

/// The batch that ends at `end` has `timestamp`, and all before it in its segment are older.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Peak {
    pub timestamp: i64,
    pub end: Offset,
}

impl Peak {
    /// What `peak` is after a batch that ends at `end` and has `timestamp`.
    pub fn after(peak: Option<Self>, end: Offset, timestamp: Option<i64>) -> Option<Self> {
        match timestamp > peak.map(|peak| peak.timestamp) {
            true => timestamp.map(|timestamp| Self { timestamp, end }),
            false => peak,
        }
    }

    fn encode(self, base: Offset) -> impl Iterator<Item = u8> {
        let last_offset = (self.end.get() - 1 - base.get()) as u32;
        let timestamp = self.timestamp.to_be_bytes().into_iter();
        timestamp.chain(last_offset.to_be_bytes())
    }

    fn decode(entry: &[u8; ENTRY_BYTES], base: Offset) -> Self {
        let mut fields = &entry[..];
        Self {
            timestamp: fields.get_i64(),
            end: Offset::new(base.get() + u64::from(fields.get_u32()) + 1),
        }
    }
}

/// The entries in the file, followed by newer ones in memory. `base` is always the segment's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimeIndex {
    pub(super) file: IndexFile,
    /// That of the file's last entry.
    stored_timestamp: Option<i64>,
    pending: Vec<Peak>,
}

impl TimeIndex {
    pub fn stored(&self) -> StoredIndex {
        self.file.stored
    }

    /// The last of the entries at the start of `file` that are `wanted`.
    pub fn seek(file: &[u8], base: Offset, wanted: impl Fn(&Peak) -> bool) -> Option<Peak> {
        let (entries, decode) = (file.as_chunks().0, |entry| Peak::decode(entry, base));
        let count = entries.partition_point(|entry| wanted(&Peak::decode(entry, base)));
        entries[..count].last().map(decode)
    }

    /// The same among the entries in memory.
    pub fn seek_pending(&self, wanted: impl Fn(&Peak) -> bool) -> Option<Peak> {
        let count = self.pending.partition_point(wanted);
        self.pending[..count].last().copied()
    }

    /// Drops the entries for batches that end after `end`, and returns the last that is left.
    /// `file` holds the stored ones.
    pub fn truncate(&mut self, file: &[u8], base: Offset, end: Offset) -> Option<Peak> {
        let entries = file.as_chunks().0;
        let kept = entries.partition_point(|entry| Peak::decode(entry, base).end <= end);
        let last_stored = entries[..kept].last().map(|last| Peak::decode(last, base));
        self.file = IndexFile::starting_with(entries[..kept].as_flattened());
        self.stored_timestamp = last_stored.map(|last| last.timestamp);
        self.truncate_pending(end);
        self.pending.last().copied().or(last_stored)
    }

    /// Gives up the file for entries `rebuilt` from the start of the segment.
    pub fn replace_stored(&mut self, mut rebuilt: Self, base: Offset) {
        for &entry in &self.pending {
            rebuilt.offer(entry, base);
        }
        *self = rebuilt;
    }

    pub(super) fn note_stored(&mut self, before: &Self, mut after: Self) {
        if let Some(later) = self.pending.strip_prefix(&before.pending[..])
            && self.file == before.file
        {
            after.pending.extend(later);
            *self = after;
        }
    }

    pub(super) fn truncate_pending(&mut self, end: Offset) {
        self.pending.retain(|entry| entry.end <= end);
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether [`offer`](Self::offer) would take `peak`.
    pub(super) fn lacks(&self, peak: Peak, base: Offset) -> bool {
        let last = self.pending.last().map(|last| last.timestamp);
        // A peak may come from the state, which can say anything that its checksum covers.
        let can_be_encoded = base < peak.end && Segment::reaches(base, peak.end);
        can_be_encoded && Some(peak.timestamp) > last.or(self.stored_timestamp)
    }

    pub(super) fn offer(&mut self, peak: Peak, base: Offset) {
        if self.lacks(peak, base) {
            self.pending.push(peak);
        }
    }

    /// Moves the entries up to `end` to the file, which is returned if it needs a sync.
    pub(super) fn store(
        &mut self,
        disk: &Disk,
        path: &Path,
        base: Offset,
        end: Offset,
    ) -> Result<Option<File>> {
        let count = self.pending.partition_point(|entry| entry.end <= end);
        let due = &self.pending[..count];
        let bytes: Vec<u8> = due.iter().flat_map(|entry| entry.encode(base)).collect();
        let file = self.file.append(disk, path, &bytes)?;
        let last = due.last().map(|last| last.timestamp);
        self.stored_timestamp = last.or(self.stored_timestamp);
        self.pending = self.pending.split_off(count);
        Ok(file)
    }
}

impl From<&TimeIndex> for schema::TimeIndex {
    fn from(index: &TimeIndex) -> Self {
        Self {
            len: index.file.stored.len,
            crc: index.file.stored.crc,
            last_timestamp: index.stored_timestamp,
        }
    }
}

impl From<schema::TimeIndex> for TimeIndex {
    fn from(stored: schema::TimeIndex) -> Self {
        Self {
            file: IndexFile::recorded(stored.len, stored.crc),
            stored_timestamp: stored.last_timestamp,
            pending: Vec::new(),
        }
    }
}
