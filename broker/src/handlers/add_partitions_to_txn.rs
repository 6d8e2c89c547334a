//! AddPartitionsToTxn. From version 4 it is what Kafka's brokers send each other.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::context::RequestContext;
use super::shared::transactions::{coordinator, coordinator_error, producer};
use crate::access::Operation;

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
    let context = &match context.cluster(Operation::ClusterAction) {
        Ok(_) => context.widened_by_cluster(Operation::ClusterAction),
        Err(error) => return response.with_error_code(error.code()),
    };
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
    let id = coordinator(context, &asked.transactional_id);
    let found = asked.topics.iter().flat_map(|topic| {
        let granted = id
            .as_ref()
            .map_err(|&error| error)
            .and_then(|_| context.topic(&topic.name, Operation::Write));
        topic.partitions.iter().map(move |&index| {
            let partition = granted.as_ref().map_err(|&error| error)?.partition(index);
            partition.or(Err(ResponseError::UnknownTopicOrPartition))
        })
    });
    let found = Vec::from_iter(found);
    let outcome = match (id, found.iter().cloned().collect::<Result<Vec<_>, _>>()) {
        (Err(_), _) | (_, Err(_)) => Err(ResponseError::OperationNotAttempted),
        (_, Ok(partitions)) if partitions.is_empty() => Ok(()),
        (Ok(id), Ok(partitions)) => {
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
    let mut errors = found.into_iter().map(|it| it.and(outcome).err());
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
