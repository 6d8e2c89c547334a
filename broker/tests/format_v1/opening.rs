//! Opens copies of the frozen directories, reads everything, and writes on.

use std::path::Path;

use kafka_protocol::messages::{InitProducerIdRequest, MetadataRequest};
use rustix::process::Signal;
use strandline_engine::{Batch, Batches, Cleanup, Finding, Isolation, Marker, Offset, Record};
use strandline_replicator::{Acks, Partition};
use tempfile::TempDir;

use crate::contents::{
    COMPACTED, FIRST_TIMESTAMP, GROUP_OFFSET, PLAIN, PLAIN_END, PLAIN_SECOND_EPOCH, PLAIN_START,
    Stop, TRANSACTIONAL, TRANSACTIONS, log_config, plain_batch, plain_value,
};
use crate::group_requests::{NO_MEMBER, join};
use crate::open::{Embedded, copy_tree, serve, verify, wait_until_led};
use crate::requests::{fetch, fetched};

const COMPACTED_RECORDS: [&str; 3] = ["2 c=1", "3 a=2", "4 b="];

pub fn copy_of(stop: Stop) -> TempDir {
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_v1");
    let copy = tempfile::tempdir().unwrap();
    copy_tree(&frozen.join(stop.folder()), copy.path());
    assert_eq!(verify(copy.path()), 2 * stop.extra());
    copy
}

/// As `OFFSET KEY=VALUE`.
fn show(record: &Record) -> String {
    let [key, value] = [record.key(), record.value()]
        .map(|bytes| str::from_utf8(bytes.map_or(&[], |bytes| bytes)).unwrap());
    format!("{} {key}={value}", record.offset())
}

pub fn plain_records(end: u64) -> Vec<String> {
    let show = |offset| format!("{offset} ={}", plain_value(offset));
    (PLAIN_START..end).map(show).collect()
}

pub fn read_committed(partition: &Partition) -> Vec<String> {
    let (mut next, mut shown) = (partition.bounds().unwrap().start, Vec::new());
    loop {
        let read = partition.read_isolated(next, 1 << 20, Isolation::ReadCommitted);
        let read = read.unwrap();
        if read.is_empty() {
            return shown;
        }
        shown.extend(read.data().map(|record| show(&record.unwrap())));
        next = read.next_offset();
    }
}

fn check_plain(node: &Embedded, stop: Stop) {
    let (plain, end) = (node.partition(PLAIN), PLAIN_END + stop.extra());
    let (log, status) = (
        node.engine.log(plain.name()).unwrap(),
        plain.status().unwrap(),
    );
    assert_eq!(read_committed(&plain), plain_records(end));
    assert_eq!(
        [status.config, log.config()],
        [log_config(Cleanup::Delete); 2]
    );
    assert_eq!(status.unclean_epoch, None);

    let epochs = log.epochs();
    let epochs = (epochs.iter()).map(|(epoch, start)| (epoch.get(), start.get()));
    let expected = [
        (0, PLAIN_START),
        (1, PLAIN_SECOND_EPOCH),
        (2, PLAIN_END),
        (3, end),
    ];
    assert_eq!(
        Vec::from_iter(epochs),
        expected[..3 + stop.extra() as usize]
    );
    for offset in PLAIN_START..end {
        let found = log.offset_at_time(FIRST_TIMESTAMP + offset as i64, Isolation::default());
        assert_eq!(found.unwrap().unwrap().offset.get(), offset);
    }

    assert!(plain.append(plain_batch(end + 1), Acks::All).is_err());
    for (offset, is_duplicate) in [(end - 5, true), (end, false)] {
        let appended = plain.append(plain_batch(offset), Acks::All).unwrap();
        assert_eq!(appended.base_offset.get(), offset);
        assert_eq!(appended.is_duplicate, is_duplicate);
    }
}

fn check_transactions(node: &Embedded) {
    let (partition, [.., open]) = (node.partition(TRANSACTIONS), TRANSACTIONAL);
    assert_eq!(read_committed(&partition), ["2 =committed"]);
    let commit = |epoch| partition.append(Batch::marker(Marker::commit(open, epoch, 3)), Acks::All);
    assert!(commit(1).is_err());
    commit(2).unwrap();
    assert_eq!(read_committed(&partition), ["2 =committed", "4 =open"]);
}

fn check_compacted(node: &Embedded) {
    let partition = node.partition(COMPACTED);
    let log = node.engine.log(partition.name()).unwrap();
    assert_eq!(read_committed(&partition), COMPACTED_RECORDS);
    assert_eq!(log.config(), log_config(Cleanup::Compact));
    assert_eq!(log.compacted_to(), Offset::new(5));

    let batch = Batch::builder().record(Some(b"c"), Some(b"2")).build();
    partition.append(batch.unwrap(), Acks::All).unwrap();
    log.roll().blocking().unwrap();
    let compacted = || {
        node.engine.maintain().blocking().unwrap();
        read_committed(&partition).join(", ")
    };
    crate::harness::eventually_eq(compacted, "3 a=2, 4 b=, 5 c=2".to_owned());
}

fn check_with_the_libraries(dir: &Path, stop: Stop) {
    let node = Embedded::open(dir);
    for finding in node.report.findings() {
        match finding {
            Finding::Fallback { .. } => {}
            Finding::UncleanStop | Finding::JournalReplayed { .. } if stop == Stop::Killed => {}
            finding => panic!("{finding}"),
        }
    }
    check_plain(&node, stop);
    check_transactions(&node);
    check_compacted(&node);
    node.close();
    assert_eq!(verify(dir), 0);

    let node = Embedded::open(dir);
    let expected = plain_records(PLAIN_END + stop.extra() + 1);
    assert_eq!(read_committed(&node.partition(PLAIN)), expected);
    node.close();
}

#[test]
fn the_libraries_read_everything_and_write_on() {
    for stop in [Stop::Closed, Stop::Killed] {
        check_with_the_libraries(copy_of(stop).path(), stop);
    }
}

#[test]
fn the_broker_serves_everything_and_writes_on() {
    for stop in [Stop::Closed, Stop::Killed] {
        let (dir, end) = (copy_of(stop), PLAIN_END + stop.extra());
        let (mut process, mut client) = serve(dir.path());
        let metadata = client.call(9, &MetadataRequest::default().with_topics(None));
        assert_eq!(
            metadata.cluster_id.as_deref(),
            Some("jOJUVy8ni9YTRnCQGTxK8w")
        );
        let topics = (metadata.topics.iter()).map(|topic| &**topic.name.as_deref().unwrap());
        assert!(topics.eq(["__consumer_offsets", COMPACTED, PLAIN, TRANSACTIONS]));
        for topic in [PLAIN, COMPACTED, TRANSACTIONS] {
            wait_until_led(&mut client, topic);
        }

        let mut read = |topic, start: u64| {
            let (mut next, mut shown) = (start as i64, Vec::new());
            while let Some(bytes) = client.read(topic, next).records.filter(|it| !it.is_empty()) {
                for batch in Batches::new(bytes).map(Result::unwrap) {
                    shown.extend(batch.records().map(|record| show(&record.unwrap())));
                    next = batch.header().end_offset().get() as i64;
                }
            }
            shown
        };
        assert_eq!(read(PLAIN, PLAIN_START), plain_records(end));
        assert_eq!(read(COMPACTED, 0), COMPACTED_RECORDS);
        let stable = fetched(client.call(11, &fetch(TRANSACTIONS, 0, 0).with_isolation_level(1)));
        assert_eq!((stable.last_stable_offset, stable.high_watermark), (4, 5));
        let aborted = stable.aborted_transactions.unwrap().into_iter();
        let aborted = aborted.map(|it| (it.producer_id.0, it.first_offset));
        assert!(aborted.eq([(TRANSACTIONAL[0], 0)]));

        for offset in [end - 1, end] {
            let written = client.write(PLAIN, plain_batch(offset).bytes().clone());
            assert_eq!(
                (written.error_code, written.base_offset),
                (0, offset as i64)
            );
        }
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        assert!(client.call(4, &request).producer_id.0 >= 1 << 62);

        let mut coordinator = client.coordinator();
        assert_eq!(coordinator.committed(), GROUP_OFFSET + stop.extra() as i64);
        assert_eq!(&*coordinator.describe_group().protocol_type, "consumer");
        assert_eq!(coordinator.commit(NO_MEMBER, 9), 0);
        assert_eq!(coordinator.join_alone(&join("")).generation_id, 3);
        assert!(process.stop(Signal::TERM).success());
        assert_eq!(verify(dir.path()), 0);

        // The broker has held each partition to its topic's stored settings.
        let node = Embedded::open(dir.path());
        let config = node.partition(PLAIN).status().unwrap().config;
        assert_eq!(config, log_config(Cleanup::Delete));
        node.close();
    }
}
