//! DescribeTopicPartitions: topics' partitions, a page at a time (KIP-966).

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};

use super::context::RequestContext;
use super::shared::numbers::{wire_epoch, wire_id, wire_ids};
use super::shared::partitions::Placement;
use crate::access::{Operation, ResourceType};
use crate::error::ApiError;
use crate::topics::is_internal;

const PAGE_LEN_MAX: i32 = 2000;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let mut names = BTreeSet::from_iter(request.topics.into_iter().map(|topic| topic.name));
    if names.is_empty() {
        names.extend(
            context
                .visible_topics()
                .map(|it| TopicName(it.name().to_owned().into())),
        );
    }
    let cursor = request.cursor.unwrap_or_default();
    let (running, mut left) = (
        context.running_nodes(),
        request.response_partition_limit.clamp(1, PAGE_LEN_MAX),
    );
    for name in names.split_off(&cursor.topic_name).iter() {
        let resume_at = |index| {
            Cursor::default()
                .with_topic_name(name.clone())
                .with_partition_index(index)
        };
        if left == 0 {
            return response.with_next_cursor(Some(resume_at(0)));
        }
        let described =
            DescribeTopicPartitionsResponseTopic::default().with_name(Some(name.clone()));
        let granted = context.topic(name, Operation::Describe);
        let found = granted.as_ref().map_err(|&error| ApiError::from(error));
        let (granted, topic) = match found.and_then(|it| Ok((it, it.get_valid()?))) {
            Ok(both) => both,
            Err(error) => {
                response.topics.push(described.with_error_code(error.code));
                continue;
            }
        };
        let count = topic.partition_count() as i32;
        let first = if *name == cursor.topic_name {
            cursor.partition_index.clamp(0, count)
        } else {
            0
        };
        let end = count.min(first + left);
        left -= end - first;
        let partitions = (first..end).map(|index| {
            let assigned = topic.assignment.get(index as usize).unwrap_or_default();
            let placed = Placement::of(granted.partition(index).ok(), assigned, &running);
            DescribeTopicPartitionsResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(placed.leader.map_or((-1).into(), wire_id))
                .with_leader_epoch(wire_epoch(placed.epoch))
                .with_replica_nodes(wire_ids(&placed.replicas))
                .with_isr_nodes(wire_ids(&placed.isr))
                .with_eligible_leader_replicas(Some(wire_ids(&placed.eligible)))
                .with_last_known_elr(Some(Vec::new()))
                .with_offline_replicas(wire_ids(&placed.offline))
        });
        let described = described
            .with_topic_id(topic.id())
            .with_topic_authorized_operations(context.operations(true, ResourceType::Topic, name))
            .with_is_internal(is_internal(name));
        response
            .topics
            .push(described.with_partitions(partitions.collect()));
        if end < count {
            return response.with_next_cursor(Some(resume_at(end)));
        }
    }
    response
}
