//! The nodes that each partition of a topic is created on, or was last reassigned to.

use strandline_replicator::NodeId;

/// Every node keeps every topic's, so a partition has no allocation of its own.
#[derive(Clone, Debug, Default)]
pub struct Assignment {
    nodes: Vec<NodeId>,
    /// Where each partition's nodes end.
    ends: Vec<u32>,
}

impl Assignment {
    pub fn partition_count(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> Option<&[NodeId]> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(&self.nodes[start as usize..end as usize])
    }

    pub fn iter(&self) -> impl Iterator<Item = &[NodeId]> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn push(&mut self, nodes: &[NodeId]) {
        self.nodes.extend(nodes);
        self.ends.push(self.nodes.len() as u32);
    }
}

impl FromIterator<Vec<NodeId>> for Assignment {
    fn from_iter<T: IntoIterator<Item = Vec<NodeId>>>(partitions: T) -> Self {
        let mut assignment = Self::default();
        (partitions.into_iter()).for_each(|nodes| assignment.push(&nodes));
        assignment.nodes.shrink_to_fit();
        assignment.ends.shrink_to_fit();
        assignment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_of_different_widths_come_back_as_given() {
        let given = [&[3, 1][..], &[], &[2], &[1, 2, 3]];
        let given = given.map(|ids| Vec::from_iter(ids.iter().copied().map(NodeId::new)));
        let assignment = Assignment::from_iter(given.clone());
        assert!(assignment.iter().eq(given.iter().map(Vec::as_slice)));
        assert_eq!((assignment.partition_count(), assignment.get(4)), (4, None));
    }
}
