//! Answers Kafka's requests.

mod admin;
mod batches;
mod broker;
mod configs;
mod fetch;
mod fetch_reply;
mod metadata;
mod offsets;
mod operator;
mod produce;
mod reply;
mod reply_memory;

use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

pub use self::broker::Broker;
pub use self::operator::refuse_order;
use self::reply::Asked;
pub use self::reply::Reply;
pub use self::reply_memory::{ReplyMemory, STALL_MAX};
use crate::refusal::Refusal;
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
    Unacknowledged(Refusal),
    #[error("cannot encode a reply: {0}")]
    Unencodable(anyhow::Error),
}

/// `charge` is kept for as long as the request's memory is.
pub async fn accept<'a>(
    broker: &'a Broker,
    client: IpAddr,
    decoded: Result<(Header, Request), WireError>,
    charge: impl Send + 'a,
) -> Work<'a> {
    let (header, request) = match decoded {
        Ok(decoded) => decoded,
        Err(error) => return Work::InTurn(Box::pin(async { undecoded(error) })),
    };
    let asked = Asked {
        correlation_id: header.correlation_id,
        version: header.version,
    };
    match request {
        Request::Produce(request) => {
            let writes = produce::submit(broker, request, asked.version).await;
            // The logs count the batches now, so a slow commit need not keep other requests out.
            let memory = broker.reply_memory.try_for_writes(writes.held_bytes());
            let memory = memory.ok_or(charge);
            Work::Begun(Box::pin(async move {
                let _memory = memory;
                writes.answer(asked).await
            }))
        }
        Request::Fetch(request) => Work::InTurn(Box::pin(async move {
            drop(header);
            fetch::fetch(broker, request, asked, charge).await.map(Some)
        })),
        // These can wait for minutes on the rest of their group, and hold no request meanwhile.
        Request::JoinGroup(request) => Work::InTurn(Box::pin(async move {
            let joined = broker.groups.join_group(&request, &header, client);
            drop((request, header, charge));
            asked.reply(joined.await)
        })),
        Request::SyncGroup(request) => Work::InTurn(Box::pin(async move {
            let synced = broker.groups.sync_group(&request);
            drop((request, charge));
            asked.reply(synced.await)
        })),
        request => Work::InTurn(Box::pin(async move {
            let _charge = charge;
            answer(broker, asked, request).await
        })),
    }
}

async fn answer(broker: &Broker, asked: Asked, request: Request) -> Result<Option<Reply>, Fault> {
    let (version, groups) = (asked.version, &broker.groups);
    match request {
        Request::ApiVersions(_) => asked.reply(metadata::api_versions()),
        Request::Metadata(r) => asked.reply(metadata::metadata(broker, r, version).await),
        Request::InitProducerId(r) => asked.reply(produce::init_producer_id(&r)),
        Request::ListOffsets(r) => asked.reply(offsets::list(broker, r, version).await),
        Request::OffsetForLeaderEpoch(r) => asked.reply(offsets::epoch_ends(broker, r)),
        Request::DeleteRecords(r) => asked.reply(offsets::delete_records(broker, r).await),
        Request::CreateTopics(r) => asked.reply(admin::create_topics(broker, r).await),
        Request::DeleteTopics(r) => asked.reply(admin::delete_topics(broker, r).await),
        Request::CreatePartitions(r) => asked.reply(admin::create_partitions(broker, r).await),
        Request::DescribeConfigs(r) => asked.reply(configs::describe(broker, r)),
        Request::AlterConfigs(r) => asked.reply(configs::replace(broker, r).await),
        Request::IncrementalAlterConfigs(r) => asked.reply(configs::alter(broker, r).await),
        Request::FindCoordinator(r) => asked.reply(groups.find_coordinator(r).await),
        Request::Heartbeat(r) => asked.reply(groups.heartbeat(&r)),
        Request::LeaveGroup(r) => asked.reply(groups.leave_group(&r, version)),
        Request::OffsetCommit(r) => asked.reply(groups.offset_commit(r).await),
        Request::OffsetFetch(r) => asked.reply(groups.offset_fetch(&r, version).await),
        Request::ListGroups(r) => asked.reply(groups.list_groups(&r)),
        Request::DescribeGroups(r) => asked.reply(groups.describe_groups(&r)),
        Request::DeleteGroups(r) => asked.reply(groups.delete_groups(r).await),
        Request::Operator(order) => operator::obey(broker, order, asked).await,
        Request::Produce(_) | Request::Fetch(_) | Request::JoinGroup(_) | Request::SyncGroup(_) => {
            unreachable!("`accept` takes these")
        }
    }
}

/// A client that is newer than we are learns, in the oldest form, which versions to use.
fn undecoded(error: WireError) -> Result<Option<Reply>, Fault> {
    let WireError::UnsupportedVersion {
        api_key: ApiKey::ApiVersions,
        correlation_id,
        ..
    } = error
    else {
        return Err(Fault::Wire(error));
    };
    let asked = Asked {
        correlation_id,
        version: 0,
    };
    asked.reply(metadata::api_versions().with_error_code(ResponseError::UnsupportedVersion.code()))
}

/// The time that a request gives itself, but at most `limit`.
fn patience(millis: i32, limit: Duration) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0)).min(limit)
}
