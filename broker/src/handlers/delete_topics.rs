//! DeleteTopics, by name or by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};

use super::context::RequestContext;
use super::context::timeout_of;
use super::shared::edits::{SETTLING_MAX, edit_all};
use crate::broker::Broker;
use crate::error::ApiError;
use crate::topics::{Edit, refuse_if_internal};

pub async fn handle(
    context: &RequestContext<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let broker = context.broker();
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut topics = Vec::from_iter(named.chain(request.topics));
    let edits = Vec::from_iter(topics.iter_mut().map(|topic| deletion(broker, topic)));
    let names = topics
        .iter()
        .map(|topic| topic.name.as_deref().map_or("", |name| name));
    // Success promises that no node serves the records, so it cannot be given without waiting.
    let timeout = match request.timeout_ms {
        ..=0 => SETTLING_MAX,
        millis => timeout_of(millis, SETTLING_MAX),
    };
    let outcomes = edit_all(broker, names.zip(edits).collect(), false, timeout).await;
    let results = topics.into_iter().zip(outcomes).map(|(topic, outcome)| {
        let (code, message) = ApiError::fields(outcome);
        (DeletableTopicResult::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id))
        .with_error_code(code)
        .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// Fills in the name or the id, whichever the request lacks.
fn deletion(broker: &Broker, topic: &mut DeleteTopicState) -> Result<Edit, ApiError> {
    if !broker.settings().delete_topics {
        return Err(ApiError::new(
            ResponseError::TopicDeletionDisabled,
            "delete.topic.enable is off",
        ));
    }
    let id = Some(topic.topic_id).filter(|id| !id.is_nil());
    let name = match (
        topic.name.take_if(|name| id.is_none() || name.is_empty()),
        id,
    ) {
        (Some(name), None) => name,
        (_, Some(id)) if topic.name.is_none() => TopicName(broker.topics().by_id(id)?.0.into()),
        _ => {
            return Err(ApiError::invalid_request(
                "give either a topic's name or its id",
            ));
        }
    };
    let name = topic.name.insert(name);
    topic.topic_id = id
        .or_else(|| Some(broker.topics().get(name)?.id()))
        .unwrap_or_default();
    refuse_if_internal(name).map(|()| Edit::Delete(id))
}
