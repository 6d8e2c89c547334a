use std::fs;

use serde_json::{Value, json};

use crate::fixture::{FIRST_SEGMENT, LAST_SEGMENT, LogDir, lines, pair, pair_len};

/// The exit code, and the kind, file and position of each note.
fn verdict(dir: &LogDir) -> (i32, Value) {
    let outcome = dir.run("verify . --json");
    let report = outcome.json();
    assert_eq!(report["ok"], outcome.code == 0);
    let notes = report["notes"].as_array().unwrap().iter();
    let notes = notes
        .filter(|note| note["kind"] != "not_closed")
        .map(|note| {
            let path = note["path"].as_str().unwrap().trim_start_matches("./");
            json!([note["kind"], path, note["position"]])
        });
    (outcome.code, notes.collect())
}

#[test]
fn a_sound_directory_passes() {
    let dir = LogDir::closed();
    let outcome = dir.run("verify ./");
    assert_eq!((outcome.code, &*outcome.stderr), (0, ""));
    let expected = format!(
        "t-0: start 0, high watermark 10, end 10; 10 records in 5 batches, 2 segments, {} bytes\n\
         ok: 10 records in 1 partition\n",
        5 * pair_len()
    );
    assert_eq!(outcome.stdout, expected);

    assert_eq!(dir.run("verify . --json").json()["has_state"], true);
    dir.remove_our_files();
    assert_eq!(dir.run("verify . --json").json()["has_state"], false);
    assert_eq!(verdict(&dir), (0, json!([])));
}

#[test]
fn damage_is_named_even_where_the_crc_does_not_reach() {
    // The base offset, the length, the epoch, the magic, and a record.
    for byte in [7, 11, 15, 16, 67] {
        let dir = LogDir::closed();
        dir.edit(LAST_SEGMENT, |bytes| bytes[pair_len() + byte] ^= 1);
        assert_eq!(
            verdict(&dir),
            (1, json!([["damaged", LAST_SEGMENT, pair_len()]]))
        );
        let place = format!("damaged: ./{LAST_SEGMENT} at byte {}: ", pair_len());
        assert!(dir.run("verify .").stdout.contains(&place));
    }
}

#[test]
fn a_malformed_record_under_a_valid_crc_is_damage() {
    let dir = LogDir::closed();
    dir.edit(FIRST_SEGMENT, |bytes| {
        bytes[61] += 2;
        let crc = crc32c::crc32c(&bytes[21..pair_len()]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    });
    assert_eq!(verdict(&dir), (1, json!([["damaged", FIRST_SEGMENT, 0]])));
}

#[test]
fn missing_bytes_are_damage() {
    let dir = LogDir::closed();
    dir.edit(LAST_SEGMENT, |bytes| bytes.truncate(pair_len()));
    fs::remove_file(dir.path(FIRST_SEGMENT)).unwrap();
    let notes = json!([
        ["damaged", FIRST_SEGMENT, 0],
        ["damaged", LAST_SEGMENT, pair_len()]
    ]);
    assert_eq!(verdict(&dir), (1, notes));

    fs::remove_dir_all(dir.path("t-0")).unwrap();
    let notes = json!([["damaged", FIRST_SEGMENT, 0], ["damaged", LAST_SEGMENT, 0]]);
    assert_eq!(verdict(&dir), (1, notes));
}

#[test]
fn a_torn_tail_is_not_damage() {
    let dir = LogDir::closed();
    dir.edit(LAST_SEGMENT, |bytes| bytes.extend(&pair(0).bytes()[..65]));
    assert_eq!(
        verdict(&dir),
        (0, json!([["torn", LAST_SEGMENT, 2 * pair_len()]]))
    );
}

#[test]
fn a_file_that_can_be_rebuilt_is_not_damage() {
    for (name, byte, position) in [
        ("t-0/00000000000000000000.index", 3, json!(0)),
        ("t-0/leader-epoch-checkpoint", 4, json!(null)),
        ("replication-offset-checkpoint", 0, json!(null)),
        ("strandline.state-a", 20, json!(0)),
        ("strandline.state-b", 520, json!(512)),
        ("strandline.journal", 5000, json!(4608)),
    ] {
        let dir = LogDir::closed();
        dir.edit(name, |bytes| bytes[byte] ^= 1);
        assert_eq!(verdict(&dir), (0, json!([["rebuildable", name, position]])));
    }
}

#[test]
fn losing_both_copies_of_the_state_is_damage() {
    let dir = LogDir::closed();
    dir.edit("strandline.state-a", |bytes| bytes[520] ^= 1);
    fs::remove_file(dir.path("strandline.state-b")).unwrap();
    let notes = json!([
        ["damaged", "strandline.state-a", 512],
        ["damaged", "strandline.state-b", 0]
    ]);
    assert_eq!(verdict(&dir), (1, notes));
    let outcome = dir.run("dump t-0 --values");
    assert_eq!((outcome.code, outcome.stdout), (1, lines(0..10)));
}

#[test]
fn a_partition_that_the_state_does_not_know_is_pointed_out() {
    let (dir, other) = (LogDir::closed(), LogDir::closed());
    fs::rename(other.path("t-0"), dir.path("u-0")).unwrap();
    assert_eq!(verdict(&dir), (0, json!([["stranger", "u-0", null]])));
}

#[test]
fn both_commands_say_what_only_the_journal_holds() {
    let dir = LogDir::empty();
    drop(dir.fill());
    // A power loss may leave any part of what the journal holds, or no file at all.
    let mut first = pair(0).bytes().to_vec();
    first[12..16].copy_from_slice(&0u32.to_be_bytes());
    fs::write(dir.path(FIRST_SEGMENT), first).unwrap();
    fs::remove_file(dir.path(LAST_SEGMENT)).unwrap();

    let warning = "the journal holds 8 records that the segments lack";
    assert_eq!(verdict(&dir), (0, json!([["journal_ahead", "t-0", null]])));
    assert!(dir.run("verify .").stdout.contains(warning));
    let outcome = dir.run("dump t-0 --values");
    assert_eq!((outcome.code, outcome.stdout), (0, lines(0..10)));
    assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
}

#[test]
fn rot_in_the_live_journal_is_damage() {
    let dir = LogDir::empty();
    drop(dir.fill());
    dir.edit("strandline.journal", |bytes| bytes[4096 + 100] ^= 1);
    let (code, notes) = verdict(&dir);
    assert_eq!(
        (code, &notes[0]),
        (1, &json!(["damaged", "strandline.journal", 4096]))
    );
}
