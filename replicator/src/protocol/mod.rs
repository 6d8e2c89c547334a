//! The replication protocol, as state machines without I/O, clock or lock.
//!
//! A [`Replica`] is one node's view of one partition. Its driver hands it each event, then calls
//! [`Replica::step`], and carries out the [`Action`]s left in the [`Turn`]. A step decides from
//! how things stand, not from what just happened, so a spare step is harmless.

mod election;
mod follower;
mod handshake;
mod ids;
mod leader;
mod ledger;
mod message;
mod record;
mod repair;
mod replica;
mod transition;
mod turn;

pub use election::living_leader;
pub use handshake::{Answer, Offer};
pub use ids::{Incarnation, LinkId, NodeId, SessionId, Token};
pub use leader::Leader;
pub use ledger::{Settled, SwapResult};
pub use message::{Body, Message, Push};
pub use record::{Leadership, PartitionRecord, Remnant, Seat, Successor};
pub use repair::{Halt, Standing};
pub use replica::Replica;
pub use transition::{Edit, Refusal, transition};
pub use turn::{
    Action, Chunk, ClusterView, Condition, DiskOp, Extent, Identity, LogView, Peer, Settings, Turn,
};
