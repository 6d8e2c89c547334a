//! Consumer groups and their offsets.

mod failover;
mod membership;
mod offsets;
mod parked;
pub mod requests;

/// So that a test waits for nothing.
const QUICK: [&str; 3] = [
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=1",
];
