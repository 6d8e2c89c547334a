//! The engine as a reader and writer.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{
    Batch, Cleanup, Codec, Engine, Epoch, Finding, Isolation, Log, LogConfig, Marker, NewLog,
    NewRecord, Offset, PartitionName, ProducerStatus, Record, Records, TimedOffset, TimestampType,
};

use super::view::{Aborted, Consumed, Content, Found, KnownProducer, Reader};
use super::workload::{
    APPEND_TIME, CODECS, COMPACTED, PURGED, Producer, RETAINED, SEGMENT_BYTES, TOPICS, Writer,
};
use crate::directories::builder;

pub struct Ours {
    engine: Engine,
}

fn name(topic: &str) -> PartitionName {
    PartitionName::new(topic, 0).unwrap()
}

fn config(topic: &str) -> LogConfig {
    let plain = LogConfig::default().segment_bytes(SEGMENT_BYTES);
    let compacted = plain.cleanup(Cleanup::Compact).min_dirty_ratio(0.0);
    match topic {
        APPEND_TIME => plain.timestamp_type(TimestampType::LogAppendTime),
        COMPACTED => compacted,
        PURGED => compacted.tombstone_retention(Duration::ZERO),
        RETAINED => plain.retention_bytes(Some(2 * u64::from(SEGMENT_BYTES))),
        _ => plain,
    }
}

impl Ours {
    pub fn open(root: &Path) -> Self {
        let never = Duration::from_secs(3600);
        let (engine, report) = builder(root).maintenance_interval(never).open().unwrap();
        let is_routine = |finding: &Finding| {
            matches!(finding, Finding::Adopted { .. } | Finding::Fallback { .. })
        };
        assert!(report.findings().iter().all(is_routine), "{report:?}");
        for log in engine.logs() {
            assert_eq!(log.health().loss, None, "{log:?}");
        }
        Self { engine }
    }

    /// Gives each topic its settings, and creates it if need be.
    pub fn configure_topics(&self) {
        for topic in TOPICS {
            let log = self.engine.log(&name(topic)).unwrap_or_else(|| {
                let new = NewLog::new(name(topic));
                self.engine.create_log(new).blocking().unwrap()
            });
            log.reconfigure(config(topic)).blocking().unwrap();
        }
    }

    pub fn close(self) {
        self.engine.close().unwrap();
    }

    pub fn log(&self, topic: &str) -> Log {
        self.engine.log(&name(topic)).unwrap()
    }

    /// The whole log, in reads so small that most have to seek.
    fn reads(&self, topic: &str, isolation: Isolation) -> Vec<Records> {
        let log = self.log(topic);
        let read = |from| Some(log.read_isolated(from, 3000, isolation).unwrap());
        std::iter::successors(read(log.bounds().start), |last| read(last.next_offset()))
            .take_while(|records| !records.is_empty())
            .collect()
    }

    /// Its id is far from those that Kafka hands out.
    fn status(&self, topic: &str, producer: Producer) -> (i64, Option<ProducerStatus>) {
        let place = |codec: Codec| CODECS.iter().position(|&it| it == codec).unwrap() as i64;
        let id = match producer {
            Producer::Plain(_) => -1,
            Producer::Idempotent(codec) => 1_000_000 + place(codec),
            Producer::Transactional(codec) => 2_000_000 + place(codec),
        };
        let known = self.log(topic).producers();
        (id, known.into_iter().find(|it| it.producer_id == id))
    }

    fn mark(&self, topic: &str, status: &ProducerStatus, commit: bool) {
        let marker = if commit {
            Marker::commit
        } else {
            Marker::abort
        };
        let marker =
            marker(status.producer_id, status.epoch, 0).timestamp(self.engine.unix_millis());
        self.log(topic).append(Batch::marker(marker)).unwrap();
    }
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn content(record: &Record) -> Content {
    let header = |(key, value): (Bytes, Option<Bytes>)| (text(&key), value.as_ref().map(text));
    Content {
        timestamp: record.timestamp().unwrap(),
        key: record.key().map(text),
        value: record.value().map(text),
        headers: record.headers().map(header).collect(),
    }
}

fn found(answer: TimedOffset) -> Found {
    Found {
        offset: answer.offset.get(),
        timestamp: answer.timestamp,
        epoch: answer.epoch.map(Epoch::get),
    }
}

impl Reader for Ours {
    fn start(&mut self, topic: &str) -> u64 {
        self.log(topic).bounds().start.get()
    }

    fn end(&mut self, topic: &str, isolation: Isolation) -> u64 {
        let bounds = self.log(topic).bounds();
        match isolation {
            Isolation::ReadUncommitted => bounds.high_watermark.get(),
            Isolation::ReadCommitted => bounds.last_stable.get(),
        }
    }

    fn consume(&mut self, topic: &str, isolation: Isolation) -> Vec<Consumed> {
        let (reads, epochs) = (self.reads(topic, isolation), self.log(topic).epochs());
        let records = reads.iter().flat_map(Records::data).map(Result::unwrap);
        let consumed = |record: Record| Consumed {
            offset: record.offset().get(),
            epoch: epochs.at(record.offset()).map(Epoch::get),
            content: content(&record),
        };
        records.map(consumed).collect()
    }

    fn at_time(&mut self, topic: &str, isolation: Isolation, time: i64) -> Option<Found> {
        self.log(topic)
            .offset_at_time(time, isolation)
            .unwrap()
            .map(found)
    }

    fn newest(&mut self, topic: &str, isolation: Isolation) -> Option<Found> {
        self.log(topic).max_timestamp(isolation).unwrap().map(found)
    }

    fn data_batches(&mut self, topic: &str) -> BTreeSet<(i64, u64)> {
        let reads = self.reads(topic, Isolation::ReadUncommitted);
        (reads.iter().flat_map(Records::batches))
            .map(|batch| *batch.unwrap().header())
            .filter(|header| !header.is_control() && header.record_count() > 0)
            .map(|header| {
                (
                    header.producer_id().unwrap_or(-1),
                    header.base_offset().get(),
                )
            })
            .collect()
    }

    fn aborted(&mut self, topic: &str) -> BTreeSet<Aborted> {
        let reads = self.reads(topic, Isolation::ReadCommitted);
        (reads.iter().flat_map(Records::aborted))
            .map(|aborted| Aborted {
                producer: aborted.producer_id,
                first: aborted.first_offset.get(),
                marker: aborted.marker_offset.get(),
            })
            .collect()
    }

    fn producers(&mut self, topic: &str) -> BTreeSet<KnownProducer> {
        (self.log(topic).producers().iter())
            .map(|status| KnownProducer {
                id: status.producer_id,
                epoch: status.epoch,
                sequence: status.last_sequence.unwrap_or(-1),
                open: status.transaction_start.map(Offset::get),
            })
            .collect()
    }
}

impl Writer for Ours {
    fn send(&mut self, topic: &str, producer: Producer, records: &[Content]) {
        let (id, status) = self.status(topic, producer);
        let sequence = status
            .and_then(|it| it.last_sequence)
            .map_or(0, |last| last + 1);
        let sequenced = Batch::builder().producer(id, 0, sequence);
        let mut batch = match producer {
            Producer::Plain(codec) => Batch::builder().codec(codec),
            Producer::Idempotent(codec) => sequenced.codec(codec),
            Producer::Transactional(codec) => sequenced.codec(codec).transactional(true),
        };
        fn bytes(text: &Option<String>) -> Option<&[u8]> {
            text.as_deref().map(str::as_bytes)
        }
        for record in records {
            let headers = record.headers.iter();
            let headers: Vec<_> = headers.map(|(key, value)| (&**key, bytes(value))).collect();
            let new = NewRecord::new(bytes(&record.key), bytes(&record.value));
            batch.push_record(new.timestamp(record.timestamp).headers(&headers));
        }
        self.log(topic).append(batch.build().unwrap()).unwrap();
    }

    fn finish(&mut self, topic: &str, producer: Producer, commit: bool) {
        self.mark(topic, &self.status(topic, producer).1.unwrap(), commit);
    }

    fn abort_inherited(&mut self, topic: &str) {
        let known = self.log(topic).producers();
        for open in known.iter().filter(|it| it.transaction_start.is_some()) {
            self.mark(topic, open, false);
        }
    }

    fn delete_before(&mut self, topic: &str, offset: u64) {
        self.log(topic)
            .delete_before(Offset::new(offset))
            .blocking()
            .unwrap();
    }

    fn clean(&mut self, topic: &str) {
        let log = self.log(topic);
        let start = log.bounds().start;
        log.roll().blocking().unwrap();
        self.engine.maintain().blocking().unwrap();
        assert_eq!(log.bounds().start > start, topic == RETAINED);
    }
}
