//! Where the next batch goes, and the space for it there.

use super::core::LogCore;
use super::incoming::Incoming;
use super::shared::Shared;
use super::writer::Writer;
use crate::config::LogConfig;
use crate::disk::Access;
use crate::error::Result;
use crate::ids::Offset;
use crate::segment::{Segment, log_path};
use crate::state::LogRecord;

/// A reservation doubles with its segment, by steps within these bounds.
const RESERVE_STEP: std::ops::RangeInclusive<u32> = 64 << 10..=32 << 20;

/// Where the next batch goes.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    generation: u64,
    pub config: LogConfig,
    pub segment: Offset,
    position: u32,
    pub rolls: bool,
}

impl Slot {
    pub fn next(record: &LogRecord, batch: &Incoming) -> Self {
        let LogRecord {
            generation,
            config,
            ref active,
            ..
        } = *record;
        let is_full =
            active.len > 0 && active.len + batch.bytes.len() as u32 > config.segment_bytes;
        let rolls = is_full || !Segment::reaches(active.base, batch.end);
        let (segment, position) = match record.outline.end {
            _ if !rolls => (active.base, active.len),
            // Named for the log's end, a segment shows that nothing before it is missing.
            end if Segment::reaches(end, batch.end) && end > active.base => (end, 0),
            _ => (batch.base, 0),
        };
        Self {
            generation,
            config,
            segment,
            position,
            rolls,
        }
    }
}

impl LogCore {
    /// Makes sure that the slot's file exists and has space for `size` more bytes.
    pub(super) fn reserve(
        &self,
        shared: &Shared,
        writer: &mut Writer,
        slot: Slot,
        size: u32,
    ) -> Result<()> {
        let needed = slot.position + size;
        if !slot.rolls && needed <= writer.reserved {
            return Ok(());
        }
        let file = match slot.rolls {
            true => shared
                .files
                .open(&log_path(&self.dir, slot.segment), Access::Create)?,
            false => shared
                .files
                .file(self.segment(slot.generation, slot.segment))?,
        };
        let step = needed.clamp(*RESERVE_STEP.start(), *RESERVE_STEP.end());
        let ample = (needed + step).min(slot.config.segment_bytes).max(needed);
        let reserve = |end: u32| file.reserve(slot.position.into()..end.into()).map(|()| end);
        match reserve(ample).or_else(|_| reserve(needed)) {
            Ok(reserved) => writer.reserved = reserved,
            Err(error) => {
                if slot.rolls {
                    // If it stays, recovery passes over an empty file.
                    let _ = shared.disk.remove_file(file.path());
                }
                return Err(error);
            }
        }
        Ok(())
    }
}
