//! All that concerns a Kafka broker: adopting its directories, telling that it has run on one of
//! ours, and keeping the files that it and its tools expect.

mod adopt;
pub(crate) mod checkpoints;
pub(crate) mod export;
mod handover;
mod swaps;

pub(crate) use adopt::{Adopter, Adoption};
pub(crate) use handover::{erase_traces, inherit, is_outdated};
