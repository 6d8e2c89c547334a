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
pub struct Budget {
    requests: MemoryPool,
    /// Its one permit lets a request go on without the pool.
    overdraft: Arc<Semaphore>,
}

/// One connection's use of a [`Budget`].
pub struct Account<'a> {
    budget: &'a Budget,
    allowance: MemoryPool,
}

/// The memory of one request, until it is dropped.
#[derive(Default)]
pub struct Charge {
    permits: Vec<Permit>,
    is_overdrawn: bool,
}

impl Budget {
    pub fn new(request_bytes: usize) -> Self {
        Self {
            requests: MemoryPool::new(request_bytes),
            overdraft: Arc::new(Semaphore::new(1)),
        }
    }

    pub fn account(&self) -> Account<'_> {
        Account {
            budget: self,
            allowance: MemoryPool::new(ALLOWANCE_BYTES),
        }
    }
}

impl Account<'_> {
    /// Lets `charge` grow by `bytes` if the pool has them now.
    pub fn try_extend(&self, charge: &mut Charge, bytes: usize) -> bool {
        let permit = self.budget.requests.try_acquire(bytes);
        permit.map(|permit| charge.permits.push(permit)).is_some()
    }

    /// Waits until `charge` may grow by `bytes`.
    pub async fn extend(&self, charge: &mut Charge, bytes: usize) {
        if charge.is_overdrawn {
            return;
        }
        let is_small = charge.permits.is_empty() && bytes <= ALLOWANCE_BYTES;
        let permit = tokio::select! {
            biased;
            permit = self.allowance.acquire(bytes), if is_small => permit,
            permit = self.budget.requests.acquire(bytes) => permit,
            Ok(permit) = self.budget.overdraft.clone().acquire_owned(), if !is_small => {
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

    fn extends(account: &Account, charge: &mut Charge, bytes: usize) -> bool {
        let extension = pin!(account.extend(charge, bytes));
        (extension.poll(&mut Context::from_waker(Waker::noop()))).is_ready()
    }

    #[test]
    fn with_the_pool_dry_one_large_request_goes_on_and_small_ones_pass() {
        let budget = Budget::new(2 * STEP);
        let [first, second, third] = [(); 3].map(|()| budget.account());
        let [mut a, mut b, mut c, mut d] = [(); 4].map(|()| Charge::default());
        assert!(extends(&first, &mut a, STEP) && extends(&second, &mut b, STEP));

        assert!(extends(&first, &mut a, STEP) && extends(&first, &mut a, 100 * STEP));
        assert!(!extends(&second, &mut b, STEP));
        assert!(extends(&third, &mut c, ALLOWANCE_BYTES));
        assert!(!extends(&third, &mut d, 1));

        drop(a);
        assert!(extends(&second, &mut b, STEP) && extends(&second, &mut b, 100 * STEP));
    }
}
