//! UnregisterBroker: forgets a node that has stopped and is no replica.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::context::RequestContext;
use super::shared::numbers::node_id;
use crate::cluster::forget;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let (broker, node) = (context.broker(), node_id(request.broker_id));
    let replicator = broker.replicator().clone();
    let outcome = match broker.topics().duties().contains_key(&node) {
        true => {
            broker
                .store()
                .call(move |store| forget(&replicator, store, node))
                .await
        }
        false => Err(ResponseError::BrokerIdNotRegistered.into()),
    };
    let (code, message) = ApiError::fields(outcome);
    UnregisterBrokerResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}
