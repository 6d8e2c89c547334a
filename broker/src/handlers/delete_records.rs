//! DeleteRecords: raises logs' starts.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use strandline_engine::Offset;
use strandline_replicator::{Partition, Ticket};

use super::context::GrantedTopic;
use super::context::RequestContext;
use super::context::timeout_of;
use super::shared::numbers::wire_offset;
use super::shared::partitions::led;
use crate::access::Operation;
use crate::error::ApiError;
use crate::topics::refuse_if_internal;

const HIGH_WATERMARK: i64 = -1;
/// Kafka deletes from a lone replica in no time, so clients ask with a timeout of 0. Here it takes a sync.
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
const TIMEOUT_MAX: Duration = Duration::from_secs(60);

pub async fn handle(
    context: &RequestContext<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let timeout = timeout_of(request.timeout_ms, TIMEOUT_MAX).max(TIMEOUT_MIN);
    // All begin before any is awaited, so that they share their syncs.
    let (mut begun, mut seen) = (Vec::new(), HashSet::new());
    for topic in &request.topics {
        let granted = context.topic(&topic.name, Operation::Delete);
        let partitions = topic.partitions.iter().map(|wanted| {
            let deletion = match seen.insert((&topic.name, wanted.partition_index)) {
                true => (granted.as_ref().map_err(|&error| error.into()))
                    .and_then(|it| begin_deletion(it, wanted)),
                false => Err(ApiError::new(ResponseError::InvalidRequest, "asked twice")),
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
                ticket.timeout(timeout).await?;
                Ok::<_, ApiError>(partition.bounds()?.start)
            };
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(index);
            partitions.push(match start.await {
                Ok(start) => answer.with_low_watermark(wire_offset(start)),
                Err(error) => answer.with_low_watermark(-1).with_error_code(error.code),
            });
        }
        let topic = DeleteRecordsTopicResult::default().with_name(name);
        topics.push(topic.with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

fn begin_deletion(
    topic: &GrantedTopic,
    wanted: &DeleteRecordsPartition,
) -> Result<(Partition, Ticket<()>), ApiError> {
    refuse_if_internal(topic.name())?;
    let partition = topic.partition(wanted.partition_index)?;
    if !led(&partition)?.config.get_cleanup().deletes() {
        let message = "the topic's cleanup.policy does not include delete";
        return Err(ApiError::new(ResponseError::PolicyViolation, message));
    }
    let start = match wanted.offset {
        HIGH_WATERMARK => partition.bounds()?.high_watermark,
        offset => (offset.try_into().map(Offset::new))
            .map_err(|_| ApiError::new(ResponseError::OffsetOutOfRange, "it is negative"))?,
    };
    let ticket = partition.delete_before(start);
    Ok((partition, ticket))
}
