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

use super::context::{GrantedTopic, RequestContext, TopicKey};
use super::shared::numbers::{wire_epoch, wire_id, wire_ids};
use super::shared::partitions::Placement;
use crate::access::{CLUSTER_NAME, Operation, ResourceType};
use crate::cluster::RunningNode;
use crate::error::ApiError;
use crate::settings::TopicSettings;
use crate::topics::{Edit, Layout, Topic, is_internal};

/// How long a request waits for the topics that it creates. The console producer gives it 1.5 s.
const CREATION_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_VERSION_WITH_IDS: i16 = 12;

pub async fn handle(context: &RequestContext<'_>, request: MetadataRequest) -> MetadataResponse {
    let version = context.version();
    // Version 0 cannot say null, and means all topics by none.
    let asked = (request.topics).filter(|some| version > 0 || !some.is_empty());
    let may_create = asked.is_some()
        && request.allow_auto_topic_creation
        && context.settings().auto_create_topics;
    let mut keys = BTreeSet::new();
    for topic in asked.iter().flatten() {
        match Some(topic.topic_id).filter(|id| version >= FIRST_VERSION_WITH_IDS && !id.is_nil()) {
            None => keys.extend(
                topic
                    .name
                    .as_ref()
                    .map(|name| TopicKey::Name(name.as_str().into())),
            ),
            Some(id) => _ = keys.insert(TopicKey::Id(id)),
        }
    }
    let (mut granted, mut withheld) = (Vec::new(), Vec::new());
    if asked.is_none() {
        granted.extend(context.visible_topics());
    }
    for key in keys {
        match context.topic_by(&key, Operation::Describe) {
            Ok(topic) => granted.push(topic),
            Err(error) => withheld.push(refusal(&key, error)),
        }
    }
    granted.sort_by(|one, other| one.name().cmp(other.name()));
    granted.dedup_by(|one, other| one.name() == other.name());
    let mut refused = BTreeMap::new();
    if may_create && granted.iter().any(is_missing) {
        let _ = tokio::time::timeout(
            CREATION_TIMEOUT,
            create_missing(context, &granted, &mut refused),
        )
        .await;
        granted.iter_mut().for_each(GrantedTopic::refresh);
    }

    let running = context.running_nodes();
    let named = granted.iter().map(|granted| {
        let (name, topic) = (granted.name(), granted.get());
        let found = match (&topic, refused.get(name)) {
            (Ok(topic), _) => Ok(partitions(granted, topic, &running)),
            (Err(error), _) if !is_absence(error) => Err(error.code),
            (Err(_), Some(&code)) => Err(code),
            (Err(_), None) => Err(absence(name, may_create).code()),
        };
        let wants_operations = request.include_topic_authorized_operations && found.is_ok();
        MetadataResponseTopic::default()
            .with_name(Some(TopicName(name.to_owned().into())))
            .with_topic_id(topic.map(|topic| topic.id()).unwrap_or_default())
            .with_is_internal(is_internal(name))
            .with_topic_authorized_operations(context.operations(
                wants_operations,
                ResourceType::Topic,
                name,
            ))
            .with_error_code(found.as_ref().err().copied().unwrap_or(0))
            .with_partitions(found.unwrap_or_default())
    });
    let topics = Vec::from_iter(named.chain(withheld));
    let leads = |node| {
        (topics.iter().flat_map(|it| &it.partitions)).any(|it| it.leader_id == wire_id(node))
    };
    let (listed, controller) = context.listed_nodes(leads);
    let brokers = listed.into_iter().map(|node| {
        MetadataResponseBroker::default()
            .with_node_id(wire_id(node.id))
            .with_host(node.address.host.into())
            .with_port(node.address.port.into())
            .with_rack(node.rack.map(Into::into))
    });
    MetadataResponse::default()
        .with_cluster_id(Some(context.cluster_id().to_owned().into()))
        .with_cluster_authorized_operations(context.operations(
            request.include_cluster_authorized_operations,
            ResourceType::Cluster,
            CLUSTER_NAME,
        ))
        .with_controller_id(wire_id(controller))
        .with_brokers(brokers.collect())
        .with_topics(topics)
}

/// It has only what the request said of the topic.
fn refusal(key: &TopicKey, error: ResponseError) -> MetadataResponseTopic {
    let (name, id) = key.fields();
    MetadataResponseTopic::default()
        .with_name(id.is_nil().then(|| TopicName(name.to_owned().into())))
        .with_topic_id(id)
        .with_error_code(error.code())
}

async fn create_missing(
    context: &RequestContext<'_>,
    topics: &[GrantedTopic<'_>],
    refused: &mut BTreeMap<String, i16>,
) {
    let (creator, mut created) = (context.widened_by_cluster(Operation::Create), Vec::new());
    for name in topics
        .iter()
        .filter(|it| is_missing(it))
        .map(GrantedTopic::name)
    {
        let layout = Layout::Counts {
            partitions: None,
            replicas: context.settings().default_replication_factor,
        };
        let creation = async {
            let topic = creator.topic(name, Operation::Create)?;
            let edited = topic
                .edit(Edit::Create(layout, TopicSettings::default()), false)
                .await;
            edited.map(|edited| (topic, edited))
        };
        match creation.await {
            Ok(both) => created.push(both),
            Err(error) if is_worth_asking_again(&error) => {}
            Err(error) => _ = refused.insert(name.to_owned(), error.code),
        }
    }
    let deadline = Instant::now() + CREATION_TIMEOUT;
    for (topic, edited) in created {
        // The reply shows each partition that is not ready.
        let _ = topic.settle(edited, deadline).await;
    }
}

fn is_missing(topic: &GrantedTopic) -> bool {
    topic.get().is_err_and(|it| is_absence(&it)) && !is_internal(topic.name())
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
    granted: &GrantedTopic,
    topic: &Topic,
    running: &[RunningNode],
) -> Vec<MetadataResponsePartition> {
    let partitions = (0..).zip(topic.assignment.iter()).map(|(index, assigned)| {
        let placed = Placement::of(granted.partition(index).ok(), assigned, running);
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
