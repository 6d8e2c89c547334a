//! One log's turn in a pass of the scrub.
//!
//! It reads with no lock held, and keeps no file open between steps. So a cut, a swap or a
//! deletion may change a file under it, which it learns before it believes any flaw.

use std::sync::Arc;

use super::cursor::Cursor;
use super::walk::Walk;
use crate::disk::{Access, File, must_exist};
use crate::error::{Error, Flaw, Result};
use crate::ids::Offset;
use crate::log::{LogCore, Shared};
use crate::segment::log_path;
use crate::state::{Extent, Outline};

/// How often a segment is begun again in one pass, because its log was cut or compacted. Without
/// a bound, one restless log would keep the scrub from all others.
const RESTARTS_MAX: u32 = 2;
/// An active segment is left alone for this long after an append, as the file system makes a
/// write wait for a direct read of the same file.
const QUIET_MS: u64 = 60_000;

pub(super) struct Turn {
    log: Arc<LogCore>,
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
    extent: Extent,
    outline: Outline,
}

impl Sighting {
    /// The first cold segment from `from` on. The caller holds `files_stay`, or the state could
    /// be ahead of the files.
    fn of(shared: &Shared, log: &LogCore, from: Offset) -> Option<Self> {
        let (now, state) = (shared.unix_millis(), log.state());
        let record = &state.record;
        let passed = record.sealed.partition_point(|segment| segment.base < from);
        let segment = (record.segments().skip(passed)).find(|segment| segment.len > 0)?;
        let extent = record.extent_of(segment);
        let is_quiet = (segment.last_written).is_none_or(|then| then.abs_diff(now) >= QUIET_MS);
        let is_cold =
            extent.end <= state.synced.offset && (segment.base < record.active.base || is_quiet);
        let is_sound = state.offline.is_none() && state.damage.is_none();
        (segment.base >= from && is_cold && is_sound).then(|| Self {
            layout: Layout {
                generation: record.generation,
                swaps: record.compacted.swaps,
            },
            extent,
            outline: record.outline.clone(),
        })
    }
}

impl Turn {
    pub fn new(log: Arc<LogCore>, from: Offset) -> Self {
        let until = log.state().record.outline.end;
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
            log: self.log.name.clone(),
            from: self.from,
        }
    }

    /// Reads and checks one piece. Returns its size, or `None` if the turn is over.
    pub fn step(&mut self, shared: &Shared) -> Option<u64> {
        let (seen, walk) = self.resume(shared)?;
        Some(self.check_piece(shared, &seen, walk))
    }

    fn check_piece(&mut self, shared: &Shared, seen: &Sighting, mut walk: Walk) -> u64 {
        let piece = walk.next_piece(seen.extent);
        let found = open(shared, &self.log, seen.extent, Access::Device)
            .and_then(|file| walk.read(&file, seen.extent))
            .map(|bytes| shared.counters.scrubbed_bytes.add(bytes));
        let flaw = found.map(|_| walk.check_all(seen.extent, &seen.outline).err());
        let goes_on = match flaw.transpose() {
            None => !walk.is_over(seen.extent),
            Some(setback) => self.judge(shared, seen.layout, &mut walk, setback),
        };
        match goes_on {
            true => self.walk = Some((seen.layout, walk)),
            false => self.pass(seen.extent),
        }
        piece.end - piece.start
    }

    /// The segment to read, and how far that has got.
    fn resume(&mut self, shared: &Shared) -> Option<(Sighting, Walk)> {
        loop {
            let files_stay = self.log.files_stay.read();
            let seen = Sighting::of(shared, &self.log, self.from)?;
            drop(files_stay);
            let base = seen.extent.base;
            if base >= self.until {
                return None;
            }
            match self.walk.take().filter(|(_, walk)| walk.base() == base) {
                Some((layout, walk)) if layout == seen.layout => return Some((seen, walk)),
                Some(_) if self.restarts == RESTARTS_MAX => self.pass(seen.extent),
                begun => {
                    self.restarts += u32::from(begun.is_some());
                    return Some((seen, Walk::new(base)));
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
        shared: &Shared,
        layout: Layout,
        walk: &mut Walk,
        setback: Result<Flaw>,
    ) -> bool {
        let _files_stay = self.log.files_stay.read();
        let seen = Sighting::of(shared, &self.log, walk.base());
        let is_same = |seen: &Sighting| (seen.layout, seen.extent.base) == (layout, walk.base());
        let Some(seen) = seen.filter(is_same).filter(|_| !shared.is_closing()) else {
            // The next step finds out what has become of the segment.
            return true;
        };
        let cached = || open(shared, &self.log, seen.extent, Access::Write);
        let mended = match setback {
            Ok(flaw) => {
                walk.forget_unchecked();
                cached().and_then(|file| walk.mend(&file, flaw, seen.extent, &seen.outline))
            }
            Err(Error::Damaged(damage)) if damage.is_unreadable() => {
                cached().and_then(|file| walk.mend_block(&file, damage, seen.extent))
            }
            Err(error) => Err(error),
        };
        match &mended {
            Ok(()) => drop(shared.counters.scrub_rewrites.add(1)),
            Err(error @ Error::Damaged(_)) => self.log.note_damage(shared, error),
            // The next step tries again.
            Err(error) if error.is_out_of_descriptors() => return true,
            Err(error) => {
                tracing::error!(%error, "the scrub has left the rest of a segment unchecked");
                shared.counters.scrub_failures.add(1);
            }
        }
        mended.is_ok()
    }
}

/// Past the cache of descriptors, which is for the logs in use.
fn open(shared: &Shared, log: &LogCore, segment: Extent, access: Access) -> Result<File> {
    let path = log_path(&log.dir, segment.base);
    must_exist(&path, shared.disk.open(&path, access))
}

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
