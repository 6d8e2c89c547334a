//! Lays out a compacted segment in memory, with fillers where batches were dropped.

use crate::config::{LogConfig, SEGMENT_BYTES_MAX};
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, StoredBatch};
use crate::ids::{Epoch, Offset};
use crate::log::meta::{LogOffsets, Replacement};
use crate::log::producer::Abort;
use crate::log::segment::Segment;

/// Emptied offsets that one filler can stand for.
struct Run {
    start: Offset,
    epoch: Option<Epoch>,
    /// A run ends at the log's start, so that a new replica can begin there.
    is_deleted: bool,
}

pub(super) struct Output {
    segment: Segment,
    crc: u32,
    config: LogConfig,
    offsets: LogOffsets,
    /// The end of the batches so far, and of `run`.
    end: Offset,
    run: Option<Run>,
    /// The first gap that was too far from the base to be filled.
    first_gap: Option<Offset>,
    /// The bytes that have not been taken.
    bytes: Vec<u8>,
}

impl Output {
    pub fn new(base: Offset, config: LogConfig, offsets: LogOffsets) -> Self {
        Self {
            segment: Segment::empty(base),
            crc: 0,
            config,
            offsets,
            end: base,
            run: None,
            first_gap: None,
            bytes: Vec::new(),
        }
    }

    pub fn len(&self) -> u32 {
        self.segment.len
    }

    /// The bytes laid out since the last call, and their position.
    pub fn take_bytes(&mut self) -> (Vec<u8>, u64) {
        let position = u64::from(self.segment.len) - self.bytes.len() as u64;
        (std::mem::take(&mut self.bytes), position)
    }

    pub fn push(&mut self, batch: &StoredBatch) -> Result<()> {
        self.pad_to(batch.header().base_offset())?;
        self.end = batch.header().end_offset();
        self.write(batch)
    }

    pub fn push_dropped(&mut self, header: &BatchHeader) -> Result<()> {
        self.fill_gap(header.base_offset())?;
        self.extend_run(header.end_offset())
    }

    pub fn note_abort(&mut self, abort: Abort) {
        self.segment.aborts.push(abort);
    }

    /// Lays out all that lies below `offset`.
    pub fn pad_to(&mut self, offset: Offset) -> Result<()> {
        self.fill_gap(offset)?;
        self.end_run()
    }

    /// After [`pad_to`](Self::pad_to) the next segment's base.
    pub fn replacement(&self) -> Replacement {
        Replacement {
            segment: self.segment.clone(),
            crc: self.crc,
            end: self.end,
            gapless_to: self.first_gap.unwrap_or(self.end),
        }
    }

    /// Gaps come from Kafka's compaction. Filled, they cost the state nothing.
    fn fill_gap(&mut self, to: Offset) -> Result<()> {
        if self.end < to && !Segment::reaches(self.segment.base, to) {
            self.end_run()?;
            self.first_gap.get_or_insert(self.end);
            self.end = to;
        }
        while self.end < to {
            let starts = self.offsets.epochs.iter().map(|(_, start)| start);
            let next = starts
                .filter(|&start| start > self.end)
                .fold(to, Offset::min);
            self.extend_run(next)?;
        }
        Ok(())
    }

    /// Adds the offsets up to `end`, which are of one epoch. A run is split only between two
    /// such stretches, so that a copy never ends within another replica's batch.
    fn extend_run(&mut self, end: Offset) -> Result<()> {
        let is_deleted = end <= self.offsets.start;
        // Epochs below the start are forgotten, but those of a segment must still rise.
        let epoch = match is_deleted {
            true => self.offsets.epochs.at(self.offsets.start),
            false => self.offsets.epoch_before(end),
        };
        let goes_on = |run: &Run| {
            (run.epoch, run.is_deleted) == (epoch, is_deleted)
                && end.get() - run.start.get() <= StoredBatch::SPAN_MAX
        };
        if !self.run.as_ref().is_some_and(goes_on) {
            self.end_run()?;
            self.run = Some(Run {
                start: self.end,
                epoch,
                is_deleted,
            });
        }
        self.end = end;
        Ok(())
    }

    fn end_run(&mut self) -> Result<()> {
        match self.run.take() {
            Some(run) => self.write(&StoredBatch::filler(run.start..self.end, run.epoch)?),
            None => Ok(()),
        }
    }

    fn write(&mut self, batch: &StoredBatch) -> Result<()> {
        let (size, limit) = (batch.header().size(), SEGMENT_BYTES_MAX);
        if size > (limit - self.segment.len) as usize {
            return Err(Error::BatchExceedsSegment { size, limit });
        }
        self.segment.push_stored(batch.header(), &self.config);
        self.crc = crc32c::crc32c_append(self.crc, batch.bytes());
        self.bytes.extend_from_slice(batch.bytes());
        Ok(())
    }
}
