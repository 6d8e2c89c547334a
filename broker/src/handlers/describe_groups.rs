//! DescribeGroups: groups of the classic protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::context::RequestContext;
use super::shared::groups::distinct;
use crate::access::{Operation, ResourceType};
use crate::groups::classic::ClassicGroup;
use crate::groups::{Group, Outcome};

/// Before it, a group that is not found is shown as dead, with no error.
const FIRST_VERSION_WITH_NOT_FOUND: i16 = 6;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let (mut groups, dead) = (
        Vec::new(),
        DescribedGroup::default().with_group_state("Dead".into()),
    );
    for id in distinct(&request.groups) {
        let described = match find(context, id).await {
            Ok(Some(described)) => described,
            Ok(None) if context.version() < FIRST_VERSION_WITH_NOT_FOUND => dead.clone(),
            Ok(None) => (dead
                .clone()
                .with_error_code(ResponseError::GroupIdNotFound.code()))
            .with_error_message(Some("there is no classic group with that id".into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        let is_asked = request.include_authorized_operations && described.error_code == 0;
        let operations = context.operations(is_asked, ResourceType::Group, id);
        groups.push(
            described
                .with_group_id(id.clone())
                .with_authorized_operations(operations),
        );
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

async fn find(context: &RequestContext<'_>, id: &str) -> Outcome<Option<DescribedGroup>> {
    let (shard, group_id) = (
        context.group(id, Operation::Describe)?.shard()?,
        id.to_owned(),
    );
    let step = shard.run(move |shard, _| match shard.group(&group_id) {
        Some(Group::Classic(group)) => Ok(Some(describe(group))),
        _ => Ok(None),
    });
    step.await
}

fn describe(group: &ClassicGroup) -> DescribedGroup {
    let snapshot = group.snapshot();
    // During a rebalance, what the members hold and speak is about to change.
    let is_settled = group.is_stable();
    let members = snapshot.members.into_iter().map(|member| {
        let described = DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.profile.instance_id.map(Into::into))
            .with_client_id(member.profile.client_id.into())
            .with_client_host(member.profile.client_host.into());
        match is_settled {
            true => described
                .with_member_metadata(member.metadata)
                .with_member_assignment(member.assignment),
            false => described,
        }
    });
    let protocol = snapshot.protocol.filter(|_| is_settled).unwrap_or_default();
    DescribedGroup::default()
        .with_group_state(group.state().into())
        .with_protocol_type(snapshot.protocol_type.into())
        .with_protocol_data(protocol.into())
        .with_members(members.collect())
}
