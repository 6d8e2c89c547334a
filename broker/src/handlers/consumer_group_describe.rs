//! ConsumerGroupDescribe: groups of the consumer protocol.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName,
};
use uuid::Uuid;

use super::context::RequestContext;
use super::shared::groups::distinct;
use crate::access::{Operation, ResourceType};
use crate::error::ApiError;
use crate::groups::consumer::MemberState;
use crate::groups::{Group, Outcome, Partitions, TopicPartition};

pub async fn handle(
    context: &RequestContext<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in distinct(&request.group_ids) {
        let described = describe(context, id).await.unwrap_or_else(|error| {
            let (code, message) = ApiError::fields::<()>(Err(error.into()));
            DescribedGroup::default()
                .with_error_code(code)
                .with_error_message(message)
        });
        let is_asked = request.include_authorized_operations && described.error_code == 0;
        let operations = context.operations(is_asked, ResourceType::Group, id);
        groups.push(
            described
                .with_group_id(id.clone())
                .with_authorized_operations(operations),
        );
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

/// A client that is told that there is no such group asks DescribeGroups next.
async fn describe(context: &RequestContext<'_>, id: &str) -> Outcome<DescribedGroup> {
    let (granted, group_id) = (context.group(id, Operation::Describe)?, id.to_owned());
    let step = granted.shard()?.run(move |shard, _| {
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
    let names = members.iter().flat_map(|(_, it)| &it.profile().topics);
    BTreeSet::from_iter(names)
        .into_iter()
        .try_for_each(|name| context.require_on_topic(name, Operation::Describe))?;
    // A regular expression can have given it topics that this client may not know of.
    let name_of = |id| {
        granted
            .topic_name(id)
            .filter(|name| context.may_describe_topic(name))
    };
    Ok(described.with_members(
        members
            .into_iter()
            .map(|(id, it)| member(&name_of, id, &it))
            .collect(),
    ))
}

fn member(name_of: &impl Fn(Uuid) -> Option<String>, id: String, state: &MemberState) -> Member {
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
        .with_assignment(assignment(name_of, &state.assigned()))
        .with_target_assignment(assignment(name_of, state.target()))
        .with_member_type(profile.classic_session.is_none().into())
}

fn assignment(name_of: &impl Fn(Uuid) -> Option<String>, partitions: &Partitions) -> Assignment {
    let topics = TopicPartition::by_topic(partitions)
        .into_iter()
        .filter_map(|(id, indexes)| {
            let name = TopicName(name_of(id)?.into());
            Some(
                TopicPartitions::default()
                    .with_topic_id(id)
                    .with_topic_name(name)
                    .with_partitions(indexes),
            )
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
