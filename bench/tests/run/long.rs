//! What long runs need: a warm-up, retention and a reader that catches up.

use strandline_engine::{Engine, Offset};
use tempfile::TempDir;

use super::{json_of, run_unsynced};

#[test]
fn the_warm_up_is_sent_and_verified_but_not_measured() {
    let dir = TempDir::new().unwrap();
    let args = "--rate 1k --warm-up 0.5 --seconds 0.1 --interval 0.1 --replicas 1 --json";
    let output = run_unsynced(dir.path(), args);
    let json = json_of(&output);
    let unsent = json["rate"]["unsent_records"].as_u64().unwrap();
    assert_eq!(json["verified_records"], 600 - unsent);
    assert_eq!(json["setup"]["warm_up_seconds"], 0.5);
    // Only if the first record waited out the whole warm-up are they all measured.
    let is_held_up = json["longest_stall_us"].as_u64() >= Some(500_000);
    assert!(is_held_up || json["records"].as_u64() < Some(600), "{json}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("\nwarm-up "));
}

#[test]
fn retention_deletes_old_segments_and_the_rest_is_verified() {
    let dir = TempDir::new().unwrap();
    // The backlog keeps the run going until 6 MiB are written, however slow the host.
    let args = "--retention-bytes 1M --backlog 6M --record-bytes 64k --rate 100 --seconds 1.5";
    let json = json_of(&run_unsynced(
        dir.path(),
        &format!("{args} --replicas 2 --dir logs --json"),
    ));
    assert_eq!(json["verified"], true);
    assert_eq!(json["verified_records"], 15);
    let leader = Engine::builder(dir.path().join("logs/node-1"));
    let (engine, _) = leader.open().unwrap();
    assert!(engine.logs()[0].bounds().start > Offset::ZERO);
}

#[test]
fn the_writers_go_on_until_a_reader_has_caught_up_on_its_backlog() {
    let dir = TempDir::new().unwrap();
    let args = "--backlog 300k --rate 1k --seconds 10ms --partitions 3 --json";
    let json = json_of(&run_unsynced(dir.path(), args));
    let read = json["catch_up"]["records"].as_u64();
    assert!(
        read >= Some(300) && read <= json["records"].as_u64(),
        "{json}"
    );
    assert!(json["catch_up"]["start_seconds"].as_f64() >= Some(0.299));
    assert!(json["catch_up"]["writers_before"]["latency_us"]["p99"].is_u64());
}
