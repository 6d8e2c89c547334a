//! The messages of etcd's gRPC API, with only the fields that the store uses.

use bytes::Bytes;
use prost::Message;

use super::failure::Failure;
use crate::store::contract::Version;

/// What starts a call.
pub(super) trait Request: Message {
    const PATH: &str;
    type Reply: Message + Default;
}

macro_rules! requests {
    ($($request:ty => $reply:ty, $path:literal;)*) => {$(
        impl Request for $request {
            const PATH: &str = concat!("/etcdserverpb.", $path);
            type Reply = $reply;
        }
    )*};
}

requests! {
    Range => Page, "KV/Range";
    Put => (), "KV/Put";
    Txn => TxnReply, "KV/Txn";
    Watch => WatchReply, "Watch/Watch";
    Grant => Lease, "Lease/LeaseGrant";
    KeepAlive => Lease, "Lease/LeaseKeepAlive";
    Revoke => (), "Lease/LeaseRevoke";
    Authenticate => Token, "Auth/Authenticate";
    AskStatus => MemberStatus, "Maintenance/Status";
}

#[derive(Clone, Copy, Message)]
pub(super) struct Header {
    #[prost(uint64, tag = 3)]
    revision: u64,
}

/// A reply must have a header, so that something else's is not read as "no such key".
pub(super) fn revision(header: Option<Header>) -> Result<Version, Failure> {
    let revision = header.map(|header| Version::new(header.revision));
    revision.ok_or_else(|| Failure::not_etcds("it has no header"))
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(uint64, tag = 3)]
    pub mod_revision: u64,
    /// A copy, as a value that is kept would otherwise keep its whole reply in memory.
    #[prost(bytes = "vec", tag = 5)]
    pub value: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Range {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub end: Vec<u8>,
    #[prost(uint64, tag = 3)]
    pub limit: u64,
    /// Zero asks for the latest.
    #[prost(uint64, tag = 4)]
    pub revision: u64,
    #[prost(bool, tag = 9)]
    pub count_only: bool,
}

impl Range {
    pub fn of(key: Vec<u8>) -> Self {
        Self {
            key,
            ..Self::default()
        }
    }
}

#[derive(Message)]
pub(super) struct Page {
    #[prost(message, tag = 1)]
    pub header: Option<Header>,
    #[prost(message, repeated, tag = 2)]
    pub pairs: Vec<KeyValue>,
    #[prost(bool, tag = 3)]
    pub has_more: bool,
}

#[derive(Message)]
pub(super) struct Put {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
    /// Zero for none.
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Message)]
pub(super) struct Delete {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Txn {
    #[prost(message, repeated, tag = 1)]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<Operation>,
    #[prost(message, repeated, tag = 3)]
    pub failure: Vec<Operation>,
}

/// It tests for equality, which is the default.
#[derive(Message)]
pub(super) struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(bytes = "vec", tag = 3)]
    key: Vec<u8>,
    #[prost(int64, required, tag = 6)]
    mod_revision: i64,
}

impl Compare {
    const TARGET_MOD_REVISION: i32 = 2;

    pub fn last_changed_at(key: Vec<u8>, mod_revision: i64) -> Self {
        Self {
            target: Self::TARGET_MOD_REVISION,
            key,
            mod_revision,
        }
    }
}

#[derive(Message)]
pub(super) struct Operation {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4")]
    action: Option<Action>,
}

#[derive(prost::Oneof)]
pub(super) enum Action {
    #[prost(message, tag = 1)]
    Range(Range),
    #[prost(message, tag = 2)]
    Put(Put),
    #[prost(message, tag = 3)]
    Delete(Delete),
    #[prost(message, tag = 4)]
    Txn(Txn),
}

impl From<Action> for Operation {
    fn from(action: Action) -> Self {
        let action = Some(action);
        Self { action }
    }
}

#[derive(Message)]
pub(super) struct TxnReply {
    #[prost(message, tag = 1)]
    pub header: Option<Header>,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
    #[prost(message, repeated, tag = 3)]
    pub replies: Vec<OperationReply>,
}

#[derive(Message)]
pub(super) struct OperationReply {
    #[prost(message, tag = 1)]
    pub page: Option<Page>,
    #[prost(message, tag = 4)]
    pub txn: Option<TxnReply>,
}

#[derive(Message)]
pub(super) struct Watch {
    #[prost(message, required, tag = 1)]
    pub create: CreateWatch,
}

#[derive(Message)]
pub(super) struct CreateWatch {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub end: Vec<u8>,
    #[prost(uint64, tag = 3)]
    pub start_revision: u64,
}

#[derive(Message)]
pub(super) struct WatchReply {
    #[prost(bool, tag = 3)]
    pub is_created: bool,
    #[prost(bool, tag = 4)]
    pub is_cancelled: bool,
    #[prost(int64, tag = 5)]
    pub compact_revision: i64,
    #[prost(string, tag = 6)]
    pub cancel_reason: String,
    #[prost(message, repeated, tag = 11)]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub(super) struct Event {
    /// etcd's type of event, which is 0 for a put and 1 for a deletion.
    #[prost(bool, tag = 1)]
    pub is_deletion: bool,
    #[prost(message, required, tag = 2)]
    pub pair: KeyValue,
}

#[derive(Message)]
pub(super) struct Grant {
    #[prost(uint64, tag = 1)]
    pub seconds: u64,
}

#[derive(Message)]
pub(super) struct KeepAlive {
    #[prost(int64, tag = 1)]
    pub id: i64,
}

#[derive(Message)]
pub(super) struct Revoke {
    #[prost(int64, tag = 1)]
    pub id: i64,
}

#[derive(Message)]
pub(super) struct Lease {
    #[prost(int64, tag = 2)]
    pub id: i64,
    /// Not positive once it has lapsed.
    #[prost(int64, tag = 3)]
    pub seconds: i64,
}

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct Authenticate {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub password: String,
}

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct Token {
    #[prost(string, tag = 2)]
    pub token: String,
}

#[derive(Message)]
pub(super) struct AskStatus {}

#[derive(Message)]
pub(super) struct MemberStatus {
    /// Each alarm of the cluster is one, as `memberID:1 alarm:NOSPACE`.
    #[prost(string, repeated, tag = 8)]
    pub errors: Vec<String>,
}
