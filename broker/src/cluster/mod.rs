//! What brokers share, other than topics: the store, their addresses, defaults and producer ids.

mod dynamic;
#[cfg(test)]
pub mod hooked_store;
mod nodes;
mod producer_ids;
mod reach;
mod store;
pub mod stored;

pub use dynamic::{DYNAMIC_KEY, alter_dynamic, decode_dynamic};
pub use nodes::{
    Duty, Enrolment, KnownNode, NODES_PREFIX, RunningNode, enrol, forget, known_nodes,
    read_defaults, running_nodes, set_duty, share_defaults,
};
pub use producer_ids::random_producer_id;
pub use reach::{best_replica, tell_reach};
pub use store::{Store, swap};
