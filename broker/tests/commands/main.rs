//! The `strandline` binary, run as an operator runs it.

#![allow(clippy::unwrap_used)]

mod dump;
mod fixture;
mod in_use;
mod refusals;
mod verify;
