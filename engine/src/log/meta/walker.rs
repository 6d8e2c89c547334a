//! Steps through a segment's batches, and checks each against what the manifest says of its log.
//!
//! Reads, the cleaner, the scrub, salvage and `verify` all walk this way, so they agree on what is
//! damage.

use super::offsets::LogOffsets;
use crate::error::{Flaw, Result};
use crate::format::batch::BatchHeader;
use crate::ids::Offset;
use crate::log::segment::{Scanner, header_within};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Only what it takes to step from batch to batch.
    Headers,
    EveryByte,
}

/// The bytes and offsets that the manifest gives to one segment.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub base: Offset,
    pub len: u32,
    pub end: Offset,
    /// Whether a truncation under way has yet to shorten the filler that it ends in.
    pub may_overhang: bool,
}

impl Extent {
    /// Checks the batch that starts `bytes`, once [`LogOffsets::check_stored`] has found it in its
    /// place. The CRC comes first, as the other checks go by the end that it vouches for.
    #[inline]
    pub fn check_batch(
        self,
        header: &BatchHeader,
        bytes: &[u8],
        offsets: &LogOffsets,
    ) -> Result<(), Flaw> {
        header.verify(bytes).map_err(Flaw::Batch)?;
        offsets.check_epoch(header)?;
        self.check_end(header, offsets)
    }

    /// Whether a batch stops short of the next gap and of the segment's end.
    fn check_end(self, header: &BatchHeader, offsets: &LogOffsets) -> Result<(), Flaw> {
        let gap = offsets.next_gap(header.base_offset());
        let end = gap.map_or(self.end, |gap| gap.min(self.end));
        let found = header.end_offset();
        let overhangs = self.may_overhang && header.is_filler() && end == self.end;
        if found > end && !overhangs {
            return Err(Flaw::Overrun { end, found });
        }
        Ok(())
    }
}

/// What a [`Walker`] has found in the bytes that it was shown.
pub(crate) enum Step {
    /// A sound batch, which it has passed.
    Batch(BatchHeader),
    /// It must be shown this many bytes to go on.
    Needs(usize),
    End,
}

/// The end of the batches that have been found sound. It holds no bytes and does no I/O.
#[derive(Clone, Copy)]
pub(crate) struct Walker {
    extent: Extent,
    depth: Depth,
    position: u32,
    end: Offset,
    /// It ends before a batch that reaches past this.
    limit: Option<Offset>,
}

impl Walker {
    /// At the start of a segment, which should fill `extent` exactly.
    pub fn new(extent: Extent, depth: Depth) -> Self {
        Self {
            extent,
            depth,
            position: 0,
            end: extent.base,
            limit: None,
        }
    }

    /// At the batch with the offset `base`, which an index has placed at `position`.
    pub fn at(extent: Extent, position: u32, base: Offset) -> Self {
        Self {
            position,
            end: base,
            ..Self::new(extent, Depth::EveryByte)
        }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    pub fn position(&self) -> u32 {
        self.position
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    /// Follows a segment that has grown.
    pub fn set_extent(&mut self, extent: Extent) {
        self.extent = extent;
    }

    pub fn set_limit(&mut self, limit: Offset) {
        self.limit = Some(limit);
    }

    /// Checks the batch that starts `bytes`, which lie at its position.
    #[inline]
    pub fn step(&mut self, bytes: &[u8], offsets: &LogOffsets) -> Result<Step, Flaw> {
        let room = self.extent.len - self.position;
        if room == 0 {
            let is_whole = offsets.skip_gap(self.end) >= self.extent.end;
            return is_whole.then_some(Step::End).ok_or(Flaw::Missing);
        }
        let header_len = BatchHeader::LEN.min(room as usize);
        if bytes.len() < header_len {
            return Ok(Step::Needs(header_len));
        }
        let header = header_within(bytes, room)?;
        let (size, end) = (header.size(), header.end_offset());
        if self.limit.is_some_and(|limit| end > limit) {
            return Ok(Step::End);
        }
        offsets.check_stored(&header, self.end)?;
        match self.depth {
            Depth::Headers => self.extent.check_end(&header, offsets)?,
            Depth::EveryByte if bytes.len() < size => return Ok(Step::Needs(size)),
            Depth::EveryByte => self.extent.check_batch(&header, bytes, offsets)?,
        }
        // No read goes past the last offset, so they would show only once appends lay behind them.
        if end == self.extent.end && size < room as usize {
            let bytes = room as usize - size;
            return Err(Flaw::Trailing { bytes });
        }
        (self.position, self.end) = (self.position + size as u32, end);
        Ok(Step::Batch(header))
    }

    /// Checks the batch at which `scanner` stands, and leaves that there, holding the very bytes
    /// that were checked. Returns `None` at the segment's end.
    pub fn scan(
        &mut self,
        scanner: &mut Scanner,
        offsets: &LogOffsets,
    ) -> Result<Option<BatchHeader>> {
        let mut wanted = 0;
        loop {
            let bytes = scanner.held_or_ahead(wanted)?;
            let is_short = bytes.len() < wanted;
            match self.step(bytes, offsets) {
                Ok(Step::Batch(header)) => return Ok(Some(header)),
                Ok(Step::End) => return Ok(None),
                Ok(Step::Needs(_)) if is_short => return Err(scanner.damage(Flaw::Missing)),
                Ok(Step::Needs(len)) => wanted = len,
                Err(flaw) => return Err(scanner.damage(flaw)),
            }
        }
    }
}
