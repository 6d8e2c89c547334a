//! The command line of `run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use strandline_engine::{Durability, IoMode, PartitionName};
use strandline_replicator::Acks;

use super::source::RECORD_BYTES_MAX;
use crate::io_name::IoName;

pub const DEFAULT_REPLICAS: u32 = 3;
const DEFAULT_RECORD_BYTES: u32 = 1024;
const DEFAULT_DURATION: Duration = Duration::from_secs(5);
/// What only the nodes in this process can honour.
const LOCAL_FLAGS: [&str; 4] = ["dir", "durability", "io", "no_probe"];

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// Append each line of this file as a record, rather than generate records
    #[arg(long, value_name = "FILE", help_heading = "Load")]
    pub input: Option<PathBuf>,
    /// The size of a generated record [default: 1024]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(0..=RECORD_BYTES_MAX as i64))]
    record_bytes: Option<u32>,
    /// For how long to generate records [default: 5]
    #[arg(long, value_parser = crate::driver::parse_seconds, help_heading = "Load")]
    seconds: Option<Duration>,
    /// Send this many records a second, and measure latency from when each was due
    /// [default: as fast as they are taken]
    #[arg(long, value_name = "N", value_parser = parse_rate, help_heading = "Load")]
    pub rate: Option<u32>,
    /// Records are gathered into batches of up to this size
    #[arg(long, value_name = "N", default_value_t = 16 << 10, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub batch_bytes: u32,
    /// How many batches may await their acknowledgement
    #[arg(long, value_name = "N", default_value_t = 256, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 16))]
    pub in_flight: u32,
    /// What an append waits for: 0, 1, or all (also written -1)
    #[arg(long, default_value = "all", help_heading = "Load")]
    pub acks: Acks,
    /// Partitions, which take the batches in turn
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub partitions: u32,
    /// Replicas of every partition [default: 3, or as many brokers as there are if that is fewer]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=9))]
    pub replicas: Option<u32>,
    /// Readers that each follow every partition while it is written
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(0..=64))]
    pub readers: u32,

    /// Keep the logs, as DIR/node-i/bench-P [default: a temporary folder in this directory]
    #[arg(long, help_heading = "Nodes in this process")]
    pub dir: Option<PathBuf>,
    /// What a replica does before it acknowledges
    #[arg(long, value_enum, default_value_t = DurabilityName::Fsync)]
    #[arg(help_heading = "Nodes in this process")]
    durability: DurabilityName,
    /// What carries journal writes and syncs
    #[arg(long, value_enum, default_value_t = IoName::Auto)]
    #[arg(help_heading = "Nodes in this process")]
    io: IoName,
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

    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
    /// Also write the results, with charts, as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DurabilityName {
    Fsync,
    PageCache,
}

impl Options {
    pub fn record_bytes(&self) -> usize {
        self.record_bytes.unwrap_or(DEFAULT_RECORD_BYTES) as usize
    }

    /// `None` if the run lasts as long as its input.
    pub fn duration(&self) -> Option<Duration> {
        let duration = self.seconds.unwrap_or(DEFAULT_DURATION);
        self.input.is_none().then_some(duration)
    }

    /// The flags that were given, and that `--input` leaves without effect.
    pub fn ignored_flags(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            self.seconds.map(|_| "--seconds"),
            self.record_bytes.map(|_| "--record-bytes"),
        ];
        given.into_iter().flatten().filter(|_| self.input.is_some())
    }

    pub fn durability(&self) -> Durability {
        match self.durability {
            DurabilityName::Fsync => Durability::Fsync,
            DurabilityName::PageCache => Durability::PageCache,
        }
    }

    pub fn io(&self) -> IoMode {
        self.io.into()
    }
}

fn parse_rate(text: &str) -> Result<u32, &'static str> {
    let rate = text.parse().ok();
    rate.filter(|rate| (1..=1_000_000_000).contains(rate))
        .ok_or("expected a whole number of records a second, from 1 to 1000000000")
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
