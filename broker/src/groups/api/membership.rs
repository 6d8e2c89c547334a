//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{caller, code};
use crate::groups::Coordinator;
use crate::groups::group::{Admission, GroupRules, Join, Joined, Profile, Protocol};
use crate::groups::waiter::Outcome;
use crate::wire::Header;

/// A member's id begins with this much of its client's.
const CLIENT_ID_BYTES_MAX: usize = 255;

impl Coordinator {
    /// Joins at once. The future keeps nothing of the request alive.
    pub fn join_group(
        &self,
        request: &JoinGroupRequest,
        header: &Header,
        client: IpAddr,
    ) -> impl Future<Output = JoinGroupResponse> + use<> {
        let admission = self.admit(&request.group_id, join(request, header, client));
        let member_id = request.member_id.to_string();
        let refusal = |error: ResponseError, member_id: String| {
            JoinGroupResponse::default()
                .with_error_code(error.code())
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

    fn admit(&self, group_id: &str, join: Join) -> Outcome<Admission> {
        if group_id.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        let settings = &self.node.settings;
        let limits = GroupRules {
            initial_delay: settings.group_initial_rebalance_delay,
            min_session_timeout: settings.group_min_session_timeout,
            max_session_timeout: settings.group_max_session_timeout,
            max_members: settings.group_max_size,
        };
        self.serve(group_id, |shard, now| {
            shard.update(now, group_id, |group, room| {
                group.join(now.instant, join, &limits, room)
            })
        })
    }

    /// As with [`Self::join_group`], the future keeps nothing of the request alive.
    pub fn sync_group(
        &self,
        request: &SyncGroupRequest,
    ) -> impl Future<Output = SyncGroupResponse> + use<> {
        let (group_id, instance) = (&request.group_id, &request.group_instance_id);
        let caller = caller(&request.member_id, instance, request.generation_id);
        let assignments = (request.assignments.iter())
            .map(|share| (&*share.member_id, &*share.assignment))
            .collect();
        let answer = self.serve(group_id, |shard, now| {
            shard.update(now, group_id, |group, room| {
                group.sync(now.instant, caller, &assignments, room)
            })
        });
        async move {
            let outcome = async { answer?.wait().await }.await;
            SyncGroupResponse::default()
                .with_error_code(code(&outcome))
                .with_assignment(outcome.unwrap_or_default())
        }
    }

    pub fn heartbeat(&self, request: &HeartbeatRequest) -> HeartbeatResponse {
        let (group_id, instance) = (&request.group_id, &request.group_instance_id);
        let caller = caller(&request.member_id, instance, request.generation_id);
        let outcome = self.serve(group_id, |shard, now| {
            shard.heartbeat(now, group_id, caller)
        });
        HeartbeatResponse::default().with_error_code(code(&outcome))
    }

    pub fn leave_group(&self, request: &LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
        let group_id = &request.group_id;
        let outcome = self.serve(group_id, |shard, now| {
            shard.update(now, group_id, |group, _| {
                if version < 3 {
                    let outcome = group.leave(now.instant, &request.member_id, None);
                    return outcome.map(|()| Vec::new());
                }
                let members = request.members.iter().map(|member| {
                    let instance = member.group_instance_id.as_deref();
                    let outcome = group.leave(now.instant, &member.member_id, instance);
                    MemberResponse::default()
                        .with_member_id(member.member_id.clone())
                        .with_group_instance_id(member.group_instance_id.clone())
                        .with_error_code(code(&outcome))
                });
                Ok(members.collect())
            })
        });
        LeaveGroupResponse::default()
            .with_error_code(code(&outcome))
            .with_members(outcome.unwrap_or_default())
    }
}

/// Everything is copied, so that a member does not keep its request's frame alive.
fn join(request: &JoinGroupRequest, header: &Header, client: IpAddr) -> Join {
    let millis = |millis: i32| millis.try_into().map(Duration::from_millis).ok();
    let session_timeout = millis(request.session_timeout_ms).unwrap_or_default();
    let client_id = &header.client_id[..header.client_id.floor_char_boundary(CLIENT_ID_BYTES_MAX)];
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    Join {
        member_id: request.member_id.to_string(),
        fresh_id: format!("{client_id}-{:032x}", fastrand::u128(..)),
        can_return_with_id: header.version >= 4,
        protocol_type: request.protocol_type.to_string(),
        profile: Profile {
            instance_id: request.group_instance_id.as_deref().map(str::to_owned),
            client_id: client_id.to_owned(),
            client_host: format!("/{}", client.to_canonical()),
            session_timeout,
            // Version 0 has none.
            rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
            protocols: protocols.collect(),
        },
    }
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
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
