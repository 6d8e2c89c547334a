//! FindCoordinator, which also creates the coordinators' partitions on first use.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use strandline_replicator::NodeId;

use super::context::RequestContext;
use super::shared::numbers::wire_id;
use crate::access::Operation;
use crate::cluster::RunningNode;
use crate::error::ApiError;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_VERSION_WITH_MANY: i16 = 4;

type Found = Result<Option<NodeId>, ApiError>;

pub async fn handle(
    context: &RequestContext<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let has_many = context.version() >= FIRST_VERSION_WITH_MANY;
    let keys = if has_many {
        request.coordinator_keys
    } else {
        vec![request.key]
    };
    let (mut coordinators, mut shared, running) = (Vec::new(), None, context.running_nodes());
    for key in keys {
        let found = find(context, request.key_type, &key, &mut shared).await;
        coordinators.push(describe(key, found, &running));
    }
    let response = FindCoordinatorResponse::default();
    match coordinators.pop_if(|_| !has_many) {
        Some(only) => (response
            .with_error_code(only.error_code)
            .with_error_message(only.error_message))
        .with_node_id(only.node_id)
        .with_host(only.host)
        .with_port(only.port),
        None => response.with_coordinators(coordinators),
    }
}

/// `None` if its partition has no leader now. One node has all transactions, and what one key has
/// waited for in vain, the others need not: such an answer is `shared`.
async fn find(
    context: &RequestContext<'_>,
    key_type: i8,
    key: &str,
    shared: &mut Option<Found>,
) -> Found {
    let group = match key_type {
        GROUP => Some(context.group(key, Operation::Describe)?),
        TRANSACTION => context
            .transaction(key, Operation::Describe)
            .map(|_| None)?,
        other => {
            return Err(ApiError::invalid_request(format!(
                "there are no coordinators of type {other}"
            )));
        }
    };
    let found = match (&shared, &group) {
        (Some(found), _) => return found.clone(),
        (_, Some(group)) => group.partition().await.map(|it| it.status().ok()?.leader),
        (_, None) => Ok(context.transaction_coordinator().await),
    };
    let is_unavailable = found
        .as_ref()
        .is_err_and(|it| it.is(ResponseError::CoordinatorNotAvailable));
    *shared = (group.is_none() || is_unavailable).then(|| found.clone());
    found
}

fn describe(key: StrBytes, found: Found, running: &[RunningNode]) -> Coordinator {
    let leaderless = || {
        ApiError::new(
            ResponseError::CoordinatorNotAvailable,
            "its partition has no leader now",
        )
    };
    let node = found.and_then(|leader| {
        running
            .iter()
            .find(|it| Some(it.id) == leader)
            .ok_or_else(leaderless)
    });
    let coordinator = match &node {
        Ok(node) => (Coordinator::default().with_node_id(wire_id(node.id)))
            .with_host(node.address.host.clone().into())
            .with_port(node.address.port.into()),
        Err(_) => Coordinator::default()
            .with_node_id((-1).into())
            .with_port(-1),
    };
    let (code, message) = ApiError::fields(node);
    coordinator
        .with_key(key)
        .with_error_code(code)
        .with_error_message(message)
}
