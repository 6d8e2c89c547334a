//! Serves batches by offset, from memory or from their segments.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::core::LogCore;
use super::reach::{Reach, Visibility};
use super::records::Records;
use super::search::Search;
use super::shared::Shared;
use super::tail;
use crate::error::Result;
use crate::ids::Offset;

/// How much is read at a time when the engine reads a log for itself.
const PIECE_BYTES: usize = 1 << 20;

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

    fn read_segment(
        self: &Arc<Self>,
        shared: &Shared,
        search: &Search,
        max_bytes: usize,
        limit: Offset,
        high_watermark: Offset,
    ) -> Result<(Bytes, Offset)> {
        let (mut scanner, first) = self.seek(shared, search, max_bytes)?;
        let piece = scanner.piece_up_to(first.size(), max_bytes)?;
        let (len, end) = search
            .check(&piece, scanner.position(), first, limit)
            .map_err(|flaw| scanner.damage(flaw))?;
        let (start, is_committed) = (scanner.position().into(), end <= high_watermark);
        let bytes = (scanner.source()).hand_on(piece.slice(..len), start, is_committed)?;
        Ok((bytes, end))
    }
}
