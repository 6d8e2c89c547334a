//! AddPartitionsToTxn. From version 4 it is what Kafka's brokers send each other.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::context::RequestContext;
use super::shared::transactions::{coordinator, coordinator_error, producer};

const FIRST_VERSION_WITH_FENCED: i16 = 2;
const FIRST_VERSION_WITH_MANY: i16 = 4;

pub async fn handle(
    context: &RequestContext<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if context.version() < FIRST_VERSION_WITH_MANY {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(add(context, &only).await);
    }
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default()
            .with_topic_results(add(context, &transaction).await);
        (response.results_by_transaction)
            .push(result.with_transactional_id(transaction.transactional_id));
    }
    response
}

/// All are added, or none.
async fn add(
    context: &RequestContext<'_>,
    asked: &AddPartitionsToTxnTransaction,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let broker = context.broker();
    let found = asked.topics.iter().flat_map(|topic| {
        (topic.partitions.iter()).map(|&index| broker.topics().partition(&topic.name, index).ok())
    });
    let found = Vec::from_iter(found);
    let outcome = match found.iter().cloned().collect::<Option<Vec<_>>>() {
        None => Err(ResponseError::OperationNotAttempted),
        Some(partitions) if partitions.is_empty() => Ok(()),
        Some(partitions) => {
            let id = coordinator(broker, &asked.transactional_id);
            let producer = producer(asked.producer_id, asked.producer_epoch);
            let guard = match asked.verify_only {
                true => id.verify_partitions(producer, &partitions),
                false => id.add_partitions(producer, &partitions),
            };
            let knows_fenced = context.version() >= FIRST_VERSION_WITH_FENCED;
            guard
                .await
                .map(drop)
                .map_err(|error| coordinator_error(&error, knows_fenced))
        }
    };
    let mut errors = found.iter().map(|it| {
        it.as_ref()
            .map_or(Some(ResponseError::UnknownTopicOrPartition), |_| {
                outcome.err()
            })
    });
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut errors)
            .map(|(&index, error)| {
                (AddPartitionsToTxnPartitionResult::default().with_partition_index(index))
                    .with_partition_error_code(error.map_or(0, |error| error.code()))
            });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
