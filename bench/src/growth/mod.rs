//! `strandline-bench growth`: whether ten times the data, partitions or time cost what they should.

mod bystander;
mod claim;
mod fetching;
mod idle;
mod lifecycle;
mod logs;
mod overload;
pub mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;

use crate::driver::{self, Results};
use crate::interrupt;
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
    /// The smaller number of partitions
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    partitions: u16,
    /// How long an idle cluster is watched, after as long to settle but at most 30 s
    #[arg(long, default_value = "180", value_parser = driver::parse_seconds)]
    idle_seconds: Duration,
    /// The shorter time of an overload
    #[arg(long, default_value = "10", value_parser = driver::parse_seconds)]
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

    fn journal_setting(&self) -> Option<String> {
        (self.journal_bytes()).map(|bytes| format!("journal.bytes={bytes}"))
    }
}

/// Claims that one experiment settles.
struct Experiment {
    claims: &'static [Claim],
    needs_etcd: bool,
    measure: fn(&mut Session) -> Result<()>,
}

const EXPERIMENTS: [Experiment; 7] = [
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
        claims: &lifecycle::CREATE_AND_STOP,
        needs_etcd: true,
        measure: lifecycle::measure_create_and_stop,
    },
    Experiment {
        claims: &[lifecycle::FAILOVER],
        needs_etcd: true,
        measure: lifecycle::measure_failover,
    },
    Experiment {
        claims: &[fetching::IDLE_PARTITIONS],
        needs_etcd: true,
        measure: fetching::measure,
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
    let plan = choose(&options.only)?;
    driver::run(&options.dir, options.json, |results| {
        let mut session = Session { options, results };
        plan.iter().try_for_each(|experiment| {
            interrupt::check()?;
            (experiment.measure)(&mut session)
        })
    })
}

fn choose(only: &[String]) -> Result<Vec<Experiment>> {
    let mut chosen = Vec::new();
    for experiment in EXPERIMENTS {
        let lack = servers::lacks_program(&["etcd"]).filter(|_| experiment.needs_etcd);
        let mut is_chosen = false;
        for claim in experiment.claims {
            is_chosen |= driver::choose(only, claim.row, lack.as_deref())?;
        }
        chosen.extend(is_chosen.then_some(experiment));
    }
    Ok(chosen)
}

/// Knows which rows are wanted, and takes their outcomes as they come.
struct Session<'a> {
    options: &'a Options,
    results: &'a mut Results<Outcome>,
}

impl Session<'_> {
    fn wants(&self, claim: &Claim) -> bool {
        driver::is_wanted(&self.options.only, claim.row)
    }

    /// Three nodes, with the default settings but for `setting`.
    fn cluster(&self, setting: Option<&str>) -> Result<Cluster> {
        self.cluster_in(&self.options.dir, setting)
    }

    fn cluster_in(&self, parent: &Path, setting: Option<&str>) -> Result<Cluster> {
        let journal = self.options.journal_setting();
        let settings = Vec::from_iter(setting.into_iter().chain(journal.as_deref()));
        Cluster::strandline(parent, &settings)
    }

    fn report(&mut self, outcome: Outcome) {
        if self.wants(&outcome.claim) {
            self.results.add(outcome);
        }
    }
}
