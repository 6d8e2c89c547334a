//! Data directories in format version 1, which every later release must open.
//!
//! `closed/` and `killed/` are frozen: never make them again to get a test to pass. A change of
//! format takes a new version, and a new folder beside this one.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/client.rs"]
mod client;
mod contents;
mod generate;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/groups/requests.rs"]
mod group_requests;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/harness.rs"]
mod harness;
mod open;
mod opening;
#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/requests.rs"]
mod requests;
