//! The transactions that a segment's markers abort: Kafka's `.txnindex`.
//!
//! The state holds the newest entries themselves, and the count and checksum of those that have
//! moved to the file. A file that does not match them is rebuilt from the log.

use std::path::Path;

use bytes::{Buf, BufMut};

use crate::error::Result;
use crate::format::schema;
use crate::fs::{Access, Disk, File};
use crate::ids::Offset;
use crate::log::producer::{Abort, AbortedTransaction};

const ENTRY_BYTES: usize = 34;
const VERSION: i16 = 0;

fn encode(aborts: &[Abort]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(aborts.len() * ENTRY_BYTES);
    for abort in aborts {
        bytes.put_i16(VERSION);
        bytes.put_i64(abort.transaction.producer_id);
        bytes.put_u64(abort.transaction.first_offset.get());
        bytes.put_u64(abort.transaction.marker_offset.get());
        bytes.put_u64(abort.last_stable.get());
    }
    bytes
}

fn decode(entry: &[u8; ENTRY_BYTES]) -> Abort {
    let mut fields = &entry[size_of_val(&VERSION)..];
    Abort {
        transaction: AbortedTransaction {
            producer_id: fields.get_i64(),
            first_offset: Offset::new(fields.get_u64()),
            marker_offset: Offset::new(fields.get_u64()),
        },
        last_stable: Offset::new(fields.get_u64()),
    }
}

/// What vouches for the entries in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoredAborts {
    entries: u32,
    crc: u32,
    /// Their transactions lie from here to `end`.
    start: Offset,
    end: Offset,
}

impl StoredAborts {
    pub fn len(self) -> u64 {
        u64::from(self.entries) * ENTRY_BYTES as u64
    }

    /// The end of the last marker.
    pub fn end(self) -> Offset {
        self.end
    }

    pub fn may_overlap(self, range: &std::ops::Range<Offset>) -> bool {
        self.start < range.end && range.start < self.end
    }

    pub fn matches(self, file: &[u8]) -> bool {
        (file.len() as u64, crc32c::crc32c(file)) == (self.len(), self.crc)
    }

    /// The entries of `file` from the marker at `offset` on.
    pub fn seek(file: &[u8], offset: Offset) -> impl Iterator<Item = Abort> {
        let entries = file.as_chunks().0;
        let before = entries.partition_point(|entry| decode(entry).marker_offset() < offset);
        entries[before..].iter().map(decode)
    }

    fn followed_by(mut self, aborts: &[Abort]) -> Self {
        for abort in aborts {
            let first = abort.transaction.first_offset;
            if self.entries == 0 || first < self.start {
                self.start = first;
            }
            self.entries = self.entries.saturating_add(1);
            self.end = end_of(abort);
        }
        self.crc = crc32c::crc32c_append(self.crc, &encode(aborts));
        self
    }
}

fn end_of(abort: &Abort) -> Offset {
    Offset::new(abort.marker_offset().get().saturating_add(1))
}

/// The entries in the file, followed by newer ones in the state. All are settled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AbortIndex {
    stored: StoredAborts,
    pending: Vec<Abort>,
}

impl AbortIndex {
    pub fn stored(&self) -> StoredAborts {
        self.stored
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// The entries not in the file, from the marker at `offset` on.
    pub fn seek_pending(&self, offset: Offset) -> impl Iterator<Item = Abort> {
        let before = (self.pending).partition_point(|abort| abort.marker_offset() < offset);
        self.pending[before..].iter().copied()
    }

    fn end(&self) -> Offset {
        self.pending.last().map_or(self.stored.end, end_of)
    }

    /// Ignores an entry that it has already, as when the log is read again.
    pub fn push(&mut self, abort: Abort) {
        if abort.marker_offset() >= self.end() {
            self.pending.push(abort);
        }
    }

    /// Drops the entries whose markers lie past `end`. A file cannot be cut without reading it, so
    /// it goes whole. Returns whether it did: the log must then be read again, to fill the index.
    #[must_use]
    pub fn rewind(&mut self, end: Offset) -> bool {
        let loses_file = self.stored.end > end;
        if loses_file {
            self.stored = StoredAborts::default();
        }
        let kept = (self.pending).partition_point(|abort| abort.marker_offset() < end);
        self.pending.truncate(kept);
        loses_file
    }

    /// Gives up the file for the same entries, `rebuilt` from the log.
    pub fn replace_stored(&mut self, mut rebuilt: Vec<Abort>) {
        rebuilt.append(&mut self.pending);
        (self.stored, self.pending) = (StoredAborts::default(), rebuilt);
    }

    /// Adds the pending entries to the file, and returns that to be synced.
    pub fn write(&self, disk: &Disk, path: &Path) -> Result<File> {
        let file = match self.stored.entries {
            // Any file there is not ours to believe, and may still be mapped.
            0 => disk.create_anew(path)?,
            _ => disk.open(path, Access::Create)?,
        };
        file.write(&encode(&self.pending), self.stored.len())?;
        Ok(file)
    }

    /// Notes that `earlier`, a copy of this index, was [written](Self::write) and is durable.
    pub fn note_written(&mut self, earlier: &Self) {
        if self.stored == earlier.stored && self.pending.starts_with(&earlier.pending) {
            self.stored = self.stored.followed_by(&earlier.pending);
            self.pending = self.pending.split_off(earlier.pending.len());
        }
    }
}

impl From<&AbortIndex> for schema::Aborts {
    fn from(index: &AbortIndex) -> Self {
        let pending = index.pending.iter().map(|abort| schema::Abort {
            marker_offset: abort.transaction.marker_offset,
            producer_id: abort.transaction.producer_id,
            first_offset: abort.transaction.first_offset,
            last_stable: abort.last_stable,
        });
        Self {
            entries: index.stored.entries,
            crc: index.stored.crc,
            start: index.stored.start,
            end: index.stored.end,
            pending: pending.collect(),
        }
    }
}

impl From<schema::Aborts> for AbortIndex {
    fn from(stored: schema::Aborts) -> Self {
        let pending = stored.pending.into_iter().map(|abort| Abort {
            transaction: AbortedTransaction {
                producer_id: abort.producer_id,
                first_offset: abort.first_offset,
                marker_offset: abort.marker_offset,
            },
            last_stable: abort.last_stable,
        });
        Self {
            stored: StoredAborts {
                entries: stored.entries,
                crc: stored.crc,
                start: stored.start,
                end: stored.end,
            },
            pending: pending.collect(),
        }
    }
}
