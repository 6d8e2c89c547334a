//! The requests of `strandline describe`, `elect` and `restore-topic`.

use kafka_protocol::ResponseError;
use strandline_engine::{Epochs, PartitionName};
use strandline_replicator::store::Version;
use strandline_replicator::{self as replicator, Partition, Status, Ticket};
use tokio::time::Instant;

use super::Fault;
use super::broker::Broker;
use super::reply::{Asked, Reply};
use crate::refusal::Refusal;
use crate::topics::Edit;
use crate::waiting::Wait;
use crate::wire::Header;
use crate::wire::operator::{
    ELECTION_PATIENCE, LogView, Order, Outcome, PartitionView, ReplicaView, Selection, Standing,
    View,
};

/// The partitions in one reply.
const PAGE_LEN: usize = 1000;

pub async fn obey(broker: &Broker, order: Order, asked: Asked) -> Result<Option<Reply>, Fault> {
    match order {
        Order::Describe {
            selection,
            only_replicas,
            after,
        } => asked.reply_in_json(&Outcome::Ok(view(broker, &selection, only_replicas, after))),
        Order::Elect { partition, to } => {
            let elect = |partition: Partition| partition.move_leadership(to);
            asked.reply_in_json(&election(broker, &partition, elect).await)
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
            asked.reply_in_json(&election(broker, &partition, force).await)
        }
        Order::RestoreTopic { topic } => {
            let restored = restore_topic(broker, &topic).await;
            asked.reply_in_json(&restored.map_err(|refusal| refusal.to_string()))
        }
    }
}

/// The reply to any order that the node will not look at.
pub fn refuse_order(header: &Header, reason: &str) -> Result<Option<Reply>, Fault> {
    let asked = Asked {
        correlation_id: header.correlation_id,
        version: header.version,
    };
    asked.reply_in_json(&Outcome::<()>::Err(reason.to_owned()))
}

async fn restore_topic(broker: &Broker, name: &str) -> Result<usize, Refusal> {
    let edited = broker.topics.edit(name, Edit::Restore, false).await?;
    tracing::warn!(
        topic = name,
        "an operator has restored a topic from its partitions"
    );
    let deadline = Instant::now() + ELECTION_PATIENCE;
    broker.topics.settle(edited, deadline).await?;
    Ok(broker.topics.find(name)?.partition_count())
}

async fn election(
    broker: &Broker,
    name: &PartitionName,
    begin: impl FnOnce(Partition) -> Ticket<()>,
) -> Outcome<()> {
    let ticket = broker.replicator.partition(name).map(begin);
    let elected = async { ticket?.timeout(ELECTION_PATIENCE).await };
    elected.await.map_err(|error| error.to_string())
}

fn view(
    broker: &Broker,
    selection: &Selection,
    only_replicas: bool,
    after: Option<PartitionName>,
) -> View {
    let (replicator, node) = (&broker.replicator, broker.replicator.id());
    let mut selected = match selection {
        Selection::Partition(name) => Vec::from_iter(replicator.partition(name)),
        Selection::All | Selection::Topic(_) => replicator.partitions(),
    };
    if let Selection::Topic(topic) = selection {
        selected.retain(|partition| partition.name().topic() == topic);
    }
    let is_selected = matches!(selection, Selection::Partition(_));
    let mut views = (selected.iter())
        .filter(|partition| Some(partition.name()) > after.as_ref())
        .filter_map(|partition| Some((partition.name(), partition.status().ok()?)))
        .filter(|(_, status)| !only_replicas || status.replicas.contains(&node))
        .map(|(name, status)| {
            let mut view = partition_view(name.clone(), status, is_selected);
            view.own.problem = view.own.problem.or_else(|| topic_problem(broker, name));
            view
        });
    let running = broker.brokers().into_iter();
    View {
        cluster_id: broker.cluster_id.clone(),
        node,
        running: running.map(|it| (it.id, it.address.to_string())).collect(),
        partitions: views.by_ref().take(PAGE_LEN).collect(),
        has_more: views.next().is_some(),
    }
}

/// Why clients get nothing from a sound replica, as when its topic's key is lost.
fn topic_problem(broker: &Broker, name: &PartitionName) -> Option<String> {
    let refusal = broker.topics.find(name.topic()).err()?;
    (refusal.is(ResponseError::LeaderNotAvailable)).then(|| refusal.to_string())
}

fn partition_view(name: PartitionName, status: Status, is_selected: bool) -> PartitionView {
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
