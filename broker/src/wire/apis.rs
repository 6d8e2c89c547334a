//! The one table of the APIs and versions that we serve.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::Decodable;

use super::operator::Order;
use super::requests;
use super::shape::Field;

/// An API that we serve.
#[derive(Debug)]
pub struct Api {
    /// Which it is.
    pub key: ApiKey,
    /// The versions that we serve.
    pub versions: RangeInclusive<i16>,
    /// The fields of its request.
    pub shape: &'static [Field],
    pub(super) decode: fn(&mut Bytes, i16) -> anyhow::Result<Request>,
}

impl Api {
    /// The versions that ApiVersions lists.
    ///
    /// Unless Produce seems to start at 0, librdkafka before 2.11.1 sends gzip, snappy and lz4
    /// uncompressed. It never uses those versions, and Kafka 4 pretends the same.
    pub fn advertised(&self) -> RangeInclusive<i16> {
        match self.key {
            ApiKey::Produce => 0..=*self.versions.end(),
            _ => self.versions.clone(),
        }
    }
}

macro_rules! apis {
    ($($key:ident $versions:expr, $message:ident, $shape:ident;)+) => {
        /// A decoded request. Its text and bytes are views of the frame, and keep all of it alive.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, reason = "each is the API of that name")]
        pub enum Request {
            $($key(messages::$message),)+
            Operator(Order),
        }

        /// Every API of Kafka's that we serve, by key.
        pub const SUPPORTED: &[Api] = &[$(Api {
            key: ApiKey::$key,
            versions: $versions,
            shape: requests::$shape,
            decode: |body, version| messages::$message::decode(body, version).map(Request::$key),
        }),+];

        #[cfg(test)]
        impl Request {
            pub(super) fn encode(&self, out: &mut Vec<u8>, version: i16) -> anyhow::Result<()> {
                use kafka_protocol::protocol::Encodable;
                match self {
                    $(Self::$key(request) => request.encode(out, version),)+
                    Self::Operator(order) => Ok(serde_json::to_writer(out, order)?),
                }
            }
        }
    };
}

// Metadata 10 shows topic ids, and below Metadata 12 and Fetch 13 no request names a topic by one.
// kafka-python guesses a release from the highest versions: retest it if one rises.
apis! {
    Produce 3..=8, ProduceRequest, PRODUCE;
    Fetch 4..=11, FetchRequest, FETCH;
    ListOffsets 1..=5, ListOffsetsRequest, LIST_OFFSETS;
    Metadata 0..=10, MetadataRequest, METADATA;
    OffsetCommit 2..=7, OffsetCommitRequest, OFFSET_COMMIT;
    OffsetFetch 1..=7, OffsetFetchRequest, OFFSET_FETCH;
    FindCoordinator 0..=2, FindCoordinatorRequest, FIND_COORDINATOR;
    JoinGroup 0..=5, JoinGroupRequest, JOIN_GROUP;
    Heartbeat 0..=3, HeartbeatRequest, HEARTBEAT;
    LeaveGroup 0..=3, LeaveGroupRequest, LEAVE_GROUP;
    SyncGroup 0..=3, SyncGroupRequest, SYNC_GROUP;
    DescribeGroups 0..=5, DescribeGroupsRequest, DESCRIBE_GROUPS;
    ListGroups 0..=5, ListGroupsRequest, LIST_GROUPS;
    ApiVersions 0..=3, ApiVersionsRequest, API_VERSIONS;
    CreateTopics 2..=4, CreateTopicsRequest, CREATE_TOPICS;
    DeleteTopics 1..=3, DeleteTopicsRequest, DELETE_TOPICS;
    DeleteRecords 0..=1, DeleteRecordsRequest, DELETE_RECORDS;
    InitProducerId 0..=4, InitProducerIdRequest, INIT_PRODUCER_ID;
    OffsetForLeaderEpoch 2..=3, OffsetForLeaderEpochRequest, OFFSET_FOR_LEADER_EPOCH;
    DescribeConfigs 1..=2, DescribeConfigsRequest, DESCRIBE_CONFIGS;
    AlterConfigs 0..=1, AlterConfigsRequest, ALTER_CONFIGS;
    CreatePartitions 0..=1, CreatePartitionsRequest, CREATE_PARTITIONS;
    DeleteGroups 0..=2, DeleteGroupsRequest, DELETE_GROUPS;
    IncrementalAlterConfigs 0..=1, IncrementalAlterConfigsRequest, INCREMENTAL_ALTER_CONFIGS;
}
