//! Changing what the cluster as a whole keeps in the store: users, ACLs, quotas and settings.

use kafka_protocol::ResponseError;
use strandline_replicator::store::{MetadataStore, Version};
use tokio::time::timeout;

use super::edits::SETTLING_MAX;
use crate::access::Operation;
use crate::broker::Broker;
use crate::error::ApiError;
use crate::handlers::context::RequestContext;

/// The most ACLs, users or entities in one request, as in Kafka.
const ITEMS_MAX: usize = 10_000;

/// For a request about so many `items`.
pub fn cluster<'a>(
    context: &RequestContext<'a>,
    operation: Operation,
    items: usize,
) -> Result<&'a Broker, ApiError> {
    let broker = context.cluster(operation)?;
    match items <= ITEMS_MAX {
        true => Ok(broker),
        false => Err(ApiError::new(
            ResponseError::PolicyViolation,
            format!("a request may name at most {ITEMS_MAX}"),
        )),
    }
}

/// The same for one about ACLs, which would only mislead on a node that checks none.
pub fn acls<'a>(
    context: &RequestContext<'a>,
    operation: Operation,
    items: usize,
) -> Result<&'a Broker, ApiError> {
    let broker = cluster(context, operation, items)?;
    match broker.settings().has_authorizer {
        true => Ok(broker),
        false => Err(ApiError::new(
            ResponseError::SecurityDisabled,
            "authorizer.class.name is not set on this broker",
        )),
    }
}

/// Makes a `change`, and waits until this node goes by it.
pub async fn store<T: Send + 'static>(
    broker: &Broker,
    change: impl FnOnce(&dyn MetadataStore) -> Result<(T, Version), ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let (outcome, version) = broker.store().call(change).await?;
    // It is stored, whether or not this node has seen that in time.
    let _ = timeout(SETTLING_MAX, broker.topics().follow_to(version)).await;
    Ok(outcome)
}
