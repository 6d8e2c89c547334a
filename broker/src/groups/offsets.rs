//! One group's offsets, as the log has them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use strandline_engine::{Offset, PartitionName};

use super::record::Committed;
use super::waiter::Outcome;

const OFFSET_BYTES: usize = 256;

/// An offset, or `None` if this release cannot read it, and where its record is.
type Stored = (Option<Committed>, Offset);

#[derive(Default)]
pub struct Offsets {
    committed: BTreeMap<PartitionName, Stored>,
    /// Those of open transactions, by their producers' ids.
    pending: BTreeMap<i64, BTreeMap<PartitionName, Stored>>,
    has_had_transactions: bool,
    weight: usize,
}

impl Offsets {
    /// `producer_id` is that of its transaction, if it is in one.
    pub fn insert(&mut self, producer_id: Option<i64>, name: PartitionName, stored: Stored) {
        self.has_had_transactions |= producer_id.is_some();
        let offsets = producer_id.map_or(&mut self.committed, |id| {
            self.pending.entry(id).or_default()
        });
        self.weight += weight(&name, stored.0.as_ref());
        if let Some((former, _)) = offsets.insert(name.clone(), stored) {
            self.weight -= weight(&name, former.as_ref());
        }
    }

    /// Pending ones go too, as compaction will remove their records.
    pub fn remove(&mut self, name: &PartitionName) {
        let all = self.pending.values_mut().chain([&mut self.committed]);
        for (former, _) in all.filter_map(|offsets| offsets.remove(name)) {
            self.weight -= weight(name, former.as_ref());
        }
        self.pending.retain(|_, offsets| !offsets.is_empty());
    }

    /// The later of two records stands, whichever was committed first, as it will after compaction.
    pub fn end_transaction(&mut self, producer_id: i64, is_committed: bool) {
        for (name, (offset, at)) in self.pending.remove(&producer_id).unwrap_or_default() {
            self.weight -= weight(&name, offset.as_ref());
            if is_committed
                && self
                    .committed
                    .get(&name)
                    .is_none_or(|&(_, other)| other < at)
            {
                self.insert(None, name, (offset, at));
            }
        }
    }

    /// A reader that `requires_stable` offsets is not given one that a transaction may replace.
    pub fn get(&self, name: &PartitionName, requires_stable: bool) -> Outcome<Option<&Committed>> {
        match self.committed.get(name) {
            _ if requires_stable && self.is_pending(name) => {
                Err(ResponseError::UnstableOffsetCommit)
            }
            // Told that it has none, a consumer would start over or skip to the end.
            Some((None, _)) => Err(ResponseError::CorruptMessage),
            found => Ok(found.and_then(|(offset, _)| offset.as_ref())),
        }
    }

    /// The offset whose memory a commit can count on. One transaction at a time may count on a
    /// committed offset's, so that known offsets still move when no memory is left.
    pub fn replaced(&self, name: &PartitionName, producer_id: Option<i64>) -> Option<&Committed> {
        let own = producer_id.and_then(|id| self.pending.get(&id)?.get(name));
        let is_spare = producer_id.is_none() || !self.is_pending(name);
        own.or(self.committed.get(name).filter(|_| is_spare))?
            .0
            .as_ref()
    }

    pub fn is_pending(&self, name: &PartitionName) -> bool {
        self.pending
            .values()
            .any(|offsets| offsets.contains_key(name))
    }

    /// Those that are committed and can be read.
    pub fn iter(&self) -> impl Iterator<Item = (&PartitionName, &Committed)> {
        (self.committed.iter()).filter_map(|(name, (offset, _))| Some((name, offset.as_ref()?)))
    }

    /// Every partition that has an offset of any kind.
    pub fn partitions(&self) -> BTreeSet<&PartitionName> {
        let all = self.pending.values().chain([&self.committed]);
        all.flat_map(BTreeMap::keys).collect()
    }

    pub fn has_had_transactions(&self) -> bool {
        self.has_had_transactions
    }

    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }
}

/// About how much memory an offset holds. With its group's id, that is more than its record takes.
pub fn weight(partition: &PartitionName, offset: Option<&Committed>) -> usize {
    OFFSET_BYTES + partition.topic().len() + offset.map_or(0, |offset| offset.metadata.len())
}

#[cfg(test)]
mod tests {
    use strandline_engine::LogId;

    use super::*;

    #[test]
    fn only_one_transaction_counts_on_a_committed_offsets_memory() {
        let (name, mut offsets) = (PartitionName::new("t", 0).unwrap(), Offsets::default());
        let committed = Committed {
            offset: 1,
            leader_epoch: 0,
            metadata: String::new(),
            unix_millis: 0,
            log_id: LogId::new(1),
        };
        let stored = (Some(committed), Offset::ZERO);
        offsets.insert(None, name.clone(), stored.clone());
        assert!(offsets.replaced(&name, Some(1)).is_some());
        offsets.insert(Some(1), name.clone(), stored);
        let is_paid = [None, Some(1), Some(2)].map(|id| offsets.replaced(&name, id).is_some());
        assert_eq!(is_paid, [true, true, false]);
    }
}
