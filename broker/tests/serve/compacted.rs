//! Compacted topics of every shape, and the replies that a consumer gets from them.

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use strandline_engine::{Batch, BatchBuilder, Batches, Codec, Marker, StoredBatch};

use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::{fetch, fetched, values};

/// A topic of one partition. A value that begins with "aborted" is in an aborted transaction.
pub struct Topic {
    pub name: &'static str,
    /// The last stays active, and so is not compacted.
    segments: Vec<Vec<Batch>>,
    /// The values that compaction leaves.
    values: Vec<String>,
}

impl Topic {
    fn new<const N: usize>(name: &'static str, segments: [Vec<Batch>; N], values: &[&str]) -> Self {
        Self {
            name,
            segments: segments.into(),
            values: values.iter().map(|&value| value.to_owned()).collect(),
        }
    }

    pub fn values(&self, with_aborted: bool) -> Vec<String> {
        let mut values = self.values.clone();
        values.retain(|value| with_aborted || !value.starts_with("aborted"));
        values
    }
}

/// Each record is `KEY=VALUE`, or just a key for a tombstone.
fn records(records: &[&str]) -> BatchBuilder {
    records.iter().fold(Batch::builder(), |batch, record| {
        let mut parts = record.split('=').map(str::as_bytes);
        batch.record(parts.next(), parts.next())
    })
}

pub fn plain(record: &str) -> Batch {
    records(&[record]).build().unwrap()
}

fn topics() -> Vec<Topic> {
    let by = |producer, record: &str| records(&[record]).producer(producer, 0, 0);
    let idempotent = |producer, record: &str| by(producer, record).build().unwrap();
    let transact = |producer, record| by(producer, record).transactional(true).build().unwrap();
    let commit = |producer| Batch::marker(Marker::commit(producer, 0, 0));
    let abort = |producer| Batch::marker(Marker::abort(producer, 0, 0));

    // Four records in ten have one key, and segments of 1 MiB end both in those and in others.
    let value = |n: usize| format!("{n:010000}");
    let key = |n: usize| if n % 10 < 4 { 0 } else { n };
    let large = Vec::from_iter((0..400).map(|n| plain(&format!("{}={}", key(n), value(n)))));
    let is_kept = |&n: &usize| key(n) != 0 || n == 393;
    let large = Topic {
        name: "large",
        segments: large
            .chunks(102)
            .map(<[_]>::to_vec)
            .chain([vec![]])
            .collect(),
        values: (0..400).filter(is_kept).map(value).collect(),
    };

    // Each producer's last batch stays, emptied.
    let overwrites = (1..=2000).map(|producer| idempotent(producer, "b=old"));
    let overwrites = [plain("a=1")].into_iter().chain(overwrites);
    let overwrites = overwrites.chain([plain("b=new"), idempotent(0, "c=old"), plain("c")]);
    let deleted = || ["a=1", "b=2", "c=3", "b", "c"].map(plain).to_vec();
    let thinned = records(&["a=1", "b=2", "b"]).codec(Codec::Gzip);
    let ended = vec![
        transact(1, "a=1"),
        transact(2, "a=aborted 1"),
        transact(3, "b=old"),
        commit(1),
        commit(3),
        plain("b=2"),
        abort(2),
        transact(4, "x=aborted 2"),
    ];
    let nested = vec![
        transact(5, "c=aborted 3"),
        transact(6, "d=aborted 4"),
        transact(7, "e=3"),
        abort(6),
        abort(4),
        abort(5),
        commit(7),
    ];
    vec![
        large,
        Topic::new(
            "idempotent",
            [overwrites.collect(), vec![plain("d=2")]],
            &["1", "new", "2"],
        ),
        Topic::new("tombstones", [deleted(), vec![plain("d=4")]], &["1", "4"]),
        Topic::new(
            "thinned",
            [vec![thinned.build().unwrap()], vec![plain("c=3")]],
            &["1", "3"],
        ),
        Topic::new("t", [deleted(), vec![]], &["1"]),
        Topic::new(
            "transactions",
            [ended, nested],
            &["1", "2", "aborted 3", "aborted 4", "3"],
        ),
    ]
}

/// One node whose topics are compacted. The topic `t` ends at offset 5, with no record after 0.
pub fn cluster(settings: &[&str]) -> (Cluster, Vec<Topic>) {
    let eager = [
        "log.cleanup.policy=compact",
        "log.cleaner.min.cleanable.ratio=0",
        "log.cleaner.delete.retention.ms=1",
        "log.retention.check.interval.ms=50",
        "log.segment.bytes=1048576",
    ];
    let (mut cluster, topics) = (Cluster::start(1, &[&eager, settings].concat()), topics());
    for topic in &topics {
        cluster.connect(1).create(topic.name, 1, &[]);
        cluster.leader(topic.name, 0);
    }

    // No client can begin a transaction or a segment, so the library writes the logs.
    cluster.change_logs(|log| {
        for topic in &topics {
            let log = log(topic.name);
            for segment in &topic.segments {
                log.roll().blocking().unwrap();
                segment
                    .iter()
                    .for_each(|batch| _ = log.try_append(batch).unwrap());
                log.flush().blocking().unwrap();
            }
        }
    });

    for topic in &topics {
        let mut client = cluster.leader(topic.name, 0);
        let stored = || {
            let replies = replies(&mut client, topic.name, 0, i32::MAX);
            let batches = replies.iter().flat_map(batches);
            let data = batches.filter(|batch| !batch.header().is_control());
            data.map(|batch| batch.header().record_count()).sum::<u32>()
        };
        eventually_eq(stored, topic.values.len() as u32);
    }
    (cluster, topics)
}

fn batches(reply: &PartitionData) -> Vec<StoredBatch> {
    let batches = Batches::new(reply.records.clone().unwrap_or_default());
    batches.map(Result::unwrap).collect()
}

/// What a consumer gets that goes on from just after each reply's last record, as kafkajs does,
/// until a reply has none at or past its position.
fn replies(client: &mut Client, topic: &str, isolation: i8, max_bytes: i32) -> Vec<PartitionData> {
    let (mut replies, mut position) = (Vec::new(), 0);
    loop {
        let request = fetch(topic, 0, position).with_isolation_level(isolation);
        let reply = fetched(client.call(11, &request.with_max_bytes(max_bytes)));
        let records = batches(&reply)
            .into_iter()
            .flat_map(|batch| batch.records());
        match records
            .last()
            .map(|record| record.unwrap().offset().get() as i64)
        {
            Some(last) if last >= position => position = last + 1,
            _ => return replies,
        }
        replies.push(reply);
    }
}

#[test]
fn a_reply_has_no_empty_batch_unless_that_is_all_that_is_left() {
    let (cluster, topics) = cluster(&[]);
    let mut client = cluster.connect(1);
    for topic in &topics {
        for (isolation, max_bytes) in [(0, 1), (1, 1), (0, 1 << 20), (1, 1 << 20)] {
            let replies = replies(&mut client, topic.name, isolation, max_bytes);
            let mut batches = Vec::from_iter(replies.iter().flat_map(batches));
            assert!(
                batches
                    .iter()
                    .all(|batch| batch.header().record_count() > 0)
            );
            batches.retain(|batch| !batch.header().is_control());
            let records = batches.iter().flat_map(StoredBatch::records);
            let values = records.map(|record| record.unwrap().value().cloned().unwrap());
            assert!(
                values.eq(topic.values(true)),
                "{} of {max_bytes}",
                topic.name
            );
        }
    }

    // Transaction 4 has lost its record, and 6 was aborted before 5.
    let careful = replies(&mut client, "transactions", 1, 1 << 20);
    let aborted = careful
        .iter()
        .flat_map(|reply| reply.aborted_transactions.iter().flatten());
    assert_eq!(Vec::from_iter(aborted.map(|it| it.producer_id.0)), [5, 6]);

    let [last] = &batches(&client.read("t", 1))[..] else {
        panic!("one batch should lead to the end");
    };
    last.verify().unwrap();
    assert_eq!(
        (
            last.header().record_count(),
            last.header().end_offset().get()
        ),
        (0, 5)
    );
    let for_kafka_go = fetched(client.call(10, &fetch("t", 0, 1)));
    assert_eq!(
        (for_kafka_go.error_code, for_kafka_go.records),
        (0, Some(Bytes::new()))
    );

    // A client that cannot step over an empty batch would spin if one ended its wait.
    let poll = client.send(11, &fetch("t", 0, 1).with_max_wait_ms(i32::MAX));
    assert_eq!(
        cluster
            .connect(1)
            .write("t", plain("d=4").bytes().clone())
            .base_offset,
        5
    );
    assert_eq!(values(&fetched(client.receive(poll))), ["4"]);
}
