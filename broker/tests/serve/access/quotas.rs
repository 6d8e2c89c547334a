//! Quotas on bytes and on connections.

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeClientQuotasRequest};

use super::Site;
use super::requests::{password, quota};
use crate::client::Client;
use crate::harness::eventually;
use crate::harness::eventually_eq;
use crate::requests::{batch, fetch, fetched, metadata, produce, text, values};

const PRODUCE: &str = "producer_byte_rate";
const OPEN: &str = "allow.everyone.if.no.acl.found=true";

/// The throttle time in the reply to a write of so many bytes.
fn throttle(client: &mut Client, bytes: usize) -> Option<i32> {
    Some(
        client
            .call_unless_closed(8, &produce("t", 0, -1, batch("x".repeat(bytes))))?
            .throttle_time_ms,
    )
}

#[test]
fn the_most_specific_quota_binds_and_only_those_who_share_it() {
    let mut site = Site::start(&[OPEN]);
    site.admin
        .set_quota(&[("user", None)], PRODUCE, Some(1000.0));
    assert_eq!(throttle(&mut site.login("ann"), 100), Some(0));
    assert!(throttle(&mut site.login("ann"), 100_000).unwrap() > 60_000);
    // Nobody would send this again.
    site.login("ann")
        .send(8, &produce("t", 0, 0, batch("unacknowledged")));
    eventually_eq(|| values(&site.admin.read("t", 0)).len(), 3);
    // She is far past it, and a new connection does not help her.
    assert_eq!(throttle(&mut site.login("ann"), 1), None);
    assert_eq!(throttle(&mut site.login("bob"), 100), Some(0));
    site.admin.set_quota(
        &[("user", Some("ann")), ("client-id", Some("test"))],
        PRODUCE,
        Some(1e9),
    );
    assert_eq!(throttle(&mut site.login("ann"), 100_000), Some(0));
    assert_eq!(values(&site.admin.read("t", 0)).len(), 5);

    let of_users = ComponentData::default()
        .with_entity_type(text("user"))
        .with_match_type(2)
        .with_match(None);
    let mut count = |strict| {
        let request = DescribeClientQuotasRequest::default()
            .with_components(vec![of_users.clone()])
            .with_strict(strict);
        site.admin.call(1, &request).entries.unwrap().len()
    };
    assert_eq!([count(false), count(true)], [2, 1]);
    for bad in [
        quota(&[("user", None)], PRODUCE, Some(0.0)),
        quota(&[("user", None)], "request_percentage", Some(50.0)),
        quota(
            &[("ip", Some("a.invalid"))],
            "connection_creation_rate",
            Some(5.0),
        ),
        quota(&[("ip", None), ("user", None)], PRODUCE, Some(5.0)),
    ] {
        assert_eq!(
            site.admin.call(1, &bad).entries[0].error_code,
            42,
            "{bad:?}"
        );
    }
}

#[test]
fn a_consumer_over_its_quota_gets_no_records_until_that_is_paid_or_lifted() {
    let mut site = Site::start(&[OPEN]);
    site.admin.append("t", &"x".repeat(500_000));
    site.admin.append("t", "second");
    let entity = [("user", Some("ann"))];
    site.admin
        .set_quota(&entity, "consumer_byte_rate", Some(1000.0));
    let mut ann = site.login("ann");
    let first = ann.call(11, &fetch("t", 0, 0).with_session_epoch(0));
    assert!(first.throttle_time_ms > 0);
    let in_session = |epoch| {
        fetch("t", 0, 1)
            .with_session_id(first.session_id)
            .with_session_epoch(epoch)
    };
    assert_eq!(values(&fetched(first.clone())).len(), 1);
    assert_eq!(ann.call(11, &in_session(1)).responses, []);
    assert_eq!(values(&site.login("bob").read("t", 0)).len(), 2);
    site.admin.set_quota(&entity, "consumer_byte_rate", None);
    assert_eq!(
        values(&fetched(
            ann.call(11, &in_session(2).with_topics(Vec::new()))
        )),
        ["second"]
    );
}

#[test]
fn connections_are_limited_by_user_and_by_client() {
    let site = Site::start(&[
        "max.connections.per.user=2",
        "max.connections.per.user.overrides=bob:9",
        "max.connections.per.client.overrides=test:3",
    ]);
    let served = |user| {
        let mut client = site.connect();
        client.try_login("PLAIN", user, &password(user));
        client
            .call_unless_closed(9, &metadata("t", false))
            .map(|_| client)
    };
    let mut anns = Vec::from_iter((0..5).map_while(|_| served("ann")));
    let bobs = Vec::from_iter((0..5).map_while(|_| served("bob")));
    assert_eq!([anns.len(), bobs.len()], [2, 3]);
    anns.pop();
    eventually(|| served("ann").ok_or("still counted"));
}

#[test]
fn connections_are_limited_by_address_in_number_and_in_rate() {
    let opened = |site: &Site| {
        let served = |_| {
            Some(site.connect()).and_then(|mut it| {
                it.call_unless_closed(3, &ApiVersionsRequest::default())
                    .map(|_| it)
            })
        };
        Vec::from_iter((0..50).map_while(served)).len()
    };
    assert!((1..5).contains(&opened(&Site::start(&["max.connections.per.ip=5"]))));
    let mut site = Site::start(&[]);
    site.admin
        .set_quota(&[("ip", None)], "connection_creation_rate", Some(1.0));
    assert!((1..50).contains(&opened(&site)));
}
