//! What brokers share, other than topics: the store, their addresses and producer ids.

mod members;
mod producer_ids;
mod store;

pub use members::{Member, members};
pub use producer_ids::ProducerIds;
pub use store::{Store, swap};
