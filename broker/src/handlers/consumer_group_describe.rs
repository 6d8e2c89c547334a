//! ConsumerGroupDescribe: groups of the consumer protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName,
};

use super::context::RequestContext;
use super::shared::groups::distinct;
use super::shared::operations::{ON_GROUP, if_asked};
use crate::broker::Broker;
use crate::error::ApiError;
use crate::groups::consumer::MemberState;
use crate::groups::{Group, Outcome, Partitions, TopicPartition};

pub async fn handle(
    context: &RequestContext<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in distinct(&request.group_ids) {
        let described = describe(context.broker(), id.to_string())
            .await
            .unwrap_or_else(|error| {
                let (code, message) = ApiError::fields::<()>(Err(error.into()));
                DescribedGroup::default()
                    .with_error_code(code)
                    .with_error_message(message)
            });
        groups.push(
            described
                .with_group_id(id.clone())
                .with_authorized_operations(if_asked(
                    request.include_authorized_operations,
                    ON_GROUP,
                )),
        );
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

/// A client that is told that there is no such group asks DescribeGroups next.
async fn describe(broker: &Broker, group_id: String) -> Outcome<DescribedGroup> {
    let step = broker.groups().shard_of(&group_id)?.run(move |shard, _| {
        let Some(Group::Consumer(group)) = shard.group(&group_id) else {
            return Err(ResponseError::GroupIdNotFound);
        };
        let described = DescribedGroup::default()
            .with_group_state(group.state().into())
            .with_group_epoch(group.epoch())
            .with_assignment_epoch(group.epoch())
            .with_assignor_name(group.assignor().name().into());
        Ok((
            described,
            Vec::from_iter(group.members().map(|(id, it)| (id.clone(), it.clone()))),
        ))
    });
    let (described, members) = step.await?;
    Ok(described.with_members(
        members
            .into_iter()
            .map(|(id, it)| member(broker, id, &it))
            .collect(),
    ))
}

fn member(broker: &Broker, id: String, state: &MemberState) -> Member {
    let profile = state.profile().clone();
    Member::default()
        .with_member_id(id.into())
        .with_member_epoch(state.epoch())
        .with_instance_id(profile.instance_id.map(Into::into))
        .with_rack_id(profile.rack.map(Into::into))
        .with_client_id(profile.client_id.into())
        .with_client_host(profile.client_host.into())
        .with_subscribed_topic_names(
            profile
                .topics
                .into_iter()
                .map(|name| TopicName(name.into()))
                .collect(),
        )
        .with_subscribed_topic_regex(profile.regex.map(Into::into))
        .with_assignment(assignment(broker, &state.assigned()))
        .with_target_assignment(assignment(broker, state.target()))
        .with_member_type(profile.classic_session.is_none().into())
}

fn assignment(broker: &Broker, partitions: &Partitions) -> Assignment {
    let topics = TopicPartition::by_topic(partitions)
        .into_iter()
        .filter_map(|(id, indexes)| {
            let name = TopicName(broker.topics().by_id(id).ok()?.0.into());
            Some(
                TopicPartitions::default()
                    .with_topic_id(id)
                    .with_topic_name(name)
                    .with_partitions(indexes),
            )
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
