//! What the oracle knows of a replica goes with its directory.

use std::collections::BTreeMap;

use strandline_engine::{Epoch, Log, LogId};

use super::Oracle;
use super::history::History;

/// What was known of each log in a directory when that was copied or unmounted.
#[derive(Clone, Default)]
pub struct Recollection(BTreeMap<LogId, Remembered>);

#[derive(Clone, Copy)]
struct Remembered {
    era: Option<Epoch>,
    is_silently_wounded: bool,
}

/// `only` names the one log that is meant, where it is not all of a node's.
impl Oracle {
    pub fn recollect(&self, node: usize, only: Option<LogId>) -> Recollection {
        let logs = (self.histories.iter()).filter(|&(&log_id, _)| is_meant(log_id, only));
        let logs = logs.filter_map(|(&log_id, history)| {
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
        self.recall(node, None, copied);
        self.wound_silently(node, None);
    }

    /// The node's directory has been taken away whole, which loses nothing.
    pub fn see_unmount(&mut self, node: usize, only: Option<LogId>) -> Recollection {
        let own = self.recollect(node, only);
        self.recall(node, only, &Recollection::default());
        meant(&mut self.histories, only)
            .for_each(|(_, log)| log.budget.see_absent(node, &log.record));
        own
    }

    /// The node has its own directory again. It loses what it acknowledged on the other.
    pub fn see_remount(&mut self, node: usize, only: Option<LogId>, own: &Recollection) {
        for (log_id, history) in meant(&mut self.histories, only) {
            let remembered = own.0.get(log_id);
            let meanwhile = history.copies.get(&node);
            if remembered.is_some_and(|log| log.is_silently_wounded) {
                history.budget.wound_silently(node, &history.record);
            } else if meanwhile.is_some_and(|copy| copy.era.is_some() || remembered.is_none()) {
                history.budget.wound(node, &history.record);
                self.harm.has_damaged_disk = true;
            }
        }
        self.recall(node, only, own);
    }

    /// The log's disk has gone out. A sync may have ended since the last look, and been answered.
    pub fn see_last_sync(&mut self, node: usize, log: &Log) {
        if let Some(history) = self.histories.get_mut(&log.id())
            && let Some(copy) = history.copies.get_mut(&node).filter(|it| it.is_online())
        {
            copy.credit(node, log.bounds().durable_end, &mut history.catalogue);
        }
    }

    fn recall(&mut self, node: usize, only: Option<LogId>, recollection: &Recollection) {
        for (log_id, history) in meant(&mut self.histories, only) {
            history.copies.remove(&node);
            if let Some(remembered) = recollection.0.get(log_id) {
                history.copies.entry(node).or_default().era = remembered.era;
            }
        }
    }
}

fn is_meant(log_id: LogId, only: Option<LogId>) -> bool {
    only.is_none_or(|only| only == log_id)
}

fn meant(
    histories: &mut BTreeMap<LogId, History>,
    only: Option<LogId>,
) -> impl Iterator<Item = (&LogId, &mut History)> {
    (histories.iter_mut()).filter(move |&(&log_id, _)| is_meant(log_id, only))
}
