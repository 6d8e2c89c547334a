//! The subscriptions and assignments that consumers embed in the classic protocol.

use bytes::Bytes;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::Encodable;

use super::member::{MemberProfile, Partitions, TopicPartition};
use crate::groups::classic::Profile;
use crate::groups::rules::TopicSource;
use crate::wire::decode_embedded;

/// A classic member's profile, and the partitions that it says it reads.
pub fn subscription(
    classic: &Profile,
    metadata: &Bytes,
    source: &dyn TopicSource,
) -> Option<(MemberProfile, Partitions)> {
    let given: ConsumerProtocolSubscription = decode_embedded(metadata)?;
    let profile = MemberProfile {
        instance_id: classic.instance_id.clone(),
        rack: given.rack_id.as_deref().map(str::to_owned),
        client_id: classic.client_id.clone(),
        client_host: classic.client_host.clone(),
        rebalance_timeout: classic.rebalance_timeout,
        topics: given.topics.iter().map(ToString::to_string).collect(),
        classic_session: Some(classic.session_timeout),
        ..MemberProfile::default()
    };
    let owned = given
        .owned_partitions
        .iter()
        .map(|it| (&it.topic, &it.partitions));
    Some((profile, by_id(owned, source)))
}

/// `None` if it carries data of the client's own assignor, which ours could not give it.
pub fn assignment(bytes: &Bytes, source: &dyn TopicSource) -> Option<Partitions> {
    if bytes.is_empty() {
        return Some(Partitions::new());
    }
    let given: ConsumerProtocolAssignment = decode_embedded(bytes)?;
    let assigned = given
        .assigned_partitions
        .iter()
        .map(|it| (&it.topic, &it.partitions));
    (given.user_data.as_ref().is_none_or(Bytes::is_empty)).then(|| by_id(assigned, source))
}

/// Those of `partitions` that are of the topics `names`, in version 0, which every consumer reads.
pub fn encode_assignment<'a>(
    partitions: &Partitions,
    names: impl IntoIterator<Item = &'a String>,
    source: &dyn TopicSource,
) -> Bytes {
    let mut indexes = TopicPartition::by_topic(partitions);
    let topics = names.into_iter().filter_map(|name| {
        let indexes = indexes.remove(&source.shape(name)?.id)?;
        let topic = AssignedTopic::default().with_topic(TopicName(name.clone().into()));
        Some(topic.with_partitions(indexes))
    });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let mut bytes = vec![0, 0];
    (assignment.encode(&mut bytes, 0)).expect("a topic's name is short, and no field is newer");
    bytes.into()
}

fn by_id<'a>(
    topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
    source: &dyn TopicSource,
) -> Partitions {
    let known = topics.filter_map(|(name, indexes)| Some((source.shape(name)?, indexes)));
    let each = known.flat_map(|(topic, indexes)| {
        let indexes = indexes
            .iter()
            .filter(move |index| (0..topic.partitions).contains(index));
        indexes.map(move |&index| TopicPartition::new(topic.id, index))
    });
    each.collect()
}
