//! The commands that ask running nodes, on their client ports.

mod connection;
mod describe;
mod elect;
mod losses;
mod survey;

pub use describe::Describe;
pub use elect::Elect;
