//! Faults that have cost other replicated logs acknowledged records.

use strandline_engine::Offset;
use strandline_engine::sim::Unsynced;
use strandline_replicator::{Acks, NodeId};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, code, success};

/// A byte of the payload, and the last of the base offset, the length and the epoch, which the
/// CRC omits.
const BYTES: [usize; 4] = [68, 7, 11, 15];

/// B was stopped, had a bit of an old batch flipped, and has been made leader.
fn after_a_rotten_replica_was_made_leader(byte: usize) -> Cluster {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B, C], "0-9:0", 10)
        .led_by(A, 0);
    cluster.stop(B);
    cluster.rot_byte(B, 4, |_| byte);
    cluster.start(B);
    cluster.run_for(SECOND);
    let moved = cluster.partition(A).move_leadership(B);
    cluster.run_for(SECOND);
    success(moved);
    assert_eq!(cluster.record(), "B leads e1, ISR A B C");
    // It was not taken for a torn tail.
    assert_eq!(cluster.engine_log(B).bounds().end, Offset::new(10));
    cluster
}

fn assert_never_cut(cluster: &mut Cluster, node: NodeId) {
    let handshake = cluster.handshake(node);
    assert!(!handshake.contains("cut"), "{handshake}");
}

#[test]
fn a_flipped_bit_on_a_new_leader_costs_nobody_a_record() {
    for byte in BYTES {
        let mut cluster = after_a_rotten_replica_was_made_leader(byte);
        success(cluster.submit(B, "acknowledged", Acks::All).unwrap());
        assert_eq!(cluster.read(B, 0).unwrap(), "0-3:0");
        assert_eq!(cluster.read(B, 4), Err(code::KAFKA_STORAGE_ERROR));

        cluster.run_for(SECOND);
        assert_eq!(cluster.record(), "B leads e1, ISR A B C");
        assert_never_cut(&mut cluster, A);
        assert_never_cut(&mut cluster, C);
        cluster.assert_all_committed("0-9:0 10:1");
    }
}

#[test]
fn a_power_failure_on_one_node_does_not_split_the_replicas() {
    let mut cluster = Scene::new()
        .no_fsync()
        .min_isr(2)
        .replicas(&[A, B, C], "0-2:0", 3)
        .led_by(A, 0);
    cluster.settle();
    cluster.pause(C);
    cluster.run_until(|cluster| cluster.record() == "A leads e0, ISR A B");
    success(cluster.submit(A, "acknowledged", Acks::All).unwrap());

    cluster.lose_power(A, Unsynced::Lost);
    cluster.pause(B);
    cluster.resume(C);
    cluster.start(A);
    cluster.run_for(AGES);
    assert_eq!([A, C].map(|node| cluster.log(node)), ["0-2:0", "0-2:0"]);
    assert_eq!(
        cluster.record(),
        "no leader after e0, ISR B, listed A (0,3), listed C (0,3) behind"
    );
    assert!(!cluster.may_win(A) && !cluster.may_win(C));

    cluster.resume(B);
    cluster.run_until(|cluster| cluster.record() == "B leads e1, ISR A B C");
    cluster.settle();
    cluster.assert_all_committed("0-3:0");
    assert_eq!(cluster.values(C, 3), ["acknowledged"]);
}
