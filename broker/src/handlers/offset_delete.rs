//! OffsetDelete: removes a group's offsets of topics that it no longer reads.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::context::GrantedTopic;
use super::context::RequestContext;
use crate::access::Operation;
use crate::groups::Outcome;

pub async fn handle(
    context: &RequestContext<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let group = match context.group(&request.group_id, Operation::Delete) {
        Ok(group) => group,
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let granted = Vec::from_iter(
        request
            .topics
            .iter()
            .map(|it| context.topic(&it.name, Operation::Read)),
    );
    let known = |topic: &Outcome<GrantedTopic>, index| {
        let log = topic.as_ref().map_err(|&error| error)?.log(index);
        log.map(|(name, _)| name)
            .ok_or(ResponseError::UnknownTopicOrPartition)
    };
    let names = request
        .topics
        .iter()
        .zip(&granted)
        .flat_map(|(topic, granted)| {
            topic
                .partitions
                .iter()
                .flat_map(|it| known(granted, it.partition_index))
        });
    let (group_id, names) = (request.group_id.to_string(), names.collect());
    let still_read = async {
        group
            .shard()?
            .run(move |shard, step| shard.delete_offsets(step, &group_id, &names))
            .await
    };
    let still_read = match still_read.await {
        Ok(topics) => topics,
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.iter().zip(&granted).map(|(topic, granted)| {
        let partitions = topic.partitions.iter().map(|it| {
            let code = match known(granted, it.partition_index) {
                Err(error) => error.code(),
                Ok(name) if still_read.contains(name.topic()) => {
                    ResponseError::GroupSubscribedToTopic.code()
                }
                Ok(_) => 0,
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
