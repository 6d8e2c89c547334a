//! OffsetCommit and OffsetFetch.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, TopicName,
};
use strandline_engine::PartitionName;

use super::{caller, code, committed};
use crate::groups::record::Committed;
use crate::groups::shard::{Now, Shard};
use crate::groups::waiter::Outcome;
use crate::groups::{Coordinator, seat};

/// Partitions by topic, each once: a request must not multiply a long note into a huge reply.
type Wanted<'a> = BTreeMap<&'a str, BTreeSet<i32>>;

impl Coordinator {
    pub async fn offset_commit(&self, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let (group_id, instance) = (&request.group_id, &request.group_instance_id);
        let generation = request.generation_id_or_member_epoch;
        let caller = caller(&request.member_id, instance, generation);

        let (now, mut offsets) = (seat::now(), BTreeMap::new());
        let mut topics = Vec::new();
        for topic in &request.topics {
            let partitions = topic.partitions.iter().map(|partition| {
                let checked = self.check_offset(now, &topic.name, partition);
                let outcome = checked.map(|(name, offset)| offsets.insert(name, offset));
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code(&outcome))
            });
            let topic = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
            topics.push(topic.with_partitions(partitions.collect()));
        }

        let write = self.serve(group_id, |shard, now| {
            shard.commit(now, group_id, caller, offsets)
        });
        if let Err(error) = committed(write, self.commit_deadline()).await {
            let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.for_each(|partition| partition.error_code = error.code());
        }
        OffsetCommitResponse::default().with_topics(topics)
    }

    fn check_offset(
        &self,
        now: Now,
        topic: &str,
        given: &OffsetCommitRequestPartition,
    ) -> Outcome<(PartitionName, Committed)> {
        let name = partition_name(topic, given.partition_index);
        let log_id = name.as_ref().and_then(|name| self.node.log_id(name));
        let (name, log_id) = (name.zip(log_id)).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let metadata = given.committed_metadata.as_deref().unwrap_or_default();
        if metadata.len() > self.node.settings.offset_metadata_max_bytes {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let committed = Committed {
            offset: given.committed_offset,
            leader_epoch: given.committed_leader_epoch,
            metadata: metadata.to_owned(),
            unix_millis: now.unix_millis,
            log_id,
        };
        Ok((name, committed))
    }

    pub async fn offset_fetch(
        &self,
        request: &OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        let asked = request.topics.as_deref().map(wanted);
        let outcome = self.live_offsets(&request.group_id, asked.as_ref()).await;
        let error_code = code(&outcome);
        let response = OffsetFetchResponse::default();
        match outcome {
            Ok(topics) => response.with_topics(topics),
            Err(_) if version >= 2 => response.with_error_code(error_code),
            // Version 1 has no error of its own.
            Err(_) => response.with_topics(fetched(asked.unwrap_or_default(), |_, _| {
                absent().with_error_code(error_code)
            })),
        }
    }

    /// One left by a deleted topic stays until the next expiry, and is never shown.
    async fn live_offsets(
        &self,
        group_id: &str,
        asked: Option<&Wanted<'_>>,
    ) -> Outcome<Vec<OffsetFetchResponseTopic>> {
        let unseen = self.serve(group_id, |shard, _| {
            let offsets = shard.offsets(group_id);
            let is_asked = |topic: &str| asked.is_none_or(|asked| asked.contains_key(topic));
            Ok((self.node).unseen(offsets.filter(|(name, _)| is_asked(name.topic()))))
        })?;
        // Clients retry this error at the same node.
        let deleted = (self.node.topics.deleted(unseen).await)
            .or(Err(ResponseError::CoordinatorLoadInProgress))?;
        let is_live = |offset: &Committed| !deleted.contains(&offset.log_id);
        self.serve(group_id, |shard, _| {
            let wanted = (asked.cloned()).unwrap_or_else(|| all(shard, group_id, is_live));
            let unreadable: BTreeSet<_> = shard.unreadable(group_id).collect();
            Ok(fetched(wanted, |topic, index| {
                let name = partition_name(topic, index);
                // Told that it has none, a consumer would start over or skip to the end.
                if name.as_ref().is_some_and(|name| unreadable.contains(name)) {
                    return absent().with_error_code(ResponseError::CorruptMessage.code());
                }
                let offset = name.and_then(|name| shard.offset(group_id, &name));
                offset
                    .filter(|offset| is_live(offset))
                    .map_or_else(absent, present)
            }))
        })
    }
}

fn all<'a>(shard: &'a Shard, group_id: &str, is_live: impl Fn(&Committed) -> bool) -> Wanted<'a> {
    let mut all = Wanted::new();
    let live = shard
        .offsets(group_id)
        .filter(|(_, offset)| is_live(offset));
    for name in live.map(|(name, _)| name).chain(shard.unreadable(group_id)) {
        let indexes = all.entry(name.topic()).or_default();
        indexes.insert(name.index().cast_signed());
    }
    all
}

fn partition_name(topic: &str, index: i32) -> Option<PartitionName> {
    PartitionName::new(topic, index.try_into().ok()?).ok()
}

fn wanted(topics: &[OffsetFetchRequestTopic]) -> Wanted<'_> {
    let mut wanted = Wanted::new();
    for topic in topics {
        let indexes = wanted.entry(&topic.name).or_default();
        indexes.extend(&topic.partition_indexes);
    }
    wanted
}

fn fetched(
    wanted: Wanted,
    find: impl Fn(&str, i32) -> OffsetFetchResponsePartition,
) -> Vec<OffsetFetchResponseTopic> {
    let topics = wanted.into_iter().map(|(topic, indexes)| {
        let partitions = (indexes.iter()).map(|&i| find(topic, i).with_partition_index(i));
        OffsetFetchResponseTopic::default()
            .with_name(TopicName(topic.to_owned().into()))
            .with_partitions(partitions.collect())
    });
    topics.collect()
}

fn absent() -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default().with_committed_offset(-1)
}

fn present(offset: &Committed) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default()
        .with_committed_offset(offset.offset)
        .with_committed_leader_epoch(offset.leader_epoch)
        .with_metadata(Some(offset.metadata.clone().into()))
}
