//! `strandline-bench run`: loads a replicated log, then reads it back from the followers.

mod cluster;
mod load;
mod source;
mod verify;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ValueEnum, value_parser};
use serde::Serialize;
use strandline_engine::{Durability, IoMode};
use strandline_replicator::Acks;

use crate::host::{self, Host};
use crate::latency::Percentiles;
use cluster::Cluster;
use source::{Input, RECORD_BYTES_MAX};

#[derive(clap::Args)]
pub struct Options {
    /// Append each line of this file as a record, rather than generate records
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Keep the logs, as DIR/node-i/bench-P [default: a temporary folder in this directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Nodes, each with a replica of every partition
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=9))]
    replicas: u32,
    /// Partitions, which take the batches in turn
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    partitions: u32,
    /// What an append waits for: 0, 1, or all (also written -1)
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
    /// What a replica does before it acknowledges
    #[arg(long, value_enum, default_value_t = DurabilityName::Fsync)]
    durability: DurabilityName,
    /// What carries journal writes and syncs
    #[arg(long, value_enum, default_value_t = IoName::Auto)]
    io: IoName,
    /// The size of a generated record
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(..=RECORD_BYTES_MAX as i64))]
    record_bytes: u32,
    /// For how long to generate records
    #[arg(long, default_value = "5", value_parser = crate::parse_seconds)]
    seconds: Duration,
    /// Records are gathered into batches of up to this size
    #[arg(long, default_value_t = 16 << 10, value_parser = value_parser!(u32).range(1..=1 << 20))]
    batch_bytes: u32,
    /// How many batches may await their acknowledgement
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=1 << 16))]
    in_flight: u32,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum DurabilityName {
    Fsync,
    PageCache,
}

#[derive(Clone, Copy, ValueEnum)]
enum IoName {
    Auto,
    Uring,
    Plain,
}

impl Options {
    fn durability(&self) -> Durability {
        match self.durability {
            DurabilityName::Fsync => Durability::Fsync,
            DurabilityName::PageCache => Durability::PageCache,
        }
    }

    fn io(&self) -> IoMode {
        match self.io {
            IoName::Auto => IoMode::Auto,
            IoName::Uring => IoMode::Uring,
            IoName::Plain => IoMode::Plain,
        }
    }
}

#[derive(Serialize)]
struct Outcome {
    records: u64,
    seconds: f64,
    records_per_second: f64,
    /// Of record values, counted once however many replicas there are.
    megabytes_per_second: f64,
    /// From submitting a record's batch to its acknowledgement.
    latency_us: Percentiles,
    io_backend: String,
    /// `None` if nothing went through a journal.
    appends_per_journal_write: Option<f64>,
    direct_syncs: u64,
    verified: bool,
    host: Host,
}

pub fn main(options: &Options) -> Result<()> {
    // First, so that a file that cannot be used leaves nothing behind.
    let input = match &options.input {
        Some(path) => Input::lines(path)?,
        None => Input::Generated {
            record_bytes: options.record_bytes as usize,
        },
    };
    let dir = options.dir.clone().unwrap_or_else(|| ".".into());
    host::require_free(&dir, u64::from(options.replicas) << 27)?;
    let host = Host::of(&dir);
    if let Some(warning) = host.sync_warning() {
        eprintln!("warning: {warning}");
    }
    let cluster = Cluster::start(options)?;
    let load = load::run(&cluster, input.open()?, options)?;
    let metrics = cluster.metrics();
    let difference = verify::first_difference(&cluster, input.open()?, &load)?;

    let per_second = |count: u64| {
        if count == 0 {
            0.0
        } else {
            count as f64 / load.elapsed.as_secs_f64()
        }
    };
    let writes: u64 = metrics.iter().map(|node| node.journal_writes).sum();
    let journalled: u64 = metrics.iter().map(|node| node.journalled_appends).sum();
    let outcome = Outcome {
        records: load.records,
        seconds: load.elapsed.as_secs_f64(),
        records_per_second: per_second(load.records),
        megabytes_per_second: per_second(load.value_bytes) / 1e6,
        latency_us: load.latencies.percentiles(),
        io_backend: cluster.io_backend().to_string(),
        appends_per_journal_write: (writes > 0).then(|| journalled as f64 / writes as f64),
        direct_syncs: metrics.iter().map(|node| node.direct_syncs).sum(),
        verified: difference.is_none(),
        host,
    };
    cluster.stop()?;
    match options.json {
        true => println!("{}", serde_json::to_string_pretty(&outcome)?),
        false => print(&outcome, options),
    }
    match difference {
        Some(difference) => bail!("{difference}"),
        None => Ok(()),
    }
}

fn print(outcome: &Outcome, options: &Options) {
    let Options {
        replicas,
        partitions,
        acks,
        ..
    } = options;
    let Outcome {
        records,
        seconds,
        records_per_second,
        megabytes_per_second,
        ..
    } = outcome;
    let Percentiles { p50, p99, p999 } = outcome.latency_us;
    let durability = options.durability();
    print!("{}", outcome.host);
    println!("setup       replicas {replicas}, partitions {partitions}, acks {acks}, {durability}");
    println!("records     {records} in {seconds:.3} s");
    println!("throughput  {records_per_second:.0} records/s, {megabytes_per_second:.1} MB/s");
    println!("latency     p50 {p50} us, p99 {p99} us, p99.9 {p999} us");
    println!("I/O         {}", outcome.io_backend);
    let sharing = match outcome.appends_per_journal_write {
        Some(appends) => format!("{appends:.1} appends per journal write"),
        None => "no journal writes".to_owned(),
    };
    println!(
        "syncs       {sharing}, {} direct segment syncs",
        outcome.direct_syncs
    );
    let replica = if *replicas > 1 {
        "a follower"
    } else {
        "the only replica"
    };
    match outcome.verified {
        true => println!("verified    yes: {replica} returned every record, in order"),
        false => println!("verified    NO"),
    }
}
