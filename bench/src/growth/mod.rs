//! `strandline-bench growth`: whether ten times the data, partitions or time cost what they should.

mod claim;
mod logs;
pub mod writer;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use tempfile::TempDir;

use crate::host::Host;
use claim::{Claim, Outcome};

#[derive(clap::Args)]
pub struct Options {
    /// Run only this row; may be repeated
    #[arg(long, value_name = "ROW", value_parser = row_names())]
    only: Vec<String>,
    /// The size of the smaller log, in MiB
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=2048))]
    mib: u32,
    /// A directory on the device to measure; only a new folder inside it is used
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

fn row_names() -> PossibleValuesParser {
    PossibleValuesParser::new(logs::CLAIMS.map(|claim| claim.row))
}

pub fn main(options: &Options) -> Result<()> {
    let mut session = Session {
        options,
        outcomes: Vec::new(),
    };
    let host = Host::of(&options.dir);
    session.tell(&host);
    if let Some(warning) = host.sync_warning() {
        eprintln!("warning: {warning}");
    }
    if session.wants(&logs::CLAIMS) {
        let dir = session.folder()?;
        logs::measure(&mut session, dir.path(), u64::from(options.mib) << 20)?;
    }
    if options.json {
        println!("{}", serde_json::to_string_pretty(&session.outcomes)?);
    }
    Ok(())
}

/// Knows which rows are wanted, and takes their outcomes as they come.
struct Session<'a> {
    options: &'a Options,
    outcomes: Vec<Outcome>,
}

impl Session<'_> {
    /// Whether any of them is to be measured.
    fn wants(&self, claims: &[Claim]) -> bool {
        let only = &self.options.only;
        only.is_empty() || (claims.iter()).any(|claim| only.iter().any(|name| name == claim.row))
    }

    fn folder(&self) -> Result<TempDir> {
        let parent = &self.options.dir;
        TempDir::with_prefix_in("strandline-bench-", parent)
            .with_context(|| format!("cannot create a folder in {}", parent.display()))
    }

    fn report(&mut self, outcome: Outcome) {
        if self.wants(&[outcome.claim]) {
            self.tell(&outcome);
            self.outcomes.push(outcome);
        }
    }

    /// With --json, the standard output holds nothing else.
    fn tell(&self, text: &dyn std::fmt::Display) {
        match self.options.json {
            true => eprintln!("{text}"),
            false => println!("{text}"),
        }
    }
}
