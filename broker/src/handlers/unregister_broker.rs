//! UnregisterBroker: forgets a node that has stopped and is no replica.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::context::RequestContext;
use super::shared::numbers::node_id;
use crate::access::Operation;
use crate::cluster::forget;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let (node, granted) = (
        node_id(request.broker_id),
        context.cluster(Operation::Alter),
    );
    let outcome = match granted {
        Ok(broker) if broker.topics().duties().contains_key(&node) => {
            let replicator = broker.replicator().clone();
            broker
                .store()
                .call(move |store| forget(&replicator, store, node))
                .await
        }
        Ok(_) => Err(ResponseError::BrokerIdNotRegistered.into()),
        Err(error) => Err(error.into()),
    };
    let (code, message) = ApiError::fields(outcome);
    UnregisterBrokerResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}
