//! `strandline-bench run`, as a user runs it.

#![cfg(test)]

mod broker;
mod host;
mod long;
mod measures;
mod verdict;
mod workload;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use strandline_engine::{Engine, Offset};
use tempfile::TempDir;

fn command(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-bench"));
    command.current_dir(dir).arg("run").args(args.split(' '));
    command
}

/// Without the probe, which takes a second.
fn run(dir: &Path, args: &str) -> Output {
    command(dir, args).arg("--no-probe").output().unwrap()
}

/// Also without journals, which take a node longer to make than these tests take to run.
fn run_unsynced(dir: &Path, args: &str) -> Output {
    run(dir, &format!("{args} --durability page-cache"))
}

fn assert_refused(output: &Output, code: i32, complaint: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{complaint}: {stderr}");
    assert!(stderr.contains(complaint), "{complaint}: {stderr}");
    assert!(output.stdout.is_empty());
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Starts an endless run, and presses Ctrl-C once a line of figures shows acknowledgements.
fn interrupt(dir: &Path, args: &str) {
    let endless = "--rate 100 --readers 1 --seconds 1h --interval 50ms --json";
    let mut command = command(dir, &format!("{args} {endless}"));
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let mut lines = stderr.by_ref().lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("interval") && !line.contains(" 0 records/s")));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let json = failed(&child.wait_with_output().unwrap(), "cut_short");
    assert!(json["records"].as_u64() > Some(0), "{json}");
    assert_eq!(json["verified"], false);
    assert!(lines.any(|line| line.starts_with("error: interrupted")));
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

/// The results, and the kinds of their failures, with which the exit code must agree.
fn judged(output: &Output) -> (Value, Vec<String>) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let json: Value = serde_json::from_slice(&output.stdout).expect(&stderr);
    let mut kinds = Vec::new();
    for run in json.as_array().unwrap_or(&vec![json.clone()]) {
        let failures = run["verdict"]["failures"].as_array().unwrap();
        assert_eq!(run["verdict"]["passed"], failures.is_empty());
        assert!(run["rate"].is_null() || run["rate"]["sustained"] == failures.is_empty());
        kinds.extend((failures.iter()).map(|it| it["kind"].as_str().unwrap().to_owned()));
    }
    let code = i32::from(!kinds.is_empty());
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    (json, kinds)
}

/// Of a run that has passed, unless the host was too slow for that.
fn json_of(output: &Output) -> Value {
    let (json, kinds) = judged(output);
    let is_slowness = |kind: &String| kind == "rate" || kind == "stall";
    assert!(kinds.iter().all(is_slowness), "{json}");
    json
}

fn failed(output: &Output, kind: &str) -> Value {
    let (json, kinds) = judged(output);
    assert!(kinds.iter().any(|it| it == kind), "{json}");
    json
}

fn values_in(node_dir: &Path) -> Vec<Vec<u8>> {
    let (engine, _) = Engine::builder(node_dir).open().unwrap();
    let records = engine.logs()[0].read(Offset::ZERO, usize::MAX).unwrap();
    let records = records.batches().flat_map(|batch| batch.unwrap().records());
    records
        .map(|record| record.unwrap().value().unwrap().to_vec())
        .collect()
}

#[test]
fn each_line_becomes_a_record_on_every_replica() {
    let dir = TempDir::new().unwrap();
    let long = vec![b'x'; 2 << 20];
    let text = [
        &b"plain\ncrlf\r\n\n\r\n\xff\xfe\0\nin\rside\n"[..],
        &long,
        b"\nno newline",
    ]
    .concat();
    fs::write(dir.path().join("in.txt"), text).unwrap();
    let json = json_of(&run(
        dir.path(),
        "--input in.txt --dir logs --acks -1 --json",
    ));
    assert_eq!(
        (&json["records"], &json["verified"]),
        (&8.into(), &true.into())
    );
    let expected: [&[u8]; 8] = [
        b"plain",
        b"crlf",
        b"",
        b"",
        b"\xff\xfe\0",
        b"in\rside",
        &long,
        b"no newline",
    ];
    for node in ["node-1", "node-2", "node-3"] {
        assert!(
            values_in(&dir.path().join("logs").join(node)) == expected,
            "{node}"
        );
    }

    let again = run(dir.path(), "--input in.txt --dir logs");
    assert_eq!(again.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&again.stderr).contains("node-1 is in use"));
}

#[test]
fn an_empty_file_is_no_records() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("empty"), "").unwrap();
    let json = json_of(&run_unsynced(
        dir.path(),
        "--input empty --replicas 1 --json",
    ));
    assert_eq!(
        (&json["records"], &json["verified"]),
        (&0.into(), &true.into())
    );
    assert_eq!(json["records_per_second"], 0.0);
}

#[test]
fn generated_records_are_verified_in_each_mode_and_leave_nothing_behind() {
    let dir = TempDir::new().unwrap();
    for mode in [
        "--acks 0 --io plain",
        "--acks 1 --durability page-cache",
        "--acks all --replicas 2",
    ] {
        let json = json_of(&run(
            dir.path(),
            &format!("{mode} --partitions 4 --seconds 0.1 --json"),
        ));
        assert!(
            json["records"].as_u64() > Some(0) && json["verified"] == true,
            "{json}"
        );
        // With `--acks 0`, a run may end before its first sync does.
        let has_no_journal = json["appends_per_journal_write"].is_null();
        let has_synced = !has_no_journal || json["direct_syncs"].as_u64() > Some(0);
        assert!(!mode.contains("--acks all") || has_synced, "{json}");
        let has_sync_time = json["syncs"]["mean_us"].as_f64() > Some(0.0);
        assert!(!mode.contains("--acks all") || has_sync_time, "{json}");
        assert!(json["cpu"]["seconds"].as_f64() > Some(0.0), "{json}");
        assert!(!mode.contains("page-cache") || has_no_journal, "{json}");
        assert!(!mode.contains("plain") || json["io_backend"] == "plain");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let dir = TempDir::new().unwrap();
    fs::File::create(dir.path().join("huge"))
        .unwrap()
        .set_len(65 << 20)
        .unwrap();
    for (args, code, complaint) in [
        ("--acks alll", 2, "0, 1"),
        ("--durability never", 2, "page-cache"),
        ("--replicas 0", 2, "--replicas"),
        ("--seconds nan", 2, "number of seconds"),
        ("--rate 0", 2, "records a second, from 1"),
        ("--rate -5", 2, "records a second, from 1"),
        ("--seconds 1x", 2, "such as 500ms, 10m or 1h"),
        ("--max-p99 10", 2, "with its unit"),
        ("--record-bytes 1,024", 2, "a comma separates"),
        ("--partitions 4,0", 2, "partitions, from 1"),
        ("--retention-bytes -1", 2, "such as 100, 4k or 2G"),
        ("--find-rate --rate 5", 2, "cannot be used with"),
        ("--baseline huge", 1, "huge as a baseline"),
        ("--baseline huge --report huge", 1, "it is the baseline"),
        ("--workload absent", 1, "absent as a workload: No such file"),
        ("--readers 65", 2, "0..=64"),
        ("--find-rate --catch-up", 2, "catch"),
        ("--topic kept", 2, "--topic"),
        (
            "--report absent/out.html",
            1,
            "absent/out.html: No such file",
        ),
        ("--report .", 1, "Is a directory"),
        ("--input huge --report ./huge", 1, "it is the input"),
        ("--input absent --report out.html", 1, "absent as input"),
        ("--input absent", 1, "absent as input: No such file"),
        ("--input .", 1, "Is a directory"),
        ("--input huge", 1, "line 1 is longer"),
    ] {
        assert_refused(
            &run(dir.path(), &format!("{args} --dir logs")),
            code,
            complaint,
        );
        assert_eq!(names_in(dir.path()), ["huge"]);
    }
}

#[test]
#[ignore = "needs ../shared, and python3 with kafka-python"]
fn an_independent_reader_finds_the_input_in_all_three_replicas() {
    use sha2::{Digest, Sha256};

    let dir = TempDir::new().unwrap();
    let text: String = (0..20_000)
        .map(|n| format!("line {n} {}\n", "é".repeat(n % 50)))
        .collect();
    fs::write(dir.path().join("in.txt"), &text).unwrap();
    json_of(&run(
        dir.path(),
        "--input in.txt --replicas 3 --acks all --dir logs --json",
    ));
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../shared/tools/segment_summary.py"
    );
    for node in ["node-1", "node-2", "node-3"] {
        let node_dir = dir.path().join("logs").join(node);
        let output = Command::new("python3")
            .arg(script)
            .arg(node_dir)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let summary = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["bench-0"];
        assert_eq!(summary["data_records"], 20_000);
        assert_eq!(summary["crcs_pass"], true);
        assert_eq!(summary["trailing_bytes"], 0);
        assert_eq!(
            summary["values_sha256"],
            format!("{:x}", Sha256::digest(&text))
        );
    }
}
