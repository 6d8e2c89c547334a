//! `strandline-bench run`: loads a replicated log or a running broker, then reads it back.

mod load;
mod local;
mod meter;
mod options;
mod outcome;
mod progress;
mod readers;
mod remote;
mod report;
mod schedule;
mod source;
mod summary;

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use strandline_replicator::Acks;

use self::load::Load;
pub use self::options::Options;
use self::outcome::Warnings;
use self::source::Input;
use crate::{driver, interrupt};

pub fn main(options: &Options) -> Result<()> {
    // First, so that a file that cannot be used costs no run and leaves nothing behind.
    if let Some(path) = &options.report {
        report::check_destination(path, options.input.as_deref())?;
    }
    let input = match &options.input {
        Some(path) => Input::lines(path)?,
        None => Input::Generated {
            record_bytes: options.record_bytes(),
        },
    };
    let mut warnings = Warnings::default();
    for flag in options.ignored_flags() {
        warnings.raise(format!("{flag} has no effect with --input"));
    }
    if options.acks == Acks::None {
        warnings.raise(
            "with --acks 0 nothing is acknowledged: the figures are those of handing records over",
        );
    }
    if let Some(warning) = driver::BUILD_WARNING {
        warnings.raise(warning);
    }

    interrupt::catch()?;
    let load = Load::new(options, &input);
    let outcome = match &options.bootstrap_server {
        Some(servers) => remote::run(&load, servers, warnings)?,
        None => local::run(&load, warnings)?,
    };

    let text = match options.json {
        true => serde_json::to_string_pretty(&outcome)? + "\n",
        false => summary::text(&outcome),
    };
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = &options.report {
        report::write(path, &outcome)?;
    }
    if let Some(difference) = &outcome.difference {
        bail!("{difference}");
    }
    ensure!(
        !outcome.ran_out_of_space || options.input.is_none(),
        "there was space for only the first {} lines",
        outcome.appended.records
    );
    printed.context("cannot print the results")
}
