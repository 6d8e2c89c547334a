//! The rows that set one engine against the device and other Rust logs, in this process.

use anyhow::{Context, Result};

#[cfg(feature = "peers")]
use super::peers;
use super::suite::{Measured, Row, Sample, Settings, Suite};
use super::trial::Trial;
use super::writers::Writers;
use super::{cached, ours};
use crate::device::{Probe, Window};
use crate::host::Host;

type Run = Box<dyn Fn(&Trial) -> Result<Sample>>;

struct Contest {
    row: Row,
    /// All that a trial writes must fit in the page cache, with room to spare.
    stays_in_memory: bool,
    ours: Run,
    /// Empty if they were not built.
    peers: Vec<(&'static str, Run)>,
}

/// Keeps nothing between rows: every trial starts in an empty folder.
pub struct OneEngine(Vec<Contest>);

impl OneEngine {
    pub fn new() -> Self {
        let syncing_every = |per_sync_min| {
            Some(Window {
                unsynced_max: ours::BULK_WINDOW as u64,
                per_sync_min,
            })
        };
        let syncing_devices = [
            ("device, always syncing", syncing_every(1)),
            ("device, sync per 24", syncing_every(24)),
            ("device, sync per 48", syncing_every(48)),
        ];
        let appends = |name| Row::new(name, "appends/s");
        let many = |name| appends(name).target(1.7, 3.0).aiming_at_lower_p99();
        let megabytes = |name| Row::new(name, "MB/s");
        Self(vec![
            bulk(
                megabytes("durable-bulk").target(0.8, 0.95),
                &syncing_devices,
            ),
            bulk(megabytes("bulk-ceiling"), &[("device, one sync", None)]),
            writers(appends("durable-1-writer").target(0.9, 1.1), 1, 1),
            writers(many("durable-64-writers-1"), 64, 1),
            writers(many("durable-64-writers-64"), 64, 64),
            writers(many("durable-64-writers-1000"), 64, 1000),
            Contest {
                row: megabytes("unsynced-append").target(0.9, 1.2),
                stays_in_memory: true,
                ours: Box::new(cached::append::<ours::Unsynced>),
                peers: vec![
                    #[cfg(feature = "peers")]
                    ("commitlog", Box::new(cached::append::<peers::Commitlog>)),
                ],
            },
            Contest {
                row: megabytes("cached-read").target(1.5, 2.0),
                stays_in_memory: true,
                ours: Box::new(cached::read::<ours::Unsynced>),
                peers: vec![
                    #[cfg(feature = "peers")]
                    ("commitlog", Box::new(cached::read::<peers::Commitlog>)),
                ],
            },
        ])
    }

    fn contest(&self, row: &Row) -> Option<&Contest> {
        self.0.iter().find(|contest| contest.row.name == row.name)
    }
}

fn bulk(row: Row, devices: &[(&'static str, Option<Window>)]) -> Contest {
    let device = |&(name, window)| -> (_, Run) {
        let run = move |trial: &Trial| {
            let probe = Probe {
                duration: trial.duration,
                max_bytes: trial.max_bytes,
                window,
            };
            let written = probe.run(trial.dir())?;
            written.check()?;
            Ok(Sample::new(written.megabytes_per_second()))
        };
        (name, Box::new(run))
    };
    Contest {
        row,
        stays_in_memory: false,
        ours: Box::new(ours::bulk),
        peers: devices.iter().map(device).collect(),
    }
}

fn writers(row: Row, count: usize, partitions: usize) -> Contest {
    let load = |run: fn(&Trial, Writers) -> Result<Sample>| -> Run {
        Box::new(move |trial| run(trial, Writers { count, partitions }))
    };
    Contest {
        row,
        stays_in_memory: false,
        ours: load(ours::blocking_writers),
        peers: vec![
            #[cfg(feature = "peers")]
            ("okaywal", load(peers::okaywal)),
            #[cfg(feature = "peers")]
            ("raft-engine", load(peers::raft_engine)),
        ],
    }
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
            let trial = Trial::new(settings.dir, settings.duration, max_bytes)?;
            let sample = runs[index](&trial)?;
            trial.clean_up()?;
            Ok(sample)
        })?;
        for figure in ["checkpoints", "rolls"] {
            let had_none = |sample: &Sample| sample.figures.get(figure) == Some(&0.0);
            if measured.ours.samples.iter().any(had_none) {
                eprintln!(
                    "warning: a trial of {} was too short for any {figure}",
                    row.name
                );
            }
        }
        Ok(measured)
    }
}
