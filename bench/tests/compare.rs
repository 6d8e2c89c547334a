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
#[ignore = "takes ten seconds"]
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
#[ignore = "takes ten seconds"]
fn sends_are_set_against_a_batch_for_each_record() {
    for name in ["send-1000", "send-1000-tokio"] {
        assert_eq!(measure(name)["peer_name"], "a batch for each record");
    }
}

#[test]
fn a_kafka_row_says_what_it_lacks() {
    let output = compare(&TempDir::new().unwrap(), "--only kafka-p99");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--kafka-jars"));
}

/// Runs the rows briefly, and checks that each has a figure for both sides.
fn smoke(rows: &[&str], arguments: &str) -> Vec<Value> {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let only = rows.join(" --only ");
    let brief = "--max-mib 4 --seconds 0.2 --trials 1 --json";
    let output = compare(&dir, &format!("{arguments}--only {only} {brief}"));
    assert!(output.status.success(), "{output:?}");
    let found: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it["row"])), rows);
    for row in &found {
        assert!(row["ours"].as_f64() > Some(0.0), "{row}");
        assert!(row["peer"].as_f64() > Some(0.0), "{row}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    found
}

#[test]
#[ignore = "needs java, etcd and Kafka's jars"]
fn every_kafka_row_works() {
    let jars = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/ci/kafka/lib");
    let jars = std::env::var("STRANDLINE_KAFKA_LIB").unwrap_or(jars.into());
    let rows = [
        "kafka-fsync-1",
        "kafka-fsync-100",
        "kafka-default-1",
        "kafka-default-100",
        "kafka-cpu",
        "kafka-memory",
        "kafka-p99",
        "kafka-steady-16",
        "kafka-java-16k",
        "kafka-java-1m",
        "kafka-page-cache",
    ];
    let brief = "--warm-up-seconds 0.1 --steady-seconds 0.5 --connections 2";
    smoke(&rows, &format!("--kafka-jars {jars} {brief} "));
}

#[test]
#[ignore = "needs nats-server and etcd"]
fn nats_is_measured_with_its_default_too() {
    let row = &smoke(&["nats-small"], "")[0];
    assert_eq!(row["peer_name"], "NATS, fsync");
    let unsynced = row["figures"]["nats_default_appends_per_second"].as_f64();
    assert!(unsynced > Some(0.0), "{row}");
}
