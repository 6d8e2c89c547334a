//! Shares the rounds among several sites. A round mostly waits for the kernel, so they overlap well.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{panic, thread};

use anyhow::Result;
use fastrand::Rng;
use indicatif::{ProgressBar, ProgressStyle};

use super::rounds::{Rounds, Site};
use super::summary::Summary;
use super::workload::Mode;
use crate::child;

pub(super) struct Campaign {
    seed: u64,
    mode: Mode,
    rounds: u64,
    progress: ProgressBar,
    is_interrupted: Arc<AtomicBool>,
    has_failed: AtomicBool,
}

impl Campaign {
    /// From now on Ctrl-C ends the campaign after the rounds in hand, so that it can clean up.
    pub fn new(seed: u64, mode: Mode, rounds: u64) -> Result<Self> {
        let is_interrupted = child::catch_interrupts()?;
        let style = ProgressStyle::with_template("{bar:30} {elapsed} {pos}/{len} rounds")?;
        Ok(Self {
            seed,
            mode,
            rounds,
            progress: ProgressBar::new(rounds).with_style(style),
            is_interrupted,
            has_failed: AtomicBool::new(false),
        })
    }

    /// Stops at the first violation. An error means that the test could not be carried out.
    pub fn run(&self, sites: Vec<Site>) -> Result<Summary> {
        let (started, mut rng) = (Instant::now(), Rng::with_seed(self.seed));
        let mut total = Summary::new(self.seed);
        let site_count = sites.len() as u64;
        let outcome: Result<()> = thread::scope(|scope| {
            let spawn = |(index, site)| {
                let share = self.rounds.saturating_sub(index).div_ceil(site_count);
                let rounds = Rounds::new(site, self.mode, rng.fork());
                scope.spawn(move || self.play(rounds, share))
            };
            for job in (0..).zip(sites).map(spawn).collect::<Vec<_>>() {
                total.add(
                    job.join()
                        .unwrap_or_else(|cause| panic::resume_unwind(cause))?,
                );
            }
            Ok(())
        });
        self.progress.finish_and_clear();
        (total.elapsed, total.interrupted) = (started.elapsed(), self.is_interrupted.load(Relaxed));
        outcome.map(|()| total)
    }

    fn play(&self, mut rounds: Rounds, count: u64) -> Result<Summary> {
        for round in 0..count {
            if self.is_interrupted.load(Relaxed) || self.has_failed.load(Relaxed) {
                break;
            }
            let outcome = rounds.play(round);
            self.has_failed
                .fetch_or(outcome.is_err() || !rounds.summary.passed(), Relaxed);
            outcome?;
            self.progress.inc(1);
        }
        Ok(rounds.summary)
    }
}
