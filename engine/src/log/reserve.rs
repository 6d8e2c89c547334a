//! Where the next batch goes, and the space for it there.

use std::ops::{Range, RangeInclusive};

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
const RESERVE_STEP: RangeInclusive<u32> = 64 << 10..=32 << 20;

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
        Self::of(record, batch.base..batch.end, batch.bytes.len() as u32)
    }

    fn of(record: &LogRecord, batch: Range<Offset>, size: u32) -> Self {
        let LogRecord {
            generation,
            config,
            ref active,
            ..
        } = *record;
        let is_full = active.len > 0 && active.len + size > config.segment_bytes;
        let rolls = is_full || !Segment::reaches(active.base, batch.end);
        let (segment, position) = match record.outline.end {
            _ if !rolls => (active.base, active.len),
            // Named for the log's end, a segment shows that nothing before it is missing.
            end if Segment::reaches(end, batch.end) && end > active.base => (end, 0),
            _ => (batch.start, 0),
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
    /// Fails as an append of `size` bytes would for want of space, and appends nothing.
    pub fn probe(&self, shared: &Shared, size: usize) -> Result<()> {
        let mut writer = self.writer.lock();
        let state = self.state();
        state.check_online()?;
        let (end, config) = (state.record.outline.end, state.record.config);
        let size = size.clamp(1, config.segment_bytes as usize) as u32;
        let slot = Slot::of(&state.record, end..Offset::new(end.get() + 1), size);
        drop(state);
        if !slot.rolls {
            return self.reserve(shared, &mut writer, slot, size);
        }
        self.reserve(shared, &mut Writer::default(), slot, size)?;
        shared.disk.remove_file(&log_path(&self.dir, slot.segment))
    }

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
