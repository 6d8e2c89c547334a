//! Clusters in one process, on real etcd.

#![allow(clippy::unwrap_used, reason = "test code")]

#[path = "../store/certificates.rs"]
mod certificates;
#[path = "../store/etcd_server.rs"]
mod etcd_server;
mod frozen_follower;
mod harness;
mod hindered;
mod outages;
mod secured;
