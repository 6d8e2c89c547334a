//! ListTransactions. A client asks every node, and only the coordinator's has any.

use std::collections::BTreeSet;
use std::time::SystemTime;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, TransactionalId,
};

use super::context::RequestContext;
use super::shared::transactions::{PHASES, coordinator_error, phase_name};
use crate::groups::consumer::compile;

/// Kafka has these too, and a transaction here is never in them.
const OTHER_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(
    context: &RequestContext<'_>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let mut states = BTreeSet::from_iter(request.state_filters);
    let is_known =
        |name: &str| OTHER_STATES.contains(&name) || PHASES.iter().any(|(_, known)| *known == name);
    let unknown = states
        .iter()
        .filter(|name| !is_known(name))
        .cloned()
        .collect();
    let response = ListTransactionsResponse::default().with_unknown_state_filters(unknown);
    let pattern = request
        .transactional_id_pattern
        .as_deref()
        .filter(|it| !it.is_empty());
    let Ok(pattern) = pattern.map(compile).transpose() else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    states.retain(|name| is_known(name));
    let wants_all = response.unknown_state_filters.is_empty() && states.is_empty();
    let all = match context.visible_transactions().await {
        Ok(all) => all,
        Err(error) => return response.with_error_code(coordinator_error(&error, true).code()),
    };
    let producers = BTreeSet::from_iter(request.producer_id_filters.iter().map(|id| id.0));
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as i64;
    let wanted = all.into_iter().filter(|it| {
        (wants_all || states.iter().any(|name| &**name == phase_name(it.phase)))
            && (producers.is_empty() || producers.contains(&it.producer.id))
            && (request.duration_filter < 0
                || it
                    .started_at
                    .is_some_and(|at| now - at > request.duration_filter))
            && pattern
                .as_ref()
                .is_none_or(|pattern| pattern.is_match(it.id.as_bytes()))
    });
    let listed = wanted.map(|it| {
        TransactionState::default()
            .with_transactional_id(TransactionalId(it.id.into()))
            .with_producer_id(it.producer.id.into())
            .with_transaction_state(phase_name(it.phase).into())
    });
    response.with_transaction_states(listed.collect())
}
