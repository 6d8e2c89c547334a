//! ListGroups: those that this node coordinates. A client asks every node.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::RequestContext;

pub async fn handle(
    context: &RequestContext<'_>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let filter = |names: &[StrBytes]| {
        let names: BTreeSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
        move |name: &str| names.is_empty() || names.contains(&name.to_lowercase())
    };
    let (wants_state, wants_type) = (
        filter(&request.states_filter),
        filter(&request.types_filter),
    );
    let steps = Vec::from_iter(context.broker().groups().led_shards().iter().map(|shard| {
        shard.run(|shard, _| {
            let listed = shard.groups().map(|(id, group)| {
                let (kind, protocol_type, state) = group.summary();
                ListedGroup::default()
                    .with_group_id(GroupId(id.clone().into()))
                    .with_protocol_type(protocol_type.to_owned().into())
                    .with_group_state(state.into())
                    .with_group_type(kind.into())
            });
            Ok(Vec::from_iter(listed))
        })
    }));
    let mut response = ListGroupsResponse::default();
    for step in steps {
        match step.await {
            Ok(listed) => response.groups.extend(listed),
            Err(ResponseError::NotCoordinator) => {}
            Err(_) => response.error_code = ResponseError::CoordinatorLoadInProgress.code(),
        }
    }
    response
        .groups
        .retain(|it| wants_state(&it.group_state) && wants_type(&it.group_type));
    response
}
