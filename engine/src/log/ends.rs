//! How far a log has got on its way to the device.
//!
//! ```text
//! recovery point ≤ synced ≤ written ≤ log end       in the segments
//!                       durable end ≤ log end       in the segments or the journal
//!                    high watermark ≤ log end
//! ```
//!
//! The durable end is ahead of what is written while batches are in the journal alone. It is behind
//! what is synced only while the manifest is being written. The high watermark of a log that is not
//! replicated is its durable end.

use super::meta::{LogMeta, LogPosition};
use super::segment::Peak;
use crate::fs::BLOCK;
use crate::ids::Offset;

/// Where a log ended at some moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogEnd {
    pub position: LogPosition,
    /// The greatest timestamp of its segment, up to there.
    pub peak: Option<Peak>,
    /// All that had been appended since the log was opened. A truncation takes nothing off these,
    /// so they tell a late completion from one for the batches that have the same offsets now.
    pub bytes: u64,
    pub batches: u64,
}

impl LogEnd {
    /// A roll moves the end without adding a byte.
    pub fn is_before(&self, other: &Self) -> bool {
        (self.bytes, self.position.segment) < (other.bytes, other.position.segment)
    }

    pub fn offset(&self) -> Offset {
        self.position.offset
    }

    /// The same totals, at the end of `meta`.
    fn moved_to(self, meta: &LogMeta) -> Self {
        Self {
            position: meta.end(),
            peak: meta.active.peak,
            ..self
        }
    }
}

pub(crate) struct Ends {
    /// The end in the manifest. Recovery reads only past it.
    recovery_point: LogPosition,
    synced: LogEnd,
    written: LogEnd,
    durable: LogEnd,
    end: LogEnd,
    /// The log's end just before the latest batch that follows a gap or begins an epoch.
    discontinuity: Option<Offset>,
    /// The bytes up to the end of the latest write that reached no new block.
    inner_write_bytes: u64,
}

impl Ends {
    /// For a log that the manifest has up to its end.
    pub(super) fn new(meta: &LogMeta) -> Self {
        Self::all_at(LogEnd {
            position: meta.end(),
            peak: meta.active.peak,
            bytes: 0,
            batches: 0,
        })
    }

    pub(super) fn restart(&mut self, meta: &LogMeta) {
        *self = Self::all_at(self.end.moved_to(meta));
    }

    fn all_at(end: LogEnd) -> Self {
        Self {
            recovery_point: end.position,
            synced: end,
            written: end,
            durable: end,
            end,
            discontinuity: None,
            inner_write_bytes: 0,
        }
    }

    pub fn recovery_point(&self) -> LogPosition {
        self.recovery_point
    }

    pub fn synced(&self) -> &LogEnd {
        &self.synced
    }

    pub fn written(&self) -> &LogEnd {
        &self.written
    }

    pub fn durable(&self) -> &LogEnd {
        &self.durable
    }

    pub fn end(&self) -> &LogEnd {
        &self.end
    }

    /// The bytes that are not durable yet.
    pub fn queued_bytes(&self) -> usize {
        (self.end.bytes - self.durable.bytes) as usize
    }

    pub(super) fn note_discontinuity(&mut self) {
        self.discontinuity = Some(self.end.offset());
    }

    /// Kafka's CRC covers neither a batch's offset nor its epoch, so recovery checks each batch by
    /// the one before it. One that does not carry on from there must be in the journal or the
    /// manifest before it is acknowledged.
    pub(super) fn has_unrecorded_discontinuity(&self) -> bool {
        self.discontinuity >= Some(self.durable.offset())
    }

    /// Whether the manifest must be written before what is synced can be acknowledged. It must also
    /// know that the newest segment has batches, or the loss of that file would go unnoticed. And
    /// it must know of a write that reached no new block: if the device lost that, the zeros in its
    /// place would pass for padding.
    pub(super) fn needs_manifest(&self) -> bool {
        let (recorded, synced) = (self.recovery_point, self.synced.position);
        let is_new_segment = recorded.segment != synced.segment || recorded.position == 0;
        let may_pass_for_padding = self.inner_write_bytes > self.durable.bytes;
        self.synced.bytes > self.durable.bytes
            && (is_new_segment || may_pass_for_padding || self.has_unrecorded_discontinuity())
    }

    pub(super) fn push(&mut self, meta: &LogMeta, bytes: usize) {
        self.end = self.end.moved_to(meta);
        self.end.bytes += bytes as u64;
        self.end.batches += 1;
    }

    /// Follows a roll to an empty segment.
    pub(super) fn roll(&mut self, meta: &LogMeta) {
        self.end = self.end.moved_to(meta);
        self.advance_written(self.written);
    }

    pub(super) fn advance_written(&mut self, to: LogEnd) {
        let blocks = |end: &LogEnd| {
            (
                end.position.segment,
                end.position.position.div_ceil(BLOCK as u32),
            )
        };
        if to.bytes > self.written.bytes && blocks(&to) == blocks(&self.written) {
            self.inner_write_bytes = to.bytes;
        }
        self.written = if to.bytes == self.end.bytes {
            self.end
        } else {
            to
        };
        self.check();
    }

    pub(super) fn advance_synced(&mut self, to: LogEnd) {
        self.synced = to;
        self.check();
    }

    /// Returns whether that moved it.
    pub(super) fn advance_durable(&mut self, to: &LogEnd) -> bool {
        let has_moved = to.bytes > self.durable.bytes;
        if has_moved {
            self.durable = *to;
            self.check();
        }
        has_moved
    }

    /// Returns whether the manifest now has the whole log.
    pub(super) fn advance_recovery_point(&mut self, to: LogPosition) -> bool {
        self.recovery_point = to;
        assert!(to.offset <= self.synced.offset(), "{to:?} is not synced");
        to == self.end.position
    }

    fn check(&self) {
        let Self {
            synced,
            written,
            durable,
            end,
            ..
        } = self;
        assert!(
            !written.is_before(synced) && !end.is_before(written) && !end.is_before(durable),
            "out of order: synced {synced:?}, written {written:?}, durable {durable:?}, end {end:?}"
        );
    }
}
