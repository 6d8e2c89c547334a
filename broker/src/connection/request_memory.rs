//! Bounds the memory that requests take, in a way that half-read ones cannot deadlock.
//!
//! Each connection has a small allowance, so that small requests always get through. Larger ones
//! draw on the node's pool as their bytes arrive. Since those may drain it with none of them whole,
//! one request at a time may overdraw, and go on to its end.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::memory::{MemoryPool, Permit};

/// What a connection may hold whatever the others do.
pub const ALLOWANCE_BYTES: usize = 16 << 10;

/// What all the connections of a node share.
pub struct RequestMemory {
    requests: MemoryPool,
    /// Its one permit lets a request go on without the pool.
    overdraft: Arc<Semaphore>,
}

/// One connection's use of a [`RequestMemory`].
pub struct ConnectionMemory<'a> {
    shared: &'a RequestMemory,
    allowance: MemoryPool,
}

/// The memory of one request, until it is dropped.
#[derive(Default)]
pub struct RequestPermit {
    permits: Vec<Permit>,
    is_overdrawn: bool,
}

impl RequestMemory {
    pub fn new(request_bytes: usize) -> Self {
        Self {
            requests: MemoryPool::new(request_bytes),
            overdraft: Arc::new(Semaphore::new(1)),
        }
    }

    pub fn for_connection(&self) -> ConnectionMemory<'_> {
        ConnectionMemory {
            shared: self,
            allowance: MemoryPool::new(ALLOWANCE_BYTES),
        }
    }
}

impl ConnectionMemory<'_> {
    /// Lets `charge` grow by `bytes` if the pool has them now.
    pub fn try_extend(&self, charge: &mut RequestPermit, bytes: usize) -> bool {
        let permit = self.shared.requests.try_acquire(bytes);
        permit.map(|permit| charge.permits.push(permit)).is_some()
    }

    /// Waits until `charge` may grow by `bytes`.
    pub async fn extend(&self, charge: &mut RequestPermit, bytes: usize) {
        if charge.is_overdrawn {
            return;
        }
        let is_small = charge.permits.is_empty() && bytes <= ALLOWANCE_BYTES;
        let permit = tokio::select! {
            biased;
            permit = self.allowance.acquire(bytes), if is_small => permit,
            permit = self.shared.requests.acquire(bytes) => permit,
            Ok(permit) = self.shared.overdraft.clone().acquire_owned(), if !is_small => {
                charge.is_overdrawn = true;
                permit
            }
        };
        charge.permits.push(permit);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    const STEP: usize = 4 * ALLOWANCE_BYTES;

    fn extends(memory: &ConnectionMemory, charge: &mut RequestPermit, bytes: usize) -> bool {
        let extension = pin!(memory.extend(charge, bytes));
        (extension.poll(&mut Context::from_waker(Waker::noop()))).is_ready()
    }

    #[test]
    fn with_the_pool_dry_one_large_request_goes_on_and_small_ones_pass() {
        let shared = RequestMemory::new(2 * STEP);
        let [first, second, third] = [(); 3].map(|()| shared.for_connection());
        let [mut a, mut b, mut c, mut d] = [(); 4].map(|()| RequestPermit::default());
        assert!(extends(&first, &mut a, STEP) && extends(&second, &mut b, STEP));

        assert!(extends(&first, &mut a, STEP) && extends(&first, &mut a, 100 * STEP));
        assert!(!extends(&second, &mut b, STEP));
        assert!(extends(&third, &mut c, ALLOWANCE_BYTES));
        assert!(!extends(&third, &mut d, 1));

        drop(a);
        assert!(extends(&second, &mut b, STEP) && extends(&second, &mut b, 100 * STEP));
    }
}
