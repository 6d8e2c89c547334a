//! What brokers share, other than topics: the store, their addresses and their defaults.

mod dynamic;
#[cfg(test)]
pub mod hooked_store;
mod log_ends;
mod nodes;
mod reach;
mod store;
pub mod stored;

pub use dynamic::{DYNAMIC_KEY, alter_dynamic, decode_dynamic};
pub use log_ends::{ask_high_watermarks, tell_high_watermarks};
pub use nodes::{
    Duty, Enrolment, KnownNode, NODES_PREFIX, RunningNode, enrol, forget, known_nodes,
    read_defaults, running_nodes, set_duty, share_defaults,
};
pub use reach::{best_replica, tell_reach};
pub use store::{Store, swap};
