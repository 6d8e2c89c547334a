//! The replication protocol, as state machines without I/O, clock or lock.
//!
//! A [`Replica`] is one node's view of one partition. Its driver hands it each event, then calls
//! [`Replica::step`], and carries out the [`Action`]s left in the [`Turn`]. A step decides from
//! how things stand, not from what just happened, so a spare step is harmless.

mod action;
mod backoff;
mod contact;
mod election;
mod expiry;
mod fitness;
mod follower;
mod handshake;
mod history;
mod ids;
mod leader;
mod ledger;
mod mending;
mod message;
mod record;
mod recovered;
mod repair;
mod replica;
mod role;
mod seating;
mod settings;
mod throttle;
mod transition;
mod turn;
mod views;
mod waiting;

pub use action::{Action, DiskOp, RepairOp, RepairOutcome};
pub use contact::{Contact, Heartbeat};
pub use election::living_leader;
pub use handshake::Answer;
pub use history::Reach;
pub use ids::{Incarnation, LinkId, NodeId};
pub use leader::Leader;
pub use ledger::{Settled, SwapResult};
pub use message::{Body, Message, Push};
pub use record::PartitionRecord;
pub use recovered::Found;
pub use repair::{Halt, Standing};
pub use replica::Replica;
pub use role::Role;
pub use settings::Settings;
pub use throttle::Throttle;
pub use transition::{Edit, Refusal, transition};
pub use turn::{Identity, Turn};
pub use views::{Chunk, ClusterView, Condition, Extent, LogView, Peer};
pub use waiting::Waiting;
// Only the encodings, simulators and tests take records and messages apart.
pub use {
    handshake::Offer,
    history::History,
    ids::{SessionId, Token},
    record::{FormerDisk, Leadership, Remnant, Seat, Shortfall, Successor},
};
