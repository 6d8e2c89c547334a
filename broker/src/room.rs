//! A number of bytes that may be in memory at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Hands out shares in the order asked. One that asks for more than there is gets it all.
pub struct Room {
    free: Arc<Semaphore>,
    size: u32,
}

/// Part of a [`Room`], until it is dropped.
pub type Share = OwnedSemaphorePermit;

impl Room {
    pub fn new(bytes: usize) -> Self {
        let size = u32::try_from(bytes).unwrap_or(u32::MAX).max(1);
        let free = Arc::new(Semaphore::new(size as usize));
        Self { free, size }
    }

    pub fn free_bytes(&self) -> usize {
        self.free.available_permits()
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        let free = self.free.clone();
        free.try_acquire_many_owned(self.clamp(bytes)).ok()
    }

    pub async fn take(&self, bytes: usize) -> Share {
        let share = self.free.clone().acquire_many_owned(self.clamp(bytes));
        share.await.expect("a room is never closed")
    }

    fn clamp(&self, bytes: usize) -> u32 {
        bytes.min(self.size as usize) as u32
    }
}
