//! JoinGroup, of the classic protocol.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::context::RequestContext;
use super::shared::groups::stored;
use crate::access::Operation;
use crate::groups::Outcome;
use crate::groups::classic::{Admission, Join, Joined, Profile, Protocol};

const FIRST_VERSION_THAT_RETURNS_WITH_ID: i16 = 4;
const FIRST_VERSION_WITH_NULL_PROTOCOL: i16 = 7;

/// Returns once the group has the member. The future that it gives keeps nothing of the request alive.
pub async fn handle(
    context: RequestContext<'_>,
    request: JoinGroupRequest,
) -> impl Future<Output = JoinGroupResponse> + use<> {
    let admission = admit(&context, &request).await;
    let member_id = stored(&request.member_id).unwrap_or_default();
    let protocol = (context.version() < FIRST_VERSION_WITH_NULL_PROTOCOL).then(Default::default);
    let refusal = |error: ResponseError, member_id: String| {
        (JoinGroupResponse::default().with_error_code(error.code()))
            .with_protocol_name(protocol)
            .with_member_id(member_id.into())
    };
    async move {
        match admission {
            Ok(Admission::Admitted(joined)) => {
                (joined.wait().await).map_or_else(|error| refusal(error, member_id), welcome)
            }
            Ok(Admission::IdRequired(id)) => refusal(ResponseError::MemberIdRequired, id),
            Err(error) => refusal(error, member_id),
        }
    }
}

async fn admit(context: &RequestContext<'_>, request: &JoinGroupRequest) -> Outcome<Admission> {
    let group = context.group(&request.group_id, Operation::Read)?;
    if request.group_id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let shard = group.shard()?;
    let (group_id, join) = (request.group_id.to_string(), join(context, request)?);
    shard
        .run(move |shard, step| {
            shard.update(step, &group_id, |group, around| group.join(join, around))
        })
        .await
}

/// Everything is copied, so that a member does not keep its request's frame alive.
fn join(context: &RequestContext, request: &JoinGroupRequest) -> Outcome<Join> {
    let millis = |millis: i32| millis.try_into().map(Duration::from_millis).ok();
    let session_timeout = millis(request.session_timeout_ms).unwrap_or_default();
    let protocols = request.protocols.iter().map(|protocol| {
        Ok(Protocol {
            name: stored(&protocol.name)?,
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        })
    });
    // Clients know a restarted static member by its instance at the start of its id.
    let (client_id, instance_id) = (context.client_id(), request.group_instance_id.as_deref());
    let prefix = instance_id.unwrap_or(&client_id);
    Ok(Join {
        member_id: stored(&request.member_id)?,
        fresh_id: stored(&format!("{prefix}-{:032x}", fastrand::u128(..)))?,
        can_return_with_id: context.version() >= FIRST_VERSION_THAT_RETURNS_WITH_ID,
        protocol_type: stored(&request.protocol_type)?,
        profile: Profile {
            instance_id: instance_id.map(str::to_owned),
            client_id,
            client_host: context.client_host(),
            session_timeout,
            // Version 0 has none.
            rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
            protocols: protocols.collect::<Outcome<_>>()?,
        },
    })
}

fn welcome(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.profile.instance_id.map(Into::into))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
