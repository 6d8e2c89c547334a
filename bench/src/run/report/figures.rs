//! The report's charts and its table.

use super::chart::{Axis, Chart, Line};
use crate::run::meter::Interval;
use crate::run::outcome::{Flow, Outcome};
use crate::units;

const NINES_MAX: usize = 5;
const POINTS_PER_NINE: usize = 40;

/// The flows that a run has, each with its class in the style sheet and its name.
fn flows(outcome: &Outcome) -> impl Iterator<Item = (&Flow, &'static str, &'static str)> {
    let read = outcome.readers.iter().map(|flow| (flow, "read", "Read"));
    [(&outcome.appended, "appended", "Acknowledged")]
        .into_iter()
        .chain(read)
}

pub fn throughput(outcome: &Outcome) -> Chart {
    let (x, unit) = time_axis(outcome);
    let line = |(flow, class, name): (&Flow, &str, &str)| {
        // For one reader, so that one that keeps up lies on the writer's line.
        let copies = flow.records as f64 / outcome.appended.records as f64;
        Line {
            name: format!("{name}{}", if copies > 1.0 { ", per reader" } else { "" }),
            class: class.to_owned(),
            points: over_time(flow, unit, |it| Some(it.records_per_second / copies)),
        }
    };
    let mut lines: Vec<_> = flows(outcome).map(line).collect();
    let greatest = heights(&lines).fold(0.0, f64::max);
    // A target far out of reach would flatten all that was measured.
    let target = outcome.rate.as_ref().map(|rate| f64::from(rate.target));
    let (name, level) = match target.filter(|&target| target <= 4.0 * greatest) {
        Some(target) => ("Target", target),
        None => ("Mean", outcome.appended.records_per_second),
    };
    let times = [0.0, outcome.appended.seconds / unit];
    lines.push(Line {
        name: name.to_owned(),
        class: "level dashed".to_owned(),
        points: times.map(|time| Some((time, level))).into(),
    });
    Chart {
        title: "Throughput over time",
        x,
        y: Axis::above(heights(&lines).fold(0.0, f64::max), units::short),
        lines,
    }
}

pub fn latency_over_time(outcome: &Outcome) -> Chart {
    let (x, unit) = time_axis(outcome);
    let mut lines = Vec::new();
    for (flow, class, name) in flows(outcome) {
        let height = |micros: Option<u64>| Some(micros?.max(1) as f64);
        lines.push(Line {
            name: format!("{name}, p99"),
            class: class.to_owned(),
            points: over_time(flow, unit, |it| height(it.p99_us)),
        });
        lines.push(Line {
            name: format!("{name}, p50"),
            class: format!("{class} dashed"),
            points: over_time(flow, unit, |it| height(it.p50_us)),
        });
    }
    Chart {
        title: "Latency over time",
        x,
        y: Axis::logarithmic(heights(&lines), units::latency),
        lines,
    }
}

pub fn percentiles(outcome: &Outcome) -> Chart {
    let nines = nines(outcome);
    let line = |(flow, class, name): (&Flow, &str, &str)| {
        let point = |step: usize| {
            let quantile = (1.0 - 0.1f64.powf(step as f64 / POINTS_PER_NINE as f64)).max(0.5);
            Some((quantile, flow.latencies.micros_at(quantile).max(1) as f64))
        };
        Line {
            name: name.to_owned(),
            class: class.to_owned(),
            points: (0..=nines * POINTS_PER_NINE).map(point).collect(),
        }
    };
    let lines: Vec<_> = flows(outcome).map(line).collect();
    Chart {
        title: "Latency percentiles",
        x: Axis::nines(nines),
        y: Axis::logarithmic(heights(&lines), units::latency),
        lines,
    }
}

pub fn percentile_table(outcome: &Outcome) -> String {
    let tail = [
        ("p90", 0.9),
        ("p99", 0.99),
        ("p99.9", 0.999),
        ("p99.99", 0.9999),
    ];
    let tail = tail.into_iter().take(nines(outcome));
    let names: String = (flows(outcome).map(|(.., name)| format!("<th>{name}</th>"))).collect();
    let row = |(label, quantile)| {
        let latencies = flows(outcome).map(|(flow, ..)| flow.latencies.micros_at(quantile));
        let cell = |micros| format!("<td>{}</td>", units::latency(micros as f64));
        format!(
            "<tr><th>{label}</th>{}</tr>\n",
            latencies.map(cell).collect::<String>()
        )
    };
    let rows = [("p50", 0.5)].into_iter().chain(tail).chain([("max", 1.0)]);
    let rows: String = rows.map(row).collect();
    format!("<table>\n<tr><th>Percentile</th>{names}</tr>\n{rows}</table>\n")
}

/// As many as there are records to tell apart.
fn nines(outcome: &Outcome) -> usize {
    (outcome.appended.records.max(10).ilog10() as usize).min(NINES_MAX)
}

/// With the size of its unit in seconds.
fn time_axis(outcome: &Outcome) -> (Axis, f64) {
    let seconds = flows(outcome)
        .map(|(flow, ..)| flow.seconds)
        .fold(0.0, f64::max);
    let (name, unit) = units::time_unit(seconds);
    let label = |time| format!("{} {name}", units::rounded(time));
    (Axis::up_to(seconds / unit, label), unit)
}

/// Steps, since each height holds for a whole interval.
fn over_time(
    flow: &Flow,
    unit: f64,
    height: impl Fn(&Interval) -> Option<f64>,
) -> Vec<Option<(f64, f64)>> {
    let mut start = 0.0;
    let step = |interval: &Interval| {
        let end = interval.end_seconds / unit;
        [std::mem::replace(&mut start, end), end].map(|time| Some((time, height(interval)?)))
    };
    flow.timeline.iter().flat_map(step).collect()
}

fn heights(lines: &[Line]) -> impl Iterator<Item = f64> {
    let points = lines.iter().flat_map(|line| line.points.iter().flatten());
    points.map(|&(_, height)| height)
}
