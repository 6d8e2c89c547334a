//! Requests about the group `g` and partition 0 of the topic `t`.

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};

use crate::client::Client;
use crate::harness::{eventually, eventually_eq};
use crate::requests::{name, text};

/// A member's id and generation.
pub type Member<'a> = (&'a str, i32);
pub const NO_MEMBER: Member = ("", -1);

pub fn group() -> GroupId {
    GroupId(text("g"))
}

pub fn join(member_id: &str) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
    JoinGroupRequest::default()
        .with_group_id(group())
        .with_member_id(text(member_id))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol.with_metadata("wants".into())])
}

/// The leader assigns each member its own id.
pub fn sync(joined: &JoinGroupResponse) -> SyncGroupRequest {
    let shares = joined.members.iter().map(|member| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(Bytes::from(member.member_id.to_string()))
    });
    SyncGroupRequest::default()
        .with_group_id(group())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(shares.collect())
}

pub fn heartbeat((id, generation): Member) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_generation_id(generation)
}

pub fn commit((id, generation): Member, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(name("t"));
    OffsetCommitRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

pub fn fetch_offset() -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(name("t"));
    OffsetFetchRequest::default()
        .with_group_id(group())
        .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
}

impl Client {
    /// A connection to the coordinator, once that has loaded the group.
    pub fn coordinator(&mut self) -> Self {
        eventually(|| {
            let found = self.call(2, &FindCoordinatorRequest::default().with_key(text("g")));
            let port = u16::try_from(found.port).or(Err(found.error_code))?;
            let mut client = Self::connect(([127, 0, 0, 1], port).into());
            match client.call(7, &fetch_offset()).error_code {
                0 => Ok(client),
                code => Err(code),
            }
        })
    }

    /// Becomes the only member.
    pub fn join_alone(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let joined = self.call(3, request);
        assert_eq!(self.call(3, &sync(&joined)).error_code, 0, "{joined:?}");
        joined
    }

    pub fn beat(&mut self, member: Member) -> i16 {
        self.call(3, &heartbeat(member)).error_code
    }

    pub fn commit(&mut self, member: Member, offset: i64) -> i16 {
        self.call(7, &commit(member, offset)).topics[0].partitions[0].error_code
    }

    /// Waits for this node to hear of the topic.
    pub fn commit_first(&mut self, member: Member, offset: i64) {
        eventually_eq(|| self.commit(member, offset), 0);
    }

    #[track_caller]
    pub fn committed(&mut self) -> i64 {
        let fetched = self.call(7, &fetch_offset());
        assert_eq!(fetched.error_code, 0);
        fetched.topics[0].partitions[0].committed_offset
    }

    pub fn describe_group(&mut self) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![group()]);
        self.call(5, &request).groups.remove(0)
    }
}
