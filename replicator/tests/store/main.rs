//! One conformance suite on every metadata store, and what is particular to each.

#![allow(clippy::unwrap_used)]

#[macro_use]
mod conformance;
mod calls;
mod certificates;
mod embedded;
mod etcd;
mod etcd_access;
mod etcd_server;
mod false_etcd;
mod memory;
