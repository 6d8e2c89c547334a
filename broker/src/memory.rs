//! A number of bytes that may be in memory at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Hands out permits in the order asked. A request for more than its size gets all of it.
pub struct MemoryPool {
    free: Arc<Semaphore>,
    size: u32,
}

/// Part of a [`MemoryPool`], until it is dropped.
pub type Permit = OwnedSemaphorePermit;

impl MemoryPool {
    pub fn new(bytes: usize) -> Self {
        let size = u32::try_from(bytes).unwrap_or(u32::MAX).max(1);
        let free = Arc::new(Semaphore::new(size as usize));
        Self { free, size }
    }

    /// Zero while anyone waits in [`acquire`](Self::acquire).
    pub fn free_bytes(&self) -> usize {
        self.free.available_permits()
    }

    /// Whether at most an eighth is free.
    pub fn is_low(&self) -> bool {
        self.free_bytes() <= self.size as usize / 8
    }

    pub fn try_acquire(&self, bytes: usize) -> Option<Permit> {
        let free = self.free.clone();
        free.try_acquire_many_owned(self.clamp(bytes)).ok()
    }

    /// Succeeds only if so many `eighths` of the pool stay free for more urgent uses.
    pub fn try_acquire_leaving(&self, bytes: usize, eighths: usize) -> Option<Permit> {
        let reserve = self.size as usize / 8 * eighths;
        (bytes + reserve <= self.free_bytes()).then(|| self.try_acquire(bytes))?
    }

    pub async fn acquire(&self, bytes: usize) -> Permit {
        // Only a wait counts against the task's turn.
        if let Some(permit) = self.try_acquire(bytes) {
            return permit;
        }
        let permit = self.free.clone().acquire_many_owned(self.clamp(bytes));
        permit.await.expect("a pool is never closed")
    }

    fn clamp(&self, bytes: usize) -> u32 {
        bytes.min(self.size as usize) as u32
    }
}
