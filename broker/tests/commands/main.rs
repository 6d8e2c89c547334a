//! The `strandline` binary, run as an operator runs it.

#![allow(clippy::unwrap_used)]

mod backup;
#[path = "../../../replicator/tests/store/certificates.rs"]
mod certificates;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/client.rs"]
mod client;
mod describe;
mod dump;
mod elect;
#[path = "../../../replicator/tests/store/etcd_server.rs"]
mod etcd_server;
mod fixture;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/groups/requests.rs"]
mod group_requests;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/harness.rs"]
mod harness;
mod in_use;
mod on_etcd;
mod rebuild;
mod rebuild_plan;
mod refusals;
mod repair;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/requests.rs"]
mod requests;
mod restore_topic;
mod restored_store;
mod settings;
mod site;
mod verify;
