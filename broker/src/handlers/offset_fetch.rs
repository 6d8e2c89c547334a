//! OffsetFetch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use strandline_engine::{LogId, PartitionName};

use super::context::{GrantedGroup, RequestContext, TopicKey};
use super::shared::groups::{MemberIdentity, code};
use crate::access::Operation;
use crate::groups::{Committed, Group, Offsets, Outcome, Shard, logs_of};

const FIRST_VERSION_WITH_ERROR: i16 = 2;
const FIRST_VERSION_WITH_MANY: i16 = 8;
const FIRST_VERSION_WITH_IDS: i16 = 10;

type Found = BTreeMap<PartitionName, Outcome<Committed>>;

pub async fn handle(
    context: &RequestContext<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if context.version() < FIRST_VERSION_WITH_MANY {
        return fetch_only_group(context, request).await;
    }
    // Each group and partition is answered once: a request must not multiply a long note into a huge reply.
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    for group in request.groups {
        if seen.insert(group.group_id.clone()) {
            let outcome = fetch(context, &group, request.require_stable).await;
            let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
            groups.push(
                answer
                    .with_error_code(code(&outcome))
                    .with_topics(outcome.unwrap_or_default()),
            );
        }
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// The earlier versions have the same fields in types of their own.
async fn fetch_only_group(
    context: &RequestContext<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|it| {
            OffsetFetchRequestTopics::default()
                .with_name(it.name)
                .with_partition_indexes(it.partition_indexes)
        });
        topics.collect()
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics);
    let topics = match fetch(context, &group, request.require_stable).await {
        Ok(topics) => topics,
        Err(error) if context.version() >= FIRST_VERSION_WITH_ERROR => {
            return OffsetFetchResponse::default().with_error_code(error.code());
        }
        Err(error) => Vec::from_iter(wanted(&group, false).into_iter().flatten().map(
            |(key, indexes)| describe(&key, indexes.into_iter().map(|index| (index, Err(error)))),
        )),
    };
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

/// `None` asks for all.
fn wanted(
    group: &OffsetFetchRequestGroup,
    uses_ids: bool,
) -> Option<BTreeMap<TopicKey, BTreeSet<i32>>> {
    let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in group.topics.as_ref()? {
        let key = TopicKey::new(uses_ids, &topic.name, topic.topic_id);
        wanted
            .entry(key)
            .or_default()
            .extend(&topic.partition_indexes);
    }
    Some(wanted)
}

async fn fetch(
    context: &RequestContext<'_>,
    group: &OffsetFetchRequestGroup,
    requires_stable: bool,
) -> Outcome<Vec<OffsetFetchResponseTopics>> {
    let (granted, uses_ids) = (
        context.group(&group.group_id, Operation::Describe)?,
        context.version() >= FIRST_VERSION_WITH_IDS,
    );
    let Some(wanted) = wanted(group, uses_ids) else {
        let found = Vec::from_iter(read(&granted, group, None, requires_stable).await?);
        let topics = found
            .chunk_by(|(one, _), (other, _)| one.topic() == other.topic())
            .filter_map(|all| {
                let name = all[0].0.topic();
                let topic = context
                    .may_describe_topic(name)
                    .then(|| context.topic(name, Operation::Describe))?
                    .ok()?;
                let id = if uses_ids {
                    topic.get().ok()?.id()
                } else {
                    Default::default()
                };
                let offsets = all
                    .iter()
                    .map(|(name, it)| (name.index().cast_signed(), it.clone().map(Some)));
                Some(describe(&TopicKey::new(uses_ids, name, id), offsets))
            });
        return Ok(topics.collect());
    };
    let wanted = Vec::from_iter(
        wanted
            .into_iter()
            .map(|(key, indexes)| (context.topic_by(&key, Operation::Describe), key, indexes)),
    );
    let names = wanted.iter().flat_map(|(topic, _, indexes)| {
        indexes
            .iter()
            .filter_map(move |&index| topic.as_ref().ok()?.partition_name(index))
    });
    let mut found = read(&granted, group, Some(names.collect()), requires_stable).await?;
    let topics = wanted.into_iter().map(|(topic, key, indexes)| {
        let offsets = indexes.into_iter().map(|index| {
            let name = topic
                .as_ref()
                .map(|topic| topic.partition_name(index))
                .map_err(|&error| error);
            (
                index,
                name.and_then(|name| name.and_then(|name| found.remove(&name)).transpose()),
            )
        });
        describe(&key, offsets)
    });
    Ok(topics.collect())
}

/// An offset left by a deleted topic stays until the next expiry, and is never shown.
async fn read(
    granted: &GrantedGroup<'_, '_>,
    group: &OffsetFetchRequestGroup,
    names: Option<Vec<PartitionName>>,
    requires_stable: bool,
) -> Outcome<Found> {
    let shard = granted.shard()?;
    let member = (group.member_id.as_ref()).filter(|_| group.member_epoch >= 0);
    let member = member.map(|id| MemberIdentity::new(id, &None, group.member_epoch));
    let asked = Arc::new((group.group_id.to_string(), member, names));
    let step = || {
        let asked = asked.clone();
        move |shard: &mut Shard, _: &mut _| {
            let (group_id, member, names) = &*asked;
            if let (Some(Group::Consumer(group)), Some(member)) = (shard.group(group_id), member) {
                group.admit_fetch(member.caller())?;
            }
            let none = Offsets::default();
            let offsets = shard.offsets(group_id).unwrap_or(&none);
            Ok((
                select(offsets, names.as_deref(), requires_stable),
                offsets.has_had_transactions(),
            ))
        }
    };
    // An offset that is out of date would have such a consumer write its output twice. Java's
    // always ask so, and a group without transactions need not wait for followers that are down.
    let confirms = requires_stable
        && shard
            .partition()
            .status()
            .is_ok_and(|it| it.isr.len() >= it.min_isr);
    let (mut found, has_had_transactions) = match confirms {
        true => shard.run_confirmed(step()).await?,
        false => shard.run(step()).await?,
    };
    if requires_stable && has_had_transactions && !confirms {
        (found, _) = shard.run_confirmed(step()).await?;
    }
    let logs = logs_of(
        found
            .iter()
            .filter_map(|(name, it)| Some((name, it.as_ref().ok()?))),
    );
    let deleted: BTreeSet<LogId> = granted.deleted(logs).await?;
    found.retain(|_, it| !it.as_ref().is_ok_and(|it| deleted.contains(&it.log_id)));
    Ok(found)
}

fn select(offsets: &Offsets, names: Option<&[PartitionName]>, requires_stable: bool) -> Found {
    let names = names
        .map_or_else(|| offsets.partitions(), BTreeSet::from_iter)
        .into_iter();
    let found = names.filter_map(|name| {
        Some((
            name.clone(),
            offsets.get(name, requires_stable).transpose()?.cloned(),
        ))
    });
    found.collect()
}

fn describe(
    key: &TopicKey,
    offsets: impl Iterator<Item = (i32, Outcome<Option<Committed>>)>,
) -> OffsetFetchResponseTopics {
    let partitions = offsets.map(|(index, outcome)| {
        let answer = (OffsetFetchResponsePartitions::default().with_partition_index(index))
            .with_error_code(code(&outcome));
        match outcome {
            Ok(Some(found)) => (answer.with_committed_offset(found.offset))
                .with_committed_leader_epoch(found.leader_epoch)
                .with_metadata(Some(found.metadata.into())),
            _ => answer.with_committed_offset(-1),
        }
    });
    let (name, id) = key.fields();
    (OffsetFetchResponseTopics::default().with_name(TopicName(name.to_owned().into())))
        .with_topic_id(id)
        .with_partitions(partitions.collect())
}
