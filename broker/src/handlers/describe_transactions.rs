//! DescribeTransactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName,
};
use strandline_replicator::TransactionStatus;

use super::context::RequestContext;
use super::shared::groups::distinct;
use super::shared::transactions::{coordinator_error, phase_name};
use crate::access::Operation;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    for id in distinct(&request.transactional_ids) {
        let found = async {
            let status = context.transaction(id, Operation::Describe)?.status().await;
            status
                .map_err(|error| coordinator_error(&error, true))?
                .ok_or(ResponseError::TransactionalIdNotFound)
        };
        let state = match found.await {
            Ok(mut status) => {
                status
                    .partitions
                    .retain(|name| context.may_describe_topic(name.topic()));
                describe(status)
            }
            Err(error) => TransactionState::default().with_error_code(error.code()),
        };
        states.push(state.with_transactional_id(id.clone()));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

fn describe(status: TransactionStatus) -> TransactionState {
    let topics = status
        .partitions
        .chunk_by(|one, other| one.topic() == other.topic())
        .map(|names| {
            (TopicData::default().with_topic(TopicName(names[0].topic().to_owned().into())))
                .with_partitions(
                    names
                        .iter()
                        .map(|name| name.index().cast_signed())
                        .collect(),
                )
        });
    TransactionState::default()
        .with_transaction_state(phase_name(status.phase).into())
        .with_transaction_timeout_ms(status.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(status.started_at.unwrap_or(-1))
        .with_producer_id(status.producer.id.into())
        .with_producer_epoch(status.producer.epoch)
        .with_topics(topics.collect())
}
