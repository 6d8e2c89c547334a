//! Results in words: labelled lines, for the terminal and for the report.

use std::time::Duration;

use super::catch_up::CatchUp;
use super::meter::Period;
use super::outcome::{DeviceUse, Flow, Outcome};
use super::results::Results;
use super::table::Table;
use crate::units::{exact_size, latency, percent, rounded, span};

pub type Line = (&'static str, String);

pub fn text(results: &Results) -> String {
    let labelled = |lines: Vec<Line>| -> String {
        let line = |(label, text): Line| format!("{label:<12}{text}\n");
        lines.into_iter().map(line).collect()
    };
    let mut text = labelled([host(results.first()), setup(results)].concat());
    let table = match results.only() {
        Some(outcome) => {
            text += &labelled([figures(outcome), details(outcome)].concat());
            outcome.baseline.as_ref().map(Table::of_changes)
        }
        None => Some(Table::of_runs(results.outcomes())),
    };
    text += &labelled(baselines(results));
    text.extend(table.map(|table| format!("\n{table}\n")));
    let failures = results.failures().into_iter();
    let verdict = match results.has_passed() {
        true => vec![("verdict", "PASS".to_owned())],
        false => (failures.map(|it| ("verdict", format!("FAIL: {it}")))).collect(),
    };
    text + &labelled(verdict)
}

/// Where the figures of the baseline come from, if there is one.
pub fn baselines(results: &Results) -> Vec<Line> {
    let first = results
        .outcomes()
        .iter()
        .find_map(|it| it.baseline.as_ref());
    Vec::from_iter(first.map(|it| ("baseline", it.origin())))
}

pub fn host(outcome: &Outcome) -> Vec<Line> {
    let mut lines = outcome.host.facts();
    if outcome.setup.bootstrap_server.is_some() {
        lines[0].0 = "client";
    }
    let Outcome { time, version, .. } = outcome;
    let place = (outcome.host.name.as_ref()).map_or(String::new(), |name| format!(", on {name}"));
    lines.insert(0, ("run", format!("{time}, version {version}{place}")));
    lines.extend(outcome.io_backend.clone().map(|backend| ("I/O", backend)));
    lines
}

/// What the runs of a list have in common, and the values in which they differ.
pub fn setup(results: &Results) -> Vec<Line> {
    let setup = &results.first().setup;
    let each = |show: fn(&Outcome) -> String| results.distinct(|it| [show(it)]).join(" / ");
    let mut lines = Vec::from_iter(setup.workload.clone().map(|name| ("workload", name)));
    if let (Some(servers), Some(topic)) = (&setup.bootstrap_server, &setup.topic) {
        lines.push(match results.only() {
            Some(_) => ("cluster", format!("{servers}, topic {topic}")),
            None => ("cluster", servers.clone()),
        });
    }
    let (replicas, acks) = (setup.replicas, &setup.acks);
    let partitions = each(|it| it.setup.partitions.to_string());
    let durability = setup
        .durability
        .as_deref()
        .unwrap_or("the brokers' durability");
    let mut shape =
        format!("replicas {replicas}, partitions {partitions}, acks {acks}, {durability}");
    if let Some(bytes) = setup.retention_bytes {
        shape += &format!(", retention {} a partition", exact_size(bytes));
    }
    let sizes = each(|it| it.setup.record_bytes.unwrap_or_default().to_string());
    let records = match &setup.input {
        Some(path) => format!("the lines of {path}"),
        None => format!("records of {sizes} B"),
    };
    let (batch_bytes, in_flight) = (setup.batch_bytes, setup.in_flight);
    let mut load =
        format!("{records}, batches of up to {batch_bytes} B, up to {in_flight} in flight");
    if setup.warm_up_seconds > 0.0 {
        let warm_up = span(Duration::from_secs_f64(setup.warm_up_seconds));
        load += &format!(", after a warm-up of {warm_up}");
    }
    let bound = |micros| span(Duration::from_micros(micros));
    let mut bounds = format!("no stall above {}", bound(setup.max_stall_us));
    if let Some(micros) = setup.max_p99_us {
        bounds += &format!(", p99 at most {}", bound(micros));
    }
    lines.extend([("setup", shape), ("load", load), ("bounds", bounds)]);
    lines
}

fn figures(outcome: &Outcome) -> Vec<Line> {
    let Flow {
        records, seconds, ..
    } = outcome.appended;
    let mut lines = vec![
        ("records", format!("{records} in {seconds:.3} s")),
        ("throughput", throughput(&outcome.appended)),
    ];
    let mut to_ack = percentiles(&outcome.appended);
    if let Some(rate) = &outcome.rate {
        let verdict = if rate.sustained {
            "sustained"
        } else {
            "NOT SUSTAINED"
        };
        lines.push(("rate", format!("{} records/s, {verdict}", rate.target)));
        to_ack += ", from when each record was due";
    }
    lines.push(("latency", to_ack));
    lines.extend(
        outcome
            .readers
            .iter()
            .map(|read| ("end to end", percentiles(read))),
    );
    lines
}

/// What the report has in no tile or chart.
pub fn details(outcome: &Outcome) -> Vec<Line> {
    let stall = latency(outcome.appended.longest_stall_us as f64);
    let mut lines = vec![("stall", format!("{stall} at the longest"))];
    if let Some(search) = &outcome.search {
        let count = search.trials.len();
        lines.push((
            "search",
            match search.highest_rate {
                Some(rate) => {
                    format!("{rate} records/s is the highest rate that passed, of {count} tried")
                }
                None => format!("no rate passed, of {count} tried"),
            },
        ));
    }
    if let Some(read) = &outcome.readers {
        let count = outcome.setup.readers;
        lines.push(("readers", format!("{count}, together {}", throughput(read))));
    }
    lines.extend(outcome.catch_up.iter().flat_map(catch_up));
    lines.push(("CPU", cpu(outcome)));
    if let Some(syncs) = &outcome.syncs {
        let (mean, count) = (latency(syncs.mean_us), syncs.count);
        lines.push((
            "sync time",
            format!("{mean} on average, over {count} waits for the device"),
        ));
    }
    if let Some(direct_syncs) = outcome.direct_syncs {
        let sharing = match outcome.appends_per_journal_write {
            Some(appends) => format!("{appends:.1} appends per journal write"),
            None => "no journal writes".to_owned(),
        };
        lines.push((
            "syncs",
            format!("{sharing}, {direct_syncs} direct segment syncs"),
        ));
    }
    lines.extend(outcome.device.iter().flat_map(device));
    lines.push(("verified", read_back(outcome)));
    lines
}

fn throughput(flow: &Flow) -> String {
    let (records, megabytes) = (flow.records_per_second, flow.megabytes_per_second);
    format!("{records:.0} records/s, {megabytes:.1} MB/s")
}

fn percentiles(flow: &Flow) -> String {
    if flow.records == 0 {
        return "not measured".to_owned();
    }
    let quantiles = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
    let at = |quantile| latency(flow.latencies.micros_at(quantile) as f64);
    let parts = quantiles.map(|(name, quantile)| format!("{name} {}", at(quantile)));
    parts.join(", ")
}

fn cpu(outcome: &Outcome) -> String {
    let mut text = format!("{:.2} of {} cores", outcome.cpu.cores, outcome.host.cores);
    if let Some(seconds) = outcome.cpu.seconds_per_gigabyte {
        text += &format!(", {} s for each GB", rounded(seconds));
    }
    match outcome.setup.bootstrap_server {
        Some(_) => text + ", of the client alone",
        None => text + ", of the nodes and the load together",
    }
}

fn catch_up(found: &CatchUp) -> [Line; 2] {
    let CatchUp {
        records,
        seconds,
        megabytes_per_second: speed,
        ..
    } = found;
    let mut reader = format!("{records} records in {seconds:.3} s, {speed:.1} MB/s");
    if let Some(share) = found.share_from_device {
        reader += &format!(", {} from the device", percent(share));
    }
    let writes = |period: &Period| match period.latency_us {
        Some(it) => {
            let (rate, p99) = (period.records_per_second, latency(it.p99 as f64));
            format!("{rate:.0} records/s at p99 {p99}")
        }
        None => "no acknowledgement".to_owned(),
    };
    let (during, before) = (writes(&found.writers_during), writes(&found.writers_before));
    [
        ("catch-up", reader),
        ("writers", format!("{during} meanwhile, {before} before")),
    ]
}

fn device(device: &DeviceUse) -> Vec<Line> {
    let part = |share, rate: f64| format!("{} of the limit, {rate:.1} MB/s", percent(share));
    let limit = device.limit_megabytes_per_second;
    let logs = part(device.logs_share, device.logs_megabytes_per_second);
    let mut lines = vec![
        (
            "limit",
            format!("the device takes {limit:.0} MB/s of raw writes"),
        ),
        ("logs", format!("{logs} over all replicas")),
    ];
    if let (Some(share), Some(rate)) = (device.total_share, device.total_megabytes_per_second) {
        let total = part(share, rate);
        lines.push((
            "all writes",
            format!("{total} with journals and other programs"),
        ));
    }
    lines
}

fn read_back(outcome: &Outcome) -> String {
    let source = match (&outcome.setup.bootstrap_server, outcome.setup.replicas) {
        (Some(_), _) => "the cluster",
        (None, 1) => "the only replica",
        (None, _) => "a follower",
    };
    let found = &outcome.read_back;
    match (&found.difference, outcome.setup.retention_bytes) {
        (Some(difference), _) => format!("NO: {difference}"),
        _ if !found.verified => "NO: the records were not read back".to_owned(),
        (None, None) => format!("yes: {source} returned every record, in order"),
        (None, Some(_)) => {
            let records = found.verified_records;
            format!("yes: {source} returned the newest {records} records, in order")
        }
    }
}
