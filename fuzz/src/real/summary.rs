//! What a campaign of real crashes found, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::json;
use strandline_engine::Finding;

use crate::findings;

#[derive(Default)]
pub(super) struct Summary {
    seed: u64,
    /// The rounds on each file system, or under `kill`.
    rounds: BTreeMap<&'static str, u64>,
    violation: Option<String>,
    /// What happened, by kind.
    cases: BTreeMap<&'static str, u64>,
    pub io_backend: Option<String>,
    pub interrupted: bool,
    pub elapsed: Duration,
}

impl Summary {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }

    pub fn passed(&self) -> bool {
        self.violation.is_none() && !self.interrupted
    }

    /// Keeps the first violation.
    pub fn add(&mut self, other: Self) {
        for (site, rounds) in other.rounds {
            *self.rounds.entry(site).or_default() += rounds;
        }
        other
            .cases
            .into_iter()
            .for_each(|(kind, count)| self.count(kind, count));
        self.violation = self.violation.take().or(other.violation);
        self.io_backend = self.io_backend.take().or(other.io_backend);
    }

    pub fn count(&mut self, kind: &'static str, count: u64) {
        *self.cases.entry(kind).or_default() += count;
    }

    pub fn count_finding(&mut self, finding: &Finding) {
        self.count(findings::kind_of(finding), 1);
    }

    pub fn count_round(&mut self, site: &'static str, verdict: anyhow::Result<()>) {
        let round = self.rounds.entry(site).or_default();
        *round += 1;
        self.violation = verdict
            .err()
            .map(|error| format!("{site}, round {round}: {error:#}"));
    }

    pub fn to_json(&self) -> serde_json::Value {
        json!({
            "seed": self.seed,
            "rounds": self.rounds.values().sum::<u64>(),
            "rounds_by_kind": self.rounds,
            "violations": u8::from(self.violation.is_some()),
            "failure": self.violation,
            "interrupted": self.interrupted,
            "cases": self.cases,
            "io_backend": self.io_backend,
            "seconds": self.elapsed.as_secs_f64(),
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Cases")?;
        for (kind, count) in &self.cases {
            writeln!(f, "  {kind:<32}{count:>12}")?;
        }
        if let Some(violation) = &self.violation {
            writeln!(f, "Violation: {violation}")?;
        }
        if self.interrupted {
            writeln!(f, "Interrupted")?;
        }
        for (site, rounds) in &self.rounds {
            write!(f, "{rounds} rounds ({site}), ")?;
        }
        writeln!(
            f,
            "{} violations in {:.1} s, from seed {}; I/O back end: {}",
            u8::from(self.violation.is_some()),
            self.elapsed.as_secs_f64(),
            self.seed,
            self.io_backend.as_deref().unwrap_or("never opened"),
        )
    }
}
