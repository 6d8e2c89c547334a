//! The engine's one cache of recent batches.
//!
//! Logs take their buffers from their volume's newest slab, in the order of their appends. When there
//! are too many slabs, the logs in the oldest are asked to give it up, which they do once its batches
//! are written and durable. Volumes share no slab, so a disk that hangs pins only its own bytes.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Volume;
use super::partition::Partition;
use crate::fs::{BLOCK, Buffer, SLAB_BYTES, Slab, SlabWatch, Spares};
use crate::log::{BufferRequest, SlabId, Stay};

/// Slabs double from this size, so that a quiet engine takes little memory.
const FIRST_SLAB_BYTES: usize = 64 << 10;

pub(crate) struct BatchCache {
    limit: usize,
    spares: Arc<Spares>,
    slabs: Mutex<Slabs>,
}

#[derive(Default)]
struct Slabs {
    last_id: u64,
    allocations: u64,
    /// Oldest first.
    kept: VecDeque<Entry>,
    /// Those that have been asked back.
    leaving: Vec<(SlabWatch, usize)>,
}

struct Entry {
    id: SlabId,
    bytes: usize,
    watch: SlabWatch,
    logs: Vec<Weak<Partition>>,
    stay: Stay,
    /// Set while it is that volume's newest for its kind of stay.
    open: Option<(Weak<Volume>, Slab)>,
}

impl BatchCache {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            // Many logs give up their slabs in bursts, as their writes end.
            spares: Spares::new(limit / 2),
            slabs: Mutex::default(),
        }
    }

    /// It is called under the lock of `log`.
    pub(super) fn allocate(
        &self,
        log: &Arc<Partition>,
        request: BufferRequest,
    ) -> io::Result<(Buffer, SlabId)> {
        let slabs = &mut *self.slabs.lock();
        slabs.allocations += 1;
        loop {
            if let Some(entry) = slabs.newest_of(log.volume(), request.stay)
                && let Some((_, slab)) = &mut entry.open
                && let Some(buffer) = slab.take(request.needed, request.wanted, request.is_aligned)
            {
                if (entry.logs.last()).is_none_or(|last| last.as_ptr() != Arc::as_ptr(log)) {
                    entry.logs.push(Arc::downgrade(log));
                }
                return Ok((buffer, entry.id));
            }
            self.add_slab(slabs, log.volume(), request)?;
            let evicted = slabs.evict(self.limit);
            if !evicted.is_empty() {
                // Not here, where a log's lock is held.
                log.volume().io().events().detach(async { evict(evicted) });
            }
        }
    }

    fn add_slab(
        &self,
        slabs: &mut Slabs,
        volume: &Arc<Volume>,
        request: BufferRequest,
    ) -> io::Result<()> {
        let BufferRequest { needed, stay, .. } = request;
        let last = slabs.newest_of(volume, stay);
        let doubled = (last.as_ref()).map_or(FIRST_SLAB_BYTES, |last| 2 * last.bytes);
        let usual = doubled.min(SLAB_BYTES).min(self.limit / 4);
        let bytes = usual.max(needed).next_multiple_of(BLOCK);
        let slab = Slab::new(bytes, &self.spares)?;
        if bytes == SLAB_BYTES && self.spares.is_empty() {
            // So that the next one is not zeroed under a log's lock.
            let spares = Arc::clone(&self.spares);
            (volume.io().blocking()).detach(async move { spares.prepare() });
        }
        if let Some(last) = last {
            last.open = None;
        }
        slabs.last_id += 1;
        slabs.kept.push_back(Entry {
            id: SlabId(slabs.last_id),
            bytes,
            watch: slab.watch(),
            logs: Vec::new(),
            stay,
            open: Some((Arc::downgrade(volume), slab)),
        });
        Ok(())
    }

    /// How many buffers it has given out.
    pub(super) fn allocations(&self) -> u64 {
        self.slabs.lock().allocations
    }

    /// Gives all its memory back to the system, if the count of its buffers is still `allocations`.
    pub(super) fn release_if_idle(&self, allocations: u64) {
        let mut slabs = self.slabs.lock();
        if slabs.allocations == allocations {
            slabs.kept.iter_mut().for_each(|entry| entry.open = None);
            let evicted = slabs.evict(0);
            drop(slabs);
            evict(evicted);
            self.spares.clear();
        }
    }

    /// The memory that batches are in, whether logs or readers hold them.
    pub fn bytes(&self) -> usize {
        let slabs = self.slabs.lock();
        let kept = slabs.kept.iter().map(|entry| (&entry.watch, entry.bytes));
        let all = kept.chain(slabs.leaving.iter().map(|(watch, bytes)| (watch, *bytes)));
        all.filter_map(|(watch, bytes)| watch.is_in_use().then_some(bytes))
            .sum()
    }
}

impl Slabs {
    fn newest_of(&mut self, volume: &Arc<Volume>, stay: Stay) -> Option<&mut Entry> {
        let is_own = |(own, _): &(Weak<Volume>, Slab)| own.as_ptr() == Arc::as_ptr(volume);
        (self.kept.iter_mut())
            .rfind(|entry| entry.stay == stay && entry.open.as_ref().is_some_and(is_own))
    }

    /// Takes out the oldest slabs beyond `limit`, but never a volume's newest.
    fn evict(&mut self, limit: usize) -> Vec<Entry> {
        self.kept.retain(|entry| entry.watch.is_in_use());
        self.leaving.retain(|(watch, _)| watch.is_in_use());
        let mut bytes: usize = self.kept.iter().map(|entry| entry.bytes).sum();
        let mut evicted = Vec::new();
        while bytes > limit
            && let Some(index) = self.kept.iter().position(|entry| entry.open.is_none())
            && let Some(oldest) = self.kept.remove(index)
        {
            bytes -= oldest.bytes;
            self.leaving.push((oldest.watch.clone(), oldest.bytes));
            evicted.push(oldest);
        }
        evicted
    }
}

fn evict(slabs: Vec<Entry>) {
    for Entry { id, logs, .. } in slabs {
        for log in logs.iter().filter_map(Weak::upgrade) {
            log.update(|state| state.handle_eviction(id));
        }
    }
}
