//! The log, and lines for the operator that are no part of a result.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::level_filters::LevelFilter;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start_logging(level: LevelFilter, format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level);
    let log = log.with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    IS_JSON.store(format == LogFormat::Json, Relaxed);
}

/// Writes a line whatever the log's level, or makes it an entry of a log in JSON.
pub fn say(line: fmt::Arguments) {
    let line = line.to_string();
    match line.split_once(": ") {
        // In one write, so that threads do not mix their lines. A closed stderr is no reason to stop.
        _ if !IS_JSON.load(Relaxed) => _ = io::stderr().write_all((line + "\n").as_bytes()),
        Some(("error", message)) => tracing::error!("{message}"),
        Some(("warning", message)) => tracing::warn!("{message}"),
        // Scripts wait for such lines.
        _ if LevelFilter::current() < LevelFilter::INFO => tracing::warn!("{line}"),
        _ => tracing::info!("{line}"),
    }
}
