//! The engine through its public API, on real files and with its own threads.

#![allow(clippy::unwrap_used)]

mod appending;
mod aside;
mod backups;
mod bad_input;
mod claiming;
mod compaction;
mod cutting;
mod disks;
mod exactly_once;
mod fixture;
mod following;
mod many_logs;
mod reading;
mod readme;
mod recovery;
mod scrubbing;
mod streaming;
mod stress;
mod time;
mod upgrading;
