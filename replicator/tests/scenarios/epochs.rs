//! What a leader says of its epochs, and what the epoch cache holds.

use strandline_engine::{Epoch, Offset};
use strandline_replicator::sim::protocol::{Body, SessionId};

use crate::harness::{A, B, Cluster, Scene, success};

fn leader_of_many_epochs() -> Cluster {
    let mut cluster = Scene::new()
        .replicas(&[A, B], "0-1:0 2-7:3 8-12:4 13:7 14-16:9", 17)
        .led_by(A, 10);
    cluster.settle();
    cluster
}

#[test]
fn an_epoch_ends_where_the_next_known_one_starts() {
    let mut cluster = leader_of_many_epochs();
    let cache = "(0,0) (3,2) (4,8) (7,13) (9,14) (10,17)";
    assert_eq!(cluster.epoch_cache(A), cache);

    let log_starts = [0, 5, 10];
    let ends = [
        (0, [(0, 2), (0, 5), (0, 10)]),
        (2, [(0, 2), (2, 5), (2, 10)]),
        (3, [(3, 8), (3, 8), (3, 10)]),
        (4, [(4, 13); 3]),
        (5, [(4, 13); 3]),
        (6, [(4, 13); 3]),
        (7, [(7, 14); 3]),
        (8, [(7, 14); 3]),
        (9, [(9, 17); 3]),
        (10, [(10, 17); 3]),
    ];
    let leader = cluster.partition(A);
    for (column, start) in log_starts.into_iter().enumerate() {
        let deleted = leader.delete_before(Offset::new(start));
        cluster.settle();
        success(deleted);
        let end_of = |epoch| {
            let answer = leader.end_of_epoch(Epoch::new(epoch)).unwrap();
            answer.map(|(epoch, end)| (epoch.get(), end.get()))
        };
        for (epoch, row) in ends {
            assert_eq!(end_of(epoch), Some(row[column]), "e{epoch} from {start}");
        }
        assert_eq!(end_of(11), None);
    }
}

#[test]
fn an_offer_matches_only_within_an_epoch_that_the_leader_knows() {
    let mut cluster = leader_of_many_epochs();
    cluster.handshake(B);
    let offers = [
        (0, 2, "match (0,2)"),
        (7, 14, "match (7,14)"),
        (9, 17, "match (9,17)"),
        (10, 17, "match (10,17)"),
        (0, 4, "answer (0,2)"),
        (2, 5, "answer (0,2)"),
        (5, 9, "answer (4,13)"),
        (6, 6, "answer (4,13)"),
        (10, 18, "answer (10,17)"),
        (11, 17, "undefined"),
    ];
    for (session, (epoch, end, answer)) in (100..).zip(offers) {
        let mut message = cluster.messages(B, A).remove(0);
        let Body::Offer(offer) = &mut message.body else {
            panic!("a session opens with an offer");
        };
        (offer.last_epoch, offer.end) = (Some(Epoch::new(epoch)), Offset::new(end));
        message.session = SessionId::new(session);
        cluster.inject(B, A, message);
        let round = format!("offer ({epoch},{end}), {answer}");
        assert_eq!(cluster.handshake(B), round);
    }
}

#[test]
fn an_epoch_without_records_is_not_offered_and_leaves_the_cache() {
    let mut cluster = Scene::new().replicas(&[A, B], "0-4:0", 5).led_by(B, 0);
    cluster.settle();
    cluster.elect(A);
    cluster.handshake(A);
    cluster.elect(B);
    assert_eq!(cluster.record(), "B leads e2, ISR A B");
    assert_eq!(cluster.epoch_cache(A), "(0,0) (1,5)");
    assert_eq!(cluster.epoch_cache(B), "(0,0) (2,5)");
    assert_eq!(cluster.handshake(A), "offer (0,5), match (0,5)");

    cluster.write(B, 1);
    assert_eq!(cluster.epoch_cache(A), "(0,0) (2,5)");
    cluster.assert_all_committed("0-4:0 5:2");
}

#[test]
fn a_missing_epoch_cache_is_rebuilt_and_costs_no_record() {
    let mut cluster = Scene::new()
        .replica(A, "0-5:0 6-9:2", 3)
        .replica(B, "0-5:0 6-8:2", 3)
        .without_epoch_cache(B)
        .led_by(A, 2);
    assert_eq!(cluster.high_watermark(B), 3);
    assert_eq!(cluster.epoch_cache(B), "(0,0) (2,6)");

    cluster.settle();
    assert_eq!(cluster.handshake(B), "offer (2,9), match (2,10)");
    cluster.assert_all_committed("0-5:0 6-9:2");
}
