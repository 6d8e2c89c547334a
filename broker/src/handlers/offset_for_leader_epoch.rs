//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer notices a truncation.

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use strandline_engine::{Epoch, Offset};

use super::context::GrantedTopic;
use super::context::RequestContext;
use super::shared::numbers::{wire_epoch, wire_offset};
use super::shared::partitions::{fenced, led};
use crate::access::Operation;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let context = context.widened_by_cluster(Operation::ClusterAction);
    let topics = request.topics.into_iter().map(|topic| {
        let granted = context.topic(&topic.topic, Operation::Describe);
        let partitions = topic.partitions.iter().map(|wanted| {
            let answer = EpochEndOffset::default().with_partition(wanted.partition);
            match (granted.as_ref().map_err(|&error| error.into()))
                .and_then(|it| epoch_end(it, wanted))
            {
                Ok(Some((epoch, end))) => answer
                    .with_leader_epoch(wire_epoch(Some(epoch)))
                    .with_end_offset(wire_offset(end)),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn epoch_end(
    topic: &GrantedTopic,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<(Epoch, Offset)>, ApiError> {
    let partition = fenced(
        topic.partition(wanted.partition)?,
        wanted.current_leader_epoch,
    );
    match wanted.leader_epoch.try_into() {
        Ok(epoch) => Ok(partition.end_of_epoch(Epoch::new(epoch))?),
        Err(_) => led(&partition).map(|_| None),
    }
}
