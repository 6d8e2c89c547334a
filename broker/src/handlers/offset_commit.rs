//! OffsetCommit.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::context::{GrantedGroup, RequestContext, TopicKey};
use super::shared::groups::MemberIdentity;
use super::shared::offsets::{Commit, fail};
use crate::access::Operation;
use crate::groups::Outcome;

const FIRST_VERSION_WITH_IDS: i16 = 10;

pub async fn handle(
    context: &RequestContext<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let granted = context.group(&request.group_id, Operation::Read);
    let mut commit = Commit::new(context);
    let mut topics = Vec::new();
    for topic in &request.topics {
        let key = TopicKey::new(
            context.version() >= FIRST_VERSION_WITH_IDS,
            &topic.name,
            topic.topic_id,
        );
        let found = granted
            .as_ref()
            .map_err(|&error| error)
            .and_then(|_| context.topic_by(&key, Operation::Read));
        let partitions = topic.partitions.iter().map(|it| {
            let index = it.partition_index;
            let code = commit.add(
                (&found, index),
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
    if let Err(error) = async { write(granted?, &request, commit).await }.await {
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| fail(&mut partition.error_code, error));
    }
    OffsetCommitResponse::default().with_topics(topics)
}

async fn write(
    group: GrantedGroup<'_, '_>,
    request: &OffsetCommitRequest,
    commit: Commit,
) -> Outcome<()> {
    let shard = group.shard()?;
    let member = MemberIdentity::new(
        &request.member_id,
        &request.group_instance_id,
        request.generation_id_or_member_epoch,
    );
    let (group_id, offsets) = (request.group_id.to_string(), commit.into_offsets());
    shard
        .run(move |shard, step| shard.commit(step, &group_id, member.caller(), offsets, None))
        .await
}
