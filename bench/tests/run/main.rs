//! `strandline-bench run`, as a user runs it.

#![cfg(test)]

mod broker;
mod host;
mod measures;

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

/// Starts an endless run, and presses Ctrl-C once it `has_begun`.
fn interrupt(dir: &Path, args: &str, has_begun: impl Fn() -> bool) {
    let mut command = command(dir, &format!("{args} --rate 100 --readers 1 --seconds 600"));
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    wait_until(has_begun);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_refused(&child.wait_with_output().unwrap(), 1, "error: interrupted");
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn json_of(output: &Output) -> Value {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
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
        ("--readers 65", 2, "0..=64"),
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
        let summary = &json_of(&output)["bench-0"];
        assert_eq!(summary["data_records"], 20_000);
        assert_eq!(summary["crcs_pass"], true);
        assert_eq!(summary["trailing_bytes"], 0);
        assert_eq!(
            summary["values_sha256"],
            format!("{:x}", Sha256::digest(&text))
        );
    }
}
