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
    assert_eq!(rows[0]["reached"], ratio >= 0.8);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_kafka_row_says_what_it_lacks() {
    let output = compare(&TempDir::new().unwrap(), "--only kafka-p99");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--kafka-jars"));
}
