//! The crash simulation, the campaign runner, and the bugs planted to test them.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod alarm;
mod every_operation;
mod given;
mod planted;
mod seeds;
