//! Rot that nobody reads.

use strandline_engine::Offset;
use strandline_replicator::Standing;

use crate::harness::{A, AGES, B, C, Cluster, Scene};

/// Offsets 0 to 9 are in a sealed segment.
fn with_a_cold_segment(scene: Scene) -> Cluster {
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    for node in cluster.running() {
        drop(cluster.engine_log(node).roll());
    }
    cluster.settle();
    cluster.write(A, 2);
    cluster
}

#[test]
fn rot_in_a_followers_and_the_leaders_cold_segment_is_repaired_with_nobody_reading() {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0-9:0", 10);
    let mut cluster = with_a_cold_segment(scene);
    let sound = cluster.segment(C).1;
    cluster.rot(A, 7);
    cluster.rot(B, 2);
    cluster.run_for(AGES);
    assert_eq!(cluster.history(), ["A leads e0, ISR A B C"]);

    cluster.scrub_for(AGES);
    assert!(cluster.record().ends_with("ISR A B C"));
    assert!(!cluster.history().concat().contains("unclean"));
    cluster.assert_all_committed("0-11:0");
    for node in [A, B, C] {
        drop(cluster.engine_log(node).flush());
        cluster.settle();
        assert!(cluster.segment(node).1.starts_with(&sound));
        assert_eq!(cluster.inspect(node).standing, Standing::Trusted);
        assert!(cluster.engine_log(node).health().damage.is_none());
    }
}

#[test]
fn an_unreadable_sector_or_a_truncated_segment_is_repaired_on_a_leader_or_a_follower() {
    for (node, is_truncated) in [(A, false), (B, false), (A, true), (B, true)] {
        let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0-9:0", 10);
        let mut cluster = with_a_cold_segment(scene);
        let (disk, (path, sound)) = (cluster.disk(node), cluster.segment(node));
        match is_truncated {
            true => disk.truncate(path, 100).unwrap(),
            false => disk.make_unreadable(path, 0).unwrap(),
        }
        let log = cluster.engine_log(node);
        assert!(log.read(Offset::new(5), 1).is_err());

        cluster.run_for(AGES);
        assert!(cluster.record().ends_with("ISR A B C"));
        assert!(!cluster.history().concat().contains("unclean"));
        cluster.assert_all_committed("0-11:0");
        drop(cluster.engine_log(node).flush());
        cluster.scrub_for(AGES);
        assert!(cluster.segment(node).1.starts_with(&sound));
        assert_eq!(cluster.inspect(node).standing, Standing::Trusted);
        assert!(cluster.engine_log(node).health().damage.is_none());
    }
}

#[test]
fn a_last_copy_in_which_the_scrub_finds_rot_is_not_cut_and_serves_the_rest() {
    let mut cluster = with_a_cold_segment(Scene::new().replica(A, "0-9:0", 10));
    cluster.rot(A, 4);
    cluster.scrub_for(AGES);
    assert!(cluster.engine_log(A).health().damage.is_some());
    assert_eq!(cluster.history(), ["A leads e0, ISR A"]);
    assert_eq!(cluster.read(A, 5).unwrap(), "5-9:0");
    cluster.write(A, 1);
    assert_eq!(cluster.read(A, 10).unwrap(), "10-12:0");
}
