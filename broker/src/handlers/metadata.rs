//! Metadata: the brokers, and who leads each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use strandline_engine::PartitionName;
use tokio::time::Instant;

use super::context::RequestContext;
use super::shared::numbers::{wire_epoch, wire_id, wire_ids};
use super::shared::operations::{ON_CLUSTER, ON_TOPIC, if_asked};
use super::shared::partitions::{Placement, topic_names};
use crate::broker::Broker;
use crate::cluster::RunningNode;
use crate::error::ApiError;
use crate::settings::TopicSettings;
use crate::topics::{Edit, Layout, Topic, is_internal};

/// How long a request waits for the topics that it creates. The console producer gives it 1.5 s.
const CREATION_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_VERSION_WITH_IDS: i16 = 12;

pub async fn handle(context: &RequestContext<'_>, request: MetadataRequest) -> MetadataResponse {
    let (broker, version) = (context.broker(), context.version());
    // Version 0 cannot say null, and means all topics by none.
    let asked = (request.topics).filter(|some| version > 0 || !some.is_empty());
    let may_create = asked.is_some()
        && request.allow_auto_topic_creation
        && broker.settings().auto_create_topics;
    let (mut names, mut unknown_ids) = (BTreeSet::new(), BTreeSet::new());
    if asked.is_none() {
        names.extend(topic_names(broker));
    }
    for topic in asked.into_iter().flatten() {
        match Some(topic.topic_id).filter(|id| version >= FIRST_VERSION_WITH_IDS && !id.is_nil()) {
            None => names.extend(topic.name),
            Some(id) => match broker.topics().by_id(id) {
                Ok((name, _)) => _ = names.insert(TopicName(name.into())),
                Err(_) => _ = unknown_ids.insert(id),
            },
        }
    }
    let mut refused = BTreeMap::new();
    if may_create {
        let creation = create_missing(broker, &names, &mut refused);
        let _ = tokio::time::timeout(CREATION_TIMEOUT, creation).await;
    }

    let running = broker.running_nodes();
    let named = names.iter().map(|name| {
        let topic = broker.topics().find(name);
        let found = match (&topic, refused.get(name)) {
            (Ok(topic), _) => Ok(partitions(broker, name, topic, &running)),
            (Err(error), _) if !is_absence(error) => Err(error.code),
            (Err(_), Some(&code)) => Err(code),
            (Err(_), None) => Err(absence(name, may_create).code()),
        };
        MetadataResponseTopic::default()
            .with_name(Some(name.clone()))
            .with_topic_id(topic.map(|topic| topic.id()).unwrap_or_default())
            .with_is_internal(is_internal(name))
            .with_topic_authorized_operations(if_asked(
                request.include_topic_authorized_operations && found.is_ok(),
                ON_TOPIC,
            ))
            .with_error_code(found.as_ref().err().copied().unwrap_or(0))
            .with_partitions(found.unwrap_or_default())
    });
    let unknown = unknown_ids.into_iter().map(|id| {
        (MetadataResponseTopic::default()
            .with_name(None)
            .with_topic_id(id))
        .with_error_code(ResponseError::UnknownTopicId.code())
    });
    let topics = Vec::from_iter(named.chain(unknown));
    let leads = |node| {
        (topics.iter().flat_map(|it| &it.partitions)).any(|it| it.leader_id == wire_id(node))
    };
    let (listed, controller) = broker.listed_nodes(leads);
    let brokers = listed.into_iter().map(|node| {
        MetadataResponseBroker::default()
            .with_node_id(wire_id(node.id))
            .with_host(node.address.host.into())
            .with_port(node.address.port.into())
            .with_rack(node.rack.map(Into::into))
    });
    MetadataResponse::default()
        .with_cluster_id(Some(broker.cluster_id().to_owned().into()))
        .with_cluster_authorized_operations(if_asked(
            request.include_cluster_authorized_operations,
            ON_CLUSTER,
        ))
        .with_controller_id(wire_id(controller))
        .with_brokers(brokers.collect())
        .with_topics(topics)
}

async fn create_missing<'a>(
    broker: &Broker,
    names: &'a BTreeSet<TopicName>,
    refused: &mut BTreeMap<&'a TopicName, i16>,
) {
    let mut created = Vec::new();
    for name in names {
        if !broker.topics().find(name).is_err_and(|it| is_absence(&it)) || is_internal(name) {
            continue;
        }
        let layout = Layout::Counts {
            partitions: None,
            replicas: broker.settings().default_replication_factor,
        };
        let edit = Edit::Create(layout, TopicSettings::default());
        match broker.topics().edit(name, edit, false).await {
            Ok(edited) => created.push(edited),
            Err(error) if is_worth_asking_again(&error) => {}
            Err(error) => drop(refused.insert(name, error.code)),
        }
    }
    let deadline = Instant::now() + CREATION_TIMEOUT;
    for edited in created {
        // The reply shows each partition that is not ready.
        let _ = broker.topics().settle(edited, deadline).await;
    }
}

fn is_absence(error: &ApiError) -> bool {
    error.is(ResponseError::UnknownTopicOrPartition)
}

fn is_worth_asking_again(error: &ApiError) -> bool {
    error.is(ResponseError::TopicAlreadyExists) || error.is(ResponseError::RequestTimedOut)
}

fn absence(name: &str, may_create: bool) -> ResponseError {
    if PartitionName::new(name, 0).is_err() {
        ResponseError::InvalidTopicException
    } else if may_create && !is_internal(name) {
        ResponseError::LeaderNotAvailable
    } else {
        ResponseError::UnknownTopicOrPartition
    }
}

fn partitions(
    broker: &Broker,
    name: &str,
    topic: &Topic,
    running: &[RunningNode],
) -> Vec<MetadataResponsePartition> {
    let partitions = (0..).zip(topic.assignment.iter()).map(|(index, assigned)| {
        let placed = Placement::of(
            broker.topics().partition_of(topic, name, index).ok(),
            assigned,
            running,
        );
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(placed.error_code())
            .with_leader_id(placed.leader.map_or((-1).into(), wire_id))
            .with_leader_epoch(wire_epoch(placed.epoch))
            .with_replica_nodes(wire_ids(&placed.replicas))
            .with_isr_nodes(wire_ids(&placed.isr))
            .with_offline_replicas(wire_ids(&placed.offline))
    });
    partitions.collect()
}
