//! The handles that callers hold.

mod admin;
mod builder;
mod by_time;
mod fetch;
mod grow;
mod health;
mod metrics;
mod offline;
mod partition;
mod replicator;
mod status;
mod write;

pub use admin::PartitionSpec;
pub use builder::ReplicatorBuilder;
pub use fetch::{Fetch, WatchSet};
pub use health::Unhealthy;
pub use metrics::{Census, Metrics};
pub use offline::{Rebuild, RecoveredPartition, Replicas};
pub use partition::Partition;
pub use replicator::{NodeInfo, Replicator};
pub use status::{FollowerStatus, Status};
pub use write::{Acks, Submit};
