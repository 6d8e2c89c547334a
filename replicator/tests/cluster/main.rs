//! Clusters in one process, on real files and loopback sockets.

#![allow(clippy::unwrap_used, reason = "test code")]

#[path = "../store/certificates.rs"]
mod certificates;
mod compaction;
mod disks;
mod failover;
mod fetching;
mod growing;
mod harness;
mod identity;
mod joined;
mod library;
mod many;
mod membership;
mod peers;
mod reassigning;
mod repair;
mod simulated;
mod tls;
mod transactions;
mod unfit;
mod upgrading;
mod watching;
mod writing;
