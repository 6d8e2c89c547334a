//! `crash --from DIR`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use strandline_engine::{Batch, Engine, LogConfig, NewLog, PartitionName};

/// The exit code, and all that it printed.
fn crash_from(dir: &Path, flags: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-fuzz"));
    let output = (command.args(["crash", "--from"]).arg(dir))
        .args(flags.split(' '))
        .output()
        .unwrap();
    let printed = String::from_utf8([output.stderr, output.stdout].concat());
    (output.status.code().unwrap(), printed.unwrap())
}

/// Its last records are in the journal alone.
fn running(dir: &Path) -> Engine {
    let (engine, _) = Engine::builder(dir).journal_bytes(1 << 20).open().unwrap();
    for index in 0..3 {
        let new = NewLog::new(PartitionName::new("t", index).unwrap());
        let new = new.config(LogConfig::default().segment_bytes(1000));
        let log = engine.create_log(new).blocking().unwrap();
        for round in 0..20 {
            let batch = Batch::builder().record(None, Some(&[round; 100]));
            log.append(batch.build().unwrap()).unwrap();
            if round == 12 {
                log.flush().blocking().unwrap();
            }
        }
    }
    engine
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|it| it.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(within).collect()
}

#[test]
fn a_crashed_directory_is_tried_and_left_untouched() {
    let dir = tempfile::tempdir().unwrap();
    drop(running(dir.path()));
    let before = files(dir.path());
    let (code, printed) = crash_from(dir.path(), "--seed 0 --seeds 40 --json");
    let (note, json) = printed.split_once('\n').unwrap();
    assert!(
        code == 0 && note.contains("3 logs with 60 records"),
        "{printed}"
    );
    let json: serde_json::Value = serde_json::from_str(json).unwrap();
    assert!(json["crash_states"].as_u64() > Some(40) && json["appends"].as_u64() > Some(40));
    assert!(json["cases"]["crash_in_recovery"].as_u64() > Some(20));
    assert!(files(dir.path()) == before);

    let (_, again) = crash_from(dir.path(), "--seed 0 --seeds 40 --threads 1");
    let hash = json["trace_hash"].as_str().unwrap();
    assert!(
        again.contains("\nPassed: ") && again.contains(hash),
        "{again}"
    );
}

#[test]
fn a_directory_that_cannot_be_tried_is_refused_with_the_reason() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("node-1");
    let refused = |dir: &Path, flags, code, reason| {
        let outcome = crash_from(dir, flags);
        assert!(
            outcome.0 == code && outcome.1.contains(reason),
            "{outcome:?}"
        );
    };
    refused(&dir, "--seed 1", 2, "does not exist");
    refused(temp.path(), "--seed 1", 2, "is not an engine's directory");
    let engine = running(&dir);
    refused(&dir, "--seed 1", 1, "is in use");
    engine.close().unwrap();
    refused(temp.path(), "--seed 1", 2, "give one of them");
    refused(&dir, "--max-bytes 1000", 1, "to go beyond 1000");

    let segment = dir.join("t-1/00000000000000000000.log");
    refused(&segment, "--seed 1", 2, "is a file");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[100] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let reason = format!("without a crash: t-1: {} is damaged", segment.display());
    refused(&dir, "--seed 1", 1, &reason);
}
