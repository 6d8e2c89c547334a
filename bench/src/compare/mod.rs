//! `strandline-bench compare`: each row for us and for its peers, interleaved in one run.

mod brokers;
mod cached;
mod ours;
mod outcome;
#[cfg(feature = "peers")]
mod peers;
mod rows;
mod suite;
mod trial;
mod writers;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;

use crate::host::Host;
use outcome::Outcome;
use suite::{Row, Settings, Suite};

#[derive(clap::Args)]
pub struct Options {
    /// Run only this row; may be repeated
    #[arg(long, value_name = "ROW", value_parser = row_names())]
    only: Vec<String>,
    /// How long each trial lasts
    #[arg(long, default_value = "5", value_parser = crate::parse_seconds)]
    seconds: Duration,
    /// Trials for each contender, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    trials: u16,
    /// A trial ends early once it has written this many MiB
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    max_mib: u32,
    /// A directory on the device to measure; only a new folder inside it is used
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    brokers: brokers::Options,
}

fn suites(brokers: brokers::Options) -> Vec<Box<dyn Suite>> {
    vec![
        Box::new(rows::OneEngine::new()),
        Box::new(brokers::Brokers::new(brokers)),
    ]
}

fn row_names() -> PossibleValuesParser {
    let rows = suites(Default::default())
        .into_iter()
        .flat_map(|suite| suite.rows());
    PossibleValuesParser::new(rows.map(|row| row.name))
}

pub fn main(options: &Options) -> Result<()> {
    let settings = Settings {
        dir: &options.dir,
        duration: options.seconds,
        trials: options.trials.into(),
        max_bytes: u64::from(options.max_mib) << 20,
    };
    let plan = (suites(options.brokers.clone()).into_iter())
        .map(|suite| Ok((choose(suite.as_ref(), &options.only)?, suite)))
        .collect::<Result<Vec<_>>>()?;
    // With --json, the standard output holds nothing else.
    let tell = |text: String| match options.json {
        true => eprintln!("{text}"),
        false => println!("{text}"),
    };
    let host = Host::of(&options.dir);
    tell(host.to_string());
    if let Some(warning) = host.sync_warning() {
        eprintln!("warning: {warning}");
    }
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; build with --release to measure");
    }
    let mut outcomes = Vec::new();
    let measured = plan.into_iter().try_for_each(|(rows, mut suite)| {
        for row in rows {
            let outcome = (suite.measure(&row, &settings))
                .and_then(|measured| Outcome::new(&row, measured))
                .context(row.name)?;
            tell(outcome.to_string());
            outcomes.push(outcome);
        }
        Ok(())
    });
    // A row that fails does not cost the ones before it.
    if options.json {
        println!("{}", serde_json::to_string_pretty(&outcomes)?);
    }
    measured
}

/// The rows to run. One that cannot run is an error only if it was asked for by name.
fn choose(suite: &dyn Suite, only: &[String]) -> Result<Vec<Row>> {
    let mut chosen = Vec::new();
    for row in suite.rows() {
        if !only.is_empty() && !only.iter().any(|name| name == row.name) {
            continue;
        }
        match suite.lacks(&row) {
            None => chosen.push(row),
            Some(need) if only.is_empty() => {
                eprintln!("{} is left out, as it needs {need}", row.name);
            }
            Some(need) => bail!("{} needs {need}", row.name),
        }
    }
    Ok(chosen)
}
