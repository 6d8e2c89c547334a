//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords: questions about a log's ends.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse,
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};
use strandline_engine::{Epoch, Isolation, Offset};
use strandline_replicator::{Partition, Ticket};

use super::broker::{Broker, isolation, led, wire_epoch, wire_offset};
use super::patience;
use crate::refusal::Refusal;
use crate::topics::refuse_if_internal;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const DELETION_PATIENCE_MAX: Duration = Duration::from_secs(60);

pub async fn list(
    broker: &Broker,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let isolation = isolation(request.isolation_level);
    let (mut topics, mut seen) = (Vec::new(), HashSet::new());
    for topic in &request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let found = match seen.insert((&topic.name, wanted.partition_index)) {
                true => (look_up(broker, &topic.name, wanted, isolation).await)
                    .map_err(|refusal| refusal.code),
                false => Err(ResponseError::InvalidRequest.code()),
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
    broker: &Broker,
    topic: &str,
    wanted: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<ListOffsetsPartitionResponse, Refusal> {
    let partition = broker.fenced(topic, wanted.partition_index, wanted.current_leader_epoch)?;
    let status = led(&partition)?;
    let none = ListOffsetsPartitionResponse::default();
    let (offset, timestamp, epoch) = match wanted.timestamp {
        EARLIEST => (partition.bounds()?.start, -1, None),
        LATEST => (partition.latest_offset(isolation)?, -1, status.epoch),
        millis @ 0.. => match partition.offset_at_time(millis, isolation).await? {
            Some(found) => (found.offset, found.timestamp, found.epoch),
            None => return Ok(none),
        },
        other => {
            let message = format!("the timestamp {other} needs a later version of ListOffsets");
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
    };
    Ok(none
        .with_offset(wire_offset(offset))
        .with_timestamp(timestamp)
        .with_leader_epoch(wire_epoch(epoch)))
}

pub fn epoch_ends(
    broker: &Broker,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let answer = EpochEndOffset::default().with_partition(wanted.partition);
            match epoch_end(broker, &topic.topic, wanted) {
                Ok(Some((epoch, end))) => answer
                    .with_leader_epoch(wire_epoch(Some(epoch)))
                    .with_end_offset(wire_offset(end)),
                Ok(None) => answer,
                Err(refusal) => answer.with_error_code(refusal.code),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn epoch_end(
    broker: &Broker,
    topic: &str,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<(Epoch, Offset)>, Refusal> {
    let partition = broker.fenced(topic, wanted.partition, wanted.current_leader_epoch)?;
    match wanted.leader_epoch.try_into() {
        Ok(epoch) => Ok(partition.end_of_epoch(Epoch::new(epoch))?),
        Err(_) => led(&partition).map(|_| None),
    }
}

pub async fn delete_records(
    broker: &Broker,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let patience = patience(request.timeout_ms, DELETION_PATIENCE_MAX);
    // All begin before any is awaited, so that they share their syncs.
    let (mut begun, mut seen) = (Vec::new(), HashSet::new());
    for topic in &request.topics {
        let partitions = topic.partitions.iter().map(|wanted| {
            let deletion = match seen.insert((&topic.name, wanted.partition_index)) {
                true => begin_deletion(broker, &topic.name, wanted),
                false => Err(Refusal::new(ResponseError::InvalidRequest, "asked twice")),
            };
            (wanted.partition_index, deletion)
        });
        begun.push((topic.name.clone(), Vec::from_iter(partitions)));
    }
    let mut topics = Vec::new();
    for (name, deletions) in begun {
        let mut partitions = Vec::new();
        for (index, deletion) in deletions {
            let start = async {
                let (partition, ticket) = deletion?;
                ticket.timeout(patience).await?;
                Ok::<_, Refusal>(partition.bounds()?.start)
            };
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(index);
            partitions.push(match start.await {
                Ok(start) => answer.with_low_watermark(wire_offset(start)),
                Err(refusal) => answer.with_low_watermark(-1).with_error_code(refusal.code),
            });
        }
        let topic = DeleteRecordsTopicResult::default().with_name(name);
        topics.push(topic.with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

fn begin_deletion(
    broker: &Broker,
    topic: &str,
    wanted: &DeleteRecordsPartition,
) -> Result<(Partition, Ticket<()>), Refusal> {
    refuse_if_internal(topic)?;
    let partition = broker.topics.partition(topic, wanted.partition_index)?;
    if !led(&partition)?.config.get_cleanup().deletes() {
        let message = "the topic's cleanup.policy does not include delete";
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    let start = match wanted.offset {
        LATEST => partition.bounds()?.high_watermark,
        offset => (offset.try_into().map(Offset::new))
            .map_err(|_| Refusal::new(ResponseError::OffsetOutOfRange, "it is negative"))?,
    };
    let ticket = partition.delete_before(start);
    Ok((partition, ticket))
}
