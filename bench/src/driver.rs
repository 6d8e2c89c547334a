//! What the commands that measure rows share: choosing the rows, and printing their outcomes.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::host::Host;
use crate::interrupt;
pub use crate::quantity::parse_seconds;

pub const BUILD_WARNING: Option<&str> = match cfg!(debug_assertions) {
    true => Some("this is a debug build; build with --release to measure"),
    false => None,
};

/// Takes the rows' outcomes as they come.
pub struct Results<T> {
    json: bool,
    outcomes: Vec<T>,
}

impl<T: Display> Results<T> {
    pub fn add(&mut self, outcome: T) {
        self.tell(&outcome);
        self.outcomes.push(outcome);
    }

    /// With --json, the standard output holds nothing else.
    fn tell(&self, text: &dyn Display) {
        match self.json {
            true => eprintln!("{text}"),
            false => println!("{text}"),
        }
    }
}

/// Describes the host, and calls `measure`, which is to heed [`interrupt::check`].
pub fn run<T: Display + Serialize>(
    dir: &Path,
    json: bool,
    measure: impl FnOnce(&mut Results<T>) -> Result<()>,
) -> Result<()> {
    interrupt::catch()?;
    let outcomes = Vec::new();
    let mut results = Results { json, outcomes };
    let host = Host::of(dir);
    results.tell(&host);
    let sync_warning = host.sync_warning();
    for warning in sync_warning.as_deref().into_iter().chain(BUILD_WARNING) {
        eprintln!("warning: {warning}");
    }
    let measured = measure(&mut results);
    // A row that fails does not cost the ones before it.
    if json {
        println!("{}", serde_json::to_string_pretty(&results.outcomes)?);
    }
    // Ctrl-C reaches the children too, and their end is then not the cause.
    interrupt::check().and(measured)
}

/// Whether the `--only` flags allow `row`.
pub fn is_wanted(only: &[String], row: &str) -> bool {
    only.is_empty() || only.iter().any(|name| name == row)
}

/// Whether to run `row`. One that lacks something is an error only if it was asked for by name.
pub fn choose(only: &[String], row: &str, lack: Option<&str>) -> Result<bool> {
    match lack {
        _ if !is_wanted(only, row) => Ok(false),
        None => Ok(true),
        Some(need) if only.is_empty() => {
            eprintln!("{row} is left out, as it needs {need}");
            Ok(false)
        }
        Some(need) => bail!("{row} needs {need}"),
    }
}
