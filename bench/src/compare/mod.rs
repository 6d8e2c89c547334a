//! `strandline-bench compare`: each row for us and for its peers, interleaved in one run.

mod device;
mod ours;
#[cfg(feature = "peers")]
mod peers;
mod rows;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use rows::{Contender, ROWS, Row};
use trial::{Sample, Trial};

#[derive(clap::Args)]
pub struct Options {
    /// Run only this row; may be repeated
    #[arg(long, value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.map(|row| row.name)))]
    only: Vec<String>,
    /// How long each trial lasts
    #[arg(long, default_value = "5", value_parser = crate::parse_seconds)]
    seconds: Duration,
    /// Trials for each contender, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,
    /// A directory on the device to measure; only a new folder inside it is used
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// One row's medians. A ratio above 1 is in our favour.
#[derive(Serialize)]
struct Outcome {
    row: &'static str,
    unit: &'static str,
    ours: f64,
    peer: f64,
    peer_name: &'static str,
    ratio: f64,
    ours_range: [f64; 2],
    peer_range: [f64; 2],
    ours_p99_us: Option<u64>,
    peer_p99_us: Option<u64>,
    /// The checkpoints that ran during our median trial.
    checkpoints: Option<u64>,
}

pub fn main(options: &Options) -> Result<()> {
    let mut outcomes = Vec::new();
    for row in &ROWS {
        let is_named = options.only.iter().any(|name| name == row.name);
        let hint = "needs its peers: build with --features peers";
        match (row.peers.is_empty(), is_named) {
            (_, false) if !options.only.is_empty() => {}
            (true, true) => bail!("{} {hint}", row.name),
            (true, false) => eprintln!("{} is left out, as it {hint}", row.name),
            (false, _) => outcomes.push(measure(row, options)?),
        }
    }
    if options.json {
        println!("{}", serde_json::to_string_pretty(&outcomes)?);
    } else {
        outcomes.iter().for_each(print);
    }
    Ok(())
}

fn measure(row: &Row, options: &Options) -> Result<Outcome> {
    let contenders: Vec<&Contender> = [&row.ours].into_iter().chain(row.peers).collect();
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..options.trials {
        for (contender, samples) in contenders.iter().zip(&mut samples) {
            let trial = Trial::new(&options.dir, options.seconds, row.writers, row.partitions)?;
            let sample = (contender.run)(&trial)
                .with_context(|| format!("{} failed in {}", contender.name, row.name))?;
            trial.clean_up()?;
            eprintln!(
                "{}: {} {:.0} {}",
                row.name, contender.name, sample.rate, row.unit
            );
            samples.push(sample);
        }
    }
    samples
        .iter_mut()
        .for_each(|samples| samples.sort_by(|a, b| a.rate.total_cmp(&b.rate)));
    let median = |samples: &[Sample]| samples[samples.len() / 2];
    let range = |samples: &[Sample]| [samples[0].rate, samples[samples.len() - 1].rate];
    let (best_peer, peer_samples) = (row.peers.iter().zip(&samples[1..]))
        .max_by(|a, b| median(a.1).rate.total_cmp(&median(b.1).rate))
        .context("the row has no peer")?;
    let (ours, peer) = (median(&samples[0]), median(peer_samples));
    Ok(Outcome {
        row: row.name,
        unit: row.unit,
        ours: ours.rate,
        peer: peer.rate,
        peer_name: best_peer.name,
        ratio: ours.rate / peer.rate,
        ours_range: range(&samples[0]),
        peer_range: range(peer_samples),
        ours_p99_us: ours.p99_us,
        peer_p99_us: peer.p99_us,
        checkpoints: ours.checkpoints,
    })
}

fn print(outcome: &Outcome) {
    let Outcome {
        row, unit, ratio, ..
    } = outcome;
    println!("{row}: {ratio:.2}x");
    let side = |name: &str, rate: f64, [least, most]: [f64; 2], p99: Option<u64>| {
        let p99 = p99
            .map(|micros| format!(", p99 {micros} us"))
            .unwrap_or_default();
        println!("  {name:<16} {rate:>9.0} {unit} ({least:.0} to {most:.0}){p99}");
    };
    side(
        "strandline",
        outcome.ours,
        outcome.ours_range,
        outcome.ours_p99_us,
    );
    side(
        outcome.peer_name,
        outcome.peer,
        outcome.peer_range,
        outcome.peer_p99_us,
    );
}
