//! Transactions in both of Kafka's protocols, and what becomes of a write that is late.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest,
    FindCoordinatorRequest, InitProducerIdRequest, TransactionalId, TxnOffsetCommitRequest,
};
use strandline_engine::Batch;

use crate::client::Client;
use crate::groups::requests::{fetch_offset, group};
use crate::harness::{Cluster, eventually, eventually_eq};
use crate::requests::{fetch, fetched, name, produce, text, written};

/// The producer of the id `x`, with a connection to a lone node.
struct Producer {
    client: Client,
    id: i64,
    epoch: i16,
}

fn id() -> TransactionalId {
    TransactionalId(text("x"))
}

fn init(timeout_ms: i32) -> InitProducerIdRequest {
    (InitProducerIdRequest::default().with_transactional_id(Some(id())))
        .with_transaction_timeout_ms(timeout_ms)
}

impl Producer {
    fn start(cluster: &Cluster, timeout_ms: i32) -> Self {
        let mut client = cluster.connect(1).coordinator();
        let find = FindCoordinatorRequest::default()
            .with_key_type(1)
            .with_key(text("x"));
        eventually_eq(|| client.call(3, &find).error_code, 0);
        let begun = eventually(|| {
            Some(client.call(5, &init(timeout_ms)))
                .filter(|it| it.error_code == 0)
                .ok_or("no epoch")
        });
        Self {
            client,
            id: begun.producer_id.0,
            epoch: begun.producer_epoch,
        }
    }

    fn add(&mut self) -> i16 {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![0]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(id())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        self.client.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0]
            .partition_error_code
    }

    fn write(&mut self, version: i16, epoch: i16, sequence: i32) -> i16 {
        let batch = Batch::builder()
            .producer(self.id, epoch, sequence)
            .transactional(true);
        let batch = batch
            .record(None, Some(b"v"))
            .build()
            .unwrap()
            .bytes()
            .clone();
        written(self.client.call(
            version,
            &produce("t", 0, -1, batch).with_transactional_id(Some(id())),
        ))
        .error_code
    }

    fn commit_offset(&mut self, version: i16, offset: i64) -> i16 {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![partition]);
        let request = (TxnOffsetCommitRequest::default()
            .with_transactional_id(id())
            .with_group_id(group()))
        .with_producer_id(self.id.into())
        .with_producer_epoch(self.epoch)
        .with_topics(vec![topic]);
        self.client.call(version, &request).topics[0].partitions[0].error_code
    }

    fn end(&mut self, version: i16, commits: bool) -> i16 {
        let request = (EndTxnRequest::default()
            .with_transactional_id(id())
            .with_committed(commits))
        .with_producer_id(self.id.into())
        .with_producer_epoch(self.epoch);
        let ended = self.client.call(version, &request);
        self.epoch = self.epoch.max(ended.producer_epoch);
        ended.error_code
    }

    #[track_caller]
    fn wait_for(&mut self, state: &str) {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![id()]);
        eventually_eq(
            || {
                self.client
                    .call(0, &request)
                    .transaction_states
                    .remove(0)
                    .transaction_state
            },
            text(state),
        );
    }

    /// The last stable offset, the high watermark, and where the aborted transactions begin.
    fn log(&mut self) -> (i64, i64, Vec<i64>) {
        let read = fetched(
            self.client
                .call(11, &fetch("t", 0, 0).with_isolation_level(1)),
        );
        let aborted = read
            .aborted_transactions
            .unwrap()
            .into_iter()
            .map(|it| it.first_offset);
        (
            read.last_stable_offset,
            read.high_watermark,
            aborted.collect(),
        )
    }

    fn stable_offset(&mut self) -> (i16, i64) {
        let found = self
            .client
            .call(7, &fetch_offset().with_require_stable(true))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        (found.error_code, found.committed_offset)
    }
}

#[test]
fn an_id_that_is_not_known_is_told_from_one_that_is_fenced() {
    let cluster = cluster();
    let mut producer = Producer::start(&cluster, 60_000);
    let unknown = EndTxnRequest::default().with_transactional_id(text("expired").into());
    assert_eq!(
        producer.client.call(4, &unknown).error_code,
        InvalidProducerIdMapping.code()
    );
}

fn cluster() -> Cluster {
    Cluster::with_topic(&["offsets.topic.num.partitions=1"]).0
}

#[test]
fn in_the_older_protocol_a_write_must_be_in_an_open_transaction() {
    let cluster = cluster();
    let mut producer = Producer::start(&cluster, 60_000);
    let (epoch, outside) = (producer.epoch, InvalidTxnState.code());
    assert_eq!(
        [producer.write(11, epoch, 0), producer.commit_offset(4, 7)],
        [outside; 2]
    );
    assert_eq!([producer.add(), producer.write(11, epoch, 0)], [0, 0]);
    assert_eq!(producer.log(), (0, 1, vec![]));
    assert_eq!(producer.end(4, false), 0);
    producer.wait_for("CompleteAbort");
    assert_eq!(
        [producer.write(11, epoch, 1), producer.end(4, true)],
        [outside; 2]
    );

    let add_offsets = (AddOffsetsToTxnRequest::default()
        .with_transactional_id(id())
        .with_group_id(group()))
    .with_producer_id(producer.id.into())
    .with_producer_epoch(epoch);
    assert_eq!(producer.client.call(3, &add_offsets).error_code, 0);
    assert_eq!(
        [
            producer.add(),
            producer.write(11, epoch, 1),
            producer.commit_offset(4, 7)
        ],
        [0; 3]
    );
    assert_eq!(producer.stable_offset(), (UnstableOffsetCommit.code(), -1));
    assert_eq!([producer.end(4, true), producer.end(4, true)], [0, 0]);
    producer.wait_for("CompleteCommit");
    assert_eq!(
        (producer.log(), producer.stable_offset()),
        ((4, 4, vec![0]), (0, 7))
    );
}

#[test]
fn in_the_newer_protocol_a_late_write_cannot_join_the_next_transaction() {
    let cluster = cluster();
    let mut producer = Producer::start(&cluster, 60_000);
    let first = producer.epoch;
    assert_eq!(
        [
            producer.write(12, first, 0),
            producer.commit_offset(5, 7),
            producer.end(5, false)
        ],
        [0; 3]
    );
    let second = producer.epoch;
    assert_eq!(
        [producer.write(12, second, 0), producer.write(12, first, 1)],
        [0, InvalidProducerEpoch.code()]
    );
    assert_eq!(producer.end(5, true), 0);
    producer.wait_for("CompleteCommit");
    assert_eq!(
        (producer.log(), producer.stable_offset()),
        ((4, 4, vec![0]), (0, -1))
    );
}

#[test]
fn a_transaction_ends_by_its_timeout_or_by_its_producers_successor() {
    let cluster = cluster();
    let mut slow = Producer::start(&cluster, 1);
    assert_eq!(slow.add(), 0);
    slow.wait_for("CompleteAbort");
    assert_eq!(
        [slow.end(4, true), slow.end(5, true)],
        [ProducerFenced.code(), TransactionAbortable.code()]
    );
    let raise = init(60_000)
        .with_producer_id(slow.id.into())
        .with_producer_epoch(slow.epoch);
    slow.epoch = slow.client.call(5, &raise).producer_epoch;
    assert_eq!(slow.write(12, slow.epoch, 0), 0);

    let mut successor = Producer::start(&cluster, 60_000);
    assert_eq!(successor.log(), (3, 3, vec![1]));
    let refusals = [
        slow.add(),
        slow.end(5, true),
        slow.client.call(5, &raise).error_code,
    ];
    assert_eq!(refusals, [ProducerFenced.code(); 3]);
    let timeouts = [0, 900_001].map(|millis| successor.client.call(5, &init(millis)).error_code);
    assert_eq!(timeouts, [InvalidTransactionTimeout.code(); 2]);
}
