//! Bad input costs its request or its connection, and nobody else's.

use std::io::{Read, Write};
use std::sync::LazyLock;
use std::{fs, thread};

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Decodable;
use strandline_engine::BatchHeader;

use crate::client::{Client, frame};
use crate::harness::{Cluster, eventually, eventually_eq};
use crate::requests::{batch, fetch, produce, values, written};

fn raw(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(10 + body.len() as u32);
    frame.put_i16(key);
    frame.put_i16(version);
    frame.put_i32(77);
    frame.put_i16(-1);
    frame.put_slice(body);
    frame
}

/// The most that the process has had of a `Vm` figure.
fn mebibytes(cluster: &Cluster, figure: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", cluster.process.id())).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with(figure))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

#[test]
fn a_bad_request_closes_its_connection_after_the_earlier_replies() {
    let (cluster, mut bystander) = Cluster::with_topic(&["socket.request.max.bytes=100000"]);
    let huge_count = i32::MAX.to_be_bytes();
    let bad_requests = [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        &100_001_i32.to_be_bytes(),
        &(-1_i32).to_be_bytes(),
        &[0, 0, 0, 0],
        &[0, 0, 0, 3, 0, 3, 0],
        &raw(999, 0, &[]),
        &raw(0, 0, &[]),
        &raw(1, 99, &[]),
        &raw(3, 1, &huge_count),
        &raw(3, 1, &[0, 0, 0, 1, 0x7f, 0xff]),
        &raw(3, 1, &[0, 0, 0, 1, 0, 1, 0xff]),
    ];
    for (index, bad) in (0..).zip(bad_requests) {
        let mut client = cluster.connect(1);
        let earlier = client.send(8, &produce("t", 0, -1, batch("x")));
        client.send_bytes(bad);
        assert_eq!(written(client.receive(earlier)).base_offset, 2 * index);
        client.expect_hangup();
        assert_eq!(bystander.append("t", "y"), 2 * index + 1);
    }
    cluster.process.wait_for_line("the limit is 100000");
}

#[test]
fn a_client_that_is_too_new_is_told_which_versions_to_use() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    client.send_bytes(&raw(18, 99, b"from the future"));
    let mut reply = client.receive_frame();
    assert_eq!(reply.split_to(4), 77_i32.to_be_bytes()[..]);
    let refusal = ApiVersionsResponse::decode(&mut reply, 0).unwrap();
    assert_eq!(refusal.error_code, 35);
    let accepted = client.call(3, &ApiVersionsRequest::default());
    assert_eq!(
        (accepted.error_code, accepted.api_keys),
        (0, refusal.api_keys)
    );
}

#[test]
fn half_sent_requests_and_idle_connections_time_out() {
    let whole = frame(1, 8, &produce("t", 0, 1, batch("x")));
    let cluster = Cluster::start(1, &["connections.max.stall.ms=100"]);
    for len in [1, 4, whole.len() - 1] {
        let mut client = cluster.connect(1);
        client.send_bytes(&whole[..len]);
        client.expect_hangup();
    }
    let cluster = Cluster::start(1, &["connections.max.idle.ms=100"]);
    cluster.connect(1).expect_hangup();
}

#[test]
fn a_stated_length_takes_no_memory_and_stops_no_one() {
    let (cluster, mut bystander) = Cluster::with_topic(&[]);
    let before = mebibytes(&cluster, "VmData");
    let liars = (0..50).map(|_| {
        let mut client = cluster.connect(1);
        client.call(0, &ApiVersionsRequest::default());
        client.send_bytes(&(100_i32 << 20).to_be_bytes());
        client.send_bytes(&[0; 100]);
        client
    });
    let _liars = Vec::from_iter(liars);
    assert_eq!(bystander.append("t", &"x".repeat(500_000)), 0);
    assert!(mebibytes(&cluster, "VmData") < before + 100);
}

#[test]
fn large_requests_and_replies_all_finish_in_a_small_budget() {
    let small = [
        "queued.max.request.bytes=100000",
        "queued.max.response.bytes=100000",
    ];
    let (cluster, _) = Cluster::with_topic(&small);
    let value = "x".repeat(400_000);
    thread::scope(|scope| {
        for _ in 0..8 {
            let (mut client, value) = (cluster.connect(1), &value);
            scope.spawn(move || {
                let request = produce("t", 0, -1, batch(value));
                for sent in [(); 3].map(|()| client.send(8, &request)) {
                    assert_eq!(written(client.receive(sent)).error_code, 0);
                }
                let found = eventually(|| values(&client.read("t", 0)).pop().ok_or("no memory"));
                assert_eq!(&found, value);
            });
        }
    });
    assert_eq!(cluster.connect(1).offset_at(5, "t", -1).offset, 24);
}

#[test]
fn a_client_that_does_not_read_is_dropped_and_its_memory_is_freed() {
    let small = [
        "connections.max.stall.ms=1000",
        "queued.max.response.bytes=100000",
    ];
    let (cluster, mut client) = Cluster::with_topic(&small);
    client.append("t", &"x".repeat(1_000_000));
    let mut deaf = cluster.connect(1);
    for _ in 0..100 {
        deaf.send(11, &fetch("t", 0, 0));
    }
    cluster
        .process
        .wait_for_line("a reply was not read in time");
    eventually_eq(|| values(&client.read("t", 0)).len(), 1);
}

#[test]
fn a_client_that_does_not_read_holds_up_no_fetch() {
    let small = [
        "connections.max.stall.ms=600000",
        "queued.max.response.bytes=100000",
    ];
    let (cluster, mut client) = Cluster::with_topic(&small);
    for _ in 0..16 {
        client.append("t", &"x".repeat(1_000_000));
    }
    client.append("t", "tail");
    let mut deaf = cluster.connect(1);
    deaf.send(11, &fetch("t", 0, 0));
    // The reply has its memory, and is more than the sockets can take.
    deaf.stream.peek(&mut [0]).unwrap();

    assert_eq!(values(&client.read("t", 16)), ["tail"]);
    assert_eq!(values(&client.read("t", 0)).len(), 1);
    (cluster.process).wait_for_line("whose memory other clients need");
}

#[test]
fn only_a_write_may_be_very_large() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    client.send_bytes(&[2, 0, 0, 0, 0, 11]);
    client.expect_hangup();
    cluster.process.wait_for_line("the limit is 16777216");
}

#[test]
fn connections_past_the_limit_are_refused_until_one_leaves() {
    let (cluster, first) = Cluster::with_topic(&["max.connections=2"]);
    let admitted = || -> std::io::Result<Client> {
        let mut client = cluster.connect(1);
        (client.stream).write_all(&frame(1, 0, &ApiVersionsRequest::default()))?;
        let mut len = [0; 4];
        client.stream.read_exact(&mut len)?;
        let mut reply = vec![0; u32::from_be_bytes(len) as usize];
        client.stream.read_exact(&mut reply).map(|()| client)
    };
    let mut second = eventually(admitted);
    cluster.connect(1).expect_hangup();

    // Nor does a long poll keep the place of a client that has left.
    second.send(11, &fetch("t", 0, 0).with_max_wait_ms(i32::MAX));
    drop((first, second));
    let _both = [eventually(admitted), eventually(admitted)];
}

/// A zstd batch whose one record has a value of a gibibyte of zeros.
static BOMB: LazyLock<Bytes> = LazyLock::new(|| {
    const RUN: u32 = 128 << 10;
    let varint = |value: u64| {
        (0..5).map(move |i| (value << 1 >> (7 * i)) as u8 & 0x7f | u8::from(i < 4) << 7)
    };
    let mut start = Vec::from_iter(varint((1 << 30) + 10));
    start.extend([0, 0, 0, 1].into_iter().chain(varint(1 << 30)));

    let mut bomb = batch("")[..BatchHeader::LEN].to_vec();
    bomb.put_slice(&[0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3]);
    // A block's header is its size, whether it is a run, and whether it is the last.
    bomb.put_uint_le((start.len() as u64) << 3, 3);
    bomb.put_slice(&start);
    for _ in 0..(1 << 30) / RUN {
        bomb.put_u32_le(RUN << 3 | 2);
    }
    bomb.put_u32_le(1 << 3 | 2 | 1);

    bomb[22] = 4;
    let (len, crc) = (bomb.len() as u32 - 12, crc32c::crc32c(&bomb[21..]));
    bomb[8..12].copy_from_slice(&len.to_be_bytes());
    bomb[17..21].copy_from_slice(&crc.to_be_bytes());
    bomb.into()
});

#[test]
fn compression_bombs_cost_their_request_and_little_memory() {
    let (cluster, mut bystander) = Cluster::with_topic(&[]);
    let before = mebibytes(&cluster, "VmHWM");
    let mut request = produce("t", 0, 1, BOMB.clone());
    let bombs = &mut request.topic_data[0].partition_data;
    bombs.resize(200, bombs[0].clone());
    let mut bomber = cluster.connect(1);
    let sent = bomber.send(8, &request);
    assert_eq!(bystander.append("t", "meanwhile"), 0);

    let replies = bomber.receive(sent).responses.remove(0).partition_responses;
    assert_eq!(replies.len(), 200);
    for reply in replies {
        assert_eq!(reply.error_code, 10, "{reply:?}");
    }
    assert!(mebibytes(&cluster, "VmHWM") < before + 64);
    assert_eq!(bomber.append("t", "afterwards"), 1);
}
