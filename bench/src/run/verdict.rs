//! Whether a run has passed, and if not, every reason why.

use std::time::Duration;

use serde::Serialize;

use crate::units::{grouped, span};

const STALL_MAX_AT_A_RATE: Duration = Duration::from_secs(1);
/// Such a load overwhelms the host on purpose, so longer pauses are to be expected.
const STALL_MAX_FLAT_OUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Limits {
    pub p99: Option<Duration>,
    pub stall: Duration,
}

/// What a verdict rests on.
#[derive(Clone, Copy, Default)]
pub struct Facts<'a> {
    /// Why the run ended before its time.
    pub cut_short: Option<&'a str>,
    /// Where what was read back first differs from what was sent.
    pub difference: Option<&'a str>,
    pub pace: Option<Pace>,
    /// `None` if no record was measured.
    pub p99: Option<Duration>,
    /// The longest of the writers, and of the readers.
    pub stall: Duration,
    pub reader_stall: Duration,
}

/// How a run at a fixed rate kept to its schedule.
#[derive(Clone, Copy)]
pub struct Pace {
    pub target: u32,
    pub reached: f64,
    pub unsent_records: u64,
    pub ended_on_time: bool,
}

#[derive(Serialize)]
pub struct Verdict {
    passed: bool,
    failures: Vec<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Records,
    CutShort,
    Rate,
    P99,
    Stall,
}

impl Limits {
    /// A wait that the bound on p99 allows is no stall, unless `stall` says so.
    pub fn new(p99: Option<Duration>, stall: Option<Duration>, has_rate: bool) -> Self {
        let usual = match has_rate {
            true => STALL_MAX_AT_A_RATE,
            false => STALL_MAX_FLAT_OUT,
        };
        let stall = stall.unwrap_or(usual.max(p99.unwrap_or_default()));
        Self { p99, stall }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Records => "records",
            Self::CutShort => "cut short",
            Self::Rate => "rate",
            Self::P99 => "p99",
            Self::Stall => "stall",
        }
    }
}

impl Verdict {
    pub fn of(facts: Facts<'_>, limits: Limits) -> Self {
        let mut verdict = Self {
            passed: true,
            failures: Vec::new(),
        };
        if let Some(difference) = facts.difference {
            verdict.fail(Kind::Records, difference.to_owned());
        }
        // A run that was cut short has no end to be on time for.
        if let Some(cause) = facts.cut_short {
            verdict.cut_short(cause);
        } else if let Some(miss) = facts.pace.and_then(Pace::miss) {
            verdict.fail(Kind::Rate, miss);
        }
        match (facts.p99, limits.p99) {
            (Some(p99), Some(bound)) if p99 > bound => {
                let (p99, bound) = (span(p99), span(bound));
                verdict.fail(
                    Kind::P99,
                    format!("the p99 is {p99}, above --max-p99 {bound}"),
                );
            }
            (None, Some(_)) => verdict.fail(Kind::P99, "no latency was measured".to_owned()),
            (None, None) if verdict.passed && facts.pace.is_some() => {
                verdict.fail(Kind::Rate, "no record was measured".to_owned());
            }
            _ => {}
        }
        // The writers' stall is the readers' too, so only the first is named.
        let stalls = [("writes", facts.stall), ("reads", facts.reader_stall)];
        if let Some((who, stall)) = stalls.into_iter().find(|&(_, stall)| stall > limits.stall) {
            let (stall, bound) = (span(stall), span(limits.stall));
            let message = format!("{who} were held up for {stall}, above --max-stall {bound}");
            verdict.fail(Kind::Stall, message);
        }
        verdict
    }

    pub fn not_made(cause: &str) -> Self {
        let (kind, message) = (Kind::CutShort, format!("{cause}, so the run was not made"));
        Self {
            passed: false,
            failures: vec![Failure { kind, message }],
        }
    }

    pub fn cut_short(&mut self, cause: &str) {
        self.fail(Kind::CutShort, format!("{cause}, so the run was cut short"));
    }

    pub fn passed(&self) -> bool {
        self.passed
    }

    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.failures.iter().any(|failure| failure.kind == kind)
    }

    /// For a cell of a table.
    pub fn brief(&self) -> String {
        let kinds: Vec<_> = self.failures.iter().map(|it| it.kind.name()).collect();
        match self.passed {
            true => "pass".to_owned(),
            false => format!("FAIL: {}", kinds.join(", ")),
        }
    }

    fn fail(&mut self, kind: Kind, message: String) {
        self.passed = false;
        self.failures.push(Failure { kind, message });
    }
}

impl Pace {
    fn miss(self) -> Option<String> {
        let (target, reached) = (grouped(self.target.into()), grouped(self.reached));
        let unsent = match self.unsent_records {
            0 if self.ended_on_time => return None,
            0 => String::new(),
            count => format!(", and {} records were never sent", grouped(count as f64)),
        };
        Some(format!(
            "the rate was missed: {reached} records/s of {target}{unsent}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const ON_TIME: Pace = Pace {
        target: 1000,
        reached: 1000.0,
        unsent_records: 0,
        ended_on_time: true,
    };

    /// The failures of a run that is just within its limits, once `change` has been made to it.
    fn failures(change: impl FnOnce(&mut Facts<'_>)) -> Vec<Kind> {
        let mut facts = Facts {
            pace: Some(ON_TIME),
            p99: Some(10 * MS),
            stall: 1000 * MS,
            reader_stall: 1000 * MS,
            ..Facts::default()
        };
        change(&mut facts);
        let verdict = Verdict::of(facts, Limits::new(Some(10 * MS), None, true));
        assert_eq!(verdict.passed(), verdict.failures().is_empty());
        verdict.failures().iter().map(|it| it.kind).collect()
    }

    #[test]
    fn each_miss_alone_fails_a_run() {
        let (mut late, mut unsent) = (ON_TIME, ON_TIME);
        (late.ended_on_time, unsent.unsent_records) = (false, 1);
        assert_eq!(failures(|_| {}), []);
        assert_eq!(failures(|it| it.pace = Some(late)), [Kind::Rate]);
        assert_eq!(failures(|it| it.pace = Some(unsent)), [Kind::Rate]);
        assert_eq!(failures(|it| it.p99 = Some(11 * MS)), [Kind::P99]);
        assert_eq!(failures(|it| it.p99 = None), [Kind::P99]);
        assert_eq!(failures(|it| it.stall += MS), [Kind::Stall]);
        assert_eq!(failures(|it| it.reader_stall += MS), [Kind::Stall]);
        assert_eq!(failures(|it| it.cut_short = Some("")), [Kind::CutShort]);
        assert_eq!(failures(|it| it.difference = Some("")), [Kind::Records]);
    }

    #[test]
    fn a_run_that_measured_nothing_fails_with_no_bound_too() {
        let facts = Facts {
            pace: Some(ON_TIME),
            ..Facts::default()
        };
        assert!(!Verdict::of(facts, Limits::new(None, None, true)).passed());
    }

    #[test]
    fn every_reason_is_given_once() {
        let kinds = failures(|facts| {
            (facts.stall, facts.reader_stall) = (3000 * MS, 3000 * MS);
            (facts.p99, facts.cut_short) = (Some(2000 * MS), Some("interrupted"));
            facts.pace.as_mut().unwrap().ended_on_time = false;
        });
        assert_eq!(kinds, [Kind::CutShort, Kind::P99, Kind::Stall]);
    }

    #[test]
    fn the_limit_on_stalls_goes_by_the_load_and_the_bound_unless_it_is_given() {
        let stall = |p99, stall, has_rate| Limits::new(p99, stall, has_rate).stall.as_millis();
        assert_eq!(stall(None, None, true), 1000);
        assert_eq!(stall(None, None, false), 5000);
        assert_eq!(stall(Some(2000 * MS), None, true), 2000);
        assert_eq!(stall(Some(2000 * MS), Some(50 * MS), false), 50);
    }
}
