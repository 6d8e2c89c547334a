//! Checks a segment in pieces of one size, whatever the size of its batches.

use std::ops::Range;

use bytes::BytesMut;

use crate::error::{Damage, Flaw, Result};
use crate::fs::{BLOCK, File};
use crate::ids::Offset;
use crate::log::meta::{Depth, Extent, LogOffsets, Step, Walker};

/// Small enough that a sync which the device queues behind it hardly notices.
const PIECE_BYTES: u64 = 256 << 10;

pub(super) struct Walk {
    walker: Walker,
    /// What has been read past the sound batches: at most a batch and a piece.
    unchecked: BytesMut,
    /// Where a batch was last written again.
    mended: Option<u32>,
    /// The same for an unreadable block.
    mended_block: Option<u64>,
}

impl Walk {
    pub fn new(extent: Extent) -> Self {
        Self {
            walker: Walker::new(extent, Depth::EveryByte),
            unchecked: BytesMut::new(),
            mended: None,
            mended_block: None,
        }
    }

    pub fn base(&self) -> Offset {
        self.walker.extent().base
    }

    pub fn is_over(&self, extent: Extent) -> bool {
        self.walker.position() == extent.len
    }

    pub fn next_piece(&self, extent: Extent) -> Range<u64> {
        let start = u64::from(self.walker.position()) + self.unchecked.len() as u64;
        start..(start + PIECE_BYTES).min(extent.len.into())
    }

    /// Reads the next piece, and returns its size.
    pub fn read(&mut self, file: &File, extent: Extent) -> Result<usize> {
        let piece = file.read(self.next_piece(extent))?;
        self.unchecked.extend_from_slice(&piece);
        Ok(piece.len())
    }

    /// Has the next read begin at the end of the sound batches.
    pub fn forget_unchecked(&mut self) {
        self.unchecked.clear();
    }

    /// Checks the batches that have been read whole, and stops at a bad one.
    pub fn check_all(&mut self, extent: Extent, offsets: &LogOffsets) -> Result<(), Flaw> {
        while self.check_next(extent, offsets)?.is_some() {}
        Ok(())
    }

    /// Checks the next batch as a read would, and returns it, once it has been read whole.
    fn check_next(
        &mut self,
        extent: Extent,
        offsets: &LogOffsets,
    ) -> Result<Option<BytesMut>, Flaw> {
        self.walker.set_extent(extent);
        Ok(match self.walker.step(&self.unchecked, offsets)? {
            Step::Batch(header) => Some(self.unchecked.split_to(header.size())),
            Step::Needs(_) | Step::End => None,
        })
    }

    /// Looks at the batch that has `flaw` again, as readers see it. If the page cache has it
    /// sound, that copy is written over the device's, and the walk goes on by reading it back.
    ///
    /// To mark it instead would repair nothing: a salvage would find the cached copy, and no flaw.
    /// The caller has forgotten what was unchecked.
    pub fn mend(
        &mut self,
        file: &File,
        flaw: Flaw,
        extent: Extent,
        offsets: &LogOffsets,
    ) -> Result<()> {
        let (before, position) = (self.walker, self.walker.position());
        let damage = |flaw| Damage::new(file.path(), position, flaw);
        if self.mended.replace(position) == Some(position) || self.is_over(extent) {
            return Err(damage(flaw).into());
        }
        let batch = loop {
            self.read(file, extent)?;
            if let Some(batch) = self.check_next(extent, offsets).map_err(damage)? {
                break batch;
            }
        };
        file.write(&batch, position.into())?;
        tracing::warn!(damage = %damage(flaw), "wrote a batch again, from a sound second reading");
        self.walker = before;
        self.forget_unchecked();
        Ok(())
    }

    /// The same for a block that the device cannot read. Writing it makes the device remap it.
    pub fn mend_block(&mut self, file: &File, damage: Damage, extent: Extent) -> Result<()> {
        let start = damage.position - damage.position % BLOCK as u64;
        if self.mended_block.replace(start) == Some(start) {
            return Err(damage.into());
        }
        let block = file.read(start..(start + BLOCK as u64).min(extent.len.into()))?;
        file.write(&block, start)?;
        tracing::warn!(%damage, "wrote a block again, from the page cache");
        Ok(())
    }
}
