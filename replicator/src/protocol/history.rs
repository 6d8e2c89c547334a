//! Comparing the logs of replicas that may have lost data.
//!
//! The last epoch and the log end do not say which of two logs holds more of what is committed.
//! A later leader may have committed older records without writing any, and an old copy of a
//! directory may end in an epoch that was since truncated everywhere. So the partition's state
//! remembers which epochs count, and logs are compared by those alone. An unclean election can
//! also give up part of an epoch, so the state remembers where that left the log.

use strandline_engine::{Epoch, Epochs, Offset};

/// How many epochs are remembered. Older ones all count.
const EPOCHS_MAX: usize = 16;

/// How far a log goes in its partition's history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// The epoch of its last batch that no leader has abandoned, if it knows of any. That may be
    /// the last that was deleted.
    pub epoch: Option<Epoch>,
    /// The end of that batch.
    pub end: Offset,
}

impl Reach {
    /// Whether this log goes further than `other`. If not, `other` holds every committed record
    /// that this one does.
    pub fn outranks(self, other: Self) -> bool {
        match (self.epoch, other.epoch) {
            (Some(ours), Some(theirs)) => (ours, self.end) > (theirs, other.end),
            // A log may not know the epoch below its start, yet be the furthest on.
            _ => self.end > other.end,
        }
    }
}

/// The latest epochs that committed records can have, oldest first. The last is that of the
/// latest confirmed leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    epochs: Vec<Epoch>,
    /// The epoch of an unclean election, and the offset from which no earlier epoch counts.
    unclean_start: Option<(Epoch, Offset)>,
}

impl History {
    /// The history that a leader's log with these `epochs` stands for.
    pub(super) fn of(epochs: &Epochs, unclean_epoch: Option<Epoch>) -> Self {
        let unclean_start = unclean_epoch.and_then(|unclean| {
            let (_, start) = epochs.iter().find(|&(epoch, _)| epoch >= unclean)?;
            Some((unclean, start))
        });
        Self::from_iter(epochs.iter().map(|(epoch, _)| epoch)).with_unclean_start(unclean_start)
    }

    pub(crate) fn with_unclean_start(self, unclean_start: Option<(Epoch, Offset)>) -> Self {
        Self {
            unclean_start,
            ..self
        }
    }

    pub(crate) fn unclean_start(&self) -> Option<(Epoch, Offset)> {
        self.unclean_start
    }

    /// The epoch of the latest confirmed leader.
    pub fn latest(&self) -> Option<Epoch> {
        self.epochs.last().copied()
    }

    /// Each epoch, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Epoch> + '_ {
        self.epochs.iter().copied()
    }

    /// The reach of a log with these `epochs`, as far as `end`.
    pub fn reach(&self, epochs: &Epochs, mut end: Offset) -> Reach {
        for (epoch, start) in Vec::from_iter(epochs.iter()).into_iter().rev() {
            if let Some((unclean, unclean_start)) = self.unclean_start
                && epoch < unclean
                && start < end
            {
                end = end.min(unclean_start);
            }
            if start < end && self.includes(epoch) {
                let epoch = Some(epoch);
                return Reach { epoch, end };
            }
            end = end.min(start);
        }
        Reach { epoch: None, end }
    }

    pub(super) fn push(&mut self, epoch: Epoch) {
        if self.epochs.len() >= EPOCHS_MAX {
            self.epochs.remove(0);
        }
        self.epochs.push(epoch);
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.epochs.is_sorted_by(|earlier, later| earlier < later)
    }

    fn includes(&self, epoch: Epoch) -> bool {
        self.epochs.first().is_none_or(|&oldest| epoch < oldest) || self.epochs.contains(&epoch)
    }
}

impl FromIterator<Epoch> for History {
    fn from_iter<I: IntoIterator<Item = Epoch>>(epochs: I) -> Self {
        let mut history = Self::default();
        epochs.into_iter().for_each(|epoch| history.push(epoch));
        history
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(starts: &[(u32, u64)]) -> Epochs {
        let mut epochs = Epochs::default();
        for &(epoch, start) in starts {
            epochs.note(Epoch::new(epoch), Offset::new(start));
        }
        epochs
    }

    fn reach(history: &[u32], starts: &[(u32, u64)], end: u64) -> Reach {
        let epochs = epochs(starts);
        History::from_iter(history.iter().copied().map(Epoch::new)).reach(&epochs, Offset::new(end))
    }

    #[test]
    fn an_abandoned_epoch_does_not_count() {
        let (forked, plain) = (&[(1, 0), (2, 5)][..], &[(1, 0)][..]);
        assert!(reach(&[1, 2], forked, 6).outranks(reach(&[1, 2], plain, 10)));
        assert!(reach(&[1, 3], plain, 10).outranks(reach(&[1, 3], forked, 6)));
        assert_eq!(reach(&[1, 3], forked, 6), reach(&[1, 3], plain, 5));
    }

    #[test]
    fn earlier_epochs_count_only_as_far_as_an_unclean_winner_had_them() {
        let old_copy = epochs(&[(2, 0), (3, 8)]);
        let reach_after = |winner: &[(u32, u64)]| {
            let history = History::of(&epochs(winner), Some(Epoch::new(4)));
            let reach = history.reach(&old_copy, Offset::new(10));
            (reach.epoch.map(Epoch::get), reach.end.get())
        };
        assert_eq!(reach_after(&[(4, 0)]), (None, 0));
        assert_eq!(reach_after(&[(2, 0), (4, 5)]), (Some(2), 5));
        assert_eq!(reach_after(&[(2, 0), (6, 5)]), (Some(2), 5));
        assert_eq!(reach_after(&[(2, 0), (3, 8), (4, 12)]), (Some(3), 10));
    }

    #[test]
    fn epochs_too_old_to_remember_count() {
        let history = Vec::from_iter(5..100);
        assert_eq!(reach(&history, &[(7, 0)], 9).epoch, Some(Epoch::new(7)));
    }

    #[test]
    fn an_empty_log_that_knows_no_earlier_epoch_reaches_its_start() {
        let emptied = reach(&[1], &[(1, 9)], 9);
        assert_eq!((emptied.epoch, emptied.end.get()), (None, 9));
        assert!(emptied.outranks(reach(&[1], &[(1, 0)], 8)));
    }
}
