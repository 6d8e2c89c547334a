//! Scripted histories of one partition, played by the production node and engine on simulated
//! disks, with the test in charge of the clock, the network and the store.
//!
//! `0-4:0 5:1` is a log whose offsets 0 to 4 were written in epoch 0, and offset 5 in epoch 1,
//! one record to a batch. An offer or an answer is `(epoch,end)`.

#![allow(clippy::unwrap_used, reason = "test code")]

mod commits;
mod compacted;
mod damage;
mod elections;
mod epochs;
mod fault_cases;
mod fetching;
mod harness;
mod lag;
mod log_start;
mod managing;
mod mending;
mod producers;
mod reads;
mod regressions;
mod scrub;
mod sessions;
mod short_copies;
mod sick_nodes;
mod stored_record;
mod streaming;
mod swaps;
mod truncation;
mod waiting;
