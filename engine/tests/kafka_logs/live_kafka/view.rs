//! All that a consumer can learn of a topic, asked of Kafka and of the engine in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use strandline_engine::Isolation;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, Option<String>)>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Consumed {
    pub offset: u64,
    pub epoch: Option<u32>,
    #[serde(flatten)]
    pub content: Content,
}

/// The answer to a question about time.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Found {
    pub offset: u64,
    pub timestamp: i64,
    pub epoch: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Aborted {
    pub producer: i64,
    pub first: u64,
    pub marker: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct KnownProducer {
    pub id: i64,
    pub epoch: i16,
    /// -1 if it has written no record in this epoch.
    pub sequence: i32,
    /// The first offset of its open transaction.
    pub open: Option<u64>,
}

pub trait Reader {
    fn start(&mut self, topic: &str) -> u64;
    fn end(&mut self, topic: &str, isolation: Isolation) -> u64;
    fn consume(&mut self, topic: &str, isolation: Isolation) -> Vec<Consumed>;
    fn at_time(&mut self, topic: &str, isolation: Isolation, time: i64) -> Option<Found>;
    fn newest(&mut self, topic: &str, isolation: Isolation) -> Option<Found>;
    /// The producer and base offset of each batch that holds data.
    fn data_batches(&mut self, topic: &str) -> BTreeSet<(i64, u64)>;
    fn aborted(&mut self, topic: &str) -> BTreeSet<Aborted>;
    fn producers(&mut self, topic: &str) -> BTreeSet<KnownProducer>;
}

pub struct View {
    pub start: u64,
    pub uncommitted: Isolated,
    pub committed: Isolated,
    pub aborted: BTreeSet<Aborted>,
    data_batches: BTreeSet<(i64, u64)>,
    producers: BTreeSet<KnownProducer>,
}

/// What depends on the isolation level.
pub struct Isolated {
    pub end: u64,
    pub records: Vec<Consumed>,
    at_times: BTreeMap<i64, Option<Found>>,
    newest: Option<Found>,
}

impl View {
    pub fn of(reader: &mut impl Reader, topic: &str) -> Self {
        let times = times_around(&reader.consume(topic, Isolation::ReadUncommitted));
        let mut isolated = |isolation| Isolated {
            end: reader.end(topic, isolation),
            records: reader.consume(topic, isolation),
            at_times: (times.iter())
                .map(|&time| (time, reader.at_time(topic, isolation, time)))
                .collect(),
            newest: reader.newest(topic, isolation),
        };
        let uncommitted = isolated(Isolation::ReadUncommitted);
        let committed = isolated(Isolation::ReadCommitted);
        let mut aborted = reader.aborted(topic);
        // Kafka lists some that begin past all that it serves.
        aborted.retain(|aborted| aborted.first < committed.end);
        Self {
            start: reader.start(topic),
            uncommitted,
            committed,
            aborted,
            data_batches: reader.data_batches(topic),
            producers: reader.producers(topic),
        }
    }

    /// Where records have been removed, an aborted range may begin anywhere up to the first batch
    /// that is left of it, and need not be listed if none is.
    fn aborted_and_held(&self) -> BTreeSet<Aborted> {
        let narrow = |&Aborted {
                          producer,
                          first,
                          marker,
                      }| {
            let mut held = self
                .data_batches
                .range((producer, first)..(producer, marker));
            held.next().map(|&(_, first)| Aborted {
                producer,
                first,
                marker,
            })
        };
        self.aborted.iter().filter_map(narrow).collect()
    }

    /// Neither side tells the other of a producer that has no record left in the log.
    fn held_producers(&self) -> Vec<&KnownProducer> {
        let is_held = |id| {
            self.data_batches
                .iter()
                .any(|&(producer, _)| producer == id)
        };
        self.producers.iter().filter(|it| is_held(it.id)).collect()
    }

    /// Whether each aborted range begins exactly at a batch of its own.
    pub fn has_exact_aborts(&self) -> bool {
        self.aborted == self.aborted_and_held()
    }

    /// A line for each respect in which this, Kafka's view, differs from `ours`.
    pub fn differences(&self, ours: &Self) -> Vec<String> {
        let mut lines = vec![
            differ("start", [self.start], [ours.start]),
            differ("batches", &self.data_batches, &ours.data_batches),
            differ("aborted", self.aborted_and_held(), ours.aborted_and_held()),
            differ("producers", self.held_producers(), ours.held_producers()),
        ];
        for (level, kafkas, ours) in [
            ("uncommitted", &self.uncommitted, &ours.uncommitted),
            ("committed", &self.committed, &ours.committed),
        ] {
            // Kafka gives none if the whole log's newest is out of sight; we give the newest in sight.
            let is_hidden =
                (self.uncommitted.newest.as_ref()).is_some_and(|it| it.offset >= kafkas.end);
            let newest = ours.newest.as_ref().filter(|_| !is_hidden);
            let isolated = [
                differ("end", [kafkas.end], [ours.end]),
                differ("records", &kafkas.records, &ours.records),
                differ("times", &kafkas.at_times, &ours.at_times),
                differ("newest", kafkas.newest.as_ref(), newest),
            ];
            lines.extend(isolated.map(|line| Some(format!("{level} {}", line?))));
        }
        lines.into_iter().flatten().collect()
    }
}

/// Times at and just after some of the records, and beyond both ends.
fn times_around(records: &[Consumed]) -> BTreeSet<i64> {
    let times = || records.iter().map(|record| record.content.timestamp);
    let some = times().step_by(records.len() / 20 + 1).chain(times().max());
    let around = some.flat_map(|time| [time, time + 1]);
    around.chain([0, i64::MAX]).collect()
}

fn differ<I: IntoIterator<Item: PartialEq + Debug>>(
    what: &str,
    kafkas: I,
    ours: I,
) -> Option<String> {
    let (mut kafkas, mut ours) = (kafkas.into_iter(), ours.into_iter());
    loop {
        match (kafkas.next(), ours.next()) {
            (None, None) => return None,
            (kafkas, ours) if kafkas == ours => {}
            (kafkas, ours) => {
                return Some(format!("{what}: Kafka has {kafkas:?}, we have {ours:?}"));
            }
        }
    }
}
