//! One limit on the memory of all a node's groups.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A share of the node's limit, which is given back when it is dropped.
pub struct Memory {
    limit: usize,
    total: Arc<AtomicUsize>,
    own: usize,
}

impl Memory {
    /// The whole of a limit of so many bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            total: Arc::default(),
            own: 0,
        }
    }

    /// Another share of the same limit.
    pub fn share(&self) -> Self {
        Self {
            limit: self.limit,
            total: self.total.clone(),
            own: 0,
        }
    }

    pub(super) fn spare_bytes(&self) -> usize {
        self.limit.saturating_sub(self.total.load(Relaxed))
    }

    /// Never refused, for what the log holds must be loaded. Ask for `spare_bytes` first.
    pub(super) fn resize(&mut self, from: usize, to: usize) {
        self.own = self.own + to - from;
        self.total.fetch_add(to, Relaxed);
        self.total.fetch_sub(from, Relaxed);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.resize(self.own, 0);
    }
}
