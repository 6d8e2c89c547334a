//! The files that a pass reads and writes.
//!
//! It holds a log's lock only to open, create or remove one, so it delays no cut or deletion.
//! Those may then change the file under it, which it learns before it believes anything.

use std::sync::Arc;

use crate::disk::{Access, File, must_exist};
use crate::error::{Error, Flaw, Result};
use crate::ids::Offset;
use crate::log::{LogCore, Shared};
use crate::producer::Abort;
use crate::record::{Batches, StoredBatch};
use crate::segment::{Scanner, Segment, drafts, log_path};
use crate::state::{Extent, Outline};

/// Why a pass does not go on as planned.
pub(super) enum Setback {
    /// Retention has taken the segment in hand. The later ones are as they were.
    Expired,
    /// The log has been cut, or is offline or no longer compacted.
    Overtaken,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// One generation of one log.
pub(super) struct Files {
    pub log: Arc<LogCore>,
    pub generation: u64,
}

impl Files {
    /// Whether the segment at `base` is still the one that the pass knows.
    pub fn check(&self, base: Offset) -> Result<(), Setback> {
        let state = self.log.state();
        let record = &state.record;
        let is_same = record.generation == self.generation && record.config.cleanup.compacts();
        match is_same && state.offline.is_none() {
            false => Err(Setback::Overtaken),
            true if base < record.first_base() => Err(Setback::Expired),
            true => Ok(()),
        }
    }

    fn holding<T>(&self, base: Offset, act: impl FnOnce() -> Result<T>) -> Result<T, Setback> {
        let _files_stay = self.log.files_stay.read();
        self.check(base)?;
        Ok(act()?)
    }

    /// Opens a segment, and finds the aborted transactions that overlap it.
    pub fn open(&self, shared: &Shared, extent: Extent) -> Result<(Input, Vec<Abort>), Setback> {
        self.holding(extent.base, || {
            let path = log_path(&self.log.dir, extent.base);
            let file = must_exist(&path, shared.files.open(&path, Access::Read));
            let file = file.inspect_err(|error| self.log.note_damage(shared, error))?;
            let input = Input {
                extent,
                scanner: Scanner::over(file, 0, extent.len.into()),
                previous_end: extent.base,
            };
            Ok((input, self.log.aborts_in(shared, extent.base..extent.end)?))
        })
    }

    /// The next batch, checked as a read would check it.
    pub fn read(
        &self,
        shared: &Shared,
        input: &mut Input,
        outline: &Outline,
    ) -> Result<Option<StoredBatch>, Setback> {
        input.next(outline).or_else(|error| {
            self.holding(input.extent.base, || {
                self.log.note_damage(shared, &error);
                Err(error)
            })
        })
    }

    pub fn create_draft(&self, shared: &Shared, base: Offset) -> Result<File, Setback> {
        let [(path, _), ..] = drafts(&self.log.dir, base);
        self.holding(base, || shared.disk.create_anew(&path))
    }

    /// Adds the indexes of `segment` to its draft, and syncs them all.
    pub fn finish_draft(
        &self,
        shared: &Shared,
        draft: File,
        segment: &mut Segment,
    ) -> Result<(), Setback> {
        let (disk, dir) = (&shared.disk, &self.log.dir);
        let indexes = self.holding(segment.base, || segment.draft_indexes(disk, dir))?;
        let synced = disk.sync_each(indexes.into_iter().chain([draft]).map(Ok));
        Ok(synced.into_iter().collect::<Result<()>>()?)
    }

    /// Removes drafts that upkeep does not have in hand, unless the state may name them. What
    /// stays goes at the next opening.
    pub fn discard_drafts(&self, shared: &Shared, base: Offset) {
        let _files_stay = self.log.files_stay.read();
        let is_recorded = self.log.state().record.compacted.swapping.is_some();
        if !is_recorded && shared.stopped().is_none() && shared.is_enrolled(&self.log) {
            for (draft, _) in drafts(&self.log.dir, base) {
                let _ = shared.disk.remove_file(&draft);
            }
        }
    }
}

/// A segment that is being read, by copies: a mapping could be cut short under it.
pub(super) struct Input {
    extent: Extent,
    scanner: Scanner,
    previous_end: Offset,
}

impl Input {
    fn next(&mut self, outline: &Outline) -> Result<Option<StoredBatch>> {
        let scanner = &mut self.scanner;
        let Some(header) = scanner.header()? else {
            let is_whole = outline.skip_gap(self.previous_end) >= self.extent.end;
            return if is_whole {
                Ok(None)
            } else {
                Err(scanner.damage(Flaw::Missing))
            };
        };
        let placed = outline.check_stored(&header, self.previous_end);
        placed.map_err(|flaw| scanner.damage(flaw))?;
        // Header and CRC are checked on the very bytes that are handed on.
        let batch = Batches::new(scanner.piece(header.size())?).next();
        let batch = batch
            .and_then(Result::ok)
            .filter(|batch| *batch.header() == header);
        let batch = batch.ok_or_else(|| scanner.damage(Flaw::Checksum))?;
        let checked = self.extent.check_batch(&header, batch.bytes(), outline);
        checked.map_err(|flaw| scanner.damage(flaw))?;
        scanner.skip(&header);
        self.previous_end = header.end_offset();
        Ok(Some(batch))
    }
}
