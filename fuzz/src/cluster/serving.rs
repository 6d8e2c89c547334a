//! When a node must send its clients away.

use std::time::Duration;

use strandline_engine::{Isolation, LogId};
use strandline_replicator::Partition;

use super::Checked;
use super::setup::node_id;
use super::world::World;
use crate::campaign::require;

/// A session outlives its last frame by half the lag limit.
const SESSION_LINGER: Duration = Duration::from_millis(500);
/// A node reviews its lease and sessions once in a fortieth of the lag limit.
const TICK: Duration = Duration::from_millis(25);

impl World<'_> {
    /// A node that has had neither a lease nor a session for the length of a lease may have been
    /// replaced, unless it knows of nobody who could replace it.
    pub(super) fn check_cut_off(&mut self, node: usize, partition: &Partition) -> Checked {
        let (Some(process), Ok(status)) = (&self.hosts[node].process, partition.status()) else {
            return Ok(());
        };
        let in_touch_until =
            (process.background.lease_until).max(process.heard_at + SESSION_LINGER);
        let has_rivals = status.isr.len() + status.eligible.len() > 1;
        if self.stage.now <= in_touch_until + self.setup.lease + TICK * 2 || !has_rivals {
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

    /// A node that has lost the store cannot tell that from an outage for all, for as long as a
    /// peer that has lost the store's news too keeps in touch with it.
    pub(super) fn note_frame(&mut self, from: usize, to: usize) {
        let followed = (self.hosts[from].process.as_ref()).map(|it| it.background.followed);
        let (host, now, span) = (
            &mut self.hosts[to],
            self.stage.now,
            self.setup.lease + TICK * 2,
        );
        if let Some(process) = host.process.as_mut().filter(|_| now >= host.paused_until)
            && let Some((version, lapsed_at)) = process.background.lapse
            && followed < Some(version)
            && now <= process.misled_until.max(lapsed_at + span)
        {
            process.misled_until = now + span;
        }
    }

    /// An operator has been told that no node serves the log any more.
    pub(super) fn see_deleted(&mut self, log_id: LogId) -> Checked {
        self.stage.case("deletion_awaited");
        self.deleted.insert(log_id);
        (0..self.hosts.len()).try_for_each(|node| self.check_deleted(node))
    }

    pub(super) fn check_deleted(&mut self, node: usize) -> Checked {
        let host = Some(&mut self.hosts[node]).filter(|_| !self.deleted.is_empty());
        let Some(process) = host.and_then(|host| host.enter(self.stage.now)) else {
            return Ok(());
        };
        if self.stage.now < process.misled_until {
            return Ok(());
        }
        let replicator = process.node.replicator();
        let partitions = (self.names.iter()).filter_map(|name| replicator.partition(name).ok());
        for partition in partitions.filter(|it| self.deleted.contains(&it.log_id())) {
            self.stage.case("deleted_partition_asked");
            require!(
                !serves(&partition),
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
