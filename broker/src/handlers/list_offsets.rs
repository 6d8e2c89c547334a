//! ListOffsets: where a log begins and ends, and where a time lies in it.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use strandline_engine::Isolation;

use super::context::GrantedTopic;
use super::context::RequestContext;
use super::shared::numbers::{isolation, wire_epoch, wire_offset};
use super::shared::partitions::{fenced, led};
use crate::access::Operation;
use crate::error::ApiError;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const GREATEST_TIMESTAMP: i64 = -3;
/// These three are of tiered storage, and all of a log is local here.
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_TO_UPLOAD: i64 = -6;

pub async fn handle(
    context: &RequestContext<'_>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let version = context.version();
    let isolation = isolation(request.isolation_level);
    let (mut topics, mut seen) = (Vec::new(), HashSet::new());
    for topic in &request.topics {
        let (granted, mut partitions) =
            (context.topic(&topic.name, Operation::Describe), Vec::new());
        for wanted in &topic.partitions {
            let found = match (&granted, seen.insert((&topic.name, wanted.partition_index))) {
                (Err(error), _) => Err(error.code()),
                (Ok(topic), true) => {
                    (look_up(topic, wanted, isolation).await).map_err(|error| error.code)
                }
                (_, false) => Err(ResponseError::InvalidRequest.code()),
            };
            let answer = ListOffsetsPartitionResponse::default();
            let mut answer = found.unwrap_or_else(|code| answer.with_error_code(code));
            if version < 4 {
                answer.leader_epoch = -1;
            }
            if version < 5 && answer.error_code == ResponseError::OffsetNotAvailable.code() {
                answer.error_code = ResponseError::LeaderNotAvailable.code();
            }
            partitions.push(answer.with_partition_index(wanted.partition_index));
        }
        let topic = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        topics.push(topic.with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn look_up(
    topic: &GrantedTopic<'_>,
    wanted: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<ListOffsetsPartitionResponse, ApiError> {
    let partition = fenced(
        topic.partition(wanted.partition_index)?,
        wanted.current_leader_epoch,
    );
    let status = led(&partition)?;
    let none = ListOffsetsPartitionResponse::default();
    let (offset, timestamp, epoch) = match wanted.timestamp {
        EARLIEST | EARLIEST_LOCAL => (partition.bounds()?.start, -1, None),
        LATEST_TIERED | EARLIEST_TO_UPLOAD => return Ok(none),
        GREATEST_TIMESTAMP => match partition.max_timestamp(isolation).await? {
            Some(found) => (found.offset, found.timestamp, found.epoch),
            None => return Ok(none),
        },
        LATEST => (partition.latest_offset(isolation)?, -1, status.epoch),
        millis @ 0.. => match partition.offset_at_time(millis, isolation).await? {
            Some(found) => (found.offset, found.timestamp, found.epoch),
            None => return Ok(none),
        },
        other => {
            let message = format!("the timestamp {other} has no meaning");
            return Err(ApiError::new(ResponseError::UnsupportedVersion, message));
        }
    };
    Ok(none
        .with_offset(wire_offset(offset))
        .with_timestamp(timestamp)
        .with_leader_epoch(wire_epoch(epoch)))
}
