//! `--find-rate`: runs at one rate after another, to find the highest that passes.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::options::RATE_MAX;
use super::outcome::Outcome;
use super::plan::Plan;
use super::progress;
use super::verdict::Kind;
use crate::units::{grouped, latency};

/// The search ends once a rate that failed is within this factor of one that passed.
const PRECISION: f64 = 1.05;
/// The first step from a rate that passed, while none has failed.
const STEP_UP: f64 = 1.25;
/// Of the first run and of its warm-up. That run goes flat out to show where to begin.
const FLAT_OUT_MAX: Duration = Duration::from_secs(5);
/// A run with fewer has no 99th percentile.
const RECORDS_MIN: f64 = 100.0;

#[derive(Default, Serialize)]
pub struct Search {
    /// `None` if no rate passed.
    pub highest_rate: Option<u32>,
    pub trials: Vec<Trial>,
}

#[derive(Serialize)]
pub struct Trial {
    pub rate: u32,
    pub records_per_second: f64,
    pub p99_us: u64,
    pub passed: bool,
    #[serde(skip)]
    pub verdict: String,
}

/// Gives the run at the highest rate that passed, or else the last that was made.
pub fn find(plan: &Plan, mut run: impl FnMut(&Plan) -> Result<Outcome>) -> Result<Outcome> {
    let say = |text: String| progress::say(plan, "trial", &text);
    let mut shown = run(&Plan {
        duration: plan.duration.min(Some(FLAT_OUT_MAX)),
        warm_up: plan.warm_up.min(FLAT_OUT_MAX),
        ..plan.clone()
    })?;
    let reached = shown.appended.records_per_second;
    say(format!("flat out: {} records/s", grouped(reached)));
    let mut search = Search::default();
    // A lower rate may yet fit the disk that this one has filled.
    let is_usable = shown.cut_short.is_none() || (shown.ran_out_of_space && reached > 0.0);
    if !is_usable || shown.verdict.has(Kind::Records) {
        shown.search = Some(search);
        return Ok(shown);
    }
    let seconds = plan.duration.unwrap_or(FLAT_OUT_MAX).as_secs_f64();
    let mut bracket = Bracket::new(reached as u32, (RECORDS_MIN / seconds).ceil() as u32);
    while let Some(rate) = bracket.next_rate() {
        let outcome = match run(&Plan {
            rate: Some(rate),
            ..plan.clone()
        }) {
            Ok(outcome) => outcome,
            Err(error) => {
                shown.cut_short(&format!("{error:#}"));
                break;
            }
        };
        let trial = Trial {
            rate,
            records_per_second: outcome.appended.records_per_second,
            p99_us: outcome.appended.latencies.micros_at(0.99),
            passed: outcome.verdict.passed(),
            verdict: outcome.verdict.brief(),
        };
        let (target, p99) = (grouped(rate.into()), latency(trial.p99_us as f64));
        say(format!("{target} records/s: p99 {p99}, {}", trial.verdict));
        bracket.note(rate, trial.passed);
        search.trials.push(trial);

        let (is_wrong, cut_short) = (
            outcome.verdict.has(Kind::Records),
            outcome.cut_short.clone(),
        );
        if is_wrong || outcome.verdict.passed() || bracket.passed.is_none() {
            shown = outcome;
        } else if let Some(cause) = &cut_short {
            shown.cut_short(cause);
        }
        if is_wrong || cut_short.is_some() {
            break;
        }
    }
    search.highest_rate = bracket.passed;
    shown.search = Some(search);
    Ok(shown)
}

/// Closes in on the highest rate that passes.
struct Bracket {
    first: u32,
    least: u32,
    /// The highest rate that has passed, and the lowest that has failed.
    passed: Option<u32>,
    failed: Option<u32>,
}

impl Bracket {
    /// It begins at `first`, and goes no lower than that or `least`, whichever is lower.
    fn new(first: u32, least: u32) -> Self {
        let first = first.clamp(1, RATE_MAX);
        Self {
            first,
            least: least.clamp(1, first),
            passed: None,
            failed: None,
        }
    }

    fn next_rate(&self) -> Option<u32> {
        match (self.passed, self.failed) {
            (None, None) => Some(self.first),
            // Steps grow in either direction, so that a poor first guess costs few runs.
            (Some(passed), None) => {
                let step = STEP_UP * f64::from(passed) / f64::from(self.first);
                let higher = (f64::from(passed) * step).ceil() as u32;
                (passed < RATE_MAX).then_some(higher.min(RATE_MAX))
            }
            (None, Some(failed)) => {
                let lower = failed / (2 * (self.first / failed));
                (failed > self.least).then_some(lower.max(self.least))
            }
            (Some(passed), Some(failed)) => {
                let (low, high) = (f64::from(passed), f64::from(failed));
                let middle = ((low * high).sqrt() as u32).max(passed + 1);
                (high > low * PRECISION && middle < failed).then_some(middle)
            }
        }
    }

    fn note(&mut self, rate: u32, has_passed: bool) {
        match has_passed {
            true => self.passed = Some(rate),
            false => self.failed = Some(rate),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a host that passes every rate up to `limit`: what is found, and the rates that are tried.
    fn search(first: u32, limit: u32) -> (Option<u32>, Vec<u32>) {
        let (mut bracket, mut tried) = (Bracket::new(first, 20), Vec::new());
        while let Some(rate) = bracket.next_rate() {
            assert!(!tried.contains(&rate), "{rate} again after {tried:?}");
            tried.push(rate);
            bracket.note(rate, rate <= limit);
        }
        (bracket.passed, tried)
    }

    #[test]
    fn the_highest_rate_is_found_within_five_percent_in_few_runs() {
        for limit in [20, 21, 777, 30_000, 499_999, 500_000, 900_000, 9_000_000] {
            let (found, tried) = search(500_000, limit);
            let found = found.unwrap();
            assert!(found <= limit && f64::from(found) * PRECISION >= f64::from(limit));
            assert!(tried.len() <= 13, "{tried:?}");
        }
        assert_eq!(search(500_000, 400_000).1.len(), 6);
    }

    #[test]
    fn the_search_ends_at_either_extreme() {
        let tried = vec![500_000, 250_000, 62_500, 3906, 20];
        assert_eq!(search(500_000, 19), (None, tried));
        assert_eq!(search(0, 0), (None, vec![1]));
        assert_eq!(search(0, 3).0, Some(3));
        assert_eq!(search(u32::MAX, 0).0, None);
        assert_eq!(search(900_000_000, u32::MAX).0, Some(RATE_MAX));
    }
}
