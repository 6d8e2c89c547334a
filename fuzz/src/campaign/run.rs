//! Spreads seeds over threads, and sums them up in order, so the threads leave no mark.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::options::Length;
use super::shrink::{select, shrink};
use super::{Failure, Options, Simulation, Summary, Trace, Violation, trial};

/// Runs the seeds that `options` name, up to the first that fails. Shows progress on a terminal.
pub fn run<S: Simulation>(simulation: &S, options: &Options) -> Summary {
    let first_seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let (length, started, next) = (options.length(), Instant::now(), AtomicU64::new(0));
    let claim = || match length {
        Length::Seeds(count) => Some(next.fetch_add(1, Relaxed)).filter(|&index| index < count),
        Length::Time(duration) => (started.elapsed() < duration || next.load(Relaxed) == 0)
            .then(|| next.fetch_add(1, Relaxed)),
    };
    let mut summary = Summary::new(first_seed);
    let progress = Progress::new(length);

    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(options.thread_count());
        for _ in 0..options.thread_count() {
            let (sender, claim) = (sender.clone(), &claim);
            scope.spawn(move || {
                while let Some(index) = claim() {
                    let (seed, mut trace) = (first_seed.wrapping_add(index), Trace::default());
                    let mut steps = simulation.plan(seed);
                    if let Some(places) = &options.steps {
                        steps = select(&steps, places);
                    }
                    let result = trial(simulation, seed, &steps, &mut trace);
                    if sender.send((index, (seed, trace, result))).is_err() {
                        break;
                    }
                }
            });
        }
        drop(sender);
        let mut early = BTreeMap::new();
        for (index, outcome) in receiver {
            early.insert(index, outcome);
            while let Some((seed, trace, result)) = early.remove(&summary.seeds) {
                summary.add(seed, trace, result);
                if !summary.violations.is_empty() && !options.keep_going {
                    return;
                }
            }
            progress.show(&summary, started.elapsed());
        }
    });

    if let Some((seed, violation)) = summary.violations.first() {
        progress.bar.set_message(format!("seed {seed} failed"));
        summary.failure = Some(explain(simulation, *seed, violation, options));
    } else if summary.seeds >= simulation.long_run_seeds() {
        summary.require(&simulation.required());
    }
    summary.elapsed = started.elapsed();
    progress.bar.finish_and_clear();
    summary
}

fn explain<S: Simulation>(
    simulation: &S,
    seed: u64,
    violation: &Violation,
    options: &Options,
) -> Failure {
    let plan = simulation.plan(seed);
    let places = match &options.steps {
        Some(places) => places.clone(),
        None if options.no_shrink => Vec::from_iter(0..plan.len()),
        None => {
            simulation.note_shrinking(seed);
            shrink(simulation, seed, &plan, violation.rule)
        }
    };
    let (steps, steps_planned) = (select(&plan, &places), plan.len());
    let mut trace = Trace::default();
    trace.story = Some(Vec::new());
    let replayed = trial(simulation, seed, &steps, &mut trace).err();
    let story = trace.story.filter(|story| !story.is_empty());
    Failure {
        seed,
        violation: replayed.unwrap_or_else(|| Violation {
            detail: format!("{} (and it did not replay)", violation.detail),
            rule: violation.rule,
        }),
        steps_planned,
        steps_kept: steps.len(),
        history: story.unwrap_or_else(|| steps.iter().map(ToString::to_string).collect()),
        replay: match (1..steps_planned).contains(&places.len()) {
            true => simulation.replay_steps(seed, &places),
            false => simulation.replay(seed),
        },
    }
}

struct Progress {
    bar: ProgressBar,
    length: Length,
}

impl Progress {
    fn new(length: Length) -> Self {
        let bar = ProgressBar::new(match length {
            Length::Seeds(count) => count,
            Length::Time(duration) => duration.as_secs(),
        });
        if let Ok(style) = ProgressStyle::with_template("{bar:30} {elapsed} {wide_msg}") {
            bar.set_style(style);
        }
        Self { bar, length }
    }

    fn show(&self, summary: &Summary, elapsed: Duration) {
        self.bar.set_message(summary.headline());
        self.bar.set_position(match self.length {
            Length::Seeds(_) => summary.seeds,
            Length::Time(_) => elapsed.as_secs(),
        });
    }
}
