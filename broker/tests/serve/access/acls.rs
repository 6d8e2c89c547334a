//! Managing ACLs, and what a change does to the clients that are connected.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, CreateAclsRequest, DeleteAclsRequest, DeleteTopicsRequest,
};

use super::Site;
use super::requests::{TOPIC_DENIED, acl, all_acls};
use crate::groups::requests::group;
use crate::harness::{Cluster, eventually};
use crate::requests::{batch, fetch, fetched, metadata, name, text, values};

#[test]
fn acls_are_checked_listed_and_deleted_by_filter() {
    let mut site = Site::start(&[]);
    let rules = [
        "allow ann read topic t",
        "deny ann write topic t..",
        "allow bob read topic *",
        "allow bob read topic u",
    ];
    site.admin.add_acls(&[rules, rules].concat());
    assert_eq!(site.admin.count_acls(), 4);
    let bad = [
        acl("allow ann read cluster other"),
        acl("deny ann read topic t localhost"),
        acl(rules[0]).with_principal(text("ann")),
        acl(rules[0]).with_operation(1),
    ];
    let refused = site
        .admin
        .call(3, &CreateAclsRequest::default().with_creations(bad.into()))
        .results;
    assert_eq!(
        Vec::from_iter(refused.iter().map(|it| it.error_code)),
        [42; 4]
    );

    let bearing_on_t = all_acls()
        .with_resource_name_filter(Some(text("t")))
        .with_pattern_type_filter(2);
    assert_eq!(site.admin.call(1, &bearing_on_t).resources.len(), 3);
    let of_bob = DeleteAclsFilter::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(Some(text("User:bob")))
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1);
    let deleted = site
        .admin
        .call(3, &DeleteAclsRequest::default().with_filters(vec![of_bob]))
        .filter_results;
    assert_eq!(
        (deleted[0].matching_acls.len(), site.admin.count_acls()),
        (2, 2)
    );
    assert_eq!(site.login("bob").read("t", 0).error_code, TOPIC_DENIED);

    assert_eq!(
        Cluster::start(1, &[])
            .connect(1)
            .call(3, &all_acls())
            .error_code,
        54
    );
}

#[test]
fn a_fetch_session_and_a_long_poll_get_nothing_after_a_denial() {
    let mut site = Site::start(&[]);
    site.admin.add_acls(&["allow ann read topic t"]);
    site.admin.append("t", "before");
    let mut ann = site.login("ann");
    let opened = ann.call(11, &fetch("t", 0, 1).with_session_epoch(0));
    let idle = fetch("t", 0, 1)
        .with_topics(Vec::new())
        .with_session_id(opened.session_id);
    let parked = ann.send(11, &idle.with_session_epoch(1).with_max_wait_ms(30_000));
    site.admin.add_acls(&["deny ann read topic t"]);
    site.admin.append("t", "after");
    let answer = fetched(ann.receive(parked));
    assert_eq!(
        (
            answer.error_code,
            answer.high_watermark,
            values(&answer).len()
        ),
        (TOPIC_DENIED, -1, 0)
    );
}

#[test]
fn a_regular_expression_shows_only_the_topics_that_its_member_may_know_of() {
    let mut site = Site::start(&[]);
    site.admin.create("top-secret", 1, &[]);
    site.admin
        .add_acls(&["allow ann read group *", "allow ann read topic t"]);
    site.admin.coordinator();
    let (mut ann, beat) = (
        site.login("ann"),
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(text("m")),
    );
    let join = (beat.clone().with_subscribed_topic_regex(Some(text("t.*"))))
        .with_rebalance_timeout_ms(9000)
        .with_topic_partitions(Some(Vec::new()));
    let joined = eventually(|| {
        Some(ann.call(1, &join))
            .filter(|it| it.error_code == 0)
            .ok_or("not loaded")
    });
    assert_eq!(joined.assignment.unwrap().topic_partitions.len(), 1);
    let beat = beat.with_member_epoch(joined.member_epoch);
    // Neither a reply nor an epoch shows that a hidden topic matches.
    site.admin.create("too-secret", 1, &[]);
    let quiet = ann.call(1, &beat);
    assert_eq!(
        (quiet.assignment, quiet.member_epoch),
        (None, joined.member_epoch)
    );
    site.admin.add_acls(&["allow ann describe topic top.."]);
    let told = ann.call(1, &beat);
    assert_eq!(told.assignment.unwrap().topic_partitions.len(), 2);
}

#[test]
fn refusals_are_counted_and_logged_at_a_bounded_rate_as_text() {
    let site = Site::start(&[]);
    let (mut ann, began) = (site.login("ann"), std::time::Instant::now());
    for _ in 0..200 {
        assert_eq!(ann.write("t\nforged", batch("x")).error_code, TOPIC_DENIED);
    }
    let process = &site.cluster.process;
    assert!(
        process
            .wait_for_line("access denied")
            .contains(r#"name="t\nforged""#)
    );
    assert!(
        process.stderr().matches("access denied").count() as u64 <= began.elapsed().as_secs() + 1
    );
    let samples = process.scrape();
    assert_eq!(samples["client_denials_total{node=1}"], 200.0);
    assert_eq!(
        samples["request_errors_total{node=1,api=Produce,error=TOPIC_AUTHORIZATION_FAILED}"],
        200.0
    );
}

#[test]
fn a_resource_with_no_acl_can_be_open_to_all() {
    let mut site = Site::start(&["allow.everyone.if.no.acl.found=true"]);
    let mut ann = site.login("ann");
    ann.append("t", "open");
    site.admin.add_acls(&["allow bob read topic t"]);
    assert_eq!(ann.write("t", batch("closed")).error_code, TOPIC_DENIED);
}

#[test]
fn a_refused_deletion_by_id_counts_once_and_names_only_a_visible_topic() {
    let mut site = Site::start(&[]);
    site.admin.add_acls(&["allow ann describe topic t"]);
    let id = site.admin.call(12, &metadata("t", false)).topics[0].topic_id;
    let by_id = DeleteTopicState::default().with_topic_id(id);
    let request = DeleteTopicsRequest::default().with_topics(vec![by_id]);
    for (user, shown, denials) in [("ann", Some(name("t")), 1.0), ("bob", None, 2.0)] {
        let answer = site.login(user).call(6, &request).responses.remove(0);
        assert_eq!((answer.error_code, answer.name), (TOPIC_DENIED, shown));
        let samples = site.cluster.process.scrape();
        assert_eq!(samples["client_denials_total{node=1}"], denials);
    }
}
