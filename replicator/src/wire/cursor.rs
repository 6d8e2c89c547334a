//! The cursors' records, commands and replies.

use minicbor::{Decode, Encode};
use strandline_engine::{LogId, Offset, PartitionName};

/// The key of a record. Compaction compares its bytes, so it can never gain a field.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct CursorKey {
    #[n(1)] pub partition: PartitionName,
    #[n(2)] pub log_id: LogId,
    #[n(3)] pub name: String,
}

/// The value of a record.
#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct CursorValue {
    #[n(1)] pub offset: Offset,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum CursorCommand {
    #[n(0)] Load(#[n(1)] CursorKey),
    #[n(1)] Save(#[n(1)] CursorKey, #[n(2)] Option<Offset>),
    /// Unlike the others, it must not be repeated.
    #[n(2)] SaveIf {
        #[n(1)] key: CursorKey,
        #[n(2)] expected: Option<Offset>,
        #[n(3)] offset: Offset,
    },
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum CursorReply {
    /// Where it was when the command came.
    #[n(0)] At(#[n(1)] Option<Offset>),
    /// The answering node has not heard of the partition.
    #[n(1)] UnknownPartition,
    #[n(2)] TooMany,
    #[n(3)] NotUnderstood,
}
