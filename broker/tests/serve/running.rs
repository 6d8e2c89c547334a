//! What a service manager, a log collector and a shell are given.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Process, WAIT_LIMIT, eventually, serve};

const PROGRAM: &str = env!("CARGO_BIN_EXE_strandline");

#[test]
fn one_file_is_enough_and_systemd_and_a_json_log_hear_of_the_start_and_the_stop() {
    let dir = tempfile::tempdir().unwrap();
    let settings = "log.dirs=data\nlisteners=PLAINTEXT://127.0.0.1:0\nmetrics.listen=127.0.0.1:0\nlog.format=json\njournal.bytes=1048576\nport=1\n";
    fs::write(dir.path().join("server.properties"), settings).unwrap();
    let systemd = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let hear = || {
        let mut message = [0; 64];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).trim().to_owned()
    };
    let mut command = Command::new(PROGRAM);
    command
        .current_dir(&dir)
        .env("NOTIFY_SOCKET", dir.path().join("notify"));
    let mut node = Process::spawn(command.args(["serve", "--config", "server.properties"]));
    assert_eq!(hear(), "READY=1");
    assert!(node.stop(Signal::TERM).success());
    assert_eq!(hear(), "STOPPING=1");

    node.wait_for_line("stopping");
    let entries = Vec::from_iter(
        node.stderr()
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()),
    );
    assert_eq!(entries[0]["level"], "WARN");
    assert_eq!(
        entries[0]["message"],
        "these settings have no effect here: port"
    );
    assert!(
        entries
            .iter()
            .any(|it| it["message"] == "started" && it["node"] == "1")
    );
}

#[test]
fn a_level_keeps_lesser_entries_out_and_a_flag_wins_over_a_setting() {
    let dir = tempfile::tempdir().unwrap();
    let node = Process::start(serve(dir.path(), &["log.level=debug"]).args([
        "--listen",
        "127.0.0.1:0",
        "--log-level",
        "error",
    ]));
    eventually(|| {
        node.stderr()
            .starts_with("ready on ")
            .then_some(())
            .ok_or(node.stderr())
    });
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "fish", "zsh"] {
        let output = Command::new(PROGRAM)
            .args(["completions", shell])
            .output()
            .unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(
            script.contains("decommission") && script.contains("metrics-listen"),
            "{shell}"
        );
    }
}
