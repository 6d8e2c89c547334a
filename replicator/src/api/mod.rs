//! The handles that callers hold.

mod admin;
mod builder;
mod fetch;
mod partition;
mod replicator;
mod status;
mod write;

pub use admin::PartitionSpec;
pub use builder::ReplicatorBuilder;
pub use fetch::{Fetch, WatchSet};
pub use partition::Partition;
pub use replicator::{NodeInfo, Replicator};
pub use status::{FollowerStatus, Role, Status};
pub use write::{Acks, Submit};
