//! Bounds the memory that requests take, in a way that half-read ones cannot deadlock.
//!
//! Each connection has a small allowance, so that small requests always get through. Larger ones
//! draw on the node's pool as their bytes arrive. Since those may drain it with none of them whole,
//! one request at a time may overdraw, and go on to its end.

use crate::room::{Room, Share};

/// What a connection may hold whatever the others do.
pub const ALLOWANCE_BYTES: usize = 16 << 10;

/// What all the connections of a node share.
pub struct Budget {
    requests: Room,
    overdraft: Room,
    /// For large replies, without the records in them.
    pub replies: Room,
}

/// One connection's use of a [`Budget`].
pub struct Account<'a> {
    budget: &'a Budget,
    allowance: Room,
}

/// The memory of one request, until it is dropped.
#[derive(Default)]
pub struct Loan {
    shares: Vec<Share>,
    is_overdrawn: bool,
}

impl Budget {
    pub fn new(request_bytes: usize, reply_bytes: usize) -> Self {
        Self {
            requests: Room::new(request_bytes),
            overdraft: Room::new(1),
            replies: Room::new(reply_bytes),
        }
    }

    pub fn account(&self) -> Account<'_> {
        Account {
            budget: self,
            allowance: Room::new(ALLOWANCE_BYTES),
        }
    }
}

impl Account<'_> {
    /// Lets `loan` grow by `bytes` if the pool has them now.
    pub fn try_extend(&self, loan: &mut Loan, bytes: usize) -> bool {
        let share = self.budget.requests.try_take(bytes);
        share.map(|share| loan.shares.push(share)).is_some()
    }

    /// Waits until `loan` may grow by `bytes`.
    pub async fn extend(&self, loan: &mut Loan, bytes: usize) {
        if loan.is_overdrawn {
            return;
        }
        let is_small = loan.shares.is_empty() && bytes <= ALLOWANCE_BYTES;
        let share = tokio::select! {
            biased;
            share = self.allowance.take(bytes), if is_small => share,
            share = self.budget.requests.take(bytes) => share,
            share = self.budget.overdraft.take(1), if !is_small => {
                loan.is_overdrawn = true;
                share
            }
        };
        loan.shares.push(share);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    const STEP: usize = 4 * ALLOWANCE_BYTES;

    fn extends(account: &Account, loan: &mut Loan, bytes: usize) -> bool {
        let extension = pin!(account.extend(loan, bytes));
        (extension.poll(&mut Context::from_waker(Waker::noop()))).is_ready()
    }

    #[test]
    fn with_the_pool_dry_one_large_request_goes_on_and_small_ones_pass() {
        let budget = Budget::new(2 * STEP, 1);
        let [first, second, third] = [(); 3].map(|()| budget.account());
        let [mut a, mut b, mut c, mut d] = [(); 4].map(|()| Loan::default());
        assert!(extends(&first, &mut a, STEP) && extends(&second, &mut b, STEP));

        assert!(extends(&first, &mut a, STEP) && extends(&first, &mut a, 100 * STEP));
        assert!(!extends(&second, &mut b, STEP));
        assert!(extends(&third, &mut c, ALLOWANCE_BYTES));
        assert!(!extends(&third, &mut d, 1));

        drop(a);
        assert!(extends(&second, &mut b, STEP) && extends(&second, &mut b, 100 * STEP));
    }
}
