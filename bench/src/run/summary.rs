//! An outcome in words: labelled lines, for the terminal and for the report.

use super::outcome::{DeviceUse, Flow, Outcome};
use crate::units::{latency, percent};

pub type Line = (&'static str, String);

pub fn text(outcome: &Outcome) -> String {
    let lines = [
        host(outcome),
        setup(outcome),
        figures(outcome),
        details(outcome),
    ]
    .concat();
    let line = |(label, text): Line| format!("{label:<12}{text}\n");
    lines.into_iter().map(line).collect()
}

pub fn host(outcome: &Outcome) -> Vec<Line> {
    let mut lines = outcome.host.facts();
    if outcome.setup.bootstrap_server.is_some() {
        lines[0].0 = "client";
    }
    lines.extend(outcome.io_backend.clone().map(|backend| ("I/O", backend)));
    lines
}

pub fn setup(outcome: &Outcome) -> Vec<Line> {
    let setup = &outcome.setup;
    let mut lines = Vec::new();
    if let (Some(servers), Some(topic)) = (&setup.bootstrap_server, &setup.topic) {
        lines.push(("cluster", format!("{servers}, topic {topic}")));
    }
    let (replicas, partitions, acks) = (setup.replicas, setup.partitions, &setup.acks);
    let durability = setup
        .durability
        .as_deref()
        .unwrap_or("the brokers' durability");
    let shape = format!("replicas {replicas}, partitions {partitions}, acks {acks}, {durability}");
    let records = match &setup.input {
        Some(path) => format!("the lines of {path}"),
        None => format!("records of {} B", setup.record_bytes.unwrap_or_default()),
    };
    let (batch_bytes, in_flight) = (setup.batch_bytes, setup.in_flight);
    let load = format!("{records}, batches of up to {batch_bytes} B, up to {in_flight} in flight");
    lines.extend([("setup", shape), ("load", load)]);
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
    let mut lines = Vec::new();
    if let Some(read) = &outcome.readers {
        let count = outcome.setup.readers;
        lines.push(("readers", format!("{count}, together {}", throughput(read))));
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
    lines.push(("verified", verdict(outcome)));
    lines
}

fn throughput(flow: &Flow) -> String {
    let (records, megabytes) = (flow.records_per_second, flow.megabytes_per_second);
    format!("{records:.0} records/s, {megabytes:.1} MB/s")
}

fn percentiles(flow: &Flow) -> String {
    let quantiles = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
    let at = |quantile| latency(flow.latencies.micros_at(quantile) as f64);
    let parts = quantiles.map(|(name, quantile)| format!("{name} {}", at(quantile)));
    parts.join(", ")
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

fn verdict(outcome: &Outcome) -> String {
    let source = match (&outcome.setup.bootstrap_server, outcome.setup.replicas) {
        (Some(_), _) => "the cluster",
        (None, 1) => "the only replica",
        (None, _) => "a follower",
    };
    match &outcome.difference {
        None => format!("yes: {source} returned every record, in order"),
        Some(difference) => format!("NO: {difference}"),
    }
}
