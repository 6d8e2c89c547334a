//! The command line. Exit 0: nothing found; 1: a violation, or the job failed; 2: wrong usage.

use std::process::ExitCode;

use clap::Parser;

/// Tries to make Strandline lose an acknowledged record.
#[derive(Parser)]
#[command(version)]
enum Command {}

fn main() -> ExitCode {
    match Command::try_parse() {
        Ok(command) => match command {},
        Err(error) => error.exit(),
    }
}
