//! The command line of `run`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use strandline_engine::{Durability, PartitionName};
use strandline_replicator::Acks;

use super::source::RECORD_BYTES_MAX;
use crate::io_name::IoName;
use crate::quantity::{
    parse_bytes, parse_count, parse_latency, parse_list, parse_seconds, parse_seconds_or_zero,
};

pub const RATE_MAX: u32 = 1_000_000_000;
pub const PARTITIONS_MAX: u32 = 100_000;
pub const READERS_MAX: u32 = 64;
/// Of a retention or a backlog.
pub const STORED_BYTES: RangeInclusive<u64> = 1..=1 << 50;
const INTERVAL_MIN: Duration = Duration::from_millis(10);
/// What only the nodes in this process can honour.
const LOCAL_FLAGS: [&str; 4] = ["dir", "durability", "io", "no_probe"];

/// Under another name than `Vec`, which would have clap expect a flag for each value.
type List<T> = Vec<T>;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(after_help = "\
Sizes may be written 4k, 16M or 2G, counts 20k or 1.5M, and times 500ms, 10m or 1h.
It exits with 0 if the verdict is a pass, with 1 if not, and with 2 for wrong usage.")]
pub struct Options {
    /// Append each line of this file as a record, rather than generate records
    #[arg(long, value_name = "FILE", help_heading = "Load")]
    pub input: Option<PathBuf>,
    /// Take the load from an OpenMessaging Benchmark workload file. Flags override it
    #[arg(
        long,
        value_name = "FILE.yaml",
        conflicts_with = "input",
        help_heading = "Load"
    )]
    pub workload: Option<PathBuf>,
    /// The size of a generated record. A list makes a run for each [default: 1024]
    #[arg(long, value_name = "SIZE[,..]", value_parser = parse_sizes, help_heading = "Load")]
    pub record_bytes: Option<List<usize>>,
    /// For how long to measure generated records [default: 5]
    #[arg(long, visible_alias = "duration", value_name = "TIME", value_parser = parse_seconds)]
    #[arg(help_heading = "Load")]
    pub seconds: Option<Duration>,
    /// Load for this long first, and leave that out of the figures [default: 0]
    #[arg(long, alias = "warmup", value_name = "TIME", value_parser = parse_seconds_or_zero)]
    #[arg(help_heading = "Load")]
    pub warm_up: Option<Duration>,
    /// Send this many records a second, and measure latency from when each was due
    /// [default: as fast as they are taken]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = |text: &str| parse_count(text, "records a second", 1..=RATE_MAX))]
    pub rate: Option<u32>,
    /// Records are gathered into batches of up to this size
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "16k",
        help_heading = "Load"
    )]
    #[arg(value_parser = |text: &str| parse_bytes(text, 1..=1 << 20).map(|bytes| bytes as u32))]
    pub batch_bytes: u32,
    /// How many batches may await their acknowledgement
    #[arg(long, value_name = "N", default_value_t = 256, help_heading = "Load")]
    #[arg(value_parser = |text: &str| parse_count(text, "batches", 1..=1 << 16))]
    pub in_flight: u32,
    /// What an append waits for: 0, 1, or all (also written -1)
    #[arg(long, default_value = "all", help_heading = "Load")]
    pub acks: Acks,
    /// Partitions, which take the batches in turn. A list makes a run for each [default: 1]
    #[arg(long, value_name = "N[,..]", value_parser = parse_partitions, help_heading = "Load")]
    pub partitions: Option<List<u32>>,
    /// Replicas of every partition [default: 3, or as many brokers as there are if that is fewer]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=9))]
    pub replicas: Option<u32>,
    /// Readers that each follow every partition while it is written [default: 0]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(0..=i64::from(READERS_MAX)))]
    pub readers: Option<u32>,
    /// Keep only this much of each partition, so that a long run fits the disk
    #[arg(long, value_name = "SIZE", help_heading = "Load")]
    #[arg(value_parser = |text: &str| parse_bytes(text, STORED_BYTES))]
    pub retention_bytes: Option<u64>,
    /// Halfway through, time a cold reader of all that is stored, beside the writers
    #[arg(long, help_heading = "Load")]
    pub catch_up: bool,
    /// As --catch-up, but start the reader once this much has been written
    #[arg(
        long,
        value_name = "SIZE",
        conflicts_with = "input",
        help_heading = "Load"
    )]
    #[arg(value_parser = |text: &str| parse_bytes(text, STORED_BYTES))]
    pub backlog: Option<u64>,

    /// Fail if the 99th percentile of the latency is above this, such as 10ms
    #[arg(long, value_name = "DURATION", value_parser = parse_latency, help_heading = "Verdict")]
    pub max_p99: Option<Duration>,
    /// Fail after a stall of more than this [default: 1s at a rate, 5s flat out]
    #[arg(long, value_name = "DURATION", value_parser = parse_latency, help_heading = "Verdict")]
    pub max_stall: Option<Duration>,
    /// Search for the highest rate that passes, with a run for each rate that is tried
    #[arg(long, help_heading = "Verdict")]
    #[arg(conflicts_with_all = ["rate", "input", "catch_up", "backlog", "topic"])]
    pub find_rate: bool,
    /// Show the figures beside those that an earlier run printed with --json
    #[arg(long, value_name = "FILE.json", help_heading = "Verdict")]
    pub baseline: Option<PathBuf>,

    /// Keep the logs, as DIR/node-i/bench-P [default: a temporary folder in this directory]
    #[arg(long, help_heading = "Nodes in this process")]
    pub dir: Option<PathBuf>,
    /// What a replica does before it acknowledges
    #[arg(long, value_enum, default_value_t = DurabilityName::Fsync)]
    #[arg(help_heading = "Nodes in this process")]
    pub durability: DurabilityName,
    /// What carries journal writes and syncs
    #[arg(long, value_enum, default_value_t = IoName::Auto)]
    #[arg(help_heading = "Nodes in this process")]
    pub io: IoName,
    /// Do not measure the device's limit, which takes a second of raw writes after the run
    #[arg(long, help_heading = "Nodes in this process")]
    pub no_probe: bool,

    /// Load a running broker that speaks Kafka's protocol, on a new topic that is then deleted
    #[arg(long, value_name = "HOST:PORT[,..]", value_parser = parse_addresses)]
    #[arg(conflicts_with_all = LOCAL_FLAGS, help_heading = "Any Kafka-protocol broker")]
    pub bootstrap_server: Option<String>,
    /// Give the new topic this name, and keep it. One that exists is refused
    #[arg(long, value_name = "NAME", value_parser = parse_topic, requires = "bootstrap_server")]
    #[arg(conflicts_with_all = LOCAL_FLAGS, help_heading = "Any Kafka-protocol broker")]
    pub topic: Option<String>,

    /// Print a line of figures this often
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_interval)]
    pub interval: Duration,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
    /// Also write the results, with charts, as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DurabilityName {
    Fsync,
    PageCache,
}

impl From<DurabilityName> for Durability {
    fn from(name: DurabilityName) -> Self {
        match name {
            DurabilityName::Fsync => Self::Fsync,
            DurabilityName::PageCache => Self::PageCache,
        }
    }
}

impl Options {
    /// The flags that were given, and that `--input` leaves without effect.
    pub fn ignored_flags(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            self.seconds.map(|_| "--seconds"),
            self.warm_up.map(|_| "--warm-up"),
            self.record_bytes.as_ref().map(|_| "--record-bytes"),
        ];
        given.into_iter().flatten().filter(|_| self.input.is_some())
    }
}

fn parse_sizes(text: &str) -> Result<List<usize>, String> {
    parse_list(text, |size| {
        parse_bytes(size, 0..=RECORD_BYTES_MAX as u64).map(|bytes| bytes as usize)
    })
}

fn parse_partitions(text: &str) -> Result<List<u32>, String> {
    parse_list(text, |count| {
        parse_count(count, "partitions", 1..=PARTITIONS_MAX)
    })
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Some(parse_seconds(text)?).filter(|&interval| interval >= INTERVAL_MIN);
    interval.ok_or_else(|| format!("expected at least {INTERVAL_MIN:?}"))
}

fn parse_addresses(text: &str) -> Result<String, String> {
    let is_address = |address: &str| {
        let (host, port) = address.trim().rsplit_once(':').unwrap_or_default();
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    match text.split(',').find(|address| !is_address(address)) {
        Some(address) => Err(format!("{address:?} is not HOST:PORT")),
        None => Ok(text.to_owned()),
    }
}

fn parse_topic(text: &str) -> Result<String, String> {
    let checked = PartitionName::new(text, 0).map(|_| text.to_owned());
    checked.map_err(|error| error.to_string())
}
