//! WriteTxnMarkers: how `kafka-transactions abort` ends a transaction that hangs.

use std::time::SystemTime;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use strandline_engine::{Batch, ErrorKind, Marker};
use strandline_replicator::{Acks, Partition, ProducerEpoch, TransactionPhase};

use super::context::RequestContext;
use super::shared::partitions::led;
use super::shared::transactions::producer;
use crate::access::Operation;
use crate::broker::Broker;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let operation = if context.may_on_cluster(Operation::ClusterAction) {
        Operation::ClusterAction
    } else {
        Operation::Alter
    };
    let (granted, mut markers) = (context.cluster(operation), Vec::new());
    for marker in &request.markers {
        let mut topics = Vec::new();
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &index in &topic.partition_indexes {
                let (code, _) = ApiError::fields(
                    async { abort(granted?, marker, &topic.name, index).await }.await,
                );
                partitions.push(
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code),
                );
            }
            topics.push(
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            );
        }
        markers.push(
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics),
        );
    }
    WriteTxnMarkersResponse::default().with_markers(markers)
}

/// Only the coordinator may commit, and it does not come this way.
async fn abort(
    broker: &Broker,
    asked: &WritableTxnMarker,
    topic: &str,
    index: i32,
) -> Result<(), ApiError> {
    if asked.transaction_result {
        return Err(ApiError::invalid_request("a client can only abort"));
    }
    let partition = broker.topics().partition(topic, index)?;
    led(&partition)?;
    let producer = producer(asked.producer_id, asked.producer_epoch);
    let guard = partition
        .verification_guard(producer)?
        .ok_or(ResponseError::InvalidTxnState)?;
    abort_everywhere(broker, producer, &partition).await?;
    // A later coordinator epoch than the log's would fence the markers that our coordinator writes next.
    let known = partition
        .producers()?
        .into_iter()
        .find(|it| it.producer_id == producer.id);
    let coordinator_epoch = known.and_then(|it| it.coordinator_epoch).unwrap_or(0);
    tracing::warn!(partition = %partition.name(), producer = producer.id, "a client aborts a transaction");
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as i64;
    let marker = Marker::abort(producer.id, producer.epoch, coordinator_epoch).timestamp(now);
    let submit = partition
        .submit(Batch::marker(marker), Acks::All)
        .guarded(guard);
    match async { submit.await?.await }.await {
        // The coordinator's own marker came first.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::FencedProducer
                    | ErrorKind::FencedCoordinator
                    | ErrorKind::InvalidTransactionState
            ) =>
        {
            Ok(())
        }
        written => Ok(written.map(drop)?),
    }
}

/// A transaction that the coordinator knows of does not hang. Aborted in one partition alone, it could
/// still commit in its others.
async fn abort_everywhere(
    broker: &Broker,
    producer: ProducerEpoch,
    partition: &Partition,
) -> Result<(), ApiError> {
    let replicator = broker.replicator();
    let known = (replicator.transactions().await?.into_iter())
        .find(|it| it.producer.id == producer.id && it.partitions.contains(partition.name()));
    match known {
        Some(it) if it.phase == TransactionPhase::Ongoing => {
            replicator
                .transactional_id(&it.id)
                .abort(it.producer)
                .await?;
        }
        Some(it) if it.phase == TransactionPhase::PrepareCommit => {
            return Err(ApiError::new(
                ResponseError::InvalidTxnState,
                "it has committed",
            ));
        }
        _ => {}
    }
    Ok(())
}
