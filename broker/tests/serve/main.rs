//! `strandline serve`, run as a process and driven over the wire.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod admin;
mod bad_input;
#[path = "../../../replicator/tests/store/certificates.rs"]
mod certificates;
mod client;
mod compacted;
mod configs;
mod disks;
#[path = "../../../replicator/tests/store/etcd_server.rs"]
mod etcd_server;
mod fetching;
mod format_v2;
mod groups;
mod harness;
mod health;
mod keys;
mod lifecycle;
mod listeners;
mod memory;
mod monitoring;
mod on_etcd;
mod processes;
mod producing;
mod proxy;
mod requests;
mod running;
mod scrape;
mod secured_cluster;
mod sessions;
mod sick;
mod slips;
mod stock;
mod tls;
mod topics;
mod transactions;
