//! What spares a reader a wait for the disk, or a loop that looks for new records.

use std::ops::Range;

use super::core::LogCore;
use super::isolation::Isolation;
use super::state::LogState;
use super::status::Bounds;
use crate::error::Result;
use crate::ids::Offset;
use crate::producer::Abort;
use crate::segment::{Segment, StoredAborts};
use crate::ticket::Promise;

const READERS_MAX: usize = 1 << 16;

/// Someone who waits for the record at `offset`.
pub(crate) struct Reader {
    pub offset: Offset,
    pub isolation: Isolation,
    pub promise: Promise<Bounds>,
}

impl LogCore {
    /// Whether a read should wait neither for the disk nor for a lock that is held over it.
    pub fn is_warm(&self, from: Offset, isolation: Isolation, cached_bytes: u32) -> bool {
        let state = self.state();
        let needs_index = isolation == Isolation::ReadCommitted && {
            let range = from..state.bounds().last_stable;
            state.abort_files(&range).next().is_some()
        };
        let is_cached =
            || state.is_cached(from, cached_bytes) && !self.files_stay.is_locked_exclusive();
        !needs_index && (state.tail.covers(from) || is_cached())
    }
}

impl LogState {
    /// The aborted transactions in memory that overlap `range`, in no order, and the files that
    /// may list more, by their segments' bases.
    pub fn find_aborts(&self, range: &Range<Offset>) -> (Vec<Abort>, Vec<(Offset, StoredAborts)>) {
        let mut found = Vec::new();
        for segment in self.segments_from(range.start) {
            let pending = segment.aborts.seek_pending(range.start);
            found.extend(Abort::overlapping(pending, range));
        }
        let unsettled = self.producers.unsettled_aborts(range.start);
        found.extend(Abort::overlapping(unsettled, range));
        (found, self.abort_files(range).collect())
    }

    fn abort_files(&self, range: &Range<Offset>) -> impl Iterator<Item = (Offset, StoredAborts)> {
        (self.segments_from(range.start))
            .map(|segment| (segment.base, segment.aborts.stored()))
            .filter(|(_, stored)| stored.may_overlap(range))
    }

    /// From the newest back to the one that holds `offset`.
    fn segments_from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        let first = self.record.segment_of(offset).base;
        (self.record.segments().rev()).take_while(move |segment| segment.base >= first)
    }

    /// Whether the batch that holds `from` was written to the page cache since the last
    /// checkpoint, and is within `cached_bytes` of the end.
    fn is_cached(&self, from: Offset, cached_bytes: u32) -> bool {
        let active = &self.record.active;
        let is_near_end = || {
            let entry = active.index.seek_pending(from.get() - active.base.get());
            active.len - entry.map_or(0, |entry| entry.position) <= cached_bytes
        };
        from >= self.synced.offset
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
