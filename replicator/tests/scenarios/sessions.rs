//! Acknowledgements and pushes count only in their own session, and under their own token.

use strandline_engine::Offset;
use strandline_engine::sim::{Fault, Unsynced};
use strandline_replicator::sim::protocol::{Body, Message, Push};

use crate::harness::{A, B, C, Cluster, SECOND, Scene};

/// B acknowledged 10, lost power, and has acknowledged 6 in a second session. The first
/// acknowledgement has yet to arrive, and so have the second session's pushes.
fn with_an_acknowledgement_of_lost_records_under_way() -> Cluster {
    let mut cluster = Scene::new()
        .no_fsync()
        .replica(A, "0-9:0", 10)
        .replica(B, "0-5:0", 6)
        .isr(&[A])
        .led_by(A, 0);
    cluster.hold_swaps(A);
    cluster.hold_acks_above(B, 6);
    cluster.settle();
    assert_eq!(last_message(&cluster).body, Body::Ack(Offset::new(10)));
    let token = |cluster: &Cluster| cluster.inspect(A).record.unwrap().token(B);
    let former_token = token(&cluster);

    cluster.lose_power(B, Unsynced::Lost);
    cluster.hold_pushes(A);
    cluster.start(B);
    cluster.settle();
    assert_ne!(token(&cluster), former_token);
    assert_eq!(cluster.handshake(B), "offer (0,6), match (0,10)");
    assert_eq!(cluster.position(A, B), Some(6));
    cluster
}

fn last_message(cluster: &Cluster) -> Message {
    cluster.messages(B, A).pop().unwrap()
}

#[test]
fn an_acknowledgement_from_before_a_restart_moves_no_position() {
    let mut cluster = with_an_acknowledgement_of_lost_records_under_way();
    cluster.release(B);
    cluster.settle();
    assert_eq!(cluster.position(A, B), Some(6));
    assert_eq!(cluster.proposal(A), None);
}

#[test]
fn an_acknowledgement_from_an_earlier_session_on_the_same_connection_moves_no_position() {
    let mut cluster = with_an_acknowledgement_of_lost_records_under_way();
    let earlier = last_message(&cluster);
    let in_earlier = |body| Message {
        body,
        ..earlier.clone()
    };
    cluster.lose_held(A);
    cluster.inject(A, B, in_earlier(Body::Close(None)));
    cluster.settle();
    assert_eq!(cluster.handshake(B), "offer (0,6), match (0,10)");

    cluster.inject(B, A, in_earlier(Body::Ack(Offset::new(10))));
    cluster.settle();
    assert_eq!(cluster.position(A, B), Some(6));
    assert_eq!(cluster.proposal(A), None);
}

#[test]
fn a_push_out_of_place_changes_nothing_and_ends_the_session() {
    // From 10, it carries only news of the high watermark.
    for follows in [8, 4, 10].map(Offset::new) {
        let mut cluster = with_an_acknowledgement_of_lost_records_under_way();
        let mut message = last_message(&cluster);
        let session = message.session;
        message.body = Body::Push(Push {
            follows,
            log_start: Offset::ZERO,
            high_watermark: Offset::new(10),
            batches: cluster.batches(A, follows),
        });
        cluster.lose_held(A);
        cluster.inject(A, B, message);
        assert_eq!(cluster.log(B), "0-5:0");
        assert!(!cluster.inspect(B).is_matched);
        assert!(matches!(last_message(&cluster).body, Body::Close(_)));

        cluster.release(A);
        cluster.settle();
        assert!(last_message(&cluster).session > session);
        assert_eq!(cluster.handshake(B), "offer (0,6), match (0,10)");
        cluster.assert_all_committed("0-9:0");
    }
}

/// B acknowledges 10 and then suffers `loss`, of which A learns only by losing a swap.
fn assert_loss_voids_acknowledgements(scene: Scene, loss: impl FnOnce(&mut Cluster)) {
    let mut cluster = scene
        .min_isr(2)
        .replicas(&[A, C], "0-9:0", 10)
        .replica(B, "", 0)
        .isr(&[A, C])
        .led_by(A, 0);
    cluster.hold_swaps(A);
    cluster.settle();
    assert_eq!(cluster.proposal(A).unwrap(), "A leads e0, ISR A B C");

    cluster.isolate(B);
    cluster.deafen(A);
    loss(&mut cluster);
    cluster.settle();
    assert_eq!(cluster.position(A, B), Some(10));
    assert!(!cluster.land(A));
    cluster.release_swaps(A);
    cluster.hold_swaps(A);
    cluster.run_for(SECOND);
    assert_eq!(cluster.position(A, B), None);
    assert_eq!(cluster.proposal(A), None);
    assert!(!cluster.may_win(B));

    cluster.release(B);
    cluster.run_until(|cluster| cluster.proposal(A).is_some());
    assert_eq!(cluster.position(A, B), Some(10));
    assert!(cluster.land(A));
    assert_eq!(cluster.record(), "A leads e0, ISR A B C");
    cluster.assert_all_committed("0-9:0");
}

#[test]
fn a_leader_does_not_propose_again_from_a_wiped_replicas_acknowledgements() {
    assert_loss_voids_acknowledgements(Scene::new(), |cluster| cluster.wipe(B));
}

#[test]
fn a_failed_sync_voids_acknowledgements_without_a_restart() {
    assert_loss_voids_acknowledgements(Scene::new().no_fsync(), |cluster| {
        cluster.rot(B, 4);
        cluster.disk(B).inject_on(Fault::FailedSync, ".log");
        drop(cluster.engine_log(B).flush());
        cluster.settle();
        assert_eq!(cluster.log(B), "0-3:0");
    });
}
