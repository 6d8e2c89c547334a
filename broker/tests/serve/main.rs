//! `strandline serve`, run as a process and driven over the wire.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod client;
mod configs;
#[path = "../../../replicator/tests/store/etcd_server.rs"]
mod etcd_server;
mod fetching;
mod groups;
mod harness;
mod lifecycle;
mod processes;
mod producing;
mod requests;
mod stock;
mod topics;
