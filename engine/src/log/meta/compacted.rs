//! What the manifest says of a log's compaction.

use super::LogMeta;
use crate::ids::Offset;
use crate::log::segment::Segment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Compacted {
    /// No record below this has a newer one of its key below this.
    pub clean_to: Offset,
    /// Where the last pass would have ended if its keys had all fitted.
    pub goal: Offset,
    /// When all the tombstones and markers that wait for their delete horizon can go.
    pub last_horizon: Option<i64>,
    /// How often segments have been replaced, which tells a reader of the manifest that they were.
    pub swaps: u64,
    pub swapping: Option<Swapping>,
    /// Where the last truncation ended the log, if that was inside a filler. Until it is done, the
    /// filler in the file may reach further.
    pub truncated_in_filler: Option<Offset>,
}

/// A segment whose new files are recorded, but may still have their names as drafts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Swapping {
    pub base: Offset,
    /// Of the whole new `.log`. Nothing else tells it from an old one of the same length.
    pub crc: u32,
}

impl Compacted {
    /// Follows a log that has been truncated to `end`.
    pub fn truncate(&mut self, end: Offset) {
        (self.clean_to, self.goal) = (self.clean_to.min(end), self.goal.min(end));
        self.truncated_in_filler = None;
    }
}

/// How far a pass of compaction has got, for the manifest.
#[derive(Clone)]
pub(crate) struct Progress {
    pub generation: u64,
    pub clean_to: Offset,
    pub goal: Offset,
    pub last_horizon: Option<i64>,
    pub replacement: Option<Replacement>,
}

/// A segment whose drafts are synced, and which stands for all from its base to `end`.
#[derive(Clone)]
pub(crate) struct Replacement {
    pub segment: Segment,
    /// Of all its bytes.
    pub crc: u32,
    pub end: Offset,
    /// Its batches take up every offset from its base to here.
    pub gapless_to: Offset,
}

impl LogMeta {
    /// Whether no truncation, retention or new setting has overtaken the pass.
    pub fn can_take(&self, progress: &Progress) -> bool {
        let is_there = |new: &Replacement| new.segment.base >= self.first_base();
        self.generation == progress.generation
            && self.config.cleanup.compacts()
            && progress.replacement.as_ref().is_none_or(is_there)
    }

    /// Returns the segments that give way.
    pub fn take_progress(&mut self, progress: &Progress) -> Vec<Segment> {
        let compacted = &mut self.compacted;
        compacted.clean_to = compacted.clean_to.max(progress.clean_to);
        (compacted.goal, compacted.last_horizon) = (progress.goal, progress.last_horizon);
        let Some(new) = &progress.replacement else {
            return Vec::new();
        };
        let base = new.segment.base;
        compacted.swapping = Some(Swapping { base, crc: new.crc });
        compacted.swaps = compacted.swaps.wrapping_add(1);
        self.offsets.close_gaps(base..new.gapless_to);
        let place = |offset| self.sealed.partition_point(|old| old.base < offset);
        let old = place(base)..place(new.end);
        self.sealed.splice(old, [new.segment.clone()]).collect()
    }
}
