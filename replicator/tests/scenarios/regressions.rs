//! Histories that once went wrong.

use std::path::{Path, PathBuf};

use strandline_engine::sim::{Fault, Unsynced};
use strandline_replicator::{Acks, NodeId, Standing};

use crate::harness::{A, AGES, B, Cluster, SECOND, Scene, code, success};

/// Each saw the other in the ISR and cut its own log, so both copies of the later records went.
#[test]
fn two_replicas_that_find_rot_together_do_not_both_cut() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B], "0-9:0", 10)
        .led_by(A, 0);
    cluster.settle();
    for node in [A, B] {
        cluster.hold_swaps(node);
        cluster.rot(node, 4);
        assert_eq!(cluster.read(node, 4), Err(code::KAFKA_STORAGE_ERROR));
    }
    cluster.run_for(6 * SECOND);
    cluster.release_swaps(A);
    cluster.release_swaps(B);
    cluster.run_for(AGES);
    assert_eq!(
        cluster.record(),
        "no leader after e0, listed A (0,4), listed B (0,10)"
    );
    cluster.force(B);
    assert_eq!(cluster.read(B, 0).unwrap(), "0-3:0");
    assert_eq!(cluster.read(B, 5).unwrap(), "5-9:0");
}

/// The engine stopped while it recorded a new log. The node said that it had no log to remove,
/// and found one at its next start, which then barred any later partition of that name.
#[test]
fn a_stopped_engine_does_not_vouch_that_a_log_is_gone() {
    let mut cluster = Scene::new().replicas(&[A, B], "0-9:0", 10).led_by(A, 0);
    cluster.settle();
    cluster.wipe(B);
    cluster.disk(B).inject_on(Fault::FailedSync, "state-b");
    cluster.run_for(SECOND);
    assert_eq!(cluster.disk(B).fault_count(Fault::FailedSync), 1);
    drop(cluster.partition(A).reassign([A]));
    cluster.run_for(SECOND);
    assert_eq!(cluster.inspect(B).standing, Standing::NotReplica);

    let has_segments = |files: Vec<PathBuf>| files.iter().any(|path| is_segment(path));
    cluster.die(B);
    cluster.start(B);
    assert!(has_segments(cluster.disk(B).files()));
    cluster.run_for(SECOND);
    assert!(!has_segments(cluster.disk(B).files()));
}

fn lose_engine_state(cluster: &mut Cluster, node: NodeId) {
    cluster.die(node);
    let disk = cluster.disk(node);
    for path in disk.files() {
        if path.to_string_lossy().contains("strandline.state") {
            disk.write(path, b"junk").unwrap();
        }
    }
    cluster.start(node);
}

/// It kept its useless log until the partition could commit, which needed it back in the ISR.
#[test]
fn a_log_that_lost_its_id_is_replaced_even_below_min_isr() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B], "0-9:0", 10)
        .led_by(A, 0);
    cluster.settle();
    lose_engine_state(&mut cluster, B);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "A leads e0, ISR A B");
    cluster.assert_all_committed("0-9:0");
}

/// It was listed as empty, so a shorter log won, and it was then deleted.
#[test]
fn a_log_that_lost_its_id_does_not_give_way_to_a_shorter_one() {
    let mut cluster = Scene::new().replicas(&[A, B], "0-9:0", 10).led_by(A, 0);
    cluster.settle();
    cluster.hold_swaps(B);
    cluster.rot_beyond_repair(&[(A, 4)]);
    cluster.run_for(2 * SECOND);
    assert_eq!(cluster.log(A), "0-3:0");

    lose_engine_state(&mut cluster, B);
    cluster.release_swaps(B);
    cluster.run_for(AGES);
    assert_eq!(cluster.inspect(B).standing, Standing::Withheld);
    assert_eq!(cluster.partition(A).status().unwrap().leader, None);
}

/// Offsets 2 to 5 are acknowledged, and past both marks. A is down. B's copy of offset 4 has
/// rotted, which it takes for a torn write.
fn after_the_follower_lost_acknowledged_records() -> Cluster {
    let mut cluster = Scene::new()
        .min_isr(2)
        .direct_syncs()
        .replicas(&[A, B], "0-1:0", 2)
        .led_by(A, 0);
    cluster.settle();
    // Each reaches a new block, or its sync would move the recovery point.
    for _ in 0..4 {
        drop(cluster.submit(A, &"a".repeat(4096), Acks::None).unwrap());
    }
    cluster.assert_all_committed("0-5:0");
    cluster.lose_power(A, Unsynced::Lost);
    cluster.lose_power(B, Unsynced::Lost);
    cluster.rot(B, 4);
    cluster.start(B);
    cluster.settle();
    cluster
}

/// It was ranked by its mark, though it had lost nothing, so the shorter log won.
#[test]
fn a_log_that_fails_to_open_is_waited_for() {
    let mut cluster = after_the_follower_lost_acknowledged_records();
    (cluster.disk(A)).set_fault_rate_on(Fault::FailedSync, ".log", 1.0);
    cluster.start(A);
    cluster.run_for(AGES);
    assert_eq!(
        cluster.record(),
        "no leader after e0, listed A (0,2) unopened, listed B (0,4) torn"
    );

    cluster.disk(A).clear_faults();
    cluster.run_for(AGES);
    assert_eq!(
        cluster.record(),
        "no leader after e0, listed A (0,6), listed B (0,4) torn"
    );
    cluster.force(A);
    cluster.assert_all_committed("0-5:0");
}

#[test]
fn a_log_that_never_opens_does_not_bar_a_forced_election() {
    let mut cluster = after_the_follower_lost_acknowledged_records();
    (cluster.disk(A)).set_fault_rate_on(Fault::FailedSync, ".log", 1.0);
    cluster.start(A);
    cluster.force(B);
    assert_eq!(cluster.record(), "B leads e1, unclean e1, ISR B");
}

/// The same, when damage kept the log shut and all its records were in its segment.
#[test]
fn a_damaged_log_that_its_mark_would_rank_lower_is_salvaged_first() {
    let mut cluster = after_the_follower_lost_acknowledged_records();
    cluster.disk(A).remove("/data/strandline.journal").unwrap();
    cluster.start(A);
    assert!(cluster.engine_log(A).health().damage.is_some());
    cluster.run_for(SECOND);
    assert_eq!(
        cluster.record(),
        "no leader after e0, listed A (0,6), listed B (0,4) torn"
    );
    cluster.force(A);
    cluster.assert_all_committed("0-5:0");
}

/// No checkpoint had recorded a byte of it yet, so it came back empty and trusted.
#[test]
fn a_young_log_whose_files_are_gone_is_not_trusted() {
    let mut cluster = Scene::new()
        .direct_syncs()
        .replicas(&[A, B], "", 0)
        .led_by(A, 0);
    cluster.settle();
    success(cluster.submit(A, "acknowledged", Acks::All).unwrap());
    cluster.die(A);
    cluster.die(B);
    let files = cluster.disk(B).files();
    let segment = files.iter().find(|path| is_segment(path)).unwrap();
    cluster.disk(B).remove(segment.parent().unwrap()).unwrap();
    cluster.start(B);
    cluster.run_for(AGES);
    assert!(!cluster.may_win(B));

    cluster.start(A);
    cluster.run_for(SECOND);
    assert_eq!(cluster.values(B, 0), ["acknowledged"]);
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}
