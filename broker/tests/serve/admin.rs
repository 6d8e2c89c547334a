//! The requests by which an operator's tools see and change the cluster.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, ApiVersionsRequest,
    DescribeClusterRequest, DescribeLogDirsRequest, DescribeTopicPartitionsRequest,
    ElectLeadersRequest, UnregisterBrokerRequest,
};
use rustix::process::Signal;

use crate::client::Client;
use crate::configs::{TOPIC, describe};
use crate::harness::{Cluster, Process, eventually_eq, serve};
use crate::requests::{batch, name, new_topic, text, values};
use crate::topics::start_as;

/// Node 1 leads `t-0`, which has one record.
fn cluster_with(replicas: &[i32], settings: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::start(3, &["auto.leader.rebalance.enable=false"]);
    let partition = CreatableReplicaAssignment::default()
        .with_broker_ids(replicas.iter().map(|&id| id.into()).collect());
    let topic = new_topic("t", -1, settings).with_assignments(vec![partition]);
    assert_eq!(cluster.connect(1).try_create(topic).error_code, 0);
    eventually_eq(
        || cluster.connect(1).topic("t").partitions[0].isr_nodes.len(),
        replicas.len(),
    );
    cluster.connect(1).append("t", "first");
    cluster
}

pub fn reassign(client: &mut Client, replicas: Option<&[i32]>, may_resize: bool) -> i16 {
    let replicas = replicas.map(|ids| ids.iter().map(|&id| id.into()).collect());
    let partition = ReassignablePartition::default().with_replicas(replicas);
    let topic = ReassignableTopic::default()
        .with_name(name("t"))
        .with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    client
        .call(1, &request.with_allow_replication_factor_change(may_resize))
        .responses[0]
        .partitions[0]
        .error_code
}

fn elect(client: &mut Client, election_type: i8) -> i16 {
    let partitions = TopicPartitions::default()
        .with_topic(name("t"))
        .with_partitions(vec![0]);
    let request = ElectLeadersRequest::default()
        .with_election_type(election_type)
        .with_topic_partitions(Some(vec![partitions]));
    client.call(2, &request).replica_election_results[0].partition_result[0].error_code
}

fn placement(client: &mut Client) -> (i32, Vec<i32>) {
    let partition = client.topic("t").partitions.remove(0);
    (
        partition.leader_id.0,
        partition.replica_nodes.iter().map(|id| id.0).collect(),
    )
}

#[test]
fn a_reassignment_is_checked_and_changes_the_replicas_and_the_min_isr() {
    let mut cluster = cluster_with(&[1], &[]);
    let mut client = cluster.connect(1);
    for bad in [&[][..], &[1, 1], &[1, 9], &[-1]] {
        assert_eq!(
            reassign(&mut client, Some(bad), true),
            InvalidReplicaAssignment.code()
        );
    }
    assert_eq!(
        reassign(&mut client, None, true),
        NoReassignmentInProgress.code()
    );
    assert_eq!(
        reassign(&mut client, Some(&[2, 1, 3]), false),
        InvalidReplicationFactor.code()
    );
    assert_eq!(reassign(&mut client, Some(&[2, 1, 3]), true), 0);
    eventually_eq(|| placement(&mut client), (1, vec![2, 1, 3]));
    assert_eq!(
        describe(&mut client, 4, TOPIC, "min.insync.replicas"),
        "2 from 5"
    );
    assert_eq!(
        [elect(&mut client, 0), elect(&mut client, 0)],
        [0, ElectionNotNeeded.code()]
    );

    let unregister = |client: &mut Client| {
        client
            .call(
                0,
                &UnregisterBrokerRequest::default().with_broker_id(3.into()),
            )
            .error_code
    };
    assert_eq!(unregister(&mut client), InvalidRequest.code());
    cluster.process.stop(Signal::TERM);
    start_as(&mut cluster, 2, &[]);
    let mut client = cluster.connect(1);
    assert_eq!(unregister(&mut client), InvalidRequest.code());
    assert_eq!(reassign(&mut client, Some(&[1]), true), 0);
    eventually_eq(|| placement(&mut client), (1, vec![1]));
    assert_eq!(values(&client.read("t", 0)), ["first"]);

    let with_fenced = DescribeClusterRequest::default().with_include_fenced_brokers(true);
    assert_eq!(client.call(2, &with_fenced).brokers.len(), 3);
    assert_eq!(unregister(&mut client), 0);
    eventually_eq(|| client.call(2, &with_fenced).brokers.len(), 2);
    assert_eq!(unregister(&mut client), BrokerIdNotRegistered.code());
}

#[test]
fn an_unclean_election_takes_the_running_replica_with_the_longest_log() {
    let mut cluster = cluster_with(&[1, 2, 3], &[("min.insync.replicas", "1")]);
    assert_eq!(elect(&mut cluster.connect(1), 1), ElectionNotNeeded.code());
    // Node 3 has the first record, node 2 the second too, and only node 1 the third.
    for (nodes, value) in [(2, "second"), (1, "third")] {
        cluster.process.stop(Signal::TERM);
        start_as(&mut cluster, nodes, &[]);
        eventually_eq(|| cluster.connect(1).write("t", batch(value)).error_code, 0);
    }
    cluster.process.stop(Signal::TERM);
    std::fs::remove_dir_all(cluster.dir.path().join("node-1")).unwrap();
    start_as(&mut cluster, 3, &[]);
    eventually_eq(|| elect(&mut cluster.connect(3), 1), 0);
    eventually_eq(
        || values(&cluster.leader("t", 0).read("t", 0)),
        vec!["first".to_owned(), "second".to_owned()],
    );
}

#[test]
fn a_replica_moves_between_disks_and_is_shown_with_its_size() {
    let root = tempfile::tempdir().unwrap();
    let mut command = serve(&root.path().join("a"), &[""; 0]);
    command
        .arg("--data-dir")
        .arg(root.path().join("b"))
        .args(["--listen", "127.0.0.1:0"]);
    let node = Process::start(&mut command);
    let mut client = Client::connect(node.addresses[0]);
    client.create("t", 1, &[]);
    client.append("t", "value");
    let disks = |client: &mut Client| {
        let all = client
            .call(5, &DescribeLogDirsRequest::default().with_topics(None))
            .results
            .into_iter();
        Vec::from_iter(all.map(|disk| {
            assert!(disk.total_bytes >= disk.usable_bytes && disk.usable_bytes > 0);
            let logs = disk.topics.iter().flat_map(|topic| &topic.partitions);
            (
                Vec::from_iter(logs.map(|it| it.partition_size)),
                disk.log_dir,
            )
        }))
    };
    let move_to = |client: &mut Client, path| {
        let topic = AlterReplicaLogDirTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![0]);
        let dir = AlterReplicaLogDir::default()
            .with_path(path)
            .with_topics(vec![topic]);
        client
            .call(
                2,
                &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]),
            )
            .results[0]
            .partitions[0]
            .error_code
    };
    assert_eq!(
        move_to(&mut client, text("/elsewhere")),
        LogDirNotFound.code()
    );
    let dirs = Vec::from_iter(disks(&mut client).into_iter().map(|(_, dir)| dir));
    for to in [0, 1] {
        assert_eq!(move_to(&mut client, dirs[to].clone()), 0);
        let sizes = |at| {
            if at == to {
                vec![batch("value").len() as i64]
            } else {
                vec![]
            }
        };
        eventually_eq(
            || disks(&mut client),
            [0, 1].map(|at| (sizes(at), dirs[at].clone())).into(),
        );
    }
    assert_eq!(values(&client.read("t", 0)), ["value"]);
}

#[test]
fn partitions_are_described_a_page_at_a_time() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    client.create("a", 3, &[]);
    client.create("b", 2, &[]);
    let (mut request, mut pages) = (
        DescribeTopicPartitionsRequest::default().with_response_partition_limit(2),
        Vec::new(),
    );
    loop {
        let page = client.call(0, &request);
        let names = page.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|it| format!("{}{}", topic.name.as_deref().unwrap(), it.partition_index))
        });
        pages.push(String::from_iter(names));
        let Some(next) = page.next_cursor else { break };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
    assert_eq!(pages, ["a0a1", "a2b0", "b1"]);
}

#[test]
fn a_client_that_means_another_node_is_told_to_start_over() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    let id = client
        .call(2, &DescribeClusterRequest::default())
        .cluster_id;
    let codes = [
        (id.clone(), 1),
        (id.clone(), 2),
        (text("other"), 1),
        (id, -1),
    ]
    .map(|(cluster, node)| {
        client
            .call(
                5,
                &ApiVersionsRequest::default()
                    .with_cluster_id(Some(cluster))
                    .with_node_id(node),
            )
            .error_code
    });
    assert_eq!(
        codes,
        [
            0,
            RebootstrapRequired.code(),
            RebootstrapRequired.code(),
            InvalidRequest.code()
        ]
    );
}
