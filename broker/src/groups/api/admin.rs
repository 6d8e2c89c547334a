//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{code, committed};
use crate::groups::Coordinator;
use crate::groups::group::Group;

const GROUP_TYPE: &str = "classic";

impl Coordinator {
    /// The groups that this node coordinates. A client asks every node.
    pub fn list_groups(&self, request: &ListGroupsRequest) -> ListGroupsResponse {
        let filter = |names: &[StrBytes]| {
            let names: BTreeSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
            move |name: &str| names.is_empty() || names.contains(&name.to_lowercase())
        };
        let wants_state = filter(&request.states_filter);
        let mut response = ListGroupsResponse::default();
        if !filter(&request.types_filter)(GROUP_TYPE) {
            return response;
        }
        for seat in self.seats() {
            let outcome = seat.serve(|shard, _| {
                let wanted = shard.groups().filter(|(_, g)| wants_state(g.state()));
                (response.groups).extend(wanted.map(|(id, group)| listed(id, group)));
                Ok(())
            });
            if outcome == Err(ResponseError::CoordinatorLoadInProgress) {
                response.error_code = code(&outcome);
            }
        }
        response
    }

    pub fn describe_groups(&self, request: &DescribeGroupsRequest) -> DescribeGroupsResponse {
        let groups = distinct(&request.groups).map(|id| {
            let outcome = self.serve(id, |shard, _| Ok(described(shard.group(id))));
            let error_code = code(&outcome);
            let described = outcome.unwrap_or_default().with_error_code(error_code);
            described.with_group_id(id.clone())
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }

    pub async fn delete_groups(&self, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
        let deadline = self.commit_deadline();
        let writes: Vec<_> = distinct(&request.groups_names)
            .map(|id| (id, self.serve(id, |shard, _| shard.delete(id))))
            .collect();
        let mut results = Vec::new();
        for (id, write) in writes {
            let outcome = committed(write, deadline).await;
            let result = DeletableGroupResult::default().with_group_id(id.clone());
            results.push(result.with_error_code(code(&outcome)));
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}

/// A request must not multiply a large group into a huge reply.
fn distinct(ids: &[GroupId]) -> impl Iterator<Item = &GroupId> {
    let mut seen = BTreeSet::new();
    ids.iter().filter(move |&id| seen.insert(id))
}

fn listed(id: &str, group: &Group) -> ListedGroup {
    ListedGroup::default()
        .with_group_id(GroupId(id.to_owned().into()))
        .with_protocol_type(group.protocol_type().to_owned().into())
        .with_group_state(group.state().into())
        .with_group_type(GROUP_TYPE.into())
}

fn described(group: Option<&Group>) -> DescribedGroup {
    let Some(group) = group else {
        return DescribedGroup::default().with_group_state("Dead".into());
    };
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
