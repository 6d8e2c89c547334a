use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, LeaveGroupRequest, ListGroupsRequest,
};

use super::QUICK;
use super::requests::*;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::text;

#[test]
fn two_members_share_a_generation_and_the_tools_see_them() {
    let (cluster, mut client) = Cluster::with_topic(&QUICK);
    let (mut first, mut second) = (client.coordinator(), cluster.connect(1));
    let a = first.join_alone(&join("")).member_id;

    let sent_back = second.call(5, &join(""));
    assert_eq!(sent_back.error_code, MemberIdRequired.code());
    let b = sent_back.member_id;
    let joining = second.send(5, &join(&b));
    eventually_eq(|| first.beat((&a, 1)), RebalanceInProgress.code());
    assert_eq!(first.commit((&a, 1), 5), 0);
    let (leader, follower) = (first.call(5, &join(&a)), second.receive(joining));
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));
    let syncing = second.send(3, &sync(&follower));
    assert_eq!(first.call(3, &sync(&leader)).assignment, a.as_bytes());
    assert_eq!(second.receive(syncing).assignment, b.as_bytes());
    assert_eq!(first.commit((&a, 1), 6), IllegalGeneration.code());
    assert_eq!(second.committed(), 5);

    let described = client.describe_group();
    let member = &described.members[0];
    assert_eq!(
        (&*described.group_state, described.members.len()),
        ("Stable", 2)
    );
    assert_eq!(
        (&*member.client_id, &*member.client_host),
        ("test", "/127.0.0.1")
    );
    for (state, count) in [("stable", 1), ("Empty", 0)] {
        let request = ListGroupsRequest::default().with_states_filter(vec![text(state)]);
        assert_eq!(client.call(5, &request).groups.len(), count);
    }

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group()]);
    let mut delete = || second.call(2, &delete).results[0].error_code;
    assert_eq!(delete(), NonEmptyGroup.code());
    let members = [a, b].map(|id| MemberIdentity::default().with_member_id(id));
    let leave = LeaveGroupRequest::default().with_group_id(group());
    first.call(3, &leave.with_members(members.into()));
    assert_eq!([delete(), delete()], [0, GroupIdNotFound.code()]);
    assert_eq!(&*client.describe_group().group_state, "Dead");
    assert_eq!(client.committed(), -1);
}

#[test]
fn the_oldest_versions_work() {
    let (_cluster, mut client) = Cluster::with_topic(&QUICK);
    let mut client = client.coordinator();
    let joined = client.call(0, &join(""));
    let member = (&*joined.member_id, joined.generation_id);
    assert_eq!(client.call(0, &sync(&joined)).error_code, 0);
    assert_eq!(client.call(0, &heartbeat(member)).error_code, 0);
    client.call(2, &commit(member, 9));
    let fetched = client.call(1, &fetch_offset());
    assert_eq!(fetched.topics[0].partitions[0].committed_offset, 9);
    assert_eq!(
        client.call(0, &ListGroupsRequest::default()).groups.len(),
        1
    );
    let leave = LeaveGroupRequest::default().with_group_id(group());
    let left = client.call(0, &leave.with_member_id(joined.member_id));
    assert_eq!(left.error_code, 0);
    let describe = DescribeGroupsRequest::default().with_groups(vec![group(); 1000]);
    let groups = client.call(0, &describe).groups;
    assert_eq!((groups.len(), &*groups[0].group_state), (1, "Empty"));
}

#[test]
fn a_silent_member_is_removed_and_then_its_group() {
    let settings = [&QUICK[..], &["offsets.retention.check.interval.ms=20"]].concat();
    let (_cluster, mut client) = Cluster::with_topic(&settings);
    let mut client = client.coordinator();
    let joined = client.call(3, &join("").with_session_timeout_ms(50));
    assert_eq!(joined.generation_id, 1);
    eventually_eq(|| client.describe_group().group_state, text("Dead"));
}
