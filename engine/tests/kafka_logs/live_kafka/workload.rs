//! The topics, and one turn of writing to them, which Kafka or the engine can take.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use strandline_engine::{Codec, Isolation};

use super::view::{Content, Reader, View};

/// Small enough for each turn to roll, and large enough for a few index entries.
pub const SEGMENT_BYTES: u32 = 20_000;
/// How far, in milliseconds, a timestamp may be out of order.
const SCATTER: i64 = 1500;
pub const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];

/// Every codec, from plain and from idempotent producers.
pub const MIXED: &str = "mixed";
pub const APPEND_TIME: &str = "append-time";
/// Transactions that interleave and span segments. Each turn leaves one open for the next.
pub const TRANSACTIONS: &str = "transactions";
/// Compacted, with its tombstones and markers kept for long.
pub const COMPACTED: &str = "compacted";
/// Compacted, with its tombstones and markers dropped as soon as may be.
pub const PURGED: &str = "purged";
/// Its start is moved into a batch of an aborted transaction.
pub const DELETED: &str = "deleted";
/// The engine keeps only its last few segments.
pub const RETAINED: &str = "retained";
/// One record a turn, so too small for an entry in an offset index.
pub const TINY: &str = "tiny";
pub const TOPICS: [&str; 8] = [
    MIXED,
    APPEND_TIME,
    TRANSACTIONS,
    COMPACTED,
    PURGED,
    DELETED,
    RETAINED,
    TINY,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    Plain(Codec),
    Idempotent(Codec),
    /// There are as many of these as codecs.
    Transactional(Codec),
}

pub trait Writer: Reader {
    /// Appends one batch. It begins a transaction if the producer needs one.
    fn send(&mut self, topic: &str, producer: Producer, records: &[Content]);
    fn finish(&mut self, topic: &str, producer: Producer, commit: bool);
    /// Aborts the transactions that the turn before left open.
    fn abort_inherited(&mut self, topic: &str);
    fn delete_before(&mut self, topic: &str, offset: u64);
    /// Returns once every sealed segment is compacted, or retention has been applied.
    fn clean(&mut self, topic: &str);
}

pub struct Workload {
    rng: fastrand::Rng,
    /// Timestamps scatter around this, which rises.
    time: i64,
    turn: u32,
}

impl Workload {
    pub fn new() -> Self {
        // Kafka forgets a producer whose timestamps are a day old.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        Self {
            rng: fastrand::Rng::with_seed(1),
            time: now.as_millis() as i64 - 3_600_000,
            turn: 0,
        }
    }

    /// Writes to every topic, and returns what is then to be seen there.
    pub fn take_turn(&mut self, writer: &mut impl Writer) -> BTreeMap<&'static str, View> {
        self.turn += 1;
        for topic in [MIXED, APPEND_TIME, RETAINED] {
            for codec in CODECS.repeat(3) {
                self.send(writer, topic, Producer::Plain(codec));
                self.send(writer, topic, Producer::Idempotent(codec));
            }
        }
        writer.clean(RETAINED);
        writer.send(TINY, Producer::Plain(Codec::None), &[self.record()]);
        for topic in [COMPACTED, PURGED] {
            // A marker goes two passes after its transaction's last record.
            for _ in 0..3 {
                self.transact(writer, topic);
                for _ in 0..8 {
                    self.send(writer, topic, Producer::Idempotent(Codec::None));
                }
                writer.clean(topic);
            }
        }
        self.delete_into_a_transaction(writer);
        self.leave_a_transaction_open(writer);

        let views = views(writer);
        check_coverage(&views);
        views
    }

    /// Two transactions at a time, of which one commits, with plain batches in between.
    fn transact(&mut self, writer: &mut impl Writer, topic: &str) {
        for (round, pair) in CODECS.windows(2).enumerate() {
            let [outer, inner] = [pair[0], pair[1]].map(Producer::Transactional);
            for producer in [outer, inner, Producer::Plain(Codec::None), inner] {
                self.send(writer, topic, producer);
            }
            writer.finish(topic, inner, round % 2 == 0);
            self.send(writer, topic, outer);
            writer.finish(topic, outer, round % 2 == 1);
        }
    }

    fn delete_into_a_transaction(&mut self, writer: &mut impl Writer) {
        let producer = Producer::Transactional(Codec::None);
        for _ in 0..12 {
            self.send(writer, DELETED, producer);
        }
        // Kafka fails to find a time that, in the first segment, only deleted records reach.
        self.time += 2 * SCATTER;
        let newest = [self.record(), self.record()].map(|record| Content {
            timestamp: self.time,
            ..record
        });
        writer.send(DELETED, producer, &newest);
        let start = writer.end(DELETED, Isolation::ReadUncommitted) - 1;
        self.send(writer, DELETED, producer);
        writer.finish(DELETED, producer, false);
        self.transact(writer, DELETED);
        writer.delete_before(DELETED, start);
    }

    fn leave_a_transaction_open(&mut self, writer: &mut impl Writer) {
        writer.abort_inherited(TRANSACTIONS);
        self.transact(writer, TRANSACTIONS);
        self.transact(writer, TRANSACTIONS);
        let [before, open, after] =
            [Codec::None, Codec::Lz4, Codec::Zstd].map(Producer::Transactional);
        for producer in [before, open, after, before] {
            self.send(writer, TRANSACTIONS, producer);
        }
        writer.finish(TRANSACTIONS, before, false);
        writer.finish(TRANSACTIONS, after, true);
    }

    fn send(&mut self, writer: &mut impl Writer, topic: &str, producer: Producer) {
        let count = self.rng.usize(15..30);
        let records: Vec<_> = (0..count).map(|_| self.record()).collect();
        writer.send(topic, producer, &records);
    }

    fn record(&mut self) -> Content {
        let rng = &mut self.rng;
        self.time += 10;
        // Most keys recur, but some outlive every later turn.
        let key = match rng.u8(..20) {
            0 => format!("turn {} key {}", self.turn, rng.u8(..100)),
            _ => format!("key {}", rng.u8(..60)),
        };
        let value = match rng.u8(..10) {
            0 => None,
            1 => Some(String::new()),
            _ => Some((0..rng.u8(50..200)).map(|_| rng.lowercase()).collect()),
        };
        let headers = [("a", Some("1")), ("a", None), ("", Some(""))];
        let headers = headers[..rng.usize(..=3)].iter();
        Content {
            timestamp: self.time + rng.i64(-SCATTER..SCATTER),
            key: Some(key),
            value,
            headers: (headers.map(|&(key, value)| (key.to_owned(), value.map(str::to_owned))))
                .collect(),
        }
    }
}

pub fn views(reader: &mut impl Reader) -> BTreeMap<&'static str, View> {
    TOPICS.map(|topic| (topic, View::of(reader, topic))).into()
}

/// Two views that agree prove little if a turn failed to bring about what it is for.
fn check_coverage(views: &BTreeMap<&str, View>) {
    let records = |topic| &views[topic].uncommitted.records;
    let in_order = |topic| records(topic).is_sorted_by_key(|record| record.content.timestamp);
    assert!(!in_order(MIXED) && in_order(APPEND_TIME));

    let transactions = &views[TRANSACTIONS];
    assert!(transactions.aborted.len() >= 9 && transactions.has_exact_aborts());
    assert!(transactions.committed.end < transactions.uncommitted.end);

    for topic in [COMPACTED, PURGED] {
        assert!((records(topic).len() as u64) < views[topic].uncommitted.end / 2);
    }
    let old_tombstones = |topic| {
        let old = records(topic).iter().filter(|record| record.offset < 600);
        old.filter(|record| record.content.value.is_none()).count()
    };
    assert!(old_tombstones(COMPACTED) > 0 && old_tombstones(PURGED) == 0);

    let deleted = &views[DELETED];
    assert_eq!(records(DELETED)[0].offset, deleted.start);
    assert!(0 < deleted.start && deleted.start < deleted.committed.records[0].offset);
}
