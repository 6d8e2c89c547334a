//! Finds a batch in its segment by offset, and checks batches before they are served.

use std::sync::Arc;

use bytes::Bytes;

use crate::config::LogConfig;
use crate::error::{Error, Flaw, Result};
use crate::format::batch::BatchHeader;
use crate::ids::Offset;
use crate::log::LogState;
use crate::log::meta::{Audit, Depth, Extent, LogOffsets, Step, Walker};
use crate::log::segment::{
    IndexEntry, Scanner, Segment, SegmentFiles, Source, StoredIndex, TimeIndex,
};
use crate::volume::Partition;

/// Room for the batches between an index entry and the one that is wanted.
const SEEK_BYTES: u32 = 8 << 10;

/// What a search in one segment needs, copied out from under the lock.
pub(crate) struct Search {
    target: Offset,
    offsets: LogOffsets,
    config: LogConfig,
    files: Arc<SegmentFiles>,
    /// As far as it is written.
    segment: Extent,
    stored: StoredIndex,
    pending: Option<IndexEntry>,
}

impl Search {
    /// `target` belongs to a batch that has been written out.
    pub fn new(state: &LogState, target: Offset) -> Self {
        let segment = state.meta().segment_of(target);
        Self {
            target,
            offsets: state.meta().offsets.clone(),
            config: state.meta().config,
            files: state.segment_files(segment.base),
            segment: state.written_extent(segment),
            stored: segment.index.stored(),
            pending: segment
                .index
                .seek_pending(target.get() - segment.base.get()),
        }
    }

    pub fn files(&self) -> &SegmentFiles {
        &self.files
    }

    /// The batches from the target on that end by `limit`, and the offset after them. They are views of
    /// a mapping only if they end by `high_watermark`.
    pub fn read(
        &self,
        log: &Arc<Partition>,
        max_bytes: usize,
        limit: Offset,
        high_watermark: Offset,
    ) -> Result<(Bytes, Offset)> {
        let (mut scanner, first) = self.seek(log, max_bytes)?;
        let piece = scanner.piece_up_to(first.size(), max_bytes)?;
        let checked = self.check(&piece, scanner.position(), first, limit);
        let (len, end) = checked.map_err(|flaw| scanner.damage(flaw))?;
        let (start, is_committed) = (scanner.position().into(), end <= high_watermark);
        let bytes = (scanner.source()).hand_on(piece.slice(..len), start, is_committed)?;
        Ok((bytes, end))
    }

    /// The header and the position of the batch with the target.
    pub fn find(&self, log: &Arc<Partition>) -> Result<(BatchHeader, u32)> {
        let (mut scanner, header) = self.seek(log, 0)?;
        // The index vouches for where a batch ends, and only its CRC for where it starts.
        scanner.verify(&header)?;
        Ok((header, scanner.position()))
    }

    fn seek(&self, log: &Arc<Partition>, wanted_bytes: usize) -> Result<(Scanner, BatchHeader)> {
        let source = self.files.source(self.segment.len)?;
        let relative = self.target.get() - self.segment.base.get();
        let entry = match self.pending {
            Some(entry) => Some(entry),
            None => match self.files.seek(self.stored, relative)? {
                Some(entry) => entry,
                None => self.rebuild_index(log, relative)?,
            },
        };
        match self.scan(&source, entry, wanted_bytes) {
            // A bad index entry is not damage: scan the segment from its start before reporting any.
            Err(Error::Damaged(_)) if entry.is_some() => self.scan(&source, None, wanted_bytes),
            found => found,
        }
    }

    /// Indexes the segment afresh, for the next checkpoint to store, and seeks in the result.
    fn rebuild_index(&self, log: &Arc<Partition>, relative: u64) -> Result<Option<IndexEntry>> {
        let index = self.audit(log, Depth::Headers)?.index;
        let entry = index.seek_pending(relative);
        self.edit_segment(log, |segment| segment.index.replace_stored(index));
        Ok(entry)
    }

    /// The same for its time index. A timestamp counts only once the CRC has vouched for it.
    pub(super) fn rebuild_time_index(&self, log: &Arc<Partition>) -> Result<TimeIndex> {
        let (index, base) = (
            self.audit(log, Depth::EveryByte)?.time_index,
            self.segment.base,
        );
        self.edit_segment(log, |it| it.time_index.replace_stored(index.clone(), base));
        Ok(index)
    }

    /// The sound part of the segment, with new indexes.
    fn audit(&self, log: &Arc<Partition>, depth: Depth) -> Result<Segment> {
        tracing::warn!(log = %log.name(), segment = %self.segment.base, "rebuilding a bad index");
        let source = self.files.source(self.segment.len)?;
        let scanner = Scanner::new(source, 0..self.segment.len, 1 << 20);
        let audit = Audit::of(scanner, self.segment, &self.offsets, &self.config, depth)?;
        if let Some(damage) = audit.damage {
            log.note_damage(&self.files, &damage.into());
        }
        Ok(audit.sound)
    }

    fn edit_segment(&self, log: &Arc<Partition>, edit: impl FnOnce(&mut Segment)) {
        log.update(|state| {
            let segment = state.edit_meta().segment_mut(self.segment.base);
            segment.filter(|_| !self.files.is_retired()).map(edit)
        });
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
                None => self.offsets.check_stored(&header, previous_end),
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
    fn check(
        &self,
        piece: &[u8],
        position: u32,
        first: BatchHeader,
        limit: Offset,
    ) -> Result<(usize, Offset), Flaw> {
        let mut walker = Walker::at(self.segment, position, first.base_offset());
        // Whatever the limit, as only its CRC vouches for where the first batch ends.
        let Step::Batch(first) = walker.step(piece, &self.offsets)? else {
            return Err(Flaw::Missing);
        };
        if first.end_offset() > limit {
            return Ok((0, self.target));
        }
        walker.set_limit(limit);
        let mut len = first.size();
        while let Ok(Step::Batch(header)) = walker.step(&piece[len..], &self.offsets) {
            len += header.size();
        }
        Ok((len, walker.end()))
    }
}
