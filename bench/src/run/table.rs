//! The tables of the results, for the terminal and for the report.

use std::fmt;

use super::baseline::{Change, Comparison, P99, RECORDS_PER_SECOND};
use super::outcome::Outcome;
use super::search::{Search, Trial};
use crate::units::{grouped, latency};

/// The first column is aligned to the left, and the others to the right.
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

/// A heading, and a run's cell under it if it has one.
type Column = (&'static str, fn(&Outcome) -> Option<String>);

const COLUMNS: [Column; 13] = [
    ("Run", |it| Some(it.setup.label.clone())),
    ("Rate", |it| Some(grouped(it.rate.as_ref()?.target.into()))),
    ("Records/s", |it| {
        Some(grouped(it.appended.records_per_second))
    }),
    ("Change", |it| change(it, RECORDS_PER_SECOND)),
    ("MB/s", |it| {
        Some(format!("{:.1}", it.appended.megabytes_per_second))
    }),
    ("p50", |it| {
        Some(micros(it.appended.latencies.micros_at(0.5)))
    }),
    ("p99", |it| {
        Some(micros(it.appended.latencies.micros_at(0.99)))
    }),
    ("Change", |it| change(it, P99)),
    ("p99 to read", |it| {
        Some(micros(it.readers.as_ref()?.latencies.micros_at(0.99)))
    }),
    ("Catch-up MB/s", |it| {
        Some(format!("{:.1}", it.catch_up.as_ref()?.megabytes_per_second))
    }),
    ("CPU", |it| Some(format!("{:.2}", it.cpu.cores))),
    ("Sync", |it| Some(latency(it.syncs.as_ref()?.mean_us))),
    ("Verdict", |it| Some(it.verdict.brief())),
];

impl Table {
    pub fn new<'a>(
        header: impl IntoIterator<Item = &'a str>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            header: header.into_iter().map(str::to_owned).collect(),
            rows: rows.collect(),
        }
    }

    /// It leaves out the columns in which no run has anything.
    pub fn of_runs(outcomes: &[Outcome]) -> Self {
        let is_used = |(_, cell): &&Column| outcomes.iter().any(|it| cell(it).is_some());
        let columns = || COLUMNS.iter().filter(is_used);
        let row = |outcome| {
            let cells = columns().map(|(_, cell)| cell(outcome).unwrap_or("-".to_owned()));
            cells.collect()
        };
        Self::new(columns().map(|column| column.0), outcomes.iter().map(row))
    }

    pub fn of_changes(comparison: &Comparison) -> Self {
        let rows = comparison.changes.iter().map(Change::cells);
        Self::new(["Figure", "Baseline", "This run", "Change"], rows)
    }

    pub fn of_trials(search: &Search) -> Self {
        let row = |trial: &Trial| {
            let [rate, reached] = [trial.rate.into(), trial.records_per_second].map(grouped);
            vec![rate, reached, micros(trial.p99_us), trial.verdict.clone()]
        };
        let rows = search.trials.iter().map(row);
        Self::new(["Rate", "Records/s", "p99", "Verdict"], rows)
    }

    pub fn header(&self) -> &[String] {
        &self.header
    }

    pub fn rows(&self) -> &[Vec<String>] {
        &self.rows
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || [&self.header].into_iter().chain(&self.rows);
        for cells in lines() {
            for (column, cell) in cells.iter().enumerate() {
                let widths = lines().map(|cells| cells[column].chars().count());
                match (column, widths.max().unwrap_or(0)) {
                    (0, width) => write!(f, "{cell:<width$}")?,
                    (_, width) => write!(f, "  {cell:>width$}")?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn micros(micros: u64) -> String {
    latency(micros as f64)
}

fn change(outcome: &Outcome, field: &str) -> Option<String> {
    Some(outcome.baseline.as_ref()?.change(field)?.percent())
}
