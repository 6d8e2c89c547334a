//! LeaveGroup, by a member of the classic protocol or by an operator.

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::context::RequestContext;
use super::shared::groups::code;
use crate::access::Operation;

const FIRST_VERSION_WITH_MANY: i16 = 3;

pub async fn handle(
    context: &RequestContext<'_>,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let has_many = context.version() >= FIRST_VERSION_WITH_MANY;
    let outcome = async {
        let shard = context.group(&request.group_id, Operation::Read)?.shard()?;
        let step = shard.run(move |shard, step| {
            shard.update(step, &request.group_id, |group, around| {
                if !has_many {
                    return group
                        .leave(around.now, &request.member_id, None)
                        .map(|()| Vec::new());
                }
                let members = request.members.into_iter().map(|member| {
                    let outcome = group.leave(
                        around.now,
                        &member.member_id,
                        member.group_instance_id.as_deref(),
                    );
                    MemberResponse::default()
                        .with_member_id(member.member_id)
                        .with_group_instance_id(member.group_instance_id)
                        .with_error_code(code(&outcome))
                });
                Ok(members.collect())
            })
        });
        step.await
    };
    let outcome = outcome.await;
    LeaveGroupResponse::default()
        .with_error_code(code(&outcome))
        .with_members(outcome.unwrap_or_default())
}
