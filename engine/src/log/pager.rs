//! Tells the page cache what to do with the active segment's pages. It is all only advice.

use crate::disk::{BLOCK, File};
use crate::ids::Offset;

/// The device is put to work once this much is written, so that the sync finds little to do.
/// Journal rounds wait behind each piece: smaller ones cost throughput, and larger ones latency.
const WRITEBACK_BYTES: u32 = 1 << 20;
/// The cache drops only whole folios, of up to this size.
const FOLIO_BYTES_MAX: u32 = 2 << 20;

#[derive(Default)]
pub(super) struct Pager {
    /// The generation and base of the segment that the positions are in.
    segment: (u64, Offset),
    /// Writeback has been started below this.
    written_back: u32,
    /// Bulk writes have left the page cache below this.
    evicted: u32,
}

impl Pager {
    pub fn turn_to(&mut self, generation: u64, base: Offset) {
        let segment = (generation, base);
        if self.segment != segment {
            *self = Self {
                segment,
                ..Self::default()
            };
        }
    }

    pub fn start_writeback(&mut self, file: &File, written: u32) {
        // Whole pages only: the next append would have to wait for a page under writeback.
        let end = written - written % BLOCK as u32;
        if end.saturating_sub(self.written_back) >= WRITEBACK_BYTES - BLOCK as u32 {
            file.start_writeback(self.written_back.into()..end.into());
            self.written_back = end;
        }
    }

    /// A bulk writer reuses its own old pages. Taking new ones pushes other logs out of the
    /// cache, and on a virtual machine costs more than all the rest of an append.
    pub fn evict(&mut self, file: &File, cold: u32, is_bulk: bool) {
        let end = cold - cold % FOLIO_BYTES_MAX;
        if end > self.evicted {
            if is_bulk {
                file.evict(self.evicted.into()..end.into());
            }
            self.evicted = end;
        }
    }
}
