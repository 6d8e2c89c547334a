//! What one node asks of a partition's leader on another, and the reply.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use strandline_engine::{Batch, Epoch, ErrorKind, LogId, Offset, PartitionName};

use super::opaque;
use super::transaction::ProducerEpoch;
use crate::error::{Cause, Error, Result};
use crate::protocol::NodeId;

/// A kind is sent as its place here, so add only at the end.
const KINDS: [ErrorKind; 23] = {
    use ErrorKind::*;
    [
        Other,
        OutOfRange,
        UnknownPartition,
        UnknownLogId,
        Busy,
        TimedOut,
        Storage,
        CorruptBatch,
        InvalidRecord,
        InvalidTimestamp,
        BatchTooLarge,
        BatchExceedsSegment,
        OutOfSequence,
        FencedProducer,
        FencedCoordinator,
        InvalidTransactionState,
        NotLeader,
        FencedEpoch,
        UnknownEpoch,
        OffsetNotAvailable,
        NotEnoughReplicas,
        NotEnoughReplicasAfterAppend,
        Unreachable,
    ]
};

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct LeaderRequest {
    #[n(1)] pub name: PartitionName,
    #[n(2)] pub log_id: LogId,
    /// It is refused in any other, so a try that was given up cannot take effect in a later one.
    #[n(3)] pub epoch: Epoch,
    #[n(4)] pub operation: Operation,
}

#[derive(Clone, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum Operation {
    /// Answered with the batch's offsets, once it is committed.
    #[n(0)] Append {
        #[cbor(n(1), with = "batch")] batch: Batch,
        #[n(2)] expected_end: Option<Offset>,
    },
    /// Appends a transaction's marker.
    #[n(1)] Mark {
        #[n(1)] producer: ProducerEpoch,
        #[n(2)] commits: bool,
        #[n(3)] coordinator_epoch: i32,
    },
    /// Answered with the offsets that were read, and the batches of data among them.
    #[n(2)] Fetch {
        #[n(1)] from: Offset,
        #[n(2)] is_read_committed: bool,
    },
    /// Answered with the log's start and high watermark.
    #[n(3)] Bounds,
    /// The same, but the start is that of the first record from this time on.
    #[n(4)] Since(#[n(1)] i64),
    /// Answered with the reply of the partition's state machine.
    #[n(5)] Call {
        #[cbor(n(1), with = "opaque")] command: Bytes,
        #[n(2)] is_idempotent: bool,
    },
    /// From the leader to a replica, which agrees if it knows of no later epoch.
    #[n(6)] ConfirmEpoch,
}

/// Each [`Operation`] says what it holds.
#[derive(Default, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct Answer {
    #[n(1)] pub start: Offset,
    #[n(2)] pub end: Offset,
    #[cbor(n(3), with = "opaque")] pub bytes: Bytes,
    /// With bounds, the last stable offset.
    #[n(4)] pub stable_end: Offset,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum LeaderReply {
    #[n(0)] Done(#[n(1)] Answer),
    #[n(1)] UnexpectedEnd {
        #[n(1)] expected: Offset,
        #[n(2)] end: Offset,
    },
    #[n(2)] Failed {
        #[n(1)] may_be_present: bool,
        #[n(2)] kind: u32,
        #[n(3)] message: String,
    },
}

impl LeaderReply {
    pub fn of(result: Result<Answer>) -> Self {
        match result {
            Ok(answer) => Self::Done(answer),
            Err(Error::Rejected(Cause::UnexpectedEnd { expected, end })) => {
                Self::UnexpectedEnd { expected, end }
            }
            Err(error) => Self::Failed {
                may_be_present: error.may_be_present(),
                kind: KINDS.iter().position(|&it| it == error.kind()).unwrap_or(0) as u32,
                message: error.cause().to_string(),
            },
        }
    }

    /// As `node` has sent it.
    pub fn into_result(self, node: NodeId) -> Result<Answer> {
        match self {
            Self::Done(answer) => Ok(answer),
            Self::UnexpectedEnd { expected, end } => {
                Err(Cause::UnexpectedEnd { expected, end }.into())
            }
            Self::Failed {
                may_be_present,
                kind,
                message,
            } => {
                let kind = *KINDS.get(kind as usize).unwrap_or(&ErrorKind::Other);
                let cause = Cause::Remote {
                    node,
                    kind,
                    message,
                };
                Err(Error::new(cause, may_be_present))
            }
        }
    }
}

/// A batch is checked as a producer's is.
mod batch {
    use minicbor::decode::Error;
    use minicbor::encode::Write;
    use minicbor::{Decoder, Encoder};

    use super::{Batch, opaque};

    pub fn encode<C, W: Write>(
        batch: &Batch,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        opaque::encode(batch.bytes(), encoder, context)
    }

    pub fn decode<C>(decoder: &mut Decoder<'_>, context: &mut C) -> Result<Batch, Error> {
        Batch::parse(opaque::decode(decoder, context)?).map_err(Error::message)
    }
}
