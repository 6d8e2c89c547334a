//! The rows that set one engine against the device and other Rust logs, in this process.

use anyhow::{Context, Result};

use super::ours;
use super::suite::{Measured, Row, Sample, Settings, Suite};
use super::trial::{BULK_WINDOW, Trial};
use crate::device::Probe;

type Run = fn(&Trial) -> Result<Sample>;

struct Contest {
    row: Row,
    writers: usize,
    partitions: usize,
    ours: Run,
    /// Empty if they were not built.
    peers: &'static [(&'static str, Run)],
}

const CONTESTS: [Contest; 6] = [
    bulk(
        Row::new("durable-bulk", "MB/s").target(0.8, 0.95),
        &[("device", |trial| device(trial, Some(BULK_WINDOW as u64)))],
    ),
    bulk(
        Row::new("bulk-ceiling", "MB/s"),
        &[("device, one sync", |trial| device(trial, None))],
    ),
    writers(
        Row::new("durable-1-writer", "appends/s").target(0.9, 1.1),
        1,
        1,
    ),
    many_writers("durable-64-writers-1", 1),
    many_writers("durable-64-writers-64", 64),
    many_writers("durable-64-writers-1000", 1000),
];

const fn bulk(row: Row, peers: &'static [(&'static str, Run)]) -> Contest {
    Contest {
        row,
        writers: 1,
        partitions: 1,
        ours: ours::bulk,
        peers,
    }
}

const fn writers(row: Row, writers: usize, partitions: usize) -> Contest {
    Contest {
        row,
        writers,
        partitions,
        ours: ours::blocking_writers,
        peers: &[
            #[cfg(feature = "peers")]
            ("okaywal", super::peers::okaywal),
            #[cfg(feature = "peers")]
            ("raft-engine", super::peers::raft_engine),
        ],
    }
}

const fn many_writers(name: &'static str, partitions: usize) -> Contest {
    let row = Row::new(name, "appends/s").target(1.7, 3.0);
    writers(row.aiming_at_lower_p99(), 64, partitions)
}

fn device(trial: &Trial, window: Option<u64>) -> Result<Sample> {
    let probe = Probe {
        window,
        max_bytes: 4 << 30,
        ..Probe::ceiling(trial.duration)
    };
    let written = probe.run(trial.dir())?;
    written.check()?;
    Ok(Sample::new(written.megabytes_per_second()))
}

fn contest(row: &Row) -> Option<&'static Contest> {
    CONTESTS.iter().find(|contest| contest.row.name == row.name)
}

/// Keeps nothing: every trial starts in an empty folder.
pub struct OneEngine;

impl Suite for OneEngine {
    fn rows(&self) -> Vec<Row> {
        CONTESTS.iter().map(|contest| contest.row).collect()
    }

    fn lacks(&self, row: &Row) -> Option<String> {
        let hint = "its peers: build with --features peers";
        contest(row)?.peers.is_empty().then(|| hint.into())
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        let contest = contest(row).context("no such row")?;
        let (names, mut runs): (Vec<_>, Vec<_>) = contest.peers.iter().copied().unzip();
        runs.insert(0, contest.ours);
        settings.interleave(row, &names, |index| {
            let (writers, partitions) = (contest.writers, contest.partitions);
            let trial = Trial::new(settings.dir, settings.duration, writers, partitions)?;
            let sample = runs[index](&trial)?;
            trial.clean_up()?;
            Ok(sample)
        })
    }
}
