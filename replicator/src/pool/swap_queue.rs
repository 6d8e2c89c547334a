//! The swaps that wait for the store.

use std::collections::VecDeque;

use crate::node::Priority;
use crate::store::Swap;

/// Four full requests to etcd.
const SWAPS_PER_CALL: usize = 4 * 127;
/// The share of a call that is kept for creations, so that they cannot starve.
const CREATIONS_PER_CALL_MIN: usize = SWAPS_PER_CALL / 4;

#[derive(Default)]
pub(super) struct SwapQueue {
    elections: VecDeque<Swap>,
    changes: VecDeque<Swap>,
    creations: VecDeque<Swap>,
}

impl SwapQueue {
    pub fn is_empty(&self) -> bool {
        self.elections.is_empty() && self.changes.is_empty() && self.creations.is_empty()
    }

    pub fn push(&mut self, (swap, priority): (Swap, Priority)) {
        match priority {
            Priority::Election => self.elections.push_back(swap),
            Priority::Change => self.changes.push_back(swap),
            Priority::Creation => self.creations.push_back(swap),
        }
    }

    pub fn take_call(&mut self) -> Vec<Swap> {
        let kept = self.creations.len().min(CREATIONS_PER_CALL_MIN);
        let elections = self.elections.len().min(SWAPS_PER_CALL - kept);
        let changes = self.changes.len().min(SWAPS_PER_CALL - kept - elections);
        let creations = self
            .creations
            .len()
            .min(SWAPS_PER_CALL - elections - changes);
        (self.elections.drain(..elections))
            .chain(self.changes.drain(..changes))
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
        for (expected, priority) in [
            (None, Priority::Creation),
            (Some(Version::new(1)), Priority::Change),
        ] {
            let swaps = (0..1000).map(|n| Swap::put(n.to_string(), expected, "v".into()));
            swaps.for_each(|swap| queue.push((swap, priority)));
        }
        let mut counts = Vec::new();
        while !queue.is_empty() {
            let call = queue.take_call();
            let changes = call.iter().filter(|swap| swap.expected.is_some()).count();
            counts.push((changes, call.len() - changes));
        }
        assert_eq!(counts, [(381, 127), (381, 127), (238, 270), (0, 476)]);
    }

    #[test]
    fn an_election_overtakes_the_changes_that_wait() {
        let mut queue = SwapQueue::default();
        let swap = |key: String| Swap::put(key, Some(Version::new(1)), "v".into());
        (0..1000).for_each(|n| queue.push((swap(n.to_string()), Priority::Change)));
        queue.push((swap("election".into()), Priority::Election));
        let call = queue.take_call();
        assert_eq!((&call[0].key[..], call.len()), ("election", SWAPS_PER_CALL));
    }
}
