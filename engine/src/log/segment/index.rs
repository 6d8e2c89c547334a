//! The sparse offset index, in Kafka's format.

use std::path::Path;

use super::index_file::{IndexFile, StoredIndex};
use crate::error::Result;
use crate::format::schema;
use crate::fs::{Disk, File};

pub(super) const ENTRY_BYTES: usize = 8;

/// The batch at `position` ends with `last_offset`, counted from the segment's base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    pub last_offset: u32,
    pub position: u32,
}

impl IndexEntry {
    fn encode(self) -> [u8; ENTRY_BYTES] {
        (u64::from(self.last_offset) << 32 | u64::from(self.position)).to_be_bytes()
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let both = u64::from_be_bytes(*bytes);
        Self {
            last_offset: (both >> 32) as u32,
            position: both as u32,
        }
    }
}

/// The entries in the file, followed by newer ones in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    pub(super) file: IndexFile,
    last_position: u32,
    /// A crash loses these, which only leaves the index sparser.
    pending: Vec<IndexEntry>,
}

impl Index {
    pub fn stored(&self) -> StoredIndex {
        self.file.stored
    }

    /// The last entry of `file` at or below `offset`.
    pub fn seek(file: &[u8], offset: u64) -> Option<IndexEntry> {
        let last = Self::count_up_to(file, offset).checked_sub(1)?;
        Some(IndexEntry::decode(&file.as_chunks().0[last]))
    }

    /// How many entries of `file` are at or below `offset`.
    pub fn count_up_to(file: &[u8], offset: u64) -> usize {
        let at_or_below = |entry: &_| u64::from(IndexEntry::decode(entry).last_offset) <= offset;
        file.as_chunks().0.partition_point(at_or_below)
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// Takes the entry if more than `interval` bytes lie between it and the last one, and says
    /// whether it did.
    pub fn offer(&mut self, entry: IndexEntry, interval: u32) -> bool {
        let is_due = entry.position.saturating_sub(self.last_position) > interval;
        if is_due {
            self.last_position = entry.position;
            self.pending.push(entry);
        }
        is_due
    }

    /// The last entry in memory at or below `offset`.
    pub fn seek_pending(&self, offset: u64) -> Option<IndexEntry> {
        let at_or_below = |entry: &IndexEntry| u64::from(entry.last_offset) <= offset;
        self.pending[..self.pending.partition_point(at_or_below)]
            .last()
            .copied()
    }

    /// Drops the entries from `position` on. `file` holds the stored ones.
    pub fn truncate(&mut self, file: &[u8], position: u32) {
        let entries = file.as_chunks().0;
        let kept = entries.partition_point(|entry| IndexEntry::decode(entry).position < position);
        self.file = IndexFile::starting_with(entries[..kept].as_flattened());
        self.truncate_pending(position);
        let last_stored = entries[..kept].last().map(IndexEntry::decode);
        let last = self.pending.last().copied().or(last_stored);
        self.last_position = last.map_or(0, |entry| entry.position);
    }

    /// Gives up the file for entries `rebuilt` from the start of the segment.
    pub fn replace_stored(&mut self, mut rebuilt: Self) {
        for &entry in &self.pending {
            rebuilt.offer(entry, 0);
        }
        *self = rebuilt;
    }

    pub(super) fn note_stored(&mut self, before: &Self, mut after: Self) {
        if let Some(later) = self.pending.strip_prefix(&before.pending[..])
            && self.file == before.file
        {
            after.pending.extend(later);
            (self.file, self.pending) = (after.file, after.pending);
        }
    }

    pub(super) fn truncate_pending(&mut self, position: u32) {
        self.pending.retain(|entry| entry.position < position);
    }

    /// Moves the entries for the first `len` bytes to the file, which is returned if it needs a
    /// sync.
    pub(super) fn store(&mut self, disk: &Disk, path: &Path, len: u32) -> Result<Option<File>> {
        let due = self.pending.partition_point(|entry| entry.position < len);
        let bytes: Vec<u8> = self.pending[..due]
            .iter()
            .flat_map(|entry| entry.encode())
            .collect();
        let file = self.file.append(disk, path, &bytes)?;
        self.pending = self.pending.split_off(due);
        Ok(file)
    }
}

impl From<&Index> for schema::Index {
    fn from(index: &Index) -> Self {
        Self {
            len: index.file.stored.len,
            crc: index.file.stored.crc,
            last_position: index.last_position,
        }
    }
}

impl From<schema::Index> for Index {
    fn from(stored: schema::Index) -> Self {
        Self {
            file: IndexFile::recorded(stored.len, stored.crc),
            last_position: stored.last_position,
            pending: Vec::new(),
        }
    }
}
