//! The replication protocol, as state machines without I/O, clock or lock.
//!
//! A [`Replica`] is one node's view of one partition. Its driver hands it each event, then calls
//! [`Replica::step`], and carries out the [`Action`]s left in the [`StepContext`]. A step decides from
//! how things stand, not from what just happened, so a spare step is harmless.

mod action;
mod backoff;
mod cached_state;
mod contact;
mod election;
mod expiry;
mod fitness;
mod follower;
mod handshake;
mod history;
mod ids;
mod leader;
mod mending;
mod message;
mod partition_state;
mod recovered;
mod repair;
mod replica;
mod role;
mod seating;
mod settings;
mod step_context;
mod throttle;
mod transition;
mod views;
mod waiting;

pub use action::{Action, DiskOp, RepairOp, RepairOutcome};
pub use cached_state::{EditOutcome, SwapResult};
pub use contact::{Contact, Heartbeat};
pub use election::living_leader;
pub use handshake::Answer;
pub use history::Reach;
pub use ids::{Incarnation, LinkId, NodeId};
pub use leader::Leader;
pub use message::{Body, Message, Push};
pub use partition_state::PartitionState;
pub use recovered::Found;
pub use repair::{Halt, Standing};
pub use replica::Replica;
pub use role::Role;
pub use settings::Settings;
pub use step_context::{Identity, StepContext};
pub use throttle::Throttle;
pub use transition::{Edit, Refusal, transition};
pub use views::{Chunk, ClusterView, Condition, Extent, LogView, Peer};
pub use waiting::Waiting;
// Only the encodings, simulators and tests take records and messages apart.
pub use {
    handshake::Offer,
    history::History,
    ids::{SessionId, Token},
    partition_state::{FormerDisk, Leadership, LogEndInfo, Seat, Shortfall, Successor},
};
