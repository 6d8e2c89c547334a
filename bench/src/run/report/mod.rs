//! `--report`: one page that needs no script, no other file and no network.

mod figures;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::figures::Figure;
use super::options::Options;
use super::outcome::{Flow, Outcome};
use super::results::Results;
use super::summary::{self, Line};
use super::table::Table;
use crate::chart::escape;
use crate::units;

const STYLE: &str = include_str!("style.css");

/// Fails unless `path` can be written, and leaves it as it is.
pub fn check_destination(path: &Path, options: &Options) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let check = || {
        for (name, read) in [
            ("input", &options.input),
            ("workload", &options.workload),
            ("baseline", &options.baseline),
        ] {
            let read = read.as_deref().and_then(identity);
            ensure!(read.is_none() || read != identity(path), "it is the {name}");
        }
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

pub fn write(path: &Path, results: &Results) -> Result<()> {
    fs::write(path, page(results)).with_context(|| complaint(path))
}

fn complaint(path: &Path) -> String {
    format!("cannot write the report to {}", path.display())
}

fn page(results: &Results) -> String {
    let first = results.first();
    let title = escape(&match (&first.setup.bootstrap_server, &first.host.name) {
        (Some(servers), _) => format!("Benchmark of the cluster at {servers}"),
        (None, Some(host)) => format!("Strandline benchmark of {host}"),
        (None, None) => "Strandline benchmark".to_owned(),
    });
    let verdict = match results.has_passed() {
        true => r#"<b class="good">PASS</b>"#,
        false => r#"<b class="bad">FAIL</b>"#,
    };
    let (extent, measured) = match results.only() {
        Some(outcome) => (extent(outcome), one_run(outcome)),
        None => (
            format!("{} runs", results.outcomes().len()),
            several_runs(results),
        ),
    };
    let notes = |class: &str, texts: Vec<String>| -> String {
        let note = |text: &String| format!("<p class=\"{class}\">{}.</p>\n", escape(text));
        texts.iter().map(note).collect()
    };
    let failures = notes("warning failure", results.failures());
    let warnings = notes("warning", results.distinct(|it| it.warnings.0.clone()));
    let command = format!("<code>{}</code>", escape(&command_line()));
    let workload = section("Workload", &(list(summary::setup(results)) + &command));
    let host = section("Host", &list(summary::host(first)));
    let (version, time) = (first.version, &first.time);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{STYLE}</style>
<header><h1>{title}</h1><p>{verdict} {extent}</p></header>
{failures}{warnings}{measured}{workload}{host}<footer>strandline-bench {version}, {time}. A megabyte is a million bytes.</footer>
</html>
"#
    )
}

fn extent(outcome: &Outcome) -> String {
    let (records, seconds) = (outcome.appended.records as f64, outcome.appended.seconds);
    let (records, seconds) = (units::grouped(records), units::rounded(seconds));
    let read_back = match (outcome.read_back.verified, outcome.setup.retention_bytes) {
        (true, None) => "all read back and verified",
        (true, Some(_)) => "the newest read back and verified",
        (false, _) => "not verified",
    };
    format!("{records} records in {seconds} s, {read_back}")
}

fn one_run(outcome: &Outcome) -> String {
    let has_figures = outcome.appended.records > 0;
    let mut parts = Vec::from_iter(has_figures.then(|| tiles(outcome)));
    if let Some(baseline) = &outcome.baseline {
        let (origin, changes) = (escape(&baseline.origin()), Table::of_changes(baseline));
        let body = format!("<p>{origin}</p>\n{}", table(&changes));
        parts.push(section("Against the baseline", &body));
    }
    if let Some(search) = outcome.search.as_ref().filter(|it| !it.trials.is_empty()) {
        let trials = figures::trials(search, outcome.setup.max_p99_us);
        let caption = "The p99 at each rate, in records a second. All else on this page is of \
            the highest rate that passed, or of the last if none did.";
        parts.push(figure(&trials, caption, &table(&Table::of_trials(search))));
    }
    parts.extend(has_figures.then(|| charts(outcome)));
    parts.push(section("Details", &list(summary::details(outcome))));
    parts.concat()
}

fn several_runs(results: &Results) -> String {
    let outcomes = results.outcomes();
    let runs = table(&Table::of_runs(outcomes)) + &list(summary::baselines(results));
    let (throughput, p99) = (
        figures::each_throughput(outcomes),
        figures::each_p99(outcomes),
    );
    [
        section("Runs", &runs),
        figure(&throughput, "Megabytes of values a second.", ""),
        figure(&p99, origin(results.first()), ""),
    ]
    .concat()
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
        let label = match outcome.search.as_ref().and_then(|it| it.highest_rate) {
            Some(_) => "Highest rate",
            None => "Target rate",
        };
        tiles += &tile(
            label,
            &format!("{}/s", units::short(rate.target.into())),
            verdict,
        );
    }
    tiles += &latency("p99 to ack", flow);
    if let Some(read) = &outcome.readers {
        tiles += &latency("p99 to read", read);
    }
    if let Some(found) = &outcome.catch_up {
        let speed = format!("{} MB/s", units::rounded(found.megabytes_per_second));
        let time = format!("for {}", units::latency(found.seconds * 1e6));
        tiles += &tile("Catching up", &speed, &time);
    }
    let cores = format!("of {} cores", outcome.host.cores);
    tiles += &tile("CPU", &format!("{:.2}", outcome.cpu.cores), &cores);
    if let Some(syncs) = &outcome.syncs {
        let count = format!("over {} syncs", units::grouped(syncs.count as f64));
        tiles += &tile("Mean sync", &units::latency(syncs.mean_us), &count);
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
    let first = outcome.appended.timeline.first();
    let interval = units::latency(first.map_or(0.0, |it| it.end_seconds * 1e6));
    let flow = &outcome.appended;
    let record_bytes = flow.megabytes_per_second * 1e6 / flow.records_per_second;
    let records = format!(
        "Records a second, at {} B a record",
        units::grouped(record_bytes)
    );
    let per_interval = format!("in intervals of {interval}.");
    [
        figure(
            &figures::throughput(outcome),
            &format!("{records}, {per_interval}"),
            "",
        ),
        figure(
            &figures::percentiles(outcome),
            origin(outcome),
            &table(&figures::percentile_table(outcome)),
        ),
        figure(
            &figures::latency_over_time(outcome),
            &format!("By arrival, {per_interval} In a gap, nothing arrived."),
            "",
        ),
    ]
    .concat()
}

/// What latencies count from.
fn origin(outcome: &Outcome) -> &'static str {
    match outcome.rate {
        Some(_) => "From when each record was due, so a stall counts for all that it held up.",
        None => "From submitting each record's batch. Flat out, much of this is queueing.",
    }
}

fn figure(figure: &Figure, caption: &str, more: &str) -> String {
    let key = |(class, name): &(String, String)| {
        format!(r#"<span><i class="{class}"></i>{}</span>"#, escape(name))
    };
    let legend: String = figure.legend.iter().map(key).collect();
    let plot = match figure.rows {
        Some(rows) => format!(r#"class="plot bars" style="--rows: {rows}""#),
        None => r#"class="plot""#.to_owned(),
    };
    let svg = figure.chart.inline(figure.title);
    let body = format!(
        "<p>{caption}</p>\n<div class=\"legend\">{legend}</div><div {plot}>{svg}</div>\n{more}"
    );
    section(figure.title, &body)
}

fn table(table: &Table) -> String {
    let row = |tag: &str, cells: &[String]| {
        let cell = |text: &String| format!("<{tag}>{}</{tag}>", escape(text));
        format!("<tr>{}</tr>\n", cells.iter().map(cell).collect::<String>())
    };
    let header = row("th", table.header());
    let rows: String = table.rows().iter().map(|cells| row("td", cells)).collect();
    format!("<div class=\"table\"><table>\n{header}{rows}</table></div>\n")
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
