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

    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// What is free beyond so many `eighths` of the pool.
    pub fn free_bytes_leaving(&self, eighths: usize) -> usize {
        self.free
            .available_permits()
            .saturating_sub(self.size() / 8 * eighths)
    }

    pub fn try_acquire(&self, bytes: usize) -> Option<Permit> {
        let free = self.free.clone();
        free.try_acquire_many_owned(self.clamp(bytes)).ok()
    }

    /// Succeeds only if so many `eighths` of the pool stay free for more urgent uses.
    pub fn try_acquire_leaving(&self, bytes: usize, eighths: usize) -> Option<Permit> {
        (bytes <= self.free_bytes_leaving(eighths)).then(|| self.try_acquire(bytes))?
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
