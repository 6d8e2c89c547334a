//! What the manifest says of a log. All that safety rests on is here, under a checksum.

mod aside;
mod audit;
mod compacted;
mod extend;
mod offsets;
mod retention;
mod walker;

use std::path::Path;

pub(crate) use self::aside::{ASIDE_AGE_MAX, Aside};
pub(crate) use self::audit::Audit;
pub(crate) use self::compacted::{Compacted, Progress, Replacement, Swapping};
pub(crate) use self::extend::{RecoverySource, extend, is_padded};
pub(crate) use self::offsets::LogOffsets;
pub(crate) use self::walker::{Depth, Extent, Step, Walker};
use super::producer::CommittedProducers;
use super::segment::{Segment, log_path};
use crate::config::{LogConfig, SEGMENT_BYTES_MAX};
use crate::error::{Damage, Flaw};
use crate::format::batch::BatchHeader;
use crate::format::journal::JOURNAL_FILE;
use crate::format::schema::MANIFEST_FILES;
use crate::ids::{DiskId, Epoch, LogId, Offset, PartitionName};

/// A durable note that a log may have lost records that it had acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// Bad bytes past the recovery point were dropped. A power loss leaves these, and then nothing
    /// acknowledged is missing; but rot there looks the same.
    Torn,
    /// Any other cause.
    Worse,
}

/// Damage that the log's own files would not show again at the next open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quarantine {
    /// The journal was corrupt at this byte.
    Journal(u64),
    ManifestLost,
    /// Adoption met a bad batch here.
    Adoption {
        segment: Offset,
        position: u64,
    },
}

impl Quarantine {
    /// The damage as it was found, for the log in `dir` under the data directory `root`.
    pub fn damage(self, root: &Path, dir: &Path) -> Damage {
        match self {
            Self::Journal(at) => Damage::new(&root.join(JOURNAL_FILE), at, Flaw::Checksum),
            Self::ManifestLost => Damage::new(&root.join(MANIFEST_FILES[0]), 0u64, Flaw::StateLost),
            Self::Adoption { segment, position } => {
                Damage::new(&log_path(dir, segment), position, Flaw::BadWhenAdopted)
            }
        }
    }
}

/// A place between two batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogPosition {
    /// The end of the batch before.
    pub offset: Offset,
    /// The epoch of the batch before.
    pub epoch: Option<Epoch>,
    pub segment: Offset,
    pub position: u32,
}

/// One log. In the manifest it ends at the recovery point. A running log keeps one that reaches to
/// its last batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogMeta {
    pub id: LogId,
    pub name: PartitionName,
    /// Tells this copy from others of the same log. `None` stands for its volume's id.
    pub disk_id: Option<DiskId>,
    pub config: LogConfig,
    /// Whether a replicator moves the high watermark; otherwise it follows the durable end.
    pub replicated: bool,
    /// Changes with every truncation.
    pub generation: u64,
    pub offsets: LogOffsets,
    pub high_watermark: Offset,
    /// The segments before the last, oldest first.
    pub sealed: Vec<Segment>,
    pub active: Segment,
    pub compacted: Compacted,
    pub producers: CommittedProducers,
    /// A truncation is under way: all that the files hold past the recovery point is to be dropped.
    pub is_truncating: bool,
    pub aside: Aside,
    pub loss: Option<Loss>,
    pub quarantine: Option<Quarantine>,
    /// Set while the bytes past the recovery point wait to be judged: the checksum of the journal entries
    /// that were saved for that.
    pub saved_entries: Option<u32>,
}

impl LogMeta {
    pub fn empty(id: LogId, name: PartitionName, config: LogConfig, start: Offset) -> Self {
        Self {
            id,
            name,
            disk_id: None,
            config,
            replicated: false,
            generation: 0,
            offsets: LogOffsets::empty(start),
            high_watermark: start,
            sealed: Vec::new(),
            active: Segment::empty(start),
            compacted: Compacted::default(),
            producers: CommittedProducers::default(),
            is_truncating: false,
            aside: Aside::default(),
            loss: None,
            quarantine: None,
            saved_entries: None,
        }
    }

    pub fn end(&self) -> LogPosition {
        LogPosition {
            offset: self.offsets.end,
            epoch: self.offsets.last_epoch,
            segment: self.active.base,
            position: self.active.len,
        }
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.sealed.iter().chain([&self.active])
    }

    pub fn segments_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Segment> {
        self.sealed.iter_mut().chain([&mut self.active])
    }

    pub fn first_base(&self) -> Offset {
        self.sealed.first().unwrap_or(&self.active).base
    }

    /// The last segment whose base is at or below `offset`, or else the first.
    pub fn segment_of(&self, offset: Offset) -> &Segment {
        if offset >= self.active.base {
            return &self.active;
        }
        let begun = self
            .sealed
            .partition_point(|segment| segment.base <= offset);
        self.sealed
            .get(begun.saturating_sub(1))
            .unwrap_or(&self.active)
    }

    pub fn segment_mut(&mut self, base: Offset) -> Option<&mut Segment> {
        self.segments_mut()
            .rev()
            .find(|segment| segment.base == base)
    }

    /// Where the offsets of one of its segments end.
    pub fn end_of(&self, segment: &Segment) -> Offset {
        let begun = self.sealed.partition_point(|own| own.base <= segment.base);
        match segment.base < self.active.base {
            true => self.sealed.get(begun).unwrap_or(&self.active).base,
            false => self.offsets.end,
        }
    }

    pub fn extent_of(&self, segment: &Segment) -> Extent {
        let end = self.end_of(segment);
        Extent {
            base: segment.base,
            len: segment.len,
            end,
            may_overhang: self.is_truncating && self.compacted.truncated_in_filler == Some(end),
        }
    }

    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.segments().map(|segment| self.extent_of(segment))
    }

    pub fn roll(&mut self, base: Offset) {
        self.sealed
            .push(std::mem::replace(&mut self.active, Segment::empty(base)));
    }

    /// Accounts for a batch found at the end of the active segment.
    pub fn push_stored(&mut self, header: &BatchHeader) {
        self.offsets
            .push(header.base_offset(), header.end_offset(), header.epoch());
        self.active.push_stored(header, &self.config);
        self.producers.pass(header);
    }

    /// The log as it was when it ended at `point`. Stored indexes and the peak are the
    /// caller's concern.
    pub fn rewind(&mut self, point: LogPosition) {
        while self.active.base > point.segment
            && let Some(previous) = self.sealed.pop()
        {
            self.active = previous;
        }
        self.active.shorten(point.position, point.offset);
        // An unfinished reading leaves the table behind the index, so it may not call for another.
        if self.active.aborts.rewind(point.offset) {
            self.producers.read_again(self.offsets.start);
        }
        self.producers.rewind(self.offsets.start, point.offset);
        self.offsets.rewind(point.offset, point.epoch);
        self.high_watermark = self.high_watermark.min(point.offset);
    }

    /// Empties the log, which starts again at `start`.
    pub fn reset(&mut self, start: Offset) {
        self.offsets = LogOffsets::empty(start);
        self.high_watermark = start;
        self.sealed.clear();
        self.compacted.truncate(start);
        self.active = Segment::empty(start);
        self.producers = CommittedProducers::default();
    }

    /// Drops the batch at offset `base`, which lies at `position` of `segment`, and all after it.
    pub fn truncate(&mut self, base: Offset, segment: Offset, position: u32) {
        let offset = self.offsets.end_before(base);
        if offset <= self.offsets.start {
            let (start, mut producers) = (self.offsets.start, self.producers.clone());
            producers.rewind(start, start);
            let last_deleted_epoch = self.offsets.last_deleted_epoch;
            self.reset(start);
            (self.producers, self.offsets.last_deleted_epoch) = (producers, last_deleted_epoch);
            return;
        }
        self.compacted.truncate(offset);
        // A segment that began after a gap goes whole, or its name would lie past the end.
        let last = self.segment_of(offset.min(segment));
        let position = if last.base == segment {
            position
        } else {
            last.len
        };
        let epoch = self.offsets.epoch_before(offset);
        self.rewind(LogPosition {
            offset,
            epoch,
            segment: last.base,
            position,
        });
    }

    /// Moves the start up, and returns the segments that lie wholly below it.
    /// The segment named `spared` and those after it stay in any case.
    pub fn raise_start(&mut self, start: Offset, spared: Offset) -> Vec<Segment> {
        let first_base = self.segment_of(start).base.min(spared);
        let below = self
            .sealed
            .partition_point(|segment| segment.base < first_base);
        self.offsets.raise_start(start, first_base);
        self.high_watermark = self.high_watermark.max(start);
        self.sealed.drain(..below).collect()
    }

    /// Whether the damage lies in bytes of this log, whose directory is `dir`.
    pub fn holds(&self, dir: &Path, damage: &Damage) -> bool {
        self.segments().any(|segment| {
            damage.position < segment.len.into() && log_path(dir, segment.base) == damage.path
        })
    }

    pub fn note_loss(&mut self, loss: Loss) {
        self.loss = self.loss.max(Some(loss));
    }

    /// Whether the rest of the engine may rely on its order and bounds.
    pub fn is_sound(&self) -> bool {
        let LogOffsets { start, end, .. } = self.offsets;
        self.offsets.is_sound()
            && self.aside.is_sound()
            && self.config.check().is_ok()
            && self.producers.is_sound(end)
            && (start..=end).contains(&self.high_watermark)
            && self.first_base() <= start
            && self.active.base <= end
            && self.segments().is_sorted_by(|a, b| a.base < b.base)
            && self
                .segments()
                .all(|segment| segment.len <= SEGMENT_BYTES_MAX)
    }
}
