//! Clients that stall or wait take no memory that healthy ones need.

use std::time::{Duration, Instant};

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};
use rustix::process::Signal;

use crate::client::{Client, frame};
use crate::harness::{Cluster, Process, eventually, eventually_eq};
use crate::processes::{NO_FAILURE_DETECTION, Processes};
use crate::requests::{batch, fetch, fetched, new_topic, produce, values, written};
use crate::scrape::METRICS;

/// Less than two large writes.
const SMALL_REQUEST_POOL: [&str; 2] = [
    "socket.request.max.bytes=1500000",
    "queued.max.request.bytes=1500000",
];
/// Well under the 30 s after which a long poll or a stalled connection ends anyway.
const PROMPTLY: Duration = Duration::from_secs(20);

fn megabyte() -> String {
    "x".repeat(1_000_000)
}

fn total(process: &Process, metric: &str) -> usize {
    process.scrape()[&format!("{metric}{{node=1}}")] as usize
}

/// A fetch of `t` that waits for as long as it may.
fn long_poll(partitions: impl Iterator<Item = i32>) -> FetchRequest {
    let mut request = fetch("t", 0, 0).with_max_wait_ms(i32::MAX);
    let wanted = request.topics[0].partitions.remove(0);
    request.topics[0].partitions =
        Vec::from_iter(partitions.map(|index| wanted.clone().with_partition(index)));
    request
}

/// One node with a topic `t`, and a topic `healthy` of one partition.
fn cluster(partitions: i32, settings: &[&str]) -> (Cluster, Client) {
    let cluster = Cluster::start_with(1, settings, &METRICS);
    let mut client = cluster.connect(1);
    client.create("t", partitions, &[]);
    client.create("healthy", 1, &[]);
    eventually_eq(
        || total(&cluster.process, "led_partitions"),
        partitions as usize + 1,
    );
    (cluster, client)
}

/// Has `count` connections send `poll`, and checks that a large write passes while they wait.
fn write_beside_long_polls(cluster: &Cluster, count: usize, poll: &FetchRequest) {
    let (start, received) = (Instant::now(), || {
        total(&cluster.process, "client_received_bytes_total")
    });
    let expected = received() + count * frame(0, 11, poll).len();
    let polls = Vec::from_iter((0..count).map(|_| {
        let mut client = cluster.connect(1);
        (client.send(11, poll), client)
    }));
    eventually_eq(received, expected);
    assert_eq!(cluster.connect(1).append("healthy", &megabyte()), 0);
    assert!(start.elapsed() < PROMPTLY);

    cluster.connect(1).append("t", "news");
    for (sent, mut client) in polls {
        assert_eq!(values(&fetched(client.receive(sent))), ["news"]);
    }
}

#[test]
fn idle_long_polls_keep_no_request_out() {
    let (cluster, _) = cluster(150, &SMALL_REQUEST_POOL);
    write_beside_long_polls(&cluster, 100, &long_poll(0..150));
}

#[test]
fn a_partition_that_a_fetch_names_many_times_counts_once() {
    let (cluster, mut client) = cluster(1, &[]);
    let poll = long_poll(std::iter::repeat_n(0, 249_000));
    write_beside_long_polls(&cluster, 4, &poll);
    assert_eq!(client.call(11, &poll).responses[0].partitions.len(), 1);
}

#[test]
fn a_fetch_with_no_memory_to_wait_in_is_answered_at_once_but_cannot_spin() {
    let (_cluster, mut client) = cluster(40, &["queued.max.response.bytes=1024"]);
    let start = Instant::now();
    let idle = fetched(client.call(11, &long_poll(0..40)));
    assert_eq!((idle.error_code, values(&idle)), (0, vec![]));
    client.call(0, &ApiVersionsRequest::default());
    assert!((Duration::from_millis(500)..PROMPTLY).contains(&start.elapsed()));

    client.append("t", "news");
    assert_eq!(
        values(&fetched(client.call(11, &long_poll(0..40)))),
        ["news"]
    );
}

#[test]
fn a_consumer_is_served_beside_hundreds_that_do_not_read() {
    let (cluster, mut healthy) = cluster(1, &[]);
    let (value, start) = (megabyte(), Instant::now());
    healthy.append("t", &value);
    let stalled = (0..300).map(|_| {
        let mut client = cluster.connect(1);
        (0..20).for_each(|_| _ = client.send(11, &fetch("t", 0, 0)));
        client
    });
    let _stalled = Vec::from_iter(stalled);
    let (mut sent, mut since) = (0, Instant::now());
    eventually(|| {
        let sent_now = total(&cluster.process, "client_sent_bytes_total");
        if std::mem::replace(&mut sent, sent_now) != sent_now {
            since = Instant::now();
        }
        let have_stalled = since.elapsed() > Duration::from_millis(300);
        have_stalled
            .then_some(())
            .ok_or("their sockets are not full")
    });
    for _ in 0..20 {
        assert!(eventually(|| values(&healthy.read("t", 0)).pop().ok_or("withheld")) == value);
    }
    assert!(start.elapsed() < PROMPTLY);
}

#[test]
#[ignore = "needs etcd"]
fn writes_to_a_stuck_partition_keep_no_request_out() {
    let cluster = Processes::start(&[NO_FAILURE_DETECTION, SMALL_REQUEST_POOL].concat());
    let replicas = CreatableReplicaAssignment::default().with_broker_ids(vec![1.into(), 2.into()]);
    let healthy = new_topic("healthy", -1, &[]).with_assignments(vec![replicas]);
    let mut client = cluster.connect(1);
    assert_eq!(client.try_create(healthy).error_code, 0);
    eventually_eq(|| client.write("healthy", batch("first")).error_code, 0);
    client.append("t", "committed");

    cluster.node(3).freeze();
    let (start, request) = (Instant::now(), produce("t", 0, -1, batch(megabyte())));
    let request = request.with_timeout_ms(i32::MAX);
    let producers = Vec::from_iter((0..20).map(|_| {
        let mut producer = cluster.connect(1);
        ([(); 5].map(|()| producer.send(8, &request)), producer)
    }));
    // So many fill the partition's 64 MiB. The others, like this one, are refused.
    eventually_eq(|| total(cluster.node(1), "waiting_writes"), 68);
    assert_eq!(written(client.call(8, &request)).error_code, 7);
    client.append("healthy", &megabyte());
    assert!(start.elapsed() < PROMPTLY);

    cluster.node(3).signal(Signal::CONT);
    let mut acknowledged = 0;
    for (writes, mut producer) in producers {
        let codes = writes.map(|sent| written(producer.receive(sent)).error_code);
        assert!(codes.iter().all(|code| [0, 7].contains(code)), "{codes:?}");
        acknowledged += codes.iter().filter(|&&code| code == 0).count() as i64;
    }
    assert_eq!(client.append("t", "after"), 1 + acknowledged);
}
