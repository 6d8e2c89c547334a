//! Which leader epoch began at which offset.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{Epoch, Offset};

/// A log's epoch cache: epochs and their start offsets, both rising. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs {
    starts: Arc<Vec<(Epoch, Offset)>>,
}

impl Epochs {
    pub(crate) fn from_starts(starts: Vec<(Epoch, Offset)>) -> Self {
        let starts = starts.into();
        Self { starts }
    }

    /// Notes that `epoch` holds at `start`, the log's end. Epochs that got no records give way.
    pub fn note(&mut self, epoch: Epoch, start: Offset) {
        if self.latest() == Some(epoch) {
            return;
        }
        self.keep_while(|known, from| known == epoch || (known < epoch && from < start));
        if self.latest() != Some(epoch) {
            Arc::make_mut(&mut self.starts).push((epoch, start));
        }
    }

    /// The greatest known epoch up to `epoch`, and where it ends (KIP-101, KIP-279).
    ///
    /// An epoch older than all known ones ends where they begin. There is no answer for one
    /// newer than all known ones.
    pub fn end_of(&self, epoch: Epoch, log_end: Offset) -> Option<(Epoch, Offset)> {
        let up_to = self.starts.partition_point(|&(known, _)| known <= epoch);
        let found = self.starts[..up_to].last().map(|&(known, _)| known);
        match self.starts.get(up_to) {
            Some(&(_, next_start)) => Some((found.unwrap_or(epoch), next_start)),
            None => (found == Some(epoch)).then_some((epoch, log_end)),
        }
    }

    /// The epoch in which `offset` was written.
    pub fn at(&self, offset: Offset) -> Option<Epoch> {
        let begun = self.starts.partition_point(|&(_, start)| start <= offset);
        self.starts[..begun].last().map(|&(epoch, _)| epoch)
    }

    /// The epoch in which the offset just below `end` was written.
    pub fn before(&self, end: Offset) -> Option<Epoch> {
        self.at(Offset::new(end.get().checked_sub(1)?))
    }

    /// The newest epoch, which may have no records yet.
    pub fn latest(&self) -> Option<Epoch> {
        self.starts.last().map(|&(epoch, _)| epoch)
    }

    /// Forgets the epochs that start at or past `end`.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.keep_while(|_, start| start < end);
    }

    /// Forgets what lies before `start`.
    pub(crate) fn trim(&mut self, start: Offset) {
        let begun = self.starts.partition_point(|&(_, from)| from <= start);
        if let Some(current) = begun.checked_sub(1) {
            let starts = Arc::make_mut(&mut self.starts);
            starts.drain(..current);
            starts[0].1 = start;
        }
    }

    /// Each epoch and its start, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Epoch, Offset)> + '_ {
        self.starts.iter().copied()
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.starts.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)
    }

    pub(crate) fn keep_while(&mut self, keep: impl Fn(Epoch, Offset) -> bool) {
        let kept = self
            .starts
            .partition_point(|&(epoch, start)| keep(epoch, start));
        if kept < self.starts.len() {
            Arc::make_mut(&mut self.starts).truncate(kept);
        }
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

    fn pairs(epochs: &Epochs) -> Vec<(u32, u64)> {
        epochs
            .iter()
            .map(|(epoch, start)| (epoch.get(), start.get()))
            .collect()
    }

    #[test]
    fn the_end_of_each_epoch_follows_the_log_start() {
        let table = [
            (0, [Some((0, 2)), Some((0, 5)), Some((0, 10))]),
            (2, [Some((0, 2)), Some((2, 5)), Some((2, 10))]),
            (3, [Some((3, 8)), Some((3, 8)), Some((3, 10))]),
            (4, [Some((4, 13)); 3]),
            (5, [Some((4, 13)); 3]),
            (6, [Some((4, 13)); 3]),
            (7, [Some((7, 14)); 3]),
            (8, [Some((7, 14)); 3]),
            (9, [Some((9, 17)); 3]),
            (10, [Some((10, 17)); 3]),
            (11, [None; 3]),
        ];
        let log_end = Offset::new(17);
        for (asked, answers) in table {
            for (log_start, answer) in [0, 5, 10].into_iter().zip(answers) {
                let mut cache = epochs(&[(0, 0), (3, 2), (4, 8), (7, 13), (9, 14), (10, 17)]);
                cache.trim(Offset::new(log_start));
                let found = cache.end_of(Epoch::new(asked), log_end);
                let found = found.map(|(epoch, end)| (epoch.get(), end.get()));
                assert_eq!(found, answer, "epoch {asked}, log start {log_start}");
            }
            assert_eq!(Epochs::default().end_of(Epoch::new(asked), log_end), None);
        }
    }

    #[test]
    fn an_epoch_without_records_gives_way() {
        assert_eq!(pairs(&epochs(&[(2, 9), (3, 9)])), [(3, 9)]);
        assert_eq!(pairs(&epochs(&[(0, 0), (1, 5), (2, 5)])), [(0, 0), (2, 5)]);
        // A leader that wrote nothing goes on to copy records of the epoch before its own.
        assert_eq!(pairs(&epochs(&[(4, 0), (5, 7), (4, 7)])), [(4, 0)]);
    }

    #[test]
    fn a_cut_at_the_log_end_drops_the_epoch_that_starts_there() {
        let mut cache = epochs(&[(0, 0), (1, 5)]);
        cache.truncate(Offset::new(5));
        assert_eq!(pairs(&cache), [(0, 0)]);
    }
}
