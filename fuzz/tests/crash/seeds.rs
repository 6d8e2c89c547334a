//! A slice of the campaign, as a library and as a command.

use std::process::{Command, Output};

use serde_json::Value;
use strandline_fuzz::campaign::{self, Options};
use strandline_fuzz::crash::{self, Crash};

fn command(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-fuzz"));
    command.arg("crash").args(arguments.split(' '));
    command.output().unwrap()
}

fn summary(arguments: &str) -> Value {
    let output = command(arguments);
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_first_seeds_break_no_promise() {
    let summary = campaign::run(&Crash, &Options::seeds(0, 12));
    assert!(summary.passed(), "{summary}");
    assert!(summary.totals["crash_states"] > 500, "{summary}");
    for fault in ["file_removed", "unreadable_sector"] {
        assert!(summary.faults[fault] > 0, "{summary}");
    }
    for case in ["journal_replayed", "torn_tail", "crash_in_recovery"] {
        assert!(summary.cases[case] > 0, "{summary}");
    }
}

/// The oracle took the emptied log for one that retention had emptied, which keeps its producers.
#[test]
fn a_crash_may_finish_a_reset_to_the_end_of_the_log() {
    let summary = campaign::run(&Crash, &Options::seeds(3_000_381, 1));
    assert!(summary.passed(), "{summary}");
}

#[test]
fn the_seeds_alone_decide_the_trace() {
    let one_thread = summary("--seed 100 --seeds 2 --threads 1 --json");
    let two_threads = summary("--seed 100 --seeds 2 --threads 2 --json");
    let other_seeds = summary("--seed 101 --seeds 2 --json");
    assert_eq!(one_thread["seeds"], 2);
    assert_eq!(one_thread["violations"], 0);
    assert!(one_thread["faults"]["power_loss"].as_u64() > Some(0));
    assert_eq!(one_thread["faults"], two_threads["faults"]);
    assert_eq!(one_thread["trace_hash"], two_threads["trace_hash"]);
    assert_ne!(one_thread["trace_hash"], other_seeds["trace_hash"]);
}

#[test]
fn a_run_prints_its_verdict_and_keeps_the_counters_for_verbose() {
    let printed = |arguments| String::from_utf8(command(arguments).stdout).unwrap();
    let (brief, verbose) = (printed("--seed 1"), printed("--seed 1 --verbose"));
    assert!(
        brief.starts_with("Passed: 1 seed, 0 violations.\n"),
        "{brief}"
    );
    assert_eq!(brief.lines().count(), 4, "{brief}");
    let counters = Vec::from_iter(verbose.lines().filter(|line| line.starts_with("  ")));
    let is_explained = |line: &&str| line.split_whitespace().count() > 3;
    assert!(
        counters.len() > 30 && counters.iter().all(is_explained),
        "{verbose}"
    );
    assert!(verbose.contains("\nPassed: "), "{verbose}");
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in ["--seeds 1 --seconds 1", "--seeds 0", "--seconds nan"] {
        assert_eq!(command(arguments).status.code(), Some(2), "{arguments}");
    }
}

#[test]
fn any_bytes_spell_a_history() {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in [0, 1, 2, 4, 100, 200] {
        let mut bytes = vec![0; len];
        rng.fill(&mut bytes);
        crash::run_bytes(&bytes);
    }
}
