//! Memory that is filled from front to back, while others read what has been filled.
//!
//! It comes in slabs of huge pages, from which a direct write takes it as it is.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::{io, mem, ptr, slice};

use bytes::Bytes;
use memmap2::{Advice, MmapMut, MmapRaw};
use parking_lot::Mutex;

use super::BLOCK;

/// Two huge pages, so that one lies inside wherever the kernel places the slab.
pub(crate) const SLAB_BYTES: usize = 4 << 20;

/// Slabs of the full size that wait to be used. A new one has to be zeroed by the kernel, which
/// costs more than filling it.
pub(crate) struct Spares {
    maps: Mutex<Vec<MmapRaw>>,
    count_max: usize,
}

impl Spares {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self {
            maps: Mutex::default(),
            count_max: bytes_max / SLAB_BYTES,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.maps.lock().is_empty()
    }

    pub fn clear(&self) {
        let _unmapped_unlocked = mem::take(&mut *self.maps.lock());
    }

    /// Adds one whose pages are faulted in. A failure is left for whoever needs a slab to meet.
    pub fn prepare(&self) {
        if let Ok(map) = map(SLAB_BYTES) {
            let _ = map.advise(Advice::PopulateWrite);
            self.keep(map);
        }
    }

    fn keep(&self, map: MmapRaw) {
        let mut maps = self.maps.lock();
        if map.len() == SLAB_BYTES && maps.len() < self.count_max {
            maps.push(map);
        }
    }
}

struct Memory {
    /// `None` only while it is dropped.
    map: Option<MmapRaw>,
    spares: Weak<Spares>,
}

impl Memory {
    fn at(&self, position: usize) -> *mut u8 {
        let start = self.map.as_ref().map(MmapRaw::as_mut_ptr);
        start.unwrap_or(ptr::null_mut()).wrapping_add(position)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some((spares, map)) = self.spares.upgrade().zip(self.map.take()) {
            spares.keep(map);
        }
    }
}

/// Hands out the parts of one slab, each once. The slab is freed with the last of them.
pub(crate) struct Slab {
    memory: Arc<Memory>,
    free: Range<usize>,
}

/// Tells whether any part of a slab is still in use.
#[derive(Clone)]
pub(crate) struct SlabWatch(Weak<Memory>);

impl SlabWatch {
    pub fn is_in_use(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Slab {
    pub fn new(len: usize, spares: &Arc<Spares>) -> io::Result<Self> {
        let spare = spares.maps.lock().pop_if(|spare| spare.len() == len);
        let map = spare.map_or_else(|| map(len), Ok)?;
        let (map, spares) = (Some(map), Arc::downgrade(spares));
        Ok(Self {
            memory: Arc::new(Memory { map, spares }),
            free: 0..len,
        })
    }

    pub fn watch(&self) -> SlabWatch {
        SlabWatch(Arc::downgrade(&self.memory))
    }

    /// A buffer with room for `wanted` bytes, or for all that is left if that is at least `needed`.
    pub fn take(&mut self, needed: usize, wanted: usize, is_aligned: bool) -> Option<Buffer> {
        let start = (self.free.start).next_multiple_of(if is_aligned { BLOCK } else { 1 });
        let left = self.free.end.checked_sub(start)?;
        (left >= needed).then(|| {
            self.free.start = start + wanted.clamp(needed, left);
            Buffer {
                memory: Arc::clone(&self.memory),
                filled: start..start,
                end: self.free.start,
            }
        })
    }
}

fn map(len: usize) -> io::Result<MmapRaw> {
    let map = MmapMut::map_anon(len)?;
    if len >= SLAB_BYTES {
        // A direct write pins every page it reads, so huge ones nearly double its bandwidth.
        // A kernel without them refuses the advice, and the slab works all the same.
        let _ = map.advise(Advice::HugePage);
    }
    Ok(map.into())
}

/// A part of a slab. Bytes that have been put in it never change.
pub(crate) struct Buffer {
    memory: Arc<Memory>,
    filled: Range<usize>,
    end: usize,
}

impl Buffer {
    pub fn room(&self) -> usize {
        self.end - self.filled.end
    }

    /// # Panics
    /// If there is no [room](Self::room).
    pub fn extend(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room(), "a buffer has overflowed");
        let to = self.memory.at(self.filled.end);
        // SAFETY: the target must be ours alone. It lies in this buffer's part of the slab, which
        // `Slab::take` gave to no other, and past `filled`, where no slice or view reaches.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        self.filled.end += bytes.len();
    }

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the bytes must be mapped and must not change. `memory` keeps them mapped, and
        // `extend` writes only past them.
        unsafe { slice::from_raw_parts(self.memory.at(self.filled.start), self.filled.len()) }
    }

    /// Some of what has been filled, with no copy. It keeps the whole slab in use.
    pub fn view(&self, range: Range<usize>) -> Bytes {
        let (memory, filled) = (Arc::clone(&self.memory), self.filled.clone());
        // A buffer with no room can only be read.
        let end = filled.end;
        Bytes::from_owner(Self {
            memory,
            filled,
            end,
        })
        .slice(range)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.as_slice()
    }
}

#[repr(align(4096))]
struct Block([u8; BLOCK]);

struct BoxedBlock(Box<Block>);

impl AsRef<[u8]> for BoxedBlock {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

/// `bytes` and then zeros, as one aligned block.
pub(crate) fn padded_block(bytes: &[u8]) -> Bytes {
    let mut block = Box::new(Block([0; BLOCK]));
    block.0[..bytes.len()].copy_from_slice(bytes);
    Bytes::from_owner(BoxedBlock(block))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_keeps_its_bytes_while_the_slab_is_filled_and_given_up() {
        let spares = Spares::new(SLAB_BYTES);
        let mut slab = Slab::new(SLAB_BYTES, &spares).unwrap();
        let watch = slab.watch();
        let mut first = slab.take(3, 5, false).unwrap();
        first.extend(b"abc");
        let view = first.view(1..3);
        first.extend(b"de");
        let mut rest = slab.take(1, usize::MAX, true).unwrap();
        assert_eq!(rest.room(), SLAB_BYTES - BLOCK);
        rest.extend(&vec![7; rest.room()]);
        assert!(slab.take(1, 1, false).is_none());
        assert_eq!(rest.as_slice().as_ptr().addr() % BLOCK, 0);

        drop((slab, first, rest));
        assert!(watch.is_in_use() && spares.is_empty());
        assert_eq!(view, b"bc"[..]);
        drop(view);
        assert!(!watch.is_in_use() && !spares.is_empty());
        spares.prepare();
        assert_eq!(spares.maps.lock().len(), 1, "it is at its limit");
    }
}
