//! What the oracle knows of a replica goes with its directory.

use std::collections::BTreeMap;

use strandline_engine::{Epoch, LogId};

use super::Oracle;

/// What was known of each log in a directory when that was copied or unmounted.
#[derive(Default)]
pub struct Recollection(BTreeMap<LogId, Remembered>);

#[derive(Clone, Copy)]
struct Remembered {
    era: Option<Epoch>,
    is_silently_wounded: bool,
}

impl Oracle {
    pub fn recollect(&self, node: usize) -> Recollection {
        let logs = self.histories.iter().filter_map(|(&log_id, history)| {
            let remembered = Remembered {
                era: history.copies.get(&node)?.era,
                is_silently_wounded: history.budget.is_silently_wounded(node),
            };
            Some((log_id, remembered))
        });
        Recollection(logs.collect())
    }

    /// The node's directory has been replaced by an earlier copy.
    pub fn see_old_copy(&mut self, node: usize, copied: &Recollection) {
        self.recall(node, copied);
        self.wound_silently(node, None);
    }

    /// The node's directory has been taken away whole, which loses nothing.
    pub fn see_unmount(&mut self, node: usize) -> Recollection {
        let own = self.recollect(node);
        self.recall(node, &Recollection::default());
        (self.histories_of(None)).for_each(|log| log.budget.see_absent(node, &log.record));
        own
    }

    /// The node has its own directory again. It loses what it acknowledged on the other.
    pub fn see_remount(&mut self, node: usize, own: &Recollection) {
        for (log_id, history) in &mut self.histories {
            let remembered = own.0.get(log_id);
            let meanwhile = history.copies.get(&node);
            if remembered.is_some_and(|log| log.is_silently_wounded) {
                history.budget.wound_silently(node, &history.record);
            } else if meanwhile.is_some_and(|copy| copy.era.is_some() || remembered.is_none()) {
                history.budget.wound(node, &history.record);
                self.harm.has_damaged_disk = true;
            }
        }
        self.recall(node, own);
    }

    fn recall(&mut self, node: usize, recollection: &Recollection) {
        for (log_id, history) in &mut self.histories {
            history.copies.remove(&node);
            if let Some(remembered) = recollection.0.get(log_id) {
                history.copies.entry(node).or_default().era = remembered.era;
            }
        }
    }
}
