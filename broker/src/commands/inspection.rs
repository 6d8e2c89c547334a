//! What `dump` and `verify` say of a log, as text and as JSON.

use serde_json::{Value, json};
use strandline_engine::inspect::{Inspection, LogSummary};

use super::output::count;

fn name(log: &LogSummary) -> String {
    let name = log.dir.file_name().unwrap_or(log.dir.as_os_str());
    name.to_string_lossy().into_owned()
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
