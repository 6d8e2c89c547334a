//! `strandline-bench compare`: each row for us and for its peers, interleaved in one run.

mod brokers;
mod cached;
mod housekeeping;
mod ours;
mod outcome;
#[cfg(feature = "peers")]
mod peers;
mod pipeline;
mod rows;
mod sends;
mod suite;
mod trial;
mod writers;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::driver;
use crate::io_name::IoName;
use outcome::Outcome;
use suite::{Row, Settings, Suite};

#[derive(clap::Args)]
pub struct Options {
    /// Run only this row; may be repeated
    #[arg(long, value_name = "ROW", value_parser = row_names())]
    only: Vec<String>,
    /// How long each trial lasts
    #[arg(long, default_value = "5", value_parser = driver::parse_seconds)]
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
    /// How the engine reaches the disk, in the rows that have one engine
    #[arg(long, value_enum, default_value_t = IoName::Auto)]
    io: IoName,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    brokers: brokers::Options,
}

fn suites(brokers: brokers::Options) -> Vec<Box<dyn Suite>> {
    vec![
        Box::new(rows::OneEngine::new()),
        Box::new(sends::Sends),
        Box::new(brokers::Apache::new(brokers)),
        Box::new(brokers::Small),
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
        io: options.io.into(),
    };
    let plan = (suites(options.brokers.clone()).into_iter())
        .map(|suite| Ok((choose(suite.as_ref(), &options.only)?, suite)))
        .collect::<Result<Vec<_>>>()?;
    driver::run(&options.dir, options.json, |results| {
        for (rows, mut suite) in plan {
            for row in rows {
                let outcome = (suite.measure(&row, &settings))
                    .and_then(|measured| Outcome::new(&row, measured))
                    .context(row.name)?;
                results.add(outcome);
            }
        }
        Ok(())
    })
}

fn choose(suite: &dyn Suite, only: &[String]) -> Result<Vec<Row>> {
    let mut chosen = Vec::new();
    for row in suite.rows() {
        if driver::choose(only, row.name, suite.lacks(&row).as_deref())? {
            chosen.push(row);
        }
    }
    Ok(chosen)
}
