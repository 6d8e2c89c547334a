//! Why a partition has no leader, or has one that commits nothing.

use std::fmt;

use super::election::{Claim, living_leader};
use super::ids::NodeId;
use super::partition_state::PartitionState;
use super::views::ClusterView;
use crate::store::Version;

/// What a partition waits for, because going on could lose committed records. A
/// [forced election](crate::Partition::force_election) ends any such wait, at that price.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// There is no leader. These replicas hold all that is committed, and none is running.
    Down(Vec<NodeId>),
    /// The leader has restarted, and cannot tell whether its log is complete until it has
    /// compared it with those of these replicas, which are not running or do not answer.
    Unconfirmed(Vec<NodeId>),
    /// A replica will soon elect itself, but first gives these the time to come back.
    Unreported(Vec<NodeId>),
    /// Every replica that held all that is committed has lost data, or is on another disk.
    DataLost,
    /// A forced election has named this replica, which is running but has yet to take the lead.
    /// If that lasts, it is halted or its disk is stuck.
    Forced(NodeId),
}

impl Waiting {
    /// What the partition waits for by `record`, which was written at `version`. An election that
    /// needs only a moment is no wait.
    pub(crate) fn of(
        record: &PartitionState,
        version: Version,
        cluster: &dyn ClusterView,
    ) -> Option<Self> {
        let is_live = |node| cluster.peer(node).is_live();
        let replicas = || record.replicas.iter().copied();
        let nodes = |matters: &dyn Fn(NodeId) -> bool| {
            let nodes = Vec::from_iter(replicas().filter(|&node| matters(node)));
            (!nodes.is_empty()).then_some(nodes)
        };
        let down = |matters: &dyn Fn(NodeId) -> bool| nodes(&|it| matters(it) && !is_live(it));
        if living_leader(record, version, cluster).is_some() {
            let is_awaited = |node| !record.is_confirmed() && record.held_last_commit(node);
            // One that runs and stays silent, as when it is halted, is dropped from the ISR.
            let silent = nodes(&|node| is_awaited(node) && !record.isr.contains(&node));
            return down(&is_awaited).or(silent).map(Self::Unconfirmed);
        }
        let claim = |node| Claim::of(record, node);
        let running = replicas().filter(|&node| is_live(node));
        match running.filter_map(claim).min() {
            Some(Claim::Vouched | Claim::Longest) => down(&|_| true).map(Self::Unreported),
            Some(Claim::Forced) => record.successor.map(|named| Self::Forced(named.node)),
            Some(Claim::InSync | Claim::Eligible) => None,
            None => Some(down(&|node| claim(node).is_some()).map_or(Self::DataLost, Self::Down)),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (reason, nodes) = match self {
            Self::Down(nodes) => (
                "the replicas that hold every committed record are down",
                nodes,
            ),
            Self::Unconfirmed(nodes) => (
                "the leader has restarted, and must compare its log with a replica that is down or silent",
                nodes,
            ),
            Self::Unreported(nodes) => (
                "the election leaves some time to replicas that are down and may hold more",
                nodes,
            ),
            Self::Forced(node) => {
                let reason = "the replica named in a forced election has not taken the lead";
                return write!(f, "{reason} (node {node})");
            }
            Self::DataLost => {
                return f.write_str(
                    "every replica that held all committed records has lost data or its disk",
                );
            }
        };
        let ids = Vec::from_iter(nodes.iter().map(NodeId::to_string));
        let plural = if ids.len() == 1 { "" } else { "s" };
        write!(f, "{reason} (node{plural} {})", ids.join(", "))
    }
}
