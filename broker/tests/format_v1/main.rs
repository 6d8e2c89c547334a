//! Data directories in format version 1, which every later release must open.
//!
//! `closed/`, `killed/` and `on_etcd/` are frozen: never make them again to get a test to pass. A change of
//! format takes a new version, and a new folder beside this one.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/client.rs"]
mod client;
mod contents;
#[path = "../../../replicator/tests/store/etcd_server.rs"]
mod etcd_server;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/groups/requests.rs"]
mod group_requests;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/harness.rs"]
mod harness;
mod offline;
mod open;
mod opening;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/requests.rs"]
mod requests;
mod three_nodes;
