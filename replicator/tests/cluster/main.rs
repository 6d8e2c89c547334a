//! Clusters in one process, on real files and loopback sockets.

#![allow(clippy::unwrap_used, reason = "test code")]

mod compaction;
mod failover;
mod fetching;
mod harness;
mod many;
mod membership;
mod peers;
mod repair;
mod simulated;
mod unfit;
mod writing;
