//! DeleteTopics, by name or by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};

use super::context::RequestContext;
use super::context::timeout_of;
use super::context::{GrantedTopic, TopicKey};
use super::shared::edits::{SETTLING_MAX, edit_all};
use crate::access::{Operation, ResourceType};
use crate::error::ApiError;
use crate::topics::{Edit, Topic, refuse_if_internal};

pub async fn handle(
    context: &RequestContext<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let deleter = context.widened_by_cluster(Operation::Delete);
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut topics = Vec::from_iter(named.chain(request.topics));
    let edits = Vec::from_iter(topics.iter_mut().map(|topic| deletion(&deleter, topic)));
    // Success promises that no node serves the records, so it cannot be given without waiting.
    let timeout = match request.timeout_ms {
        ..=0 => SETTLING_MAX,
        millis => timeout_of(millis, SETTLING_MAX),
    };
    let outcomes = edit_all(edits, false, timeout).await;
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

/// Fills in the name or the id, whichever the request lacks, if the client may know it.
fn deletion<'a>(
    context: &RequestContext<'a>,
    asked: &mut DeleteTopicState,
) -> Result<(GrantedTopic<'a>, Edit), ApiError> {
    if !context.settings().delete_topics {
        return Err(ApiError::new(
            ResponseError::TopicDeletionDisabled,
            "delete.topic.enable is off",
        ));
    }
    let id = Some(asked.topic_id).filter(|id| !id.is_nil());
    let key = match (
        asked
            .name
            .as_ref()
            .filter(|name| id.is_none() || !name.is_empty()),
        id,
    ) {
        (Some(name), None) => TopicKey::Name(name.as_str().into()),
        (None, Some(id)) => TopicKey::Id(id),
        _ => {
            return Err(ApiError::invalid_request(
                "give either a topic's name or its id",
            ));
        }
    };
    let topic = match key {
        // As in Kafka, the right to delete is enough for a request by id.
        TopicKey::Id(id) => {
            let granted = context.topic_by(&key, Operation::Delete);
            let name = granted.as_ref().ok().map(|it| it.name().to_owned());
            let name = name.or_else(|| context.visible_name(id));
            asked.name = name.map(|it| TopicName(it.into())).or(asked.name.take());
            granted?
        }
        TopicKey::Name(_) => {
            let known = context.topic_by(&key, Operation::Describe)?;
            if !context.may(Operation::Delete, ResourceType::Topic, known.name()) {
                known.get()?;
            }
            context.topic(known.name(), Operation::Delete)?
        }
    };
    asked.topic_id = id.or(topic.get().ok().map(Topic::id)).unwrap_or_default();
    refuse_if_internal(topic.name()).map(|()| (topic, Edit::Delete(id)))
}
