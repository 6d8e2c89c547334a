//! Copies logs between nodes and decides what is committed.

pub mod store;
