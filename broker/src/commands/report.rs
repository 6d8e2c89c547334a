//! What several commands say, as text and as JSON.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use serde_json::{Value, json};
use strandline_engine::inspect::{Inspection, LogSummary};
use strandline_replicator::NodeId;

/// A reader that has had enough, such as `head`, is no failure.
pub fn unless_pipe_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// A line of the result, shown at once.
pub fn write_result(out: &mut impl Write, line: impl Display) -> anyhow::Result<()> {
    unless_pipe_closed(writeln!(out, "{line}").and_then(|()| out.flush()))
}

/// A line on stderr. A closed stderr must not hide the exit status.
pub fn say(line: fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// With commas between.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}

/// Such as `node 1` or `nodes 1,2`.
pub fn nodes(ids: &[NodeId]) -> String {
    let noun = if ids.len() == 1 { "node" } else { "nodes" };
    format!("{noun} {}", listed(ids))
}

fn name(log: &LogSummary) -> String {
    let name = log.dir.file_name().unwrap_or(log.dir.as_os_str());
    name.to_string_lossy().into_owned()
}

/// Such as `1 batch` or `2 batches`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn log_line(log: &LogSummary) -> String {
    format!(
        "{}: start {}, high watermark {}, end {}; {} in {}, {}, {}",
        name(log),
        log.start,
        log.high_watermark,
        log.end,
        count(log.records, "record", "records"),
        count(log.batches, "batch", "batches"),
        count(log.segments.len() as u64, "segment", "segments"),
        count(log.bytes, "byte", "bytes"),
    )
}

pub fn log_json(log: &LogSummary) -> Value {
    let segments: Vec<_> = log.segments.iter().map(|base| base.get()).collect();
    let epochs = log.epochs.iter();
    let epochs: Vec<_> = epochs
        .map(|(epoch, start)| (epoch.get(), start.get()))
        .collect();
    json!({
        "partition": name(log),
        "log_start_offset": log.start.get(),
        "high_watermark": log.high_watermark.get(),
        "log_end_offset": log.end.get(),
        "segment_base_offsets": segments,
        "epochs": epochs,
        "batch_count": log.batches,
        "record_count": log.records,
        "bytes": log.bytes,
        "journal_only_records": log.journal_only_records,
    })
}

pub fn notes_json(inspection: &Inspection) -> Value {
    let notes = inspection.notes().map(|note| {
        json!({
            "kind": note.kind.name(),
            "path": note.path.to_string_lossy(),
            "position": note.position,
            "detail": note.detail,
        })
    });
    notes.collect()
}
