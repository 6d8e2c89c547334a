//! Lag is the age of what a follower lacks: neither idleness nor distance counts.

use crate::harness::{A, AGES, B, C, Cluster, HEARTBEAT, LAG_LIMIT, MILLISECOND, Scene};

const WHOLE: &str = "A leads e0, ISR A B C";
const WITHOUT_B: &str = "A leads e0, ISR A C";

fn in_sync() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    cluster
}

#[test]
fn the_first_write_after_a_lull_evicts_nobody_and_soon_shows_on_followers() {
    let mut cluster = in_sync();
    cluster.run_for(AGES);
    cluster.stall_disk(B);
    cluster.stall_disk(C);
    cluster.write(A, 1);
    cluster.run_for(100 * MILLISECOND);
    assert_eq!(cluster.high_watermark(A), 5);

    cluster.resume(B);
    cluster.resume(C);
    cluster.run_for(HEARTBEAT);
    assert_eq!(cluster.read(B, 5).unwrap(), "5:0");
    assert_eq!(cluster.read(C, 5).unwrap(), "5:0");
    assert_eq!(cluster.history(), [WHOLE]);
}

#[test]
fn a_silent_follower_of_an_idle_partition_is_evicted_within_the_lag_limit() {
    // Isolated, it keeps its registration, so only the leader can tell.
    for silence in [Cluster::pause, Cluster::isolate] {
        let mut cluster = in_sync();
        silence(&mut cluster, B);
        cluster.run_for(LAG_LIMIT + HEARTBEAT);
        assert_eq!(cluster.history(), [WHOLE, WITHOUT_B]);
    }
}

#[test]
fn a_follower_that_is_never_level_stays_until_it_stops_acknowledging() {
    let mut cluster = in_sync();
    cluster.delay_frames_to(B, 50 * MILLISECOND);
    let write_for_25_ms = |cluster: &mut Cluster| {
        cluster.write(A, 1);
        cluster.run_for(23 * MILLISECOND);
        assert!(cluster.position(A, B) < cluster.position(A, C));
    };
    (0..15 * 40).for_each(|_| write_for_25_ms(&mut cluster));
    assert_eq!(cluster.history(), [WHOLE]);

    cluster.stall_disk(B);
    (0..9 * 40).for_each(|_| write_for_25_ms(&mut cluster));
    assert_eq!(cluster.history(), [WHOLE]);
    (0..40).for_each(|_| write_for_25_ms(&mut cluster));
    assert_eq!(cluster.history(), [WHOLE, WITHOUT_B]);
    assert!(cluster.inspect(B).is_matched);
}
