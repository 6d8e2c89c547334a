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
    let (groups, is_complete) = context.visible_groups().await;
    let wanted = groups
        .into_iter()
        .filter(|it| wants_state(it.state) && wants_type(it.kind));
    let listed = wanted.map(|it| {
        ListedGroup::default()
            .with_group_id(GroupId(it.id.into()))
            .with_protocol_type(it.protocol_type.into())
            .with_group_state(it.state.into())
            .with_group_type(it.kind.into())
    });
    let code = if is_complete {
        0
    } else {
        ResponseError::CoordinatorLoadInProgress.code()
    };
    ListGroupsResponse::default()
        .with_error_code(code)
        .with_groups(listed.collect())
}
