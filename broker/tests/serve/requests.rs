//! The requests that most tests need.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, FetchResponse, ListOffsetsRequest, MetadataRequest,
    OffsetForLeaderEpochRequest, ProduceRequest, ProduceResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use strandline_engine::{Batch, Batches};

use crate::client::Client;

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

pub fn batch(value: impl AsRef<[u8]>) -> Bytes {
    let batch = Batch::builder().record(None, Some(value.as_ref())).build();
    batch.unwrap().bytes().clone()
}

pub fn produce(topic: &str, partition: i32, acks: i16, batch: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default()
        .with_index(partition)
        .with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(name(topic));
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![topic.with_partition_data(vec![data])])
}

pub fn written(mut response: ProduceResponse) -> PartitionProduceResponse {
    response.responses.remove(0).partition_responses.remove(0)
}

/// Does not wait.
pub fn fetch(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let wanted = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default().with_topic(name(topic));
    FetchRequest::default()
        .with_min_bytes(1)
        .with_topics(vec![topic.with_partitions(vec![wanted])])
}

pub fn fetched(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

pub fn values(data: &PartitionData) -> Vec<String> {
    let batches = Batches::new(data.records.clone().unwrap_or_default());
    let records = batches.flat_map(|batch| batch.unwrap().records());
    let values = records.map(|record| record.unwrap().value().unwrap().to_vec());
    values.map(|value| value.try_into().unwrap()).collect()
}

/// In partition 0.
pub fn epoch_end(topic: &str, current: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
    let wanted = OffsetForLeaderPartition::default()
        .with_current_leader_epoch(current)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(name(topic));
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic.with_partitions(vec![wanted])])
}

pub fn metadata(topic: &str, may_create: bool) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default()
        .with_topics(Some(vec![topic]))
        .with_allow_auto_topic_creation(may_create)
}

pub fn new_topic(topic: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let settings = settings.iter().map(|(name, value)| {
        (CreatableTopicConfig::default().with_name(text(name))).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(settings.collect())
}

impl Client {
    pub fn topic(&mut self, topic: &str) -> MetadataResponseTopic {
        self.call(9, &metadata(topic, false)).topics.remove(0)
    }

    pub fn try_create(&mut self, topic: CreatableTopic) -> CreatableTopicResult {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        self.call(4, &request).topics.remove(0)
    }

    #[track_caller]
    pub fn create(&mut self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let result = self.try_create(new_topic(topic, partitions, settings));
        assert_eq!(result.error_code, 0, "{result:?}");
    }

    /// With acks=all, to partition 0.
    pub fn write(&mut self, topic: &str, batch: Bytes) -> PartitionProduceResponse {
        written(self.call(8, &produce(topic, 0, -1, batch)))
    }

    /// The offset that the value gets.
    #[track_caller]
    pub fn append(&mut self, topic: &str, value: &str) -> i64 {
        let written = self.write(topic, batch(value));
        assert_eq!(written.error_code, 0, "{written:?}");
        written.base_offset
    }

    /// From partition 0.
    pub fn read(&mut self, topic: &str, offset: i64) -> PartitionData {
        fetched(self.call(11, &fetch(topic, 0, offset)))
    }

    /// In partition 0.
    pub fn offset_at(
        &mut self,
        version: i16,
        topic: &str,
        time: i64,
    ) -> ListOffsetsPartitionResponse {
        let wanted = ListOffsetsPartition::default().with_timestamp(time);
        let topic = ListOffsetsTopic::default().with_name(name(topic));
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic.with_partitions(vec![wanted])]);
        let mut response = self.call(version, &request);
        response.topics.remove(0).partitions.remove(0)
    }
}
