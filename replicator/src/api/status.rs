//! How a partition stands.

use strandline_engine::{Bounds, Epoch, Epochs, Health, Log, LogConfig, Offset};

use super::partition::Partition;
use crate::error::Result;
use crate::protocol::{
    ClusterView, Leader, NodeId, PartitionState, Reach, Role, Standing, Waiting, living_leader,
};
use crate::store::Version;

/// A partition as one node sees it at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// What this node does for the partition.
    pub role: Role,
    /// Whether this node's copy can be trusted.
    pub standing: Standing,
    /// The bounds of this node's copy, whatever its standing.
    pub bounds: Option<Bounds>,
    /// What is known to be wrong with that copy. A trusted last copy may have rot.
    pub health: Health,
    /// Where each epoch starts in that copy.
    pub epochs: Epochs,
    /// How far that copy goes, by which replicas are compared before an unclean election.
    pub reach: Option<Reach>,
    /// The version of the record that the rest comes from. Of two nodes' views, the greater is
    /// the later.
    pub version: Version,
    /// The leader, unless there is none, it is known to be dead, or this node may have missed
    /// the election of another.
    pub leader: Option<NodeId>,
    /// Why there is no leader, or why the leader commits nothing although it might have enough
    /// replicas.
    pub waiting: Option<Waiting>,
    /// The replica that has been asked to lead next.
    pub successor: Option<NodeId>,
    /// The epoch of the latest election.
    pub epoch: Option<Epoch>,
    /// The epoch of the latest election that may have lost committed records.
    pub unclean_epoch: Option<Epoch>,
    /// The nodes that keep a copy, the preferred leader first.
    pub replicas: Vec<NodeId>,
    /// What `replicas` will be once the move under way is over.
    pub moving_to: Option<Vec<NodeId>>,
    /// Those of the replicas that it did not have when the reassignment began.
    pub adding: Vec<NodeId>,
    /// The replicas in sync, by id.
    pub isr: Vec<NodeId>,
    /// Replicas outside the ISR that hold all that is committed, and so can still be elected.
    pub eligible: Vec<NodeId>,
    /// How many replicas must be in sync for anything to be committed.
    pub min_isr: usize,
    /// Whether it [allows](Partition::set_unclean_elections) unclean elections.
    pub unclean_elections: bool,
    /// The settings of its logs.
    pub config: LogConfig,
    /// The other replicas' positions, if this node leads.
    pub followers: Vec<FollowerStatus>,
}

/// A follower, as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The follower.
    pub node: NodeId,
    /// The end of what it has acknowledged; `None` while it is not connected and matched.
    pub acked: Option<Offset>,
}

impl Status {
    pub(super) fn of(partition: &Partition) -> Result<Self> {
        if let Some((version, record)) = partition.imaged()? {
            return Ok(Self::from_afar(
                &record,
                version,
                &partition.node.context().snapshot(),
            ));
        }
        let state = partition.slot().lock();
        let record = partition.record(&state)?;
        let replica = state.replica();
        let positions = replica.leader().into_iter().flat_map(Leader::positions);
        let log = state
            .log()
            .map(|log| &**log)
            .filter(|log| log.id() == partition.log_id());
        Ok(Self {
            role: replica.role(),
            standing: replica.standing(),
            bounds: log.map(Log::bounds),
            health: log.map(Log::health).unwrap_or_default(),
            epochs: log.map(Log::epochs).unwrap_or_default(),
            reach: log.map(|log| record.history.reach(&log.lineage(), log.bounds().end)),
            leader: partition.leader(record, &state),
            followers: positions
                .map(|(node, acked)| FollowerStatus { node, acked })
                .collect(),
            ..Self::from_afar(record, replica.version(), &partition.cluster())
        })
    }

    /// As a node that has no part in the partition sees it.
    fn from_afar(record: &PartitionState, version: Version, cluster: &dyn ClusterView) -> Self {
        Self {
            role: Role::None,
            standing: Standing::NotReplica,
            bounds: None,
            health: Health::default(),
            epochs: Epochs::default(),
            reach: None,
            version,
            waiting: Waiting::of(record, version, cluster),
            leader: living_leader(record, version, cluster).filter(|_| !cluster.is_cut_off()),
            successor: record.successor.map(|successor| successor.node),
            epoch: record.epoch,
            unclean_epoch: record.unclean_epoch,
            replicas: record.replicas.clone(),
            moving_to: record.target.clone(),
            adding: record.adding.iter().copied().collect(),
            isr: record.isr.iter().copied().collect(),
            eligible: record.elr.iter().copied().collect(),
            min_isr: record.min_isr(),
            unclean_elections: record.unclean_elections,
            config: record.config,
            followers: Vec::new(),
        }
    }
}
