//! The subcommands that run real processes, as their user runs them.

#![allow(clippy::unwrap_used, reason = "test code")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

fn command(arguments: &str, temp: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-fuzz"));
    command
        .args(arguments.split(' '))
        .env("TMPDIR", temp.path());
    command
}

#[track_caller]
fn json(arguments: &str, exit_code: i32) -> Value {
    let temp = TempDir::new().unwrap();
    let output = command(arguments, &temp).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(exit_code), "{stderr}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs etcd"]
fn every_kind_of_fault_loses_nothing() {
    let summary = json("processes --rounds 10 --seed 1 --json", 0);
    assert_eq!(summary["violations"], 0);
    assert_eq!(summary["faults"].as_object().unwrap().len(), 7);
    assert!(summary["writes"]["acknowledged"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs etcd"]
fn the_check_fails_when_every_disk_is_wiped() {
    let summary = json("processes --rounds 1 --seed 1 --wipe-all --json", 1);
    assert_eq!(summary["violations"], 1);
    let failure = summary["failure"].as_str().unwrap();
    assert!(failure.contains("is lost"), "{failure}");
}

#[test]
#[ignore = "needs etcd"]
fn the_benchmark_sees_the_outage() {
    let rows = json("failover --only kill --trials 1 --json", 0);
    assert_eq!(rows[0]["row"], "kill");
    assert!(rows[0]["worst_ms"].as_f64() > Some(0.0));
}

#[test]
#[ignore = "needs etcd"]
fn an_interrupted_run_leaves_no_process_and_no_file() {
    let temp = TempDir::new().unwrap();
    let mut command = command("processes --seed 1", &temp);
    let command = command.stdout(Stdio::null()).stderr(Stdio::piped());
    let mut run = command.spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().starts_with("round 1"));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.id())).unwrap();
    assert!(!children.is_empty());

    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    assert_eq!(
        lines.last().unwrap().unwrap().split(": ").last(),
        Some("interrupted")
    );
    assert_eq!(run.wait().unwrap().code(), Some(1));
    for child in children.split_whitespace() {
        assert!(!Path::new("/proc").join(child).exists());
    }
    assert_eq!(fs::read_dir(temp.path()).unwrap().count(), 0);
}

#[test]
fn a_missing_etcd_is_named() {
    let temp = TempDir::new().unwrap();
    let mut command = command("processes", &temp);
    let output = command.env("PATH", temp.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("install etcd-server"));
}
