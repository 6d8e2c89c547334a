//! Works a segment's indexes out again from its batches. A timestamp counts only once the CRC has
//! vouched for it.

use std::sync::Arc;

use super::core::LogCore;
use super::search::Search;
use super::shared::Shared;
use crate::error::Result;
use crate::ids::Offset;
use crate::segment::{IndexEntry, Scanner, Source, TimeIndex};
use crate::state::{Audit, Depth};

impl LogCore {
    /// Indexes the segment afresh, for the next checkpoint to store, and seeks in the result.
    pub(super) fn rebuild_index(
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

    /// Indexes the segment afresh, for the next checkpoint to store. The caller keeps the files
    /// in place.
    pub(super) fn rebuild_time_index(
        self: &Arc<Self>,
        shared: &Shared,
        base: Offset,
    ) -> Result<TimeIndex> {
        tracing::warn!(log = %self.name, segment = %base, "rebuilding a bad time index");
        let state = self.state();
        let record = &state.record;
        let extent = state.written_extent(record.segment_of(base));
        let (generation, outline, config) =
            (record.generation, record.outline.clone(), record.config);
        drop(state);

        let source = shared
            .files
            .source(self.segment(generation, base), extent.len)?;
        let scanner = Scanner::new(source, 0..extent.len, 1 << 20);
        let audit = Audit::of(scanner, extent, &outline, &config, Depth::EveryByte)?;
        if let Some(damage) = audit.damage {
            self.note_damage(shared, &damage.into());
        }
        let rebuilt = audit.sound.time_index;
        let _writer = self.writer.lock();
        self.change(shared, |state| {
            if let Some(segment) = state.record.segment_mut(base) {
                segment.time_index.replace_stored(rebuilt.clone(), base);
            }
            state.changed = true;
        });
        Ok(rebuilt)
    }
}
