//! `--baseline`: the figures of an earlier run, beside those of this one.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::units::{grouped, latency, rounded};

pub const RECORDS_PER_SECOND: &str = "/records_per_second";
pub const MEGABYTES_PER_SECOND: &str = "/megabytes_per_second";
pub const P50: &str = "/latency_us/p50";
pub const P99: &str = "/latency_us/p99";
pub const P999: &str = "/latency_us/p999";

/// A figure's place in the JSON, its label, and how to show it.
type Figure = (&'static str, &'static str, fn(f64) -> String);

const FIGURES: [Figure; 10] = [
    (RECORDS_PER_SECOND, "records/s", grouped),
    (MEGABYTES_PER_SECOND, "MB/s", rounded),
    (P50, "p50", latency),
    (P99, "p99", latency),
    (P999, "p99.9", latency),
    ("/readers/latency_us/p99", "p99 to read", latency),
    ("/catch_up/megabytes_per_second", "catch-up MB/s", rounded),
    ("/syncs/mean_us", "mean sync", latency),
    ("/cpu/seconds_per_gigabyte", "CPU s/GB", rounded),
    ("/device/limit_megabytes_per_second", "device MB/s", rounded),
];
/// The settings in which two runs must agree for their figures to compare hosts or builds.
const SETTINGS: [&str; 13] = [
    "record_bytes",
    "partitions",
    "replicas",
    "acks",
    "durability",
    "input",
    "batch_bytes",
    "in_flight",
    "readers",
    "retention_bytes",
    "catch_up",
    "warm_up_seconds",
    "max_p99_us",
];
/// No true figure is greater.
const FIGURE_MAX: f64 = 1e15;

/// What `run --json` printed, in this release or an earlier one.
pub struct Baseline {
    file: String,
    runs: Vec<Value>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub file: String,
    pub time: Option<String>,
    pub version: Option<String>,
    pub host: Option<String>,
    /// Of the figures that both runs have.
    pub changes: Vec<Change>,
    /// How the runs differ, other than in their figures.
    #[serde(skip)]
    pub caveats: Vec<String>,
}

#[derive(Serialize)]
pub struct Change {
    pub field: &'static str,
    pub baseline: f64,
    pub value: f64,
    /// `None` if the baseline is 0.
    pub ratio: Option<f64>,
    #[serde(skip)]
    figure: Figure,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let complaint = format!("cannot use {file} as a baseline");
        let read = || {
            let json = serde_json::from_reader(BufReader::new(File::open(path)?));
            let expected = "it is not whole JSON, in UTF-8 with no byte order mark";
            Self::of(file, json.context(expected)?)
        };
        read().context(complaint)
    }

    fn of(file: String, json: Value) -> Result<Self> {
        let mut runs = match json {
            Value::Array(runs) => runs,
            run => vec![run],
        };
        // A run that was not made has only a verdict.
        runs.retain(|run| run.as_object().is_none_or(|it| !it.keys().eq(["verdict"])));
        ensure!(!runs.is_empty(), "it holds no run");
        for field in [RECORDS_PER_SECOND, P99, "/setup/partitions"] {
            ensure!(
                runs.iter().all(|run| number(run, field).is_some()),
                "it has no number at {field}, so it is not what `run --json` prints"
            );
        }
        Ok(Self { file, runs })
    }

    /// With the run of the same record size and partition count, or with the only one if `run`
    /// too is alone.
    pub fn compare(&self, run: &Value, is_alone: bool) -> Option<Comparison> {
        let is_alike = |old: &&Value| {
            let agree = |key: &&str| old["setup"][key] == run["setup"][key];
            (is_alone && self.runs.len() == 1) || ["record_bytes", "partitions"].iter().all(agree)
        };
        let old = self.runs.iter().find(is_alike)?;
        let change = |figure @ (field, ..): Figure| {
            let (baseline, value) = (number(old, field)?, number(run, field)?);
            Some(Change {
                field,
                baseline,
                value,
                ratio: (baseline > 0.0).then(|| value / baseline),
                figure,
            })
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Some(Comparison {
            file: self.file.clone(),
            time: text(&old["time"]),
            version: text(&old["version"]),
            host: text(&old["host"]["name"]),
            changes: FIGURES.into_iter().filter_map(change).collect(),
            caveats: caveats(old, run),
        })
    }
}

impl Comparison {
    pub fn change(&self, field: &str) -> Option<&Change> {
        self.changes.iter().find(|change| change.field == field)
    }

    /// The file, and what it says of its origin.
    pub fn origin(&self) -> String {
        let version = self.version.as_ref().map(|it| format!("version {it}"));
        let host = self.host.as_ref().map(|it| format!("on {it}"));
        let parts = [Some(self.file.clone()), self.time.clone(), version, host];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Change {
    /// Its label, the baseline, this run's value, and the change.
    pub fn cells(&self) -> Vec<String> {
        let (_, label, show) = self.figure;
        let (old, new) = (show(self.baseline), show(self.value));
        vec![label.to_owned(), old, new, self.percent()]
    }

    pub fn percent(&self) -> String {
        let percent = |ratio: f64| format!("{:+.1}%", (ratio - 1.0) * 100.0);
        self.ratio.map_or("-".to_owned(), percent)
    }
}

fn number(run: &Value, field: &str) -> Option<f64> {
    let number = run.pointer(field)?.as_f64()?;
    (0.0..=FIGURE_MAX).contains(&number).then_some(number)
}

fn caveats(old: &Value, new: &Value) -> Vec<String> {
    // A search chooses its own rate.
    let rate = |run: &Value| match run["search"].is_null() {
        true => run["rate"]["target"].clone(),
        false => "searched".into(),
    };
    // An earlier release lacks some settings, and ran with each of them off.
    let setting = |run: &Value, key| match &run["setup"][key] {
        value if *value == false || *value == 0.0 => Value::Null,
        value => value.clone(),
    };
    let show = |value: &Value| match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.clone(),
        value => value.to_string(),
    };
    let settings = SETTINGS.map(|key| (key, setting(old, key), setting(new, key)));
    let differences: Vec<_> = (settings.into_iter().chain([("rate", rate(old), rate(new))]))
        .filter(|(_, old, new)| old != new)
        .map(|(key, old, new)| format!("{key} was {}, and is {}", show(&old), show(&new)))
        .collect();
    let mut caveats = Vec::new();
    if !differences.is_empty() {
        let differences = differences.join("; ");
        caveats.push(format!("the baseline had other settings: {differences}"));
    }
    if old["verdict"]["passed"] == false {
        caveats.push("the baseline is a run that failed".to_owned());
    }
    caveats
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(partitions: u32, rate: f64) -> Value {
        json!({
            "records_per_second": rate,
            "latency_us": {"p99": 0},
            "setup": {"record_bytes": 100, "partitions": partitions},
        })
    }

    fn baseline(json: Value) -> Result<Baseline> {
        Baseline::of("old.json".to_owned(), json)
    }

    #[test]
    fn each_run_of_a_list_is_compared_with_its_like() {
        let list = baseline(json!([run(1, 100.0), run(8, 400.0)])).unwrap();
        let found = list.compare(&run(8, 300.0), true).unwrap();
        let cells: Vec<_> = found.changes.iter().map(Change::cells).collect();
        let expected = [
            ["records/s", "400", "300", "-25.0%"],
            ["p99", "0 µs", "0 µs", "-"],
        ];
        assert_eq!(cells, expected);
        assert!(found.caveats.is_empty());
        assert!(list.compare(&run(2, 300.0), true).is_none());
    }

    #[test]
    fn two_single_runs_are_compared_and_their_differences_named() {
        let single = baseline(run(1, 100.0)).unwrap();
        let mut new = run(2, 100.0);
        (new["rate"], new["setup"]["catch_up"]) = (json!({"target": 100}), false.into());
        assert_eq!(
            single.compare(&new, true).unwrap().caveats,
            [
                "the baseline had other settings: partitions was 1, and is 2; rate was none, and is 100"
            ]
        );
        assert!(single.compare(&new, false).is_none());
    }

    #[test]
    fn other_json_is_refused() {
        for json in [json!([]), json!(7), json!([{"row": "a"}]), run(1, -1.0)] {
            assert!(baseline(json).is_err());
        }
    }
}
