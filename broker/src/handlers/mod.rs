//! Answers Kafka's requests, each API in the file of its name.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod error_codes;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod login;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operator;
mod produce;
mod reply;
mod sasl_authenticate;
mod sasl_handshake;
mod session;
mod shared;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
mod update_features;
mod write_txn_markers;

use std::pin::Pin;

use kafka_protocol::messages::ApiKey;

use self::context::RequestContext;
pub use self::login::NextFrame;
pub use self::operator::refuse_order;
pub use self::reply::Reply;
use self::reply::Responder;
pub use self::session::Session;
use crate::broker::Broker;
use crate::error::ApiError;
use crate::quotas::OverLimit;
use crate::wire::{Header, Request, WireError};

/// Resolves with a request's reply, if it is to have one.
pub type Answer<'a> = Pin<Box<dyn Future<Output = Result<Option<Reply>, Fault>> + Send + 'a>>;

/// How a request relates to the others on its connection.
pub enum Work<'a> {
    /// Its batches have their places in the logs, so the next request can begin.
    Begun(Answer<'a>),
    /// As in Kafka, it runs after the earlier requests and before the later ones.
    InTurn(Answer<'a>),
}

/// A request that only closing its connection can answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what it is")]
pub enum Fault {
    #[error(transparent)]
    Wire(WireError),
    #[error("a write with acks=0 failed: {0}")]
    Unacknowledged(ApiError),
    #[error("cannot encode a reply: {0}")]
    Unencodable(anyhow::Error),
    #[error("it has not logged in; is the client's security.protocol SASL_SSL or SASL_PLAINTEXT?")]
    NotLoggedIn,
    #[error("its login failed: {0}")]
    LoginFailed(&'static str),
    #[error("it did not log in again within connections.max.reauth.ms")]
    LoginExpired,
    #[error("its user has been deleted")]
    UserDeleted,
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error("it goes on writing far past its producer_byte_rate")]
    OverQuota,
}

/// `charge` is kept for as long as the request's memory is.
pub async fn accept<'a>(
    broker: &'a Broker,
    session: &'a Session,
    decoded: Result<(Header, Request), WireError>,
    charge: impl Send + 'a,
) -> Work<'a> {
    let (header, request) = match decoded {
        Ok(decoded) => decoded,
        Err(error) => return Work::InTurn(Box::pin(async { undecoded(error) })),
    };
    let responder = Responder::to(&header);
    let identify = || {
        let client = session
            .login()
            .identify(&header.client_id, broker.quotas(), |user| {
                broker.access().has_user(user)
            });
        client.map(|client| RequestContext::new(broker, session, client, &header))
    };
    macro_rules! context {
        () => {
            match identify() {
                Ok(context) => context,
                Err(fault) => return Work::InTurn(Box::pin(async { Err(fault) })),
            }
        };
    }
    macro_rules! dispatch {
        ($($key:ident => $handler:ident,)+) => {
            match request {
                // Only these come before a login.
                Request::ApiVersions(request) => Work::InTurn(Box::pin(async move {
                    let _charge = charge;
                    responder.reply(api_versions::handle(broker, request))
                })),
                Request::SaslHandshake(request) => Work::InTurn(Box::pin(async move {
                    let _charge = charge;
                    sasl_handshake::handle(broker, session, responder, request)
                })),
                Request::SaslAuthenticate(request) => Work::InTurn(Box::pin(async move {
                    let _charge = charge;
                    sasl_authenticate::handle(broker, session, responder, request.auth_bytes).await
                })),
                Request::SaslToken(token) => Work::InTurn(Box::pin(async move {
                    let _charge = charge;
                    sasl_authenticate::handle_token(broker, session, token).await
                })),
                Request::Produce(request) => produce::handle(context!(), request, charge).await,
                Request::Fetch(request) => Work::InTurn(Box::pin(fetch::handle(context!(), request, charge))),
                // These can wait for minutes on the rest of their group, and hold no request meanwhile.
                Request::JoinGroup(request) => {
                    let context = context!();
                    Work::InTurn(Box::pin(async move {
                        let joined = join_group::handle(context, request).await;
                        drop(charge);
                        responder.reply(joined.await)
                    }))
                }
                Request::SyncGroup(request) => {
                    let context = context!();
                    Work::InTurn(Box::pin(async move {
                        let synced = sync_group::handle(context, request).await;
                        drop(charge);
                        responder.reply(synced.await)
                    }))
                }
                Request::Operator(order) => {
                    let context = context!();
                    Work::InTurn(Box::pin(async move {
                        let _charge = charge;
                        operator::handle(&context, order).await
                    }))
                }
                $(Request::$key(request) => {
                    let context = context!();
                    Work::InTurn(Box::pin(async move {
                        let _charge = charge;
                        responder.reply($handler::handle(&context, request).await)
                    }))
                })+
            }
        };
    }
    dispatch! {
        AddOffsetsToTxn => add_offsets_to_txn,
        AddPartitionsToTxn => add_partitions_to_txn,
        AlterClientQuotas => alter_client_quotas,
        AlterConfigs => alter_configs,
        AlterPartitionReassignments => alter_partition_reassignments,
        AlterReplicaLogDirs => alter_replica_log_dirs,
        AlterUserScramCredentials => alter_user_scram_credentials,
        ConsumerGroupDescribe => consumer_group_describe,
        ConsumerGroupHeartbeat => consumer_group_heartbeat,
        CreateAcls => create_acls,
        CreatePartitions => create_partitions,
        CreateTopics => create_topics,
        DeleteAcls => delete_acls,
        DeleteGroups => delete_groups,
        DeleteRecords => delete_records,
        DeleteTopics => delete_topics,
        DescribeAcls => describe_acls,
        DescribeClientQuotas => describe_client_quotas,
        DescribeCluster => describe_cluster,
        DescribeConfigs => describe_configs,
        DescribeGroups => describe_groups,
        DescribeLogDirs => describe_log_dirs,
        DescribeProducers => describe_producers,
        DescribeTopicPartitions => describe_topic_partitions,
        DescribeTransactions => describe_transactions,
        DescribeUserScramCredentials => describe_user_scram_credentials,
        ElectLeaders => elect_leaders,
        EndTxn => end_txn,
        FindCoordinator => find_coordinator,
        Heartbeat => heartbeat,
        IncrementalAlterConfigs => incremental_alter_configs,
        InitProducerId => init_producer_id,
        LeaveGroup => leave_group,
        ListConfigResources => list_config_resources,
        ListGroups => list_groups,
        ListOffsets => list_offsets,
        ListPartitionReassignments => list_partition_reassignments,
        ListTransactions => list_transactions,
        Metadata => metadata,
        OffsetCommit => offset_commit,
        OffsetDelete => offset_delete,
        OffsetFetch => offset_fetch,
        OffsetForLeaderEpoch => offset_for_leader_epoch,
        TxnOffsetCommit => txn_offset_commit,
        UnregisterBroker => unregister_broker,
        UpdateFeatures => update_features,
        WriteTxnMarkers => write_txn_markers,
    }
}

/// A client that is newer than we are learns, in the oldest form, which versions to use.
fn undecoded(error: WireError) -> Result<Option<Reply>, Fault> {
    match error {
        WireError::UnsupportedVersion {
            api_key: ApiKey::ApiVersions,
            correlation_id,
            ..
        } => Responder::new(correlation_id, 0).reply(api_versions::unsupported()),
        _ => Err(Fault::Wire(error)),
    }
}
