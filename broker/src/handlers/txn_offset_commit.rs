//! TxnOffsetCommit: offsets that count only if their transaction commits.

use std::slice;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use strandline_replicator::TransactionalId;

use super::context::{GrantedGroup, RequestContext, TopicKey};
use super::shared::groups::MemberIdentity;
use super::shared::offsets::{Commit, fail};
use super::shared::transactions::{producer, verify};
use crate::access::Operation;
use crate::groups::Outcome;

/// From here on, the commit adds the group's partition to its transaction (KIP-890).
const FIRST_VERSION_THAT_ADDS: i16 = 5;
const FIRST_VERSION_WITH_IDS: i16 = 6;

pub async fn handle(
    context: &RequestContext<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let granted = context
        .transaction(&request.transactional_id, Operation::Write)
        .and_then(|id| Ok((id, context.group(&request.group_id, Operation::Read)?)));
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
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        let answer = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
        topics.push(
            answer
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect()),
        );
    }
    if let Err(error) = async { write(context, granted?, &request, commit).await }.await {
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| fail(&mut partition.error_code, error));
    }
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn write(
    context: &RequestContext<'_>,
    (id, group): (TransactionalId, GrantedGroup<'_, '_>),
    request: &TxnOffsetCommitRequest,
    commit: Commit,
) -> Outcome<()> {
    let (shard, producer) = (
        group.shard()?,
        producer(request.producer_id, request.producer_epoch),
    );
    let guard = match shard.partition().verification_guard(producer) {
        Ok(Some(guard)) => guard,
        Ok(None) => {
            let (partitions, adds) = (
                slice::from_ref(shard.partition()),
                context.version() >= FIRST_VERSION_THAT_ADDS,
            );
            verify(&id, producer, partitions, adds).await?
        }
        Err(_) => return Err(ResponseError::NotCoordinator),
    };
    let member = MemberIdentity::new(
        &request.member_id,
        &request.group_instance_id,
        request.generation_id_or_member_epoch,
    );
    let (group_id, offsets) = (request.group_id.to_string(), commit.into_offsets());
    let step = shard.run(move |shard, step| {
        shard.commit(
            step,
            &group_id,
            member.caller(),
            offsets,
            Some((producer, guard)),
        )
    });
    // Producers know only the classic protocol's error for a member that is behind.
    step.await.map_err(|error| match error {
        ResponseError::StaleMemberEpoch => ResponseError::IllegalGeneration,
        _ => error,
    })
}
