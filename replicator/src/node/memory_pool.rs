//! A bound on the work that waits in one queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const BYTES_MAX: usize = 64 << 20;
/// What a piece of work counts for beside its bytes, so that at most 65,536 of them wait.
const OVERHEAD_BYTES: usize = 1 << 10;

#[derive(Default)]
pub struct MemoryPool(Arc<AtomicUsize>);

/// Gives its bytes back when dropped.
pub struct Permit {
    used: Arc<AtomicUsize>,
    bytes: usize,
}

impl MemoryPool {
    /// `None` once the pool is used up. Until then any size is let in, so that none starves.
    pub fn take(&self, bytes: usize) -> Option<Permit> {
        let (used, bytes) = (self.0.clone(), bytes + OVERHEAD_BYTES);
        let before = used.fetch_add(bytes, Ordering::Relaxed);
        Some(Permit { used, bytes }).filter(|_| before < BYTES_MAX)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
