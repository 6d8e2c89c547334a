//! Memory for a direct write or read.

use std::io;
use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start on a [`BLOCK`](super::BLOCK) boundary.
pub(crate) struct AlignedBuffer(MmapMut);

impl AlignedBuffer {
    pub fn new(len: usize) -> io::Result<Self> {
        let map = MmapMut::map_anon(len)?;
        if len >= HUGE_PAGE {
            // A direct write pins every page it reads, so huge ones nearly double its bandwidth.
            // A kernel without them refuses the advice, and the buffer works all the same.
            let _ = map.advise(Advice::HugePage);
        }
        Ok(Self(map))
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::BLOCK;

    #[test]
    fn buffers_are_aligned_zeroed_and_exactly_as_long_as_asked() {
        for len in [0, 1, BLOCK, HUGE_PAGE + 1] {
            let buffer = AlignedBuffer::new(len).unwrap();
            assert_eq!(buffer.as_ptr().addr() % BLOCK, 0);
            assert!(*buffer == *vec![0; len]);
        }
    }
}
