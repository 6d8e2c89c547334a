//! How long acks=all writes stop when a leader dies or hands over, with default settings.
//!
//! Times are the client's, so they include its retries. Every run ends with the check of the logs.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::client::Pace;
use super::cluster::Cluster;
use super::message::{NODES, Request};

/// The preferred leader of every partition, which leads them all as each trial begins.
const LEADER: u32 = NODES[0];
/// How long writes are watched after a hand-over.
const AFTERMATH: Duration = Duration::from_millis(300);
/// Writes follow each other with no pause, so that any gap is the cluster's.
const EAGER: Pace = Pace {
    interval: Duration::ZERO,
    backoff: Duration::from_millis(1),
};
const EACH_SECOND: Pace = Pace {
    interval: Duration::from_secs(1),
    backoff: Duration::from_millis(100),
};

/// The flags of `strandline-fuzz failover`.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How many times each row is measured
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,
    /// Measure only this row
    #[arg(long, value_name = "ROW", value_parser = CASES.map(|case| case.row))]
    only: Option<String>,
    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
}

struct Case {
    row: &'static str,
    partitions: usize,
    pace: Pace,
    target_ms: Option<u32>,
    trial: fn(&mut Cluster) -> Result<Duration>,
}

const CASES: [Case; 5] = [
    Case::single("kill", Some(4000), kill),
    Case {
        row: "kill-1000",
        partitions: 1000,
        pace: EACH_SECOND,
        target_ms: Some(6000),
        trial: kill,
    },
    Case::single("move", Some(100), |cluster| {
        longest_gap(cluster, |it| it.ask(NODES[1], Request::Lead).map(drop))
    }),
    Case::single("shutdown", Some(100), |cluster| {
        let gap = longest_gap(cluster, |it| it.shut_down(LEADER))?;
        cluster.start(&[LEADER]).map(|()| gap)
    }),
    // The gaps that the machine makes by itself, to judge the two above by.
    Case::single("undisturbed", None, |cluster| {
        longest_gap(cluster, |_| Ok(()))
    }),
];

#[derive(Serialize)]
struct Row {
    row: &'static str,
    median_ms: f64,
    worst_ms: f64,
    target_ms: Option<u32>,
    trials_ms: Vec<f64>,
}

/// Measures the rows and prints them. A missed target is shown, and is no failure.
pub fn main(options: &Options) -> ExitCode {
    super::exit_code(run(options))
}

fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; measure with --release");
    }
    let is_wanted = |case: &&Case| options.only.as_ref().is_none_or(|row| row == case.row);
    let mut rows = Vec::new();
    for case in CASES.iter().filter(is_wanted) {
        let mut cluster = Cluster::new(vec![LEADER; case.partitions], 1)?;
        let row = case.measure(&mut cluster, options.trials);
        rows.push(row.map_err(|error| cluster.keep_evidence(error.context(case.row)))?);
    }
    match options.json {
        true => println!("{}", serde_json::to_string(&rows)?),
        false => print_table(&rows),
    }
    Ok(())
}

impl Case {
    const fn single(
        row: &'static str,
        target_ms: Option<u32>,
        trial: fn(&mut Cluster) -> Result<Duration>,
    ) -> Self {
        Self {
            row,
            partitions: 1,
            pace: EAGER,
            target_ms,
            trial,
        }
    }

    fn measure(&self, cluster: &mut Cluster, trials: u32) -> Result<Row> {
        cluster.client.pace = Some(self.pace);
        let mut trials_ms = Vec::new();
        for trial in 1..=trials {
            cluster.wait_until_in_sync(&NODES)?;
            cluster.ask(LEADER, Request::Lead)?;
            cluster.wait_until_in_sync(&NODES)?;
            cluster.client.start_stopwatch();
            cluster.wait_for_writes()?;
            // So that the trials fall anywhere between two renewals of the lease.
            cluster.run_for(Duration::from_millis(fastrand::u64(200..700)))?;

            let milliseconds = (self.trial)(cluster)?.as_secs_f64() * 1e3;
            eprintln!("{}, trial {trial}: {milliseconds:.1} ms", self.row);
            trials_ms.push(milliseconds);
        }
        cluster.finish()?;

        let mut sorted = trials_ms.clone();
        sorted.sort_by(f64::total_cmp);
        Ok(Row {
            row: self.row,
            median_ms: sorted[sorted.len() / 2],
            worst_ms: sorted[sorted.len() - 1],
            target_ms: self.target_ms,
            trials_ms,
        })
    }
}

/// From the leader's SIGKILL until every partition has acknowledged a later write.
fn kill(cluster: &mut Cluster) -> Result<Duration> {
    let views = cluster.ask(LEADER, Request::Survey)?;
    ensure!(views.iter().all(|it| it.leads), "leadership moved unasked");
    cluster.client.start_stopwatch();
    cluster.kill(&[LEADER])?;
    let outage = cluster.wait_for_writes()?;
    cluster.start(&[LEADER])?;
    Ok(outage)
}

/// The longest time between two acknowledgements, from before `event` until well after it.
fn longest_gap(cluster: &mut Cluster, event: fn(&mut Cluster) -> Result<()>) -> Result<Duration> {
    cluster.client.start_stopwatch();
    cluster.wait_for_writes()?;
    event(cluster)?;
    cluster.run_for(AFTERMATH)?;
    // A gap counts only once it has closed.
    cluster.wait_for_acknowledgement()?;
    let stopwatch = cluster.client.stopwatch();
    let failed = stopwatch.failed_writes;
    ensure!(failed == 0, "{failed} writes had an unknown outcome");
    Ok(stopwatch.longest_gap)
}

fn print_table(rows: &[Row]) {
    println!(
        "{:<12}{:>11}{:>11}{:>11}",
        "ms", "median", "worst", "target"
    );
    for row in rows {
        print!(
            "{:<12}{:>11.1}{:>11.1}",
            row.row, row.median_ms, row.worst_ms
        );
        match row.target_ms {
            Some(target) if row.worst_ms > target.into() => println!("{target:>11}  missed"),
            Some(target) => println!("{target:>11}"),
            None => println!(),
        }
    }
}
