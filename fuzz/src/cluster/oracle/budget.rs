//! Nothing committed may be lost while fewer replicas than min ISR have lost acknowledged records
//! and have yet to catch up again, whether or not they know of their loss.

use std::collections::BTreeSet;

use strandline_replicator::sim::protocol::PartitionState;

use crate::cluster::setup::node_id;

pub struct Budget {
    wounded: BTreeSet<usize>,
    /// Those of them that may not know.
    silent: BTreeSet<usize>,
    /// The replicas whose directories are away. They lose nothing, but the others cannot tell, and
    /// so cannot make up for a silent loss besides.
    absent: BTreeSet<usize>,
    /// Once raised, and after a forced election, min ISR protects only as far as the ISR refills.
    copies_promised: usize,
    /// Until every replica is sound again.
    is_exceeded: bool,
    /// It has been exceeded by a loss that nobody may ever notice.
    was_exceeded_silently: bool,
}

impl Budget {
    pub fn new(record: &PartitionState) -> Self {
        Self {
            wounded: BTreeSet::new(),
            copies_promised: record.min_isr().min(record.isr.len()),
            is_exceeded: false,
            silent: BTreeSet::new(),
            absent: BTreeSet::new(),
            was_exceeded_silently: false,
        }
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }

    pub fn was_exceeded_silently(&self) -> bool {
        self.was_exceeded_silently
    }

    pub fn is_short_of_copies(&self, record: &PartitionState) -> bool {
        self.copies_promised < record.min_isr()
    }

    pub fn see_unclean_election(&mut self) {
        self.copies_promised = 1;
    }

    pub fn is_wounded(&self, node: usize) -> bool {
        self.wounded.contains(&node)
    }

    pub fn is_silently_wounded(&self, node: usize) -> bool {
        self.silent.contains(&node)
    }

    pub fn can_spare(&self, node: usize, record: &PartitionState) -> bool {
        let others = (self.wounded.union(&self.absent)).filter(|&&other| other != node);
        !record.replicas.contains(&node_id(node)) || others.count() + 1 < self.copies_promised
    }

    pub fn wound(&mut self, node: usize, record: &PartitionState) {
        self.wounded.insert(node);
        self.review(record);
    }

    pub fn wound_silently(&mut self, node: usize, record: &PartitionState) {
        self.silent.insert(node);
        self.wound(node, record);
    }

    pub fn see_absent(&mut self, node: usize, record: &PartitionState) {
        self.absent.insert(node);
        self.review(record);
    }

    pub fn heal(&mut self, node: usize) {
        self.absent.remove(&node);
        self.silent.remove(&node);
        self.wounded.remove(&node);
    }

    pub fn review(&mut self, record: &PartitionState) {
        (self.wounded).retain(|&node| record.replicas.contains(&node_id(node)));
        (self.absent).retain(|&node| record.replicas.contains(&node_id(node)));
        self.silent.retain(|node| self.wounded.contains(node));
        let min_isr = record.min_isr();
        self.copies_promised = min_isr.min(self.copies_promised.max(record.isr.len()));
        self.is_exceeded |= self.wounded.len() >= self.copies_promised;
        self.is_exceeded &= !self.wounded.is_empty();
        let seems_exceeded = self.wounded.union(&self.absent).count() >= self.copies_promised;
        self.was_exceeded_silently |=
            !self.silent.is_empty() && (self.is_exceeded || seems_exceeded);
    }
}
