use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::{AlterConfigsRequest, DeleteTopicsRequest};
use rustix::process::Signal;
use strandline_engine::Batches;

use super::QUICK;
use super::requests::*;
use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::{batch, name, text};
use crate::topics::start_as;

#[test]
fn each_partition_of_a_commit_is_judged_alone() {
    let (_cluster, mut client) = Cluster::with_topic(&QUICK);
    let mut client = client.coordinator();
    let mut request = commit(NO_MEMBER, 7);
    let good = request.topics[0].partitions.remove(0);
    request.topics[0].partitions = vec![
        (good.clone().with_committed_leader_epoch(3)).with_committed_metadata(Some(text("note"))),
        good.clone().with_partition_index(1),
        good.with_committed_metadata(Some(text(&"x".repeat(4097)))),
    ];
    let partitions = &client.call(7, &request).topics[0].partitions;
    let codes: Vec<_> = partitions.iter().map(|p| p.error_code).collect();
    let refusals = [UnknownTopicOrPartition, OffsetMetadataTooLarge].map(|error| error.code());
    assert_eq!(codes, [0, refusals[0], refusals[1]]);

    let all = client.call(7, &fetch_offset().with_topics(None));
    let [found] = &all.topics[0].partitions[..] else {
        panic!("{all:?}");
    };
    assert_eq!(
        (found.committed_offset, found.committed_leader_epoch),
        (7, 3)
    );
    assert_eq!(found.metadata, Some(text("note")));
}

#[test]
fn a_topic_that_is_made_again_inherits_no_offsets() {
    let (_cluster, mut client) = Cluster::with_topic(&QUICK);
    let mut client = client.coordinator();
    assert_eq!(client.commit(NO_MEMBER, 7), 0);
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    client.call(3, &delete.with_timeout_ms(30_000));
    client.create("t", 1, &[]);
    eventually_eq(|| client.write("t", batch("x")).error_code, 0);
    assert_eq!(client.committed(), -1);
    assert!(
        client
            .call(7, &fetch_offset().with_topics(None))
            .topics
            .is_empty()
    );
    assert_eq!((client.commit(NO_MEMBER, 1), client.committed()), (0, 1));
}

#[test]
fn clients_cannot_write_to_or_alter_the_offsets_topic() {
    let (_cluster, mut client) = Cluster::with_topic(&QUICK);
    let mut client = client.coordinator();
    assert!(client.topic("__consumer_offsets").is_internal);
    let written = client.write("__consumer_offsets", batch("x"));
    assert_eq!(written.error_code, InvalidTopicException.code());

    // This would put it back under the broker's retention.
    let topic = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("__consumer_offsets"));
    let altered = client.call(
        1,
        &AlterConfigsRequest::default().with_resources(vec![topic]),
    );
    assert_eq!(
        altered.responses[0].error_code,
        InvalidTopicException.code()
    );
}

#[test]
fn a_compacted_log_still_holds_the_group_and_its_last_offset() {
    let hasty = [
        "log.roll.ms=1",
        "log.retention.check.interval.ms=20",
        "log.retention.ms=1",
    ];
    let (mut cluster, mut client) = Cluster::with_topic(&[QUICK, hasty].concat());
    let mut client = client.coordinator();
    let joined = client.join_alone(&join(""));
    let member = (&*joined.member_id, joined.generation_id);
    (1..=10).for_each(|offset| assert_eq!(client.commit(member, offset), 0));
    let second_offset = |client: &mut Client| {
        let batches = Batches::new(client.read("__consumer_offsets", 1).records.unwrap());
        let mut records = batches.flat_map(|batch| batch.unwrap().records());
        records.find_map(|record| Some(record.unwrap().offset().get()).filter(|&at| at > 0))
    };
    eventually_eq(|| second_offset(&mut client) != Some(1), true);

    cluster.process.stop(Signal::KILL);
    cluster.start_again();
    let mut client = cluster.connect(1).coordinator();
    assert_eq!((client.beat(member), client.committed()), (0, 10));
}

#[test]
fn the_offsets_topic_gains_replicas_as_nodes_appear_until_an_operator_chooses() {
    let (mut cluster, mut client) = Cluster::with_topic(&QUICK);
    assert_eq!(client.coordinator().commit(NO_MEMBER, 7), 0);
    cluster.process.stop(Signal::TERM);
    start_as(&mut cluster, 3, &QUICK);
    let mut client = cluster.connect(1);
    eventually_eq(
        || {
            client.topic("__consumer_offsets").partitions[0]
                .isr_nodes
                .len()
        },
        3,
    );

    // An operator can still choose fewer, and so go down to two nodes.
    let address = cluster.process.addresses[0].to_string();
    for line in [
        "rebalance --replication-factor 2",
        "rebalance --topic __consumer_offsets --replication-factor 2",
        "decommission 3",
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_strandline"));
        command
            .args(line.split(' '))
            .args(["--yes", "--bootstrap-server", &address]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(client.coordinator().committed(), 7);
}
