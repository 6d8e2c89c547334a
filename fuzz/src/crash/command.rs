//! `strandline-fuzz crash`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{Crash, Given};
use crate::campaign;

/// The flags of `strandline-fuzz crash`.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "crash")]
pub struct Options {
    #[command(flatten)]
    campaign: campaign::Options,
    /// Crash the recovery of a copy of this stopped node's directory, which is left untouched
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// The most that DIR may hold, as the copy is kept in memory [default: 1073741824]
    #[arg(long, value_name = "N", requires = "from")]
    max_bytes: Option<u64>,
}

/// Runs the subcommand, and gives its exit code.
pub fn main(options: &Options) -> ExitCode {
    let Some(dir) = &options.from else {
        return campaign::main(&Crash, &options.campaign);
    };
    match Given::load(dir, options.max_bytes.unwrap_or(Given::MAX_BYTES)) {
        Ok(given) => {
            eprintln!("{}; trying a copy of it", given.describe());
            campaign::main(&given, &options.campaign)
        }
        Err(refusal) => {
            eprintln!("error: {refusal}");
            ExitCode::from(if refusal.is_wrong_usage() { 2 } else { 1 })
        }
    }
}
