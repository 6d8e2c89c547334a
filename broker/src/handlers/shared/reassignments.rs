//! Beginning to move partitions' replicas.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use strandline_replicator::{NodeId, Partition, Status};

use crate::broker::Broker;
use crate::cluster::Duty;
use crate::error::ApiError;
use crate::topics::{Edit, check_replicas};

/// Those that it had before its reassignment, if one is under way.
pub fn original_replicas(status: &Status) -> Vec<NodeId> {
    let replicas = status.replicas.iter().copied();
    replicas
        .filter(|node| !status.adding.contains(node))
        .collect()
}

/// The replicas to move to. `None` cancels a move. A node that is being decommissioned gains none.
pub fn target(
    broker: &Broker,
    status: &Status,
    wanted: Option<Vec<NodeId>>,
) -> Result<Vec<NodeId>, ApiError> {
    let Some(wanted) = wanted else {
        let original = status.moving_to.as_ref().map(|_| original_replicas(status));
        return original.ok_or(ResponseError::NoReassignmentInProgress.into());
    };
    let duties = broker.topics().duties().into_iter();
    let active = duties.filter_map(|(id, duty)| (duty == Duty::Active).then_some(id));
    let allowed = BTreeSet::from_iter(active.chain(status.replicas.iter().copied()));
    check_replicas(&wanted, wanted.len(), &allowed).map(|()| wanted)
}

/// Records the moves of some partitions of one topic, and gives an outcome for each.
pub async fn begin(
    broker: &Broker,
    moves: Vec<(Partition, Vec<NodeId>)>,
) -> Vec<Result<(), ApiError>> {
    // The topic goes first, or the controller could give back replicas that a move takes away.
    if let Some(name) = moves.first().map(|(partition, _)| partition.name().topic())
        && broker.topics().get(name).is_some()
    {
        let noted = moves
            .iter()
            .map(|(it, to)| (it.name().index() as usize, to.clone()));
        if let Err(error) = broker
            .topics()
            .edit(name, Edit::Reassign(noted.collect()), false)
            .await
        {
            return vec![Err(error); moves.len()];
        }
    }
    let tickets = Vec::from_iter(moves.into_iter().map(|(partition, to)| {
        tracing::info!(partition = %partition.name(), ?to, "reassigning");
        partition.begin_reassignment(to)
    }));
    let mut outcomes = Vec::new();
    for ticket in tickets {
        outcomes.push(ticket.await.map_err(ApiError::from));
    }
    outcomes
}
