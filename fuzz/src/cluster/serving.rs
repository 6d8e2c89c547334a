//! When a node must send its clients away.

use std::time::Duration;

use strandline_engine::{Isolation, LogId, PartitionName};
use strandline_replicator::Partition;

use super::Checked;
use super::setup::{LAG_LIMIT, node_id};
use super::world::World;
use crate::campaign::require;

/// A session outlives its last frame by half the lag limit, and is reviewed every fortieth.
const SESSION_LINGER: Duration = LAG_LIMIT.saturating_mul(11).checked_div(20).unwrap();

impl World<'_> {
    /// A node that has had neither a lease nor a session for the length of a lease may have been
    /// replaced, unless it knows of nobody who could replace it.
    pub(super) fn check_cut_off(&mut self, node: usize, partition: &Partition) -> Checked {
        let (Some(process), Ok(status)) = (&self.hosts[node].process, partition.status()) else {
            return Ok(());
        };
        let in_touch_until = (process.errands.lease_until).max(process.heard_at + SESSION_LINGER);
        let has_rivals = status.isr.len() + status.eligible.len() > 1;
        if self.stage.now <= in_touch_until + self.setup.lease || !has_rivals {
            return Ok(());
        }
        self.stage.case("cut_off_node_asked");
        require!(
            !serves(partition) && status.leader != Some(node_id(node)),
            "cut_off_node_serves",
            "node {node} serves or claims {}, though out of touch since {in_touch_until:?}",
            partition.name()
        );
        Ok(())
    }

    /// An operator has been told that no node serves the log any more.
    pub(super) fn see_deleted(&mut self, name: &PartitionName, log_id: LogId) -> Checked {
        self.stage.case("deletion_awaited");
        self.deleted.insert(log_id);
        for node in 0..self.hosts.len() {
            if let Some(partition) = self.partition(node, name) {
                self.check_deleted(node, &partition)?;
            }
        }
        Ok(())
    }

    pub(super) fn check_deleted(&mut self, node: usize, partition: &Partition) -> Checked {
        if self.deleted.contains(&partition.log_id()) {
            self.stage.case("deleted_partition_asked");
            require!(
                !serves(partition),
                "deleted_partition_served",
                "node {node} serves {}, whose deletion was confirmed",
                partition.name()
            );
        }
        Ok(())
    }
}

fn serves(partition: &Partition) -> bool {
    partition.bounds().is_ok() || partition.latest_offset(Isolation::ReadUncommitted).is_ok()
}
