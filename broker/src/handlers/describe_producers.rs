//! DescribeProducers: the producers that a replica knows.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::context::GrantedTopic;
use super::context::RequestContext;
use super::shared::numbers::wire_offset;
use crate::access::Operation;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    // A partition is described once, or a small request could ask for a vast reply.
    let (mut topics, mut seen) = (Vec::new(), BTreeSet::new());
    for topic in &request.topics {
        let indexes = topic
            .partition_indexes
            .iter()
            .filter(|&&index| seen.insert((&topic.name, index)));
        let granted = context.topic(&topic.name, Operation::Read);
        let partitions = indexes.map(|&index| {
            let mut described = PartitionResponse::default().with_partition_index(index);
            let found = (granted.as_ref().map_err(|&error| error.into()))
                .and_then(|it| producers(it, index));
            (described.error_code, described.error_message) =
                ApiError::fields(found.map(|it| described.active_producers = it));
            described
        });
        topics.push(
            TopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect()),
        );
    }
    DescribeProducersResponse::default().with_topics(topics)
}

fn producers(topic: &GrantedTopic, index: i32) -> Result<Vec<ProducerState>, ApiError> {
    let known = topic.partition(index)?.producers()?.into_iter().map(|it| {
        ProducerState::default()
            .with_producer_id(it.producer_id.into())
            .with_producer_epoch(it.epoch.into())
            .with_last_sequence(it.last_sequence.unwrap_or(-1))
            .with_last_timestamp(it.last_seen)
            .with_coordinator_epoch(it.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(it.transaction_start.map_or(-1, wire_offset))
    });
    Ok(known.collect())
}
