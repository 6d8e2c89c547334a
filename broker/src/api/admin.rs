//! CreateTopics, DeleteTopics and CreatePartitions.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use kafka_protocol::protocol::StrBytes;
use strandline_replicator::NodeId;
use tokio::time::Instant;

use super::broker::Broker;
use super::patience;
use crate::refusal::Refusal;
use crate::settings::TopicSettings;
use crate::topics::{Edit, Layout, refuse_if_internal};

/// The longest that a reply is held back for its edits to be carried out. Clients give up
/// on one after 30 s.
pub(super) const SETTLING_MAX: Duration = Duration::from_secs(20);

pub async fn create_topics(broker: &Broker, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let edits = (request.topics.iter()).map(|topic| (&**topic.name, creation(broker, topic)));
    let patience = patience(request.timeout_ms, SETTLING_MAX);
    let outcomes = edit_all(broker, edits.collect(), request.validate_only, patience).await;
    let results = (request.topics.iter().zip(outcomes)).map(|(topic, (code, message))| {
        CreatableTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

pub async fn delete_topics(broker: &Broker, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let deletion = |name| match broker.settings.delete_topics {
        true => refuse_if_internal(name).map(|()| Edit::Delete),
        false => Err(Refusal::new(
            ResponseError::TopicDeletionDisabled,
            "delete.topic.enable is off",
        )),
    };
    let edits = (request.topic_names.iter()).map(|name| (&***name, deletion(name)));
    // Success promises that no node serves the records, so it cannot be given without waiting.
    let patience = match request.timeout_ms {
        ..=0 => SETTLING_MAX,
        millis => patience(millis, SETTLING_MAX),
    };
    let outcomes = edit_all(broker, edits.collect(), false, patience).await;
    let results = (request.topic_names.iter().zip(outcomes)).map(|(name, (code, _))| {
        DeletableTopicResult::default()
            .with_name(Some(name.clone()))
            .with_error_code(code)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

pub async fn create_partitions(
    broker: &Broker,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let edits = (request.topics.iter()).map(|topic| (&**topic.name, growth(topic)));
    let patience = patience(request.timeout_ms, SETTLING_MAX);
    let outcomes = edit_all(broker, edits.collect(), request.validate_only, patience).await;
    let results = (request.topics.iter().zip(outcomes)).map(|(topic, (code, message))| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

/// Makes each edit, and gives its error code and message. With no `patience`, recording it is enough.
pub(super) async fn edit_all(
    broker: &Broker,
    edits: Vec<(&str, Result<Edit, Refusal>)>,
    is_trial: bool,
    patience: Duration,
) -> Vec<(i16, Option<StrBytes>)> {
    let mut mentions = BTreeMap::<_, usize>::new();
    for (name, _) in &edits {
        *mentions.entry(*name).or_default() += 1;
    }
    let mut made = Vec::new();
    for (name, edit) in edits {
        let outcome = match edit {
            Ok(_) if mentions[name] > 1 => Err(invalid("the request names the topic twice")),
            Ok(edit) => broker.topics.edit(name, edit, is_trial).await,
            Err(refusal) => Err(refusal),
        };
        made.push(outcome);
    }
    let (mut outcomes, deadline) = (Vec::new(), Instant::now() + patience);
    for edited in made {
        outcomes.push(Refusal::fields(match edited {
            Ok(edited) if !patience.is_zero() => broker.topics.settle(edited, deadline).await,
            other => other.map(drop),
        }));
    }
    outcomes
}

fn creation(broker: &Broker, topic: &CreatableTopic) -> Result<Edit, Refusal> {
    refuse_if_internal(&topic.name)?;
    let mut settings = TopicSettings::default();
    for config in &topic.configs {
        settings.set(&config.name, config.value.as_deref().unwrap_or_default())?;
    }
    let counts = (
        count(topic.num_partitions),
        count(topic.replication_factor.into()),
    );
    let layout = match counts {
        (partitions, replicas) if topic.assignments.is_empty() => Layout::Counts {
            partitions,
            replicas: replicas.or(broker.settings.default_replication_factor),
        },
        (None, None) => Layout::Given(assignment(topic)?),
        _ => return Err(invalid("give either counts or an assignment, not both")),
    };
    Ok(Edit::Create(layout, settings))
}

/// -1 asks for the default. Below that is as wrong as 0.
fn count(stated: i32) -> Option<usize> {
    (stated != -1).then(|| stated.try_into().unwrap_or(0))
}

fn assignment(topic: &CreatableTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let mut given: Vec<_> = topic.assignments.iter().collect();
    given.sort_by_key(|partition| partition.partition_index);
    let partitions = (0..).zip(given).map(|(index, partition)| {
        let message = "the partitions must be numbered from 0, without gaps";
        (partition.partition_index == index)
            .then(|| nodes(&partition.broker_ids))
            .ok_or_else(|| Refusal::new(ResponseError::InvalidReplicaAssignment, message))
    });
    partitions.collect()
}

fn growth(topic: &CreatePartitionsTopic) -> Result<Edit, Refusal> {
    refuse_if_internal(&topic.name)?;
    let given = (topic.assignments.as_ref())
        .filter(|given| !given.is_empty())
        .map(|given| given.iter().map(|new| nodes(&new.broker_ids)).collect());
    Ok(Edit::Grow(count(topic.count).unwrap_or(0), given))
}

fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    (ids.iter().map(|id| NodeId::new(id.0.cast_unsigned()))).collect()
}

pub(super) fn invalid(message: &str) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}
