//! The report's charts, and its table of percentiles.

use crate::chart::{Axis, Chart, Point, Shape};
use crate::run::baseline::{MEGABYTES_PER_SECOND, P50, P99, P999, RECORDS_PER_SECOND};
use crate::run::meter::Interval;
use crate::run::outcome::{Flow, Outcome};
use crate::run::search::Search;
use crate::run::table::Table;
use crate::units;

const NINES_MAX: usize = 5;
const POINTS_PER_NINE: usize = 40;

pub struct Figure {
    pub title: &'static str,
    /// Classes of the style sheet, and what they stand for.
    pub legend: Vec<(String, String)>,
    pub chart: Chart,
    /// Of a bar chart, whose height goes by them.
    pub rows: Option<usize>,
}

/// A line, or with the class `dot` a dot for each point.
struct Series {
    name: String,
    class: String,
    /// `None` leaves a gap.
    points: Vec<Option<Point>>,
}

impl Series {
    fn new(name: &str, class: &str, points: impl IntoIterator<Item = Option<Point>>) -> Self {
        Self {
            name: name.to_owned(),
            class: class.to_owned(),
            points: points.into_iter().collect(),
        }
    }

    /// A dashed line across the chart.
    fn level(name: &str, class: &str, x: &Axis, height: f64) -> Self {
        let points = x.range().map(|x| Some([x, height]));
        Self::new(name, &format!("{class} dashed"), points)
    }
}

impl Figure {
    fn new(title: &'static str, x: Axis, y: Axis, mut series: Vec<Series>) -> Self {
        series.retain(|it| it.points.iter().any(Option::is_some));
        let legend = series.iter().map(|it| (it.class.clone(), it.name.clone()));
        let (legend, mut chart) = (legend.collect(), Chart::new(x, y));
        // The first matters most, so it goes on top.
        for Series { class, points, .. } in series.into_iter().rev() {
            match class.ends_with("dot") {
                true => (points.iter().flatten()).for_each(|&at| chart.add(&class, Shape::Dot(at))),
                false => chart.add(&class, Shape::Path(points)),
            }
        }
        Self {
            title,
            legend,
            chart,
            rows: None,
        }
    }

    fn of_latencies(title: &'static str, x: Axis, series: Vec<Series>) -> Self {
        let y = Axis::logarithmic(heights(&series), units::latency);
        Self::new(title, x, y, series)
    }

    /// Shades the time in which the cold reader ran, if there was one.
    fn with_catch_up(mut self, outcome: &Outcome, unit: f64) -> Self {
        if let Some(found) = &outcome.catch_up {
            let ([_, last], [bottom, top]) = (self.chart.x().range(), self.chart.y().range());
            let [from, to] =
                [0.0, found.seconds].map(|it| last.min((found.start_seconds + it) / unit));
            (self.chart).add("shade", Shape::Rect([from, bottom], [to, top]));
            (self.legend).push(("shade block".to_owned(), "A reader catches up".to_owned()));
        }
        self
    }
}

/// The flows that a run has, each with its class in the style sheet and its name.
fn flows(outcome: &Outcome) -> impl Iterator<Item = (&Flow, &'static str, &'static str)> {
    let read = outcome.readers.iter().map(|flow| (flow, "read", "Read"));
    [(&outcome.appended, "appended", "Acknowledged")]
        .into_iter()
        .chain(read)
}

fn baseline(outcome: &Outcome, field: &str) -> Option<f64> {
    Some(outcome.baseline.as_ref()?.change(field)?.baseline)
}

pub fn throughput(outcome: &Outcome) -> Figure {
    let (x, unit) = time_axis(outcome);
    let line = |((flow, class, name), copies): ((&Flow, &str, &str), u32)| {
        let name = format!("{name}{}", if copies > 1 { ", per reader" } else { "" });
        // For one reader, so that one that keeps up lies on the writer's line.
        let height = |it: &Interval| Some(it.records_per_second / f64::from(copies));
        Series::new(&name, class, over_time(flow, unit, height))
    };
    let copies = [1, outcome.setup.readers];
    let mut series: Vec<_> = flows(outcome).zip(copies).map(line).collect();
    let greatest = heights(&series).fold(0.0, f64::max);
    // A target far out of reach would flatten all that was measured.
    let target = outcome.rate.as_ref().map(|rate| f64::from(rate.target));
    let (name, level) = match target.filter(|&target| target <= 4.0 * greatest) {
        Some(target) => ("Target", target),
        None => ("Mean", outcome.appended.records_per_second),
    };
    series.push(Series::level(name, "level", &x, level));
    let old = baseline(outcome, RECORDS_PER_SECOND);
    series.extend(old.map(|mean| Series::level("Baseline, mean", "old", &x, mean)));
    let y = Axis::above(heights(&series).fold(0.0, f64::max), units::short);
    Figure::new("Throughput over time", x, y, series).with_catch_up(outcome, unit)
}

pub fn latency_over_time(outcome: &Outcome) -> Figure {
    let (x, unit) = time_axis(outcome);
    let mut series = Vec::new();
    for (flow, class, name) in flows(outcome) {
        let height = |micros: Option<u64>| Some(micros?.max(1) as f64);
        let p99 = over_time(flow, unit, |it| height(it.p99_us));
        series.push(Series::new(&format!("{name}, p99"), class, p99));
        let p50 = over_time(flow, unit, |it| height(it.p50_us));
        let dashed = format!("{class} dashed");
        series.push(Series::new(&format!("{name}, p50"), &dashed, p50));
    }
    series.extend(bound(outcome.setup.max_p99_us, &x));
    Figure::of_latencies("Latency over time", x, series).with_catch_up(outcome, unit)
}

pub fn percentiles(outcome: &Outcome) -> Figure {
    let nines = nines(outcome);
    let line = |(flow, class, name): (&Flow, &str, &str)| {
        let point = |step: usize| {
            let quantile = (1.0 - 0.1f64.powf(step as f64 / POINTS_PER_NINE as f64)).max(0.5);
            Some([quantile, flow.latencies.micros_at(quantile).max(1) as f64])
        };
        Series::new(name, class, (0..=nines * POINTS_PER_NINE).map(point))
    };
    let mut series: Vec<_> = flows(outcome).map(line).collect();
    let old = [(0.5, P50), (0.99, P99), (0.999, P999)]
        .into_iter()
        .take(nines);
    let old = old.map(|(quantile, field)| Some([quantile, baseline(outcome, field)?.max(1.0)]));
    series.push(Series::new("Baseline, acknowledged", "old dot", old));
    Figure::of_latencies("Latency percentiles", Axis::nines(nines), series)
}

pub fn percentile_table(outcome: &Outcome) -> Table {
    let tail = [
        ("p90", 0.9),
        ("p99", 0.99),
        ("p99.9", 0.999),
        ("p99.99", 0.9999),
    ];
    let tail = tail.into_iter().take(nines(outcome));
    let row = |(label, quantile): (&str, f64)| {
        let latencies = flows(outcome).map(|(flow, ..)| flow.latencies.micros_at(quantile));
        let cells = latencies.map(|micros| units::latency(micros as f64));
        [label.to_owned()].into_iter().chain(cells).collect()
    };
    let rows = [("p50", 0.5)].into_iter().chain(tail).chain([("max", 1.0)]);
    let names = flows(outcome).map(|(.., name)| name);
    Table::new(["Percentile"].into_iter().chain(names), rows.map(row))
}

pub fn trials(search: &Search, max_p99_us: Option<u64>) -> Figure {
    let greatest = search.trials.iter().map(|trial| trial.rate).max();
    let x = Axis::above(greatest.unwrap_or(1).into(), units::short);
    let dots = |passed| {
        let trials = search.trials.iter().filter(move |it| it.passed == passed);
        trials.map(|it| Some([it.rate.into(), it.p99_us.max(1) as f64]))
    };
    let mut series = vec![
        Series::new("Passed", "appended dot", dots(true)),
        Series::new("Failed", "failed dot", dots(false)),
    ];
    series.extend(bound(max_p99_us, &x));
    Figure::of_latencies("Search for the highest rate", x, series)
}

pub fn each_throughput(outcomes: &[Outcome]) -> Figure {
    let value = |it: &Outcome| {
        (
            it.appended.megabytes_per_second,
            baseline(it, MEGABYTES_PER_SECOND),
        )
    };
    bars("Throughput", outcomes, value, units::rounded)
}

pub fn each_p99(outcomes: &[Outcome]) -> Figure {
    let value = |it: &Outcome| {
        (
            it.appended.latencies.micros_at(0.99) as f64,
            baseline(it, P99),
        )
    };
    bars("p99 to ack", outcomes, value, units::latency)
}

/// A bar for each run, and under it a thin one for its baseline.
fn bars(
    title: &'static str,
    outcomes: &[Outcome],
    value: impl Fn(&Outcome) -> (f64, Option<f64>),
    show: fn(f64) -> String,
) -> Figure {
    let lengths = outcomes.iter().map(&value);
    let greatest = lengths.fold(0.0, |most: f64, (new, old)| {
        most.max(new).max(old.unwrap_or(0.0))
    });
    let mut chart = Chart::new(Axis::above(greatest, show), Axis::rows(outcomes.len()));
    let mut legend = Vec::new();
    for (row, outcome) in outcomes.iter().enumerate() {
        let (y, (new, old)) = (row as f64, value(outcome));
        let kind = match outcome.verdict.passed() {
            true => ("appended", "Passed"),
            false => ("failed", "Failed"),
        };
        let old = old.map(|old| (("old", "Baseline"), old, [0.25, 0.38]));
        for ((class, name), length, [top, bottom]) in
            [(kind, new, [-0.25, 0.2])].into_iter().chain(old)
        {
            chart.add(class, Shape::Rect([0.0, y + top], [length, y + bottom]));
            let key = (format!("{class} block"), name.to_owned());
            if !legend.contains(&key) {
                legend.push(key);
            }
        }
        chart.add("side", Shape::text([0.0, y], -8.0, &outcome.setup.label));
        chart.add("", Shape::text([new, y], 6.0, &show(new)));
    }
    Figure {
        title,
        legend,
        chart,
        rows: Some(outcomes.len()),
    }
}

fn bound(max_p99_us: Option<u64>, x: &Axis) -> Option<Series> {
    let height = max_p99_us?.max(1) as f64;
    Some(Series::level("Bound on p99", "level", x, height))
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
) -> Vec<Option<Point>> {
    let mut start = 0.0;
    let step = |interval: &Interval| {
        let end = interval.end_seconds / unit;
        [std::mem::replace(&mut start, end), end].map(|time| Some([time, height(interval)?]))
    };
    flow.timeline.iter().flat_map(step).collect()
}

fn heights(series: &[Series]) -> impl Iterator<Item = f64> {
    let points = series.iter().flat_map(|it| it.points.iter().flatten());
    points.map(|&[_, height]| height)
}
