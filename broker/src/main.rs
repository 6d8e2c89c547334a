//! The operator's commands. Results go to stdout, and all else to stderr.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use strandline::{
    AddUser, Backup, Decommission, Describe, Dump, Elect, Rebalance, Repair, Restore, RestoreTopic,
    Serve, Store, UsageError, Verify, say,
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
    AddUser(AddUser),
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
}

/// Clap repeats an argument that it cannot use, which may be a secret. Only a flag's name is kept.
fn without_values(mut error: clap::Error) -> clap::Error {
    let repeated = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let is_flag = |text: &str| {
        let name = text
            .strip_prefix("--")
            .filter(|_| repeated == ContextKind::InvalidArg);
        name.is_some_and(|name| name.chars().all(|c| c.is_ascii_lowercase() || c == '-'))
    };
    if matches!(error.get(repeated), Some(ContextValue::String(text)) if !text.is_empty() && !is_flag(text))
    {
        error.insert(repeated, ContextValue::String("...".into()));
        error.remove(ContextKind::Suggested);
    }
    error
}

fn write_completions(shell: Shell, out: &mut impl Write) -> anyhow::Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "strandline", &mut script);
    Ok(out.write_all(&script).and_then(|()| out.flush())?)
}

fn main() -> ExitCode {
    let command = Arguments::try_parse()
        .unwrap_or_else(|error| without_values(error).exit())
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
        Command::AddUser(add) => add.run(&mut out).map(|()| true),
        Command::Completions { shell } => write_completions(shell, &mut out).map(|()| true),
    };
    match is_sound {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(FAILED),
        Err(error) => {
            say(format_args!("error: {error:#}"));
            ExitCode::from(match error.downcast_ref() {
                None if error.is::<UsageError>() => WRONG_USAGE,
                None | Some(InspectError::Engine(_)) => FAILED,
                Some(_) => WRONG_USAGE,
            })
        }
    }
}
