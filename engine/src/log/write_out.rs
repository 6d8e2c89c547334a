//! Moves a log's batches and index entries from memory into its files.

use std::io::IoSlice;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::core::LogCore;
use super::pager::Pager;
use super::shared::Shared;
use super::tail::{Placed, runs};
use super::writer::Writer;
use crate::config::Durability;
use crate::disk::File;
use crate::error::Result;
use crate::ids::Offset;

/// An active segment's index is written a page at a time, which spares most checkpoints a sync.
const INDEX_PAGE_ENTRIES: usize = 512;

impl LogCore {
    /// Writes out on an appender's thread. The batches have offsets by now, so a failure is
    /// for their tickets to report.
    pub(super) fn write_behind(self: &Arc<Self>, shared: &Shared, writer: MutexGuard<Writer>) {
        let pager = match shared.settings.durability {
            // If another is writing, the next append or flush takes these batches along.
            Durability::Fsync => self.writer.try_pager(&writer),
            Durability::PageCache => Some(self.writer.pager(&writer)),
        };
        drop(writer);
        if let Some(mut pager) = pager {
            let _ = self.write_segments(shared, &mut pager);
        }
    }

    /// Writes all that the segments lack. A lack of descriptors leaves it for later; any other
    /// failure takes the log offline.
    pub fn write_out(self: &Arc<Self>, shared: &Shared, writer: &mut Writer) -> Result<()> {
        self.write_segments(shared, &mut self.writer.pager(writer))
    }

    fn write_segments(self: &Arc<Self>, shared: &Shared, pager: &mut Pager) -> Result<()> {
        let state = self.state();
        state.check_online()?;
        let (generation, active) = (state.record.generation, state.record.active.base);
        let batches: Vec<Placed> = state.tail.after(state.written.offset).cloned().collect();
        let is_bulk = state.usage.queued >= shared.settings.direct_sync_bytes;
        let synced = Some(state.synced).filter(|synced| synced.segment == active);
        drop(state);

        let result = runs(&batches).try_for_each(|run| {
            let (first, end) = (&run[0], run[run.len() - 1].end);
            let file = shared.files.file(self.segment(generation, end.segment))?;
            let mut pieces: Vec<_> = run
                .iter()
                .flat_map(Placed::pieces)
                .map(IoSlice::new)
                .collect();
            file.write_vectored(&mut pieces, first.position().into())?;
            if shared.settings.durability == Durability::Fsync && end.segment == active {
                pager.turn_to(generation, active);
                pager.start_writeback(&file, end.position);
                let cached = shared.settings.bulk_cache_bytes;
                let cold = synced.map_or(0, |synced| synced.position.saturating_sub(cached));
                pager.evict(&file, cold, is_bulk);
            }
            self.change(shared, |state| {
                (state.written, state.write_postponed) = (end, false)
            });
            Ok(())
        });
        result.inspect_err(|error: &crate::Error| match error.is_out_of_descriptors() {
            true => self.change(shared, |state| state.write_postponed = true),
            false => self.fail(shared, error),
        })
    }

    /// Gives back the space reserved past the end of a log that has been written out.
    pub fn release_reservation(&self, shared: &Shared, writer: &mut Writer) {
        let (generation, end, is_online) = {
            let state = self.state();
            (
                state.record.generation,
                state.record.end(),
                state.offline.is_none(),
            )
        };
        if is_online && writer.reserved > end.position {
            // If this fails, the space merely stays reserved.
            let file = shared.files.file(self.segment(generation, end.segment));
            let _ = file.and_then(|file| file.set_len(end.position.into()));
            writer.reserved = end.position;
        }
    }

    /// The segments whose index entries are worth writing now; with `all`, any that has some.
    pub fn indexes_due(&self, all: bool) -> Vec<Offset> {
        let state = self.state();
        let record = &state.record;
        let synced = record
            .segments()
            .filter(|segment| segment.base <= state.synced.segment);
        let due = synced.filter(|segment| match segment.base == record.active.base && !all {
            true => segment.index.pending_count() >= INDEX_PAGE_ENTRIES,
            false => segment.has_indexes_to_store(true),
        });
        due.map(|segment| segment.base).collect()
    }

    /// Writes the index entries of what is synced of one segment; with `all`, as if it were
    /// sealed. Returns the files to sync.
    pub fn write_due_indexes(&self, shared: &Shared, base: Offset, all: bool) -> Vec<Result<File>> {
        let _writer = self.writer.lock();
        let state = self.state();
        let mut segment = state.record.segment_of(base).clone();
        let synced = match base == state.synced.segment {
            true => state.synced.position,
            false => segment.len,
        };
        let synced = (synced, state.synced.offset);
        let is_final = all || base != state.record.active.base;
        drop(state);

        let files = segment.store_indexes(&shared.disk, &self.dir, synced, is_final);
        if let Some(live) = self.state().record.segment_mut(base) {
            (live.index, live.time_index) = (segment.index, segment.time_index);
        }
        files
    }
}
