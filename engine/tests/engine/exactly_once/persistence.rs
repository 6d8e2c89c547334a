//! What is stored of producers, and what happens when that is damaged or missing.

use std::fs;

use strandline_engine::inspect::{Inspector, NoteKind};
use strandline_engine::sim::Fault;
use strandline_engine::{Error, LogConfig};

use super::rig::{Rig, abort, commit, data, idempotent, plain, transactional};
use crate::fixture::{self, Node, assert_matches, at, files};

/// Three segments, each with a marker that aborts a transaction, and one transaction left open.
fn with_aborts() -> Rig {
    let rig = Rig::new(1);
    rig.write([transactional(1, 0)]);
    for round in 0..3 {
        rig.write([transactional(2, 2 * round), abort(2), plain()]);
        rig.write([transactional(2, 2 * round + 1), commit(2), plain()]);
    }
    rig.write([abort(1), transactional(3, 0)]);
    rig.settle();
    rig.restart(Rig::close)
}

#[test]
fn the_index_of_aborts_is_kafkas() {
    let rig = with_aborts();
    let files = rig.files("txnindex").into_iter();
    let found: Vec<u8> = files
        .flat_map(|file| rig.disk.read(file).unwrap())
        .collect();
    let entries: [[u64; 4]; 4] = [[2, 1, 2, 0], [2, 7, 8, 0], [2, 13, 14, 0], [1, 0, 19, 20]];
    let encode = |entry: [u64; 4]| [&[0, 0], entry.map(u64::to_be_bytes).as_flattened()].concat();
    assert_eq!(found, entries.map(encode).concat());
}

#[test]
fn a_bad_index_of_aborts_is_rebuilt() {
    let mut rig = with_aborts();
    let (seen, file) = (rig.consume(1), rig.files("txnindex").remove(1));
    let sound = rig.disk.read(&file).unwrap();
    for position in 0..=sound.len() as u64 {
        rig = rig.restart(|rig| {
            rig.close();
            match position < sound.len() as u64 {
                true => rig.disk.flip_bit(&file, position, (position % 8) as u8),
                false => rig.disk.remove(&file),
            }
            .unwrap();
        });
        assert_eq!(rig.consume(1), seen);
        rig.settle();
        assert_eq!(rig.disk.read(&file).unwrap(), sound);
    }
}

#[test]
fn aborts_that_cannot_be_written_to_their_file_stay_in_the_state() {
    let rig = Rig::new(1);
    rig.disk
        .set_fault_rate_on(Fault::FailedSync, ".txnindex", 1.0);
    rig.write([transactional(1, 0), abort(1), plain()]);
    rig.settle();
    let rig = rig.restart(|rig| {
        rig.close();
        rig.lose_power();
    });
    assert!(rig.disk.fault_count(Fault::FailedSync) > 0);
    assert_eq!(rig.consume(1).offsets, [2]);
}

#[test]
fn a_cut_drops_an_entry_that_a_crash_left_in_the_file() {
    let rig = Rig::new(1);
    rig.write([transactional(1, 0), abort(1)]);
    rig.settle();
    rig.write([transactional(1, 1), abort(1)]);
    let rig = rig.restart(Rig::close);
    let file = rig.files("txnindex").remove(0);
    let sound = rig.disk.read(&file).unwrap();
    rig.disk.overwrite(&file, 34, &sound).unwrap();
    rig.wait(rig.log.truncate_to(at(3))).unwrap();
    rig.lose_power();
    assert_eq!(rig.disk.read(&file).unwrap(), sound);
}

#[test]
fn opening_reads_only_what_is_not_settled_and_believes_no_bad_batch() {
    let rig = Rig::with(1, LogConfig::default().index_interval_bytes(0));
    rig.write((0..3).map(|sequence| idempotent(7, sequence)));
    rig.settle();
    rig.write([idempotent(7, 3), idempotent(7, 4)]);
    let size = idempotent(7, 0).bytes().len() as u64;
    let spoil_producer_id_of = |batch: u64| {
        move |rig: &Rig| {
            rig.close();
            let segment = &rig.files("log")[0];
            rig.disk.flip_bit(segment, batch * size + 50, 0).unwrap();
        }
    };
    let rig = rig.restart(spoil_producer_id_of(0));
    assert_eq!(rig.retry(idempotent(7, 0)), 0);
    assert_eq!(rig.retry(idempotent(7, 4)), 4);

    let rig = rig.restart(spoil_producer_id_of(0));
    let rig = rig.restart(spoil_producer_id_of(4));
    assert_matches!(rig.report.offline().next(), Some((_, Error::Damaged(_))));
    assert_matches!(rig.append(idempotent(7, 4)), Err(Error::Damaged(_)));
    rig.wait(rig.log.salvage()).unwrap();
    assert_eq!(rig.retry(idempotent(7, 3)), 3);
    rig.write([idempotent(7, 4)]);
}

#[test]
fn a_cut_below_the_high_watermark_keeps_the_producers_whose_batches_are_gone() {
    let rig = Rig::new(1);
    rig.write([idempotent(1, 0)]);
    rig.write((0..20).map(|sequence| idempotent(2, sequence)));
    rig.settle();
    rig.wait(rig.log.delete_before(at(10))).unwrap();
    for end in [15, 10] {
        rig.wait(rig.log.truncate_to(at(end))).unwrap();
        assert_eq!(rig.retry(idempotent(1, 0)), 0);
        rig.write([idempotent(2, end as i32 - 1)]);
    }
}

/// The second cut emptied the index of aborts, and did not have the log read again to fill it.
#[test]
fn a_salvage_after_a_cut_that_met_rot_keeps_the_aborts_below_it() {
    for is_in_file in [false, true] {
        let mut rig = Rig::with(1, LogConfig::default().index_interval_bytes(0));
        rig.write([transactional(1, 0), abort(1), plain()]);
        let rot = rig
            .log
            .read_to_end(at(0), usize::MAX)
            .unwrap()
            .bytes()
            .len()
            + 65;
        rig.write([idempotent(2, 0), transactional(1, 1), abort(1)]);
        rig.write([idempotent(2, 1), idempotent(2, 2)]);
        rig.settle();
        if is_in_file {
            rig = rig.restart(Rig::close);
        }
        (rig.disk.flip_bit(&rig.files("log")[0], rot as u64, 0)).unwrap();
        rig.wait(rig.log.truncate_to(at(7))).unwrap_err();
        rig.wait(rig.log.salvage()).unwrap();
        assert_eq!(rig.consume(1).offsets, [2]);
        assert_eq!(rig.restart(Rig::lose_power).consume(1).offsets, [2]);
    }
}

#[test]
fn an_epoch_that_was_cut_fences_nobody() {
    let rig = Rig::new(1);
    rig.write([transactional(1, 0), plain(), data(1, 1, 0, 1, true)]);
    rig.settle();
    rig.wait(rig.log.delete_before(at(1))).unwrap();
    rig.wait(rig.log.truncate_to(at(2))).unwrap();
    rig.write([transactional(1, 1)]);
}

#[test]
fn a_replica_that_begins_late_inherits_what_came_before() {
    let (leader, follower) = (Rig::new(1), Rig::new(2));
    leader.write([idempotent(1, 0), transactional(2, 0), plain()]);
    leader.write([transactional(2, 1), idempotent(3, 0)]);
    assert_eq!(leader.log.producer_snapshot(at(0)), None);
    let snapshot = leader.log.producer_snapshot(at(3)).unwrap();
    let inherit = |snapshot: &[u8]| follower.wait(follower.log.inherit_producers(snapshot));
    inherit(&snapshot).unwrap();
    assert_eq!(follower.producer_ids(), []);

    follower.wait(follower.log.reset_to(at(3))).unwrap();
    let mut damaged = snapshot.to_vec();
    damaged[5] ^= 1;
    assert_eq!(inherit(&damaged).unwrap_err().kafka_code(), 2);
    let mut newer = [&[3], &snapshot[1..snapshot.len() - 4]].concat();
    newer.extend(crc32c::crc32c(&newer).to_be_bytes());
    assert!(inherit(&newer).unwrap_err().to_string().contains("newer"));
    inherit(&snapshot).unwrap();
    let follower = follower.restart(Rig::lose_power);
    assert_eq!(follower.producer_ids(), [1, 2]);
    assert_eq!(follower.retry(idempotent(1, 0)), 0);
    follower.write([plain(), transactional(2, 1)]);
    assert_eq!(follower.last_stable_at(5), 3);

    follower.wait(follower.log.reset_to(at(3))).unwrap();
    assert_eq!(follower.producer_ids(), []);
}

/// Five later batches had pushed it out of the snapshot, so the heir took any sequence number.
#[test]
fn a_snapshot_keeps_a_batch_that_uncommitted_ones_have_followed() {
    let (leader, follower) = (Rig::new(1), Rig::new(2));
    leader.write((0..6).map(|sequence| idempotent(1, sequence)));
    let snapshot = leader.log.producer_snapshot(at(1)).unwrap();
    follower.wait(follower.log.reset_to(at(1))).unwrap();
    follower
        .wait(follower.log.inherit_producers(&snapshot))
        .unwrap();
    assert_eq!(follower.refusal(idempotent(1, 2)), 45);
}

/// A closed directory on the real disk with the same segments, and nothing else.
fn segments_of(rig: &Rig) -> Node {
    let node = Node::new();
    fs::create_dir(node.path("a-0")).unwrap();
    for file in rig.files("log") {
        let copy = node.path("a-0").join(file.file_name().unwrap());
        fs::write(copy, rig.disk.read(file).unwrap()).unwrap();
    }
    node
}

#[test]
fn adoption_finds_the_producers_and_believes_no_index() {
    let rig = with_aborts();
    let node = segments_of(&rig);
    let first_index = node.segments("a-0")[0].with_extension("txnindex");
    fs::write(&first_index, [0; 68]).unwrap();
    let engine = node.open();
    let log = fixture::log(&engine, "a-0");
    assert_eq!(log.bounds().last_stable, at(20));
    assert!(log.append(transactional(2, 5)).unwrap().is_duplicate);
    engine.close().unwrap();

    let ours = files::with_extension(&node.path("a-0"), "txnindex");
    let read_ours = ours.iter().map(|file| fs::read(file).unwrap());
    let expected = rig.files("txnindex").into_iter();
    assert!(read_ours.eq(expected.map(|file| rig.disk.read(file).unwrap())));

    files::flip_bit(&first_index, 20);
    let inspection = Inspector::new().verify(node.dir()).unwrap();
    let notes: Vec<_> = inspection
        .notes()
        .map(|note| (note.kind, &note.path))
        .collect();
    assert_eq!(notes, [(NoteKind::Rebuildable, &first_index)]);
}

#[test]
fn kafka_is_told_to_recover_from_an_abort_that_no_index_has() {
    let rig = Rig::new(1);
    rig.write([transactional(1, 0), abort(1)]);
    rig.write((0..20).map(|_| plain()));
    rig.close();
    let text = rig.disk.read("/data/recovery-point-offset-checkpoint");
    assert_eq!(text.unwrap(), b"0\n1\na 0 1\n");
}
