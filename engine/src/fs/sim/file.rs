//! One file, as the cache has it and as the disk has it.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use fastrand::Rng;

use super::crash::{CrashEffect, Effects, Unsynced};
use super::pages::{Pages, spans};
use crate::fs::{BLOCK, SECTOR};

#[derive(Clone, Default)]
pub(super) struct File {
    cached: Pages,
    durable: Pages,
    /// For each page, a bit for each sector that waits to be written.
    dirty: BTreeMap<usize, u8>,
    /// The extremes of the length since the last sync.
    shortest: usize,
    longest: usize,
    /// Which blocks have space, by being written or reserved.
    allocated: Vec<bool>,
    /// Whether anything, even the allocation alone, has changed since the last sync.
    is_changed: bool,
    /// The blocks that the device cannot read.
    unreadable: BTreeMap<usize, Page>,
}

/// Whether the cache hides an unreadable block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Page {
    Cached,
    Evicted,
}

/// The bytes, within their page, of each sector in `mask`.
fn sectors(mask: u8) -> impl Iterator<Item = Range<usize>> {
    (0..BLOCK / SECTOR)
        .filter(move |sector| mask >> sector & 1 == 1)
        .map(|sector| sector * SECTOR..(sector + 1) * SECTOR)
}

impl File {
    pub fn cached(&self) -> &Pages {
        &self.cached
    }

    pub fn len(&self) -> usize {
        self.cached.len()
    }

    pub fn allocated_blocks(&self) -> usize {
        self.allocated
            .iter()
            .filter(|&&has_space| has_space)
            .count()
    }

    /// The blocks under `range` that have no space yet.
    pub fn unallocated(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let blocks = spans(range).map(|(index, _)| index);
        blocks.filter(|&index| self.allocated.get(index) != Some(&true))
    }

    pub fn allocate(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            let end = range.end.div_ceil(BLOCK);
            self.allocated.resize(end.max(self.allocated.len()), false);
            self.allocated[range.start / BLOCK..end].fill(true);
            self.is_changed = true;
        }
    }

    /// Whether the device alone has the last word on the block at `position`.
    pub fn is_clean(&self, position: usize) -> bool {
        position < self.len() && !self.dirty.contains_key(&(position / BLOCK))
    }

    pub fn make_unreadable(&mut self, position: usize, page: Page) {
        self.unreadable.insert(position / BLOCK, page);
    }

    /// How many bytes of `range` come before the first that cannot be read.
    pub fn readable(&self, range: Range<usize>, bypasses_cache: bool) -> usize {
        let is_sound = |index: &usize| match self.unreadable.get(index) {
            Some(page) => *page == Page::Cached && !bypasses_cache,
            None => true,
        };
        let sound = spans(range).take_while(|(index, _)| is_sound(index));
        sound.map(|(_, span)| span.len()).sum()
    }

    /// The same for a write, which must first read any block that it replaces only in part.
    pub fn writable(&self, range: Range<usize>) -> usize {
        let writable = spans(range).take_while(|(index, span)| {
            let is_whole =
                span.start == 0 && (span.end == BLOCK || index * BLOCK + span.end >= self.len());
            is_whole || self.unreadable.get(index) != Some(&Page::Evicted)
        });
        writable.map(|(_, span)| span.len()).sum()
    }

    fn mark_dirty(&mut self, range: Range<usize>) {
        for (index, span) in spans(range) {
            let mask = (1_u16 << span.end.div_ceil(SECTOR)) - (1 << (span.start / SECTOR));
            *self.dirty.entry(index).or_default() |= mask as u8;
        }
    }

    pub fn write(&mut self, bytes: &[u8], position: usize) {
        let range = position..position + bytes.len();
        for (index, _) in spans(position..position + self.writable(range.clone())) {
            self.unreadable.remove(&index);
        }
        self.cached.write(bytes, position);
        self.longest = self.longest.max(self.len());
        self.allocate(range.clone());
        self.mark_dirty(range);
    }

    pub fn set_len(&mut self, len: usize) {
        self.mark_dirty(len..self.len());
        self.cached.set_len(len);
        self.unreadable.retain(|index, _| index * BLOCK < len);
        self.allocated.truncate(len.div_ceil(BLOCK));
        self.shortest = self.shortest.min(len);
        self.longest = self.longest.max(len);
        self.is_changed = true;
    }

    /// Makes these cached bytes durable, with enough of the length to reach them, and no others.
    pub fn persist(&mut self, range: Range<usize>) {
        for (index, span) in spans(range.clone()) {
            if span.len() == BLOCK {
                self.durable.share(&self.cached, index);
                self.dirty.remove(&index);
            } else {
                self.copy_to_disk(index, span);
            }
        }
        if !range.is_empty() {
            self.durable.set_len(self.durable.len().max(range.end));
            self.shortest = self.shortest.max(range.end);
        }
    }

    pub fn persist_len(&mut self) {
        self.durable.set_len(self.len());
        (self.shortest, self.longest) = (self.len(), self.len());
    }

    fn copy_to_disk(&mut self, index: usize, span: Range<usize>) {
        self.durable.page_mut(index)[span.clone()].copy_from_slice(&self.cached.page(index)[span]);
    }

    pub fn sync(&mut self) {
        for (index, mask) in mem::take(&mut self.dirty) {
            if mask != u8::MAX {
                sectors(mask).for_each(|span| self.copy_to_disk(index, span));
            }
            // Sharing the pages of small files halves their memory.
            if mask == u8::MAX || self.durable.page(index) == self.cached.page(index) {
                self.durable.share(&self.cached, index);
            }
        }
        self.persist_len();
        self.is_changed = false;
    }

    /// Marks the pages under `range` clean without writing them, as Linux does when that fails.
    pub fn give_up(&mut self, range: Range<usize>) {
        let pages = range.start / BLOCK..range.end.div_ceil(BLOCK);
        self.dirty.retain(|index, _| !pages.contains(index));
    }

    pub fn flip_bit(&mut self, position: usize, bit: u8) {
        for copy in [&mut self.cached, &mut self.durable] {
            if position < copy.len() {
                copy.page_mut(position / BLOCK)[position % BLOCK] ^= 1 << bit;
            }
        }
    }

    pub fn lose_power(&mut self, unsynced: Unsynced, rng: &mut Rng, effects: &mut Effects) {
        if self.is_changed {
            let len = self.surviving_len(unsynced, rng);
            effects.note_if(len != self.len(), CrashEffect::LostLength);
            self.tear(len, unsynced, rng, effects);
            self.durable.set_len(len);
            // An unsynced reservation may vanish, and an undone cut takes its space back.
            if rng.f32() >= unsynced.survival(rng) {
                self.allocated.truncate(len.div_ceil(BLOCK));
            }
            self.allocated
                .resize(self.allocated.len().max(len.div_ceil(BLOCK)), false);
            self.durable
                .written()
                .for_each(|index| self.allocated[index] = true);
        }
        self.cached = self.durable.clone();
        let len = self.len();
        self.unreadable.retain(|index, page| {
            *page = Page::Evicted;
            index * BLOCK < len
        });
        (self.shortest, self.longest) = (self.len(), self.len());
        self.is_changed = false;
    }

    fn surviving_len(&self, unsynced: Unsynced, rng: &mut Rng) -> usize {
        let between = rng.u64(self.shortest as u64..=self.longest as u64) as usize;
        match (unsynced, rng.u8(..6)) {
            (Unsynced::Lost, _) | (Unsynced::Torn, 0) => self.durable.len(),
            (Unsynced::Kept, _) | (Unsynced::Torn, 1..=3) => self.len(),
            (Unsynced::Torn, 4) => (between / SECTOR * SECTOR).max(self.shortest),
            (Unsynced::Torn, _) => between,
        }
    }

    /// Decides the fate of each dirty sector of a file that comes back `len` bytes long.
    fn tear(&mut self, len: usize, unsynced: Unsynced, rng: &mut Rng, effects: &mut Effects) {
        let survival = unsynced.survival(rng);
        let leaves_junk = unsynced == Unsynced::Torn && rng.bool();
        let (mut kept, mut lost, mut junk) = (false, false, false);
        for (index, mask) in mem::take(&mut self.dirty) {
            for span in sectors(mask) {
                let base = index * BLOCK;
                let differs =
                    self.cached.page(index)[span.clone()] != self.durable.page(index)[span.clone()];
                if base + span.start >= len {
                    lost |= differs && base + span.start < self.len();
                } else if rng.f32() < survival {
                    kept |= differs;
                    self.copy_to_disk(index, span);
                } else {
                    lost |= differs;
                    let start = self.durable.len().max(base + span.start);
                    if leaves_junk && start < len.min(base + span.end) {
                        junk = true;
                        rng.fill(&mut self.durable.page_mut(index)[start - base..span.end]);
                    }
                }
            }
        }
        effects.note_if(lost, CrashEffect::LostWrite);
        effects.note_if(lost && kept, CrashEffect::TornWrite);
        effects.note_if(junk, CrashEffect::Junk);
    }
}
