//! Consumer groups, and their offsets in the compacted topic `__consumer_offsets`.
//!
//! A group belongs to one partition of that topic, and the partition's leader coordinates it. A
//! [`Shard`] is the state machine of one partition, and the library runs it. What is public here is
//! so for the cluster simulation.

pub(crate) mod classic;
pub(crate) mod consumer;
mod coordinator;
mod entry;
mod group;
mod loader;
mod memory;
mod offsets;
mod record;
mod rules;
mod shard;
#[cfg(test)]
mod tests;
mod waiter;

pub use self::consumer::{Assignment, Heartbeat, Partitions, TopicPartition};
pub(crate) use self::coordinator::{Coordinator, GroupSummary, ShardHandle, logs_of};
pub(crate) use self::group::Group;
pub use self::memory::Memory;
pub(crate) use self::offsets::Offsets;
pub use self::record::Committed;
pub use self::rules::{Caller, GroupRules, TopicShape, TopicSource};
pub use self::shard::Shard;
pub(crate) use self::waiter::Outcome;
