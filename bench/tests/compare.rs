//! `strandline-bench compare`, too briefly for its verdicts to mean anything.

#![cfg(test)]

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

fn compare(dir: &TempDir, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-bench"));
    command.current_dir(dir).arg("compare");
    command.args(arguments.split(' ')).output().unwrap()
}

#[test]
fn a_row_gives_both_figures_and_their_ratio_and_leaves_no_file() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let output = compare(&dir, "--only durable-bulk --max-mib 8 --trials 1 --json");
    assert!(output.status.success(), "{output:?}");
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((rows.len(), &rows[0]["row"]), (1, &"durable-bulk".into()));
    let [ours, peer, ratio] = ["ours", "peer", "ratio"].map(|key| rows[0][key].as_f64().unwrap());
    assert!((ratio - ours / peer).abs() < 1e-9);
    assert_eq!(rows[0]["reached"], ratio >= 0.93);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

/// Runs one row, and checks that both sides have their CPU time and their p99.
fn measure(arguments: &str) -> Value {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let brief = "--max-mib 8 --seconds 0.2 --trials 1 --json";
    let output = compare(&dir, &format!("--only {arguments} {brief}"));
    assert!(output.status.success(), "{output:?}");
    let [row]: [Value; 1] = serde_json::from_slice(&output.stdout).unwrap();
    for side in ["ours", "peer"] {
        let cpu = &row[format!("{side}_figures")]["cpu_seconds_per_gb"];
        assert!(cpu.as_f64() > Some(0.0), "{row}");
        assert!(row[format!("{side}_p99_us")].as_u64() > Some(0), "{row}");
    }
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!(text.matches("cpu seconds per gb").count(), 2, "{text}");
    row
}

#[test]
fn many_logs_are_measured_on_the_plain_back_end_too() {
    assert_eq!(measure("durable-many-logs --io plain")["must_reach"], 0.65);
}

#[test]
fn a_catch_up_read_comes_from_the_device() {
    let row = measure("catch-up-read");
    let share = row["ours_figures"]["share_from_device"].as_f64();
    assert!(share > Some(0.99), "{row}");
}

#[test]
fn housekeeping_is_judged_by_the_writer_that_suffers_more() {
    let row = measure("housekeeping-p99");
    let [small, bulk] = ["small_ratio", "bulk_ratio"].map(|it| row["figures"][it].as_f64());
    assert_eq!(row["ratio"], small.unwrap().min(bulk.unwrap()));
}

#[cfg(feature = "peers")]
#[test]
fn awaited_appends_meet_the_peers_at_every_number_of_threads() {
    let row = measure("durable-async-1000");
    assert_eq!(row["peers"].as_array().unwrap().len(), 8);
}

#[test]
fn a_kafka_row_says_what_it_lacks() {
    let output = compare(&TempDir::new().unwrap(), "--only kafka-p99");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--kafka-jars"));
}
