//! Each thing that opening a directory can find, and the report of it.

use std::fs;
use std::path::Path;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Error, Finding, Flaw, Loss};

use crate::fixture::records::{Contents, append, batch, check_every_lookup, contents, fill};
use crate::fixture::waiting::{drive, wait};
use crate::fixture::{
    JOURNAL, Node, STATE_COPIES, assert_matches, at, create, files, log, name, new_log,
    small_engine,
};

const BLOCK: u64 = 4096;
const SECTOR: usize = 512;

/// Two logs of several segments each, closed.
fn closed() -> (Node, [Contents; 2]) {
    let node = Node::new();
    let engine = node.open();
    let expected = ["a-0", "a-1"].map(|name| fill(&create(&engine, name), 100));
    engine.close().unwrap();
    (node, expected)
}

/// Three records that only the journal has, each in a round and a block of its own.
fn crashed_after_three_rounds() -> (Node, Contents) {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    let expected = (0..3).flat_map(|_| append(&log, batch(1, 100))).collect();
    drop(engine);
    files::set_len(&node.segments("a-0")[0], 0);
    (node, expected)
}

/// Several segments that lie past the recovery point, and that no journal holds.
fn crashed_with_unrecorded_segments() -> (Node, Contents) {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    // The first batch of a segment, when it is synced there, moves the recovery point.
    let first = fill(&log, 1);
    wait(log.flush()).unwrap();
    drop(engine);
    let manifest = STATE_COPIES.map(|name| fs::read(node.path(name)).unwrap());

    let (engine, _) = node.builder().direct_sync_bytes(1).open().unwrap();
    let expected = [first, fill(&self::log(&engine, "a-0"), 100)].concat();
    engine.close().unwrap();
    for (name, copy) in STATE_COPIES.into_iter().zip(manifest) {
        fs::write(node.path(name), copy).unwrap();
    }
    (node, expected)
}

/// Runs one more round, then puts back what one of its sectors held before.
fn crash_with_a_lost_sector(node: &Node, rounds_after: usize) -> Contents {
    let engine = node.open();
    let log = create(&engine, "a-0");
    let expected = append(&log, batch(1, 100));
    let before = fs::read(node.path(JOURNAL)).unwrap();
    for _ in 0..=rounds_after {
        append(&log, batch(1, 2000));
    }
    drop(engine);
    let position = BLOCK as usize + SECTOR;
    files::overwrite(
        &node.path(JOURNAL),
        position as u64,
        &before[position..][..SECTOR],
    );
    files::set_len(&node.segments("a-0")[0], 0);
    expected
}

#[test]
fn the_journal_restores_what_the_segments_lack() {
    let (node, expected) = crashed_after_three_rounds();
    let (engine, findings) = node.recover();
    assert_matches!(
        findings[..],
        [Finding::UncleanStop, Finding::JournalReplayed { rounds: 3 }]
    );
    assert_eq!(log(&engine, "a-0").health().loss, None);
    drop(engine);

    let (engine, findings) = node.recover();
    assert_matches!(findings[..], [Finding::UncleanStop]);
    assert_eq!(contents(&log(&engine, "a-0")), expected);
}

/// Direct syncs may have acknowledged more than the journal holds.
#[test]
fn a_log_without_its_directory_is_restored_only_by_a_salvage() {
    let (node, expected) = crashed_after_three_rounds();
    fs::remove_dir_all(node.path("a-0")).unwrap();
    let (engine, findings) = node.recover();
    assert_matches!(findings[2..], [Finding::Offline { .. }]);

    let log = log(&engine, "a-0");
    wait(log.salvage()).unwrap();
    assert_eq!(log.health().loss, Some(Loss::Worse));
    assert_eq!(contents(&log), expected);
}

#[test]
fn a_partly_written_last_round_is_dropped() {
    let node = Node::new();
    let expected = crash_with_a_lost_sector(&node, 0);
    let (engine, findings) = node.recover();
    assert_matches!(
        findings[1..],
        [
            Finding::JournalReplayed { rounds: 1 },
            Finding::TornRoundDropped
        ]
    );
    assert_eq!(contents(&log(&engine, "a-0")), expected);
}

#[test]
fn a_round_after_an_incomplete_one_is_corruption() {
    let node = Node::new();
    crash_with_a_lost_sector(&node, 1);
    let (_, report) = node.builder().open().unwrap();
    let offline: Vec<_> = report.offline().collect();
    assert_matches!(
        offline[..],
        [(_, Error::Damaged(damage))] if damage.path == node.path(JOURNAL) && damage.position == BLOCK
    );
}

#[test]
fn a_bad_journal_sector_keeps_the_journal_and_its_logs_offline_until_salvaged() {
    let (node, expected) = crashed_after_three_rounds();
    files::flip_bit(&node.path(JOURNAL), BLOCK + 100);
    let journal = fs::read(node.path(JOURNAL)).unwrap();
    for _ in 0..2 {
        let engine = node.open();
        assert_matches!(
            log(&engine, "a-0").read(at(0), 1),
            Err(Error::Damaged(damage)) if damage.path == node.path(JOURNAL) && damage.position == BLOCK
        );
        engine.close().unwrap();
    }
    let kept = files::with_prefix(node.dir(), "strandline.journal.kept-");
    assert!(fs::read(&kept[0]).unwrap() == journal);

    let engine = node.open();
    let log = log(&engine, "a-0");
    wait(log.salvage()).unwrap();
    assert_eq!(log.health().loss, Some(Loss::Worse));
    assert_eq!(contents(&log), expected[..1]);
}

#[test]
fn a_bad_batch_past_the_mark_ends_the_log_there() {
    let (node, mut expected) = crashed_with_unrecorded_segments();
    let segments = node.segments("a-0");
    let (position, base) = files::batch_starts(&segments[1])[5];
    files::flip_bit(&segments[1], position + 70);
    let rest = segments[1..]
        .iter()
        .map(|path| files::len(path))
        .sum::<u64>()
        - position;

    let (engine, findings) = node.recover();
    assert_matches!(
        &findings[findings.len() - 1..],
        [Finding::TornTail { at, dropped_bytes, .. }]
            if (&at.path, at.position, *dropped_bytes) == (&segments[1], position, rest)
    );
    assert_eq!(node.segments("a-0"), segments[..2]);
    let log = log(&engine, "a-0");
    assert_eq!(log.health().loss, Some(Loss::Torn));
    expected.truncate(base as usize);
    expected.extend(fill(&log, 50));
    check_every_lookup(&log, &expected);
}

#[test]
fn a_missing_segment_past_the_mark_is_a_hole_and_not_a_gap() {
    let (node, expected) = crashed_with_unrecorded_segments();
    let missing = &node.segments("a-0")[1];
    let base = files::batch_starts(missing)[0].1;
    fs::remove_file(missing).unwrap();

    let (engine, findings) = node.recover();
    assert_matches!(findings[..], [.., Finding::TornTail { .. }]);
    assert_eq!(contents(&log(&engine, "a-0")), expected[..base as usize]);
}

#[test]
fn bytes_missing_before_the_mark_take_that_log_offline_and_change_nothing() {
    let (whole, expected) = closed();
    let damages: [fn(&Path); 2] = [
        |segment| files::set_len(segment, 1000),
        |segment| fs::remove_file(segment).unwrap(),
    ];
    for damage in damages {
        let node = whole.copy();
        let segment = &node.segments("a-0")[1];
        damage(segment);
        let before = files::fingerprint(&node.path("a-0"));
        let (engine, findings) = node.recover();
        assert_matches!(
            &findings[..],
            [Finding::Offline { reason: Error::Damaged(damage), .. }]
                if damage.path == *segment && damage.flaw == Flaw::Missing
        );
        assert_matches!(
            log(&engine, "a-0").append(batch(1, 8)),
            Err(Error::Damaged(_))
        );
        assert_eq!(contents(&log(&engine, "a-1")), expected[1]);
        engine.close().unwrap();
        assert_eq!(files::fingerprint(&node.path("a-0")), before);

        files::copy_tree(&whole.path("a-0"), &node.path("a-0"));
        assert_eq!(contents(&log(&node.open(), "a-0")), expected[0]);
    }
}

#[test]
fn one_bad_copy_of_the_state_is_rebuilt() {
    let (node, expected) = closed();
    for copy in STATE_COPIES.map(|copy| node.path(copy)) {
        for position in [Some(20), Some(SECTOR as u64 + 20), None] {
            match position {
                Some(position) => files::flip_bit(&copy, position),
                None => fs::remove_file(&copy).unwrap(),
            }
            let (engine, findings) = node.recover();
            assert_matches!(&findings[..], [Finding::StateCopyRebuilt(at)] if at.path == copy);
            assert_eq!(contents(&log(&engine, "a-0")), expected[0]);
            engine.close().unwrap();
        }
    }
}

#[test]
fn without_any_state_no_log_is_vouched_for_until_salvaged() {
    let (node, expected) = closed();
    files::flip_bit(&node.path(STATE_COPIES[0]), 20);
    fs::remove_file(node.path(STATE_COPIES[1])).unwrap();
    let before = files::fingerprint(&node.path("a-0"));
    let (engine, report) = node.builder().open().unwrap();
    assert_eq!(report.offline().count(), 2);
    for (_, reason) in report.offline() {
        assert_matches!(reason, Error::Damaged(damage) if damage.flaw == Flaw::StateLost);
    }
    assert_eq!(files::fingerprint(&node.path("a-0")), before);

    let log = log(&engine, "a-0");
    wait(log.salvage()).unwrap();
    assert_eq!(log.health().loss, Some(Loss::Worse));
    assert_eq!(contents(&log), expected[0]);
}

#[test]
fn only_a_log_that_lost_its_id_with_the_state_takes_a_restored_one() {
    let (node, _) = closed();
    for copy in STATE_COPIES {
        fs::remove_file(node.path(copy)).unwrap();
    }
    let restoring = |partition: &str, id| {
        let builder = node.builder();
        builder.restore_replica(
            partition.parse().unwrap(),
            strandline_engine::LogId::new(id),
        )
    };
    let (engine, _) = restoring("a-0", 7).open().unwrap();
    wait(crate::fixture::claimed(&engine, "a-0").salvage()).unwrap();
    let other = engine.logs().remove(1).name().to_string();
    engine.close().unwrap();

    assert_matches!(restoring(&other, 7).open(), Err(Error::IdInUse { .. }));
    let (engine, _) = restoring("a-0", 8).open().unwrap();
    let log = log(&engine, "a-0");
    assert_eq!((log.id().get(), log.is_replicated()), (7, true));
}

#[test]
fn a_directory_with_only_kafkas_files_is_adopted() {
    let (node, expected) = closed();
    for ours in files::with_prefix(node.dir(), "strandline.") {
        fs::remove_file(ours).unwrap();
    }
    let (engine, findings) = node.recover();
    assert_matches!(
        findings[..],
        [Finding::Adopted { .. }, Finding::Adopted { .. }]
    );
    check_every_lookup(&log(&engine, "a-1"), &expected[1]);
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let (node, _) = closed();
    let copy = node.path(STATE_COPIES[1]);
    let mut header = fs::read(&copy).unwrap()[..SECTOR - 4].to_vec();
    header[8..12].copy_from_slice(&999_u32.to_be_bytes());
    header.extend(crc32c::crc32c(&header).to_be_bytes());
    files::overwrite(&copy, 0, &header);

    let before = files::fingerprint(node.dir());
    assert_matches!(
        node.builder().open(),
        Err(Error::NewerFormat { path, found: 999, .. }) if path == copy
    );
    assert_eq!(files::fingerprint(node.dir()), before);
}

#[test]
fn an_old_message_format_is_refused_and_left_untouched() {
    // Magic 1, no attributes, a timestamp, a null key, and a value.
    let body = [&[1, 0][..], &[0; 8], &[0xff; 4], &[0, 0, 0, 60], &[7; 60]].concat();
    let (len, crc) = (body.len() as u32 + 4, crc32fast::hash(&body));
    let message = [&[0; 8][..], &len.to_be_bytes(), &crc.to_be_bytes(), &body].concat();
    let node = Node::new();
    fs::create_dir(node.path("a-0")).unwrap();
    fs::write(node.path("a-0/00000000000000000000.log"), message).unwrap();

    let before = files::fingerprint(node.dir());
    assert_matches!(
        node.builder().open(),
        Err(Error::LegacyFormat { magic: 1, .. })
    );
    assert_eq!(files::fingerprint(node.dir()), before);
}

/// Only a simulated disk can stop between an edit's record and its effect.
#[test]
fn an_interrupted_cut_or_deletion_is_finished() {
    let open = |disk: &SimDisk, seed| {
        let builder = small_engine(Path::new("/data")).journal_bytes(16 << 10);
        builder.open_simulated(disk, seed).unwrap()
    };
    let (mut cuts, mut deletions) = (0, 0);
    for operations in 1.. {
        let disk = SimDisk::new(operations);
        let (engine, _) = open(&disk, 1);
        let [cut, deleted] = ["a-0", "a-1"].map(|name| {
            let log = drive(&engine, engine.create_log(new_log(name))).unwrap();
            for _ in 0..4 {
                drive(&engine, log.try_submit(&batch(1, 1500)).unwrap()).unwrap();
            }
            log
        });
        disk.crash_after(operations);
        let _ = drive(&engine, cut.truncate_to(at(1)));
        let _ = drive(&engine, deleted.delete());
        if !disk.has_crashed() {
            break;
        }
        drop(engine);
        disk.lose_power();

        let (engine, report) = open(&disk, 2);
        for finding in report.findings() {
            match finding {
                Finding::CutFinished { .. } => {
                    assert_eq!(contents(&log(&engine, "a-0")).len(), 1);
                    cuts += 1;
                }
                Finding::DeletionFinished { .. } => {
                    assert!(engine.log(&name("a-1")).is_none());
                    assert!(
                        !disk
                            .files()
                            .iter()
                            .any(|path| path.starts_with("/data/a-1"))
                    );
                    deletions += 1;
                }
                _ => {}
            }
        }
    }
    assert!(cuts > 0 && deletions > 0);
}
