//! Copying a log that compaction has removed records from.

use std::time::Duration;

use strandline_engine::{Batch, Cleanup, LogConfig, Offset};
use strandline_replicator::Acks;

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, success};

/// Once compacted, it has an empty batch in place of 2 and 3.
const LOG: &str = "0-1:0 2-3:1 4-5:2";
const SURVIVORS: [&str; 4] = ["0:0", "1:0", "4:2", "5:2"];

/// B has copied A's compacted log, in which epoch 1 has no record left, and leads. C is down.
fn led_by_the_copy(log_of_c: &'static str, high_watermark: u64) -> Cluster {
    let mut cluster = Scene::new()
        .keys("abcdcd")
        .replica(A, LOG, 6)
        .replica(B, "", 0)
        .replica(C, log_of_c, high_watermark)
        .isr(&[A])
        .led_by(A, 2);
    cluster.die(B);
    cluster.die(C);
    cluster.settle();
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    let reconfigured = cluster.partition(A).reconfigure(config);
    drop(cluster.engine_log(A).roll());
    cluster.settle();
    success(reconfigured);
    cluster.maintain(A);
    assert_eq!(cluster.values(A, 0), SURVIVORS);

    cluster.start(B);
    cluster.run_for(SECOND);
    cluster.assert_all_committed(LOG);
    cluster.die(A);
    cluster.elect(B);
    assert_eq!(cluster.record(), "B leads e3, ISR B");
    cluster
}

#[test]
fn a_copy_of_a_compacted_log_knows_every_epoch() {
    let cluster = led_by_the_copy("", 0);
    assert_eq!(cluster.epoch_cache(B), "(0,0) (1,2) (2,4) (3,6)");
    assert_eq!(cluster.values(B, 0), SURVIVORS);
}

#[test]
fn a_fork_where_compaction_left_no_record_is_still_found() {
    let mut cluster = led_by_the_copy("0-3:0", 2);
    cluster.start(C);
    cluster.run_for(SECOND);
    assert_eq!(
        cluster.handshake(C),
        "offer (0,4), answer (0,2); cut to 2; offer (0,2), match (0,2)"
    );
    cluster.assert_all_committed(LOG);
}

#[test]
fn a_replica_with_the_records_that_compaction_removed_keeps_them() {
    let mut cluster = led_by_the_copy("0-1:0 2-3:1", 4);
    cluster.start(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.handshake(C), "offer (1,4), match (1,4)");
    assert_eq!(cluster.log(C), LOG);
    assert_eq!(cluster.record(), "B leads e3, ISR B C");
}

#[test]
fn a_replica_that_ends_among_the_removed_records_carries_on_from_there() {
    let mut cluster = led_by_the_copy("0-1:0 2:1", 3);
    cluster.start(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.handshake(C), "offer (1,3), match (1,4)");
    assert_eq!(cluster.log(C), LOG);
    assert_eq!(cluster.record(), "B leads e3, ISR B C");
}

#[test]
fn a_fresh_copy_begins_at_the_start_even_inside_a_filler() {
    let mut cluster = led_by_the_copy("0-1:0 2:1", 3);
    drop(cluster.partition(B).delete_before(Offset::new(3)));
    cluster.settle();
    cluster.start(C);
    cluster.run_for(SECOND);
    let handshake = cluster.handshake(C);
    assert!(handshake.contains("reset to 3"), "{handshake}");
    assert_eq!(cluster.values(C, 3), SURVIVORS[2..]);
    assert_eq!(cluster.record(), "B leads e3, ISR B C");
}

#[test]
fn a_follower_compacts_only_while_it_would_hear_of_another_policy() {
    let scene = Scene::new().keys("abcdcd").replicas(&[A, B, C], LOG, 6);
    let mut cluster = scene.led_by(A, 2);
    cluster.settle();
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    drop(cluster.partition(A).reconfigure(config));
    drop([B, C].map(|node| cluster.engine_log(node).roll()));
    cluster.settle();
    cluster.maintain(C);
    assert_eq!(cluster.values(C, 0), SURVIVORS);

    cluster.cut_off_from_store(B);
    cluster.run_for(3 * SECOND);
    drop(cluster.partition(A).reconfigure(LogConfig::default()));
    cluster.settle();
    assert!(cluster.inspect(B).is_matched);
    cluster.maintain(B);
    assert_eq!(cluster.engine_log(B).compacted_to().get(), 0);
}

#[test]
fn a_tombstone_stays_until_every_replica_has_it() {
    let scene = Scene::new().keys("ab").replicas(&[A, B, C], "0-1:0", 2);
    let mut cluster = scene.led_by(A, 0);
    cluster.die(C);
    cluster.run_for(AGES);
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    let config = config
        .tombstone_retention(Duration::ZERO)
        .min_dirty_ratio(0.0);
    drop(cluster.partition(A).reconfigure(config));
    let tombstone = Batch::builder().record(Some(b"a"), None).build().unwrap();
    success(cluster.submit_batch(A, &tombstone, Acks::All).unwrap());
    let last = Batch::builder().record(Some(b"c"), Some(b"last"));
    success((cluster.submit_batch(A, &last.build().unwrap(), Acks::All)).unwrap());
    drop(cluster.engine_log(A).roll());
    let offsets_once_compacted = |cluster: &mut Cluster| {
        for _ in 0..3 {
            cluster.run_for(SECOND);
            cluster.maintain(A);
        }
        let records = cluster.partition(A).read(Offset::ZERO, 1 << 20).unwrap();
        Vec::from_iter(records.data().map(|record| record.unwrap().offset().get()))
    };
    assert_eq!(offsets_once_compacted(&mut cluster), [1, 2, 3]);

    cluster.start(C);
    assert_eq!(offsets_once_compacted(&mut cluster), [1, 3]);
}
