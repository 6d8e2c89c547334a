//! Metadata, and creating, growing and deleting topics.

use std::collections::BTreeSet;
use std::{fs, thread};

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use strandline_replicator::store::{EmbeddedStore, Entry, MetadataStore, Swap};

use crate::client::Client;
use crate::harness::{Cluster, Process, eventually_eq, serve};
use crate::requests::{batch, metadata, name, new_topic, values};

pub fn delete(client: &mut Client, version: i16, topic: &str, timeout_ms: i32) -> i16 {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![name(topic)])
        .with_timeout_ms(timeout_ms);
    client.call(version, &request).responses[0].error_code
}

/// Starts a stopped cluster with other nodes or settings.
pub fn start_as(cluster: &mut Cluster, nodes: usize, settings: &[&str]) {
    let mut command = serve(cluster.dir.path(), settings);
    command.args(["--listen", "127.0.0.1:0", "--nodes", &nodes.to_string()]);
    cluster.process = Process::start(&mut command);
}

fn grow(client: &mut Client, version: i16, topic: &str, count: i32) -> i16 {
    let topic = CreatePartitionsTopic::default().with_name(name(topic));
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic.with_count(count).with_assignments(None)])
        .with_timeout_ms(30_000);
    client.call(version, &request).results[0].error_code
}

#[test]
fn a_topic_is_created_on_first_use_and_shown_in_every_version() {
    let cluster = Cluster::start(4, &["node.racks=a,b"]);
    let mut client = cluster.connect(2);
    assert_eq!(client.topic("t").error_code, 3);
    let mut ask = |topic| client.call(9, &metadata(topic, true)).topics[0].error_code;
    assert_eq!([ask("no/slash"), ask("__consumer_offsets")], [17, 3]);
    eventually_eq(|| ask("t"), 0);
    eventually_eq(|| client.topic("t").partitions[0].error_code, 0);

    for version in 0..=10 {
        let all = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
        let response = client.call(version, &all);
        let ports = response.brokers.iter().map(|broker| broker.port as u16);
        assert!(ports.eq(cluster.process.addresses.iter().map(|at| at.port())));
        let [topic] = &response.topics[..] else {
            panic!("{response:?}");
        };
        let partition = &topic.partitions[0];
        assert_eq!(partition.replica_nodes.len(), 3);
        assert!(partition.isr_nodes.contains(&partition.leader_id));
    }
    let none = MetadataRequest::default().with_topics(Some(Vec::new()));
    let (here, there) = (client.call(9, &none), cluster.connect(4).call(9, &none));
    assert!(here.topics.is_empty() && here.cluster_id.is_some());
    assert_eq!(here.cluster_id, there.cluster_id);
    let racks = here.brokers.iter().flat_map(|node| node.rack.as_deref());
    assert_eq!(String::from_iter(racks), "abab");
}

#[test]
fn creation_on_first_use_and_deletion_can_be_turned_off() {
    let off = [
        "auto.create.topics.enable=false",
        "delete.topic.enable=false",
    ];
    let (_cluster, mut client) = Cluster::with_topic(&off);
    assert_eq!(
        client.call(9, &metadata("new", true)).topics[0].error_code,
        3
    );
    assert_eq!(delete(&mut client, 3, "t", 0), 73);
}

#[test]
fn partitions_are_spread_over_nodes_and_racks_as_a_topic_grows() {
    let cluster = Cluster::start(4, &["node.racks=odd,even"]);
    let mut client = cluster.connect(3);
    let topic = new_topic("t", 3, &[]).with_replication_factor(2);
    assert_eq!(client.try_create(topic).error_code, 0);
    assert_eq!(grow(&mut client, 0, "t", 8), 0);
    assert_eq!(
        [8, 2, i32::MAX].map(|n| grow(&mut client, 1, "t", n)),
        [37; 3]
    );
    assert_eq!(grow(&mut client, 1, "missing", 2), 3);

    let mut leaders = Vec::new();
    for partition in client.topic("t").partitions {
        let racks = partition.replica_nodes.iter().map(|node| node.0 % 2);
        assert_eq!(BTreeSet::from_iter(racks).len(), 2);
        leaders.push(partition.leader_id.0);
    }
    leaders.sort_unstable();
    assert_eq!(leaders, [1, 1, 2, 2, 3, 3, 4, 4]);
}

#[test]
fn a_bad_topic_is_refused_with_the_reason() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    let on = |index, nodes: &[i32]| {
        let partition = CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(nodes.iter().map(|&node| node.into()).collect());
        new_topic("u", -1, &[]).with_assignments(vec![partition])
    };
    let crossed = [
        ("min.compaction.lag.ms", "9"),
        ("max.compaction.lag.ms", "1"),
    ];
    for (topic, code, reason) in [
        (new_topic("t", 1, &[]), 36, "already exists"),
        (new_topic("../t", 1, &[]), 17, "may hold only"),
        (new_topic("__consumer_offsets", 1, &[]), 17, "broker's own"),
        (new_topic("u", 0, &[]), 37, "from 1 to"),
        (new_topic("u", i32::MAX, &[]), 37, "from 1 to"),
        (new_topic("u", 100_000, &[]), 44, "node 1 would have"),
        (
            new_topic("u", 1, &[]).with_replication_factor(2),
            38,
            "2 replicas",
        ),
        (
            new_topic("u", 1, &[("retention.msec", "1")]),
            40,
            "retention.ms?",
        ),
        (new_topic("u", 1, &crossed), 40, "is above"),
        (on(0, &[2]), 39, "node 2"),
        (on(0, &[1, 1]), 39, "twice"),
        (on(1, &[1]), 39, "from 0"),
        (on(0, &[1]).with_num_partitions(1), 42, "not both"),
    ] {
        let result = client.try_create(topic);
        let message = result.error_message.unwrap_or_default();
        assert_eq!(result.error_code, code, "{message}");
        assert!(message.contains(reason), "{message}");
    }
    for version in 2..=4 {
        let trial = CreateTopicsRequest::default().with_topics(vec![on(0, &[1])]);
        let response = client.call(version, &trial.with_validate_only(true));
        assert_eq!(response.topics[0].error_code, 0);
    }
    assert_eq!(client.try_create(on(0, &[1])).error_code, 0);
}

#[test]
fn a_dry_run_leaves_nothing_in_memory() {
    let cluster = Cluster::start(1, &[]);
    let resident_bytes = || {
        let status = fs::read_to_string(format!("/proc/{}/status", cluster.process.id())).unwrap();
        let mut words = status
            .split_whitespace()
            .skip_while(|&word| word != "VmRSS:");
        words.nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    let try_topics = |names: std::ops::Range<u32>| {
        let topics = names.map(|name| new_topic(&name.to_string(), 20_000, &[]));
        let request = CreateTopicsRequest::default().with_topics(topics.collect());
        let response = cluster
            .connect(1)
            .call(4, &request.with_validate_only(true));
        assert!(response.topics.iter().all(|topic| topic.error_code == 0));
    };
    try_topics(0..1);
    let before = resident_bytes();
    try_topics(1..11);
    // The state of a partition takes over 1 KiB, and 200,000 were tried.
    assert!(resident_bytes() < before + (50 << 20));
}

#[test]
fn of_nodes_that_race_to_create_a_topic_one_wins() {
    let cluster = Cluster::start(3, &[]);
    let codes = thread::scope(|scope| {
        let racers = [1, 2, 3].map(|node| {
            let mut client = cluster.connect(node);
            scope.spawn(move || client.try_create(new_topic("t", node, &[])).error_code)
        });
        racers.map(|racer| racer.join().unwrap())
    });
    assert_eq!(codes.iter().filter(|&&code| code == 36).count(), 2);
    let winner = codes.iter().position(|&code| code == 0).unwrap() + 1;
    for node in 1..=3 {
        eventually_eq(|| cluster.connect(node).topic("t").partitions.len(), winner);
    }
}

#[test]
fn a_topic_made_again_at_once_has_a_new_id_and_none_of_the_old_records() {
    let cluster = Cluster::start(3, &[]);
    let mut admin = cluster.connect(2);
    let mut ids = BTreeSet::new();
    for version in 1..=3 {
        admin.create("t", 1, &[]);
        let id = admin.call(10, &metadata("t", false)).topics[0].topic_id;
        assert!(!id.is_nil() && ids.insert(id));
        for node in 1..=3 {
            let leader = admin.topic("t").partitions[0].leader_id;
            let mut client = cluster.connect(node);
            eventually_eq(
                || client.topic("t").partitions.pop().map(|p| p.leader_id),
                Some(leader),
            );
        }
        assert_eq!(cluster.leader("t", 0).append("t", "x"), 0);
        assert_eq!(delete(&mut admin, version, "t", 0), 0);
    }
    assert_eq!(delete(&mut admin, 3, "t", 0), 3);
    for node in 1..=3 {
        let dir = cluster.dir.path().join(format!("node-{node}/t-0"));
        eventually_eq(|| dir.exists(), false);
    }
}

/// Changing the records of a stopped cluster is what a crash just after each swap leaves.
#[test]
fn edits_that_a_crash_cut_short_are_finished_at_the_next_start() {
    let (mut cluster, mut client) = Cluster::with_topic(&[]);
    for topic in ["deleted", "replaced"] {
        client.create(topic, 2, &[]);
        client.append(topic, "old");
    }
    client.append("t", "kept");
    cluster.process.stop(Signal::KILL);

    let store = EmbeddedStore::open(cluster.dir.path().join("metadata")).unwrap();
    let entry = |topic| {
        store
            .get(&format!("kafka/topics/{topic}"))
            .unwrap()
            .unwrap()
    };
    let json = |topic| serde_json::from_slice::<Value>(&entry(topic).value).unwrap();
    let tombstone = |topic| {
        let log_tag = json(topic)["topic"]["tag"].as_u64().unwrap() as u32;
        json!({ "format": 2, "topic": null, "deleted": [log_tag] })
    };
    let (mut grown, mut replaced) = (json("t"), tombstone("replaced"));
    replaced["topic"] = grown["topic"].clone();
    grown["topic"]["assignment"] = json!([[1], [1]]);
    let put = |topic, value: Value| {
        let Entry { key, version, .. } = entry(topic);
        Swap::put(key, Some(version), value.to_string().into())
    };
    let swaps = [
        Swap::put("kafka/topics/created", None, entry("deleted").value),
        put("deleted", tombstone("deleted")),
        put("replaced", replaced),
        put("t", grown),
    ];
    assert!(store.compare_and_swap(&swaps).iter().all(Result::is_ok));
    drop(store);

    cluster.start_again();
    assert_eq!(cluster.leader("created", 1).topic("deleted").error_code, 3);
    assert_eq!(cluster.leader("replaced", 0).append("replaced", "new"), 0);
    cluster.leader("t", 1);
    assert_eq!(values(&cluster.leader("t", 0).read("t", 0)), ["kept"]);
    for gone in ["deleted-0", "deleted-1", "replaced-1"] {
        let dir = cluster.dir.path().join("node-1").join(gone);
        eventually_eq(|| dir.exists(), false);
    }
}

#[test]
fn a_node_that_is_down_still_gets_its_replicas_but_does_not_lead() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.process.stop(Signal::TERM);
    start_as(&mut cluster, 2, &[]);
    let mut client = cluster.connect(1);
    client.create("t", 3, &[]);
    for partition in client.topic("t").partitions {
        assert_eq!(partition.replica_nodes[2..], [3]);
    }
    let mut leader = cluster.leader("t", 0);
    eventually_eq(|| leader.write("t", batch("x")).error_code, 0);
}

#[test]
fn a_topic_whose_replication_factor_nobody_chose_gains_replicas_as_nodes_appear() {
    let (mut cluster, mut client) = Cluster::with_topic(&[]);
    client.append("t", "early");
    let chosen = new_topic("chosen", 1, &[]).with_replication_factor(1);
    assert_eq!(client.try_create(chosen).error_code, 0);
    // A move that keeps their number chooses nothing.
    assert_eq!(crate::admin::reassign(&mut client, Some(&[1]), true), 0);
    cluster.process.stop(Signal::TERM);
    start_as(&mut cluster, 4, &[]);

    let mut client = cluster.connect(1);
    let mut sizes = |topic| {
        let partition = client.topic(topic).partitions.remove(0);
        (partition.replica_nodes.len(), partition.isr_nodes.len())
    };
    eventually_eq(|| sizes("t"), (3, 3));
    cluster
        .process
        .wait_for_line("setting min ISR partition=t-0 to=2");
    assert_eq!([sizes("t"), sizes("chosen")], [(3, 3), (1, 1)]);
    assert_eq!(values(&cluster.leader("t", 0).read("t", 0)), ["early"]);
}

#[test]
fn a_name_that_a_stray_log_holds_is_refused_or_times_out() {
    let (mut cluster, mut client) = Cluster::with_topic(&[]);
    client.append("t", "stray");
    cluster.process.stop(Signal::TERM);
    let store = EmbeddedStore::open(cluster.dir.path().join("metadata")).unwrap();
    for key in ["kafka/topics/t", "strandline/partitions/t-0"] {
        let version = store.get(key).unwrap().unwrap().version;
        store.compare_and_swap(&[Swap::delete(key, version)]);
    }
    drop(store);
    start_as(&mut cluster, 2, &[]);

    let topic = new_topic("t", 1, &[]);
    let refusal = cluster.connect(1).try_create(topic.clone());
    assert_eq!(refusal.error_code, 44);
    assert!(refusal.error_message.unwrap().contains("holds a log t-0"));

    // Node 2 cannot know.
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    let response = cluster.connect(2).call(4, &request.with_timeout_ms(100));
    assert_eq!(response.topics[0].error_code, 7);
    cluster.process.wait_for_line("cannot bring a partition");
}

#[test]
fn a_creation_is_answered_once_its_last_partition_has_a_leader() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    client.create("t", 70, &[]);
    let partitions = client.topic("t").partitions;
    assert!(
        partitions
            .iter()
            .all(|partition| partition.leader_epoch == 0)
    );
}
