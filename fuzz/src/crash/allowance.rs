//! Bounds the forks of one history, which are nearly all of its cost.
//!
//! A recovery has more operations the more segments there are, and forks in its turn, so without
//! a bound the work grows as a power of the history's length.

use std::cell::Cell;

/// In steps. It buys the first forks of a short history.
const FIRST_CREDIT: usize = 8;
const STEPS_PER_FORK_MIN: usize = 6;

/// Each step earns a part of a fork, so that late steps get theirs too.
pub(super) struct Allowance {
    /// `None` for no bound.
    credit: Option<Cell<usize>>,
}

impl Allowance {
    pub fn unbounded() -> Self {
        Self { credit: None }
    }

    pub fn bounded() -> Self {
        let credit = Some(FIRST_CREDIT.into());
        Self { credit }
    }

    pub fn earn_step(&self) {
        if let Some(credit) = &self.credit {
            credit.update(|steps| steps + 1);
        }
    }

    /// Pays for a fork of a disk with that many logs, if it can.
    pub fn buy_fork(&self, logs: usize) -> bool {
        self.credit.as_ref().is_none_or(|credit| {
            let left = credit.get().checked_sub(logs.max(STEPS_PER_FORK_MIN));
            left.map(|left| credit.set(left)).is_some()
        })
    }
}
