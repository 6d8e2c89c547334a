//! A quick slice of the cluster simulation.

use strandline_fuzz::campaign::{Options, run};
use strandline_fuzz::cluster::{Cluster, scale};

#[test]
fn clusters_keep_their_promises_under_faults() {
    let summary = run(&Cluster, &Options::seeds(40, 8));
    assert!(summary.passed(), "{summary}");
}

#[test]
#[ignore = "takes half a minute of CPU time"]
fn the_first_seeds_reach_the_hard_cases_and_break_no_promise() {
    let summary = run(&Cluster, &Options::seeds(0, 40));
    assert!(summary.passed(), "{summary}");
    for case in [
        "election_from_elr",
        "log_truncated",
        "repair_rejoined",
        "retry_recognised_after_failover",
        "aborted_record_hidden",
        "compacted_record",
        "poll_woken_by_records",
        "directory_came_back",
        "restored_store_refused",
        "unknown_field_kept",
        "atomic_append_committed",
        "machine_called",
    ] {
        assert!(summary.cases.get(case) > Some(&0), "no {case}: {summary}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let hash = |first| run(&Cluster, &Options::seeds(first, 1)).trace_hash;
    assert_eq!(hash(100), hash(100));
    assert_ne!(hash(100), hash(103));
}

#[test]
fn a_death_costs_the_store_what_the_dead_node_held_whatever_the_size_of_the_cluster() {
    let [small, large] = [4, 12].map(|nodes| {
        let options = scale::Options {
            nodes,
            partitions: 30 * nodes,
            seed: 1,
            json: false,
        };
        let report = scale::run(&options, |_| ()).unwrap();
        assert_eq!((report.dead_replicas, report.dead_leaders), (90, 30));
        let idle = &report.idle.counts;
        assert_eq!(
            (idle.writes, idle.events, idle.reads),
            (0, 0, 0),
            "{report}"
        );

        let down = [&report.failover, &report.shrink].map(|phase| &phase.counts);
        let up = [&report.rejoin, &report.hand_back].map(|phase| &phase.counts);
        for counts in down.into_iter().chain(up) {
            // Each node writes its member key a few times, and hears of each write once. Only a
            // registration comes by both watches.
            let member_writes = counts.writes - counts.partition_writes;
            assert!(member_writes <= 6 * u64::from(nodes), "{report}");
            assert!(counts.events_per_node <= counts.writes + 1, "{report}");
        }
        assert_eq!(down.map(|counts| counts.reads), [0, 0], "{report}");
        [down, up].map(|phases| phases.iter().map(|it| it.partition_writes).sum::<u64>())
    });
    assert_eq!(small, large);
    let [down, up] = large;
    assert!(
        (90..=2 * 90).contains(&down) && (90..=2 * 90).contains(&up),
        "{large:?}"
    );
}

/// A node heard of a peer's registration and of its end together, and so did not wait for that peer
/// to stop serving before it confirmed a deletion.
#[test]
fn a_registration_that_comes_and_goes_at_once_is_waited_out() {
    let summary = run(&Cluster, &Options::seeds(14_001_871, 1));
    assert!(summary.passed(), "{summary}");
}

/// A streaming leader whose log had just gone offline sent its followers a high watermark that it
/// did not have itself.
#[test]
fn a_leader_whose_log_is_offline_commits_nothing() {
    let summary = run(&Cluster, &Options::seeds(298, 1));
    assert!(summary.passed(), "{summary}");
}

/// The oracle lost track of a copy in these: a replacement that had caught up when a leader yielded
/// to it, and an old copy that was put back while a later one's disk was out.
#[test]
fn the_oracle_tells_a_replicas_copies_apart() {
    for seed in [20_006_909, 20_019_711] {
        let summary = run(&Cluster, &Options::seeds(seed, 1));
        assert!(summary.passed(), "{summary}");
    }
}
