//! `strandline-bench run`: loads a replicated log or a running broker, reads it back, and gives a
//! verdict.

mod baseline;
mod catch_up;
mod intervals;
mod load;
mod local;
mod meter;
mod options;
mod outcome;
mod plan;
mod progress;
mod readers;
mod remote;
mod report;
mod results;
mod schedule;
mod search;
mod source;
mod summary;
mod table;
mod trail;
mod verdict;
mod workload;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use strandline_replicator::Acks;

use self::baseline::Baseline;
use self::load::Load;
pub use self::options::Options;
use self::outcome::{Outcome, Warnings};
use self::plan::{Plan, Target};
use self::results::Results;
use self::source::Input;
use self::workload::Workload;
use crate::{driver, interrupt};

/// What the runs of one command share.
struct Runner {
    lines: Option<Input>,
    baseline: Option<Baseline>,
    warnings: Warnings,
    device_limit: Option<f64>,
}

pub fn main(options: &Options) -> Result<()> {
    // First, so that a file that cannot be used costs no run and leaves nothing behind.
    if let Some(path) = &options.report {
        report::check_destination(path, options)?;
    }
    let workload = match &options.workload {
        Some(path) => Workload::read(path, options)?,
        None => Workload::default(),
    };
    let plans = Plan::all(options, &workload)?;
    let mut runner = Runner {
        lines: options.input.as_deref().map(Input::lines).transpose()?,
        baseline: (options.baseline.as_deref().map(Baseline::read)).transpose()?,
        warnings: first_warnings(options, &workload),
        device_limit: None,
    };

    interrupt::catch()?;
    let results = Results::gather(&plans, |plan| runner.measure(plan, plans.len() == 1))?;
    let text = match options.json {
        true => results.json()?,
        false => summary::text(&results),
    };
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = &options.report {
        report::write(path, &results)?;
    }
    ensure!(results.has_passed(), "{}", results.failures().join("; "));
    printed.context("cannot print the results")
}

fn first_warnings(options: &Options, workload: &Workload) -> Warnings {
    let mut warnings = Warnings::default();
    for flag in options.ignored_flags() {
        warnings.raise(format!("{flag} has no effect with --input"));
    }
    for (key, instead) in &workload.unhonoured {
        warnings.raise(format!("the workload's {key} is not honoured: {instead}"));
    }
    if options.acks == Acks::None {
        warnings.raise(
            "with --acks 0 nothing is acknowledged: the figures are those of handing records over",
        );
    }
    if let Some(warning) = driver::BUILD_WARNING {
        warnings.raise(warning);
    }
    warnings
}

impl Runner {
    /// Makes the run or the search that `plan` asks for, and compares it with the baseline.
    fn measure(&mut self, plan: &Plan, is_alone: bool) -> Result<Outcome> {
        let mut outcome = match plan.finds_rate {
            true => search::find(plan, |trial| self.run(trial))?,
            false => self.run(plan)?,
        };
        if let Some(baseline) = &self.baseline {
            outcome.baseline = baseline.compare(&serde_json::to_value(&outcome)?, is_alone);
            let caveats = match &outcome.baseline {
                Some(comparison) => comparison.caveats.clone(),
                None => vec![format!("the baseline has no run of {}", plan.label())],
            };
            caveats
                .into_iter()
                .for_each(|it| outcome.warnings.raise(it));
        }
        Ok(outcome)
    }

    fn run(&mut self, plan: &Plan) -> Result<Outcome> {
        interrupt::check()?;
        let record_bytes = plan.record_bytes;
        let generated = Input::Generated { record_bytes };
        let load = Load::new(plan, self.lines.as_ref().unwrap_or(&generated));
        let warnings = self.warnings.clone();
        match &plan.target {
            Target::Nodes(nodes) => local::run(&load, nodes, &mut self.device_limit, warnings),
            Target::Brokers { servers, topic } => {
                remote::run(&load, servers, topic.as_deref(), warnings)
            }
        }
    }
}
