//! The swaps that wait for the store. Elections and ISR changes go ahead of creations, which come
//! in thousands and hold up no write.

use std::collections::VecDeque;

use crate::store::Swap;

/// Four full requests to etcd.
const SWAPS_PER_CALL: usize = 4 * 127;
/// The share of a call that is kept for creations, so that they cannot starve.
const CREATIONS_PER_CALL_MIN: usize = SWAPS_PER_CALL / 4;

#[derive(Default)]
pub(super) struct SwapQueue {
    changes: VecDeque<Swap>,
    creations: VecDeque<Swap>,
}

impl SwapQueue {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.creations.is_empty()
    }

    pub fn push(&mut self, swap: Swap) {
        match swap.expected {
            Some(_) => self.changes.push_back(swap),
            None => self.creations.push_back(swap),
        }
    }

    pub fn take_call(&mut self) -> Vec<Swap> {
        let kept = self.creations.len().min(CREATIONS_PER_CALL_MIN);
        let changes = self.changes.len().min(SWAPS_PER_CALL - kept);
        let creations = self.creations.len().min(SWAPS_PER_CALL - changes);
        (self.changes.drain(..changes))
            .chain(self.creations.drain(..creations))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Version;

    #[test]
    fn changes_overtake_creations_without_starving_them() {
        let mut queue = SwapQueue::default();
        for expected in [None, Some(Version::new(1))] {
            (0..1000).for_each(|n| queue.push(Swap::put(n.to_string(), expected, "v".into())));
        }
        let mut counts = Vec::new();
        while !queue.is_empty() {
            let call = queue.take_call();
            let changes = call.iter().filter(|swap| swap.expected.is_some()).count();
            counts.push((changes, call.len() - changes));
        }
        assert_eq!(counts, [(381, 127), (381, 127), (238, 270), (0, 476)]);
    }
}
