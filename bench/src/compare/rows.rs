//! The rows that set one engine against the device and other Rust logs, in this process.

use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;

#[cfg(feature = "peers")]
use super::peers;
use super::pipeline::Pipeline;
use super::suite::{Measured, Row, Sample, Settings, Suite};
use super::trial::Trial;
use super::writers::Writers;
use super::{cached, housekeeping, ours};
use crate::device::{Probe, WRITE_BYTES, Window};
use crate::host::Host;
use crate::stopwatch::Spent;

/// A trial in which one of these figures is below its least has not done all that its row says.
const DOUBTS: [(&str, f64, &str); 4] = [
    ("checkpoints", 1.0, "was too short for any checkpoints"),
    ("rolls", 1.0, "was too short for any rolls"),
    (
        cached::FROM_DEVICE,
        0.99,
        "may not have read all its bytes from the device",
    ),
    (
        housekeeping::OVERLAP,
        0.9,
        "ended before its housekeeping did; raise --max-mib or --seconds",
    ),
];

type Run = Box<dyn Fn(&Trial) -> Result<Sample>>;

struct Contest {
    row: Row,
    /// All that a trial writes must fit in the page cache, with room to spare.
    stays_in_memory: bool,
    ours: Run,
    /// Empty if they were not built.
    peers: Vec<(&'static str, Run)>,
    /// Decides what of the trials counts.
    judge: fn(Measured) -> Result<Measured>,
}

impl Contest {
    fn new(
        row: Row,
        ours: impl Fn(&Trial) -> Result<Sample> + 'static,
        peers: Vec<(&'static str, Run)>,
    ) -> Self {
        Self {
            row,
            stays_in_memory: false,
            ours: Box::new(ours),
            peers,
            judge: Ok,
        }
    }
}

/// Keeps nothing between rows: every trial starts in an empty folder.
pub struct OneEngine(Vec<Contest>);

impl OneEngine {
    pub fn new() -> Self {
        let (bulk, many_logs) = (Pipeline::BULK, Pipeline::MANY_LOGS);
        let ceiling = || ("device, one sync", device_writes(None));
        let appends = |name| Row::new(name, "appends/s");
        let many = |name| appends(name).target(1.7, 2.5).p99_within(1.5);
        let megabytes = |name| Row::new(name, "MB/s");
        Self(vec![
            Contest::new(
                megabytes("durable-bulk").target(0.93, 1.0),
                ours::bulk,
                vec![
                    ("device, always syncing", device_syncs(bulk, 1)),
                    ("device, sync per 24", device_syncs(bulk, 24)),
                    ("device, sync per 48", device_syncs(bulk, 48)),
                ],
            ),
            Contest::new(megabytes("bulk-ceiling"), ours::bulk, vec![ceiling()]),
            Contest::new(
                megabytes("durable-many-logs").target(0.65, 0.9),
                ours::many_logs,
                vec![
                    ("device, sync per 48", device_syncs(many_logs, 48)),
                    ceiling(),
                ],
            ),
            writers(appends("durable-1-writer").target(1.0, 1.2), 1, 1),
            writers(many("durable-64-writers-1"), 64, 1),
            writers(many("durable-64-writers-64"), 64, 64),
            writers(many("durable-64-writers-1000"), 64, 1000),
            tasks(appends("durable-async-1000").target(3.0, 5.0), 1024, 1000),
            in_memory(Contest::new(
                megabytes("unsynced-append").target(1.0, 1.3),
                cached::append::<ours::Unsynced>,
                vec![
                    #[cfg(feature = "peers")]
                    ("commitlog", Box::new(cached::append::<peers::Commitlog>)),
                ],
            )),
            in_memory(Contest::new(
                megabytes("cached-read").target(1.5, 2.0),
                cached::read::<ours::Unsynced>,
                vec![
                    #[cfg(feature = "peers")]
                    ("commitlog", Box::new(cached::read::<peers::Commitlog>)),
                ],
            )),
            Contest::new(
                megabytes("catch-up-read").target(0.8, 0.95),
                cached::read_cold::<ours::Unsynced>,
                vec![
                    ("device, 2 reads", device_reads(2)),
                    ("device, 8 reads", device_reads(8)),
                    ("device, 32 reads", device_reads(32)),
                ],
            ),
            Contest {
                judge: housekeeping::by_worse_writer,
                ..Contest::new(
                    (Row::new("housekeeping-p99", "us").target(0.5, 0.8)).lower_is_better(),
                    housekeeping::disturbed,
                    vec![("undisturbed", Box::new(housekeeping::undisturbed))],
                )
            },
        ])
    }

    fn contest(&self, row: &Row) -> Option<&Contest> {
        self.0.iter().find(|contest| contest.row.name == row.name)
    }
}

fn in_memory(contest: Contest) -> Contest {
    Contest {
        stays_in_memory: true,
        ..contest
    }
}

/// The device may leave as much unsynced as `pipeline` leaves unacknowledged.
fn device_syncs(pipeline: Pipeline, per_sync_min: u64) -> Run {
    device_writes(Some(Window {
        unsynced_max: (pipeline.window_bytes / WRITE_BYTES) as u64,
        per_sync_min,
    }))
}

fn device_writes(window: Option<Window>) -> Run {
    Box::new(move |trial| {
        let probe = Probe {
            duration: trial.duration,
            max_bytes: trial.max_bytes,
            window,
        };
        let written = probe.run(trial.dir())?;
        written.check()?;
        Ok(Sample::throughput(
            written.bytes(),
            written.spent,
            &written.latencies,
        ))
    })
}

/// Like our log, the file is filled whatever time that takes, checked, and then read in passes.
fn device_reads(depth: usize) -> Run {
    Box::new(move |trial| {
        let probe = Probe {
            duration: Duration::from_secs(u32::MAX.into()),
            max_bytes: trial.max_bytes,
            window: None,
        };
        let written = probe.run(trial.dir())?;
        written.check()?;
        let (mut passes, mut spent, latencies) = (0, Spent::default(), Mutex::default());
        while spent.elapsed < trial.duration {
            spent += written.read(depth, &latencies)?;
            passes += 1;
        }
        let sample = Sample::throughput(passes * written.bytes(), spent, &latencies.lock());
        Ok(sample.with("passes", passes as f64))
    })
}

fn load(run: fn(&Trial, Writers) -> Result<Sample>, count: usize, partitions: usize) -> Run {
    Box::new(move |trial| run(trial, Writers { count, partitions }))
}

fn writers(row: Row, count: usize, partitions: usize) -> Contest {
    Contest::new(
        row,
        load(ours::blocking_writers, count, partitions),
        vec![
            #[cfg(feature = "peers")]
            ("okaywal", load(peers::okaywal, count, partitions)),
            #[cfg(feature = "peers")]
            ("raft-engine", load(peers::raft_engine, count, partitions)),
        ],
    )
}

/// The peers can only block, so each append in flight takes a thread. Their best number counts.
fn tasks(row: Row, count: usize, partitions: usize) -> Contest {
    #[cfg(not(feature = "peers"))]
    let peers = Vec::new();
    #[cfg(feature = "peers")]
    let peers = [
        (16, "okaywal, 16 threads", "raft-engine, 16 threads"),
        (64, "okaywal, 64 threads", "raft-engine, 64 threads"),
        (256, "okaywal, 256 threads", "raft-engine, 256 threads"),
        (1024, "okaywal, 1024 threads", "raft-engine, 1024 threads"),
    ]
    .into_iter()
    .flat_map(|(threads, okaywal, raft_engine)| {
        [
            (okaywal, load(peers::okaywal, threads, partitions)),
            (raft_engine, load(peers::raft_engine, threads, partitions)),
        ]
    })
    .collect();
    Contest::new(row, load(ours::async_writers, count, partitions), peers)
}

impl Suite for OneEngine {
    fn rows(&self) -> Vec<Row> {
        self.0.iter().map(|contest| contest.row).collect()
    }

    fn lacks(&self, row: &Row) -> Option<String> {
        let hint = "its peers: build with --features peers";
        self.contest(row)?.peers.is_empty().then(|| hint.into())
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        let contest = self.contest(row).context("no such row")?;
        let (names, mut runs): (Vec<_>, Vec<_>) =
            (contest.peers.iter().map(|(name, run)| (*name, run))).unzip();
        runs.insert(0, &contest.ours);
        let max_bytes = match Host::machine().memory_bytes {
            Some(memory) if contest.stays_in_memory => settings.max_bytes.min(memory / 8),
            _ => settings.max_bytes,
        };
        let measured = settings.interleave(row, &names, |index| {
            let trial = Trial::new(settings.dir, settings.duration, max_bytes, settings.io)?;
            let sample = runs[index](&trial)?;
            trial.clean_up()?;
            Ok(sample)
        })?;
        for (figure, least, complaint) in DOUBTS {
            let is_low = |it: &Sample| it.figures.get(figure).is_some_and(|it| *it < least);
            if measured.ours.samples.iter().any(is_low) {
                eprintln!("warning: a trial of {} {complaint}", row.name);
            }
        }
        (contest.judge)(measured)
    }
}
