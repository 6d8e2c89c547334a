use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::QUICK;
use super::requests::*;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::{batch, name, text};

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
fn clients_cannot_write_to_the_offsets_topic() {
    let (_cluster, mut client) = Cluster::with_topic(&QUICK);
    let mut client = client.coordinator();
    assert!(client.topic("__consumer_offsets").is_internal);
    let written = client.write("__consumer_offsets", batch("x"));
    assert_eq!(written.error_code, InvalidTopicException.code());
}
