//! What brokers share, other than topics: the store, their addresses, defaults and producer ids.

#[cfg(test)]
pub mod hooked_store;
mod nodes;
mod producer_ids;
mod store;
pub mod stored;

pub use nodes::{
    Enrolment, KnownNode, NODES_PREFIX, RunningNode, enrol, known_nodes, read_defaults,
    running_nodes, share_defaults,
};
pub use producer_ids::random_producer_id;
pub use store::{Store, swap};
