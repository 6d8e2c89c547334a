//! Bugs that the engine has had, each cut down to a script on the simulated disk.

#![allow(clippy::unwrap_used, reason = "the fixture is test code too")]

mod adoption;
mod backlog;
mod cuts;
mod directory_syncs;
mod failed_recovery;
mod fixture;
mod rebuilds;
mod rot;
mod unreadable;
mod upkeep;
