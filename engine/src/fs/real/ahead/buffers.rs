//! The process's memory for windows that are read past the page cache.

use std::mem;

use parking_lot::Mutex;

use super::WINDOW_BYTES;
use crate::fs::AlignedBuffer;

/// Those that readers' records still point into count too. With none left, the page cache serves.
const BUFFERS_MAX: usize = 32;

static POOL: Mutex<Pool> = Mutex::new(Pool {
    in_use: 0,
    spares: Vec::new(),
});

struct Pool {
    in_use: usize,
    spares: Vec<AlignedBuffer>,
}

/// Room for one window. It goes back to the pool when it is dropped.
pub(in crate::fs::real) struct WindowBuffer(Option<AlignedBuffer>);

impl WindowBuffer {
    pub fn take() -> Option<Self> {
        let mut pool = POOL.lock();
        if pool.in_use == BUFFERS_MAX {
            return None;
        }
        let buffer = pool
            .spares
            .pop()
            .or_else(|| AlignedBuffer::new(WINDOW_BYTES).ok())?;
        pool.in_use += 1;
        Some(Self(Some(buffer)))
    }

    pub(super) fn free_spares() {
        let _dropped_unlocked = mem::take(&mut POOL.lock().spares);
    }
}

impl AsRef<[u8]> for WindowBuffer {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl AsMut<[u8]> for WindowBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for WindowBuffer {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        pool.in_use -= 1;
        pool.spares.extend(self.0.take());
    }
}
