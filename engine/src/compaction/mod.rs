//! Compaction by key.
//!
//! [`plan`] says whether a log is due, and how far. A [`pass`] then learns the newest offset of
//! each dirty key, and runs all segments up to there through the [`sieve`] into [`output`]
//! segments, which upkeep swaps in, oldest first. Those three, and the map of keys, do no I/O.

mod asked;
mod compactor;
mod files;
mod group;
mod key_map;
mod output;
mod pass;
mod plan;
mod sieve;

pub(crate) use compactor::Compactor;
