//! The handles that callers hold.

mod admin;
mod builder;
mod partition;
mod replicator;
mod status;
mod write;

pub use admin::PartitionSpec;
pub use builder::ReplicatorBuilder;
pub use partition::Partition;
pub use replicator::{NodeInfo, Replicator};
pub use status::{FollowerStatus, Role, Status};
pub use write::{Acks, Submit};
