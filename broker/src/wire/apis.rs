//! The one table of the APIs that we serve, each at all the versions that Kafka 4.4 has.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Message};

use super::operator::Order;

/// An API that we serve.
#[derive(Debug)]
pub struct Api {
    /// Which it is.
    pub key: ApiKey,
    /// The versions that we serve.
    pub versions: RangeInclusive<i16>,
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

/// One of the APIs that we serve, the operator's included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiId(usize);

impl ApiId {
    pub(crate) const COUNT: usize = NAMES.len();
    pub(super) const OPERATOR: Self = Self(Self::COUNT - 1);

    /// `None` unless it is one of Kafka's that we serve.
    pub(crate) fn of(key: i16) -> Option<Self> {
        SUPPORTED
            .iter()
            .position(|api| api.key as i16 == key)
            .map(Self)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    pub(crate) fn index(self) -> usize {
        self.0
    }

    pub(crate) fn name(self) -> &'static str {
        NAMES[self.0]
    }
}

macro_rules! apis {
    ($($key:ident $message:ident,)+) => {
        /// A decoded request. Its text and bytes are views of the frame, and keep all of it alive.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, reason = "each is the API of that name")]
        pub enum Request {
            $($key(messages::$message),)+
            Operator(Order),
            /// After version 0 of SaslHandshake, the messages of a login have no header.
            SaslToken(bytes::Bytes),
        }

        /// Every API of Kafka's that we serve, by key.
        pub const SUPPORTED: &[Api] = &[$(Api {
            key: ApiKey::$key,
            versions: messages::$message::VERSIONS.min..=messages::$message::VERSIONS.max,
        }),+];

        const NAMES: &[&str] = &[$(stringify!($key),)+ "Operator"];

        impl Api {
            /// Decodes a request's body. Only `body` itself bounds the memory that this takes.
            pub fn decode(&self, body: &mut impl ByteBuf, version: i16) -> anyhow::Result<Request> {
                match self.key {
                    $(ApiKey::$key => messages::$message::decode(body, version).map(Request::$key),)+
                    other => anyhow::bail!("{other:?} is not supported"),
                }
            }
        }

        /// The body of each API's default request.
        #[cfg(test)]
        pub(super) fn blank(key: ApiKey, version: i16) -> Vec<u8> {
            use kafka_protocol::protocol::Encodable;
            let mut out = Vec::new();
            match key {
                $(ApiKey::$key => messages::$message::default().encode(&mut out, version).unwrap(),)+
                _ => unreachable!(),
            }
            out
        }
    };
}

apis! {
    Produce ProduceRequest,
    Fetch FetchRequest,
    ListOffsets ListOffsetsRequest,
    Metadata MetadataRequest,
    OffsetCommit OffsetCommitRequest,
    OffsetFetch OffsetFetchRequest,
    FindCoordinator FindCoordinatorRequest,
    JoinGroup JoinGroupRequest,
    Heartbeat HeartbeatRequest,
    LeaveGroup LeaveGroupRequest,
    SyncGroup SyncGroupRequest,
    DescribeGroups DescribeGroupsRequest,
    ListGroups ListGroupsRequest,
    SaslHandshake SaslHandshakeRequest,
    ApiVersions ApiVersionsRequest,
    CreateTopics CreateTopicsRequest,
    DeleteTopics DeleteTopicsRequest,
    DeleteRecords DeleteRecordsRequest,
    InitProducerId InitProducerIdRequest,
    OffsetForLeaderEpoch OffsetForLeaderEpochRequest,
    AddPartitionsToTxn AddPartitionsToTxnRequest,
    AddOffsetsToTxn AddOffsetsToTxnRequest,
    EndTxn EndTxnRequest,
    WriteTxnMarkers WriteTxnMarkersRequest,
    TxnOffsetCommit TxnOffsetCommitRequest,
    DescribeAcls DescribeAclsRequest,
    CreateAcls CreateAclsRequest,
    DeleteAcls DeleteAclsRequest,
    DescribeConfigs DescribeConfigsRequest,
    AlterConfigs AlterConfigsRequest,
    AlterReplicaLogDirs AlterReplicaLogDirsRequest,
    DescribeLogDirs DescribeLogDirsRequest,
    SaslAuthenticate SaslAuthenticateRequest,
    CreatePartitions CreatePartitionsRequest,
    DeleteGroups DeleteGroupsRequest,
    ElectLeaders ElectLeadersRequest,
    IncrementalAlterConfigs IncrementalAlterConfigsRequest,
    AlterPartitionReassignments AlterPartitionReassignmentsRequest,
    ListPartitionReassignments ListPartitionReassignmentsRequest,
    OffsetDelete OffsetDeleteRequest,
    DescribeClientQuotas DescribeClientQuotasRequest,
    AlterClientQuotas AlterClientQuotasRequest,
    DescribeUserScramCredentials DescribeUserScramCredentialsRequest,
    AlterUserScramCredentials AlterUserScramCredentialsRequest,
    UpdateFeatures UpdateFeaturesRequest,
    DescribeCluster DescribeClusterRequest,
    DescribeProducers DescribeProducersRequest,
    UnregisterBroker UnregisterBrokerRequest,
    DescribeTransactions DescribeTransactionsRequest,
    ListTransactions ListTransactionsRequest,
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatRequest,
    ConsumerGroupDescribe ConsumerGroupDescribeRequest,
    ListConfigResources ListConfigResourcesRequest,
    DescribeTopicPartitions DescribeTopicPartitionsRequest,
}
