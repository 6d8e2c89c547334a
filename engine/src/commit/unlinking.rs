//! Keeps the slow part of removing a large segment off upkeep's thread.
//!
//! That is freeing its blocks and cached pages, which falls to whoever lets go of it last.

use crate::error::Result;
use crate::log::{LogCore, Shared};
use crate::segment::{Remains, Segment};

/// A smaller one costs about as much to hold as to free.
const HELD_BYTES_MIN: u32 = 1 << 20;

/// Holds segments while they are unlinked, and leaves them to the compactor when it is dropped.
pub(super) struct Unlinking<'a> {
    shared: &'a Shared,
    held: Vec<Remains>,
}

impl<'a> Unlinking<'a> {
    /// Takes `segments` out of the caches. Those that there is no room to hold are freed in place.
    pub fn begin<'s>(
        shared: &'a Shared,
        log: &LogCore,
        generation: u64,
        segments: impl IntoIterator<Item = &'s Segment>,
    ) -> Self {
        let (files, mut held) = (&shared.files, Vec::new());
        let room = files.room_for_remains();
        for Segment { base, len, .. } in segments {
            let segment = log.segment(generation, *base);
            if *len >= HELD_BYTES_MIN && held.len() < room {
                held.push(files.take_remains(segment));
            }
            files.forget(segment);
        }
        Self { shared, held }
    }

    /// Removes the files. If the descriptors held here are what `remove` lacks, it gets them.
    pub fn by(mut self, remove: impl Fn() -> Result<()>) -> Result<()> {
        match remove() {
            Err(error) if error.is_out_of_descriptors() && !self.held.is_empty() => {
                self.held.clear();
                remove()
            }
            removed => removed,
        }
    }
}

impl Drop for Unlinking<'_> {
    fn drop(&mut self) {
        if !self.held.is_empty() {
            self.shared.files.leave_remains(&mut self.held);
            self.shared.agenda.compactions.bell.ring();
        }
    }
}
