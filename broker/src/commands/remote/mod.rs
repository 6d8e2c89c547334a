//! The commands that ask running nodes, on their client ports.

mod connection;
mod describe;
mod elect;
mod losses;
mod restore_topic;
mod survey;

pub use describe::Describe;
pub use elect::Elect;
pub use restore_topic::RestoreTopic;
