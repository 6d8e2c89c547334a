//! A node that is cut off or paused, or whose disk fails, gives way in time. These tests need root.

mod clients;
mod cut_off;
mod disks;
mod network;
mod paused;
mod site;
mod volume;

use std::process::Command;
use std::time::{Duration, Instant};

/// The default `replica.lag.time.max.ms`, and 5 s to act on it.
const AFTER_LAG_LIMIT: Duration = Duration::from_secs(15);
/// How long clients may take to find a new leader.
const CLIENTS_FOLLOW: Duration = Duration::from_secs(5);

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} gave {output:?}");
}

/// Also prints the time, which `--nocapture` shows.
#[track_caller]
fn assert_within(limit: Duration, start: Instant, what: &str) {
    let took = start.elapsed();
    println!("{what} after {took:.1?}");
    assert!(took <= limit, "{what} after {took:?}, not {limit:?}");
}
