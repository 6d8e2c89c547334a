//! The files that a pass reads and writes.
//!
//! It holds a log's lock only to open, create or remove one, so it delays no truncation or deletion.
//! Those may then change the file under it, which it learns before it believes anything.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::batch::{Batches, StoredBatch};
use crate::fs::{Access, File, must_exist};
use crate::ids::Offset;
use crate::log::meta::{Depth, Extent, LogOffsets, Walker};
use crate::log::producer::Abort;
use crate::log::segment::{Scanner, Segment, SegmentFiles, drafts};
use crate::read::aborts_in;
use crate::volume::Partition;

/// Why a pass does not go on as planned.
pub(super) enum Setback {
    /// Retention has taken the segment in hand. The later ones are as they were.
    Expired,
    /// The log has been truncated, or is offline or no longer compacted.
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
    log: Arc<Partition>,
    generation: u64,
}

impl Files {
    pub fn new(log: &Arc<Partition>, generation: u64) -> Self {
        let log = Arc::clone(log);
        Self { log, generation }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The segment at `base`, if it is still the one that the pass knows.
    pub fn check(&self, base: Offset) -> Result<Arc<SegmentFiles>, Setback> {
        let state = self.log.state();
        let meta = state.meta();
        let is_same = meta.generation == self.generation && meta.config.cleanup.compacts();
        match is_same && state.check_online().is_ok() {
            false => Err(Setback::Overtaken),
            true if base < meta.first_base() => Err(Setback::Expired),
            true => Ok(state.segment_files(base)),
        }
    }

    fn holding<T>(&self, base: Offset, act: impl FnOnce() -> Result<T>) -> Result<T, Setback> {
        let _files = self.log.lock_files();
        let segment = self.check(base)?;
        Ok(act().inspect_err(|error| self.log.note_damage(&segment, error))?)
    }

    /// Opens a segment, and finds the aborted transactions that overlap it.
    pub fn open(&self, extent: Extent) -> Result<(Input, Vec<Abort>), Setback> {
        let (dir, path) = (self.log.dir(), self.log.dir().log_path(extent.base));
        let file = self.holding(extent.base, || {
            must_exist(&path, dir.open(&path, Access::Read))
        })?;
        let aborts = aborts_in(&self.log, extent.base..extent.end);
        self.check(extent.base)?;
        let input = Input {
            scanner: Scanner::over(file, 0, extent.len.into()),
            walker: Walker::new(extent, Depth::EveryByte),
        };
        Ok((input, aborts?))
    }

    /// The next batch, checked as a read would check it.
    pub fn read(
        &self,
        input: &mut Input,
        offsets: &LogOffsets,
    ) -> Result<Option<StoredBatch>, Setback> {
        (input.next(offsets))
            .or_else(|error| self.holding(input.walker.extent().base, || Err(error)))
    }

    pub fn create_draft(&self, base: Offset) -> Result<File, Setback> {
        let [(path, _), ..] = drafts(self.log.dir().path(), base);
        self.holding(base, || self.log.disk().create_anew(&path))
    }

    /// Adds the indexes of `segment` to its draft, and syncs them all.
    pub fn finish_draft(&self, draft: File, segment: &mut Segment) -> Result<(), Setback> {
        let (disk, dir) = (self.log.disk(), self.log.dir().path());
        let indexes = self.holding(segment.base, || segment.draft_indexes(disk, dir))?;
        let synced = disk.sync_each(indexes.into_iter().chain([draft]).map(Ok));
        Ok(synced.into_iter().collect::<Result<()>>()?)
    }

    /// Removes drafts, unless the manifest may name them. What stays goes at the next opening.
    pub fn discard_drafts(&self, base: Offset) {
        let (_files, state) = (self.log.lock_files(), self.log.state());
        let stay = state.meta().compacted.swapping.is_some() || state.is_deleted();
        drop(state);
        if !stay && self.log.volume().failure().is_none() {
            for (draft, _) in drafts(self.log.dir().path(), base) {
                let _ = self.log.disk().remove_file(&draft);
            }
        }
    }
}

/// A segment that is being read, by copies: a mapping could be cut short under it.
pub(super) struct Input {
    scanner: Scanner,
    walker: Walker,
}

impl Input {
    fn next(&mut self, offsets: &LogOffsets) -> Result<Option<StoredBatch>> {
        let Some(header) = self.walker.scan(&mut self.scanner, offsets)? else {
            return Ok(None);
        };
        let batch = Batches::new(self.scanner.piece(header.size())?).next();
        self.scanner.skip(&header);
        Ok(batch.transpose()?)
    }
}
