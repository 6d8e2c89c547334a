//! Puts one log's files into a [`Target`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Summary;
use super::snapshot::BEYOND;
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
    segments: BTreeMap<Offset, Placed>,
}

/// A segment whose files are in the directory.
struct Placed {
    /// As the original was when they were taken.
    original: Segment,
    /// With the indexes that are stored here.
    copy: Segment,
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

    /// Makes the directory hold the files of `meta` and no others, with their indexes up to date.
    /// `check` is asked before each step whether to go on. Returns the base of the oldest segment
    /// that it had to read.
    pub async fn fill(
        &mut self,
        target: &mut Target,
        original: &Original<'_>,
        meta: &LogMeta,
        check: impl Fn() -> Result<()>,
    ) -> Result<Offset> {
        let (disk, mut read_from) = (target.disk().clone(), BEYOND);
        self.remove_outdated(&disk, meta)?;
        // The oldest last, so that the rest is done even if retention or compaction has taken those.
        for segment in meta.segments().rev() {
            let base = segment.base;
            if (self.segments.get(&base)).is_some_and(|it| it.original == *segment) {
                continue;
            }
            check()?;
            read_from = base;
            let (had, is_linked) = match self.segments.remove(&base) {
                Some(earlier) => {
                    for path in [index_path, time_index_path, aborts_path] {
                        disk.remove_file(&path(&self.dir, base))?;
                    }
                    (earlier.copy.len, earlier.is_linked)
                }
                None => {
                    // Truncating a linked file takes a copy, which an ordinary election must not need.
                    let is_committed =
                        !meta.replicated || meta.end_of(segment) <= meta.high_watermark;
                    let may_link = is_committed && base < original.linkable_below;
                    (0, may_link && self.link(&disk, original, segment)?)
                }
            };
            if !is_linked {
                let file = self.copy(&disk, original, (segment, had), &check).await?;
                target.sync_later(file)?;
            }
            let mut copy = segment.clone();
            self.copy_indexes(target, original, &mut copy, meta.offsets.end)?;
            let placed = Placed {
                original: segment.clone(),
                copy,
                is_linked,
            };
            self.segments.insert(base, placed);
            yield_now().await;
        }
        Ok(read_from)
    }

    /// What the manifest is to say of this copy, which was [filled](Self::fill) from `meta`.
    pub fn describe(&self, mut meta: LogMeta) -> LogMeta {
        for segment in meta.segments_mut() {
            *segment = self.segments[&segment.base].copy.clone();
        }
        meta
    }

    pub fn count_in(&self, summary: &mut Summary) {
        summary.logs += 1;
        for placed in self.segments.values() {
            match placed.is_linked {
                true => summary.linked_bytes += u64::from(placed.copy.len),
                false => summary.copied_bytes += u64::from(placed.copy.len),
            }
        }
    }

    fn remove_outdated(&mut self, disk: &Disk, meta: &LogMeta) -> Result<()> {
        self.segments.retain(|&base, placed| {
            let segment = meta.segment_of(base);
            let fits = match placed.is_linked {
                true => placed.copy.len == segment.len && base < meta.active.base,
                false => placed.copy.len <= segment.len,
            };
            segment.base == base && fits
        });
        disk.ensure_dir(&self.dir)?;
        for (base, name) in Listing::of(disk, &self.dir)?.files {
            if !self.segments.contains_key(&base) {
                disk.remove_file(&self.dir.join(name))?;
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

    /// Copies the bytes past the first `had`, which are here already.
    async fn copy(
        &self,
        disk: &Disk,
        original: &Original<'_>,
        (segment, had): (&Segment, u32),
        check: &impl Fn() -> Result<()>,
    ) -> Result<File> {
        let copy = match had {
            0 => disk.create_anew(&log_path(&self.dir, segment.base))?,
            _ => disk.open(&log_path(&self.dir, segment.base), Access::Write)?,
        };
        let (path, len) = (log_path(original.dir, segment.base), u64::from(segment.len));
        if len > 0 {
            let file = must_exist(&path, original.disk.open(&path, Access::Read))?;
            for start in (u64::from(had)..len).step_by(PIECE_BYTES as usize) {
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
