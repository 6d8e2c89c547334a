//! Describing and altering settings.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};
use rustix::process::Signal;
use strandline_engine::{BatchHeader, Codec};

use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::{batch, new_topic, text, values};
use crate::topics::start_as;

pub const TOPIC: (i8, &str) = (2, "t");
pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The value and the number of its source, or the error code.
pub fn describe(client: &mut Client, version: i16, (kind, name): (i8, &str), key: &str) -> String {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(vec![text(key)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let result = client.call(version, &request).results.remove(0);
    match &result.configs[..] {
        [one] => format!("{} from {}", one.value.as_ref().unwrap(), one.config_source),
        _ => format!("error {}", result.error_code),
    }
}

pub fn alter(client: &mut Client, (kind, name): (i8, &str), changes: &[(i8, &str, &str)]) -> i16 {
    let configs = changes.iter().map(|&(operation, key, value)| {
        incremental::AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value(Some(text(value)))
    });
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let [old, new] = [0, 1].map(|version| client.call(version, &request).responses[0].error_code);
    assert_eq!(old, new);
    new
}

#[test]
fn settings_are_shown_with_their_sources() {
    let (_cluster, mut client) = Cluster::with_topic(&["log.segment.bytes=5000000"]);
    for version in 1..=2 {
        let mut show = |resource, key| describe(&mut client, version, resource, key);
        assert_eq!(show(TOPIC, "retention.ms"), "604800000 from 5");
        assert_eq!(show(TOPIC, "segment.bytes"), "5000000 from 4");
        assert_eq!(show((4, "1"), "log.segment.bytes"), "5000000 from 4");
        assert_eq!(show((4, "2"), "log.segment.bytes"), "error 42");
        assert_eq!(show((2, "missing"), "segment.bytes"), "error 3");
    }
}

#[test]
fn an_alteration_is_made_whole_or_not_at_all() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    let half_bad = [(SET, "retention.ms", "5"), (SET, "segment.bytes", "large")];
    assert_eq!(alter(&mut client, TOPIC, &half_bad), 40);
    assert_eq!(alter(&mut client, (2, "missing"), &half_bad[..1]), 3);
    assert_eq!(alter(&mut client, (4, "1"), &half_bad[..1]), 40);
    assert_eq!(
        describe(&mut client, 2, TOPIC, "retention.ms"),
        "604800000 from 5"
    );

    for (operation, value, expected) in [
        (APPEND, "compact", "delete,compact from 1"),
        (SUBTRACT, "delete", "compact from 1"),
        (DELETE, "", "delete from 5"),
    ] {
        assert_eq!(
            alter(&mut client, TOPIC, &[(operation, "cleanup.policy", value)]),
            0
        );
        assert_eq!(describe(&mut client, 2, TOPIC, "cleanup.policy"), expected);
    }
}

#[test]
fn altered_settings_reach_the_logs_from_any_node() {
    let cluster = Cluster::start(3, &["log.retention.check.interval.ms=20"]);
    let mut admin = cluster.connect(3);
    admin.create("t", 1, &[("max.message.bytes", "100")]);
    let mut leader = cluster.leader("t", 0);
    assert_eq!(leader.write("t", batch([0; 200])).error_code, 10);

    for version in 0..=1 {
        let config = whole::AlterableConfig::default()
            .with_name(text("message.timestamp.type"))
            .with_value(Some(text("LogAppendTime")));
        let resource = whole::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(text("t"))
            .with_configs(vec![config]);
        let request = AlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(admin.call(version, &request).responses[0].error_code, 0);
    }
    eventually_eq(
        || leader.write("t", batch([0; 200])).log_append_time_ms > 0,
        true,
    );

    assert_eq!(alter(&mut admin, TOPIC, &[(SET, "retention.ms", "1")]), 0);
    eventually_eq(|| leader.offset_at(5, "t", -2).offset, 1);
}

#[test]
fn a_topic_follows_the_defaults_for_all_that_it_does_not_set() {
    let mut cluster = Cluster::start(2, &["message.max.bytes=100"]);
    let own = new_topic("t", -1, &[("segment.ms", "9999")]);
    let on_1 = CreatableReplicaAssignment::default().with_broker_ids(vec![1.into()]);
    let own = own.with_assignments(vec![on_1]);
    assert_eq!(cluster.connect(1).try_create(own).error_code, 0);
    assert_eq!(
        cluster
            .leader("t", 0)
            .write("t", batch([0; 200]))
            .error_code,
        10
    );
    cluster.process.stop(Signal::TERM);
    // The process is the whole cluster, so the node that it leaves out has no say.
    start_as(&mut cluster, 1, &["log.retention.hours=1", "log.roll.ms=5"]);
    let mut client = cluster.leader("t", 0);
    eventually_eq(|| client.write("t", batch([0; 200])).error_code, 0);
    let mut show = |key| describe(&mut client, 2, TOPIC, key);
    assert_eq!(show("max.message.bytes"), "1048588 from 5");
    assert_eq!(show("retention.ms"), "3600000 from 4");
    assert_eq!(show("segment.ms"), "9999 from 1");
    assert!(!cluster.process.stderr().contains("defaults differ"));
}

#[test]
fn what_kafka_takes_is_kept_and_shown_in_normal_form() {
    let cluster = Cluster::start(1, &["log.retention.check.interval.ms=20"]);
    let mut client = cluster.connect(1);
    let settings = [
        ("cleanup.policy", "", ""),
        ("retention.ms", " +1", "1"),
        ("retention.bytes", "-2", "-2"),
        ("max.message.bytes", "104857600", "104857600"),
        ("flush.ms", "007", "7"),
        ("preallocate", "TRUE", "true"),
        (
            "leader.replication.throttled.replicas",
            "0:1, 1:1",
            "0:1,1:1",
        ),
    ];
    client.create("t", 1, &settings.map(|(name, given, _)| (name, given)));
    for (name, _, shown) in settings {
        assert_eq!(
            describe(&mut client, 4, TOPIC, name),
            format!("{shown} from 1")
        );
    }
    assert_eq!(
        alter(&mut client, TOPIC, &[(SET, "flush.ms", "banana")]),
        40
    );

    // With no policy, its retention has no effect, while another topic's has.
    client.create("control", 1, &[("retention.ms", "1")]);
    assert_eq!(
        [client.append("t", "kept"), client.append("control", "gone")],
        [0, 0]
    );
    eventually_eq(|| client.offset_at(5, "control", -2).offset, 1);
    assert_eq!(client.offset_at(5, "t", -2).offset, 0);
}

#[test]
fn a_broker_shows_the_values_in_force() {
    let cluster = Cluster::start(3, &[]);
    let (mut client, address) = (cluster.connect(2), cluster.process.addresses[1]);
    let dir = cluster.dir.path().join("node-2");
    for (name, value) in [
        ("default.replication.factor", "3".to_owned()),
        ("offsets.topic.replication.factor", "3".to_owned()),
        ("min.insync.replicas", "2".to_owned()),
        ("node.id", "2".to_owned()),
        ("listeners", format!("PLAINTEXT://{address}")),
        ("log.dirs", dir.display().to_string()),
    ] {
        eventually_eq(
            || describe(&mut client, 4, (4, "2"), name),
            format!("{value} from 5"),
        );
    }
}

#[test]
fn a_default_changes_while_the_cluster_runs_and_outlasts_a_restart() {
    let (mut cluster, mut client) = Cluster::with_topic(&["compression.type=gzip"]);
    let stored_codec = |client: &mut Client| {
        let offset = client.append("t", "value");
        let read = client.read("t", offset);
        assert_eq!(values(&read), ["value"]);
        BatchHeader::parse(&read.records.unwrap()).unwrap().codec()
    };
    assert_eq!(stored_codec(&mut client), Codec::Gzip);
    let changes = [
        (SET, "compression.type", "lz4"),
        (SET, "message.max.bytes", "200"),
    ];
    assert_eq!(alter(&mut client, (4, "1"), &changes), 40);
    assert_eq!(
        alter(&mut client, (4, ""), &[(SET, "ssl.client.auth", "none")]),
        40
    );
    assert_eq!(alter(&mut client, (4, ""), &changes), 0);
    assert_eq!(stored_codec(&mut client), Codec::Lz4);
    let noise = Vec::from_iter((0..300).map(|_| fastrand::u8(..)));
    eventually_eq(|| client.write("t", batch(&noise)).error_code, 10);

    cluster.process.stop(Signal::KILL);
    cluster.start_again();
    let mut client = cluster.leader("t", 0);
    assert_eq!(
        describe(&mut client, 4, TOPIC, "compression.type"),
        "lz4 from 3"
    );
    assert_eq!(
        alter(&mut client, TOPIC, &[(SET, "compression.type", "producer")]),
        0
    );
    assert_eq!(stored_codec(&mut client), Codec::None);
    assert_eq!(
        alter(&mut client, (4, ""), &[(DELETE, "message.max.bytes", "")]),
        0
    );
    eventually_eq(|| client.write("t", batch(&noise)).error_code, 0);
}
