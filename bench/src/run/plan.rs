//! The runs to make, from the flags, a workload file and the defaults, in that order.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use strandline_engine::{Durability, IoMode};
use strandline_replicator::Acks;

use super::catch_up::Start;
use super::options::Options;
use super::verdict::Limits;
use super::workload::Workload;
use crate::units::exact_size;

pub const DEFAULT_REPLICAS: u32 = 3;
const DEFAULT_RECORD_BYTES: usize = 1024;
const DEFAULT_DURATION: Duration = Duration::from_secs(5);
/// Retention deletes whole segments, so a partition exceeds it by up to one of this many parts.
const SEGMENTS_RETAINED: u64 = 4;
/// The least that Kafka takes.
const SEGMENT_BYTES_MIN: u64 = 1 << 20;
const SEGMENT_BYTES_MAX: u64 = 1 << 30;

/// The settings of one run.
#[derive(Clone)]
pub struct Plan {
    pub input: Option<PathBuf>,
    /// The name in the workload file.
    pub workload: Option<String>,
    pub record_bytes: usize,
    /// What is measured, after the warm-up. `None` if the run lasts as long as its input.
    pub duration: Option<Duration>,
    pub warm_up: Duration,
    pub rate: Option<u32>,
    /// Whether this is a run of a search for the highest rate.
    pub finds_rate: bool,
    pub batch_bytes: u32,
    pub in_flight: u32,
    pub acks: Acks,
    pub partitions: u32,
    pub replicas: Option<u32>,
    pub readers: u32,
    pub retention_bytes: Option<u64>,
    pub catch_up: Option<Start>,
    pub max_p99: Option<Duration>,
    pub max_stall: Option<Duration>,
    pub interval: Duration,
    pub json: bool,
    pub target: Target,
}

#[derive(Clone)]
pub enum Target {
    Nodes(Nodes),
    Brokers {
        servers: String,
        topic: Option<String>,
    },
}

/// Those in this process.
#[derive(Clone)]
pub struct Nodes {
    pub dir: Option<PathBuf>,
    /// Whether the logs lie in `dir` itself and stay, or in a temporary folder in it.
    pub keeps_logs: bool,
    pub durability: Durability,
    pub io: IoMode,
    pub probes: bool,
}

/// As wrong usage, which has an exit code of its own.
fn forbid(is_so: bool, why: &str) -> Result<(), clap::Error> {
    let error = || clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{why}\n"));
    is_so.then(error).map_or(Ok(()), Err)
}

impl Plan {
    /// One for each record size and partition count.
    pub fn all(options: &Options, file: &Workload) -> Result<Vec<Self>> {
        let is_timed = options.input.is_none();
        let sizes = match &options.record_bytes {
            Some(sizes) if is_timed => sizes.clone(),
            _ => vec![file.record_bytes.unwrap_or(DEFAULT_RECORD_BYTES)],
        };
        let counts = (options.partitions.clone()).unwrap_or(vec![file.partitions.unwrap_or(1)]);
        let finds_rate = options.find_rate || (file.finds_rate && options.rate.is_none());
        let is_single = sizes.len() * counts.len() == 1 && !finds_rate;
        forbid(
            !is_single && options.topic.is_some(),
            "--topic keeps the topic of one run, and a list or a search makes several",
        )?;
        let catch_up = match options.backlog.or(file.backlog_bytes) {
            Some(bytes) => Some(Start::AfterBytes(bytes)),
            None => options.catch_up.then_some(Start::Halfway),
        };
        forbid(
            catch_up.is_some() && finds_rate,
            "the highest rate cannot be found while a reader catches up; give a --rate",
        )?;
        let target = match &options.bootstrap_server {
            Some(servers) => Target::Brokers {
                servers: servers.clone(),
                topic: options.topic.clone(),
            },
            None => Target::Nodes(Nodes {
                dir: options.dir.clone(),
                keeps_logs: is_single && options.dir.is_some(),
                durability: options.durability.into(),
                io: options.io.into(),
                probes: !options.no_probe,
            }),
        };
        let duration = options.seconds.or(file.duration);
        let warm_up = options.warm_up.or(file.warm_up).filter(|_| is_timed);
        let plan = |record_bytes, partitions| Self {
            input: options.input.clone(),
            workload: file.name.clone(),
            record_bytes,
            duration: is_timed.then(|| duration.unwrap_or(DEFAULT_DURATION)),
            warm_up: warm_up.unwrap_or_default(),
            rate: options.rate.or(file.rate).filter(|_| !finds_rate),
            finds_rate,
            batch_bytes: options.batch_bytes,
            in_flight: options.in_flight,
            acks: options.acks,
            partitions,
            replicas: options.replicas,
            readers: options.readers.unwrap_or(file.readers),
            retention_bytes: options.retention_bytes,
            catch_up,
            max_p99: options.max_p99,
            max_stall: options.max_stall,
            interval: options.interval,
            json: options.json,
            target: target.clone(),
        };
        let plans = (sizes.iter()).flat_map(|&size| counts.iter().map(move |&count| (size, count)));
        Ok(plans.map(|(size, count)| plan(size, count)).collect())
    }

    /// When a timed run ends, counted from the start of its warm-up.
    pub fn end(&self) -> Option<Duration> {
        Some(self.warm_up + self.duration?)
    }

    /// What tells it from the other runs of a list.
    pub fn label(&self) -> String {
        let plural = if self.partitions == 1 { "" } else { "s" };
        let partitions = format!("{} partition{plural}", self.partitions);
        match self.input {
            Some(_) => partitions,
            None => format!("{}, {partitions}", exact_size(self.record_bytes as u64)),
        }
    }

    pub fn limits(&self) -> Limits {
        Limits::new(self.max_p99, self.max_stall, self.rate.is_some())
    }
}

/// The size of segment that suits a retention.
pub fn segment_bytes(retention_bytes: u64, batch_bytes_max: usize) -> u32 {
    let bytes = (retention_bytes / SEGMENTS_RETAINED).clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX);
    bytes.max(batch_bytes_max as u64) as u32
}
