//! The files that Kafka and its tools expect.

pub(crate) mod checkpoints;
pub(crate) mod export;
