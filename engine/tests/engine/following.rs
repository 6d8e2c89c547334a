//! What a replicator relies on: copied batches, epochs, the high watermark and loss notes.

use std::fs;

use strandline_engine::{Durability, Epoch, Error, Log, Loss};

use crate::fixture::records::{batch, contents, decode, fill, placed, stamped};
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{Node, assert_matches, at, claimed, create_replica, files, log};

fn epoch_starts(log: &Log) -> Vec<(u32, u64)> {
    let epochs = log.epochs();
    let starts = epochs
        .iter()
        .map(|(epoch, start)| (epoch.get(), start.get()));
    starts.collect()
}

/// Writes 60 records in each of the epochs 1, 4 and 5.
fn lead_three_epochs(log: &Log) {
    for epoch in [1, 4, 5] {
        log.begin_epoch(Epoch::new(epoch)).unwrap();
        fill(log, 30);
    }
}

fn wait_until_durable(log: &Log) {
    wait_until("the log is durable", || {
        log.bounds().durable_end == log.bounds().end
    });
}

#[test]
fn a_follower_ends_with_the_files_of_its_leader() {
    for node in Node::in_every_mode() {
        let leader_node = Node::new();
        let engines = [leader_node.open(), node.open()];
        let [leader, follower] = engines
            .each_ref()
            .map(|engine| create_replica(engine, "a-0"));
        lead_three_epochs(&leader);
        while follower.bounds().end < leader.bounds().end {
            let end = follower.bounds().end;
            let records = leader.read_to_end(end, 1000).unwrap();
            let copied = follower.try_append_copied(end, records.bytes().clone());
            assert_eq!(copied.unwrap(), records.next_offset());
        }
        wait_until_durable(&follower);
        engines.iter().for_each(|engine| engine.close().unwrap());
        let print = |node: &Node| files::fingerprint(&node.path("a-0"));
        assert_eq!(print(&node), print(&leader_node));
    }
}

#[test]
fn gaps_and_epochs_of_copied_batches_survive_a_crash_in_either_lane() {
    for node in Node::in_every_mode() {
        let (engine, _) = node.builder().direct_sync_bytes(2000).open().unwrap();
        let follower = create_replica(&engine, "a-0");
        let mut expected = Vec::new();
        for (base, epoch, bytes) in [(3, 1, 8), (10, 1, 3000), (11, 2, 3000), (20, 3, 8)] {
            let (batch, end) = (batch(1, bytes), follower.bounds().end);
            follower
                .try_append_copied(end, stamped(&batch, base, epoch))
                .unwrap();
            wait_until_durable(&follower);
            expected.extend(placed(&batch, at(base)));
        }
        drop(engine);

        let engine = node.open();
        let follower = log(&engine, "a-0");
        assert_eq!(contents(&follower), expected);
        assert_eq!(epoch_starts(&follower)[1..], [(2, 11), (3, 20)]);
        assert_eq!(decode(&follower.read_to_end(at(12), 1).unwrap())[0].0, 20);
    }
}

#[test]
fn copied_batches_that_do_not_follow_are_refused_together() {
    let node = Node::new();
    let engine = node.open();
    let log = create_replica(&engine, "a-0");
    let two = batch(2, 8);
    log.try_append_copied(at(0), stamped(&two, 0, 3)).unwrap();
    let after_a_good_one = |bad: &[u8]| {
        let batches = [&stamped(&two, 2, 3), bad].concat();
        log.try_append_copied(at(2), batches.into())
    };
    let mut rotten = stamped(&two, 4, 3).to_vec();
    rotten[70] ^= 1;

    assert_matches!(
        after_a_good_one(&stamped(&two, 3, 3)),
        Err(Error::OutOfOrder { .. })
    );
    assert_matches!(
        after_a_good_one(&stamped(&two, 4, 2)),
        Err(Error::StaleEpoch { .. })
    );
    assert_matches!(after_a_good_one(&rotten), Err(Error::Batch(_)));
    assert_matches!(after_a_good_one(&rotten[..65]), Err(Error::Batch(_)));
    assert_matches!(
        log.try_append_copied(at(4), stamped(&two, 4, 3)),
        Err(Error::OutOfOrder { .. })
    );
    assert_matches!(
        log.begin_epoch(Epoch::new(2)),
        Err(Error::StaleEpoch { .. })
    );
    assert_eq!(contents(&log), placed(&two, at(0)));
}

#[test]
fn consumers_read_only_below_the_high_watermark() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let log = create_replica(&engine, "a-0");
        let expected = fill(&log, 9);
        let committed = || decode(&log.read(at(0), usize::MAX).unwrap());
        assert_eq!(committed(), []);
        log.raise_high_watermark(at(6));
        log.raise_high_watermark(at(3));
        assert_eq!(committed(), expected[..6]);
        wait(log.flush()).unwrap();
        assert_eq!(committed(), expected[..6]);
        assert!(log.read(at(9), 1).unwrap().is_empty());
        log.raise_high_watermark(at(1000));
        assert_eq!(log.bounds().high_watermark, at(18));
    }
}

#[test]
fn epochs_and_the_high_watermark_come_back() {
    for (node, closes) in Node::in_every_mode().zip([true, false, false, true]) {
        let engine = node.open();
        let first = create_replica(&engine, "a-0");
        lead_three_epochs(&first);
        first.raise_high_watermark(at(90));
        match closes {
            true => engine.close().unwrap(),
            false => wait(first.flush()).unwrap(),
        }
        drop(engine);

        let engine = node.open();
        let first = claimed(&engine, "a-0");
        assert_eq!(
            (first.bounds().high_watermark, first.bounds().end),
            (at(90), at(180))
        );
        assert_eq!(epoch_starts(&first), [(1, 0), (4, 60), (5, 120)]);
        assert_eq!(
            first.end_of_epoch(Epoch::new(3)),
            Some((Epoch::new(1), at(60)))
        );

        wait(first.truncate_to(at(60))).unwrap();
        assert_eq!(epoch_starts(&first), [(1, 0)]);
        assert_eq!(first.last_epoch(), Some(Epoch::new(1)));
        assert_eq!(first.bounds().high_watermark, at(60));
    }
}

#[test]
fn a_close_writes_kafkas_checkpoints() {
    let node = Node::new();
    let engine = node.open();
    let log = create_replica(&engine, "my-topic-7");
    lead_three_epochs(&log);
    log.raise_high_watermark(at(90));
    wait(log.delete_before(at(30))).unwrap();
    engine.close().unwrap();

    for (file, text) in [
        ("replication-offset-checkpoint", "0\n1\nmy-topic 7 90\n"),
        ("recovery-point-offset-checkpoint", "0\n1\nmy-topic 7 180\n"),
        ("log-start-offset-checkpoint", "0\n1\nmy-topic 7 30\n"),
        (
            "my-topic-7/leader-epoch-checkpoint",
            "0\n3\n1 30\n4 60\n5 120\n",
        ),
    ] {
        assert_eq!(fs::read_to_string(node.path(file)).unwrap(), text);
    }
}

#[test]
fn a_loss_note_is_durable_and_never_softened() {
    let node = Node::new();
    let engine = node.open();
    let first = create_replica(&engine, "a-0");
    wait(first.note_loss(Loss::Worse)).unwrap();
    wait(first.note_loss(Loss::Torn)).unwrap();
    drop(engine);

    let engine = node.open();
    assert_eq!(log(&engine, "a-0").health().loss, Some(Loss::Worse));
    wait(claimed(&engine, "a-0").clear_loss()).unwrap();
    drop(engine);
    assert_eq!(log(&node.open(), "a-0").health().loss, None);
}

#[test]
fn a_crash_in_page_cache_mode_leaves_a_loss_note() {
    let mut node = Node::new();
    node.durability = Durability::PageCache;
    let engine = node.open();
    fill(&create_replica(&engine, "a-0"), 3);
    drop(engine);
    assert_eq!(log(&node.open(), "a-0").health().loss, Some(Loss::Worse));
}
