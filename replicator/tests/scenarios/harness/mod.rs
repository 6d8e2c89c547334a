//! A cluster in which nothing happens until the test lets time pass.

mod clients;
mod cluster;
mod host;
mod network;
mod notation;
mod scene;
mod store;
mod task;

use std::time::Duration;

use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

pub use self::clients::{code, failure, success};
pub use self::cluster::Cluster;
pub use self::host::batch;
pub use self::notation::show_log;
pub use self::scene::Scene;
pub use self::task::Task;

pub const A: NodeId = NodeId::new(0);
pub const B: NodeId = NodeId::new(1);
pub const C: NodeId = NodeId::new(2);

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
/// Longer than every timer of the protocol.
pub const AGES: Duration = Duration::from_secs(60);
pub const LAG_LIMIT: Duration = Duration::from_secs(10);
pub const HEARTBEAT: Duration = Duration::from_millis(250);
/// Long enough for a leader to stop waiting for a follower that is outside the ISR.
pub const OUTSIDER_GRACE: Duration = Duration::from_secs(3);

fn name() -> PartitionName {
    PartitionName::new("orders", 0).unwrap()
}
