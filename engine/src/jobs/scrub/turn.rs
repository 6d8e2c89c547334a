//! One log's turn in a pass of the scrub.
//!
//! It reads with no lock held, and keeps no file open between steps. So a cut, a swap or a
//! deletion may change a file under it, which it learns before it believes any flaw.

use std::sync::Arc;

use super::cursor::Cursor;
use super::walk::Walk;
use crate::error::{Error, Flaw, Result};
use crate::fs::{Access, File, must_exist};
use crate::ids::Offset;
use crate::log::meta::{Extent, LogOffsets};
use crate::log::segment::SegmentFiles;
use crate::volume::{Partition, Volume};

/// How often a segment is begun again in one pass, because its log was cut or compacted. Without
/// a bound, one restless log would keep the scrub from all others.
const RESTARTS_MAX: u32 = 2;
/// An active segment is left alone for this long after an append, as the file system makes a
/// write wait for a direct read of the same file.
const QUIET_MS: u64 = 60_000;

pub(super) struct Turn {
    log: Arc<Partition>,
    /// The segments below this have had their turn.
    from: Offset,
    /// The log's end when its turn began, as it may grow faster than it is read.
    until: Offset,
    walk: Option<(Layout, Walk)>,
    restarts: u32,
}

/// While this stays the same, no synced byte of a log moves or changes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    generation: u64,
    swaps: u64,
}

/// A segment as the state had it at one moment.
struct Sighting {
    layout: Layout,
    files: Arc<SegmentFiles>,
    extent: Extent,
    offsets: LogOffsets,
}

impl Sighting {
    /// The first cold segment from `from` on. The caller has locked the files, or the state could
    /// be ahead of the files.
    fn of(volume: &Volume, log: &Partition, from: Offset) -> Option<Self> {
        let (now, state) = (volume.unix_millis(), log.state());
        let meta = state.meta();
        let passed = meta.sealed.partition_point(|segment| segment.base < from);
        let segment = (meta.segments().skip(passed)).find(|segment| segment.len > 0)?;
        let extent = meta.extent_of(segment);
        let is_quiet = (segment.last_written).is_none_or(|then| then.abs_diff(now) >= QUIET_MS);
        let is_cold = extent.end <= state.ends().synced().offset()
            && (segment.base < meta.active.base || is_quiet);
        let is_sound = state.is_sound();
        (segment.base >= from && is_cold && is_sound).then(|| Self {
            layout: Layout {
                generation: meta.generation,
                swaps: meta.compacted.swaps,
            },
            files: state.segment_files(segment.base),
            extent,
            offsets: meta.offsets.clone(),
        })
    }
}

impl Turn {
    pub fn new(log: Arc<Partition>, from: Offset) -> Self {
        let until = log.state().meta().offsets.end;
        Self {
            log,
            from,
            until,
            walk: None,
            restarts: 0,
        }
    }

    pub fn cursor(&self) -> Cursor {
        Cursor {
            log: self.log.name().clone(),
            from: self.from,
        }
    }

    /// Reads and checks one piece. Returns its size, or `None` if the turn is over.
    pub fn step(&mut self, volume: &Volume) -> Option<u64> {
        let (seen, walk) = self.resume(volume)?;
        Some(self.check_piece(volume, &seen, walk))
    }

    fn check_piece(&mut self, volume: &Volume, seen: &Sighting, mut walk: Walk) -> u64 {
        let piece = walk.next_piece(seen.extent);
        let found = open(volume, &self.log, seen.extent, Access::Device)
            .and_then(|file| walk.read(&file, seen.extent))
            .map(|bytes| volume.counters().scrubbed_bytes.add(bytes));
        let flaw = found.map(|_| walk.check_all(seen.extent, &seen.offsets).err());
        let goes_on = match flaw.transpose() {
            None => !walk.is_over(seen.extent),
            Some(setback) => self.judge(volume, seen.layout, &mut walk, setback),
        };
        match goes_on {
            true => self.walk = Some((seen.layout, walk)),
            false => self.pass(seen.extent),
        }
        piece.end - piece.start
    }

    /// The segment to read, and how far that has got.
    fn resume(&mut self, volume: &Volume) -> Option<(Sighting, Walk)> {
        loop {
            let files = self.log.lock_files();
            let seen = Sighting::of(volume, &self.log, self.from)?;
            drop(files);
            let base = seen.extent.base;
            if base >= self.until {
                return None;
            }
            match self.walk.take().filter(|(_, walk)| walk.base() == base) {
                Some((layout, walk)) if layout == seen.layout => return Some((seen, walk)),
                Some(_) if self.restarts == RESTARTS_MAX => self.pass(seen.extent),
                begun => {
                    self.restarts += u32::from(begun.is_some());
                    let walk = Walk::new(seen.extent);
                    return Some((seen, walk));
                }
            }
        }
    }

    fn pass(&mut self, segment: Extent) {
        (self.from, self.restarts) = (Offset::new(segment.base.get() + 1), 0);
    }

    /// Deals with a flaw or a failed read. Returns whether the segment's turn goes on.
    fn judge(
        &self,
        volume: &Volume,
        layout: Layout,
        walk: &mut Walk,
        setback: Result<Flaw>,
    ) -> bool {
        let _files = self.log.lock_files();
        let seen = Sighting::of(volume, &self.log, walk.base());
        let is_same = |seen: &Sighting| (seen.layout, seen.extent.base) == (layout, walk.base());
        let Some(seen) = seen.filter(is_same).filter(|_| volume.check_open().is_ok()) else {
            // The next step finds out what has become of the segment.
            return true;
        };
        let cached = || open(volume, &self.log, seen.extent, Access::Write);
        let mended = match setback {
            Ok(flaw) => {
                walk.forget_unchecked();
                cached().and_then(|file| walk.mend(&file, flaw, seen.extent, &seen.offsets))
            }
            Err(Error::Damaged(damage)) if damage.is_unreadable() => {
                cached().and_then(|file| walk.mend_block(&file, damage, seen.extent))
            }
            Err(error) => Err(error),
        };
        match &mended {
            Ok(()) => drop(volume.counters().scrub_rewrites.add(1)),
            Err(error @ Error::Damaged(_)) => self.log.note_damage(&seen.files, error),
            // The next step tries again.
            Err(error) if error.is_out_of_descriptors() => return true,
            Err(error) => {
                tracing::error!(%error, "the scrub has left the rest of a segment unchecked");
                volume.counters().scrub_failures.add(1);
            }
        }
        mended.is_ok()
    }
}

/// Past the cache of descriptors, which is for the logs in use.
fn open(volume: &Volume, log: &Partition, segment: Extent, access: Access) -> Result<File> {
    let path = log.dir().log_path(segment.base);
    must_exist(&path, volume.disk().open(&path, access))
}

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
