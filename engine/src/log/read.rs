//! Finds batches by offset, and checks them before they are served.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::core::LogCore;
use super::reach::{Reach, Visibility};
use super::records::Records;
use super::shared::Shared;
use super::state::LogState;
use super::tail;
use crate::config::LogConfig;
use crate::error::{Error, Flaw, Result};
use crate::ids::Offset;
use crate::record::BatchHeader;
use crate::segment::{Index, IndexEntry, Scanner, Source, StoredIndex};
use crate::state::{Audit, Depth, Extent, LogRecord, Outline, Point};

/// Room for the batches between an index entry and the one that is wanted.
const SEEK_BYTES: u32 = 8 << 10;
/// How much is read at a time when the engine reads a log for itself.
const PIECE_BYTES: usize = 1 << 20;

/// What a search in one segment needs, copied out from under the lock.
struct Search {
    target: Offset,
    outline: Outline,
    config: LogConfig,
    generation: u64,
    /// As far as it is written.
    segment: Extent,
    stored: StoredIndex,
    pending: Option<IndexEntry>,
}

impl Search {
    /// `target` belongs to a batch that has been written out.
    fn new(state: &LogState, target: Offset) -> Self {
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

    /// The length and end offset of the sound batches that start `piece` and end by `limit`.
    /// A flaw after the first batch is left for the read that starts there.
    fn check(
        &self,
        piece: &[u8],
        first: BatchHeader,
        limit: Offset,
    ) -> Result<(usize, Offset), Flaw> {
        let check_one = |bytes: &[u8], header: &BatchHeader| {
            header.verify(bytes).map_err(Flaw::Batch)?;
            self.segment.check(header, &self.outline)?;
            self.outline.check_epoch(header)
        };
        check_one(piece, &first)?;
        if first.end_offset() > limit {
            return Ok((0, self.target));
        }
        let (mut len, mut end) = (first.size(), first.end_offset());
        while let Ok(header) = BatchHeader::parse(&piece[len..])
            && header.end_offset() <= limit
            && self.outline.check_stored(&header, end).is_ok()
            && check_one(&piece[len..], &header).is_ok()
        {
            (len, end) = (len + header.size(), header.end_offset());
        }
        Ok((len, end))
    }
}

impl LogCore {
    pub fn read(
        self: &Arc<Self>,
        shared: &Shared,
        from: Offset,
        max_bytes: usize,
        visibility: Visibility,
    ) -> Result<Records> {
        // First without `files_stay`, behind which a slow read and a waiting cut would hold it up.
        let state = self.state();
        let reach = Reach::of(&state, from, visibility)?;
        if let Some((batches, next_offset)) = reach.in_memory(&state, max_bytes) {
            let (aborts, files) = match visibility {
                Visibility::Stable if !batches.is_empty() => {
                    state.find_aborts(&(from..next_offset))
                }
                _ => Default::default(),
            };
            if files.is_empty() {
                drop(state);
                return Ok(reach.records(tail::join(&batches), next_offset, aborts));
            }
        }
        drop(state);

        let _files_stay = self.files_stay.read();
        let state = self.state();
        let reach = Reach::of(&state, from, visibility)?;
        let (bytes, next_offset) = match reach.in_memory(&state, max_bytes) {
            Some((batches, next_offset)) => {
                drop(state);
                (tail::join(&batches), next_offset)
            }
            None => {
                let search = Search::new(&state, reach.target);
                drop(state);
                let committed = reach.bounds.high_watermark;
                let read = self.read_segment(shared, &search, max_bytes, reach.limit, committed);
                read.inspect_err(|error| self.note_damage(shared, error))?
            }
        };
        let aborts = match visibility {
            Visibility::Stable if !bytes.is_empty() => self.aborts_in(shared, from..next_offset)?,
            _ => Vec::new(),
        };
        Ok(reach.records(bytes, next_offset, aborts))
    }

    /// The first few batches of a synced `range`, and the offset after them. It may begin below
    /// the log's start, in its first segment. The caller holds `files_stay`.
    pub(super) fn read_synced(
        self: &Arc<Self>,
        shared: &Shared,
        range: Range<Offset>,
    ) -> Result<Option<(Bytes, Offset)>> {
        let state = self.state();
        let target = state.record.outline.skip_gap(range.start);
        if target >= range.end {
            return Ok(None);
        }
        let search = Search::new(&state, target);
        drop(state);
        let read = self.read_segment(shared, &search, PIECE_BYTES, range.end, range.end);
        let read = read.inspect_err(|error| self.note_damage(shared, error))?;
        Ok(Some(read).filter(|(bytes, _)| !bytes.is_empty()))
    }

    /// The record of this log without the batch that holds `offset` and all after it.
    /// A filler keeps its part below `offset`.
    /// Everything has been written out, and no append is under way.
    pub fn record_cut_at(self: &Arc<Self>, shared: &Shared, offset: Offset) -> Result<LogRecord> {
        let state = self.state();
        let mut record = state.record.clone();
        let target = record.outline.skip_gap(offset.max(record.outline.start));
        if target >= record.outline.end {
            record.cut(target, record.active.base, record.active.len);
            return Ok(record);
        }
        let search = Search::new(&state, target);
        drop(state);
        let found = self
            .seek(shared, &search, 0)
            .and_then(|(_, mut scanner, header)| {
                // The index vouches for where a batch ends, and only its CRC for where it starts.
                scanner
                    .verify(&header)
                    .map(|()| (header, scanner.position()))
            });
        let (header, position) = found.inspect_err(|error| self.note_damage(shared, error))?;

        // The search may have rebuilt the index.
        record = self.state().record.clone();
        let clips = header.is_filler() && header.base_offset().max(record.outline.start) < target;
        if clips {
            record.rewind(Point {
                offset: target,
                epoch: header.epoch(),
                segment: search.segment.base,
                position,
            });
        } else {
            record.cut(header.base_offset(), search.segment.base, position);
        }
        self.cut_peaks(shared, &mut record)?;
        let active = &mut record.active;
        let file = shared.files.index(
            self.segment(search.generation, active.base),
            active.index.stored(),
        );
        active.index.cut(&file?.unwrap_or_default(), active.len);
        if clips {
            active.push(target, header.size(), None, &record.config);
            record.compacted.cut(target);
            record.compacted.cut_in_filler = Some(target);
        }
        Ok(record)
    }

    fn read_segment(
        self: &Arc<Self>,
        shared: &Shared,
        search: &Search,
        max_bytes: usize,
        limit: Offset,
        high_watermark: Offset,
    ) -> Result<(Bytes, Offset)> {
        let (source, mut scanner, first) = self.seek(shared, search, max_bytes)?;
        let piece = scanner.piece(max_bytes.max(first.size()))?;
        let (len, end) = search
            .check(&piece, first, limit)
            .map_err(|flaw| scanner.damage(flaw))?;
        let start = u64::from(scanner.position());
        let bytes = match source {
            Source::Copied(_) => piece.slice(..len),
            // A cut may take away what is not committed, so no view of that outlives the read.
            Source::Mapped { .. } if end > high_watermark => Bytes::copy_from_slice(&piece[..len]),
            Source::Mapped { .. } => source.fetch(start..start + len as u64)?,
        };
        Ok((bytes, end))
    }

    fn seek(
        self: &Arc<Self>,
        shared: &Shared,
        search: &Search,
        wanted_bytes: usize,
    ) -> Result<(Source, Scanner, BatchHeader)> {
        let segment = self.segment(search.generation, search.segment.base);
        let source = shared.files.source(segment, search.segment.len)?;
        let relative = search.target.get() - search.segment.base.get();
        let entry = match search.pending {
            Some(entry) => Some(entry),
            None => match shared.files.index(segment, search.stored)? {
                Some(file) => Index::seek(&file, relative),
                None => self.rebuild_index(shared, search, &source, relative)?,
            },
        };
        let (scanner, header) = match search.scan(&source, entry, wanted_bytes) {
            // Only the segment can convict itself.
            Err(Error::Damaged(_)) if entry.is_some() => search.scan(&source, None, wanted_bytes),
            found => found,
        }?;
        Ok((source, scanner, header))
    }

    /// Indexes the segment afresh, for the next checkpoint to store, and seeks in the result.
    fn rebuild_index(
        self: &Arc<Self>,
        shared: &Shared,
        search: &Search,
        source: &Source,
        relative: u64,
    ) -> Result<Option<IndexEntry>> {
        tracing::warn!(segment = %source.path().display(), "rebuilding a bad index");
        let scanner = Scanner::new(source.clone(), 0..search.segment.len, 1 << 20);
        let audit = Audit::of(
            scanner,
            search.segment,
            &search.outline,
            &search.config,
            Depth::Headers,
        )?;
        if let Some(damage) = audit.damage {
            self.note_damage(shared, &damage.into());
        }
        let entry = audit.sound.index.seek_pending(relative);
        let _writer = self.writer.lock();
        self.change(shared, |state| {
            if let Some(segment) = state.record.segment_mut(search.segment.base) {
                segment.index.replace_stored(audit.sound.index);
            }
            state.changed = true;
        });
        Ok(entry)
    }

    pub fn note_damage(self: &Arc<Self>, shared: &Shared, error: &Error) {
        if let Error::Damaged(damage) = error {
            self.change(shared, |state| {
                if state.damage.is_none() {
                    tracing::error!(%damage, "found damage");
                    (state.damage, state.has_news) = (Some(damage.clone()), true);
                }
            });
        }
    }
}
