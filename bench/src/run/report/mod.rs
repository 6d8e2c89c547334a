//! `--report`: one page that needs no script, no other file and no network.

mod chart;
mod figures;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use self::chart::Chart;
use super::outcome::{Flow, Outcome};
use super::summary::{self, Line};
use crate::units;

const STYLE: &str = include_str!("style.css");

/// Fails unless `path` can be written, and leaves it as it is.
pub fn check_destination(path: &Path, input: Option<&Path>) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let check = || {
        let is_input = identity(path).is_some() && identity(path) == input.and_then(identity);
        ensure!(!is_input, "it is the input");
        match File::create_new(path) {
            Ok(_) => fs::remove_file(path)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                File::options().write(true).open(path)?;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    };
    check().with_context(|| complaint(path))
}

pub fn write(path: &Path, outcome: &Outcome) -> Result<()> {
    fs::write(path, page(outcome)).with_context(|| complaint(path))
}

fn complaint(path: &Path) -> String {
    format!("cannot write the report to {}", path.display())
}

fn page(outcome: &Outcome) -> String {
    let title = escape(&match &outcome.setup.bootstrap_server {
        Some(servers) => format!("Benchmark of the cluster at {servers}"),
        None => "Strandline benchmark".to_owned(),
    });
    let (records, seconds) = (outcome.appended.records as f64, outcome.appended.seconds);
    let (records, seconds) = (units::grouped(records), units::rounded(seconds));
    let verdict = match &outcome.difference {
        None => r#"<span class="good">all read back and verified</span>"#.to_owned(),
        Some(difference) => format!(r#"<b class="bad">NOT verified: {}</b>"#, escape(difference)),
    };
    let warning = |text: &String| format!("<p class=\"warning\">{}.</p>\n", escape(text));
    let warnings: String = outcome.warnings.0.iter().map(warning).collect();
    let measured = match outcome.appended.records {
        0 => String::new(),
        _ => tiles(outcome) + &charts(outcome),
    };
    let command = format!("<code>{}</code>", escape(&command_line()));
    let details = [
        section("Workload", &(list(summary::setup(outcome)) + &command)),
        section("Host", &list(summary::host(outcome))),
        section("Details", &list(summary::details(outcome))),
    ]
    .concat();
    let version = env!("CARGO_PKG_VERSION");
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{STYLE}</style>
<header><h1>{title}</h1><p>{records} records in {seconds} s, {verdict}</p></header>
{warnings}{measured}{details}<footer>strandline-bench {version}, {time}. A megabyte is a million bytes.</footer>
</html>
"#
    )
}

fn tiles(outcome: &Outcome) -> String {
    let tile = |label: &str, figure: &str, remark: &str| {
        format!(
            "<div class=\"tile\"><span>{label}</span><b>{figure}</b><span>{remark}</span></div>\n"
        )
    };
    let latency = |label, flow: &Flow| {
        let [p50, p99] = [0.5, 0.99].map(|q| units::latency(flow.latencies.micros_at(q) as f64));
        tile(label, &p99, &format!("median {p50}"))
    };
    let flow = &outcome.appended;
    let mut tiles = tile(
        "Throughput",
        &format!("{} MB/s", units::rounded(flow.megabytes_per_second)),
        &format!("{} records/s", units::grouped(flow.records_per_second)),
    );
    if let Some(rate) = &outcome.rate {
        let verdict = match rate.sustained {
            true => r#"<strong class="good">sustained</strong>"#,
            false => r#"<strong class="bad">not sustained</strong>"#,
        };
        tiles += &tile(
            "Target rate",
            &format!("{}/s", units::short(rate.target.into())),
            verdict,
        );
    }
    tiles += &latency("p99 to ack", flow);
    if let Some(read) = &outcome.readers {
        tiles += &latency("p99 to read", read);
    }
    if let Some(device) = &outcome.device {
        let limit = units::grouped(device.limit_megabytes_per_second);
        let share = units::percent(device.logs_share);
        tiles += &tile(
            "Share of the device",
            &share,
            &format!("logs, of {limit} MB/s"),
        );
    }
    format!("<div class=\"tiles\">\n{tiles}</div>\n")
}

fn charts(outcome: &Outcome) -> String {
    let figure = |chart: Chart, caption: &str, more: &str| {
        section(chart.title, &format!("<p>{caption}</p>\n{chart}{more}"))
    };
    let first = outcome.appended.timeline.first();
    let interval = units::latency(first.map_or(0.0, |it| it.end_seconds * 1e6));
    let origin = match outcome.rate {
        Some(_) => "From when each record was due, so a stall counts for all that it held up.",
        None => "From submitting each record's batch. Flat out, much of this is queueing.",
    };
    let flow = &outcome.appended;
    let record_bytes = flow.megabytes_per_second * 1e6 / flow.records_per_second;
    let records = format!(
        "Records a second, at {} B a record",
        units::grouped(record_bytes)
    );
    let per_interval = format!("in intervals of {interval}.");
    [
        figure(
            figures::throughput(outcome),
            &format!("{records}, {per_interval}"),
            "",
        ),
        figure(
            figures::percentiles(outcome),
            origin,
            &figures::percentile_table(outcome),
        ),
        figure(
            figures::latency_over_time(outcome),
            &format!("By arrival, {per_interval} In a gap, nothing arrived."),
            "",
        ),
    ]
    .concat()
}

fn section(title: &str, body: &str) -> String {
    format!("<section><h2>{title}</h2>\n{body}</section>\n")
}

fn list(lines: Vec<Line>) -> String {
    let item = |(label, text): Line| format!("<dt>{label}</dt><dd>{}</dd>\n", escape(&text));
    format!(
        "<dl>\n{}</dl>\n",
        lines.into_iter().map(item).collect::<String>()
    )
}

/// As a shell would take it.
fn command_line() -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,=".contains(c);
    let words = std::env::args_os()
        .skip(1)
        .map(|word| match word.to_string_lossy() {
            word if word.chars().all(is_plain) => format!(" {word}"),
            word => format!(" '{}'", word.replace('\'', r"'\''")),
        });
    "strandline-bench".to_owned() + &words.collect::<String>()
}

/// For text between tags. None that a user chose goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
