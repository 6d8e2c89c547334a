//! Comparing the logs of replicas that may have lost data.
//!
//! The last epoch and the log end do not say which of two logs holds more of what is committed.
//! A later leader may have committed older records without writing any, and an old copy of a
//! directory may end in an epoch that was since truncated everywhere. So the partition's state
//! remembers which epochs count, and logs are compared by those alone.

use strandline_engine::{Epoch, Epochs, Offset};

/// How many epochs are remembered. Older ones all count.
const EPOCHS_MAX: usize = 16;

/// How far a log goes in its partition's history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// The epoch of its last batch that no leader has abandoned, if it holds any.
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
            // A log whose records were all deleted has no epoch, yet may be the furthest on.
            _ => self.end > other.end,
        }
    }
}

/// The latest epochs that committed records can have, oldest first. The last is that of the
/// latest confirmed leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(Vec<Epoch>);

impl History {
    /// The epoch of the latest confirmed leader.
    pub fn latest(&self) -> Option<Epoch> {
        self.0.last().copied()
    }

    /// Each epoch, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Epoch> + '_ {
        self.0.iter().copied()
    }

    /// The reach of a log with these `epochs`, as far as `end`.
    pub fn reach(&self, epochs: &Epochs, mut end: Offset) -> Reach {
        for (epoch, start) in Vec::from_iter(epochs.iter()).into_iter().rev() {
            if start < end && self.includes(epoch) {
                let epoch = Some(epoch);
                return Reach { epoch, end };
            }
            end = end.min(start);
        }
        Reach { epoch: None, end }
    }

    pub(super) fn push(&mut self, epoch: Epoch) {
        if self.0.len() >= EPOCHS_MAX {
            self.0.remove(0);
        }
        self.0.push(epoch);
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.0.is_sorted_by(|earlier, later| earlier < later)
    }

    fn includes(&self, epoch: Epoch) -> bool {
        self.0.first().is_none_or(|&oldest| epoch < oldest) || self.0.contains(&epoch)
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

    fn reach(history: &[u32], starts: &[(u32, u64)], end: u64) -> Reach {
        let mut epochs = Epochs::default();
        for &(epoch, start) in starts {
            epochs.note(Epoch::new(epoch), Offset::new(start));
        }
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
    fn epochs_too_old_to_remember_count() {
        let history = Vec::from_iter(5..100);
        assert_eq!(reach(&history, &[(7, 0)], 9).epoch, Some(Epoch::new(7)));
    }

    #[test]
    fn an_emptied_log_reaches_its_start() {
        let emptied = reach(&[1], &[(1, 9)], 9);
        assert_eq!((emptied.epoch, emptied.end.get()), (None, 9));
        assert!(emptied.outranks(reach(&[1], &[(1, 0)], 8)));
    }
}
