//! The operator's commands. Results go to stdout, and all else to stderr.

use std::env;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};
use strandline::settings::mentions_secret;
use strandline::{
    Backup, Decommission, Describe, Dump, Elect, Rebalance, Repair, Restore, RestoreTopic, Serve,
    Store, UsageError, Verify,
};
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
    Rebalance(Rebalance),
    Decommission(Decommission),
    RestoreTopic(RestoreTopic),
    Dump(Dump),
    Verify(Verify),
    Repair(Repair),
    Backup(Backup),
    Restore(Restore),
    #[command(subcommand)]
    Store(Store),
}

/// Clap repeats an argument that it cannot place, and after a secret's name that is the secret.
fn without_secrets(error: clap::Error) -> clap::Error {
    let mut arguments = env::args_os().skip(1);
    let names_secret =
        arguments.any(|it| it != "--etcd-password-file" && mentions_secret(&it.to_string_lossy()));
    let kind = error.kind();
    let names_only_flags = matches!(
        kind,
        ErrorKind::MissingRequiredArgument | ErrorKind::ArgumentConflict
    );
    if !names_secret || names_only_flags || !error.use_stderr() {
        return error;
    }
    let problem = match (kind, error.get(ContextKind::InvalidArg)) {
        (ErrorKind::InvalidValue | ErrorKind::ValueValidation, Some(flag)) => {
            format!("invalid value for '{flag}'")
        }
        _ => "unexpected argument".to_owned(),
    };
    let why = "it is not shown, as it may be a secret, and those are taken only from files";
    clap::Error::raw(kind, format!("{problem}; {why}\n"))
}

fn main() -> ExitCode {
    let command = Arguments::try_parse()
        .unwrap_or_else(|error| without_secrets(error).exit())
        .command;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let is_sound = match command {
        Command::Serve(serve) => serve.run().map(|()| true),
        Command::Describe(describe) => describe.run(&mut out).map(|()| true),
        Command::Elect(elect) => elect.run(&mut out).map(|()| true),
        Command::Rebalance(rebalance) => rebalance.run(&mut out).map(|()| true),
        Command::Decommission(decommission) => decommission.run(&mut out).map(|()| true),
        Command::RestoreTopic(restore) => restore.run(&mut out).map(|()| true),
        Command::Dump(dump) => dump.run(&mut out),
        Command::Verify(verify) => verify.run(&mut out),
        Command::Repair(repair) => repair.run(&mut out),
        Command::Backup(backup) => backup.run(&mut out).map(|()| true),
        Command::Restore(restore) => restore.run(&mut out).map(|()| true),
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
