//! What a row is, and what a way of measuring rows must provide.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use strandline_engine::IoMode;

use crate::interrupt;
use crate::latency::Latencies;
use crate::stopwatch::Spent;

/// The name of our side in every row.
pub const OURS: &str = "strandline";
pub const CPU_SECONDS_PER_GB: &str = "cpu_seconds_per_gb";

pub fn seconds_per_gb(cpu: Duration, bytes: u64) -> f64 {
    cpu.as_secs_f64() * 1e9 / bytes as f64
}

/// Rows that are measured in the same way. Making one starts nothing. It may keep what it sets
/// up for one row, such as a cluster, for the next, and is dropped after its last.
pub trait Suite {
    /// In the order in which they are measured.
    fn rows(&self) -> Vec<Row>;

    /// What this build or host lacks for `row`, if anything, as the end of "it needs ...".
    fn lacks(&self, row: &Row) -> Option<String>;

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured>;
}

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub unit: &'static str,
    pub lower_is_better: bool,
    /// `None` for a row that only informs.
    pub target: Option<Target>,
}

/// As ratios, of which one above 1 is in our favour: "a fifth of the memory" is 5.
#[derive(Clone, Copy)]
pub struct Target {
    pub must: f64,
    pub aim: f64,
    /// If set, our p99 must also be within this many times the lowest of any peer, and below that
    /// one to reach the aim.
    pub p99_within: Option<f64>,
}

impl Row {
    pub const fn new(name: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            lower_is_better: false,
            target: None,
        }
    }

    pub const fn target(mut self, must: f64, aim: f64) -> Self {
        self.target = Some(Target {
            must,
            aim,
            p99_within: None,
        });
        self
    }

    pub const fn lower_is_better(mut self) -> Self {
        self.lower_is_better = true;
        self
    }

    pub const fn p99_within(mut self, times: f64) -> Self {
        if let Some(target) = &mut self.target {
            target.p99_within = Some(times);
        }
        self
    }
}

/// What the user chose for all rows.
pub struct Settings<'a> {
    /// A suite makes its own folders in here, and removes them.
    pub dir: &'a Path,
    pub duration: Duration,
    pub trials: usize,
    /// The most that one replica is given to store in a trial.
    pub max_bytes: u64,
    pub io: IoMode,
}

/// Further figures by their names in the JSON, such as `cpu_seconds_per_gb`.
pub type Figures = BTreeMap<&'static str, f64>;

/// The result of one trial.
#[derive(Clone)]
pub struct Sample {
    /// In the row's unit.
    pub value: f64,
    pub p99_us: Option<u64>,
    pub figures: Figures,
}

impl Sample {
    pub fn new(value: f64) -> Self {
        Self {
            value,
            p99_us: None,
            figures: Figures::new(),
        }
    }

    /// In MB/s.
    pub fn megabytes(bytes: u64, elapsed: Duration) -> Self {
        Self::new(bytes as f64 / 1e6 / elapsed.as_secs_f64())
    }

    /// In MB/s, with the CPU time and the p99.
    pub fn throughput(bytes: u64, spent: Spent, latencies: &Latencies) -> Self {
        let sample = Self::megabytes(bytes, spent.elapsed).cpu(spent, bytes);
        sample.p99(latencies.percentiles().p99)
    }

    pub fn cpu(self, spent: Spent, bytes: u64) -> Self {
        self.with(CPU_SECONDS_PER_GB, seconds_per_gb(spent.cpu, bytes))
    }

    pub fn p99(mut self, micros: u64) -> Self {
        self.p99_us = Some(micros);
        self
    }

    pub fn figure(&self, name: &str) -> Result<f64> {
        let figure = self.figures.get(name).copied();
        figure.with_context(|| format!("a trial has no {name}"))
    }

    pub fn with(mut self, name: &'static str, figure: f64) -> Self {
        self.figures.insert(name, figure);
        self
    }
}

/// One contender's trials.
#[derive(Clone)]
pub struct Side {
    pub name: &'static str,
    pub samples: Vec<Sample>,
}

impl Side {
    pub fn median(&self) -> Option<&Sample> {
        let mut samples = Vec::from_iter(&self.samples);
        samples.sort_by(|a, b| a.value.total_cmp(&b.value));
        samples.get(samples.len() / 2).copied()
    }
}

/// All the trials of a row.
#[derive(Clone)]
pub struct Measured {
    pub ours: Side,
    /// The best of them counts.
    pub peers: Vec<Side>,
    /// Those that belong to neither side, such as the disk's ceiling.
    pub figures: Figures,
}

impl Measured {
    /// The same trials, judged by one of their further figures.
    pub fn by_figure(mut self, name: &str) -> Result<Self> {
        let sides = self.peers.iter_mut().chain([&mut self.ours]);
        for sample in sides.flat_map(|side| &mut side.samples) {
            *sample = Sample::new(sample.figure(name)?);
        }
        self.figures.clear();
        Ok(self)
    }
}

impl Settings<'_> {
    /// Runs the trials by calling `trial` with 0 for us, and from 1 on for each of `peers`. The
    /// first turn goes round, so that none always meets a rested disk, or a tired one.
    pub fn interleave(
        &self,
        row: &Row,
        peers: &[&'static str],
        mut trial: impl FnMut(usize) -> Result<Sample>,
    ) -> Result<Measured> {
        let side = |&name| Side {
            name,
            samples: Vec::new(),
        };
        let mut sides: Vec<_> = [OURS].iter().chain(peers).map(side).collect();
        let count = sides.len();
        for first in 0..self.trials {
            for index in (first..first + count).map(|turn| turn % count) {
                interrupt::check()?;
                let Side { name, samples } = &mut sides[index];
                let sample = trial(index).with_context(|| format!("{name} failed"))?;
                eprintln!("{}: {name} {:.0} {}", row.name, sample.value, row.unit);
                samples.push(sample);
            }
        }
        Ok(Measured {
            ours: sides.remove(0),
            peers: sides,
            figures: Figures::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_turn_goes_round() -> Result<()> {
        let settings = Settings {
            dir: Path::new("."),
            duration: Duration::ZERO,
            trials: 3,
            max_bytes: 0,
            io: IoMode::Auto,
        };
        let mut turns = Vec::new();
        let measured = settings.interleave(&Row::new("row", "MB/s"), &["a", "b"], |index| {
            turns.push(index);
            Ok(Sample::new(index as f64))
        })?;
        assert_eq!(turns, [0, 1, 2, 1, 2, 0, 2, 0, 1]);
        let values = |side: &Side| Vec::from_iter(side.samples.iter().map(|sample| sample.value));
        assert_eq!(values(&measured.ours), [0.0; 3]);
        assert_eq!(values(&measured.peers[1]), [2.0; 3]);
        Ok(())
    }
}
