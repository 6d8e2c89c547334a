//! Puts one log's files into a [`Target`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Summary;
use super::target::Target;
use crate::error::Result;
use crate::fs::{Access, Disk, File, if_present, must_exist};
use crate::ids::{Offset, PartitionName};
use crate::log::meta::LogMeta;
use crate::log::segment::{Listing, Segment, aborts_path, index_path, log_path, time_index_path};
use crate::task::yield_now;

const PIECE_BYTES: u64 = 1 << 20;

/// Where a log's files are.
pub(super) struct Original<'a> {
    pub disk: &'a Disk,
    pub dir: &'a Path,
    /// Only segments below this may be linked, as recovery writes to the others. It is at most the
    /// base of the segment that has the recovery point.
    pub linkable_below: Offset,
}

pub(super) struct LogCopy {
    dir: PathBuf,
    /// The `.log` files that it has.
    segments: BTreeMap<Offset, Placed>,
}

struct Placed {
    len: u32,
    is_linked: bool,
}

impl LogCopy {
    pub fn new(target: &Target, name: &PartitionName) -> Self {
        Self {
            dir: target.log_dir(name),
            segments: BTreeMap::new(),
        }
    }

    /// The original's segments below `base` may have changed since they were taken.
    pub fn forget_below(&mut self, base: Offset) {
        self.segments = self.segments.split_off(&base);
    }

    /// Makes the directory hold the files of `meta` and no others, and brings its indexes up to date
    /// there. `check` is asked before each step whether to go on.
    pub async fn fill(
        &mut self,
        target: &mut Target,
        original: &Original<'_>,
        meta: &mut LogMeta,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.remove_outdated(target.disk(), meta)?;
        for segment in meta.segments() {
            if self.segments.contains_key(&segment.base) {
                continue;
            }
            check()?;
            // Truncating a linked file takes a copy, which an ordinary election must not need.
            let is_committed = !meta.replicated || meta.end_of(segment) <= meta.high_watermark;
            let may_link = is_committed && segment.base < original.linkable_below;
            let is_linked = may_link && self.link(target.disk(), original, segment)?;
            if !is_linked {
                let copy = self.copy(target.disk(), original, segment, &check).await?;
                target.sync_later(copy)?;
            }
            let len = segment.len;
            (self.segments).insert(segment.base, Placed { len, is_linked });
        }
        let end = meta.offsets.end;
        for segment in meta.segments_mut() {
            check()?;
            self.copy_indexes(target, original, segment, end)?;
            yield_now().await;
        }
        Ok(())
    }

    pub fn count_in(&self, summary: &mut Summary) {
        summary.logs += 1;
        for placed in self.segments.values() {
            match placed.is_linked {
                true => summary.linked_bytes += u64::from(placed.len),
                false => summary.copied_bytes += u64::from(placed.len),
            }
        }
    }

    fn remove_outdated(&mut self, disk: &Disk, meta: &LogMeta) -> Result<()> {
        self.segments.retain(|&base, placed| {
            let segment = meta.segment_of(base);
            let may_share = base < meta.active.base || !placed.is_linked;
            (segment.base, segment.len) == (base, placed.len) && may_share
        });
        disk.ensure_dir(&self.dir)?;
        for (base, name) in Listing::of(disk, &self.dir)?.files {
            let path = self.dir.join(name);
            if !(self.segments.contains_key(&base) && path == log_path(&self.dir, base)) {
                disk.remove_file(&path)?;
            }
        }
        Ok(())
    }

    /// Returns whether it could. Whatever keeps it from linking, a copy works or names the cause.
    fn link(&self, disk: &Disk, original: &Original<'_>, segment: &Segment) -> Result<bool> {
        let path = log_path(original.dir, segment.base);
        let file = must_exist(&path, original.disk.open(&path, Access::Read))?;
        let link = log_path(&self.dir, segment.base);
        Ok(file.len()? == u64::from(segment.len) && disk.link(&path, &link).is_ok())
    }

    async fn copy(
        &self,
        disk: &Disk,
        original: &Original<'_>,
        segment: &Segment,
        check: &impl Fn() -> Result<()>,
    ) -> Result<File> {
        let copy = disk.create_anew(&log_path(&self.dir, segment.base))?;
        let (path, len) = (log_path(original.dir, segment.base), u64::from(segment.len));
        if len > 0 {
            let file = must_exist(&path, original.disk.open(&path, Access::Read))?;
            for start in (0..len).step_by(PIECE_BYTES as usize) {
                check()?;
                let piece = start..len.min(start + PIECE_BYTES);
                copy.copy_from(&file, piece.clone(), start)?;
                copy.start_writeback(piece);
                yield_now().await;
            }
        }
        Ok(copy)
    }

    /// Indexes are changed in place, so they are never linked. One that is missing or bad stays so,
    /// as the manifest has its checksum and it is then rebuilt.
    fn copy_indexes(
        &self,
        target: &mut Target,
        original: &Original<'_>,
        segment: &mut Segment,
        end: Offset,
    ) -> Result<()> {
        let (disk, base) = (target.disk().clone(), segment.base);
        let paths = [index_path, time_index_path, aborts_path];
        let lens = [
            segment.index.stored().len(),
            segment.time_index.stored().len(),
            segment.aborts.stored().len(),
        ];
        for (path, len) in paths.into_iter().zip(lens).filter(|&(_, len)| len > 0) {
            let opened = original.disk.open(&path(original.dir, base), Access::Read);
            if let Some(file) = if_present(opened)? {
                let copy = disk.create_anew(&path(&self.dir, base))?;
                copy.rescue_from(&file, 0..len.min(file.len()?), 0)?;
                target.sync_later(copy)?;
            }
        }
        // The manifest would not keep the entries that are only in memory.
        segment.note_index_lens(None, None);
        let files = segment.store_indexes(&disk, &self.dir, (segment.len, end), true);
        (files.into_iter()).try_for_each(|file| target.sync_later(file?))
    }
}
