//! What can be due on the clock.

use bytes::Bytes;
use strandline_replicator::store::{Entry, Listing, StoreError, Swap, SwapOutcome};

use super::store::LeaseId;

/// One run of one node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub node: usize,
    pub number: u64,
}

pub enum Event {
    /// The node starts, unless it is running or meant to stay down.
    Start(usize),
    /// The node gets its own directory back.
    Remount(usize),
    /// Something happens in a process, once it is not paused, and if it still lives.
    Process(Run, Cue),
    /// The first packet of a lane arrives.
    Packet(Lane),
    /// A call reaches the store, even if its caller has died.
    Call(Run, Call),
    Expiry(LeaseId),
}

pub enum Cue {
    Timer,
    Tasks,
    Disk,
    /// The crash that waited for a disk operation comes without one.
    Doom,
    Renew,
    List,
    Watch,
    /// The watch on the registrations alone.
    Liveness,
    Reply(Reply),
}

pub enum Call {
    Register(String, Bytes),
    /// Its caller has been told that it failed, and may have been succeeded by another run.
    LateRegister(String, Bytes),
    Renew(LeaseId),
    Revoke(LeaseId),
    List,
    Get(String),
    Swap(Swap),
    /// Its caller has been told that it failed, and has since made this many reads.
    LateSwap(Swap, u64),
}

pub enum Reply {
    Leased(LeaseId),
    Lapsed,
    NotRenewed,
    Listed(Option<Listing>),
    Found(Entry),
    Swapped(String, Result<SwapOutcome, StoreError>),
}

/// One way of one connection. The way back differs in the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub usize);

impl Lane {
    pub fn back(self) -> Self {
        Self(self.0 ^ 1)
    }
}
