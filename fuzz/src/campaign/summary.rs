//! What a campaign found, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::json;

use super::glossary::meaning_of;
use super::trace::Counts;
use super::{Trace, Violation};

/// The outcome of a campaign. `{}` shows its verdict in a few lines, and `{:#}` every counter too.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// Where the consecutive seeds began.
    pub first_seed: u64,
    /// How many were run, counting any that failed.
    pub seeds: u64,
    /// Each seed that failed, and how.
    pub violations: Vec<(u64, Violation)>,
    /// The first of them, shrunk.
    pub failure: Option<Failure>,
    /// The faults inflicted, by kind.
    pub faults: BTreeMap<&'static str, u64>,
    /// The situations met, by kind.
    pub cases: BTreeMap<&'static str, u64>,
    /// The simulation's own figures.
    pub totals: BTreeMap<&'static str, u64>,
    /// The required kinds that a long run never met.
    pub never_occurred: Vec<&'static str>,
    /// A hash of all that every seed observed.
    pub trace_hash: u64,
    /// How long the seeds took.
    pub elapsed: Duration,
}

/// A failing history, and how to see it again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Its seed.
    pub seed: u64,
    /// What the shrunken history breaks.
    pub violation: Violation,
    /// How many steps the seed stands for.
    pub steps_planned: usize,
    /// How many are left after shrinking.
    pub steps_kept: usize,
    /// What happened, a line at a time.
    pub history: Vec<String>,
    /// The command that replays it.
    pub replay: String,
}

impl Summary {
    /// Whether nothing was violated, and nothing required was missed.
    pub fn passed(&self) -> bool {
        self.violations.is_empty() && self.never_occurred.is_empty()
    }

    /// The summary as one JSON object.
    pub fn to_json(&self) -> serde_json::Value {
        let failure = self.failure.as_ref().map(|failure| {
            json!({
                "seed": failure.seed,
                "rule": failure.violation.rule,
                "detail": failure.violation.detail,
                "history": failure.history,
                "replay": failure.replay,
            })
        });
        let failed_seeds: Vec<_> = self.violations.iter().map(|(seed, _)| seed).collect();
        let mut object = json!({
            "first_seed": self.first_seed,
            "seeds": self.seeds,
            "violations": self.violations.len(),
            "failed_seeds": failed_seeds,
            "failure": failure,
            "faults": self.faults,
            "cases": self.cases,
            "never_occurred": self.never_occurred,
            "trace_hash": format!("{:016x}", self.trace_hash),
            "seconds": self.elapsed.as_secs_f64(),
        });
        for (&name, &count) in &self.totals {
            object[name] = count.into();
        }
        object
    }

    pub(super) fn new(first_seed: u64) -> Self {
        Self {
            first_seed,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, seed: u64, trace: Trace, result: Result<(), Violation>) {
        let mut hasher = DefaultHasher::new();
        (self.trace_hash, seed, trace.hash()).hash(&mut hasher);
        self.trace_hash = hasher.finish();
        self.seeds += 1;
        add_counts(&mut self.faults, trace.faults);
        add_counts(&mut self.cases, trace.cases);
        add_counts(&mut self.totals, trace.totals);
        self.violations
            .extend(result.err().map(|violation| (seed, violation)));
    }

    pub(super) fn require(&mut self, kinds: &[&'static str]) {
        let occurred = |kind| {
            [&self.faults, &self.cases, &self.totals]
                .iter()
                .any(|counts| counts.get(kind) > Some(&0))
        };
        self.never_occurred = (kinds.iter().copied())
            .filter(|&kind| !occurred(kind))
            .collect();
    }

    pub(super) fn headline(&self) -> String {
        let violations = counted(self.violations.len() as u64, "violation");
        let all = [
            vec![counted(self.seeds, "seed")],
            self.figures(),
            vec![violations],
        ];
        all.concat().join(", ")
    }

    fn figures(&self) -> Vec<String> {
        let figure = |(name, count): (&&str, _)| format!("{count} {}", name.replace('_', " "));
        self.totals.iter().map(figure).collect()
    }
}

fn add_counts(sum: &mut Counts, counts: Counts) {
    for (kind, count) in counts {
        *sum.entry(kind).or_default() += count;
    }
}

/// Such as `3 seeds`.
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn write_counters(f: &mut fmt::Formatter<'_>, title: &str, counts: &Counts) -> fmt::Result {
    if counts.is_empty() {
        return Ok(());
    }
    writeln!(f, "{title}")?;
    for (kind, count) in counts {
        let meaning = meaning_of(kind).map(|it| format!("  {it}"));
        writeln!(f, "  {kind:<32}{count:>11}{}", meaning.unwrap_or_default())?;
    }
    writeln!(f)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            write_counters(f, "Totals", &self.totals)?;
            write_counters(f, "Faults: what was done to the system", &self.faults)?;
            write_counters(f, "Cases: what it then had to deal with", &self.cases)?;
        }
        if let Some(failure) = &self.failure {
            write!(f, "{failure}")?;
        }
        for (seed, violation) in self.violations.iter().skip(1) {
            writeln!(f, "Seed {seed} also fails. {violation}")?;
        }
        let (seeds, failed) = (counted(self.seeds, "seed"), self.violations.len());
        if failed > 0 {
            writeln!(f, "Failed: {failed} of {seeds} broke a promise.")?;
        } else if !self.never_occurred.is_empty() {
            let kinds = self.never_occurred.join(", ");
            writeln!(f, "Failed, because these never occurred: {kinds}")?;
        } else {
            writeln!(f, "Passed: {seeds}, 0 violations.")?;
        }

        if !self.totals.is_empty() {
            writeln!(f, "Covered {}.", self.figures().join(", "))?;
        }
        let faults = counted(self.faults.values().sum(), "fault");
        let [fault_kinds, case_kinds] = [&self.faults, &self.cases].map(|counts| {
            let occurred = counts.values().filter(|&&count| count > 0);
            counted(occurred.count() as u64, "kind")
        });
        let hint = if f.alternate() {
            ""
        } else {
            "; --verbose explains them"
        };
        writeln!(
            f,
            "Injected {faults} of {fault_kinds}, and met {case_kinds} of case{hint}."
        )?;
        writeln!(
            f,
            "Took {:.1} s, from seed {}; trace hash {:016x}.",
            self.elapsed.as_secs_f64(),
            self.first_seed,
            self.trace_hash
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, kept, planned) = (self.seed, self.steps_kept, self.steps_planned);
        writeln!(f, "Seed {seed} fails with {kept} of its {planned} steps:")?;
        for line in &self.history {
            writeln!(f, "  {line}")?;
        }
        writeln!(f, "{}", self.violation)?;
        writeln!(f, "Replay it with: {}", self.replay)
    }
}
