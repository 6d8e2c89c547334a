//! `strandline-bench run`, as a user runs it.

#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use strandline_engine::{Engine, Offset};
use tempfile::TempDir;

fn run(dir: &Path, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-bench"));
    command
        .current_dir(dir)
        .arg("run")
        .args(args.split(' '))
        .output()
        .unwrap()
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
    let json = json_of(&run(dir.path(), "--input empty --replicas 1 --json"));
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
        "--replicas 2",
    ] {
        let json = json_of(&run(
            dir.path(),
            &format!("{mode} --partitions 4 --seconds 0.1 --json"),
        ));
        assert!(
            json["records"].as_u64() > Some(0) && json["verified"] == true,
            "{json}"
        );
        assert_eq!(
            json["appends_per_journal_write"].is_null(),
            mode.contains("page-cache")
        );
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
        ("--input absent", 1, "absent as input: No such file"),
        ("--input .", 1, "Is a directory"),
        ("--input huge", 1, "line 1 is longer"),
    ] {
        let output = run(dir.path(), &format!("{args} --dir logs"));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{args}: {stderr}");
        assert!(stderr.contains(complaint), "{args}: {stderr}");
        assert!(!dir.path().join("logs").exists());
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
