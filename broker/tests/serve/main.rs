//! `strandline serve`, run as a process and driven over the wire.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod client;
mod configs;
mod fetching;
mod groups;
mod harness;
mod lifecycle;
mod producing;
mod requests;
mod topics;
