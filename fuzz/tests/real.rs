//! Short campaigns of real crashes, by the command line.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_strandline-fuzz");
const NOBODY: u32 = 65534;

fn command(arguments: &str, dir: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .args(arguments.split(' '))
        .args(["--seed", "1", "--json", "--dir"])
        .arg(dir);
    command.stdout(Stdio::piped());
    command
}

/// Whether a file or a loop device's image is in `dir`.
fn is_in_use(dir: &Path) -> bool {
    let mut devices = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    let image = |device: &Path| fs::read_to_string(device.join("loop/backing_file"));
    fs::read_dir(dir).unwrap().next().is_some()
        || devices.any(|device| {
            image(&device.path()).is_ok_and(|image| Path::new(&image).starts_with(dir))
        })
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs a campaign, with a signal once it is under way. Returns its exit code and summary.
fn run(arguments: &str, signal: Option<Signal>) -> (Option<i32>, Value) {
    let dir = tempfile::tempdir().unwrap();
    let campaign = command(arguments, dir.path()).spawn().unwrap();
    if let Some(signal) = signal {
        wait_until(|| is_in_use(dir.path()));
        kill_process(Pid::from_child(&campaign), signal).unwrap();
    }
    let output = campaign.wait_with_output().unwrap();
    wait_until(|| !is_in_use(dir.path()));
    (
        output.status.code(),
        serde_json::from_slice(&output.stdout).unwrap_or_default(),
    )
}

fn assert_passes(arguments: &str, cases: &[&str]) {
    let (code, summary) = run(arguments, None);
    assert_eq!(
        (code, &summary["violations"]),
        (Some(0), &0.into()),
        "{summary}"
    );
    for case in ["acknowledged_batches", "compared_batches"]
        .iter()
        .chain(cases)
    {
        assert!(
            summary["cases"][case].as_u64() > Some(0),
            "no {case}: {summary}"
        );
    }
}

fn assert_stops_on_ctrl_c(subcommand: &str) {
    let (code, summary) = run(&format!("{subcommand} --rounds 1000000"), Some(Signal::INT));
    assert_eq!(
        (code, &summary["interrupted"]),
        (Some(1), &true.into()),
        "{summary}"
    );
}

#[test]
fn kills_lose_nothing_in_either_mode() {
    assert_passes("kill --rounds 10", &["journal_writes", "direct_syncs"]);
    assert_passes("kill --rounds 10 --durability page-cache", &[]);
}

#[test]
fn kill_cleans_up_after_ctrl_c() {
    assert_stops_on_ctrl_c("kill");
}

#[test]
fn power_cut_says_that_it_needs_root() {
    // A copy, since the folders above the program may be closed to other users.
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    // Made by another process: a file cannot be run while a child of ours has it open to write.
    assert!(
        Command::new("cp")
            .arg(PROGRAM)
            .arg(dir.path())
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(dir.path().join("strandline-fuzz"));
    if geteuid().is_root() {
        command.uid(NOBODY);
    }
    let output = command.arg("power-cut").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs root"));
}

#[test]
#[ignore = "needs root, e2fsprogs and xfsprogs"]
fn power_cuts_lose_nothing_on_either_file_system() {
    assert_passes(
        "power-cut --rounds 30",
        &["journal_replayed", "direct_syncs", "checkpoints"],
    );
}

#[test]
#[ignore = "needs root, e2fsprogs and xfsprogs"]
fn power_cuts_lose_what_only_the_page_cache_had() {
    for file_system in ["ext4", "xfs"] {
        let (code, summary) = run(
            &format!("power-cut --fs {file_system} --durability page-cache"),
            None,
        );
        assert_eq!(code, Some(1));
        let failure = summary["failure"].as_str().unwrap();
        assert!(
            failure.contains("acknowledged records are lost"),
            "{failure}"
        );
    }
}

#[test]
#[ignore = "needs root and e2fsprogs"]
fn power_cut_cleans_up_after_ctrl_c_and_even_after_a_kill() {
    assert_stops_on_ctrl_c("power-cut --fs ext4");
    let (code, _) = run("power-cut --fs ext4 --rounds 1000000", Some(Signal::KILL));
    assert_eq!(code, None);
}

/// A killed campaign's device passed to another program, which the orphaned mkfs then formatted.
#[test]
#[ignore = "needs root"]
fn a_device_stays_ours_until_an_orphaned_mkfs_has_ended() {
    let [dir, tools] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (mkfs, seen) = (
        tools.path().join("mkfs.ext4"),
        tools.path().join("mkfs.ext4.seen"),
    );
    let script = r#"#!/bin/sh
        kill -9 $PPID
        while kill -0 $PPID 2>/dev/null; do sleep 0.01; done
        cat "/sys/block/${2#/dev/}/loop/backing_file" >"$0.part" 2>&1
        mv "$0.part" "$0.seen""#;
    // Installed by another process: a file cannot be run while a child of ours has it open to write.
    fs::write(&seen, script).unwrap();
    assert!(
        Command::new("install")
            .arg(&seen)
            .arg(&mkfs)
            .status()
            .unwrap()
            .success()
    );
    fs::remove_file(&seen).unwrap();

    let path = format!("{}:/usr/bin:/bin", tools.path().display());
    let status = command("power-cut --fs ext4", dir.path())
        .env("PATH", path)
        .status();
    assert_eq!(status.unwrap().code(), None);
    wait_until(|| seen.exists());
    let image = fs::read_to_string(seen).unwrap();
    assert!(Path::new(&image).starts_with(dir.path()), "{image}");
}
