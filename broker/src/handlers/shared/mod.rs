//! What several APIs have in common.

pub mod access;
pub mod batches;
pub mod configs;
pub mod edits;
pub mod groups;
pub mod numbers;
pub mod offsets;
pub mod partitions;
pub mod reassignments;
pub mod sequences;
pub mod transactions;
