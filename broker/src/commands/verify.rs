//! `strandline verify`: checks a whole log directory.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use strandline_engine::inspect::{Inspection, Inspector};

use super::inspection::{log_json, log_line, notes_json};
use super::output::{count, unless_pipe_closed};

/// Check every byte of a log directory, changing nothing
///
/// Names the file and position of whatever is wrong. Damage exits with 1; a torn tail or a file
/// that can be rebuilt is reported, and exits with 0. Safe on a directory that is in use.
#[derive(clap::Args)]
pub struct Verify {
    /// The directory that holds the partition directories, or one for each disk
    #[arg(required = true)]
    log_dir: Vec<PathBuf>,
    /// Print one JSON object for each directory
    #[arg(long)]
    json: bool,
}

impl Verify {
    /// Returns whether every directory is sound.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<bool> {
        let mut is_sound = true;
        for dir in &self.log_dir {
            let inspection = Inspector::new().verify(dir)?;
            let written = match (self.json, self.log_dir.len()) {
                (true, _) => write_json(out, &inspection),
                (false, 1) => write_text(out, &inspection),
                (false, _) => {
                    writeln!(out, "{}:", dir.display()).and_then(|()| write_text(out, &inspection))
                }
            };
            unless_pipe_closed(written.and_then(|()| out.flush()))?;
            is_sound &= inspection.is_sound();
        }
        Ok(is_sound)
    }
}

fn write_json(out: &mut impl Write, inspection: &Inspection) -> io::Result<()> {
    let partitions: Vec<_> = inspection.logs().iter().map(log_json).collect();
    let report = json!({
        "ok": inspection.is_sound(),
        "has_state": inspection.has_state(),
        "partitions": partitions,
        "notes": notes_json(inspection),
    });
    writeln!(out, "{report}")
}

fn write_text(out: &mut impl Write, inspection: &Inspection) -> io::Result<()> {
    let logs = inspection.logs();
    for log in logs {
        writeln!(out, "{}", log_line(log))?;
    }
    for note in inspection.notes() {
        writeln!(out, "{note}")?;
    }
    if !inspection.has_state() {
        let caveat = "offsets and epochs were checked only for order";
        writeln!(out, "no Strandline state: {caveat}")?;
    }
    let partitions = count(logs.len() as u64, "partition", "partitions");
    match inspection.notes().filter(|note| note.is_failure()).count() as u64 {
        0 => {
            let records = count(
                logs.iter().map(|log| log.records).sum(),
                "record",
                "records",
            );
            writeln!(out, "ok: {records} in {partitions}")
        }
        failures => {
            let problems = count(failures, "problem", "problems");
            writeln!(out, "failed: {problems}; checked {partitions}")
        }
    }
}
