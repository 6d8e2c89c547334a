//! The sparse offset index, in Kafka's format.
//!
//! Its file is disposable: the state holds the count and checksum of the entries written, and
//! a file that does not match them is rebuilt from the segment.

use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::disk::{Access, Disk, File};
use crate::error::Result;

const ENTRY_BYTES: usize = 8;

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

/// What vouches for the entries in an index file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredIndex {
    entries: u32,
    crc: u32,
}

impl StoredIndex {
    pub fn len(self) -> u64 {
        u64::from(self.entries) * ENTRY_BYTES as u64
    }

    pub fn matches(self, file: &[u8]) -> bool {
        self == Self::default().followed_by(file)
    }

    /// The last entry of `file` at or below `offset`.
    pub fn seek(file: &[u8], offset: u64) -> Option<IndexEntry> {
        let entries = file.as_chunks().0;
        let at_or_below = |entry: &_| u64::from(IndexEntry::decode(entry).last_offset) <= offset;
        entries[..entries.partition_point(at_or_below)]
            .last()
            .map(IndexEntry::decode)
    }

    fn followed_by(self, bytes: &[u8]) -> Self {
        let entries = self.entries + (bytes.len() / ENTRY_BYTES) as u32;
        Self {
            entries,
            crc: crc32c::crc32c_append(self.crc, bytes),
        }
    }
}

/// The entries in the file, followed by newer ones in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Index {
    stored: StoredIndex,
    last_position: u32,
    /// A crash loses these, which only leaves the index sparser.
    #[serde(skip)]
    pending: Vec<IndexEntry>,
}

impl Index {
    pub fn stored(&self) -> StoredIndex {
        self.stored
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// Takes the entry if more than `interval` bytes lie between it and the last one.
    pub fn offer(&mut self, entry: IndexEntry, interval: u32) {
        if entry.position.saturating_sub(self.last_position) > interval {
            self.last_position = entry.position;
            self.pending.push(entry);
        }
    }

    /// The last entry in memory at or below `offset`.
    pub fn seek_pending(&self, offset: u64) -> Option<IndexEntry> {
        let at_or_below = |entry: &IndexEntry| u64::from(entry.last_offset) <= offset;
        self.pending[..self.pending.partition_point(at_or_below)]
            .last()
            .copied()
    }

    /// Drops the entries from `position` on. `file` holds the stored ones.
    pub fn cut(&mut self, file: &Bytes, position: u32) {
        let entries = file.as_chunks().0;
        let kept = entries.partition_point(|entry| IndexEntry::decode(entry).position < position);
        self.stored = StoredIndex::default().followed_by(entries[..kept].as_flattened());
        self.pending.retain(|entry| entry.position < position);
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

    /// Moves the entries for the first `len` bytes to the file, which is returned unsynced.
    pub fn store(&mut self, disk: &Disk, path: &Path, len: u32) -> Result<File> {
        let file = match self.stored.entries {
            // Any file there is not ours to believe, and may still be mapped.
            0 => disk.create_anew(path)?,
            _ => disk.open(path, Access::Create)?,
        };
        let due = self.pending.partition_point(|entry| entry.position < len);
        let bytes: Vec<u8> = self.pending[..due]
            .iter()
            .flat_map(|entry| entry.encode())
            .collect();
        file.write(&bytes, self.stored.len())?;
        self.stored = self.stored.followed_by(&bytes);
        self.pending = self.pending.split_off(due);
        Ok(file)
    }
}
