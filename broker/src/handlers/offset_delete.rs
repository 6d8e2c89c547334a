//! OffsetDelete: removes a group's offsets of topics that it no longer reads.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::context::RequestContext;
use super::shared::offsets::partition_name;

pub async fn handle(
    context: &RequestContext<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let groups = context.broker().groups();
    let known = |topic: &str, index| {
        partition_name(topic, index).filter(|name| groups.log_id(name).is_some())
    };
    let names = request.topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .filter_map(|it| known(&topic.name, it.partition_index))
    });
    let (group_id, names) = (request.group_id.to_string(), names.collect());
    let still_read = async {
        groups
            .shard_of(&group_id)?
            .run(move |shard, step| shard.delete_offsets(step, &group_id, &names))
            .await
    };
    let still_read = match still_read.await {
        Ok(topics) => topics,
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            let code = match known(&topic.name, it.partition_index) {
                None => ResponseError::UnknownTopicOrPartition.code(),
                Some(name) if still_read.contains(name.topic()) => {
                    ResponseError::GroupSubscribedToTopic.code()
                }
                Some(_) => 0,
            };
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
