//! OffsetCommit.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::context::RequestContext;
use super::shared::groups::Identity;
use super::shared::offsets::{Commit, topic_name};
use super::shared::partitions::TopicKey;
use crate::groups::Outcome;

const FIRST_VERSION_WITH_IDS: i16 = 10;

pub async fn handle(
    context: &RequestContext<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let (broker, mut commit) = (context.broker(), Commit::new(context.broker()));
    let mut topics = Vec::new();
    for topic in &request.topics {
        let key = TopicKey::new(
            context.version() >= FIRST_VERSION_WITH_IDS,
            &topic.name,
            topic.topic_id,
        );
        let name = topic_name(broker, key);
        let partitions = topic.partitions.iter().map(|it| {
            let index = it.partition_index;
            let code = commit.add(
                (&name, index),
                it.committed_offset,
                it.committed_leader_epoch,
                &it.committed_metadata,
            );
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        let answer = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
        topics.push(
            answer
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect()),
        );
    }
    if let Err(error) = write(context, &request, commit).await {
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| partition.error_code = error.code());
    }
    OffsetCommitResponse::default().with_topics(topics)
}

async fn write(
    context: &RequestContext<'_>,
    request: &OffsetCommitRequest,
    commit: Commit<'_>,
) -> Outcome<()> {
    let shard = context.broker().groups().shard_of(&request.group_id)?;
    let member = Identity::new(
        &request.member_id,
        &request.group_instance_id,
        request.generation_id_or_member_epoch,
    );
    let (group_id, offsets) = (request.group_id.to_string(), commit.into_offsets());
    shard
        .run(move |shard, step| shard.commit(step, &group_id, member.caller(), offsets, None))
        .await
}
