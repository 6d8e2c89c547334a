//! The transaction coordinator's records, commands and replies.

use std::collections::BTreeSet;
use std::time::Duration;

use minicbor::{Decode, Encode};
use strandline_engine::{LogId, PartitionName};

use crate::protocol::{Incarnation, NodeId};

/// What a producer's batches carry, as [`BatchBuilder::producer`](strandline_engine::BatchBuilder::producer)
/// takes it. A log refuses an epoch once it has seen a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct ProducerEpoch {
    /// The producer's id.
    #[n(1)] pub id: i64,
    /// Its epoch.
    #[n(2)] pub epoch: i16,
}

impl ProducerEpoch {
    /// Epoch 0 of an id with 62 of these `random` bits. A counter would give ids again after a restore.
    pub fn fresh(random: u64) -> Self {
        let id = (random >> 2 | 1 << 62).cast_signed();
        Self { id, epoch: 0 }
    }

    /// The epoch that is `step` later, or a fresh id where fewer than `step` would be left after it.
    pub(crate) fn raised(self, step: i16, random: impl FnOnce() -> u64) -> Self {
        match self.epoch.checked_add(2 * step) {
            Some(_) => Self {
                epoch: self.epoch + step,
                ..self
            },
            None => Self::fresh(random()),
        }
    }
}

pub type Participants = BTreeSet<(PartitionName, LogId)>;

/// The value of a record, whose key is the transactional id.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct TransactionState {
    /// The only epoch that may add partitions, or end a transaction.
    #[n(1)] pub producer: ProducerEpoch,
    #[n(2)] pub timeout: Duration,
    /// The run of a node with which the producer dies, if that is known.
    #[n(3)] pub owner: Option<(NodeId, Incarnation)>,
    /// Those of the transaction that is open, or whose markers are being written.
    #[n(4)] pub participants: Participants,
    #[n(5)] pub is_writing_markers: bool,
    /// Who ran the latest transaction that has ended, and whether it committed.
    #[n(6)] pub ended: Option<(ProducerEpoch, bool)>,
    /// The same producer's epoch before this one, unless another producer has taken the id since.
    #[n(7)] pub former: Option<ProducerEpoch>,
    /// How many transactions this producer id has begun. Markers carry it as the coordinator's epoch.
    #[n(8)] pub number: i32,
    /// When the latest transaction began, in milliseconds since the Unix epoch.
    #[n(9)] pub started_at: Option<i64>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct TransactionCommand {
    #[n(1)] pub id: String,
    #[n(2)] pub step: TransactionStep,
}

/// Any of these may be repeated.
#[derive(Clone, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum TransactionStep {
    #[n(0)] Init {
        #[n(1)] timeout: Duration,
        #[n(2)] owner: Option<(NodeId, Incarnation)>,
        /// Set by a producer that only wants a new epoch, and must not fence a successor (KIP-360).
        #[n(3)] producer: Option<ProducerEpoch>,
    },
    #[n(1)] Add(#[n(1)] ProducerEpoch, #[n(2)] Participants),
    #[n(2)] End {
        #[n(1)] producer: ProducerEpoch,
        #[n(2)] commits: bool,
        #[n(3)] keeps_epoch: bool,
    },
    /// Every marker of this producer's transaction, which has that number, is committed.
    #[n(3)] Complete(#[n(1)] ProducerEpoch, #[n(2)] i32),
    /// Asks whether the producer's open transaction has these partitions.
    #[n(4)] Verify(#[n(1)] ProducerEpoch, #[n(2)] Participants),
    #[n(5)] Describe,
    /// Asks for some of the ids that come after the command's.
    #[n(6)] List,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum TransactionReply {
    /// With the epoch to go on in.
    #[n(0)] Done(#[n(1)] ProducerEpoch),
    /// The transaction has ended the other way.
    #[n(1)] EndedOtherwise,
    #[n(2)] Fenced,
    #[n(3)] WritingMarkers,
    /// The coordinator's node has not heard of a participant.
    #[n(4)] UnknownPartition,
    #[n(5)] TooManyPartitions,
    #[n(6)] TooManyIds,
    #[n(7)] NotUnderstood,
    /// The partitions are in the open transaction, which has this number.
    #[n(8)] Open(#[n(1)] i32),
    #[n(9)] NotInTransaction,
    #[n(10)] States(#[n(1)] Vec<(String, TransactionState)>),
    #[n(11)] UnknownId,
}
