//! A quick slice of the cluster simulation.

use strandline_fuzz::campaign::{Options, run};
use strandline_fuzz::cluster::Cluster;

#[test]
fn clusters_keep_their_promises_under_faults() {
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
    ] {
        assert!(summary.cases.get(case) > Some(&0), "no {case}: {summary}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let hash = |first| run(&Cluster, &Options::seeds(first, 3)).trace_hash;
    assert_eq!(hash(100), hash(100));
    assert_ne!(hash(100), hash(103));
}
