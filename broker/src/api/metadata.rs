//! ApiVersions and Metadata: what a client learns first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiVersionsResponse, MetadataRequest, MetadataResponse, TopicName};
use strandline_engine::PartitionName;
use strandline_replicator::{NodeId, Status};
use tokio::time::Instant;

use super::broker::{Broker, wire_epoch, wire_id};
use crate::cluster::RunningNode;
use crate::refusal::Refusal;
use crate::settings::TopicSettings;
use crate::topics::{Edit, Layout, Topic, is_internal};
use crate::wire::SUPPORTED;

/// How long a request waits for the topics that it creates. The console producer gives it 1.5 s.
const CREATION_PATIENCE: Duration = Duration::from_secs(1);

pub fn api_versions() -> ApiVersionsResponse {
    let apis = SUPPORTED.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.advertised().start())
            .with_max_version(*api.advertised().end())
    });
    ApiVersionsResponse::default().with_api_keys(apis.collect())
}

pub async fn metadata(broker: &Broker, request: MetadataRequest, version: i16) -> MetadataResponse {
    // Version 0 cannot say null, and means all topics by none.
    let asked = (request.topics).filter(|some| version > 0 || !some.is_empty());
    let may_create =
        asked.is_some() && request.allow_auto_topic_creation && broker.settings.auto_create_topics;
    let names: BTreeSet<_> = match asked {
        Some(asked) => asked.into_iter().filter_map(|topic| topic.name).collect(),
        None => (broker.topics.all().into_keys())
            .map(|name| TopicName(name.into()))
            .collect(),
    };
    let mut refused = BTreeMap::new();
    if may_create {
        let creation = create_missing(broker, &names, &mut refused);
        let _ = tokio::time::timeout(CREATION_PATIENCE, creation).await;
    }

    let running = broker.brokers();
    let topics = names.iter().map(|name| {
        let topic = broker.topics.find(name);
        let found = match (&topic, refused.get(name)) {
            (Ok(topic), _) => Ok(partitions(broker, name, topic, &running)),
            (Err(refusal), _) if !is_absence(refusal) => Err(refusal.code),
            (Err(_), Some(&code)) => Err(code),
            (Err(_), None) => Err(absence(name, may_create).code()),
        };
        MetadataResponseTopic::default()
            .with_name(Some(name.clone()))
            .with_topic_id(topic.map(|topic| topic.id()).unwrap_or_default())
            .with_is_internal(is_internal(name))
            .with_error_code(found.as_ref().err().copied().unwrap_or(0))
            .with_partitions(found.unwrap_or_default())
    });
    let brokers = running.iter().map(|node| {
        MetadataResponseBroker::default()
            .with_node_id(wire_id(node.id))
            .with_host(node.address.host.clone().into())
            .with_port(node.address.port.into())
            .with_rack(node.rack.clone().map(Into::into))
    });
    MetadataResponse::default()
        .with_cluster_id(Some(broker.cluster_id.clone().into()))
        // Any node takes the requests that are meant for a controller.
        .with_controller_id(wire_id(broker.replicator.id()))
        .with_brokers(brokers.collect())
        .with_topics(topics.collect())
}

async fn create_missing<'a>(
    broker: &Broker,
    names: &'a BTreeSet<TopicName>,
    refused: &mut BTreeMap<&'a TopicName, i16>,
) {
    let mut created = Vec::new();
    for name in names {
        if !broker.topics.find(name).is_err_and(|it| is_absence(&it)) || is_internal(name) {
            continue;
        }
        let layout = Layout::Counts {
            partitions: None,
            replicas: broker.settings.default_replication_factor,
        };
        let edit = Edit::Create(layout, TopicSettings::default());
        match broker.topics.edit(name, edit, false).await {
            Ok(edited) => created.push(edited),
            Err(refusal) if is_worth_asking_again(&refusal) => {}
            Err(refusal) => drop(refused.insert(name, refusal.code)),
        }
    }
    let deadline = Instant::now() + CREATION_PATIENCE;
    for edited in created {
        // The reply shows each partition that is not ready.
        let _ = broker.topics.settle(edited, deadline).await;
    }
}

fn is_absence(refusal: &Refusal) -> bool {
    refusal.is(ResponseError::UnknownTopicOrPartition)
}

fn is_worth_asking_again(refusal: &Refusal) -> bool {
    refusal.is(ResponseError::TopicAlreadyExists) || refusal.is(ResponseError::RequestTimedOut)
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
        let partition = broker.topics.partition_of(topic, name, index);
        let status = partition.and_then(|partition| partition.status().ok());
        describe(status.as_ref(), assigned, running).with_partition_index(index)
    });
    partitions.collect()
}

/// A partition without a status is still to be created.
fn describe(
    status: Option<&Status>,
    assigned: &[NodeId],
    running: &[RunningNode],
) -> MetadataResponsePartition {
    let is_running = |node: &NodeId| running.iter().any(|it| it.id == *node);
    let replicas = status.map_or(assigned, |status| &status.replicas);
    let isr = status.into_iter().flat_map(|status| &status.isr);
    let offline = replicas.iter().filter(|node| !is_running(node));
    let described = MetadataResponsePartition::default()
        .with_leader_epoch(wire_epoch(status.and_then(|status| status.epoch)))
        .with_replica_nodes(replicas.iter().copied().map(wire_id).collect())
        .with_isr_nodes(isr.copied().map(wire_id).collect())
        .with_offline_replicas(offline.copied().map(wire_id).collect());
    match status.and_then(|status| status.leader).filter(is_running) {
        Some(leader) => described.with_leader_id(wire_id(leader)),
        None => described
            .with_leader_id((-1).into())
            .with_error_code(ResponseError::LeaderNotAvailable.code()),
    }
}
