//! A request of every API, about one topic, one group and one transactional id.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use regex::Regex;
use uuid::Uuid;

use super::requests::{acl, all_acls, quota, upsertion};
use crate::client::Client;
use crate::requests::{batch, epoch_end, fetch, metadata, name, new_topic, produce, text};

/// What the requests are about. The group and the transactional id have the topic's name.
pub struct Target {
    pub name: String,
    pub id: Uuid,
}

/// One reply, as text.
pub struct Answer {
    pub key: i16,
    pub version: i16,
    pub text: String,
}

impl Answer {
    /// The numbers in all the fields whose names end in `field`.
    pub fn numbers(&self, field: &str) -> BTreeSet<i64> {
        let pattern = Regex::new(&format!(r"{field}: (-?\d+)")).unwrap();
        pattern
            .captures_iter(&self.text)
            .map(|it| it[1].parse().unwrap())
            .collect()
    }

    /// Those of its errors that the ACLs cause.
    pub fn denials(&self) -> BTreeSet<i64> {
        &self.numbers("error_code") & &[29, 30, 31, 53].into()
    }
}

struct Asker<'a>(&'a mut Client, Vec<Answer>);

impl Asker<'_> {
    fn ask<R: Request<Response: std::fmt::Debug>>(&mut self, versions: &[i16], request: R) {
        for &version in versions {
            let text = format!("{:?}", self.0.call(version, &request));
            self.1.push(Answer {
                key: R::KEY,
                version,
                text,
            });
        }
    }
}

/// Builds a message from its fields. `[..]` is an array of one message, whose type is inferred.
macro_rules! fill {
    ($it:expr, { $($field:ident: $value:tt),* }) => {{
        let it = $it;
        $(fill!(@set it.$field, $value);)*
    }};
    (@set $place:expr, [$($fields:tt)*]) => {{
        $place.push(Default::default());
        fill!($place.last_mut().unwrap(), { $($fields)* });
    }};
    (@set $place:expr, $value:expr) => { $place = $value.clone().into() };
}

macro_rules! message {
    ($type:ident $fields:tt) => {{
        let mut message = $type::default();
        fill!(&mut message, $fields);
        message
    }};
}

/// With every right, they leave the cluster as it was, but for the target itself.
#[allow(clippy::clone_on_copy, reason = "the macros take any field alike")]
#[rustfmt::skip]
pub fn probe(client: &mut Client, target: &Target) -> Vec<Answer> {
    let (t, id) = (target.name.as_str(), target.id);
    let (topic, word, zero) = (name(t), text(t), vec![0]);
    let (group, txn) = (GroupId(text(t)), TransactionalId(text(t)));
    let (new, one, retention) = (format!("{t}-new"), text("1"), text("retention.ms"));
    let mut a = Asker(client, Vec::new());

    a.ask(&[3, 12], produce(t, 0, -1, batch("probe")));
    let mut by_id = produce("", 0, -1, batch("probe"));
    by_id.topic_data[0].topic_id = id;
    a.ask(&[13], by_id);
    let transactional = strandline_engine::Batch::builder().producer(7, 0, 0).transactional(true).record(None, None);
    a.ask(&[11], produce(t, 0, -1, transactional.build().unwrap().bytes().clone()).with_transactional_id(Some(txn.clone())));
    a.ask(&[4, 12], fetch(t, 0, 0));
    let mut by_id = fetch("", 0, 0);
    by_id.topics[0].topic_id = id;
    a.ask(&[17], by_id);
    a.ask(&[1, 9], message!(ListOffsetsRequest { replica_id: (-1), topics: [name: topic, partitions: [timestamp: (-1)]] }));
    a.ask(&[4], metadata(t, false));
    a.ask(&[10], metadata(t, false).with_include_topic_authorized_operations(true).with_include_cluster_authorized_operations(true));
    a.ask(&[12], MetadataRequest::default().with_topics(None));
    let by_id = metadata_request::MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    a.ask(&[12], MetadataRequest::default().with_topics(Some(vec![by_id])));
    a.ask(&[2, 4], epoch_end(t, -1, 0));
    a.ask(&[0], message!(DescribeTopicPartitionsRequest { topics: [name: topic] }));
    a.ask(&[0], DescribeTopicPartitionsRequest::default());
    a.ask(&[0], message!(DescribeProducersRequest { topics: [name: topic, partition_indexes: zero] }));

    a.ask(&[0, 3], message!(FindCoordinatorRequest { key: word }));
    a.ask(&[4], message!(FindCoordinatorRequest { key_type: 1_i8, coordinator_keys: (vec![text(t)]) }));
    a.ask(&[2, 9], message!(OffsetCommitRequest { group_id: group, topics: [name: topic, partitions: [committed_offset: 1]] }));
    a.ask(&[10], message!(OffsetCommitRequest { group_id: group, topics: [topic_id: id, partitions: [committed_offset: 1]] }));
    let named = message!(OffsetFetchRequest { group_id: group });
    let mut topics = Vec::<offset_fetch_request::OffsetFetchRequestTopic>::new();
    fill!(@set topics, [name: topic, partition_indexes: zero]);
    a.ask(&[1, 7], named.clone().with_topics(Some(topics)));
    a.ask(&[7], named.with_topics(None));
    a.ask(&[9], message!(OffsetFetchRequest { groups: [group_id: group, topics: None] }));
    a.ask(&[2, 9], message!(JoinGroupRequest { group_id: group, session_timeout_ms: 1, protocol_type: word, protocols: [name: word] }));
    a.ask(&[0, 5], message!(SyncGroupRequest { group_id: group, member_id: word, protocol_type: word, protocol_name: word }));
    a.ask(&[0, 4], message!(HeartbeatRequest { group_id: group, member_id: word }));
    a.ask(&[0], message!(LeaveGroupRequest { group_id: group, member_id: word }));
    a.ask(&[5], message!(DescribeGroupsRequest { groups: (vec![group.clone()]), include_authorized_operations: true }));
    a.ask(&[0, 5], ListGroupsRequest::default());
    a.ask(&[1], message!(ConsumerGroupHeartbeatRequest {
        group_id: group, member_id: word, member_epoch: 9, subscribed_topic_names: (Some(vec![name(t)]))
    }));
    a.ask(&[1], message!(ConsumerGroupDescribeRequest { group_ids: (vec![group.clone()]) }));

    a.ask(&[0, 5], message!(InitProducerIdRequest { transactional_id: None, transaction_timeout_ms: 9000 }));
    a.ask(&[0, 5], message!(InitProducerIdRequest { transactional_id: txn, transaction_timeout_ms: 9000 }));
    a.ask(&[0, 3], message!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: txn, v3_and_below_topics: [name: topic, partitions: zero] }));
    a.ask(&[5], message!(AddPartitionsToTxnRequest { transactions: [transactional_id: txn, topics: [name: topic, partitions: zero]] }));
    a.ask(&[0, 4], message!(AddOffsetsToTxnRequest { transactional_id: txn, group_id: group }));
    a.ask(&[0, 5], message!(TxnOffsetCommitRequest { transactional_id: txn, group_id: group, topics: [name: topic, partitions: [committed_offset: 1]] }));
    a.ask(&[0, 5], message!(EndTxnRequest { transactional_id: txn }));
    a.ask(&[1], message!(WriteTxnMarkersRequest { markers: [producer_id: 7_i64, topics: [name: topic, partition_indexes: zero]] }));
    a.ask(&[0], message!(DescribeTransactionsRequest { transactional_ids: (vec![txn.clone()]) }));
    a.ask(&[0], ListTransactionsRequest::default());

    a.ask(&[1, 4], message!(DescribeConfigsRequest { resources: [resource_type: 2_i8, resource_name: word, configuration_keys: (Some(vec![retention.clone()]))] }));
    a.ask(&[4], message!(DescribeConfigsRequest { resources: [resource_type: 4_i8, resource_name: one, configuration_keys: (Some(vec![one.clone()]))] }));
    a.ask(&[0, 2], message!(AlterConfigsRequest { resources: [resource_type: 2_i8, resource_name: word, configs: [name: retention, value: (text("-1"))]] }));
    a.ask(&[1], message!(IncrementalAlterConfigsRequest { resources: [resource_type: 2_i8, resource_name: word, configs: [name: retention, value: (text("-1"))]] }));
    a.ask(&[1], message!(IncrementalAlterConfigsRequest { resources: [resource_type: 4_i8, configs: [name: (text("log.retention.ms")), value: (text("-1"))]] }));
    a.ask(&[1], message!(ListConfigResourcesRequest { resource_types: (vec![4_i8]) }));
    a.ask(&[2], message!(DescribeClusterRequest { include_cluster_authorized_operations: true }));
    a.ask(&[4], message!(DescribeLogDirsRequest { topics: (Some(Vec::new())) }));
    a.ask(&[1], message!(AlterReplicaLogDirsRequest { dirs: [path: (text("/nowhere")), topics: [name: topic, partitions: zero]] }));
    let mut elections = Vec::<elect_leaders_request::TopicPartitions>::new();
    fill!(@set elections, [topic: topic, partitions: zero]);
    a.ask(&[0, 2], ElectLeadersRequest::default().with_topic_partitions(Some(elections)));
    a.ask(&[0], message!(AlterPartitionReassignmentsRequest { topics: [name: topic, partitions: [replicas: (Some(vec![BrokerId(1)]))]] }));
    a.ask(&[0], ListPartitionReassignmentsRequest::default());
    a.ask(&[2], message!(UpdateFeaturesRequest { feature_updates: [feature: word, max_version_level: 1_i16] }));
    a.ask(&[0], message!(UnregisterBrokerRequest { broker_id: 99 }));

    a.ask(&[1, 3], all_acls().with_principal_filter(Some(text("User:nobody"))));
    a.ask(&[1, 3], CreateAclsRequest::default().with_creations(vec![acl("allow nobody read topic elsewhere")]));
    a.ask(&[3], message!(DeleteAclsRequest { filters: [
        resource_type_filter: 1_i8, resource_name_filter: None, pattern_type_filter: 1_i8, principal_filter: (text("User:bob")),
        host_filter: None, operation: 1_i8, permission_type: 1_i8
    ] }));
    a.ask(&[1], DescribeClientQuotasRequest::default());
    a.ask(&[1], quota(&[("user", Some("nobody"))], "producer_byte_rate", Some(9.0)));
    a.ask(&[0], DescribeUserScramCredentialsRequest::default());
    let mut one_credential = upsertion("nobody");
    one_credential.upsertions.pop();
    a.ask(&[0], one_credential);

    a.ask(&[12], metadata(&format!("{t}-auto"), true));
    a.ask(&[7], CreateTopicsRequest::default().with_timeout_ms(9000).with_topics(vec![new_topic(&new, 1, &[])]));
    a.ask(&[2], CreateTopicsRequest::default().with_topics(vec![new_topic(t, 1, &[]).with_replication_factor(1)]));
    a.ask(&[0, 3], message!(CreatePartitionsRequest { timeout_ms: 9000, topics: [name: topic, count: 2, assignments: None] }));
    a.ask(&[0, 2], message!(DeleteRecordsRequest { topics: [name: topic, partitions: [offset: 1]] }));
    a.ask(&[0], message!(OffsetDeleteRequest { group_id: group, topics: [name: topic, partitions: [partition_index: 0]] }));
    a.ask(&[0, 2], message!(DeleteGroupsRequest { groups_names: (vec![group.clone()]) }));
    a.ask(&[6], message!(DeleteTopicsRequest { timeout_ms: 9000, topics: [topic_id: id] }));
    a.ask(&[1], message!(DeleteTopicsRequest { timeout_ms: 9000, topic_names: (vec![name(&format!("{t}-gone"))]) }));
    a.ask(&[5], message!(DeleteTopicsRequest { timeout_ms: 9000, topic_names: (vec![name(t)]) }));
    a.1
}
