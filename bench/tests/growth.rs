//! `strandline-bench growth`, at sizes too small for its verdicts to mean anything.

#![cfg(test)]

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// The load must outlast the pause in acknowledgements that a frozen follower causes.
const TINY: &str = "growth --json --mib 1 --journal-mib 1 --partitions 2 --idle-seconds 1 \
                    --load-seconds 0.5 --connections 1";
const LOG_ROWS: [&str; 6] = [
    "append-rate",
    "reopen-after-fill",
    "reopen-clean",
    "reopen-clean-cold",
    "reopen-killed",
    "reopen-killed-cold",
];
const CLUSTER_ROWS: [&str; 12] = [
    "idle-cpu",
    "idle-memory",
    "bystander-cpu",
    "bystander-etcd",
    "bystander-memory",
    "create-time",
    "stop-time",
    "stop-log",
    "failover-time",
    "fetch-idle-partitions",
    "overload-memory",
    "frozen-follower-memory",
];

fn growth(dir: &TempDir, only: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-bench"));
    command.current_dir(dir).args(TINY.split(' '));
    command.args(only.iter().flat_map(|row| ["--only", row]));
    command
}

/// Requires just these rows, each well formed. Returns them, and the standard error.
fn measure(command: &mut Command, expected: &[&str]) -> (Vec<Value>, String) {
    let output = command.output().unwrap();
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{messages}");
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|it| &it["row"])), expected);
    for row in &rows {
        assert!(row["unit"].is_string() && row["conditions"].is_string());
        assert!(row["holds"].is_boolean() && row["figures"].is_object());
        let bounds = ["min_ratio", "max_ratio", "max_at_10x"];
        assert!(bounds.iter().any(|bound| row[bound].is_number()), "{row}");
        let [small, large] = ["at_1x", "at_10x"].map(|key| row[key].as_f64().unwrap());
        // So short a watch may see no tick of the CPU, and so few partitions take no new page.
        let may_be_zero = ["idle-cpu", "bystander-cpu", "bystander-memory"];
        if !may_be_zero.contains(&row["row"].as_str().unwrap()) {
            assert!(small > 0.0 && large > 0.0, "{row}");
            assert!((row["ratio"].as_f64().unwrap() - large / small).abs() < 1e-6);
        }
    }
    let left = fs::read_dir(command.get_current_dir().unwrap()).unwrap();
    assert_eq!(left.count(), 0, "files were left behind");
    (rows, messages)
}

#[test]
fn without_etcd_the_log_rows_run_and_the_rest_are_left_out() {
    let dir = TempDir::new().unwrap();
    let (_, messages) = measure(growth(&dir, &[]).env("PATH", dir.path()), &LOG_ROWS);
    for row in CLUSTER_ROWS {
        let message = format!("{row} is left out, as it needs etcd");
        assert!(messages.contains(&message), "{messages}");
    }
}

#[test]
fn without_etcd_a_cluster_row_asked_for_by_name_is_an_error() {
    let dir = TempDir::new().unwrap();
    let mut command = growth(&dir, &["reopen-clean", "idle-memory"]);
    let output = command.env("PATH", dir.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("idle-memory needs etcd"));
}

#[test]
fn sigterm_leaves_no_file_or_process_and_keeps_the_rows_so_far() {
    let (dir, programs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let etcd = programs.path().join("etcd");
    let never_listens = "#!/bin/sh\necho $$ > \"$0.pid\"\nexec /bin/sleep 200\n";
    fs::write(&etcd, never_listens).unwrap();
    fs::set_permissions(&etcd, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = growth(&dir, &["append-rate", "idle-memory"]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.env("PATH", programs.path()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    let etcd = loop {
        let text = fs::read_to_string(etcd.with_extension("pid")).unwrap_or_default();
        let pid = text.trim().parse().ok().and_then(Pid::from_raw);
        if pid.is_some() || Instant::now() > deadline {
            break pid;
        }
        thread::sleep(Duration::from_millis(10));
    };
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();

    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(
        output.stderr.ends_with(b"error: interrupted\n"),
        "{output:?}"
    );
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((rows.len(), &rows[0]["row"]), (1, &"append-rate".into()));
    assert!(test_kill_process(etcd.unwrap()).is_err(), "etcd still runs");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
#[ignore = "needs etcd"]
fn the_cluster_rows_run() {
    let dir = TempDir::new().unwrap();
    let (rows, _) = measure(&mut growth(&dir, &CLUSTER_ROWS), &CLUSTER_ROWS);
    assert_eq!(rows[0]["max_at_10x"], 2.0);
    assert_eq!(rows[1]["max_at_10x"], 300.0);
    assert!(rows[9]["at_10x"].as_f64() > Some(0.0), "{}", rows[9]);
    for row in &rows[10..] {
        for peak in ["at_1x", "at_10x"] {
            assert!(row[peak].as_f64() > Some(0.0), "{row}");
        }
        let rate = &row["figures"]["acknowledged_mb_per_s"][1];
        assert!(rate.as_f64().unwrap() > 0.0, "{row}");
    }
}
