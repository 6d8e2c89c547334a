//! Nothing committed may be lost while fewer replicas than min ISR have lost acknowledged records
//! and have yet to rejoin the ISR.

use std::collections::BTreeSet;

use strandline_replicator::sim::protocol::PartitionRecord;

use crate::cluster::setup::node_id;

pub struct Budget {
    wounded: BTreeSet<usize>,
    /// Once raised, and after a forced election, min ISR protects only as far as the ISR refills.
    copies_promised: usize,
    /// Until every replica is sound again.
    is_exceeded: bool,
}

impl Budget {
    pub fn new(record: &PartitionRecord) -> Self {
        Self {
            wounded: BTreeSet::new(),
            copies_promised: record.min_isr(),
            is_exceeded: false,
        }
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }

    pub fn is_short_of_copies(&self, record: &PartitionRecord) -> bool {
        self.copies_promised < record.min_isr()
    }

    pub fn see_forced_election(&mut self) {
        self.copies_promised = 1;
    }

    pub fn is_wounded(&self, node: usize) -> bool {
        self.wounded.contains(&node)
    }

    pub fn can_spare(&self, node: usize, record: &PartitionRecord) -> bool {
        let others = self.wounded.iter().filter(|&&other| other != node);
        !record.replicas.contains(&node_id(node)) || others.count() + 1 < self.copies_promised
    }

    pub fn wound(&mut self, node: usize, record: &PartitionRecord) {
        self.wounded.insert(node);
        self.review(record);
    }

    pub fn heal(&mut self, node: usize) {
        self.wounded.remove(&node);
    }

    pub fn review(&mut self, record: &PartitionRecord) {
        (self.wounded).retain(|&node| record.replicas.contains(&node_id(node)));
        let min_isr = record.min_isr();
        self.copies_promised = min_isr.min(self.copies_promised.max(record.isr.len()));
        self.is_exceeded |= self.wounded.len() >= self.copies_promised;
        self.is_exceeded &= !self.wounded.is_empty();
    }
}
