//! The commands that ask running nodes, on their client ports.

mod connection;
mod decommission;
mod describe;
mod elect;
mod login;
mod losses;
mod moves;
mod plan;
mod rebalance;
mod restore_topic;
mod survey;

pub use decommission::Decommission;
pub use describe::Describe;
pub use elect::Elect;
pub use rebalance::Rebalance;
pub use restore_topic::RestoreTopic;
