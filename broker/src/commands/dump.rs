//! `strandline dump`: prints one partition's batches and records.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use strandline_engine::inspect::{FoundBatch, Inspection, Inspector};
use strandline_engine::{Epoch, PartitionName, Record};

use super::inspection::{log_json, log_line, notes_json};
use super::output::unless_pipe_closed;
use crate::stderr::say;

/// How much of a key or a value the listing shows.
const PREVIEW_BYTES: usize = 64;

/// Print a partition's batches and records, changing nothing
///
/// Prints from the log's start to its end, and checks each batch first. Safe on a directory that
/// is in use.
#[derive(clap::Args)]
pub struct Dump {
    /// The directory that holds the segments, named TOPIC-INDEX; or a strandline.aside-* file in it
    partition_dir: PathBuf,
    /// Print only each data record's value, and a newline
    #[arg(long, conflicts_with = "json")]
    values: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Dump {
    /// Returns whether the log is sound, as far as it was read.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<bool> {
        let (mut written, mut is_first) = (Ok(()), true);
        let inspection = Inspector::new().read_log(named(&self.partition_dir), |found| {
            written = match self {
                Self { values: true, .. } => write_values(out, found),
                Self { json: true, .. } => write_json_batch(out, found, is_first),
                _ => write_text_batch(out, found),
            };
            is_first = false;
            match written {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        })?;
        let written = written.and_then(|()| match self {
            Self { values: true, .. } => Ok(()),
            Self { json: true, .. } => write_json_end(out, &inspection, is_first),
            _ => write_text_end(out, &inspection),
        });
        let written = written.and_then(|()| out.flush());
        for note in inspection.notes() {
            say(format_args!("{note}"));
        }
        for file in inspection.logs().iter().flat_map(|log| &log.aside) {
            say(format_args!(
                "{} holds dropped records; dump it to see them",
                file.display()
            ));
        }
        unless_pipe_closed(written)?;
        Ok(inspection.is_sound())
    }
}

/// The state lies beside a partition's directory, so `.` and links have to be resolved. A link
/// with a partition's name is kept: it is how a log directory holds a partition on another disk.
fn named(dir: &Path) -> PathBuf {
    let is_named = |dir: &Path| {
        let name = dir.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| name.parse::<PartitionName>().is_ok())
    };
    let resolved = (!is_named(dir)).then(|| dir.canonicalize().ok()).flatten();
    resolved
        .filter(|dir| is_named(dir))
        .unwrap_or_else(|| dir.to_owned())
}

fn write_values(out: &mut impl Write, found: &FoundBatch) -> io::Result<()> {
    if found.batch().header().is_control() {
        return Ok(());
    }
    found.records().try_for_each(|record| {
        out.write_all(record.value().map_or(&[], |value| value))?;
        out.write_all(b"\n")
    })
}

fn write_text_batch(out: &mut impl Write, found: &FoundBatch) -> io::Result<()> {
    let header = found.batch().header();
    write!(
        out,
        "batch {}..{} epoch={} codec={} bytes={} segment={} position={}",
        header.base_offset(),
        header.end_offset(),
        or_null(header.epoch()),
        header.codec(),
        header.size(),
        found.segment(),
        found.position(),
    )?;
    if let Some(producer) = header.producer_id() {
        let sequence = or_null(header.base_sequence());
        write!(out, " producer={producer} sequence={sequence}")?;
    }
    let flags = [
        (header.is_transactional(), " transactional"),
        (header.is_control(), " control"),
    ];
    let set = flags.into_iter().filter(|&(is_set, _)| is_set);
    writeln!(out, "{}", set.map(|(_, flag)| flag).collect::<String>())?;
    for record in found.records() {
        write!(
            out,
            "  {} timestamp={} key={} value={}",
            record.offset(),
            or_null(record.timestamp()),
            preview(record.key()),
            preview(record.value()),
        )?;
        for (key, value) in record.headers() {
            write!(out, " {}:{}", preview(Some(key)), preview(value))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn write_text_end(out: &mut impl Write, inspection: &Inspection) -> io::Result<()> {
    for log in inspection.logs() {
        for (epoch, start) in log.epochs.iter() {
            writeln!(out, "epoch {epoch} starts at {start}")?;
        }
        writeln!(out, "{}", log_line(log))?;
    }
    Ok(())
}

fn or_null(field: Option<impl ToString>) -> String {
    field.map_or_else(|| "null".to_owned(), |field| field.to_string())
}

/// The start of some bytes, quoted, with nothing in it that a terminal would act on.
fn preview(bytes: Option<impl AsRef<[u8]>>) -> String {
    or_null(bytes.map(|bytes| {
        let bytes = bytes.as_ref();
        let mut text = String::new();
        for chunk in bytes[..bytes.len().min(PREVIEW_BYTES)].utf8_chunks() {
            text.extend(chunk.valid().escape_debug());
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        match bytes.len() {
            ..=PREVIEW_BYTES => format!("\"{text}\""),
            len => format!("\"{text}\"...({len} bytes)"),
        }
    }))
}

// The JSON is written a record at a time, as neither a log nor a decompressed batch need fit in
// memory. It begins with the first batch, so that a refused directory prints nothing.
const JSON_START: &str = "{\"batches\":[";

fn write_json_batch(out: &mut impl Write, found: &FoundBatch, is_first: bool) -> io::Result<()> {
    let header = found.batch().header();
    let fields = json!({
        "segment": found.segment().get(),
        "position": found.position(),
        "bytes": header.size(),
        "base_offset": header.base_offset().get(),
        "end_offset": header.end_offset().get(),
        "epoch": header.epoch().map(Epoch::get),
        "codec": header.codec().to_string(),
        "crc": header.crc(),
        "max_timestamp": header.max_timestamp(),
        "producer_id": header.producer_id(),
        "producer_epoch": header.producer_epoch(),
        "base_sequence": header.base_sequence(),
        "transactional": header.is_transactional(),
        "control": header.is_control(),
    });
    let lead = if is_first { JSON_START } else { "," };
    write!(out, "{lead}\n{{{},\"records\":[", members(&fields))?;
    for (index, record) in found.records().enumerate() {
        let lead = if index == 0 { "" } else { "," };
        write!(out, "{lead}{}", record_json(&record))?;
    }
    write!(out, "]}}")
}

fn write_json_end(out: &mut impl Write, inspection: &Inspection, is_empty: bool) -> io::Result<()> {
    write!(out, "{}\n]", if is_empty { JSON_START } else { "" })?;
    for log in inspection.logs() {
        write!(out, ",{}", members(&log_json(log)))?;
    }
    let verdict = json!({ "ok": inspection.is_sound(), "notes": notes_json(inspection) });
    writeln!(out, ",{}}}", members(&verdict))
}

/// An object without its braces.
fn members(object: &Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].to_owned()
}

fn record_json(record: &Record) -> Value {
    let header = |(key, value)| json!({ "key": bytes_json(Some(key)), "value": bytes_json(value) });
    json!({
        "offset": record.offset().get(),
        "timestamp": record.timestamp(),
        "key": bytes_json(record.key()),
        "value": bytes_json(record.value()),
        "headers": record.headers().map(header).collect::<Value>(),
    })
}

fn bytes_json(bytes: Option<impl AsRef<[u8]>>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes.as_ref()) {
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(&bytes) }),
    })
}
