//! The requests of the operator's commands.

use kafka_protocol::ResponseError;
use strandline_engine::{Epochs, PartitionName};
use strandline_replicator::store::Version;
use strandline_replicator::{self as replicator, NodeId, Partition, Status, Ticket};
use tokio::time::Instant;

use super::Fault;
use super::context::RequestContext;
use super::reply::{Reply, Responder};
use super::shared::reassignments;
use crate::access::{Operation, ResourceType};
use crate::broker::Broker;
use crate::cluster::{Duty, RunningNode, forget, known_nodes, set_duty};
use crate::error::ApiError;
use crate::topics::Edit;
use crate::waiting::Wait;
use crate::wire::Header;
use crate::wire::operator::{
    ELECTION_TIMEOUT, LogView, Order, Outcome, PartitionView, ReplicaView, Selection, Standing,
    View,
};

/// The partitions in one reply.
const PAGE_LEN: usize = 1000;

pub async fn handle(context: &RequestContext<'_>, order: Order) -> Result<Option<Reply>, Fault> {
    let operation = match order {
        Order::Describe { .. } | Order::Nodes | Order::Offsets { .. } => Operation::Describe,
        _ => Operation::Alter,
    };
    let responder = context.responder();
    let Ok(broker) = context.cluster(operation) else {
        let refusal = format!("this user needs an ACL that allows {operation:?} on the cluster");
        return responder.reply_in_json(&Outcome::<()>::Err(refusal));
    };
    match order {
        Order::Describe {
            selection,
            only_replicas,
            after,
        } => responder.reply_in_json(&Outcome::Ok(view(
            broker,
            context.running_nodes(),
            &selection,
            only_replicas,
            after,
        ))),
        Order::Elect { partition, to } => {
            let elect = |partition: Partition| partition.move_leadership(to);
            responder.reply_in_json(&election(broker, &partition, elect).await)
        }
        Order::Force {
            partition,
            to,
            version,
        } => {
            let force = |found: Partition| {
                tracing::warn!(%partition, %to, "an operator asks for an unclean election");
                found.force_election_as_of(to, Version::new(version))
            };
            responder.reply_in_json(&election(broker, &partition, force).await)
        }
        Order::RestoreTopic { topic } => {
            responder.reply_in_json(&told(restore_topic(broker, &topic).await))
        }
        Order::Nodes => {
            let replicator = broker.replicator().clone();
            let known = broker
                .store()
                .call(move |store| known_nodes(&replicator, store));
            responder.reply_in_json(&told(known.await))
        }
        Order::Offsets { topic } => {
            let (mut found, is_complete) = broker.groups().offsets(topic).await;
            found.retain(|it| {
                context.may(Operation::Describe, ResourceType::Group, &it.group)
                    && context.may_describe_topic(it.partition.topic())
            });
            responder.reply_in_json(&told(
                is_complete
                    .then_some(found)
                    .ok_or("its groups are still loading"),
            ))
        }
        Order::Reassign { topic, moves } => {
            responder.reply_in_json(&told(reassign(broker, &topic, moves).await))
        }
        Order::SetDuty { node, duty } => {
            responder.reply_in_json(&told(change_duty(broker, node, duty).await))
        }
    }
}

/// The reply to any order that the node will not look at.
pub fn refuse_order(header: &Header, reason: &str) -> Result<Option<Reply>, Fault> {
    Responder::to(header).reply_in_json(&Outcome::<()>::Err(reason.to_owned()))
}

fn told<T>(outcome: Result<T, impl ToString>) -> Outcome<T> {
    outcome.map_err(|error| error.to_string())
}

/// Unlike Kafka's request, it also moves the partitions that are of no topic.
async fn reassign(
    broker: &Broker,
    topic: &str,
    moves: Vec<(u32, Vec<NodeId>)>,
) -> Result<(), ApiError> {
    let checked = moves.into_iter().map(|(index, to)| {
        let partition = broker
            .replicator()
            .partition(&PartitionName::new(topic, index)?)?;
        let to = reassignments::target(broker, &partition.status()?, Some(to))?;
        Ok((partition, to))
    });
    let checked = checked.collect::<Result<_, ApiError>>()?;
    reassignments::begin(broker, checked)
        .await
        .into_iter()
        .collect()
}

/// A node that is drained and has stopped is forgotten at once.
async fn change_duty(broker: &Broker, node: NodeId, duty: Duty) -> Result<(), ApiError> {
    let replicator = broker.replicator().clone();
    let is_replica = |it: &Partition| it.status().is_ok_and(|it| it.replicas.contains(&node));
    if duty == Duty::Drained
        && let Some(left) = replicator.partitions().into_iter().find(is_replica)
    {
        return Err(ApiError::invalid_request(format!(
            "node {node} is still a replica of {}",
            left.name()
        )));
    }
    tracing::info!(%node, ?duty, "an operator changes a node's duty");
    let changed = broker.store().call(move |store| {
        match duty == Duty::Drained && replicator.nodes().iter().all(|it| it.id != node) {
            true => forget(&replicator, store, node),
            false => Ok(set_duty(store, node, duty)?),
        }
    });
    changed.await
}

async fn restore_topic(broker: &Broker, name: &str) -> Result<usize, ApiError> {
    let edited = broker.topics().edit(name, Edit::Restore, false).await?;
    tracing::warn!(
        topic = name,
        "an operator has restored a topic from its partitions"
    );
    let deadline = Instant::now() + ELECTION_TIMEOUT;
    broker.topics().settle(edited, deadline).await?;
    Ok(broker.topics().find(name)?.partition_count())
}

async fn election(
    broker: &Broker,
    name: &PartitionName,
    begin: impl FnOnce(Partition) -> Ticket<()>,
) -> Outcome<()> {
    let ticket = broker.replicator().partition(name).map(begin);
    let elected = async { ticket?.timeout(ELECTION_TIMEOUT).await };
    elected.await.map_err(|error| error.to_string())
}

fn view(
    broker: &Broker,
    running: Vec<RunningNode>,
    selection: &Selection,
    only_replicas: bool,
    after: Option<PartitionName>,
) -> View {
    let (replicator, node) = (broker.replicator(), broker.replicator().id());
    let mut selected = match selection {
        Selection::Partition(name) => Vec::from_iter(replicator.partition(name)),
        Selection::All | Selection::Topic(_) => replicator.partitions(),
    };
    if let Selection::Topic(topic) = selection {
        selected.retain(|partition| partition.name().topic() == topic);
    }
    let is_selected = matches!(selection, Selection::Partition(_));
    let engine = replicator.engine();
    let size_of = |name| {
        engine
            .as_ref()
            .and_then(|it| it.log(name))
            .map_or(0, |log| log.size_bytes())
    };
    let mut views = (selected.iter())
        .filter(|partition| Some(partition.name()) > after.as_ref())
        .filter_map(|partition| Some((partition.name(), partition.status().ok()?)))
        .filter(|(_, status)| !only_replicas || status.replicas.contains(&node))
        .map(|(name, status)| {
            let mut view = partition_view(name.clone(), status, size_of(name), is_selected);
            view.own.problem = view.own.problem.or_else(|| topic_problem(broker, name));
            view
        });
    let running = running.into_iter();
    View {
        cluster_id: broker.cluster_id().to_owned(),
        node,
        running: running.map(|it| (it.id, it.address.to_string())).collect(),
        partitions: views.by_ref().take(PAGE_LEN).collect(),
        has_more: views.next().is_some(),
    }
}

/// Why clients get nothing from a sound replica, as when its topic's key is lost.
fn topic_problem(broker: &Broker, name: &PartitionName) -> Option<String> {
    let error = broker.topics().find(name.topic()).err()?;
    (error.is(ResponseError::LeaderNotAvailable)).then(|| error.to_string())
}

fn partition_view(
    name: PartitionName,
    status: Status,
    size_bytes: u64,
    is_selected: bool,
) -> PartitionView {
    let (standing, halt) = match status.standing {
        replicator::Standing::Trusted => (Standing::Trusted, None),
        // One that the record names, and that has no copy, is still removing an earlier log.
        replicator::Standing::Preparing | replicator::Standing::NotReplica => {
            (Standing::Preparing, None)
        }
        replicator::Standing::Repairing => (Standing::Repairing, None),
        replicator::Standing::Withheld => (Standing::Withheld, None),
        replicator::Standing::Halted(halt) => (Standing::Halted, Some(halt.to_string())),
        _ => (Standing::Unknown, None),
    };
    let problem = (halt.or(status.health.offline.map(|reason| reason.to_string())))
        .or(status.health.damage.map(|damage| damage.to_string()));
    // They show what an unclean election would lose.
    let has_epochs = is_selected || status.leader.is_none() || status.waiting.is_some();
    let log = status.bounds.map(|bounds| LogView {
        start: bounds.start,
        high_watermark: bounds.high_watermark,
        end: bounds.end,
        size_bytes,
        reach: status.reach.map(|reach| (reach.epoch, reach.end)),
        epochs: if has_epochs {
            status.epochs
        } else {
            Epochs::default()
        },
    });
    PartitionView {
        name,
        version: status.version.get(),
        leader: status.leader,
        epoch: status.epoch,
        unclean_epoch: status.unclean_epoch,
        replicas: status.replicas,
        moving_to: status.moving_to,
        adding: status.adding,
        isr: status.isr,
        eligible: status.eligible,
        min_isr: status.min_isr,
        waiting: status.waiting.as_ref().map(Wait::from),
        own: ReplicaView {
            standing,
            problem,
            log,
        },
    }
}
