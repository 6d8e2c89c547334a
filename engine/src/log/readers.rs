//! What spares a reader a wait for the disk, or a loop that looks for new records.

use super::isolation::Isolation;
use super::state::{Bounds, LogState};
use crate::error::Result;
use crate::ids::Offset;
use crate::ticket::Promise;

const READERS_MAX: usize = 1 << 16;

/// Someone who waits for the record at `offset`.
pub(crate) struct Reader {
    pub offset: Offset,
    pub isolation: Isolation,
    pub promise: Promise<Bounds>,
}

impl LogState {
    /// Whether the batch that holds `from` is in memory, or was written to the page cache since
    /// the last checkpoint and is within `cached_bytes` of the end.
    pub fn is_warm(&self, from: Offset, cached_bytes: u32) -> bool {
        let active = &self.record.active;
        let is_near_end = || {
            let entry = active.index.seek_pending(from.get() - active.base.get());
            active.len - entry.map_or(0, |entry| entry.position) <= cached_bytes
        };
        self.tail.covers(from)
            || from >= self.synced.offset
            || (self.changed && from >= self.changed_from.max(active.base) && is_near_end())
    }

    /// Hands `reader` back if too many wait.
    pub fn add_reader(&mut self, reader: Reader) -> Option<Reader> {
        if self.readers.len() == self.readers.capacity() {
            self.readers.retain(|reader| reader.promise.is_awaited());
        }
        if self.readers.len() >= READERS_MAX {
            return Some(reader);
        }
        self.readers.push(reader);
        None
    }

    /// Takes the readers whose wait is over.
    pub fn take_readers(&mut self) -> Vec<(Promise<Bounds>, Result<Bounds>)> {
        if self.readers.is_empty() {
            return Vec::new();
        }
        let (bounds, online) = (self.bounds(), self.check_online());
        let is_over = |reader: &mut Reader| {
            online.is_err() || reader.offset < bounds.readable_end(reader.isolation)
        };
        let over = self.readers.extract_if(.., is_over);
        over.map(|reader| (reader.promise, online.clone().map(|()| bounds)))
            .collect()
    }
}
