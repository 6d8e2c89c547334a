//! Bugs that the engine has had, each cut down to a script on the simulated disk.

#![allow(clippy::unwrap_used, reason = "the fixture is test code too")]

mod adoption;
mod closing;
mod cuts;
mod direct_writes;
mod directory_syncs;
mod failed_recovery;
mod fixture;
mod jobs;
mod pacing;
mod previews;
mod rebuilds;
mod reopen;
mod repair;
mod rot;
mod unreadable;
