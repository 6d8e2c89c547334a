//! ListPartitionReassignments: the moves that are under way.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};
use strandline_replicator::Partition;

use super::context::RequestContext;
use super::shared::numbers::wire_ids;
use crate::access::Operation;

pub async fn handle(
    context: &RequestContext<'_>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let topics = match context.cluster(Operation::Describe) {
        Ok(broker) => broker.topics(),
        Err(error) => {
            return ListPartitionReassignmentsResponse::default().with_error_code(error.code());
        }
    };
    let mut asked = BTreeMap::<_, BTreeSet<_>>::new();
    match request.topics {
        Some(named) => (named.into_iter()).for_each(|it| {
            asked
                .entry(it.name)
                .or_default()
                .extend(it.partition_indexes)
        }),
        None => asked.extend(topics.all().into_iter().map(|(name, topic)| {
            (
                TopicName(name.into()),
                (0..topic.partition_count() as i32).collect(),
            )
        })),
    }
    let moving = asked.into_iter().filter_map(|(name, indexes)| {
        let partitions = indexes
            .into_iter()
            .filter_map(|index| ongoing(&topics.partition(&name, index).ok()?));
        let partitions = Some(Vec::from_iter(partitions)).filter(|it| !it.is_empty())?;
        Some(
            OngoingTopicReassignment::default()
                .with_name(name)
                .with_partitions(partitions),
        )
    });
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(moving.collect())
}

fn ongoing(partition: &Partition) -> Option<OngoingPartitionReassignment> {
    let status = partition.status().ok()?;
    let target = status.moving_to?;
    let removing = Vec::from_iter(status.replicas.iter().filter(|node| !target.contains(node)));
    let adding = status.adding.iter().filter(|node| target.contains(node));
    let described = OngoingPartitionReassignment::default()
        .with_partition_index(partition.name().index().cast_signed())
        .with_replicas(wire_ids(target.iter().chain(removing.iter().copied())))
        .with_adding_replicas(wire_ids(adding))
        .with_removing_replicas(wire_ids(removing));
    Some(described)
}
