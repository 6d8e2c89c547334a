//! Fetch sessions, topic ids and hints about leaders.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest, FetchResponse};

use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::{batch, fetch, fetched, metadata, name, produce, values, written};

/// Each partition's index, error code and values.
fn news(response: &FetchResponse) -> Vec<(i32, i16, String)> {
    let partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions);
    partitions
        .map(|it| (it.partition_index, it.error_code, values(it).concat()))
        .collect()
}

fn with_id(mut request: FetchRequest, client: &mut Client) -> FetchRequest {
    let id = client.call(12, &metadata("t", false)).topics[0].topic_id;
    request
        .topics
        .iter_mut()
        .for_each(|topic| topic.topic_id = id);
    (request.forgotten_topics_data.iter_mut()).for_each(|topic| topic.topic_id = id);
    request
}

#[test]
fn a_session_hears_only_of_partitions_with_news() {
    for version in [7, 12, 13, 18] {
        let cluster = Cluster::start(1, &[]);
        cluster.connect(1).create("t", 3, &[]);
        let (mut reader, mut writer) = (cluster.connect(1), cluster.connect(1));
        let mut all = fetch("t", 0, 0).with_session_epoch(0);
        all.topics.extend(
            [1, 2]
                .into_iter()
                .flat_map(|index| fetch("t", index, 0).topics),
        );
        let opened = reader.call(version, &with_id(all, &mut writer));
        assert_eq!(news(&opened).len(), 3);
        let mut epoch = 0;
        let mut next = |request: FetchRequest, writer: &mut Client| {
            epoch += 1;
            let request = request
                .with_session_id(opened.session_id)
                .with_session_epoch(epoch);
            let response = reader.call(version, &with_id(request, writer));
            assert_eq!(
                (response.error_code, response.session_id),
                (0, opened.session_id)
            );
            news(&response)
        };
        let write = |writer: &mut Client, index, value: &str| {
            assert_eq!(
                written(writer.call(8, &produce("t", index, -1, batch(value)))).error_code,
                0
            );
        };
        let nothing = FetchRequest::default;
        assert_eq!(next(nothing(), &mut writer), []);

        write(&mut writer, 1, "a");
        // Until the client names a later offset, it has not had them.
        for _ in 0..2 {
            assert_eq!(next(nothing(), &mut writer), [(1, 0, "a".into())]);
        }
        assert_eq!(next(fetch("t", 1, 1), &mut writer), []);

        write(&mut writer, 2, "b");
        let forgotten = ForgottenTopic::default()
            .with_topic(name("t"))
            .with_partitions(vec![2]);
        assert_eq!(
            next(
                nothing().with_forgotten_topics_data(vec![forgotten]),
                &mut writer
            ),
            []
        );
        assert_eq!(next(fetch("t", 0, 9), &mut writer), [(0, 1, String::new())]);
        assert_eq!(next(nothing(), &mut writer), [(0, 1, String::new())]);
        assert_eq!(next(fetch("t", 0, 0), &mut writer), [(0, 0, String::new())]);

        let repeated = nothing()
            .with_session_id(opened.session_id)
            .with_session_epoch(1);
        assert_eq!(
            [(); 2].map(|()| reader.call(version, &repeated).error_code),
            [71, 70]
        );
    }
}

#[test]
fn an_id_names_one_topic_and_never_its_successor() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    let read = with_id(fetch("t", 0, 0), &mut client);
    let (id, mut write) = (read.topics[0].topic_id, produce("", 0, -1, batch("by id")));
    write.topic_data[0].topic_id = id;
    assert_eq!(written(client.call(13, &write)).error_code, 0);
    for version in 13..=18 {
        assert_eq!(values(&fetched(client.call(version, &read))), ["by id"]);
    }
    let mut find = metadata("", false);
    find.topics.as_mut().unwrap()[0].topic_id = id;
    assert_eq!(client.call(13, &find).topics[0].name, Some(name("t")));

    let by_id = DeleteTopicState::default().with_topic_id(id);
    let delete = DeleteTopicsRequest::default().with_topics(vec![by_id]);
    assert_eq!(client.call(6, &delete).responses[0].error_code, 0);
    client.create("t", 1, &[]);
    let codes = [
        written(client.call(13, &write)).error_code,
        fetched(client.call(18, &read)).error_code,
        client.call(13, &find).topics[0].error_code,
        client.call(6, &delete).responses[0].error_code,
    ];
    assert_eq!(codes, [100; 4]);
}

#[test]
fn a_follower_names_the_leader_and_its_address() {
    let cluster = Cluster::start(2, &[]);
    cluster.connect(1).create("t", 1, &[]);
    let leader = cluster.leader("t", 0).topic("t").partitions[0].leader_id;
    let port = i32::from(cluster.process.addresses[leader.0 as usize - 1].port());
    let mut follower = cluster.connect(3 - leader.0);
    eventually_eq(
        || {
            follower
                .topic("t")
                .partitions
                .first()
                .map(|it| it.leader_id)
        },
        Some(leader),
    );

    let refused = follower.call(10, &produce("t", 0, -1, batch("x")));
    assert_eq!(refused.node_endpoints[0].port, port);
    assert_eq!(written(refused).current_leader.leader_id, leader);
    let request = with_id(fetch("t", 0, 0), &mut follower);
    let refused = follower.call(16, &request);
    assert_eq!(refused.node_endpoints[0].port, port);
    assert_eq!(fetched(refused).current_leader.leader_id, leader);
}

#[test]
fn a_session_pays_for_longer_names_even_if_it_has_as_many_partitions() {
    let cluster = Cluster::start(1, &["queued.max.response.bytes=100000"]);
    let mut client = cluster.connect(1);
    let opened = client.call(12, &fetch("a", 0, 0).with_session_epoch(0));
    let mut swap = |epoch, old: &str, new: &str| {
        let forgotten = ForgottenTopic::default()
            .with_topic(name(old))
            .with_partitions(vec![0]);
        let request = fetch(new, 0, 0).with_forgotten_topics_data(vec![forgotten]);
        client
            .call(
                12,
                &request
                    .with_session_id(opened.session_id)
                    .with_session_epoch(epoch),
            )
            .error_code
    };
    assert_eq!(
        [swap(1, "a", "b"), swap(2, "b", &"c".repeat(60_000))],
        [0, 70]
    );
}

#[test]
fn a_large_session_of_partitions_that_are_not_served_is_not_kept() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    client.create("t", 40, &[]);
    let mut session_id = |topic| {
        let mut request = fetch(topic, 0, 0).with_session_epoch(0).with_max_wait_ms(0);
        let first = request.topics[0].partitions[0].clone();
        request.topics[0].partitions =
            Vec::from_iter((0..40).map(|index| first.clone().with_partition(index)));
        client.call(12, &request).session_id
    };
    assert_eq!(session_id("absent"), 0);
    eventually_eq(|| session_id("t") != 0, true);
}
