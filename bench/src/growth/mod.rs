//! `strandline-bench growth`: whether ten times the data, partitions or time cost what they should.

mod claim;
mod idle;
mod logs;
mod overload;
pub mod writer;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use tempfile::TempDir;

use crate::host::Host;
use crate::servers::{self, Cluster};
use claim::{Claim, Outcome};

#[derive(clap::Args)]
pub struct Options {
    /// Run only this row; may be repeated
    #[arg(long, value_name = "ROW", value_parser = row_names())]
    only: Vec<String>,
    /// The size of the smaller log, in MiB
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=2048))]
    mib: u32,
    /// The smaller number of idle partitions
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    partitions: u16,
    /// How long an idle cluster is left to settle, and then how long it is watched
    #[arg(long, default_value = "30", value_parser = crate::parse_seconds)]
    idle_seconds: Duration,
    /// The shorter time of an overload
    #[arg(long, default_value = "10", value_parser = crate::parse_seconds)]
    load_seconds: Duration,
    /// Connections to each overloaded leader; each keeps 16 MiB unacknowledged
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=256))]
    connections: u16,
    /// The size of every journal in MiB, if not the engine's default
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=4096))]
    journal_mib: Option<u16>,
    /// A directory on the device to measure; only a new folder inside it is used
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    fn journal_bytes(&self) -> Option<u64> {
        self.journal_mib.map(|mib| u64::from(mib) << 20)
    }
}

/// Claims that one experiment settles.
struct Experiment {
    claims: &'static [Claim],
    needs_etcd: bool,
    measure: fn(&mut Session) -> Result<()>,
}

const EXPERIMENTS: [Experiment; 4] = [
    Experiment {
        claims: &logs::CLAIMS,
        needs_etcd: false,
        measure: logs::measure,
    },
    Experiment {
        claims: &idle::CLAIMS,
        needs_etcd: true,
        measure: idle::measure,
    },
    Experiment {
        claims: &[overload::ALL_RUNNING],
        needs_etcd: true,
        measure: overload::measure_all_running,
    },
    Experiment {
        claims: &[overload::ONE_FROZEN],
        needs_etcd: true,
        measure: overload::measure_one_frozen,
    },
];

fn row_names() -> PossibleValuesParser {
    let claims = EXPERIMENTS.iter().flat_map(|experiment| experiment.claims);
    PossibleValuesParser::new(claims.map(|claim| claim.row))
}

pub fn main(options: &Options) -> Result<()> {
    let mut session = Session {
        options,
        outcomes: Vec::new(),
    };
    let plan = session.choose()?;
    let host = Host::of(&options.dir);
    session.tell(&host);
    if let Some(warning) = host.sync_warning() {
        eprintln!("warning: {warning}");
    }
    for experiment in plan {
        (experiment.measure)(&mut session)?;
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
    fn wants(&self, claim: &Claim) -> bool {
        let only = &self.options.only;
        only.is_empty() || only.iter().any(|name| name == claim.row)
    }

    /// A row that cannot run is an error only if it was asked for by name.
    fn choose(&self) -> Result<Vec<Experiment>> {
        let mut chosen = Vec::new();
        for experiment in EXPERIMENTS {
            let mut wanted = experiment.claims.iter().filter(|claim| self.wants(claim));
            if experiment.needs_etcd && !servers::is_installed("etcd") {
                for Claim { row, .. } in wanted {
                    ensure!(self.options.only.is_empty(), "{row} needs etcd on the PATH");
                    eprintln!("{row} is left out, as it needs etcd on the PATH");
                }
            } else if wanted.next().is_some() {
                chosen.push(experiment);
            }
        }
        Ok(chosen)
    }

    /// Three nodes, with the default settings but for `setting`.
    fn cluster(&self, setting: Option<&str>) -> Result<Cluster> {
        let journal = (self.options.journal_bytes()).map(|bytes| format!("journal.bytes={bytes}"));
        let settings = Vec::from_iter(setting.into_iter().chain(journal.as_deref()));
        Cluster::strandline(&self.options.dir, &settings)
    }

    fn folder(&self) -> Result<TempDir> {
        let parent = &self.options.dir;
        TempDir::with_prefix_in("strandline-bench-", parent)
            .with_context(|| format!("cannot create a folder in {}", parent.display()))
    }

    fn report(&mut self, outcome: Outcome) {
        if self.wants(&outcome.claim) {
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
