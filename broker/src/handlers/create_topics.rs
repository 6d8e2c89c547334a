//! CreateTopics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use strandline_replicator::NodeId;

use super::context::RequestContext;
use super::context::timeout_of;
use super::shared::edits::{SETTLING_MAX, count, edit_all};
use super::shared::numbers::node_ids;
use crate::access::{Operation, ResourceType};
use crate::error::ApiError;
use crate::settings::TopicSettings;
use crate::topics::{Edit, Layout, Topic, refuse_if_internal};

const FIRST_VERSION_WITH_SETTINGS: i16 = 5;
/// A topic's settings take some kilobytes of the reply, so only so many topics get theirs.
const DESCRIBED_MAX: usize = 10_000;

pub async fn handle(
    context: &RequestContext<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let creator = context.widened_by_cluster(Operation::Create);
    let edits = (request.topics.iter()).map(|topic| {
        Ok((
            creator.topic(&topic.name, Operation::Create)?,
            creation(context, topic)?,
        ))
    });
    let timeout = timeout_of(request.timeout_ms, SETTLING_MAX);
    let outcomes = edit_all(edits.collect(), request.validate_only, timeout).await;
    let has_settings = outcomes.len() <= DESCRIBED_MAX;
    let results = request.topics.iter().zip(outcomes).map(|(asked, outcome)| {
        let result = match &outcome {
            Ok(Some(topic)) => created(
                context,
                &asked.name,
                topic,
                has_settings,
                request.validate_only,
            ),
            _ => CreatableTopicResult::default(),
        };
        let (code, message) = ApiError::fields(outcome);
        result
            .with_name(asked.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn created(
    context: &RequestContext,
    name: &str,
    topic: &Topic,
    has_settings: bool,
    is_trial: bool,
) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_topic_id(if is_trial {
        Default::default()
    } else {
        topic.id()
    });
    if context.version() < FIRST_VERSION_WITH_SETTINGS {
        return result;
    } else if !context.may(Operation::DescribeConfigs, ResourceType::Topic, name) {
        return result.with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
    }
    let granted = context
        .topic(name, Operation::DescribeConfigs)
        .into_iter()
        .filter(|_| has_settings);
    let settings = granted
        .flat_map(|it| it.describe(topic).unwrap_or_default())
        .map(|it| {
            CreatableTopicConfigs::default()
                .with_name(it.name.into())
                .with_value(it.value.map(Into::into))
                .with_config_source(it.source as i8)
        });
    result
        .with_num_partitions(topic.partition_count() as i32)
        .with_replication_factor(topic.replica_count() as i16)
        .with_configs(Some(settings.collect()))
}

fn creation(context: &RequestContext, topic: &CreatableTopic) -> Result<Edit, ApiError> {
    refuse_if_internal(&topic.name)?;
    let mut settings = TopicSettings::default();
    for config in &topic.configs {
        let null = || {
            ApiError::new(
                ResponseError::InvalidConfig,
                format!("{:.100} is null", &*config.name),
            )
        };
        settings.set(&config.name, config.value.as_deref().ok_or_else(null)?)?;
    }
    let counts = (
        count(topic.num_partitions),
        count(topic.replication_factor.into()),
    );
    let layout = match counts {
        (partitions, replicas) if topic.assignments.is_empty() => Layout::Counts {
            partitions,
            replicas: replicas.or(context.settings().default_replication_factor),
        },
        (None, None) => Layout::Given(assignment(topic)?),
        _ => {
            return Err(ApiError::invalid_request(
                "give either counts or an assignment, not both",
            ));
        }
    };
    Ok(Edit::Create(layout, settings))
}

fn assignment(topic: &CreatableTopic) -> Result<Vec<Vec<NodeId>>, ApiError> {
    let mut given: Vec<_> = topic.assignments.iter().collect();
    given.sort_by_key(|partition| partition.partition_index);
    let partitions = (0..).zip(given).map(|(index, partition)| {
        let message = "the partitions must be numbered from 0, without gaps";
        (partition.partition_index == index)
            .then(|| node_ids(&partition.broker_ids))
            .ok_or_else(|| ApiError::new(ResponseError::InvalidReplicaAssignment, message))
    });
    partitions.collect()
}
