//! The operator's commands. Results go to stdout, and all else to stderr.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use strandline::{Describe, Dump, Elect, Repair, Serve, Store, UsageError, Verify};
use strandline_engine::inspect::InspectError;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Serves Kafka's clients, and looks after a cluster and its logs.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 if all is well, 1 for damage or a failed job, 2 for wrong usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<Serve>),
    Describe(Describe),
    Elect(Elect),
    Dump(Dump),
    Verify(Verify),
    Repair(Repair),
    #[command(subcommand)]
    Store(Store),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let is_sound = match command {
        Command::Serve(serve) => serve.run().map(|()| true),
        Command::Describe(describe) => describe.run(&mut out).map(|()| true),
        Command::Elect(elect) => elect.run(&mut out).map(|()| true),
        Command::Dump(dump) => dump.run(&mut out),
        Command::Verify(verify) => verify.run(&mut out),
        Command::Repair(repair) => repair.run(&mut out),
        Command::Store(store) => store.run(&mut out).map(|()| true),
    };
    match is_sound {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(FAILED),
        Err(error) => {
            // With stderr gone too, the exit status is all that is left to say it.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::from(match error.downcast_ref() {
                None if error.is::<UsageError>() => WRONG_USAGE,
                None | Some(InspectError::Engine(_)) => FAILED,
                Some(_) => WRONG_USAGE,
            })
        }
    }
}
