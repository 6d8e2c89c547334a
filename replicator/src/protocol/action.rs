//! What a replica can ask its driver for.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use strandline_engine::{Epoch, LogConfig, LogId, Loss, Offset, Shedding, Tombstones};

use super::ids::{LinkId, NodeId};
use super::message::Message;
use super::partition_state::PartitionState;
use crate::store::Version;

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Send `message`, unless `link` is no longer the connection to that node.
    Send {
        to: NodeId,
        link: LinkId,
        message: Message,
    },
    /// Step again when the connection to this node has room.
    AwaitRoom(NodeId),
    /// Read from here on, where waiting for the disk is harmless, unless that is under way for
    /// this follower. Report to [`Replica::handle_read_ahead`](super::Replica).
    ReadAhead { follower: NodeId, from: Offset },
    /// Append the leader's batches. If the log is busy, deliver the same push again later; if
    /// it refuses them, call [`Replica::handle_append_failed`](super::Replica).
    Append { follows: Offset, batches: Bytes },
    /// Raise the log's high watermark.
    Commit(Offset),
    /// Tell the log what its maintenance may remove.
    AllowShedding {
        shedding: Shedding,
        tombstones: Tombstones,
    },
    /// Have the log expire things by the earliest clock of this node and those. With `None`,
    /// nothing expires.
    LimitClock(Option<Vec<NodeId>>),
    /// Leadership is over, or may be: writes that still wait have an unknown outcome.
    StepDown,
    /// Start this, and report to [`Replica::handle_disk_done`](super::Replica).
    Disk(DiskOp),
    /// Start this beside any [`DiskOp`], and report to
    /// [`Replica::handle_repair_done`](super::Replica).
    Repair(RepairOp),
    /// Read these for a damaged replica, in place of any earlier read for it. Report to
    /// [`Replica::handle_read_for_repair`](super::Replica).
    ReadForRepair {
        peer: NodeId,
        offsets: Range<Offset>,
    },
    /// Swap the record, and report to [`Replica::handle_swapped`](super::Replica).
    Swap {
        expected: Option<Version>,
        record: Option<Arc<PartitionState>>,
    },
    /// Read the record: a peer seems to know a later one.
    Refresh,
}

/// A slow operation on the log. A replica runs one at a time.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is the engine's operation of that name")]
pub enum DiskOp {
    Create {
        id: LogId,
        config: LogConfig,
        loss: Option<Loss>,
    },
    Delete,
    BeginEpoch(Epoch),
    Flush,
    Truncate(Offset),
    Reset(Offset, Option<Epoch>),
    DeleteBefore(Offset),
    Reconfigure(LogConfig),
    InheritProducers(Bytes),
    NoteLoss,
    ClearLoss,
    Reopen,
    Salvage,
    Probe(usize),
}

/// A step in the repair of damaged batches. A replica runs one at a time.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is the engine's operation of that name")]
pub enum RepairOp {
    Survey,
    Repair(Bytes),
}

/// How a [`RepairOp`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairOutcome {
    /// It succeeded.
    Done,
    /// No batches can repair the damage, or those that were given cannot.
    Refused,
    /// The disk failed, and may do better next time.
    Failed,
}
