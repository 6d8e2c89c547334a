//! Every batch that was submitted. Each try of a producer's batch is a write of its own, so that a
//! log shows which of them it took.

use std::ops::Index;

use bytes::Bytes;
use strandline_engine::{Batch, BatchHeader, Epoch, NewRecord, Record, StoredBatch};

/// Numbers the writes. A marker has its number for a coordinator epoch, and other records have
/// theirs as a [`label`].
pub type WriteId = usize;

/// The leader fills in the offset and the epoch, which lie before this.
const PRODUCED_FROM: usize = 16;
const HEADER_BYTES: usize = 61;

/// The value of the first header of each of the write's records.
pub fn label(id: WriteId) -> [u8; 4] {
    (id as u32).to_be_bytes()
}

/// Which write a batch that has records claims to be.
fn identify(batch: &StoredBatch) -> Option<WriteId> {
    if let Some(marker) = batch.marker() {
        return marker.coordinator_epoch().try_into().ok();
    }
    let (_, label) = batch.records().next()?.ok()?.headers().next()?;
    Some(u32::from_be_bytes(label?[..].try_into().ok()?) as WriteId)
}

/// A batch like the one that a log was given.
fn as_sent(batch: &StoredBatch) -> Option<Batch> {
    let header = batch.header();
    if let Some(marker) = batch.marker() {
        return Some(Batch::marker(marker));
    }
    let mut builder = Batch::builder().transactional(header.is_transactional());
    if let Some(id) = header.producer_id() {
        builder = builder.producer(id, header.producer_epoch()?, header.base_sequence()?);
    }
    for record in batch.records() {
        let record = record.ok()?;
        let owned = Vec::from_iter(record.headers());
        let headers =
            (owned.iter()).map(|(key, value)| Some((str::from_utf8(key).ok()?, value.as_deref())));
        let headers: Vec<_> = headers.collect::<Option<_>>()?;
        let new = NewRecord::new(
            record.key().map(|it| &it[..]),
            record.value().map(|it| &it[..]),
        );
        builder.push_record(
            new.headers(&headers)
                .timestamp(record.timestamp().unwrap_or(-1)),
        );
    }
    builder.build().ok()
}

pub struct Write {
    pub batch: Batch,
    /// Their offsets count from 0.
    pub records: Vec<Record>,
    pub sent_at: i64,
    pub is_refused: bool,
    /// The epoch and base offset that it was given.
    pub place: Option<(Epoch, u64)>,
}

impl Write {
    pub fn is_exactly(&self, batch: &StoredBatch) -> bool {
        self.batch.bytes()[PRODUCED_FROM..] == batch.bytes()[PRODUCED_FROM..]
    }

    /// Whether the batch is this write, or what a log's dating and compaction can make of it.
    pub fn matches(&self, batch: &StoredBatch, append_time: Option<i64>) -> bool {
        let is_own = |record: Record| {
            let index = record.offset().get() - batch.header().base_offset().get();
            self.records.get(index as usize).is_some_and(|own| {
                (own.key(), own.value()) == (record.key(), record.value())
                    && own.headers().eq(record.headers())
                    && append_time.or(own.timestamp()) == record.timestamp()
            })
        };
        append_time.is_none() && self.is_exactly(batch)
            || self.is_try_of(batch.header())
                && batch.verify().is_ok()
                && batch.records().all(|record| record.is_ok_and(is_own))
    }

    /// All but the header, which a leader changes.
    pub fn body(&self) -> Bytes {
        self.batch.bytes().slice(HEADER_BYTES..)
    }

    /// Whether a log cannot tell the two apart by their producers.
    pub fn is_try_of(&self, other: &BatchHeader) -> bool {
        let stamp = |of: &BatchHeader| {
            let producer = (of.producer_id(), of.producer_epoch(), of.base_sequence());
            let kind = (of.is_transactional(), of.is_control());
            (producer, kind, of.offset_count())
        };
        stamp(self.batch.header()) == stamp(other)
    }
}

#[derive(Default)]
pub struct Writes {
    all: Vec<Write>,
    /// The time of day, if writes are learnt from the logs. Otherwise each is announced and labelled.
    learning_at: Option<i64>,
}

impl Index<WriteId> for Writes {
    type Output = Write;

    fn index(&self, id: WriteId) -> &Write {
        &self.all[id]
    }
}

impl Writes {
    pub fn next_id(&self) -> WriteId {
        self.all.len()
    }

    pub fn get_mut(&mut self, id: WriteId) -> Option<&mut Write> {
        self.all.get_mut(id)
    }

    pub fn learn_from_logs(&mut self) {
        self.learning_at = Some(0);
    }

    pub fn set_time(&mut self, now: i64) {
        self.learning_at = self.learning_at.and(Some(now));
    }

    /// Which write a batch is. `known` is the one that has been seen in its place.
    pub fn find(&mut self, batch: &StoredBatch, known: Option<WriteId>) -> Option<WriteId> {
        let is_same =
            |&id: &WriteId| batch.header().record_count() == 0 || self.all[id].is_exactly(batch);
        match self.learning_at {
            None => known.filter(is_same).or_else(|| identify(batch)),
            Some(now) => known.or_else(|| {
                let dated = batch.header().max_timestamp().unwrap_or(0);
                self.push(&as_sent(batch)?, dated.min(now));
                Some(self.all.len() - 1)
            }),
        }
    }

    pub fn push(&mut self, batch: &Batch, sent_at: i64) {
        self.all.push(Write {
            batch: batch.clone(),
            records: batch.records().flatten().collect(),
            sent_at,
            is_refused: false,
            place: None,
        });
    }
}
