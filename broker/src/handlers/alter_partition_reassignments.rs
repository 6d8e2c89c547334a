//! AlterPartitionReassignments: begins or cancels moves of replicas.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use strandline_replicator::{NodeId, Partition};

use super::context::RequestContext;
use super::shared::numbers::node_ids;
use super::shared::reassignments::{begin, original_replicas, target};
use crate::access::Operation;
use crate::broker::Broker;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let (broker, may_resize) = match context.cluster(Operation::Alter) {
        Ok(broker) => (broker, request.allow_replication_factor_change),
        Err(error) => {
            return AlterPartitionReassignmentsResponse::default().with_error_code(error.code());
        }
    };
    let mut responses = Vec::new();
    for topic in request.topics {
        let mut moves = Vec::new();
        let checked = Vec::from_iter(topic.partitions.iter().map(|asked| {
            check(broker, &topic.name, asked, may_resize).map(|checked| moves.push(checked))
        }));
        let mut begun = begin(broker, moves).await.into_iter();
        let partitions = topic
            .partitions
            .iter()
            .zip(checked)
            .map(|(asked, checked)| {
                let (code, message) =
                    ApiError::fields(checked.and_then(|()| begun.next().unwrap_or(Ok(()))));
                (ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index))
                .with_error_code(code)
                .with_error_message(message)
            });
        let response = ReassignableTopicResponse::default().with_partitions(partitions.collect());
        responses.push(response.with_name(topic.name));
    }
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_message(None)
        .with_responses(responses)
}

fn check(
    broker: &Broker,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<(Partition, Vec<NodeId>), ApiError> {
    let partition = broker.topics().partition(topic, asked.partition_index)?;
    let status = partition.status()?;
    let to = target(broker, &status, asked.replicas.as_deref().map(node_ids))?;
    let count = status
        .moving_to
        .as_ref()
        .map_or_else(|| original_replicas(&status).len(), Vec::len);
    if !may_resize && asked.replicas.is_some() && to.len() != count {
        let message = format!(
            "the request would change the replication factor from {count} to {}",
            to.len()
        );
        return Err(ApiError::new(
            ResponseError::InvalidReplicationFactor,
            message,
        ));
    }
    Ok((partition, to))
}
