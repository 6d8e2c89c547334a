//! The rows that set three of our brokers against three of Kafka's, under one load generator.

mod ledger;
mod load;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::suite::{Measured, Row, Sample, Settings, Suite};
use crate::device::Probe;
use crate::kafka::NewTopic;
use crate::servers::{BROKERS, Cluster, is_installed, kafka_version};
use crate::{driver, interrupt, scratch};
use load::{ANONYMOUS_MB, Load};

const PROBE_DURATION: Duration = Duration::from_secs(3);
/// Room for the journals, and for space reserved past the logs' ends.
const SLACK_BYTES: u64 = 4 << 30;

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Work {
    partitions: usize,
    syncing: Syncing,
}

const fn on(partitions: usize, syncing: Syncing) -> Work {
    Work {
        partitions,
        syncing,
    }
}

#[derive(Clone, Copy)]
enum Figure {
    Throughput,
    Memory,
    Latency,
}

/// The row that needs our nodes restarted comes last.
const CONTESTS: [(Row, Figure, Work); 7] = {
    use {Figure::*, Syncing::*};
    const fn rate(name: &'static str, must: f64, aim: f64) -> Row {
        Row::new(name, "MB/s").target(must, aim)
    }
    let memory = Row::new("kafka-memory", "MB")
        .target(5.0, 10.0)
        .lower_is_better();
    let p99 = Row::new("kafka-p99", "us")
        .target(1.0, 2.0)
        .lower_is_better();
    [
        (rate("kafka-fsync-1", 2.0, 10.0), Throughput, on(1, Both)),
        (
            rate("kafka-fsync-100", 5.0, 10.0),
            Throughput,
            on(100, Both),
        ),
        (rate("kafka-default-1", 1.0, 1.5), Throughput, on(1, OnlyWe)),
        (
            rate("kafka-default-100", 1.0, 1.5),
            Throughput,
            on(100, OnlyWe),
        ),
        (memory, Memory, on(100, OnlyWe)),
        (p99, Latency, on(1, OnlyWe)),
        (
            rate("kafka-page-cache", 1.5, 3.0),
            Throughput,
            on(1, Neither),
        ),
    ]
};

/// Keeps both clusters running from row to row, so that Kafka stays warm.
pub struct Brokers {
    options: Options,
    kafka: Option<Cluster>,
    /// With whether it syncs.
    ours: Option<(Cluster, bool)>,
    /// The memory and latency rows build on these.
    floods: BTreeMap<Work, Measured>,
    topics_made: usize,
}

impl Brokers {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            kafka: None,
            ours: None,
            floods: BTreeMap::new(),
            topics_made: 0,
        }
    }

    /// Both sides at full speed.
    fn flood(&mut self, row: &Row, work: Work, settings: &Settings) -> Result<Measured> {
        if let Some(measured) = self.floods.get(&work) {
            return Ok(measured.clone());
        }
        let row = Row::new(row.name, "MB/s");
        let mut measured = self.contest(&row, work, settings, |load| load.flood())?;
        let device = Probe::ceiling(settings.duration.min(PROBE_DURATION)).run(settings.dir)?;
        let ceiling = device.megabytes_per_second() / BROKERS as f64;
        (measured.figures).insert("disk_ceiling_mb_per_second", ceiling);
        if work.syncing != Syncing::Neither {
            // What goes through the journal is written to a segment as well.
            (measured.figures).insert("journalled_ceiling_mb_per_second", ceiling / 2.0);
        }
        self.floods.insert(work, measured.clone());
        Ok(measured)
    }

    fn contest(
        &mut self,
        row: &Row,
        work: Work,
        settings: &Settings,
        run: impl Fn(&Load) -> Result<Sample>,
    ) -> Result<Measured> {
        let needed = BROKERS as u64 * settings.max_bytes + SLACK_BYTES;
        scratch::require_free(settings.dir, needed)?;
        if self.kafka.is_none() {
            self.warm_kafka(settings)
                .context("Kafka's warm-up failed")?;
        }
        settings.interleave(row, &[work.syncing.peer_name()], |side| {
            self.trial(side == 0, work, settings, &run)
        })
    }

    /// Prints each round, so that one can see whether Kafka still gains.
    fn warm_kafka(&mut self, settings: &Settings) -> Result<()> {
        self.kafka(settings)?;
        let started = Instant::now();
        for partitions in [1, 100].into_iter().cycle() {
            let (work, flood) = (on(partitions, Syncing::OnlyWe), |load: &Load| load.flood());
            let rate = self.trial(false, work, settings, flood)?.value;
            eprintln!("warming up: Kafka {rate:.0} MB/s over {partitions}");
            if started.elapsed() >= self.options.warm_up_seconds {
                break;
            }
        }
        Ok(())
    }

    fn trial(
        &mut self,
        is_ours: bool,
        work: Work,
        settings: &Settings,
        run: impl Fn(&Load) -> Result<Sample>,
    ) -> Result<Sample> {
        interrupt::check()?;
        self.topics_made += 1;
        let name = format!("trial{}", self.topics_made);
        let mut topic_settings = vec![("min.insync.replicas", "2")];
        if work.syncing == Syncing::Both && !is_ours {
            topic_settings.push(("flush.messages", "1"));
        }
        let connections = self.options.connections.into();
        let cluster = match is_ours {
            true => self.ours(work.syncing != Syncing::Neither, settings)?,
            false => self.kafka(settings)?,
        };
        let topic = cluster.admin()?.create_topic(&NewTopic {
            name: &name,
            partitions: work.partitions,
            replicas: BROKERS,
            settings: &topic_settings,
        })?;
        let sample = run(&Load {
            cluster,
            topic: &topic,
            connections,
            duration: settings.duration,
            max_bytes: settings.max_bytes,
        })?;
        cluster.delete_topic(&name)?;
        Ok(sample)
    }

    fn ours(&mut self, syncs: bool, settings: &Settings) -> Result<&mut Cluster> {
        let cluster = match self.ours.take().filter(|running| running.1 == syncs) {
            Some((cluster, _)) => cluster,
            None if syncs => Cluster::strandline(settings.dir, &[])?,
            None => Cluster::strandline(settings.dir, &["durability=page-cache"])?,
        };
        Ok(&mut self.ours.insert((cluster, syncs)).0)
    }

    fn kafka(&mut self, settings: &Settings) -> Result<&mut Cluster> {
        let jars = (self.options.kafka_jars.as_ref()).context("no --kafka-jars")?;
        let running = self.kafka.take();
        if running.is_none() {
            eprintln!("starting Kafka {}", kafka_version(jars).unwrap_or_default());
        }
        let cluster = running.map_or_else(|| Cluster::kafka(settings.dir, jars), Ok)?;
        Ok(self.kafka.insert(cluster))
    }
}

impl Suite for Brokers {
    fn rows(&self) -> Vec<Row> {
        CONTESTS.map(|(row, ..)| row).into()
    }

    fn lacks(&self, _: &Row) -> Option<String> {
        match &self.options.kafka_jars {
            None => Some("Kafka: name the folder of its jars with --kafka-jars".into()),
            Some(jars) if kafka_version(jars).is_none_or(|it| !it.starts_with("4.")) => {
                Some(format!("the jars of Kafka 4 in {}", jars.display()))
            }
            Some(_) => (["java", "etcd"].into_iter())
                .find(|program| !is_installed(program))
                .map(|program| format!("{program} on the PATH")),
        }
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        let contest = CONTESTS.iter().find(|(known, ..)| known.name == row.name);
        let &(_, figure, work) = contest.context("no such row")?;
        let flood = self.flood(row, work, settings)?;
        match figure {
            Figure::Throughput => Ok(flood),
            Figure::Memory => flood.by_figure(ANONYMOUS_MB),
            Figure::Latency => {
                let top_rate = flood.peers.first().and_then(|kafka| kafka.median());
                let rate = top_rate.context("Kafka had no trial")?.value / 2.0;
                let mut measured = self.contest(row, work, settings, |load| load.pace(rate))?;
                measured.figures.insert("offered_mb_per_second", rate);
                Ok(measured)
            }
        }
    }
}
