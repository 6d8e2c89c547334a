//! The lines of a history.

use std::fmt;
use std::time::Duration;

use strandline_engine::LogConfig;
use strandline_replicator::Acks;

/// Something that a client, an operator or bad luck does, and the time that passes afterwards.
#[derive(Clone, Debug)]
pub struct Step {
    /// Which partition is meant, where one is.
    pub(super) partition: usize,
    /// Which node is meant, where one is.
    pub(super) target: Target,
    pub(super) action: Action,
    pub(super) then: Wait,
}

/// Decided as the step is played, so that faults find the nodes that matter.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Node(usize),
    /// The leader that the store names.
    Leader,
    /// Any node that takes itself for the leader.
    Claimant,
    /// A replica other than the leader.
    Follower,
    /// The node that last asked for a swap.
    Proposer,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Wait {
    For(Duration),
    /// Until a replica begins to lead.
    Election,
    /// Until a node asks for a swap.
    Swap,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Write {
        batches: u8,
        acks: Acks,
    },
    Produce {
        producer: i64,
        batches: u8,
    },
    EndTransaction {
        producer: i64,
        commits: bool,
    },
    Read,
    Poll,
    SearchByTime,
    /// A request to a front-end, with the seed that decides what it is.
    Request(u64),
    /// A log of one engine's own is made a partition.
    GrowLog,
    /// A running node is backed up, and the backup is restored.
    BackUpLive,
    Operate(Operation),
    Inflict(Fault, Duration),
    /// All faults stop, and once the cluster is at rest, this one begins and is watched.
    Sicken(Sickness, Spread),
    SnapshotStore,
    /// An operator ends the partition's wait for one, if all its replicas are there to choose from.
    CallOperator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sickness {
    Dead,
    FullDisk,
    HungDisk,
    CutFromPeers,
    CutFromStore,
    Unplugged,
}

/// Which of a partition's replicas fall sick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spread {
    One,
    /// Every node crashes, and all but one are well afterwards.
    OneAsAllRestart,
    Two,
    All,
}

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Create {
        replicas: Vec<usize>,
        min_isr: Option<u32>,
        unclean_elections: bool,
    },
    Delete,
    DeleteBefore,
    MoveLeadership(usize),
    ForceElection(usize),
    Reassign(Vec<usize>),
    SetMinIsr(u32),
    SetUncleanElections(bool),
    Reconfigure(LogConfig),
}

/// Each lasts for a while, or keeps its node down for that long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Crash,
    CrashEverywhere,
    PowerLoss,
    PowerLossEverywhere,
    Shutdown,
    Wipe,
    RemoveLog,
    RemoveNewestSegment,
    /// Harmless, until the copy is restored.
    BackUp,
    RestoreBackup,
    /// The node runs on an empty directory, and then gets its own back.
    Unmount,
    /// Two nodes get each other's directories, and then their own back.
    SwapDirectories,
    WrongClock,
    Rot,
    UnreadableSector,
    FailingDisk,
    FullDisk,
    SlowDisk,
    /// Some of what the engine does is held up, while the rest goes on.
    SlowOperations,
    /// Nothing that the engine does in the background ends.
    HungDisk,
    Pause,
    /// The node is cut off from its peers, but not from the store.
    Isolate,
    /// The node is cut off from its peers and the store.
    Unplug,
    /// The nodes fall into two sides.
    Split,
    /// Some paths to or from the node carry nothing, while the way back does.
    OneWay,
    ResetConnections,
    CutFromStore,
    StoreOutage,
    /// The node's swaps time out, and land later.
    LateSwaps,
    LagWatch,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            partition: _,
            target,
            action,
            then,
        } = self;
        match action {
            Action::Request(_) => write!(f, "a request"),
            Action::Inflict(fault, lasts) => {
                write!(f, "picked as {target:?}: {fault:?} for {lasts:?}")
            }
            Action::Operate(operation) => write!(f, "picked as {target:?}: {operation:?}"),
            _ => write!(f, "picked as {target:?}: {action:?}"),
        }?;
        match then {
            Wait::For(span) => write!(f, "; wait {span:?}"),
            Wait::Election => write!(f, "; wait for an election"),
            Wait::Swap => write!(f, "; wait for a write to the store"),
        }
    }
}
