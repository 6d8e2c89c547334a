//! The rows that set three of our brokers against three of Kafka's, under the same load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::load::Load;
use super::meter::ANONYMOUS_MB;
use super::perf_test;
use super::trials::{TopicShape, Trials};
use crate::compare::suite::{CPU_SECONDS_PER_GB, Measured, Row, Sample, Settings, Suite};
use crate::device::Probe;
use crate::page_cache::touch_free_memory;
use crate::servers::{BROKERS, Cluster, kafka_version, lacks_program};
use crate::{driver, interrupt, scratch};

const PROBE_DURATION: Duration = Duration::from_secs(3);
/// Freeing gigabytes of memory leaves work for the kernel, which a trial of latency would count.
const PAUSE_AFTER_TOUCHING: Duration = Duration::from_secs(1);
/// Room for the journals, and for space reserved past the logs' ends.
const SLACK_BYTES: u64 = 4 << 30;
/// Segments of 32 MiB, of which a partition keeps four.
const RETENTION: [(&str, &str); 2] = [
    ("segment.bytes", "33554432"),
    ("retention.bytes", "134217728"),
];
/// What one replica of 16 such partitions takes, with the segments that are about to go.
const RETAINED_BYTES: u64 = 4 << 30;

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The folder with the jars of Kafka 4, for the rows named kafka-*
    #[arg(long, value_name = "DIR")]
    kafka_jars: Option<PathBuf>,
    /// The load generator's connections to each leader
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    connections: u16,
    /// How long Kafka is loaded before anything counts, for its JVMs to compile their hot paths
    #[arg(long, value_name = "SECONDS", default_value = "240", value_parser = driver::parse_seconds)]
    warm_up_seconds: Duration,
    /// How long each trial of kafka-steady-16 lasts
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = driver::parse_seconds)]
    steady_seconds: Duration,
}

/// Who syncs before acknowledging.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Syncing {
    Both,
    OnlyWe,
    Neither,
}

impl Syncing {
    fn peer_name(self) -> &'static str {
        match self {
            Self::Both => "Kafka, fsync",
            Self::OnlyWe | Self::Neither => "Kafka, no fsync",
        }
    }
}

/// How many partitions are written, and who syncs.
type Work = (usize, Syncing);

#[derive(Clone, Copy)]
enum Method {
    Flood,
    /// One of a flood's further figures.
    FloodFigure(&'static str),
    /// At half of what Kafka reaches in a flood.
    Paced,
    /// A long flood, with retention and a consumer.
    Steady,
    /// With these properties of the producer.
    PerfTest(&'static [&'static str]),
}

/// The row that needs our nodes restarted comes last.
#[rustfmt::skip]
const CONTESTS: [(Row, Method, Work); 11] = {
    use {Method::*, Syncing::*};
    const fn rate(name: &'static str, must: f64, aim: f64) -> Row {
        Row::new(name, "MB/s").target(must, aim)
    }
    const fn cost(name: &'static str, unit: &'static str, must: f64, aim: f64) -> Row {
        Row::new(name, unit).target(must, aim).lower_is_better()
    }
    const LARGE_BATCHES: &[&str] = &["batch.size=1048576", "linger.ms=1"];
    [
        (rate("kafka-fsync-1", 8.0, 12.0), Flood, (1, Both)),
        (rate("kafka-fsync-100", 6.0, 10.0), Flood, (100, Both)),
        (rate("kafka-default-1", 1.7, 2.5), Flood, (1, OnlyWe)),
        (rate("kafka-default-100", 1.3, 2.0), Flood, (100, OnlyWe)),
        (cost("kafka-cpu", "s/GB", 2.5, 4.0), FloodFigure(CPU_SECONDS_PER_GB), (100, OnlyWe)),
        (cost("kafka-memory", "MB", 5.0, 10.0), FloodFigure(ANONYMOUS_MB), (100, OnlyWe)),
        (cost("kafka-p99", "us", 1.0, 2.0), Paced, (1, OnlyWe)),
        (rate("kafka-steady-16", 1.3, 2.0), Steady, (16, OnlyWe)),
        (rate("kafka-java-16k", 2.0, 3.0), PerfTest(&[]), (16, OnlyWe)),
        (rate("kafka-java-1m", 1.15, 1.6), PerfTest(LARGE_BATCHES), (16, OnlyWe)),
        (rate("kafka-page-cache", 2.0, 3.0), Flood, (1, Neither)),
    ]
};

/// Keeps both clusters running from row to row, so that Kafka stays warm.
pub struct Apache {
    options: Options,
    trials: Trials,
    kafka: Option<Cluster>,
    /// With whether it syncs.
    ours: Option<(Cluster, bool)>,
    /// Several rows build on these.
    floods: BTreeMap<Work, Measured>,
}

impl Apache {
    pub fn new(options: Options) -> Self {
        Self {
            trials: Trials::new(options.connections.into()),
            options,
            kafka: None,
            ours: None,
            floods: BTreeMap::new(),
        }
    }

    /// Both sides at full speed.
    fn flood(&mut self, row: &Row, work: Work, settings: &Settings) -> Result<Measured> {
        if let Some(measured) = self.floods.get(&work) {
            return Ok(measured.clone());
        }
        let row = Row::new(row.name, "MB/s");
        let run = |load: &Load| ready_memory(load.max_bytes).and_then(|()| load.flood());
        let mut measured = self.contest(&row, work, &[], settings, run)?;
        let device = Probe::ceiling(settings.duration.min(PROBE_DURATION)).run(settings.dir)?;
        let ceiling = device.megabytes_per_second() / BROKERS as f64;
        (measured.figures).insert("disk_ceiling_mb_per_second", ceiling);
        if work.1 != Syncing::Neither {
            // What goes through the journal is written to a segment as well.
            (measured.figures).insert("journalled_ceiling_mb_per_second", ceiling / 2.0);
        }
        self.floods.insert(work, measured.clone());
        Ok(measured)
    }

    fn contest(
        &mut self,
        row: &Row,
        (partitions, syncing): Work,
        topic_settings: &[(&'static str, &'static str)],
        settings: &Settings,
        run: impl Fn(&Load) -> Result<Sample>,
    ) -> Result<Measured> {
        let needed = BROKERS as u64 * settings.max_bytes + SLACK_BYTES;
        scratch::require_free(settings.dir, needed)?;
        let mut kafka = match self.kafka.take() {
            Some(kafka) => kafka,
            None => self.start_kafka(settings)?,
        };
        let syncs = syncing != Syncing::Neither;
        let mut ours = match self.ours.take().filter(|running| running.1 == syncs) {
            Some((ours, _)) => ours,
            None => start_ours(settings.dir, syncs)?,
        };
        let measured = settings.interleave(row, &[syncing.peer_name()], |side| {
            let shape = TopicShape::new(partitions).with(topic_settings);
            let (cluster, shape) = match (side, syncing) {
                (0, _) => (&mut ours, shape),
                (_, Syncing::Both) => (&mut kafka, shape.with(&[("flush.messages", "1")])),
                _ => (&mut kafka, shape),
            };
            self.trials.run(cluster, shape, settings, &run)
        })?;
        (self.kafka, self.ours) = (Some(kafka), Some((ours, syncs)));
        Ok(measured)
    }

    /// Warms it up, and prints each round, so that one can see whether it still gains.
    fn start_kafka(&mut self, settings: &Settings) -> Result<Cluster> {
        let jars = self.jars()?;
        eprintln!(
            "starting Kafka {}",
            kafka_version(&jars).unwrap_or_default()
        );
        let (mut kafka, started) = (Cluster::kafka(settings.dir, &jars)?, Instant::now());
        for partitions in [1, 100].into_iter().cycle() {
            let shape = TopicShape::new(partitions);
            let round = self
                .trials
                .run(&mut kafka, shape, settings, |load| load.flood());
            let rate = round.context("Kafka's warm-up failed")?.value;
            eprintln!("warming up: Kafka {rate:.0} MB/s over {partitions}");
            if started.elapsed() >= self.options.warm_up_seconds {
                break;
            }
        }
        Ok(kafka)
    }

    fn jars(&self) -> Result<PathBuf> {
        self.options.kafka_jars.clone().context("no --kafka-jars")
    }
}

/// For a trial that writes up to `bytes` to each replica.
fn ready_memory(bytes: u64) -> Result<()> {
    touch_free_memory(BROKERS as u64 * bytes)
}

fn start_ours(dir: &Path, syncs: bool) -> Result<Cluster> {
    // As often as Kafka does here.
    let mut settings = vec!["log.retention.check.interval.ms=1000"];
    settings.extend((!syncs).then_some("durability=page-cache"));
    Cluster::strandline(dir, &settings)
}

impl Suite for Apache {
    fn rows(&self) -> Vec<Row> {
        CONTESTS.map(|(row, ..)| row).into()
    }

    fn lacks(&self, _: &Row) -> Option<String> {
        match &self.options.kafka_jars {
            None => Some("Kafka: name the folder of its jars with --kafka-jars".into()),
            Some(jars) if kafka_version(jars).is_none_or(|it| !it.starts_with("4.")) => {
                Some(format!("the jars of Kafka 4 in {}", jars.display()))
            }
            Some(_) => lacks_program(&["java", "etcd"]),
        }
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        let contest = CONTESTS.iter().find(|(known, ..)| known.name == row.name);
        let &(_, method, work) = contest.context("no such row")?;
        match method {
            Method::Flood => self.flood(row, work, settings),
            Method::FloodFigure(name) => self.flood(row, work, settings)?.by_figure(name),
            Method::Paced => {
                let flood = self.flood(row, work, settings)?;
                let top_rate = flood.peers.first().and_then(|kafka| kafka.median());
                let rate = top_rate.context("Kafka had no trial")?.value / 2.0;
                let run = |load: &Load| {
                    ready_memory(load.paced_bytes(rate))?;
                    interrupt::sleep(PAUSE_AFTER_TOUCHING.min(load.duration))?;
                    load.pace(rate)
                };
                let mut measured = self.contest(row, work, &[], settings, run)?;
                measured.figures.insert("offered_mb_per_second", rate);
                Ok(measured)
            }
            Method::Steady => {
                scratch::require_free(settings.dir, BROKERS as u64 * RETAINED_BYTES + SLACK_BYTES)?;
                let duration = self.options.steady_seconds;
                let run = |load: &Load| {
                    ready_memory(RETAINED_BYTES.min(load.max_bytes))?;
                    Load { duration, ..*load }.flood_and_consume()
                };
                self.contest(row, work, &RETENTION, settings, run)
            }
            Method::PerfTest(properties) => {
                let jars = self.jars()?;
                let run = |load: &Load| {
                    ready_memory(perf_test::bytes(load))?;
                    perf_test::run(load, &jars, settings.dir, properties)
                };
                self.contest(row, work, &[], settings, run)
            }
        }
    }
}
