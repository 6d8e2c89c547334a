//! Finds a batch in its segment by offset, and checks batches before they are served.

use std::sync::Arc;

use super::core::LogCore;
use super::shared::Shared;
use super::state::LogState;
use crate::config::LogConfig;
use crate::error::{Error, Flaw, Result};
use crate::ids::Offset;
use crate::record::BatchHeader;
use crate::segment::{IndexEntry, Scanner, Source, StoredIndex};
use crate::state::{Extent, Outline};

/// Room for the batches between an index entry and the one that is wanted.
const SEEK_BYTES: u32 = 8 << 10;

/// What a search in one segment needs, copied out from under the lock.
pub(super) struct Search {
    target: Offset,
    pub outline: Outline,
    pub config: LogConfig,
    pub generation: u64,
    /// As far as it is written.
    pub segment: Extent,
    stored: StoredIndex,
    pending: Option<IndexEntry>,
}

impl Search {
    /// `target` belongs to a batch that has been written out.
    pub fn new(state: &LogState, target: Offset) -> Self {
        let segment = state.record.segment_of(target);
        Self {
            target,
            outline: state.record.outline.clone(),
            config: state.record.config,
            generation: state.record.generation,
            segment: state.written_extent(segment),
            stored: segment.index.stored(),
            pending: segment
                .index
                .seek_pending(target.get() - segment.base.get()),
        }
    }

    /// Steps from an index entry, or from the segment's start, to the batch with the target.
    fn scan(
        &self,
        source: &Source,
        entry: Option<IndexEntry>,
        wanted_bytes: usize,
    ) -> Result<(Scanner, BatchHeader)> {
        let position = entry.map_or(0, |entry| entry.position);
        let read_ahead = u32::try_from(wanted_bytes)
            .unwrap_or(u32::MAX)
            .saturating_add(SEEK_BYTES);
        let mut scanner = Scanner::new(source.clone(), position..self.segment.len, read_ahead);
        let mut previous_end = self.segment.base;
        loop {
            let header = scanner
                .header()?
                .ok_or_else(|| scanner.damage(Flaw::Missing))?;
            let placed = match entry.filter(|entry| entry.position == scanner.position()) {
                Some(entry) => self.check_entry(entry, &header),
                None => self.outline.check_stored(&header, previous_end),
            };
            placed.map_err(|flaw| scanner.damage(flaw))?;
            if header.end_offset() > self.target {
                return Ok((scanner, header));
            }
            previous_end = header.end_offset();
            scanner.skip(&header);
        }
    }

    fn check_entry(&self, entry: IndexEntry, header: &BatchHeader) -> Result<(), Flaw> {
        let expected = Offset::new(self.segment.base.get() + u64::from(entry.last_offset));
        let found = Offset::new(header.end_offset().get() - 1);
        if found == expected {
            Ok(())
        } else {
            Err(Flaw::Offset { expected, found })
        }
    }

    /// The length and end offset of the sound batches that start `piece`, which lies at
    /// `position`, and end by `limit`. A flaw after the first is left for the read that starts there.
    pub fn check(
        &self,
        piece: &[u8],
        position: u32,
        first: BatchHeader,
        limit: Offset,
    ) -> Result<(usize, Offset), Flaw> {
        let room = (self.segment.len - position) as usize;
        self.check_batch(&first, piece, room)?;
        if first.end_offset() > limit {
            return Ok((0, self.target));
        }
        let (mut len, mut end) = (first.size(), first.end_offset());
        while let Ok(header) = BatchHeader::parse(&piece[len..])
            && header.end_offset() <= limit
            && self.outline.check_stored(&header, end).is_ok()
            && self.check_batch(&header, &piece[len..], room - len).is_ok()
        {
            (len, end) = (len + header.size(), header.end_offset());
        }
        Ok((len, end))
    }

    /// Checks the batch that starts `bytes`, with `room` from there to the segment's end.
    #[inline]
    fn check_batch(&self, header: &BatchHeader, bytes: &[u8], room: usize) -> Result<(), Flaw> {
        self.segment.check_batch(header, bytes, &self.outline)?;
        // No read goes past the last offset, so they would show only once appends lay behind them.
        if header.end_offset() == self.segment.end && header.size() < room {
            let bytes = room - header.size();
            return Err(Flaw::Trailing { bytes });
        }
        Ok(())
    }
}

impl LogCore {
    pub(super) fn seek(
        self: &Arc<Self>,
        shared: &Shared,
        search: &Search,
        wanted_bytes: usize,
    ) -> Result<(Scanner, BatchHeader)> {
        let segment = self.segment(search.generation, search.segment.base);
        let source = shared.files.source(segment, search.segment.len)?;
        let relative = search.target.get() - search.segment.base.get();
        let entry = match search.pending {
            Some(entry) => Some(entry),
            None => match shared.files.seek(segment, search.stored, relative)? {
                Some(entry) => entry,
                None => self.rebuild_index(shared, search, &source, relative)?,
            },
        };
        match search.scan(&source, entry, wanted_bytes) {
            // Only the segment can convict itself.
            Err(Error::Damaged(_)) if entry.is_some() => search.scan(&source, None, wanted_bytes),
            found => found,
        }
    }
}
