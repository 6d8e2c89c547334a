//! Kafka's own tools and the common client libraries, unchanged, against three nodes.

mod acks;
mod codecs;
mod compacted;
mod exactly_once;
mod history;
mod kills;
mod logins;
mod moving;
mod observe;
pub mod program;
mod racks;
mod recreated;
mod renewal;
mod tls;
mod tools;
mod transactions;

use crate::harness::Cluster;
use crate::processes::NO_FAILURE_DETECTION;

/// So that a group forms at once, and all groups have one coordinator.
const QUICK_GROUPS: [&str; 2] = [
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
];

/// A dead node is soon noticed, and leadership moves for no other reason.
const QUICK_FAILOVER: [&str; 2] = [
    "broker.session.timeout.ms=3000",
    "auto.leader.rebalance.enable=false",
];

/// Three nodes in one process, which a busy machine cannot make give up on each other.
fn steady_cluster() -> Cluster {
    Cluster::start(3, &[NO_FAILURE_DETECTION, QUICK_GROUPS].concat())
}
