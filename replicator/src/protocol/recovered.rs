//! The record of a partition whose store is lost, made from what its replicas' logs show.
//!
//! Elections never compare logs, and the greatest epoch does not prove that a log holds all that
//! is committed: a later leader may have committed older records without writing any. So where
//! the logs do not settle it, nobody is made electable, and an operator has to choose.

use std::collections::BTreeMap;

use strandline_engine::inspect::find_fork;
use strandline_engine::{DiskId, Epoch, Epochs, LogConfig, LogId, Offset};

use super::ids::{NodeId, Token};
use super::partition_state::{PartitionState, Seat};
use super::transition::Refusal;

/// The lost store may have given out epochs that left no trace in these logs.
const EPOCHS_SKIPPED: u32 = 1000;

/// One replica's log, as its stopped node's directory shows it.
#[derive(Clone, Debug)]
pub struct Found {
    /// The directory.
    pub disk: DiskId,
    /// Its start.
    pub start: Offset,
    /// The last one recorded, which may lag.
    pub high_watermark: Offset,
    /// Its end.
    pub end: Offset,
    /// If not, damage may hide later records.
    pub is_end_known: bool,
    /// If not, it is damaged, and may not hold what its end claims.
    pub is_usable: bool,
    /// Where each epoch starts, from its last deleted record on.
    pub epochs: Epochs,
}

impl Found {
    /// The first offset whose epoch it knows.
    fn known_from(&self) -> Offset {
        let first = self.epochs.iter().next();
        first.map_or(self.start, |(_, offset)| offset.min(self.start))
    }

    /// Whether this log is sure to hold all of `other` that may have been committed.
    fn covers(&self, other: &Self) -> bool {
        let shared = self.known_from().max(other.known_from())..self.end.min(other.end);
        let holds = match find_fork(&self.epochs, &other.epochs, shared) {
            None => self.end >= other.end,
            // An older branch may have been committed and then given up by an unclean election.
            Some(fork) => {
                let is_later = self.epochs.latest() > other.epochs.latest();
                is_later && self.high_watermark > fork && other.high_watermark <= fork
            }
        };
        holds && self.is_usable && other.is_end_known
    }
}

impl PartitionState {
    /// Has the `logs` that cover all others as its ISR, and no leader. `context` picks the preferred
    /// replica.
    pub fn recovered(
        (log_id, config): (LogId, LogConfig),
        logs: &BTreeMap<NodeId, Found>,
        context: usize,
        random: &mut fastrand::Rng,
    ) -> Result<Self, Refusal> {
        let mut record = Self::blank(log_id, config, None);
        record.replicas = logs.keys().copied().collect();
        (record.replicas).rotate_left(context.checked_rem(logs.len()).unwrap_or(0));
        let used = logs.values().filter_map(|log| log.epochs.latest()).max();
        let used = used.map_or(0, Epoch::get);
        record.epoch = Some(Epoch::new(used.saturating_add(EPOCHS_SKIPPED)));
        record.history = record.epoch.into_iter().collect();
        for (&node, log) in logs {
            // Without a seat, an empty directory started under this id would pass for complete.
            let (token, disk) = (Token::new(random.u64(..)), log.disk);
            record.seats.insert(node, Seat { token, disk });
            if (logs.iter()).all(|(&other, theirs)| other == node || log.covers(theirs)) {
                record.isr.insert(node);
            }
        }
        record.check().map_err(Refusal::Invalid)?;
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(starts: &[(u32, u64)], high_watermark: u64, end: u64) -> Found {
        let mut epochs = Epochs::default();
        for &(epoch, start) in starts {
            epochs.note(Epoch::new(epoch), Offset::new(start));
        }
        Found {
            disk: DiskId::new(7),
            start: Offset::new(starts.first().map_or(end, |&(_, start)| start)),
            high_watermark: Offset::new(high_watermark),
            end: Offset::new(end),
            is_end_known: true,
            is_usable: true,
            epochs,
        }
    }

    fn record(logs: &[Found]) -> Result<PartitionState, Refusal> {
        let logs = (1..).map(NodeId::new).zip(logs.iter().cloned()).collect();
        let log = (LogId::new(1), LogConfig::default());
        PartitionState::recovered(log, &logs, 0, &mut fastrand::Rng::with_seed(1))
    }

    #[test]
    fn only_a_log_that_must_hold_all_that_is_committed_is_electable() {
        let unsure = Found {
            is_end_known: false,
            ..log(&[(0, 0)], 0, 3)
        };
        let short = Found {
            is_usable: false,
            ..log(&[(0, 0)], 9, 9)
        };
        let emptied = Found {
            start: Offset::new(9),
            ..log(&[(1, 8)], 9, 9)
        };
        let (plain, forked) = (&[(0, 0)][..], &[(0, 0), (1, 5)][..]);
        for (case, logs, isr) in [
            (
                "equal",
                vec![log(plain, 9, 9), log(plain, 0, 9)],
                &[1, 2][..],
            ),
            ("behind", vec![log(plain, 5, 5), log(forked, 0, 9)], &[2]),
            ("all deleted", vec![log(&[], 9, 9), log(plain, 4, 4)], &[1]),
            (
                "all deleted, and a deposed leader's tail",
                vec![emptied, log(plain, 5, 20)],
                &[1],
            ),
            (
                "never written",
                vec![log(&[], 0, 0), log(plain, 0, 1)],
                &[2],
            ),
            (
                "a deposed leader's tail",
                vec![log(plain, 5, 20), log(forked, 6, 6)],
                &[2],
            ),
            (
                "neither known to be committed",
                vec![log(plain, 5, 20), log(forked, 5, 6)],
                &[],
            ),
            (
                "the older committed",
                vec![log(plain, 20, 20), log(forked, 5, 6)],
                &[],
            ),
            (
                "the older forced to lead again",
                vec![log(&[(0, 0), (2, 7)], 5, 8), log(forked, 6, 6)],
                &[],
            ),
            (
                "both committed",
                vec![log(plain, 20, 20), log(forked, 6, 6)],
                &[],
            ),
            (
                "another may hold more",
                vec![log(plain, 9, 9), unsure.clone()],
                &[],
            ),
            ("alone", vec![unsure], &[1]),
            (
                "the longest is damaged",
                vec![short.clone(), log(plain, 5, 5)],
                &[],
            ),
            (
                "an equal is damaged",
                vec![short.clone(), log(plain, 9, 9)],
                &[2],
            ),
            ("damaged and alone", vec![short], &[1]),
        ] {
            let found: Vec<_> = record(&logs).unwrap().isr.iter().map(|n| n.get()).collect();
            assert_eq!(found, isr, "{case}");
        }
    }

    #[test]
    fn the_epoch_lies_past_that_of_every_log() {
        let logs = [log(&[(0, 0)], 9, 9), log(&[(0, 0), (4000, 5)], 5, 5)];
        assert_eq!(record(&logs).unwrap().epoch, Some(Epoch::new(5000)));
        let spent = record(&[log(&[(Epoch::MAX.get(), 0)], 1, 1)]);
        assert_eq!(spent, Err(Refusal::Invalid("an epoch is out of range")));
    }
}
