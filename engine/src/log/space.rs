//! Where the next batch goes, and whether there is space for it.
//!
//! A batch gets its offsets only once its bytes are reserved, so a full disk refuses it for certain.

use std::ops::{Range, RangeInclusive};

use super::meta::LogMeta;
use super::segment::Segment;
use crate::ids::Offset;

/// A reservation doubles with its segment, by steps within these bounds.
const STEP_BYTES: RangeInclusive<u32> = 64 << 10..=32 << 20;

/// Space to reserve in one segment.
#[derive(Clone)]
pub(crate) struct Reservation {
    pub segment: Offset,
    /// Whether its file has to be made.
    pub is_new: bool,
    pub needed: Range<u32>,
    /// Where it should end if the disk has that much.
    pub wanted_end: u32,
}

/// What to prepare in the background, before an append needs it.
pub(crate) enum Ahead {
    Reserve(Reservation),
    /// A file for the next segment, with this many bytes reserved.
    NextSegment(u32),
}

impl Reservation {
    /// For a batch with these offsets and this size, at the end of the log.
    pub fn for_batch(meta: &LogMeta, offsets: Range<Offset>, size: u32) -> Self {
        let (active, limit) = (&meta.active, meta.config.segment_bytes);
        let is_full = active.len > 0 && active.len + size > limit;
        let is_new = is_full || !Segment::reaches(active.base, offsets.end);
        let (segment, position) = match meta.offsets.end {
            _ if !is_new => (active.base, active.len),
            // Named for the log's end, a segment shows that nothing before it is missing.
            end if Segment::reaches(end, offsets.end) && end > active.base => (end, 0),
            _ => (offsets.start, 0),
        };
        let end = position + size;
        Self {
            segment,
            is_new,
            needed: position..end,
            wanted_end: (end + step(end)).min(limit).max(end),
        }
    }
}

fn step(len: u32) -> u32 {
    len.clamp(*STEP_BYTES.start(), *STEP_BYTES.end())
}

#[derive(Default)]
pub(super) struct Space {
    /// A segment, and the end of the space in it. `None` makes every append ask for space.
    reserved: Option<(Offset, u32)>,
    /// It stays set after a failure, until an append has reserved space for itself.
    is_preparing: bool,
}

impl Space {
    pub fn covers(&self, wanted: &Reservation) -> bool {
        (self.reserved)
            .is_some_and(|(base, end)| base == wanted.segment && end >= wanted.needed.end)
    }

    pub fn free_bytes(&self, meta: &LogMeta) -> usize {
        let in_active = self.reserved.filter(|&(base, _)| base == meta.active.base);
        let end = in_active.map_or(0, |(_, end)| end.min(meta.config.segment_bytes));
        end.saturating_sub(meta.active.len) as usize
    }

    pub fn missing(&self, meta: &LogMeta, size: usize) -> Option<Reservation> {
        let (size, end) = (
            size.clamp(1, meta.config.segment_bytes as usize),
            meta.offsets.end,
        );
        let space = Reservation::for_batch(meta, end..Offset::new(end.get() + 1), size as u32);
        (space.is_new || !self.covers(&space)).then_some(space)
    }

    pub fn reserved(&self) -> Option<(Offset, u32)> {
        self.reserved
    }

    pub fn set_reserved(&mut self, reserved: Option<(Offset, u32)>) {
        (self.reserved, self.is_preparing) = (reserved, false);
    }

    /// Whether to start preparing, which is then taken as started.
    pub fn poll(&mut self, meta: &LogMeta) -> bool {
        let is_due = !self.is_preparing && self.ahead(meta).is_some();
        self.is_preparing |= is_due;
        is_due
    }

    pub fn ahead(&self, meta: &LogMeta) -> Option<Ahead> {
        let (active, limit) = (&meta.active, meta.config.segment_bytes);
        let (_, end) = self.reserved.filter(|&(base, _)| base == active.base)?;
        let step = step(active.len);
        if end.saturating_sub(active.len) >= step.min(limit) / 2 {
            return None;
        }
        Some(match end < limit {
            true => Ahead::Reserve(Reservation {
                segment: active.base,
                is_new: false,
                needed: end..end,
                wanted_end: (end + step).min(limit),
            }),
            false => Ahead::NextSegment(step.min(limit)),
        })
    }
}
