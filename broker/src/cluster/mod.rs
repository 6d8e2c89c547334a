//! What brokers share, other than topics: the store, their addresses and producer ids.

mod nodes;
mod producer_ids;
mod store;

pub use nodes::{KnownNode, RunningNode, enrol, known_nodes, running_nodes};
pub use producer_ids::{ProducerIds, unused_producer_ids};
pub use store::{Store, swap};
