//! CreatePartitions.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::context::RequestContext;
use super::context::timeout_of;
use super::shared::edits::{SETTLING_MAX, count, edit_all};
use super::shared::numbers::node_ids;
use crate::access::Operation;
use crate::error::ApiError;
use crate::topics::{Edit, refuse_if_internal};

pub async fn handle(
    context: &RequestContext<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let edits = (request.topics.iter()).map(|topic| {
        Ok((
            context.topic(&topic.name, Operation::Alter)?,
            growth(topic)?,
        ))
    });
    let timeout = timeout_of(request.timeout_ms, SETTLING_MAX);
    let outcomes = edit_all(edits.collect(), request.validate_only, timeout).await;
    let outcomes = outcomes.into_iter().map(ApiError::fields);
    let results = (request.topics.iter().zip(outcomes)).map(|(topic, (code, message))| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn growth(topic: &CreatePartitionsTopic) -> Result<Edit, ApiError> {
    refuse_if_internal(&topic.name)?;
    let given = (topic.assignments.as_ref())
        .filter(|given| !given.is_empty())
        .map(|given| given.iter().map(|new| node_ids(&new.broker_ids)).collect());
    Ok(Edit::Grow(count(topic.count).unwrap_or(0), given))
}
